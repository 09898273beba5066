//! The named sets of events.

pub struct Set {
    pub name: &'static str,
    pub events: &'static [&'static str],
}

/// The hardware events of a set are scheduled together, so that their ratios hold.
pub const SETS: &[Set] = &[
    Set {
        name: "os",
        events: &[
            "cpu-clock",
            "context-switches",
            "cpu-migrations",
            "minor-faults",
            "major-faults",
        ],
    },
    Set { name: "ipc", events: &["cycles", "instructions"] },
];
