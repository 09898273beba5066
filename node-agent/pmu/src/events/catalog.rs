//! All the events of one machine, by whichever name they go.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use perf_event_open_sys::bindings::PERF_TYPE_SOFTWARE;

use super::syntax::Target;
use super::tracepoints::Tracepoints;
use super::vendor::{self, Table};
use super::{Class, Encoding, Event, Mode, Origin, Pmu, Spec, generic};
use crate::{Problem, Reason};

/// Terms that only say how to sample, or how to print.
const IGNORED_TERMS: [&str; 6] = ["name", "period", "freq", "call-graph", "time", "percore"];
/// Finding the nearest names is slow, so a flood of unknown ones goes without.
const MAX_SUGGESTIONS: u32 = 16;

#[derive(Clone)]
pub struct Roots {
    pub sys: PathBuf,
    /// The vendors' event tables.
    pub tables: PathBuf,
}

pub struct Catalog {
    roots: Roots,
    pmus: Vec<Rc<Pmu>>,
    /// One for each core PMU, read when a name is found nowhere else.
    tables: OnceCell<Vec<Option<Table>>>,
    suggestions: Cell<u32>,
}

fn unsupported(why: impl Into<String>) -> Problem {
    Problem::new(Reason::UnsupportedEvent, why, "Correct it, or remove it.")
}

impl Catalog {
    pub fn read(roots: &Roots) -> Self {
        let pmus = Pmu::all(&roots.sys).into_iter().map(Rc::new).collect();
        Self { roots: roots.clone(), pmus, tables: OnceCell::new(), suggestions: Cell::new(0) }
    }

    /// One for each kind of CPU, and never none.
    pub fn cores(&self) -> impl Iterator<Item = &Rc<Pmu>> {
        self.of_class(Class::Core)
    }

    /// The PMUs that go by this name, as `uncore_imc_0` and `uncore_imc_1` do by `imc`.
    pub fn instances(&self, name: &str) -> impl Iterator<Item = &Rc<Pmu>> {
        self.pmus.iter().filter(move |pmu| pmu.answers_to(name))
    }

    fn of_class(&self, class: Class) -> impl Iterator<Item = &Rc<Pmu>> {
        self.pmus.iter().filter(move |pmu| pmu.class == class)
    }

    /// Only a tracepoint with wildcards gives more than one event.
    pub fn resolve(&self, spec: &Spec) -> Result<Vec<Event>, Problem> {
        let mut events = match &spec.target {
            Target::Name(name) => vec![self.bare(name, &[])?.ok_or_else(|| self.unknown(name))?],
            Target::Terms { head, terms } => vec![self.with_terms(head, terms)?],
            Target::Tracepoint(name) => self.tracepoints(name)?,
        };
        for encoding in events.iter_mut().flat_map(|event| &mut event.encodings) {
            if spec.mode != Mode::All && !encoding.tells_modes_apart() {
                let message = "the kernel does not tell user from kernel mode for this event";
                return Err(Problem::new(Reason::InvalidEvent, message, "Remove :u or :k."));
            }
            encoding.mode = spec.mode;
        }
        Ok(events)
    }

    /// Every name that resolves here, but for the tracepoints and the aliases of generic events.
    pub fn names(&self) -> Vec<String> {
        let generic = generic::descriptions().map(|(mut names, _)| names.remove(0));
        let in_sysfs = self
            .pmus
            .iter()
            .flat_map(|pmu| pmu.aliases().keys().map(|alias| format!("{}/{alias}/", pmu.name)));
        generic.chain(in_sysfs).chain(self.vendor_names().into_iter().cloned()).collect()
    }

    pub fn vendor_names(&self) -> BTreeSet<&String> {
        self.tables().iter().flatten().flat_map(Table::keys).collect()
    }

    fn tables(&self) -> &[Option<Table>] {
        let load = |pmu: &Rc<Pmu>| vendor::load(&self.roots.tables, pmu);
        self.tables.get_or_init(|| self.cores().map(load).collect())
    }

