//! Turns the events of all of a node's policies into one list of groups.

use std::collections::BTreeMap;

use podpmu_crds::Gap;
use podpmu_pmu::counters::{Counter, EventId, Group, MAX_EVENTS};
use podpmu_pmu::events::Event;
use podpmu_pmu::{Problem, Reason};

use super::{Rule, SETS, gap};

#[derive(Debug, Default)]
pub struct Plan {
    /// The groups by name: their set's, or else their one event's.
    pub groups: BTreeMap<String, Group>,
    /// For each rule, in order.
    pub grants: Vec<Grant>,
    next_id: EventId,
}

/// What one policy gets.
#[derive(Debug, Default)]
pub struct Grant {
    pub events: Vec<EventId>,
    pub gaps: Vec<Gap>,
}

impl Plan {
    pub fn counters(&self) -> impl Iterator<Item = &Counter> {
        self.groups.values().flatten()
    }

    fn find(&self, event: &Event) -> Option<EventId> {
        self.counters().find(|it| it.event == *event).map(|it| it.id)
    }

    /// Takes out a group that no back end accepts, and tells the policies that wanted it.
    pub fn withdraw(&mut self, name: &str, problem: &Problem) {
        for counter in self.groups.remove(name).into_iter().flatten() {
            for grant in self.grants.iter_mut().filter(|grant| grant.events.contains(&counter.id)) {
                grant.events.retain(|&id| id != counter.id);
                grant.refuse(&counter.event.name, problem);
            }
        }
    }

    fn admit(&mut self, event: Event, previous: &Plan) -> Result<EventId, Problem> {
        if let Some(id) = self.find(&event) {
            return Ok(id);
        }
        if self.counters().count() == MAX_EVENTS {
            let message =
                format!("the policies on this node ask for more than {MAX_EVENTS} events");
            return Err(Problem::new(
                Reason::LimitReached,
                message,
                "Remove events from some of them.",
            ));
        }
        // An event keeps its ID from plan to plan, and with it its running totals.
        let id = previous.find(&event).unwrap_or_else(|| {
            self.next_id += 1;
            self.next_id
        });
        let set = SETS.iter().find(|set| set.events.contains(&event.name.as_str()));
        let group = match set {
            _ if event.software_id().is_some() => "software",
            Some(set) => set.name,
            None => &event.name,
        };
        let group = self.groups.entry(group.to_owned()).or_default();
        group.push(Counter { id, event });
        group.sort_by_key(|it| it.id);
        Ok(id)
    }
}

impl Grant {
    /// Events that fail for one reason share one gap.
    fn refuse(&mut self, what: &str, problem: &Problem) {
        let same = |gap: &&mut Gap| gap.message == problem.message && gap.remedy == problem.remedy;
        match self.gaps.iter_mut().find(same).and_then(|gap| gap.event.as_mut()) {
            Some(events) => events.extend([", ", what]),
            None => self.gaps.push(gap(problem, Some(what.into()))),
        }
    }
}

/// Earlier rules are served first. `resolve` gives an event only if this machine can count it.
pub fn plan(
    rules: &[Rule],
    previous: &Plan,
    mut resolve: impl FnMut(&str) -> Result<Event, Problem>,
) -> Plan {
    let mut plan = Plan { next_id: previous.next_id, ..Plan::default() };
    let mut outcomes = BTreeMap::new();
    for rule in rules {
        let mut grant = Grant::default();
        let mut wishes = Vec::new();
        for name in &rule.spec.sets {
            match SETS.iter().find(|set| set.name == name) {
                Some(set) => wishes.extend(
                    set.events.iter().map(|&event| (event, format!("{event} (set {name})"))),
                ),
                None => grant.refuse(name, &unknown_set()),
            }
        }
        wishes.extend(rule.spec.events.iter().map(|event| (event.as_str(), event.clone())));
        for (name, shown) in wishes {
            match outcomes.entry(name).or_insert_with(|| plan.admit(resolve(name)?, previous)) {
                Ok(id) if grant.events.contains(id) => {}
                Ok(id) => grant.events.push(*id),
                Err(problem) => grant.refuse(&shown, problem),
            }
        }
        plan.grants.push(grant);
    }
    plan
}

fn unknown_set() -> Problem {
    Problem::new(Reason::UnknownEvent, "this agent does not know the set", "Upgrade the agent.")
}

#[cfg(test)]
mod tests {
    use podpmu_crds::AgentConfigSpec;
    use podpmu_pmu::events::{self, Pmus};

    use super::*;

    fn rule(sets: &[&str], events: &[&str]) -> Rule {
        let owned = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
        let spec =
            AgentConfigSpec { sets: owned(sets), events: owned(events), ..Default::default() };
        Rule::new(String::new(), 1, spec).unwrap()
    }

    fn resolve(name: &str) -> Result<Event, Problem> {
        events::resolve(name, &Pmus::read("/nonexistent".as_ref()))
    }

    fn names(group: &Group) -> Vec<&str> {
        group.iter().map(|it| it.event.name.as_str()).collect()
    }

    #[test]
    fn overlapping_policies_share_each_event_and_ratios_stay_together() {
        let rules = [rule(&[], &["CPU-CYCLES", "branch-misses"]), rule(&["ipc"], &["cycles"])];
        let plan = plan(&rules, &Plan::default(), resolve);
        assert_eq!(names(&plan.groups["ipc"]), ["cycles", "instructions"]);
        assert_eq!(plan.counters().count(), 3);
        assert_eq!(
            (&plan.grants[0].events[..], &plan.grants[1].events[..]),
            (&[1, 2][..], &[1, 3][..])
        );
    }

    #[test]
    fn one_missing_event_spoils_nothing_else() {
        let plan = plan(&[rule(&["os", "future"], &["cyles"])], &Plan::default(), resolve);
        let Grant { events, gaps } = &plan.grants[0];
        assert_eq!(events.len(), 5);
        assert_eq!(
            gaps.iter().map(|gap| gap.event.as_deref().unwrap()).collect::<Vec<_>>(),
            ["future", "cyles"]
        );
        assert!(gaps[1].remedy.contains(": cycles"), "{}", gaps[1]);
    }

    #[test]
    fn an_event_keeps_its_id_and_no_id_is_used_twice() {
        let first = plan(&[rule(&[], &["cs", "faults"])], &Plan::default(), resolve);
        let second = plan(&[rule(&[], &["cycles", "faults"])], &first, resolve);
        assert_eq!(
            (&first.grants[0].events[..], &second.grants[0].events[..]),
            (&[1, 2][..], &[3, 2][..])
        );
    }
}
