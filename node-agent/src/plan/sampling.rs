//! Which samplers a node runs, and which of their samples each container's profile gets.

use std::cmp::Reverse;
use std::rc::Rc;

use podpmu_crds::{Gap, LoadLatency, Sampling};
use podpmu_pmu::events::{Catalog, Encoding};
use podpmu_pmu::process::Name as TaskName;
use podpmu_pmu::sampling::{Access, Rate, Sample, Trigger};
use podpmu_pmu::{Problem, Reason};

use super::wishes::one_event;
use super::{Name, Rule, SessionId, ceiling, gap, only_for_the_cluster};

const MAX_SAMPLERS: usize = 16;
const MAX_PER_NAMESPACE: usize = 4;
/// The kernel would take a shorter one, and fire at this.
const MIN_TIMER_PERIOD: u64 = 10_000;
const PEBS_PERIOD: u64 = 10_007;
const IBS_PERIOD: u64 = 2_000_000;

/// What one sampler measures. Policies that ask for the same share it.
#[derive(Debug, PartialEq)]
pub struct Measure {
    pub name: Name,
    pub trigger: Trigger,
    /// For hardware that samples every kind of operation: the cycles that a load must exceed.
    pub slower_than: Option<u32>,
    /// A session shares no sampler, so that it cannot change what the policies export.
    pub session: Option<SessionId>,
}

impl Measure {
    pub fn is_timer(&self) -> bool {
        self.trigger.events.iter().any(|it| it.0.is_timer())
    }

    /// What a sample weighs in the profile, if it belongs there.
    pub fn value_of(&self, sample: &Sample<'_>) -> Option<u64> {
        let is_wanted =
            self.slower_than.is_none_or(|it| sample.source.is_load() && sample.latency > it);
        is_wanted.then(|| if self.is_latency() { sample.latency.into() } else { sample.period })
    }

    /// Whether the two are for one profile.
    pub fn is_like(&self, other: &Self) -> bool {
        self.name == other.name && self.session == other.session
    }

    pub fn is_latency(&self) -> bool {
        self.trigger.access == Access::Load
    }
}

/// What one policy may see of a sampler.
#[derive(Debug, PartialEq)]
pub struct View {
    pub measure: Rc<Measure>,
    processes: Vec<String>,
    threads: Vec<String>,
    pub kernel_frames: bool,
}

impl View {
    pub fn shows(&self, process: TaskName, thread: TaskName) -> bool {
        let any = |patterns: &[String], name| {
            patterns.is_empty() || patterns.iter().any(|it| matches(it, name))
        };
        any(&self.processes, process) && any(&self.threads, thread)
    }
}

fn matches(pattern: &str, name: TaskName) -> bool {
    // The kernel has cut the name short, so the pattern is too.
    let stem = TaskName::new(pattern.strip_suffix('*').unwrap_or(pattern).as_bytes());
    stem == name || (pattern.ends_with('*') && name.bytes().starts_with(stem.bytes()))
}

/// A thread is in an event's profile once, or its time would count twice. Of the samplers that
/// see it, the most frequent serves it. Says whether this one does, and if so with kernel frames.
pub fn serves(
    views: &[Rc<View>],
    measure: &Rc<Measure>,
    process: TaskName,
    thread: TaskName,
) -> Option<bool> {
    let seeing =
        || views.iter().filter(|it| it.measure.is_like(measure) && it.shows(process, thread));
    let first = seeing().min_by_key(|it| match it.measure.trigger.rate {
        Rate::Period(period) => (Reverse(u32::MAX), period),
        Rate::Frequency(hertz) => (Reverse(hertz), 0),
    })?;
    Rc::ptr_eq(&first.measure, measure).then(|| seeing().any(|it| it.kernel_frames))
}

#[derive(Default)]
pub struct Grant {
    pub views: Vec<Rc<View>>,
    pub gaps: Vec<Gap>,
}

/// Starts a sampler, or gives the one that runs already.
pub trait Open: FnMut(Measure) -> Result<Rc<Measure>, Problem> {}
impl<F: FnMut(Measure) -> Result<Rc<Measure>, Problem>> Open for F {}