    /// A name without a PMU: the cores' if they have it, or else any PMU's.
    fn bare(&self, name: &str, extra: &[&str]) -> Result<Option<Event>, Problem> {
        let is_software = generic::find(name).is_some_and(|it| it.attr_type == PERF_TYPE_SOFTWARE);
        let class = if is_software { Class::Software } else { Class::Core };
        // A PMU that has the name in sysfs saves reading the vendor's table.
        let has_alias = |pmu: &&Rc<Pmu>| pmu.alias(name).is_some();
        let is_elsewhere = generic::find(name).is_none()
            && !self.cores().any(|pmu| has_alias(&pmu))
            && self.pmus.iter().any(|pmu| has_alias(&pmu));
        let pmus: Vec<_> = match is_elsewhere {
            true => self.pmus.iter().filter(has_alias).collect(),
            false => self.of_class(class).collect(),
        };
        let Some(mut event) = self.on_pmus(&pmus, Some(name), extra)? else { return Ok(None) };
        // The name shows it when only some kinds of core have the event.
        if let [only] = &event.encodings[..]
            && (is_elsewhere || pmus.len() > 1)
        {
            event.name = format!("{}/{}/", only.pmu.name, event.name);
        }
        Ok(Some(event))
    }

    fn with_terms(&self, head: &str, terms: &[String]) -> Result<Event, Problem> {
        let key = |term: &str| term.split('=').next().unwrap_or(term).to_owned();
        let terms: Vec<_> = terms
            .iter()
            .map(String::as_str)
            .filter(|it| !IGNORED_TERMS.contains(&&*key(it)))
            .collect();
        let written = format!("{head}/{}/", terms.join(","));
        let mut pmus: Vec<_> = self.instances(head).collect();
        if pmus.is_empty() && head == "cpu" {
            pmus = self.cores().collect();
        }
        let found = match (pmus.first(), terms.split_first()) {
            (None, _) => self.bare(head, &terms)?,
            (Some(_), None) => None,
            (Some(pmu), Some((first, rest))) => {
                let is_term = first.contains('=') || pmu.format(first).is_some();
                let (name, extra) = if is_term { (None, &terms[..]) } else { (Some(*first), rest) };
                let event = self.on_pmus(&pmus, name, extra)?;
                // It is no longer the generic event, which covers every kind of core.
                event.map(|event| match event.origin {
                    Origin::Generic => {
                        Event { name: written.clone(), origin: Origin::Named, ..event }
                    }
                    _ => Event { name: written.clone(), ..event },
                })
            }
        };
        let mut event = found.ok_or_else(|| self.unknown(&written))?;
        if event.origin == Origin::Raw {
            event.name = written;
        }
        Ok(event)
    }

    /// The event on those of the PMUs that have it.
    fn on_pmus(
        &self,
        pmus: &[&Rc<Pmu>],
        name: Option<&str>,
        extra: &[&str],
    ) -> Result<Option<Event>, Problem> {
        let mut found: Option<Event> = None;
        for pmu in pmus {
            match (self.on_pmu(pmu, name, extra)?, &mut found) {
                (Some(event), Some(found)) => found.encodings.extend(event.encodings),
                (event, None) => found = event,
                (None, Some(_)) => {}
            }
        }
        Ok(found)
    }

    /// The event of this name on one PMU, changed by the `extra` terms.
    pub fn on_pmu(
        &self,
        pmu: &Rc<Pmu>,
        name: Option<&str>,
        extra: &[&str],
    ) -> Result<Option<Event>, Problem> {
        let name = name.unwrap_or_default();
        if let Some(event) = self.generic(pmu, name).filter(|_| extra.is_empty()) {
            return Ok(Some(event));
        }
        let hex = name.strip_prefix('r').map(|it| it.strip_prefix("0x").unwrap_or(it));
        let raw =
            hex.and_then(|it| u64::from_str_radix(it, 16).ok()).map(|it| format!("config={it}"));
        let alias =
            pmu.alias(name).or_else(|| pmu.alias("cpu-cycles").filter(|_| name == "cycles"));
        let terms = match (alias, &raw) {
            _ if name.is_empty() => "",
            (Some(alias), _) if alias.is_level => {
                return Err(unsupported("it is a level, not a count"));
            }
            (Some(alias), _) if alias.scale.is_nan() => {
                return Err(unsupported("its scale in sysfs is not a number"));
            }
            (Some(alias), _) => &alias.terms,
            (None, Some(raw)) => raw,
            (None, None) => {
                let table =
                    self.cores().position(|it| it == pmu).and_then(|at| self.tables()[at].as_ref());
                let Some(terms) = table.and_then(|it| it.get(name)) else { return Ok(None) };
                terms
            }
        };
        let config = pmu.encode(terms.split_terminator(',').chain(extra.iter().copied()));
        let config = config.map_err(|why| match pmu.class {
            Class::Core if !pmu.is_listed() => Problem::no_hardware_pmu(),
            _ => unsupported(why),
        })?;
        let is_raw = !extra.is_empty() || (alias.is_none() && raw.is_some());
        Ok(Some(Event {
            name: name.into(),
            origin: if is_raw { Origin::Raw } else { Origin::Named },
            encodings: vec![Encoding { config, ..Encoding::raw(pmu, 0) }],
            scale: alias.map_or(1.0, |it| it.scale),
        }))
    }

