//! Runs a program on one CPU, by interrupting it.

use std::os::fd::{AsRawFd, OwnedFd};

use libbpf_rs::libbpf_sys;

/// A CPU that has gone offline has settled its account on its last switch, so that is no error.
pub fn run_on(cpu: u32, program: &OwnedFd, argument: u64) -> std::io::Result<()> {
    let mut options = libbpf_sys::bpf_test_run_opts {
        sz: size_of::<libbpf_sys::bpf_test_run_opts>() as _,
        ctx_in: (&raw const argument).cast(),
        ctx_size_in: size_of_val(&argument) as u32,
        flags: libbpf_sys::BPF_F_TEST_RUN_ON_CPU,
        cpu,
        ..Default::default()
    };
    // SAFETY: the options state their own size, and their one pointer is to `argument`, which
    // outlives the call and has the size given.
    let result = unsafe { libbpf_sys::bpf_prog_test_run_opts(program.as_raw_fd(), &mut options) };
    if result >= 0 || -result == rustix::io::Errno::NXIO.raw_os_error() {
        return Ok(());
    }
    Err(std::io::Error::from_raw_os_error(-result))
}
