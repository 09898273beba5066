//! The fields that ask which code is responsible: sampling, loadLatency and regions.

use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::compile::{InvalidPolicy, at_most, invalid, is_identifier, names};
use crate::policy::{IDENTIFIER, MAX_EVENT_LENGTH};

pub(crate) const MAX_SAMPLINGS: usize = 4;
pub(crate) const MAX_REGIONS: usize = 8;
const MAX_NAMES: usize = 16;
const MAX_NAME_LENGTH: usize = 63;
const MAX_SYMBOL_LENGTH: usize = 1024;
const MAX_FREQUENCY: u32 = 10_000;
const MAX_PERIOD: u64 = 1 << 40;
const THRESHOLDS: RangeInclusive<u32> = 4..=65_535;
/// Below this, a CPU does little but take samples.
const MIN_LOAD_PERIOD: u64 = 100;
const MAX_CALL_RATE: u32 = 1_000_000;

/// Not a round number, so that it does not keep step with a program's own timers.
pub const DEFAULT_FREQUENCY: u32 = 19;

/// Call chains on one event.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Sampling {
    /// Any one event, as in counters.events, or the name of one in counters.custom or in a set. The default is cycles, or the timer where there is no PMU.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_EVENT_LENGTH), regex(pattern = r"\S"))]
    pub event: Option<String>,
    /// Samples a second on each busy CPU. The default is 19.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_FREQUENCY))]
    pub frequency: Option<u32>,
    /// In place of a frequency: one sample in so many events, or nanoseconds of the timer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_PERIOD))]
    pub period: Option<u64>,
    /// Only the processes of these names, as ps shows them. A * at the end stands for any rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_NAMES), inner(length(min = 1, max = MAX_NAME_LENGTH), regex(pattern = r"\S")))]
    pub processes: Vec<String>,
    /// Only the threads of these names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_NAMES), inner(length(min = 1, max = MAX_NAME_LENGTH), regex(pattern = r"\S")))]
    pub threads: Vec<String>,
}

/// Samples slow loads, with Intel's PEBS or AMD's IBS.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LoadLatency {
    /// Only loads that take longer. The default is 128.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = *THRESHOLDS.start(), max = *THRESHOLDS.end()))]
    pub threshold_cycles: Option<u32>,
    /// One sample in so many slow loads on Intel, where the default is 10007, or in so many operations of any kind on AMD, where it is 2000000.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = MIN_LOAD_PERIOD, max = MAX_PERIOD))]
    pub period: Option<u64>,
}

/// What a thread does from entering one function until it enters another.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Region {
    /// What to export it as, in the attribute region.
    #[schemars(length(max = 63), regex(pattern = IDENTIFIER))]
    pub name: String,
    pub start: Marker,
    pub end: Marker,
    /// The markers are taken out of a container that hits one of them more often. The default is 25000.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_CALL_RATE))]
    pub max_calls_per_second: Option<u32>,
}

/// The entry of a function.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Marker {
    /// Its symbol, or its name as a profile shows it.
    #[schemars(length(min = 1, max = MAX_SYMBOL_LENGTH), regex(pattern = r"\S"))]
    pub symbol: String,
    /// The program or library that has it, by its path in the container or its file name. The default is any that the process has loaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_SYMBOL_LENGTH), regex(pattern = r"\S"))]
    pub binary: Option<String>,
}

impl Sampling {
    pub fn event(&self) -> &str {
        self.event.as_deref().unwrap_or("cycles")
    }

    /// Absent if it goes by a period.
    pub fn hertz(&self) -> Option<u32> {
        self.period.is_none().then(|| self.frequency.unwrap_or(DEFAULT_FREQUENCY))
    }

    pub fn checked(all: &[Self]) -> Result<Vec<Self>, InvalidPolicy> {
        at_most("sampling", all.len(), MAX_SAMPLINGS)?;
        let check = |it: &Self| {
            if it.frequency.is_some() && it.period.is_some() {
                return Err(invalid("sampling", "give a frequency or a period, not both"));
            }
            let list =
                |field, given: &[_]| names(field, Some(given.into()), MAX_NAMES, MAX_NAME_LENGTH);
            Ok(Self {
                event: text("sampling.event", it.event.clone(), MAX_EVENT_LENGTH)?,
                frequency: within("sampling.frequency", it.frequency, 1..=MAX_FREQUENCY)?,
                period: within("sampling.period", it.period, 1..=MAX_PERIOD)?,
                processes: list("sampling.processes", &it.processes)?,
                threads: list("sampling.threads", &it.threads)?,
            })
        };
        all.iter().map(check).collect()
    }
}

impl LoadLatency {
    pub fn threshold(&self) -> u32 {
        self.threshold_cycles.unwrap_or(128)
    }

    pub(crate) fn checked(&self) -> Result<Self, InvalidPolicy> {
        within("loadLatency.thresholdCycles", self.threshold_cycles, THRESHOLDS)?;
        within("loadLatency.period", self.period, MIN_LOAD_PERIOD..=MAX_PERIOD)?;
        Ok(self.clone())
    }
}

impl Region {
    pub fn call_limit(&self) -> u32 {
        self.max_calls_per_second.unwrap_or(25_000)
    }

    pub(crate) fn checked(all: &[Self]) -> Result<Vec<Self>, InvalidPolicy> {
        at_most("regions", all.len(), MAX_REGIONS)?;
        let marker = |it: &Marker| {
            let symbol = text("regions.symbol", Some(it.symbol.clone()), MAX_SYMBOL_LENGTH)?;
            let binary = text("regions.binary", it.binary.clone(), MAX_SYMBOL_LENGTH)?;
            Ok(Marker { symbol: symbol.unwrap_or_default(), binary })
        };
        let check = |(index, it): (usize, &Self)| {
            is_identifier("regions.name", &it.name)?;
            if all[..index].iter().any(|earlier| earlier.name == it.name) {
                return Err(invalid("regions.name", format!("{:?} is there twice", it.name)));
            }
            let (start, end) = (marker(&it.start)?, marker(&it.end)?);
            if start == end {
                return Err(invalid("regions", "start and end must be two functions"));
            }
            within("regions.maxCallsPerSecond", it.max_calls_per_second, 1..=MAX_CALL_RATE)?;
            Ok(Self { start, end, ..it.clone() })
        };
        all.iter().enumerate().map(check).collect()
    }
}

fn text(
    field: &'static str,
    given: Option<String>,
    longest: usize,
) -> Result<Option<String>, InvalidPolicy> {
    Ok(names(field, Some(Vec::from_iter(given)), 1, longest)?.pop())
}

fn within<T: PartialOrd + std::fmt::Display>(
    field: &'static str,
    given: Option<T>,
    range: RangeInclusive<T>,
) -> Result<Option<T>, InvalidPolicy> {
    match given {
        Some(number) if !range.contains(&number) => Err(invalid(
            field,
            format!("{number} is not from {} to {}", range.start(), range.end()),
        )),
        _ => Ok(given),
    }
}
