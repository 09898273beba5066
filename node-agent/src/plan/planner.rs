//! Turns all of a node's policies into one list of groups.

use podpmu_crds::Gap;
use podpmu_pmu::counters::{Counter, EventId, Group, MAX_EVENTS, Tiers};
use podpmu_pmu::events::{Catalog, Encoding, Pmu};
use podpmu_pmu::{Problem, Reason};

use super::grouping::Grouping;
use super::wishes::{self, Ratio};
use super::{Recipe, Rule, add_gap, ceiling, sets};

/// What only the kernel can tell.
pub trait Machine {
    /// Whether any of the PMU's CPUs is counted on.
    fn is_in_use(&self, pmu: &Pmu) -> bool;
    fn opens(&mut self, encoding: &Encoding) -> Result<(), Problem>;
    /// Whether these get counters at the same time.
    fn fits(&mut self, encodings: &[Encoding]) -> bool;
}

#[derive(Default)]
pub struct Plan {
    pub groups: Vec<Group>,
    pub series: Vec<Planned<EventId>>,
    /// For each rule, in order.
    pub grants: Vec<Grant>,
    next_id: EventId,
}

pub struct Planned<Input> {
    pub recipe: Recipe<Input>,
    /// Whether some ratio that it is in had to be spread over several groups.
    pub split: bool,
}

/// What one policy gets.
#[derive(Debug, Default)]
pub struct Grant {
    /// Positions in the plan's series.
    pub series: Vec<usize>,
    pub gaps: Vec<Gap>,
}

impl Plan {
    pub fn counters(&self) -> impl Iterator<Item = &Counter> {
        self.groups.iter().flatten()
    }

    /// Each counter has the lowest tier of the rules that get it.
    pub fn tiers(&self, rules: &[Rule]) -> Tiers {
        let granted = self.grants.iter().zip(rules).rev().flat_map(|(grant, rule)| {
            let counters = grant.series.iter().flat_map(|&it| self.series[it].recipe.inputs());
            counters.map(|&id| (id, rule.tier))
        });
        let mut tiers = Tiers::new();
        tiers.extend(granted);
        tiers
    }

    fn find(&self, encoding: &Encoding) -> Option<EventId> {
        self.counters().find(|it| it.encoding == *encoding).map(|it| it.id)
    }

    /// A counter keeps its ID from plan to plan, and with it the counts that are not read yet.
    fn counter(&mut self, encoding: Encoding, previous: &Plan) -> Counter {
        let id = previous.find(&encoding).unwrap_or_else(|| {
            self.next_id += 1;
            self.next_id
        });
        Counter { id, encoding }
    }

    /// Counts a software event for the agent's own use.
    pub fn add_unreported(&mut self, encoding: Encoding, previous: &Plan) -> EventId {
        self.find(&encoding).unwrap_or_else(|| {
            let counter = self.counter(encoding, previous);
            self.groups.push(vec![counter.clone()]);
            counter.id
        })
    }

    /// Takes a series away from the policies that have it, and tells them why.
    pub fn withdraw(&mut self, series: usize, problem: &Problem) {
        for grant in self.grants.iter_mut().filter(|grant| grant.series.contains(&series)) {
            grant.series.retain(|&it| it != series);
            add_gap(&mut grant.gaps, &self.series[series].recipe.name.label(), problem);
        }
    }
}

/// Earlier rules are served first, until a PMU has `cap` events.
pub fn plan(
    rules: &[Rule],
    catalog: &Catalog,
    cap: usize,
    machine: &mut impl Machine,
    previous: &Plan,
) -> Plan {
    let mut planner = Planner {
        rules,
        cap,
        machine,
        grouping: Grouping::default(),
        series: Vec::new(),
        grants: Vec::new(),
    };
    for (index, rule) in rules.iter().enumerate() {
        let gaps = rule.idle.iter().cloned().chain(rule.unknown_fields_gap()).collect();
        planner.grants.push(Grant { gaps, series: Vec::new() });
        if rule.idle.is_none() {
            wishes::ratios(rule, catalog).into_iter().for_each(|it| planner.admit(index, it));
        }
    }
    planner.finish(previous)
}

struct Planner<'a, M> {
    rules: &'a [Rule],
    cap: usize,
    machine: &'a mut M,
    grouping: Grouping,
    series: Vec<Planned<Encoding>>,
    grants: Vec<Grant>,
}

/// All that must be open for a recipe.
fn counters_of(recipe: &Recipe) -> impl Iterator<Item = Encoding> {
    recipe.inputs().flat_map(|it| it.leader().into_iter().chain([it.clone()]))
}

