//! A series that the plan counts. All workloads that have it share this.

use std::cell::Cell;

use podpmu_crds::EventStatus;
use podpmu_pmu::counters::EventId;

use crate::export::Metric;
use crate::plan::Recipe;

pub struct Counted {
    pub recipe: Recipe<EventId>,
    pub metric: Metric,
    /// Whether it takes hardware counters, and so has a coverage.
    pub hardware: bool,
    /// Whether its counters have counted on this node, and sensibly. On some VMs they do not.
    pub proven: Cell<bool>,
    /// Since when the bpf back end counts it in every new cgroup, on the monotonic clock.
    pub from_birth_since: Option<u64>,
    pub status: EventStatus,
}

impl Counted {
    pub fn is(&self, other: &Self) -> bool {
        self.recipe.name == other.recipe.name
    }

    #[cfg(test)]
    pub fn for_test(event: &str, parts: Vec<crate::plan::Part<EventId>>) -> std::rc::Rc<Self> {
        let name = crate::plan::Name { event: event.into(), ..Default::default() };
        std::rc::Rc::new(Self {
            recipe: Recipe { name, scale: 1.0, parts },
            metric: Metric::for_test(event),
            hardware: true,
            proven: true.into(),
            from_birth_since: None,
            status: EventStatus::default(),
        })
    }
}
