//! The PMUs that the kernel describes under `/sys/bus/event_source/devices`.

use std::path::{Path, PathBuf};

use super::{Encoding, Event};
use crate::cpus::parse_list;
use crate::{Problem, Reason, read_trimmed};

const CONFIG_WORDS: [&str; 3] = ["config", "config1", "config2"];

#[derive(Clone, Debug)]
pub(super) struct Pmu {
    pub name: String,
    pub pmu_type: u32,
    /// The CPUs of a core PMU, where the kernel lists them.
    pub cpus: Option<Vec<u32>>,
    folder: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Pmus(Vec<Pmu>);

impl Pmus {
    pub fn read(sys: &Path) -> Self {
        let devices = sys.join("bus/event_source/devices");
        let describe = |name: String| {
            let folder = devices.join(&name);
            let pmu_type = read_trimmed(folder.join("type"))?.parse().ok()?;
            let cpus = read_trimmed(folder.join("cpus")).and_then(|list| parse_list(&list));
            Some(Pmu { name, pmu_type, cpus, folder })
        };
        Self(file_names(&devices).into_iter().filter_map(describe).collect())
    }

    pub(super) fn cores(&self) -> impl Iterator<Item = &Pmu> {
        self.0.iter().filter(|pmu| pmu.name == "cpu" || pmu.cpus.is_some())
    }

    pub fn core_names(&self) -> Vec<&str> {
        self.cores().map(|pmu| pmu.name.as_str()).collect()
    }

    /// Intel's kind. Arm's kernels find the right PMU from the CPU by themselves.
    pub(super) fn is_hybrid(&self) -> bool {
        self.cores().any(|pmu| pmu.name == "cpu_atom")
    }

    pub(crate) fn kind_of(&self, cpu: u32) -> usize {
        self.cores()
            .position(|pmu| pmu.cpus.as_ref().is_some_and(|it| it.contains(&cpu)))
            .unwrap_or(0)
    }

    pub(super) fn alias_names(&self) -> impl Iterator<Item = String> {
        self.0.iter().flat_map(|pmu| pmu.aliases().map(|alias| format!("{}/{alias}/", pmu.name)))
    }

    /// Names are matched against the folders' listings, so a policy's text never becomes a path.
    pub(super) fn alias(&self, pmu: &str, alias: &str) -> Result<Option<Event>, Problem> {
        let Some(pmu) = self.0.iter().find(|it| it.name.eq_ignore_ascii_case(pmu)) else {
            return Ok(None);
        };
        let Some(alias) = pmu.aliases().find(|it| it.eq_ignore_ascii_case(alias)) else {
            return Ok(None);
        };
        let unsupported =
            |why: String| Problem::new(Reason::UnsupportedEvent, why, "Remove it from the policy.");
        if pmu.folder.join("cpumask").exists() {
            return Err(unsupported(format!(
                "{} counts for a whole core or socket, not for a cgroup",
                pmu.name
            )));
        }
        let file = |suffix: &str| read_trimmed(pmu.folder.join(format!("events/{alias}{suffix}")));
        if file(".snapshot").is_some() {
            return Err(unsupported("it is a level, not a count".into()));
        }
        let config = pmu.encode(&file("").unwrap_or_default()).map_err(unsupported)?;
        let scale = file(".scale").map_or(Ok(1.0), |text| text.parse());
        Ok(Some(Event {
            name: format!("{}/{alias}/", pmu.name),
            generic: false,
            encodings: vec![Encoding {
                pmu: pmu.name.clone(),
                pmu_type: pmu.pmu_type,
                config,
                cpus: pmu.cpus.clone(),
            }],
            scale: scale.map_err(|_| unsupported("its scale in sysfs is not a number".into()))?,
        }))
    }
}

impl Pmu {
    fn aliases(&self) -> impl Iterator<Item = String> {
        let is_metadata = |name: &String| {
            [".scale", ".unit", ".per-pkg", ".snapshot"].iter().any(|it| name.ends_with(it))
        };
        file_names(&self.folder.join("events")).into_iter().filter(move |name| !is_metadata(name))
    }

    /// Encodes terms such as `event=0xd1,umask=0x20,edge`.
    fn encode(&self, terms: &str) -> Result<[u64; 3], String> {
        let mut config = [0; 3];
        for term in terms.split(',').map(str::trim) {
            let (name, text) = term.split_once('=').unwrap_or((term, "1"));
            let value = match text.strip_prefix("0x") {
                Some(hex) => u64::from_str_radix(hex, 16),
                None => text.parse(),
            };
            let value =
                value.map_err(|_| format!("its term {name} needs a number, not {text:?}"))?;
            let (word, mask) =
                self.format(name).ok_or_else(|| format!("{} has no term {name:?}", self.name))?;
            config[word] |= deposit(value, mask)
                .ok_or_else(|| format!("{text} does not fit its term {name}"))?;
        }
        Ok(config)
    }

    /// The config word and the bits of a term. They may be split, as in `config:0-7,32-35`.
    fn format(&self, term: &str) -> Option<(usize, u64)> {
        let word_of = |name: &str| CONFIG_WORDS.iter().position(|it| *it == name);
        if let Some(word) = word_of(term) {
            return Some((word, u64::MAX));
        }
        let format = read_trimmed(self.folder.join("format").join(term))?;
        let (word, bits) = format.split_once(':')?;
        let mask = parse_list(bits)?
            .into_iter()
            .try_fold(0, |mask, bit| Some(mask | 1u64.checked_shl(bit)?))?;
        Some((word_of(word)?, mask))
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

fn file_names(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}
