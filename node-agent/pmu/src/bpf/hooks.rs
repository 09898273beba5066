//! Programs that run at each switch or wake-up. They can be taken off for a while, and know their cost.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use libbpf_rs::{Map, MapCore, MapFlags, MapHandle, Program, libbpf_sys};

use super::words;

/// What hooks have taken, as estimated from some of their runs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub runs: u64,
    pub nanos: u64,
}

pub struct Hooks {
    programs: Vec<OwnedFd>,
    links: Vec<OwnedFd>,
    costs: MapHandle,
    /// Each CPU's `struct cost`.
    seen: Vec<[u64; 2]>,
}

impl Hooks {
    pub fn attached(programs: &[&Program<'_>], costs: &Map<'_>) -> libbpf_rs::Result<Self> {
        let programs = programs.iter().map(|it| it.as_fd().try_clone_to_owned());
        let (programs, costs) = (programs.collect::<io::Result<_>>()?, costs.try_into()?);
        let mut hooks = Self { programs, links: Vec::new(), costs, seen: Vec::new() };
        hooks.attach()?;
        Ok(hooks)
    }

    pub fn attach(&mut self) -> io::Result<()> {
        if self.links.is_empty() {
            self.links = self.programs.iter().map(link).collect::<io::Result<_>>()?;
        }
        Ok(())
    }

    /// Even a program that returns at once costs too much in a storm of switches. But this
    /// interrupts every CPU, as attaching does, since the kernel rewrites its own code.
    pub fn detach(&mut self) {
        self.links.clear();
    }

    /// Since the last call.
    pub fn take_cost(&mut self) -> Cost {
        let by_cpu = self.costs.lookup_percpu(&[0; 4], MapFlags::ANY).ok().flatten();
        let mut cost = Cost::default();
        let by_cpu = by_cpu.unwrap_or_default();
        self.seen.resize(self.seen.len().max(by_cpu.len()), [0; 2]);
        for (now, seen) in by_cpu.iter().map(|it| words(it)).zip(&mut self.seen) {
            let before = std::mem::replace(seen, now);
            let [runs, nanos] = [0, 1].map(|at| now[at].wrapping_sub(before[at]));
            (cost.runs, cost.nanos) = (cost.runs + runs, cost.nanos + nanos);
        }
        cost
    }
}

/// libbpf-rs attaches only while the whole object is kept, with the kernel's type information.
fn link(program: &OwnedFd) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is open, and a program that was loaded for its tracepoint takes no name.
    let fd = unsafe { libbpf_sys::bpf_raw_tracepoint_open(std::ptr::null(), program.as_raw_fd()) };
    if fd < 0 {
        return Err(io::Error::from_raw_os_error(-fd));
    }
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}
