//! Pure decisions: whom the policies select, and which events are counted together.

mod events;
mod rule;
mod sets;

pub use events::{Plan, plan};
use podpmu_crds::Gap;
use podpmu_pmu::Problem;
pub use rule::Rule;
pub use sets::SETS;

pub fn gap(problem: &Problem, event: Option<String>) -> Gap {
    let reason = format!("{:?}", problem.reason);
    Gap { reason, event, message: problem.message.clone(), remedy: problem.remedy.clone() }
}
