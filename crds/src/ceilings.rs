//! What the admin lets each namespace's policies have.

use std::time::Duration;

use serde::{Deserialize, Deserializer};

use crate::profiling::DEFAULT_FREQUENCY;
use crate::{AgentConfigSpec, Gap};

/// The reason of every gap that a ceiling causes.
pub const CEILING_REACHED: &str = "CeilingReached";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Ceilings {
    #[serde(deserialize_with = "interval")]
    pub min_interval: Duration,
    /// On each node.
    pub max_events: u32,
    pub max_rmids: u32,
    /// Samples a second on each CPU.
    pub max_sampling_frequency: u32,
    pub uncore: bool,
    /// In the whole cluster.
    pub max_series: u64,
    pub max_policies: usize,
}

impl Default for Ceilings {
    fn default() -> Self {
        Self {
            min_interval: Duration::from_secs(5),
            max_events: 16,
            max_rmids: 4,
            max_sampling_frequency: 200,
            uncore: false,
            max_series: 50_000,
            max_policies: 20,
        }
    }
}

fn interval<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    crate::compile::interval(&String::deserialize(from)?).map_err(serde::de::Error::custom)
}

impl Ceilings {
    /// `value` is the ceiling's name in the chart.
    pub fn gap(value: &str, message: impl Into<String>) -> Gap {
        let remedy =
            format!("Ask for less, or ask the admin to change the chart's tenants.{value}.");
        Gap::new(CEILING_REACHED, message, remedy)
    }

    /// Fits a tenant's config under the ceilings. Gives what it loses, and whether that stops a
    /// series, which a longer interval does not.
    pub fn apply(&self, config: &mut AgentConfigSpec) -> Vec<(Gap, bool)> {
        let mut lost = Vec::new();
        if config.policy.namespace.is_none() {
            return lost;
        }
        (config.max_events, config.max_rmids) = (Some(self.max_events), Some(self.max_rmids));
        let shortest = self.min_interval.as_millis() as u32;
        if config.interval_millis < shortest {
            config.interval_millis = shortest;
            let message =
                format!("it is raised to {:?}, the shortest for a namespace", self.min_interval);
            lost.push((Self::gap("minInterval", message).about("interval"), false));
        }
        if !self.uncore && !std::mem::take(&mut config.uncore_sets).is_empty() {
            let message = "these count whole sockets, which is not open to namespaces";
            lost.push((Self::gap("uncore", message).about("uncore.sets"), true));
        }
        let most = self.max_sampling_frequency;
        config.max_sampling_frequency = (!config.sampling.is_empty()).then_some(most);
        // Under a ceiling of 0 the agents refuse them all.
        for sampling in config.sampling.iter_mut().filter(|_| most > 0) {
            let (hertz, why) = match sampling.hertz() {
                Some(hertz) if hertz <= most => continue,
                Some(_) => (most, "that is the most for a namespace"),
                None => (DEFAULT_FREQUENCY.min(most), "a period sets no bound to the rate"),
            };
            (sampling.frequency, sampling.period) = (Some(hertz), None);
            let message = format!("it takes {hertz} samples a second, since {why}");
            let gap = Self::gap("maxSamplingFrequency", message);
            lost.push((gap.about(format!("sampling {}", sampling.event())), false));
        }
        lost
    }
}
