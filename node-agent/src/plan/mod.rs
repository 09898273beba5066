//! Pure decisions: whom the policies select, and which events are counted together.
//!
//! Each [`Rule`] becomes ratios of wishes, and the planner admits those into groups.

#[cfg(test)]
pub mod fixture;
mod grouping;
mod planner;
mod recipe;
mod rule;
pub mod sampling;
pub mod sets;
#[cfg(test)]
mod tests;
mod wants;
mod wishes;

pub use planner::{Machine, Plan, plan};
use podpmu_crds::{Ceilings, Gap};
use podpmu_pmu::{Problem, Reason};
pub use recipe::{Name, Part, Recipe};
pub use rule::{Rule, SessionId};
pub use wants::Wants;
pub use wishes::{only_for_the_cluster, unknown_set};

pub fn gap(problem: &Problem, event: Option<String>) -> Gap {
    let reason = format!("{:?}", problem.reason);
    Gap { reason, event, message: problem.message.clone(), remedy: problem.remedy.clone() }
}

/// A tenant has met the ceiling of this name.
pub fn ceiling(value: &str, message: String) -> Problem {
    let Gap { message, remedy, .. } = Ceilings::gap(value, message);
    Problem::new(Reason::CeilingReached, message, remedy)
}

/// Events that fail for one reason share one gap.
pub fn add_gap(gaps: &mut Vec<Gap>, event: &str, problem: &Problem) {
    let same = |gap: &&mut Gap| gap.message == problem.message && gap.remedy == problem.remedy;
    match gaps.iter_mut().find(same).and_then(|gap| gap.event.as_mut()) {
        Some(events) if events.rsplit(", ").next() == Some(event) => {}
        Some(events) => events.extend([", ", event]),
        None => gaps.push(gap(problem, Some(event.into()))),
    }
}
