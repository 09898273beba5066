//! Keeps each namespace's series under its ceiling. Only the agents can count them, so a policy is
//! held back after its first report.

use podpmu_crds::AgentConfigSpec;

use super::tally::{Tally, Weight};

/// The series that a policy would make if it were let go. The agents go on matching containers
/// for it. With none, it may still have made series for their nodes.
pub fn wanted(tally: &Tally, each: u32) -> u64 {
    tally.matched.max(1).saturating_mul(each.into())
}

/// For one namespace's policies, in the order in which they are served: what each one's
/// `held_back` should be.
pub fn holds(policies: &[(&AgentConfigSpec, &Tally)], ceiling: u64) -> Vec<Option<u32>> {
    // One that has just been let go has not reported its series yet, so its room only looks free.
    let is_settled = policies.iter().all(|(_, tally)| tally.has(Weight::Pending).is_none());
    let mut room = ceiling;
    let decide = |(config, tally): &(&AgentConfigSpec, &Tally)| {
        let needed = config.held_back.map_or(tally.series, |each| wanted(tally, each));
        if needed <= room && (is_settled || config.held_back.is_none()) {
            room -= needed;
            return None;
        }
        let each = tally.series.div_ceil(tally.matched.max(1));
        config.held_back.or(Some(each.try_into().unwrap_or(u32::MAX)))
    };
    policies.iter().map(decide).collect()
}
