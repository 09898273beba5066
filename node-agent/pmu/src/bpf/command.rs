//! Runs a program from user space.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use libbpf_rs::libbpf_sys;
use rustix::io::Errno;

/// On one CPU, by interrupting it. Says whether that CPU was online.
pub fn run_on(cpu: u32, program: &OwnedFd, arguments: &[u64]) -> io::Result<bool> {
    match run(Some(cpu), program, arguments) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NXIO) => Ok(false),
        result => result.map(|()| true),
    }
}

pub fn run_here(program: &OwnedFd, arguments: &[u64]) -> io::Result<()> {
    run(None, program, arguments)
}

fn run(cpu: Option<u32>, program: &OwnedFd, arguments: &[u64]) -> io::Result<()> {
    let mut options = libbpf_sys::bpf_test_run_opts {
        sz: size_of::<libbpf_sys::bpf_test_run_opts>() as _,
        ctx_in: arguments.as_ptr().cast(),
        ctx_size_in: size_of_val(arguments) as u32,
        flags: cpu.map_or(0, |_| libbpf_sys::BPF_F_TEST_RUN_ON_CPU),
        cpu: cpu.unwrap_or(0),
        ..Default::default()
    };
    // SAFETY: the options state their own size, and their one pointer is to `arguments`, which
    // outlive the call and have the size given.
    let result = unsafe { libbpf_sys::bpf_prog_test_run_opts(program.as_raw_fd(), &mut options) };
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(()) }
}
