//! The one error type: why something cannot be measured, and what to do about it.

/// The name of each variant is the `reason` that users see in a status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    PermissionDenied,
    NoHardwarePmu,
    UnusablePmu,
    UnsupportedCpu,
    NothingCounted,
    CountersBusy,
    IsolatedCpus,
    NoTracefs,
    ResctrlNotMounted,
    NoRmid,
    NoBandwidthCounter,
    NoThreads,
    GroupInUse,
    NoMemoryStatistics,
    NotAllowed,
    InvalidEvent,
    UnknownEvent,
    UnsupportedEvent,
    NoCgroups,
    BpfUnavailable,
    LimitReached,
    NamesUnavailable,
    KernelSymbolsHidden,
    SymbolNotFound,
    RateLimited,
    CeilingReached,
    KernelError,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}. {remedy}")]
pub struct Problem {
    pub reason: Reason,
    /// What is wrong, without a full stop.
    pub message: String,
    /// Whole sentences.
    pub remedy: String,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { reason, message: message.into(), remedy: remedy.into() }
    }

    pub fn no_hardware_pmu() -> Self {
        Self::new(
            Reason::NoHardwarePmu,
            "this machine has no hardware PMU",
            "Use bare metal, or a VM type with a virtual PMU: `podpmu-agent doctor` lists them.",
        )
    }

    /// A step that should not fail, and for which no particular remedy is known.
    pub(crate) fn kernel(step: &str, error: impl std::fmt::Display) -> Self {
        let remedy = "Run `podpmu-agent doctor` on this machine, and look at the kernel log.";
        Self::new(Reason::KernelError, format!("cannot {step}: {error}"), remedy)
    }
}
