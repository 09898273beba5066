//! A region that the node counts, with its series.

use std::rc::Rc;

use podpmu_crds::{EventStatus, Region};
use podpmu_pmu::counters::EventId;
use podpmu_pmu::regions::Marker;

use crate::export::Metric;
use crate::plan::{Name, Part, Recipe};
use crate::sources::counters::Counted;
use crate::sources::kinds::{REGION_CALLS, REGION_SKIPPED, REGION_UNMATCHED};

/// The meter's counts of calls go through an account as events do, under numbers that no plan uses.
pub fn call_counter(position: usize) -> EventId {
    EventId::MAX - position as EventId
}

pub struct Defined {
    /// The positions of its rule, and of itself in the meter.
    pub rule: usize,
    pub position: usize,
    pub region: Region,
    pub markers: [Marker; 2],
    calls: [Rc<Counted>; 4],
    /// Each of the policy's series, and the region's own of the same event.
    events: Vec<(Rc<Counted>, Rc<Counted>)>,
}

impl Defined {
    pub fn new(
        rule: usize,
        position: usize,
        region: Region,
        markers: [Marker; 2],
        events: Vec<Rc<Counted>>,
    ) -> Self {
        let counted = |recipe, metric, hardware| {
            Rc::new(Counted {
                recipe,
                metric,
                hardware,
                proven: true.into(),
                from_birth_since: None,
                status: EventStatus::default(),
            })
        };
        let kinds = [
            (&REGION_CALLS, ""),
            (&REGION_UNMATCHED, "start"),
            (&REGION_UNMATCHED, "end"),
            (&REGION_SKIPPED, ""),
        ];
        let calls = std::array::from_fn(|at| {
            let (kind, marker) = kinds[at];
            let name = Name {
                event: kind.name.into(),
                definition: format!("marker {marker}"),
                ..Name::default()
            };
            let recipe = Recipe { name, scale: 1.0, parts: vec![Part::sum([call_counter(at)])] };
            counted(recipe, Metric::of_kind(kind, [&region.name, marker]), false)
        });
        let own = |it: Rc<Counted>| {
            let metric = Metric::of_event(&it.recipe.name, it.recipe.scale, Some(&region.name));
            let own = counted(it.recipe.clone(), metric, it.hardware);
            (it, own)
        };
        let events = events.into_iter().map(own).collect();
        Self { rule, position, region, markers, calls, events }
    }

    pub fn series(&self) -> impl Iterator<Item = &Rc<Counted>> {
        self.calls.iter().chain(self.events.iter().map(|it| &it.1))
    }

    pub fn has_all_of(&self, other: &Self) -> bool {
        self.region == other.region
            && other.series().all(|theirs| self.series().any(|it| it.is(theirs)))
    }

    /// A counter is believed in a region as far as it is outside.
    pub fn update_proofs(&self) {
        self.events.iter().for_each(|(outside, own)| own.proven.set(outside.proven.get()));
    }
}
