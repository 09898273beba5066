//! What this process may do, and what it would need.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use crate::{Problem, Reason, read_trimmed};

#[derive(Clone, Copy, Debug)]
pub struct Privileges {
    pub perfmon: bool,
    pub bpf: bool,
    pub sys_admin: bool,
    /// `kernel.perf_event_paranoid`; absent if the kernel has no perf events.
    pub paranoid: Option<i32>,
}

impl Privileges {
    pub fn current() -> Self {
        let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
        Self {
            perfmon: held.contains(CapabilitySet::PERFMON),
            bpf: held.contains(CapabilitySet::BPF),
            sys_admin: held.contains(CapabilitySet::SYS_ADMIN),
            paranoid: read_trimmed("/proc/sys/kernel/perf_event_paranoid")
                .and_then(|n| n.parse().ok()),
        }
    }

    /// Debian and Ubuntu add levels above 2, at which CAP_PERFMON is not enough.
    fn needs_sys_admin(&self) -> bool {
        self.paranoid.is_some_and(|level| level > 2)
    }

    /// Explains EACCES or EPERM from `perf_event_open`.
    pub(crate) fn perf_denied(&self) -> Problem {
        let (cause, remedy) = if self.sys_admin || (self.perfmon && !self.needs_sys_admin()) {
            (
                "the capabilities suffice, so seccomp, SELinux, AppArmor or a user namespace refuses it",
                "Allow perf_event_open in that profile, and run in the host's user namespace.",
            )
        } else if self.needs_sys_admin() {
            (
                "kernel.perf_event_paranoid is above 2, which takes CAP_SYS_ADMIN",
                "Run as root (sudo), add the capability SYS_ADMIN, or set that sysctl to 2.",
            )
        } else {
            (
                "this process lacks CAP_PERFMON",
                "Run as root (sudo), or add the capabilities PERFMON and BPF.",
            )
        };
        Problem::new(Reason::PermissionDenied, format!("may not open perf events: {cause}"), remedy)
    }

    pub(crate) fn may_load_bpf(&self) -> bool {
        self.sys_admin || (self.bpf && self.perfmon)
    }
}

/// Gives up CAP_SYS_ADMIN where the narrower capabilities do. Capabilities belong to a thread, so
/// call this before starting any.
pub fn drop_unneeded() -> Result<(), Problem> {
    let held = Privileges::current();
    if held.needs_sys_admin() || !(held.sys_admin && held.perfmon && held.bpf) {
        return Ok(());
    }
    let dropped = capabilities(None).and_then(|mut sets| {
        sets.effective.remove(CapabilitySet::SYS_ADMIN);
        sets.permitted.remove(CapabilitySet::SYS_ADMIN);
        set_capabilities(None, sets)
    });
    dropped.map_err(|error| Problem::kernel("drop CAP_SYS_ADMIN", error))
}

/// Raises the limit on descriptors as far as allowed, and returns it.
pub(crate) fn raise_descriptor_limit() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    raised.map_or(current, |()| maximum).map_or(usize::MAX, |limit| limit as usize)
}

#[cfg(test)]
mod tests {
    use super::Privileges;

    #[test]
    fn a_denial_names_what_is_missing() {
        let cause = |perfmon, sys_admin, level| {
            Privileges { perfmon, sys_admin, bpf: true, paranoid: Some(level) }
                .perf_denied()
                .message
        };
        assert!(cause(false, false, 2).contains("lacks CAP_PERFMON"));
        assert!(cause(true, false, 3).contains("CAP_SYS_ADMIN"));
        assert!(cause(true, false, 2).contains("seccomp"));
        assert!(cause(false, true, 4).contains("seccomp"));
    }
}
