//! The BPF programs, and what their loaders share.

pub(crate) mod command;
pub(crate) mod hooks;
pub(crate) mod layout;
pub(crate) mod tracker;

use std::path::Path;

pub use self::hooks::Cost;
use crate::confinement::{Confinement, Refused};
use crate::privileges::Privileges;
use crate::{Problem, Reason, machine, perf};

pub(crate) fn words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    std::array::from_fn(|at| bytes.as_chunks().0.get(at).copied().map_or(0, u64::from_ne_bytes))
}

/// Debian's Linux 6.12.122 is one that lacks the helper.
pub(crate) fn explain_timed(error: libbpf_rs::Error) -> Problem {
    let helper = libbpf_rs::libbpf_sys::BPF_FUNC_perf_event_read_value;
    if libbpf_rs::ProgramType::RawTracepoint.is_helper_supported(helper).unwrap_or(true) {
        return explain(error);
    }
    Problem::new(
        Reason::BpfUnavailable,
        "this kernel lacks bpf_perf_event_read_value, which hardware events need",
        "Another kernel release would cost less.",
    )
}

pub(crate) fn explain(error: libbpf_rs::Error) -> Problem {
    let (privileges, is_denied) =
        (Privileges::current(), error.kind() == libbpf_rs::ErrorKind::PermissionDenied);
    let (cause, remedy) = if !privileges.may_load_bpf() {
        (
            "this process lacks CAP_BPF or CAP_PERFMON".into(),
            "Run as root (sudo), or add both capabilities.",
        )
    } else if !Path::new("/sys/kernel/btf/vmlinux").exists() {
        ("this kernel has no BTF".into(), "Use a kernel that is built with CONFIG_DEBUG_INFO_BTF.")
    } else if perf::lacks_descriptors() {
        return perf::out_of_descriptors();
    } else if is_denied && machine::kernel_is_older_than([5, 11]) && !privileges.sys_resource {
        ("Linux 5.10 counts its maps as locked memory".into(), "Add the capability SYS_RESOURCE.")
    } else if is_denied
        && let Some(problem) = Confinement::current().blame("use BPF", Refused::Call(None))
    {
        return Problem { reason: Reason::BpfUnavailable, ..problem };
    } else {
        (
            format!("this kernel does not accept the program: {error}"),
            "Use another kernel. `--log-level debug` shows its reason.",
        )
    };
    Problem::new(Reason::BpfUnavailable, format!("cannot use BPF: {cause}"), remedy)
}
