//! What one policy asks for on this machine, and which of that it may have.

use podpmu_crds::CustomEvent;
use podpmu_crds::kept_for_the_cluster;
use podpmu_pmu::counters::MAX_EVENTS;
use podpmu_pmu::events::{Catalog, Class, Encoding, Event, Origin, Spec, parse};
use podpmu_pmu::{Problem, Reason};

use super::{Name, Recipe, Rule, Wants, sets};

pub struct Wish {
    /// What a status calls it.
    pub shown: String,
    pub recipe: Result<Recipe, Problem>,
}

/// Events that are divided by each other, and so should be counted over the same time.
pub struct Ratio {
    pub is_set: bool,
    pub wishes: Vec<Wish>,
}

impl Ratio {
    fn of(wishes: Vec<Wish>) -> Self {
        Self { is_set: false, wishes }
    }

    fn refused(shown: &str, problem: Problem) -> Self {
        Self::of(vec![Wish { shown: shown.into(), recipe: Err(problem) }])
    }
}

pub fn ratios(rule: &Rule, catalog: &Catalog) -> Vec<Ratio> {
    let (spec, wants) = (&rule.spec, Wants::of(rule, 0));
    let asker = Asker { catalog, is_tenant: spec.policy.namespace.is_some() };
    let mut ratios: Vec<_> = spec.sets.iter().flat_map(|name| asker.set(name)).collect();
    // What other sources are made from.
    for member in sets::SETS.iter().flat_map(sets::Set::members) {
        let purpose = match member.name {
            "cpu-clock" if wants.numa => "set numa",
            "cpu-clock" if wants.contention => "set contention",
            "llc-misses" if wants.estimate => "to share out uncore memory",
            _ => continue,
        };
        let wish =
            Wish { shown: format!("{} ({purpose})", member.name), recipe: member.recipe(catalog) };
        ratios.push(Ratio { is_set: true, ..Ratio::of(vec![wish]) });
    }
    ratios.extend(asker.custom(&spec.custom));
    // One entry can stand for many events, and resolving each takes time.
    let mut allowance = MAX_EVENTS;
    for text in &spec.events {
        match parse(text) {
            Ok(groups) => ratios.extend(groups.iter().map(|it| asker.group(it, &mut allowance))),
            Err(problem) => ratios.push(Ratio::refused(text, problem)),
        }
    }
    ratios
}

/// The one event that a policy means by this text, which may also be a name of its own or a set's member.
pub fn one_event(text: &str, rule: &Rule, catalog: &Catalog) -> Result<Recipe, Problem> {
    let asker = Asker { catalog, is_tenant: rule.spec.policy.namespace.is_some() };
    let own = Vec::from_iter(rule.spec.custom.iter().filter(|it| it.name == text).cloned());
    if let Some(wish) = asker.custom(&own).pop().and_then(|mut it| it.wishes.pop()) {
        return wish.recipe;
    }
    let mut open_sets = sets::SETS
        .iter()
        .filter(|set| !asker.is_tenant || kept_for_the_cluster(set.name).is_none());
    match open_sets.find_map(|set| set.members().find(|it| it.name == text)) {
        Some(member) => member.recipe(catalog),
        None => asker.named(asker.single(text)?.1),
    }
}

struct Asker<'a> {
    catalog: &'a Catalog,
    is_tenant: bool,
}

pub fn unknown_set() -> Problem {
    Problem::new(Reason::UnknownEvent, "this agent does not know the set", "Upgrade the agent.")
}

const TRACEPOINTS: &str = "a tracepoint slows every pod on the node";

pub fn only_for_the_cluster(why: &str) -> Problem {
    Problem::new(Reason::NotAllowed, why, "Ask for it in a ClusterProfilingPolicy.")
}

