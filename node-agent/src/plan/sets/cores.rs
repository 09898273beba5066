//! The kinds of core that the sets know, and the two ways to name an event on one.

use std::rc::Rc;

use podpmu_pmu::cpu_model::CpuModel;
use podpmu_pmu::events::{Catalog, Encoding, Pmu};

pub struct Core<'a> {
    pub pmu: &'a Pmu,
    pub design: Design,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Design {
    /// Broadwell to Ice Lake and Rocket Lake, and Intel's E-cores, which kept their codes.
    Skylake {
        numa: bool,
    },
    /// Sapphire Rapids to Granite Rapids, and the P-cores of hybrids.
    GoldenCove {
        numa: bool,
    },
    OtherIntel,
    Zen(u8),
    NeoverseV1,
    /// Before revision r0p3, N2 counts one frontend stall too many in each cycle.
    NeoverseN2 {
        overcounts: bool,
    },
    NeoverseV2,
    OtherArm,
    Unknown,
}

impl<'a> Core<'a> {
    pub fn of(pmu: &'a Pmu) -> Self {
        let design = match &pmu.model {
            CpuModel::X86 { vendor, family, model, .. } => match (vendor.as_str(), family, model) {
                ("GenuineIntel", 6, _) => intel(*model, pmu.name == "cpu_atom"),
                ("GenuineIntel", ..) => Design::OtherIntel,
                ("AuthenticAMD", 0x17, 0x30..) => Design::Zen(2),
                ("AuthenticAMD", 0x19, ..0x10 | 0x20..0x60) => Design::Zen(3),
                ("AuthenticAMD", 0x19, _) => Design::Zen(4),
                ("AuthenticAMD", 0x1a, ..0x30 | 0x40..0x50 | 0x60..0x80) => Design::Zen(5),
                _ => Design::Unknown,
            },
            model if model.is("0x410fd400") => Design::NeoverseV1,
            model if model.is("0x410fd4f0") => Design::NeoverseV2,
            model @ CpuModel::Arm { midr } if model.is("0x410fd490") => {
                Design::NeoverseN2 { overcounts: *midr < 0x410f_d493 }
            }
            CpuModel::Arm { .. } => Design::OtherArm,
            CpuModel::Unknown => Design::Unknown,
        };
        Self { pmu, design }
    }

    pub fn is_arm(&self) -> bool {
        matches!(self.pmu.model, CpuModel::Arm { .. })
    }
}

fn intel(model: u32, is_e_core: bool) -> Design {
    match model {
        0x55 | 0x6a | 0x6c => Design::Skylake { numa: true },
        0x3d | 0x47 | 0x4f | 0x56 | 0x4e | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6 => {
            Design::Skylake { numa: false }
        }
        0x7d | 0x7e | 0x8c | 0x8d | 0xa7 | 0xaf | 0xb6 | 0xbe => Design::Skylake { numa: false },
        0x8f | 0xcf | 0xad | 0xae => Design::GoldenCove { numa: true },
        0x97 | 0x9a | 0xb7 | 0xba | 0xbf | 0xaa | 0xac | 0xbd => match is_e_core {
            true => Design::Skylake { numa: false },
            false => Design::GoldenCove { numa: false },
        },
        _ => Design::OtherIntel,
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Input {
    /// An event that the kernel lists in sysfs, and only where the core has it.
    Listed(&'static str),
    /// The same, without what the core's other thread does.
    ListedForThread(&'static str),
    /// The vendor's names for all that the terms select, which the tests look up, and the terms.
    Coded(#[cfg_attr(not(test), expect(dead_code))] &'static [&'static str], &'static str),
}

impl Input {
    pub fn encode(self, catalog: &Catalog, pmu: &Rc<Pmu>) -> Option<Encoding> {
        let event = match self {
            Self::Listed(name) => pmu.alias(name).map(|_| catalog.on_pmu(pmu, Some(name), &[]))?,
            Self::ListedForThread(name) => {
                pmu.alias(name).map(|_| catalog.on_pmu(pmu, Some(name), &["any=0"]))?
            }
            Self::Coded(_, terms) => catalog.on_pmu(pmu, None, &Vec::from_iter(terms.split(','))),
        };
        event.ok()??.encodings.pop()
    }
}
