//! The PMUs that the kernel describes under `/sys/bus/event_source/devices`.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use perf_event_open_sys::bindings as sys;

use crate::cpu_model::CpuModel;
use crate::cpus::parse_list;
use crate::{file_names, read_trimmed};

const CONFIG_WORDS: [&str; 3] = ["config", "config1", "config2"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A CPU's own counters.
    Core,
    Software,
    Tracepoint,
    /// Registers that always run, such as the time stamp counter.
    Msr,
    /// It counts for a whole socket or device, or it only traces or samples.
    Other,
}

#[derive(Debug)]
pub struct Pmu {
    pub name: String,
    pub pmu_type: u32,
    pub class: Class,
    /// The CPUs to open it on. Absent if that is all of them.
    pub cpus: Option<Vec<u32>>,
    pub model: CpuModel,
    /// Absent for a PMU that the kernel does not list.
    folder: Option<PathBuf>,
    aliases: OnceCell<BTreeMap<String, Alias>>,
}

/// An event that has a name in sysfs.
#[derive(Debug)]
pub struct Alias {
    pub(super) terms: String,
    /// Not a number if sysfs has none that can be read.
    pub scale: f64,
    pub(super) is_level: bool,
}

impl PartialEq for Pmu {
    fn eq(&self, other: &Self) -> bool {
        (self.pmu_type, &self.name) == (other.pmu_type, &other.name)
    }
}

impl Pmu {
    /// Every machine gets a core, a software and a tracepoint PMU, listed or not, so that their
    /// events have encodings everywhere.
    pub(super) fn all(sys: &Path) -> Vec<Self> {
        let (devices, machine) = (sys.join("bus/event_source/devices"), CpuModel::of_machine(sys));
        let new = |name: &str, pmu_type, class| Self {
            name: name.into(),
            pmu_type,
            class,
            cpus: None,
            model: machine.clone(),
            folder: None,
            aliases: OnceCell::new(),
        };
        let describe = |name: String| {
            let folder = devices.join(&name);
            let list = |file| read_trimmed(folder.join(file)).and_then(|it| parse_list(&it));
            let (cpus, mask) = (list("cpus"), list("cpumask"));
            let class = match name.as_str() {
                "software" => Class::Software,
                "tracepoint" => Class::Tracepoint,
                "msr" => Class::Msr,
                _ if name == "cpu" || (cpus.is_some() && mask.is_none()) => Class::Core,
                _ => Class::Other,
            };
            let pmu = new(&name, read_trimmed(folder.join("type"))?.parse().ok()?, class);
            let own_model = cpus.iter().flatten().find_map(|&cpu| CpuModel::of_arm_cpu(sys, cpu));
            let model = own_model.unwrap_or_else(|| machine.clone());
            Some(Self { cpus: mask.or(cpus), model, folder: Some(folder), ..pmu })
        };
        let mut all: Vec<_> = file_names(&devices).into_iter().filter_map(describe).collect();
        for (name, pmu_type, class) in [
            ("cpu", sys::PERF_TYPE_RAW, Class::Core),
            ("software", sys::PERF_TYPE_SOFTWARE, Class::Software),
            ("tracepoint", sys::PERF_TYPE_TRACEPOINT, Class::Tracepoint),
        ] {
            if all.iter().all(|pmu| pmu.class != class) {
                all.push(new(name, pmu_type, class));
            }
        }
        all
    }

    pub fn is_listed(&self) -> bool {
        self.folder.is_some()
    }

    pub fn covers(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.binary_search(&cpu).is_ok())
    }

    /// Whether it goes by this name, or is an instance of it as `uncore_imc_0` is of `imc`.
    pub(super) fn answers_to(&self, name: &str) -> bool {
        let own = self.name.to_ascii_lowercase();
        let stem = own.rsplit_once('_').filter(|(_, number)| {
            u64::from_str_radix(number, 16).is_ok()
                && number.starts_with(|it: char| it.is_ascii_digit())
        });
        [own.as_str(), stem.map_or("", |it| it.0)]
            .iter()
            .any(|it| *it == name || it.strip_prefix("uncore_") == Some(name))
    }

    pub fn alias(&self, name: &str) -> Option<&Alias> {
        self.aliases().get(name)
    }

    /// Names are matched against this listing, so a policy's text never becomes a path.
    pub(super) fn aliases(&self) -> &BTreeMap<String, Alias> {
        self.aliases.get_or_init(|| {
            let Some(events) = self.folder.as_ref().map(|it| it.join("events")) else {
                return BTreeMap::new();
            };
            let describe = |name: String| {
                let file = |suffix| read_trimmed(events.join(format!("{name}{suffix}")));
                let alias = Alias {
                    terms: file("")?,
                    scale: file(".scale").map_or(1.0, |it| it.parse().unwrap_or(f64::NAN)),
                    is_level: file(".snapshot").is_some(),
                };
                Some((name.to_ascii_lowercase(), alias))
            };
            let is_event = |name: &String| {
                ![".scale", ".unit", ".per-pkg", ".snapshot"].iter().any(|it| name.ends_with(it))
            };
            file_names(&events).into_iter().filter(is_event).filter_map(describe).collect()
        })
    }

    /// Encodes terms such as `event=0xd1`, `umask=32` and `edge`. A later one replaces an earlier.
    pub(super) fn encode<'a>(
        &self,
        terms: impl IntoIterator<Item = &'a str>,
    ) -> Result<[u64; 3], String> {
        let terms =
            terms.into_iter().map(|it| it.trim().split_once('=').unwrap_or((it.trim(), "1")));
        let terms: Vec<_> = terms.collect();
        let mut config = [0; 3];
        for (index, &(name, text)) in terms.iter().enumerate() {
            if terms[index + 1..].iter().any(|later| later.0 == name) {
                continue;
            }
            let (word, mask) =
                self.format(name).ok_or_else(|| format!("{} has no term {name}", self.name))?;
            let value = number(text).ok_or_else(|| format!("the term {name} needs a number"))?;
            config[word] |= deposit(value, mask)
                .ok_or_else(|| format!("{text} does not fit the term {name}"))?;
        }
        Ok(config)
    }

    /// The config word and the bits of a term. They may be split, as in `config:0-7,32-35`.
    pub(super) fn format(&self, term: &str) -> Option<(usize, u64)> {
        let word_of = |name: &str| CONFIG_WORDS.iter().position(|it| *it == name);
        if let Some(word) = word_of(term) {
            return Some((word, u64::MAX));
        }
        // A term has no slash, so it cannot leave the folder.
        let format = read_trimmed(self.folder.as_ref()?.join("format").join(term))?;
        let (word, bits) = format.split_once(':')?;
        let mask = parse_list(bits)?
            .into_iter()
            .try_fold(0, |mask, bit| Some(mask | 1u64.checked_shl(bit)?))?;
        Some((word_of(word)?, mask))
    }
}

pub(super) fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => text.parse().ok(),
    }
}

/// Spreads `value` over the set bits of `mask`, lowest first.
fn deposit(mut value: u64, mask: u64) -> Option<u64> {
    let mut result = 0;
    for bit in (0..64).filter(|bit| mask >> bit & 1 == 1) {
        result |= (value & 1) << bit;
        value >>= 1;
    }
    (value == 0).then_some(result)
}
