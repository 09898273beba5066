//! `perf_event_open`, and reading a group.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::{bindings as sys, ioctls, perf_event_open};
use rustix::io::Errno;

use super::MAX_EVENTS;
use super::scale::Reading;
use crate::cpus::Cpu;
use crate::events::{Encoding, Event};
use crate::privileges::Privileges;
use crate::{Problem, Reason};

/// Events on one CPU that the kernel schedules together. The first leads.
pub(crate) struct OpenGroup(Vec<OwnedFd>);

impl OpenGroup {
    /// Opens and starts the events for the whole CPU, or for one cgroup on it. Gives nothing if
    /// this kind of CPU lacks one of them.
    pub fn open<'a>(
        events: impl IntoIterator<Item = &'a Event>,
        cpu: u32,
        cgroup: Option<BorrowedFd<'_>>,
    ) -> io::Result<Option<Self>> {
        let mut group: Vec<OwnedFd> = Vec::new();
        for event in events {
            let Some(encoding) = event.encoding_for(cpu) else { return Ok(None) };
            group.push(open(encoding, cpu, cgroup, group.first())?);
        }
        let Some(leader) = group.first() else { return Ok(None) };
        // SAFETY: the descriptor is an open perf event, and this request takes no pointer.
        if unsafe { ioctls::ENABLE(leader.as_raw_fd(), 0) } < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Some(Self(group)))
    }

    pub fn descriptors(&self) -> &[OwnedFd] {
        &self.0
    }

    /// One reading for each event, in order. After a CPU has been offline its groups are broken
    /// up, and only the leader answers.
    pub fn read(&self) -> io::Result<impl Iterator<Item = Reading>> {
        let mut bytes = [0; 8 * (3 + MAX_EVENTS)];
        let length = rustix::io::read(&self.0[0], &mut bytes)?;
        let word = move |index: usize| u64::from_ne_bytes(bytes.as_chunks().0[index]);
        let (enabled, missed) = (word(1), word(1).wrapping_sub(word(2)));
        Ok((3..length / 8).map(move |index| Reading { count: word(index), enabled, missed }))
    }
}

fn open(
    encoding: &Encoding,
    cpu: u32,
    cgroup: Option<BorrowedFd<'_>>,
    leader: Option<&OwnedFd>,
) -> io::Result<OwnedFd> {
    let mut attr = sys::perf_event_attr {
        size: size_of::<sys::perf_event_attr>() as u32,
        type_: encoding.pmu_type,
        config: encoding.config[0],
        ..Default::default()
    };
    attr.__bindgen_anon_3.config1 = encoding.config[1];
    attr.__bindgen_anon_4.config2 = encoding.config[2];
    attr.read_format = u64::from(
        sys::PERF_FORMAT_GROUP
            | sys::PERF_FORMAT_TOTAL_TIME_ENABLED
            | sys::PERF_FORMAT_TOTAL_TIME_RUNNING,
    );
    // The leader waits for its members, so that they all cover the same time.
    attr.set_disabled(leader.is_none().into());
    let flags = sys::PERF_FLAG_FD_CLOEXEC | cgroup.map_or(0, |_| sys::PERF_FLAG_PID_CGROUP);
    let target = cgroup.map_or(-1, |fd| fd.as_raw_fd());
    let leader = leader.map_or(-1, AsRawFd::as_raw_fd);
    // SAFETY: attr is initialised, outlives the call, and states its own size.
    let fd = unsafe { perf_event_open(&mut attr, target, cpu as i32, leader, flags.into()) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Checks that the kernel accepts the event on each kind of CPU that should have it.
pub fn probe(event: &Event, cpus: &[Cpu], has_core_pmu: bool) -> Result<(), Problem> {
    let first_cpu = |encoding| cpus.iter().find(|cpu| event.encoding_for(cpu.id) == Some(encoding));
    let mut result = Err(Errno::NODEV.into());
    for encoding in &event.encodings {
        let Some(cpu) = first_cpu(encoding) else { continue };
        result = open(encoding, cpu.id, None, None).map(drop);
        if result.is_err() {
            break;
        }
    }
    result.map_err(|error| match explain(&error) {
        problem if problem.reason == Reason::UnsupportedEvent && event.needs_counter() && !has_core_pmu => Problem::new(
            Reason::NoHardwarePmu,
            "this machine has no hardware PMU",
            "Use bare metal, or a VM type that has a virtual PMU. Software events work without one.",
        ),
        problem => problem,
    })
}

/// What an error from `perf_event_open` means.
pub(crate) fn explain(error: &io::Error) -> Problem {
    match Errno::from_io_error(error) {
        Some(Errno::ACCESS | Errno::PERM) => Privileges::current().perf_denied(),
        Some(Errno::NOENT | Errno::NODEV | Errno::OPNOTSUPP | Errno::INVAL) => Problem::new(
            Reason::UnsupportedEvent,
            "this CPU or kernel does not support the event",
            "Remove it from the policy, or keep the policy off this node with a nodeSelector.",
        ),
        Some(Errno::MFILE | Errno::NFILE) => out_of_descriptors(),
        Some(Errno::NOSYS) => Problem::new(
            Reason::KernelError,
            "this kernel or sandbox has no perf events",
            "Use a kernel with CONFIG_PERF_EVENTS, and a runtime such as runc that shares it.",
        ),
        _ => Problem::kernel("open a perf event", error),
    }
}

pub(crate) fn out_of_descriptors() -> Problem {
    Problem::new(
        Reason::LimitReached,
        "there are too few file descriptors for these counters",
        "Raise the limit on open files, select fewer containers or events, or allow BPF.",
    )
}