impl<M: Machine> Planner<'_, M> {
    fn admit(&mut self, rule: usize, ratio: Ratio) {
        let mut wanted = Vec::new();
        for wish in ratio.wishes {
            match wish.recipe.and_then(|it| self.check(rule, it, ratio.is_set)) {
                Ok(recipe) => wanted.push((wish.shown, recipe)),
                Err(problem) => add_gap(&mut self.grants[rule].gaps, &wish.shown, &problem),
            }
        }
        // Half a ratio is of no use, so all its new counters are admitted, or none.
        if let Some(problem) = self.exceeded_ceiling(rule, wanted.iter().map(|it| &it.1)) {
            return wanted
                .iter()
                .for_each(|it| add_gap(&mut self.grants[rule].gaps, &it.0, &problem));
        }
        let refusal = self.exceeded_limit(wanted.iter().map(|it| &it.1));
        if refusal.is_none() {
            let parts = wanted.iter().flat_map(|(_, recipe)| &recipe.parts);
            self.grouping.place(parts.map(|it| it.inputs.clone()).collect(), self.machine);
        }
        let is_placed =
            |recipe: &Recipe| recipe.inputs().all(|it| self.grouping.group_of(it).is_some());
        for (shown, _) in wanted.extract_if(.., |(_, recipe)| !is_placed(recipe)) {
            add_gap(&mut self.grants[rule].gaps, &shown, &refusal.clone().unwrap_or_else(busy));
        }

        let hardware: Vec<_> =
            wanted.iter().flat_map(|it| it.1.inputs()).filter(|it| it.needs_counter()).collect();
        let apart = |a: &Encoding, b: &Encoding| {
            a.pmu == b.pmu && self.grouping.group_of(a) != self.grouping.group_of(b)
        };
        let split = hardware.iter().any(|a| hardware.iter().any(|b| apart(a, b)));
        for (_, recipe) in wanted {
            let known = self.series.iter().position(|it| it.recipe.name == recipe.name);
            let index = known.unwrap_or_else(|| {
                self.series.push(Planned { recipe, split });
                self.series.len() - 1
            });
            self.series[index].split |= split;
            let granted = &mut self.grants[rule].series;
            granted.extend((!granted.contains(&index)).then_some(index));
        }
    }

    fn check(&mut self, rule: usize, mut recipe: Recipe, in_set: bool) -> Result<Recipe, Problem> {
        recipe.parts.retain(|part| self.machine.is_in_use(&part.inputs[0].pmu));
        if recipe.parts.is_empty() {
            let message = "none of the CPUs that are counted on has the event";
            return Err(Problem::new(
                Reason::UnsupportedCpu,
                message,
                "Bring those that have it online.",
            ));
        }
        for encoding in recipe.inputs().filter(|it| self.grouping.group_of(it).is_none()) {
            self.machine.opens(encoding).map_err(|problem| match problem.reason {
                Reason::UnsupportedEvent if in_set => sets::unsupported(),
                _ => problem,
            })?;
        }
        // Two series of one name in one container could not be told apart.
        let name = &recipe.name;
        let clashes = |&index: &usize| {
            let other = &self.series[index].recipe.name;
            other != name && (other.portable, other.label()) == (name.portable, name.label())
        };
        let mut earlier = self.grants.iter().zip(self.rules);
        if earlier.any(|(grant, other)| {
            grant.series.iter().any(clashes) && other.may_overlap(&self.rules[rule])
        }) {
            let message = "a policy that comes first gives this name to another event";
            return Err(Problem::new(Reason::InvalidEvent, message, "Rename the custom event."));
        }
        Ok(recipe)
    }

    /// All policies of a namespace share its ceiling.
    fn exceeded_ceiling<'a>(
        &'a self,
        rule: usize,
        recipes: impl Iterator<Item = &'a Recipe>,
    ) -> Option<Problem> {
        let spec = &self.rules[rule].spec;
        let most = spec.max_events? as usize;
        let own = self
            .grants
            .iter()
            .zip(self.rules)
            .filter(|it| it.1.spec.policy.namespace == spec.policy.namespace);
        let granted = own.flat_map(|it| &it.0.series).map(|&index| &self.series[index].recipe);
        let mut names = Vec::new();
        for Recipe { name, .. } in granted.chain(recipes) {
            names.extend((!names.contains(&name)).then_some(name));
        }
        (names.len() > most)
            .then(|| ceiling("maxEvents", format!("a namespace gets {most} events on a node")))
    }

    fn exceeded_limit<'a>(&self, recipes: impl Iterator<Item = &'a Recipe>) -> Option<Problem> {
        let mut all = self.grouping.0.concat();
        for encoding in recipes.flat_map(counters_of) {
            all.extend((!all.contains(&encoding)).then_some(encoding));
        }
        let on_pmu = |one: &Encoding| all.iter().filter(|it| it.pmu == one.pmu).count();
        let limit = if all.len() > MAX_EVENTS {
            format!("{MAX_EVENTS} events")
        } else if all.iter().any(|it| it.needs_counter() && on_pmu(it) > self.cap) {
            format!("{} hardware events", self.cap)
        } else {
            return None;
        };
        Some(Problem::new(
            Reason::LimitReached,
            format!("it does not fit under the node's cap of {limit}"),
            "Raise the policy's priority, or ask for fewer events here or in the policies that come first.",
        ))
    }

    fn finish(mut self, previous: &Plan) -> Plan {
        let mut plan = Plan { next_id: previous.next_id, grants: self.grants, ..Plan::default() };
        let used: Vec<_> = self.series.iter().flat_map(|it| counters_of(&it.recipe)).collect();
        self.grouping.0.iter_mut().for_each(|group| group.retain(|it| used.contains(it)));
        self.grouping.0.retain(|group| !group.is_empty());
        self.grouping.pack(self.machine);
        for group in self.grouping.0 {
            let mut group: Group = group.into_iter().map(|it| plan.counter(it, previous)).collect();
            group.sort_by_key(|it| (!it.encoding.is_slots(), it.id));
            plan.groups.push(group);
        }
        plan.groups.sort_by_key(|group| group[0].id);
        for Planned { recipe, split } in self.series {
            let parts =
                recipe.parts.iter().filter_map(|part| part.try_map(|it| plan.find(it))).collect();
            let recipe = Recipe { name: recipe.name, scale: recipe.scale, parts };
            plan.series.push(Planned { recipe, split });
        }
        plan
    }
}

fn busy() -> Problem {
    Problem::new(
        Reason::CountersBusy,
        "every counter that could count it is pinned, by another tool or the NMI watchdog",
        "Stop that tool. The agent keeps trying.",
    )
}