impl Asker<'_> {
    fn set(&self, name: &str) -> Vec<Ratio> {
        let set = match kept_for_the_cluster(name).filter(|_| self.is_tenant) {
            Some(why) => Err(only_for_the_cluster(why)),
            None => sets::find(name).ok_or_else(unknown_set),
        };
        let wish = |member: &sets::Member| Wish {
            shown: format!("{} (set {name})", member.name),
            recipe: member.recipe(self.catalog),
        };
        let ratio = |members: &&[sets::Member]| Ratio {
            is_set: true,
            wishes: members.iter().map(wish).collect(),
        };
        set.map_or_else(
            |it| vec![Ratio::refused(name, it)],
            |set| set.ratios.iter().map(ratio).collect(),
        )
    }

    fn group(&self, specs: &[Spec], allowance: &mut usize) -> Ratio {
        let mut wishes = Vec::new();
        for spec in specs {
            let too_many = || {
                let message = format!("the policy lists more than {MAX_EVENTS} events");
                Problem::new(Reason::LimitReached, message, "Remove some, or narrow its wildcards.")
            };
            let events = if *allowance == 0 { Err(too_many()) } else { self.resolve(spec) };
            let count = events.as_ref().map_or(1, Vec::len);
            let events =
                events.and_then(|it| if count > *allowance { Err(too_many()) } else { Ok(it) });
            *allowance -= events.as_ref().map_or(1, Vec::len).min(*allowance);
            match events {
                Ok(events) => wishes.extend(events.into_iter().map(|event| Wish {
                    shown: if count == 1 { spec.to_string() } else { event.name.clone() },
                    recipe: self.named(event),
                })),
                Err(problem) => wishes.push(Wish { shown: spec.to_string(), recipe: Err(problem) }),
            }
        }
        Ratio::of(wishes)
    }

    /// A wildcard means reading thousands of files, so a tenant's is refused first.
    fn resolve(&self, spec: &Spec) -> Result<Vec<Event>, Problem> {
        if self.is_tenant && spec.to_string().contains(['*', '?']) {
            return Err(only_for_the_cluster(TRACEPOINTS));
        }
        self.catalog.resolve(spec)
    }

    fn named(&self, event: Event) -> Result<Recipe, Problem> {
        self.check(&event)?;
        if let Some(first) = event.encodings.first().filter(|_| event.origin == Origin::Raw) {
            return Err(Problem::new(
                Reason::NotAllowed,
                "a raw encoding means something else on another CPU",
                format!("Move it to counters.custom, with cpuModels such as {}.", first.pmu.model),
            ));
        }
        Ok(event.into())
    }

    fn check(&self, event: &Event) -> Result<(), Problem> {
        for encoding in &event.encodings {
            let class = encoding.pmu.class;
            if class == Class::Other || (class == Class::Tracepoint && event.origin == Origin::Raw)
            {
                let message =
                    format!("the PMU {} cannot count this for a cgroup", encoding.pmu.name);
                return Err(Problem::new(
                    Reason::UnsupportedEvent,
                    message,
                    "Remove it from the policy.",
                ));
            } else if self.is_tenant && class == Class::Tracepoint {
                return Err(only_for_the_cluster(TRACEPOINTS));
            } else if self.is_tenant && encoding.counts_sibling() {
                return Err(only_for_the_cluster(
                    "it also counts the pod on the core's other thread",
                ));
            }
        }
        Ok(())
    }

    /// A name may have an entry for each CPU model. The first for this one counts.
    fn custom(&self, entries: &[CustomEvent]) -> Vec<Ratio> {
        let mut names = Vec::new();
        entries
            .iter()
            .for_each(|it| names.extend((!names.contains(&&it.name)).then_some(&it.name)));
        let is_here = |entry: &CustomEvent| {
            self.catalog.cores().any(|pmu| entry.cpu_models.iter().any(|it| pmu.model.is(it)))
        };
        let wish = |name: &String| {
            let entry = entries.iter().find(|it| it.name == *name && is_here(it));
            let recipe = entry.ok_or_else(|| self.other_cpu()).and_then(|it| self.define(it));
            Ratio::of(vec![Wish { shown: name.clone(), recipe }])
        };
        names.into_iter().map(wish).collect()
    }

    fn other_cpu(&self) -> Problem {
        let models = Vec::from_iter(self.catalog.cores().map(|pmu| pmu.model.to_string()));
        let remedy = format!("Add an entry whose cpuModels has {}.", models[0]);
        Problem::new(Reason::UnsupportedCpu, "its cpuModels do not include this CPU", remedy)
    }

    fn single(&self, text: &str) -> Result<(Spec, Event), Problem> {
        let not_one = || {
            Problem::new(Reason::InvalidEvent, "it is not one event", "Give each its own entry.")
        };
        let [spec] = <[_; 1]>::try_from(parse(text)?.concat()).map_err(|_| not_one())?;
        let [event] = <[_; 1]>::try_from(self.resolve(&spec)?).map_err(|_| not_one())?;
        Ok((spec, event))
    }

    fn define(&self, entry: &CustomEvent) -> Result<Recipe, Problem> {
        let (spec, mut event) = self.single(&entry.event)?;
        event.encodings.retain(|it| entry.cpu_models.iter().any(|model| it.pmu.model.is(model)));
        self.check(&event)?;
        let is_ambiguous = |[a, b]: &[Encoding; 2]| a.needs_counter() && a.pmu.model == b.pmu.model;
        if event.origin == Origin::Raw && event.encodings.array_windows().any(is_ambiguous) {
            let message = "a raw encoding means something else on each of this CPU's kinds of core";
            return Err(Problem::new(
                Reason::InvalidEvent,
                message,
                "Name one, as in cpu_core/r20d1/.",
            ));
        }
        let recipe = Recipe::from(event);
        let (event, definition) = (entry.name.clone(), spec.to_string());
        Ok(Recipe {
            name: Name { event, portable: false, mode: recipe.name.mode, definition },
            ..recipe
        })
    }
}
