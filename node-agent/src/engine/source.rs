//! The counters, kept in step with the policies.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use podpmu_crds::EventStatus;
use podpmu_pmu::cgroup::Hierarchy;
use podpmu_pmu::counters::{Backend, Counters, EventId, Placement, probe};
use podpmu_pmu::events::{self, Pmus};
use podpmu_pmu::{Problem, cpus, monotonic_nanos};

use crate::discovery::is_container;
use crate::export::Metric;
use crate::plan::{Plan, Rule, plan};

/// An event that is being counted.
pub struct Counted {
    pub metric: Rc<Metric>,
    /// Since when the bpf back end counts it in every new cgroup, on the monotonic clock.
    pub from_birth_since: Option<u64>,
    pub status: EventStatus,
}

pub struct CounterSource {
    pub counters: Counters,
    pub hierarchy: Hierarchy,
    pub plan: Plan,
    pub counted: BTreeMap<EventId, Counted>,
    sys: PathBuf,
}

impl CounterSource {
    pub fn start(
        sys: PathBuf,
        hierarchy: Hierarchy,
        backend: Option<Backend>,
    ) -> Result<Self, Problem> {
        let counters = Counters::start(&hierarchy, backend, is_container)?;
        Ok(Self { counters, hierarchy, plan: Plan::default(), counted: BTreeMap::new(), sys })
    }

    pub fn apply(&mut self, rules: &[Rule]) {
        let pmus = Pmus::read(&self.sys);
        let cpus = cpus::online(&self.sys, &pmus);
        let mut plan = plan(rules, &self.plan, |name| {
            let event = events::resolve(name, &pmus)?;
            let cpus = cpus.as_ref().map_err(Problem::clone)?;
            if !self.plan.counters().any(|it| it.event == event) {
                probe(&event, cpus, !pmus.core_names().is_empty())?;
            }
            Ok(event)
        });
        let (names, groups): (Vec<_>, Vec<_>) = plan.groups.clone().into_iter().unzip();
        let placements = self.counters.set_plan(&groups, &cpus.unwrap_or_default());

        let (now, before) = (monotonic_nanos(), std::mem::take(&mut self.counted));
        for ((name, group), placement) in names.iter().zip(groups).zip(placements) {
            let (backend, why) = match placement {
                Placement::Bpf => (Backend::Bpf, None),
                Placement::Cgroup { why } => (Backend::Cgroup, Some(why.to_string())),
                Placement::Refused(problem) => {
                    plan.withdraw(name, &problem);
                    continue;
                }
            };
            for counter in group {
                let since =
                    before.get(&counter.id).and_then(|it| it.from_birth_since).unwrap_or(now);
                let counted = Counted {
                    metric: Rc::new(Metric::new(&counter.event, name)),
                    from_birth_since: (backend == Backend::Bpf).then_some(since),
                    status: EventStatus {
                        name: counter.event.name,
                        backend: backend.to_string(),
                        backend_reason: why.clone(),
                    },
                };
                self.counted.insert(counter.id, counted);
            }
        }
        self.plan = plan;
    }
}
