//! Which processor this is, in the form that perf prints.

use std::fmt;
use std::path::Path;

use crate::read_trimmed;

/// The variant and the revision, which do not change a core's events.
const ARM_REVISION_BITS: u64 = 0x00f0_000f;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CpuModel {
    X86 { vendor: String, family: u32, model: u32, stepping: u32 },
    Arm { midr: u64 },
    Unknown,
}

impl CpuModel {
    /// `proc` is taken to be beside `sys`, in a capture too.
    pub(crate) fn of_machine(sys: &Path) -> Self {
        let cpuinfo = read_trimmed(sys.join("../proc/cpuinfo")).unwrap_or_default();
        let number = |name| cpuinfo_field(&cpuinfo, name)?.parse().ok();
        let x86 = || {
            Some(Self::X86 {
                vendor: cpuinfo_field(&cpuinfo, "vendor_id")?.into(),
                family: number("cpu family")?,
                model: number("model")?,
                stepping: number("stepping").unwrap_or(0),
            })
        };
        x86().or_else(|| Self::of_arm_cpu(sys, 0)).unwrap_or(Self::Unknown)
    }

    pub(crate) fn of_arm_cpu(sys: &Path, cpu: u32) -> Option<Self> {
        let file = sys.join(format!("devices/system/cpu/cpu{cpu}/regs/identification/midr_el1"));
        Some(Self::Arm { midr: hex(&read_trimmed(file)?)? })
    }

    /// Whether it goes by this name. The stepping is optional, and an Arm's revision is ignored.
    pub fn is(&self, name: &str) -> bool {
        match self {
            Self::X86 { vendor, family, model, stepping } => {
                let [a, b, c, rest @ ..] = &name.split('-').collect::<Vec<_>>()[..] else {
                    return false;
                };
                a.eq_ignore_ascii_case(vendor)
                    && b.parse() == Ok(*family)
                    && hex(c) == Some((*model).into())
                    && rest.iter().all(|it| hex(it) == Some((*stepping).into()))
            }
            Self::Arm { midr } => hex(name).is_some_and(|it| (it ^ midr) & !ARM_REVISION_BITS == 0),
            Self::Unknown => false,
        }
    }
}

impl fmt::Display for CpuModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::X86 { vendor, family, model, stepping } => {
                write!(f, "{vendor}-{family}-{model:X}-{stepping:X}")
            }
            Self::Arm { midr } => write!(f, "{midr:#x}"),
            Self::Unknown => f.write_str("unknown"),
        }
    }
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.to_ascii_lowercase().trim_start_matches("0x"), 16).ok()
}

pub(crate) fn cpuinfo_field<'a>(cpuinfo: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

#[cfg(test)]
mod tests {
    use super::CpuModel;

    #[test]
    fn a_model_goes_by_its_name_with_or_without_its_revision() {
        let intel =
            CpuModel::X86 { vendor: "GenuineIntel".into(), family: 6, model: 0x8f, stepping: 8 };
        let arm = CpuModel::Arm { midr: 0x413f_d0c1 };
        let names = [
            "genuineintel-6-8f",
            "GenuineIntel-6-8F-8",
            "0x410fd0c0",
            "GenuineIntel-6-8F-4",
            "GenuineIntel-6-8",
            "0x410fd400",
        ];
        assert_eq!(names.map(|it| intel.is(it)), [true, true, false, false, false, false]);
        assert_eq!(names.map(|it| arm.is(it)), [false, false, true, false, false, false]);
        assert!(intel.is(&intel.to_string()) && arm.is(&arm.to_string()));
    }
}