struct Planner<'a, F> {
    catalog: &'a Catalog,
    open: F,
    /// With the namespace that was the first to ask for each.
    admitted: Vec<(Rc<Measure>, &'a Option<String>)>,
}

/// A grant for each rule.
pub fn plan(rules: &[Rule], catalog: &Catalog, open: impl Open) -> Vec<Grant> {
    let mut planner = Planner { catalog, open, admitted: Vec::new() };
    rules
        .iter()
        .map(|it| if it.idle.is_none() { planner.grant(it) } else { Grant::default() })
        .collect()
}

impl<'a, F: Open> Planner<'a, F> {
    fn grant(&mut self, rule: &'a Rule) -> Grant {
        let (mut grant, kernel_frames) = (Grant::default(), rule.spec.policy.namespace.is_none());
        for wish in &rule.spec.sampling {
            let subject = Some(format!("sampling {}", wish.event()));
            let mut sampler =
                |event: &str| self.admit(measure(event, wish, rule, self.catalog)?, rule);
            let mut result = sampler(wish.event());
            if let Err(problem) = &result
                && let Some(timer) = timer_in_place_of(wish, problem)
            {
                let message = format!("{}, so the timer takes its place", problem.message);
                let notice = Problem {
                    reason: Reason::NoHardwarePmu,
                    message,
                    ..Problem::no_hardware_pmu()
                };
                result = sampler(timer).inspect(|_| grant.gaps.push(gap(&notice, subject.clone())));
            }
            match result {
                Ok(measure) => {
                    let (processes, threads) = (wish.processes.clone(), wish.threads.clone());
                    grant.views.push(Rc::new(View { measure, processes, threads, kernel_frames }));
                }
                Err(problem) => grant.gaps.push(gap(&problem, subject)),
            }
        }
        if let Some(wish) = &rule.spec.load_latency {
            let allowed = kernel_frames
                .then_some(())
                .ok_or_else(|| only_for_the_cluster("it slows every pod on the node"));
            match allowed.and_then(|()| self.admit(load_latency(wish, self.catalog)?, rule)) {
                Ok(measure) => grant.views.push(Rc::new(View {
                    measure,
                    processes: Vec::new(),
                    threads: Vec::new(),
                    kernel_frames,
                })),
                Err(problem) => grant.gaps.push(gap(&problem, Some("loadLatency".into()))),
            }
        }
        grant
    }

    fn admit(&mut self, measure: Measure, rule: &'a Rule) -> Result<Rc<Measure>, Problem> {
        let (namespace, most) = (&rule.spec.policy.namespace, rule.spec.max_sampling_frequency);
        if let Some((shared, _)) =
            self.admitted.iter().find(|it| *it.0 == measure && most != Some(0))
        {
            return Ok(Rc::clone(shared));
        }
        let own = || self.admitted.iter().filter(|it| it.1 == namespace).map(|it| &*it.0);
        let hertz = own().chain([&measure]).map(|it| match it.trigger.rate {
            Rate::Frequency(hertz) => hertz,
            Rate::Period(_) => u32::MAX,
        });
        if let Some(most) = most.filter(|&most| hertz.fold(0, u32::saturating_add) > most) {
            let message =
                format!("a namespace may take {most} samples a second on each CPU, in all");
            return Err(ceiling("maxSamplingFrequency", message));
        }
        if self.admitted.len() >= MAX_SAMPLERS
            || (namespace.is_some() && own().count() >= MAX_PER_NAMESPACE)
        {
            let message = format!(
                "a node runs {MAX_SAMPLERS} samplers, and {MAX_PER_NAMESPACE} for one namespace"
            );
            let remedy = "Sample fewer events, or give the policies one rate for each.";
            return Err(Problem::new(Reason::LimitReached, message, remedy));
        }
        (self.open)(measure).inspect(|it| self.admitted.push((Rc::clone(it), namespace)))
    }
}

