//! From an event's name to its encoding on this machine.

mod generic;
mod sysfs;

use perf_event_open_sys::bindings::{PERF_TYPE_SOFTWARE, PERF_TYPE_TRACEPOINT};
pub use sysfs::Pmus;

use crate::{Problem, Reason};

/// An event, ready to open.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// Its canonical name: aliases and other spellings all resolve to this.
    pub name: String,
    /// Whether perf defines it for every CPU.
    pub generic: bool,
    /// One for each kind of CPU that has it.
    pub encodings: Vec<Encoding>,
    /// What to multiply a count by.
    pub scale: f64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encoding {
    pub pmu: String,
    pub pmu_type: u32,
    /// `config`, `config1` and `config2`.
    pub config: [u64; 3],
    /// Absent if it holds for all.
    pub cpus: Option<Vec<u32>>,
}

impl Event {
    pub(crate) fn encoding_for(&self, cpu: u32) -> Option<&Encoding> {
        self.encodings.iter().find(|it| it.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu)))
    }

    /// Whether it needs a hardware counter, and so may have to take turns with other events.
    pub fn needs_counter(&self) -> bool {
        let free = |it: &Encoding| {
            [PERF_TYPE_SOFTWARE, PERF_TYPE_TRACEPOINT].contains(&it.pmu_type) || it.pmu == "msr"
        };
        !self.encodings.iter().all(free)
    }

    /// Its number, if it is one of the kernel's software events.
    pub fn software_id(&self) -> Option<u32> {
        let encoding = self.encodings.first().filter(|it| it.pmu_type == PERF_TYPE_SOFTWARE)?;
        encoding.config[0].try_into().ok()
    }
}

/// Resolves one of perf's generic names or `pmu/alias/`, in any letter case.
pub fn resolve(text: &str, pmus: &Pmus) -> Result<Event, Problem> {
    let name = text.trim().to_ascii_lowercase();
    let found = match name.strip_suffix('/').unwrap_or(&name).split_once('/') {
        Some((pmu, alias)) => pmus.alias(pmu, alias)?,
        None => generic::resolve(&name, pmus),
    };
    found.ok_or_else(|| unknown(&name, pmus))
}

fn unknown(name: &str, pmus: &Pmus) -> Problem {
    let mut near: Vec<(f64, String)> =
        (generic::names().map(str::to_owned).chain(pmus.alias_names()))
            .map(|known| (strsim::normalized_damerau_levenshtein(name, &known), known))
            .filter(|(likeness, _)| *likeness >= 0.5)
            .collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    let near: Vec<_> = near.into_iter().take(3).map(|(_, known)| known).collect();
    let remedy = if near.is_empty() {
        "Use one of perf's generic events, or pmu/alias/ as `perf list pmu` shows it.".into()
    } else {
        format!("The nearest known names are: {}.", near.join(", "))
    };
    Problem::new(Reason::UnknownEvent, "this machine has no event of that name", remedy)
}
