//! Why something that was asked for is not measured.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most gaps that a node reports of one policy.
const MAX_PER_NODE: usize = 8;
const MAX_TEXT_BYTES: usize = 400;

/// Something that was asked for and is not measured.
#[derive(
    JsonSchema, Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize,
)]
pub struct Gap {
    /// The kind of gap, as one CamelCase word.
    pub reason: String,
    /// The events, set or field concerned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
    pub message: String,
    pub remedy: String,
}

impl Gap {
    /// The message has no full stop, and the remedy is whole sentences.
    pub fn new(reason: &str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { reason: reason.into(), event: None, message: message.into(), remedy: remedy.into() }
    }

    pub fn about(self, event: impl Into<String>) -> Self {
        Self { event: Some(event.into()), ..self }
    }

    /// Whether the machine simply lacks it, as most VMs do a PMU, or cannot spare the time. That leaves a policy ready.
    pub fn is_limit_of_machine(&self) -> bool {
        [
            "NoHardwarePmu",
            "UnusablePmu",
            "UnsupportedCpu",
            "NothingCounted",
            "IsolatedCpus",
            "NoMemoryStatistics",
            "KernelSymbolsHidden",
            "OverBudget",
        ]
        .contains(&self.reason.as_str())
    }

    pub fn shortened(mut self) -> Self {
        let texts = [&mut self.reason, &mut self.message, &mut self.remedy];
        for text in texts.into_iter().chain(&mut self.event) {
            if text.len() > MAX_TEXT_BYTES {
                text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES - '…'.len_utf8()));
                text.push('…');
            }
        }
        self
    }

    /// Makes a node's list small enough to store. What someone can put right is kept first.
    pub fn bound(gaps: &mut Vec<Self>) {
        gaps.sort_by_key(Self::is_limit_of_machine);
        *gaps = gaps.drain(..).take(MAX_PER_NODE).map(Self::shortened).collect();
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(event) = &self.event {
            write!(f, "{}: ", event.escape_debug())?;
        }
        write!(f, "{}. {}", self.message, self.remedy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_keeps_what_can_be_put_right_and_cuts_between_characters() {
        let mut gaps = vec![Gap::new("NoHardwarePmu", "m", "r"); 100];
        gaps.push(Gap::new("UnknownEvent", "é".repeat(9999), "r").about("€".repeat(9999)));
        Gap::bound(&mut gaps);
        assert_eq!((gaps.len(), gaps[0].reason.as_str()), (MAX_PER_NODE, "UnknownEvent"));
        assert!(gaps[0].message.ends_with("é…") && gaps[0].to_string().len() < 810);
    }
}