/// A period of cycles becomes as many nanoseconds.
fn timer_in_place_of(wish: &Sampling, problem: &Problem) -> Option<&'static str> {
    let is_lacking = matches!(
        problem.reason,
        Reason::NoHardwarePmu | Reason::UnusablePmu | Reason::UnsupportedEvent
    );
    let name = wish.event().split(':').next().unwrap_or_default();
    (is_lacking && ["cycles", "cpu-cycles"].iter().any(|it| it.eq_ignore_ascii_case(name)))
        .then_some("cpu-clock")
}

fn measure(
    event: &str,
    wish: &Sampling,
    rule: &Rule,
    catalog: &Catalog,
) -> Result<Measure, Problem> {
    let mut recipe = one_event(event, rule, catalog)?;
    let is_timer = recipe.inputs().any(Encoding::is_timer);
    if is_timer {
        // Both clocks are one timer. It keeps the mode of the cycles that it stands in for.
        recipe = one_event("cpu-clock", rule, catalog)?;
        recipe.name.mode = one_event(wish.event(), rule, catalog)?.name.mode;
    } else if recipe.scale != 1.0 || recipe.parts.iter().any(|it| it.formula.is_some()) {
        let message = "on this CPU it is worked out from other events";
        return Err(Problem::new(
            Reason::UnsupportedCpu,
            message,
            "Sample one of those; `podpmu-agent events` shows them.",
        ));
    }
    let mode = |it: &Encoding| if is_timer { recipe.name.mode } else { it.mode };
    let events =
        Vec::from_iter(recipe.inputs().map(|it| (Encoding { mode: mode(it), ..it.clone() }, None)));
    let shortest = if is_timer { MIN_TIMER_PERIOD } else { 1 };
    let rate =
        wish.hertz().map_or(Rate::Period(wish.period.unwrap_or(0).max(shortest)), Rate::Frequency);
    let access = if recipe.inputs().any(Encoding::is_page_fault) {
        Access::Address
    } else {
        Access::Nothing
    };
    Ok(Measure {
        name: recipe.name,
        trigger: Trigger { events, rate, access },
        slower_than: None,
        session: rule.session_id(),
    })
}

fn load_latency(wish: &LoadLatency, catalog: &Catalog) -> Result<Measure, Problem> {
    let encode = |pmu, name, terms: &[&str]| {
        Ok::<_, Problem>(catalog.on_pmu(pmu, name, terms)?.and_then(|mut it| it.encodings.pop()))
    };
    let (mut events, mut period, mut slower_than) =
        (Vec::new(), wish.period.unwrap_or(PEBS_PERIOD), None);
    for pmu in catalog.cores().filter(|it| it.alias("mem-loads").is_some()) {
        // Without this leader, Sapphire Rapids and Alder Lake do not say where the data came from.
        let leader = pmu
            .alias("mem-loads-aux")
            .map(|_| encode(pmu, Some("mem-loads-aux"), &[]))
            .transpose()?;
        let loads = encode(pmu, Some("mem-loads"), &[&format!("ldlat={}", wish.threshold())])?;
        events.extend(loads.map(|it| (it, leader.flatten())));
    }
    if let Some(pmu) = catalog.instances("ibs_op").next() {
        // By operations where it can: by cycles, it favours those that stall.
        let operations =
            encode(pmu, None, &["cnt_ctl=1"]).or_else(|_| encode(pmu, None, &["config=0"]))?;
        events.extend(operations.map(|it| (it, None)));
        (period, slower_than) =
            (wish.period.unwrap_or(IBS_PERIOD).next_multiple_of(16), Some(wish.threshold()));
    }
    if events.is_empty() {
        let message = "this machine has neither Intel's PEBS nor AMD's IBS";
        return Err(Problem::new(
            Reason::UnsupportedCpu,
            message,
            "Use bare metal; few VMs pass them on.",
        ));
    }
    let name = Name { event: "load-latency".into(), portable: true, ..Name::default() };
    Ok(Measure {
        name,
        trigger: Trigger { events, rate: Rate::Period(period), access: Access::Load },
        slower_than,
        session: None,
    })
}

#[cfg(test)]
mod tests;
