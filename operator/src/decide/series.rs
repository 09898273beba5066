//! Keeps each namespace's series under its ceiling. Only the agents can count them, so a policy is
//! held back after its first report.

use podpmu_crds::AgentConfigSpec;

use super::tally::{Tally, Weight};

/// For one namespace's policies, in the order in which they are served: what each one's
/// `held_back` should be.
pub fn holds(policies: &[(&AgentConfigSpec, &Tally)], ceiling: u64) -> Vec<Option<u32>> {
    // One that has just been let go has not reported its series yet, so its room only looks free.
    let is_settled = policies.iter().all(|(_, tally)| tally.has(Weight::Pending).is_none());
    let mut room = ceiling;
    let decide = |(config, tally): &(&AgentConfigSpec, &Tally)| {
        // The agents go on matching containers for a policy that is held back.
        let wanted =
            config.held_back.map_or(tally.series, |each| tally.matched.saturating_mul(each.into()));
        if wanted <= room && (is_settled || config.held_back.is_none()) {
            room -= wanted;
            return None;
        }
        let each = tally.series.div_ceil(tally.measured.max(1));
        config.held_back.or(Some(each.try_into().unwrap_or(u32::MAX)))
    };
    policies.iter().map(decide).collect()
}