    fn generic(&self, pmu: &Rc<Pmu>, name: &str) -> Option<Event> {
        let generic::Generic { name, attr_type, mut config } = generic::find(name)?;
        let class = if attr_type == PERF_TYPE_SOFTWARE { Class::Software } else { Class::Core };
        if pmu.class != class {
            return None;
        }
        // The upper half says which kind of Intel core is meant. Arm's kernels go by the CPU.
        if pmu.name.starts_with("cpu_") {
            config |= u64::from(pmu.pmu_type) << 32;
        }
        // Arm's kernels take speculative misses, and older ones branches that Neoverse lacks.
        let better = match name.as_str() {
            "branches" => pmu.alias("br_retired"),
            "branch-misses" => pmu.alias("br_mis_pred_retired"),
            _ => None,
        };
        let encoding = match better.and_then(|alias| pmu.encode(alias.terms.split(',')).ok()) {
            Some(config) => Encoding { config, ..Encoding::raw(pmu, 0) },
            None => Encoding { attr_type, ..Encoding::raw(pmu, config) },
        };
        let scale = if name.ends_with("-clock") { 1e-9 } else { 1.0 };
        Some(Event { name, origin: Origin::Generic, encodings: vec![encoding], scale })
    }

    fn tracepoints(&self, pattern: &str) -> Result<Vec<Event>, Problem> {
        let found = Tracepoints::open(&self.roots.sys).map(|all| all.find(pattern));
        if !found.as_ref().is_ok_and(|it| !it.is_empty()) {
            // libpfm4, and the tools built on it, write a vendor's name with a colon.
            if let Some(event) = self.bare(&pattern.replace(':', "."), &[])? {
                return Ok(vec![event]);
            }
            return Err(found.err().unwrap_or_else(|| self.unknown(pattern)));
        }
        let event = |(name, id)| {
            let encodings = self.of_class(Class::Tracepoint).map(|pmu| Encoding::raw(pmu, id));
            Event { name, origin: Origin::Named, encodings: encodings.collect(), scale: 1.0 }
        };
        Ok(found?.into_iter().map(event).collect())
    }

    fn unknown(&self, name: &str) -> Problem {
        let near = self.nearest(name);
        let mut remedy = match near.is_empty() {
            true => "`podpmu-agent events` lists the names that it has.".into(),
            false => format!("The nearest known names are: {}.", near.join(", ")),
        };
        if near.is_empty() && self.tables().iter().all(Option::is_none) {
            remedy += &format!(" {:?} has no vendor's table for this CPU.", self.roots.tables);
        }
        Problem::new(Reason::UnknownEvent, "this machine has no event of that name", remedy)
    }

    fn nearest(&self, name: &str) -> Vec<String> {
        if self.suggestions.replace(self.suggestions.get() + 1) >= MAX_SUGGESTIONS {
            return Vec::new();
        }
        let mut known = self.names();
        known.extend(generic::descriptions().flat_map(|(names, _)| names.into_iter().skip(1)));
        if let Some(all) = Tracepoints::open(&self.roots.sys).ok().filter(|_| name.contains(':')) {
            known.extend(all.find("*:*").into_iter().map(|it| it.0));
        }
        let distance = |it: String| (strsim::osa_distance(name, &it.to_ascii_lowercase()), it);
        let mut near: Vec<_> = known.into_iter().map(distance).collect();
        near.retain(|(distance, known)| 2 * distance <= name.len().max(known.len()));
        near.sort();
        near.into_iter().take(3).map(|(_, known)| known).collect()
    }
}
