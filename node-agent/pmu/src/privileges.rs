//! What this process may do, and what it would need.

use std::path::Path;

use landlock::{ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use crate::confinement::{Confinement, Refused};
use crate::inspector::Inspector;
use crate::{Problem, Reason, machine, read_trimmed};

#[derive(Clone, Copy, Debug)]
pub struct Privileges {
    pub perfmon: bool,
    pub bpf: bool,
    pub sys_admin: bool,
    pub sys_resource: bool,
    pub sys_ptrace: bool,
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
            sys_resource: held.contains(CapabilitySet::SYS_RESOURCE),
            sys_ptrace: held.contains(CapabilitySet::SYS_PTRACE),
            paranoid: read_trimmed("/proc/sys/kernel/perf_event_paranoid")
                .and_then(|n| n.parse().ok()),
        }
    }

    /// Debian and Ubuntu add levels above 2, at which CAP_PERFMON is not enough.
    fn needs_sys_admin(&self) -> bool {
        self.paranoid.is_some_and(|level| level > 2)
    }

    /// Explains EACCES or EPERM from `perf_event_open`.
    pub(crate) fn perf_denied(&self, errno: Errno) -> Problem {
        let (cause, remedy) = if self.sys_admin || (self.perfmon && !self.needs_sys_admin()) {
            if let Some(problem) =
                Confinement::current().blame("open perf events", Refused::Call(Some(errno)))
            {
                return problem;
            }
            (
                "the capabilities suffice, so a user namespace or a security module refuses it",
                "Run in the host's user namespace, and look at the kernel log.",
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

/// What the agent will do on this machine, beyond opening perf events.
pub struct Needs<'a> {
    pub bpf: bool,
    /// Whether it may sample, or count regions.
    pub profiling: bool,
    /// Where resctrl is mounted, if it is.
    pub resctrl: Option<&'a Path>,
}

/// Gives up every capability that is not needed, and the right to write any file but resctrl's.
/// Both belong to a thread, so call this before starting any.
/// For profiling it first starts the inspector, which keeps what only that needs.
pub fn keep_only(needs: &Needs<'_>) -> Result<Option<Inspector>, Problem> {
    let inspector = needs.profiling.then(Inspector::start).transpose()?;
    let held = Privileges::current();
    let narrower_do = !held.needs_sys_admin() && held.perfmon && (held.bpf || !needs.bpf);
    let kept = [
        (CapabilitySet::PERFMON, true),
        (CapabilitySet::BPF, needs.bpf),
        (CapabilitySet::SYS_ADMIN, !narrower_do),
        // BPF maps count as locked memory there.
        (CapabilitySet::SYS_RESOURCE, needs.bpf && machine::kernel_is_older_than([5, 11])),
        (CapabilitySet::DAC_OVERRIDE, needs.resctrl.is_some()),
        // Sampling buffers count as locked memory.
        (CapabilitySet::IPC_LOCK, needs.profiling),
        // Under sudo, the certificates and the event tables may be a user's own.
        (CapabilitySet::DAC_READ_SEARCH, true),
    ];
    keep_capabilities(kept.into_iter().filter(|it| it.1).map(|it| it.0).collect())?;

    // Older runtimes leave the mounts below a read-only one writable, and on v1 and hybrid hosts
    // those are the cgroup hierarchies. On a kernel without Landlock this does nothing.
    let writes = AccessFs::from_write(ABI::V3);
    (Ruleset::default().handle_access(writes).and_then(Ruleset::create))
        .and_then(|it| it.add_rules(path_beneath_rules(needs.resctrl, writes)))
        .and_then(|it| it.restrict_self())
        .map(|_| inspector)
        .map_err(|error| Problem::kernel("give up writing to files", error))
}

/// Drops this thread's other capabilities.
pub(crate) fn keep_capabilities(kept: CapabilitySet) -> Result<(), Problem> {
    let dropped = capabilities(None).and_then(|mut sets| {
        for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
            *set &= kept;
        }
        set_capabilities(None, sets)
    });
    dropped.map_err(|error| Problem::kernel("drop capabilities", error))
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
            Privileges {
                perfmon,
                sys_admin,
                bpf: true,
                sys_resource: false,
                sys_ptrace: false,
                paranoid: Some(level),
            }
            .perf_denied(rustix::io::Errno::ACCESS)
            .message
        };
        assert!(cause(false, false, 2).contains("lacks CAP_PERFMON"));
        assert!(cause(true, false, 3).contains("CAP_SYS_ADMIN"));
        assert!(cause(true, false, 2).ends_with("refuses it"));
        assert!(cause(false, true, 4).ends_with("refuses it"));
    }
}
