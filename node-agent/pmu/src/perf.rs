//! `perf_event_open`, and reading a group.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::{bindings as sys, ioctls, perf_event_open};
use rustix::io::Errno;

use crate::counters::MAX_EVENTS;
use crate::counters::scale::Reading;
use crate::events::{Encoding, Mode};
use crate::privileges::Privileges;
use crate::{Problem, Reason};

/// Whose work is counted.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Cpu(u32),
    Cgroup(BorrowedFd<'a>, u32),
    Thread(u32),
    ThisThread,
}

/// How a group shares the PMU.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Flexible,
    /// Ahead of all flexible groups. Only trials are.
    Pinned,
}

/// Events on one CPU that the kernel schedules together. The first leads.
pub(crate) struct OpenGroup(Vec<OwnedFd>);

impl OpenGroup {
    /// Opens and starts the events.
    pub fn open<'a>(
        encodings: impl IntoIterator<Item = &'a Encoding>,
        target: Target<'_>,
        role: Role,
    ) -> io::Result<Self> {
        let mut group: Vec<OwnedFd> = Vec::new();
        for encoding in encodings {
            group.push(open_member(encoding, target, role, group.first())?);
        }
        group.first().map(enable).transpose()?;
        Ok(Self(group))
    }

    pub fn descriptors(&self) -> &[OwnedFd] {
        &self.0
    }

    /// One reading for each event, in order, up to any that gives none.
    pub fn read(&self) -> Vec<Reading> {
        let mut bytes = [0; 8 * (3 + MAX_EVENTS)];
        let mut readings = Vec::with_capacity(self.0.len());
        // The leader answers for all, until its CPU goes offline and the group is broken up.
        while let Some(next) = self.0.get(readings.len()) {
            let Ok(length @ 24..) = rustix::io::read(next, &mut bytes) else { break };
            let word = |index: usize| u64::from_ne_bytes(bytes.as_chunks().0[index]);
            let (enabled, missed) = (word(1), word(1).wrapping_sub(word(2)));
            let counts = if readings.is_empty() {
                3..(3 + word(0) as usize).min(length / 8).max(4)
            } else {
                0..1
            };
            readings.extend(counts.map(|at| Reading { count: word(at), enabled, missed }));
        }
        readings
    }
}

/// The settings that an event has whether it counts or samples.
pub(crate) fn attributes(attr_type: u32, config: [u64; 3], mode: Mode) -> sys::perf_event_attr {
    let mut attr = sys::perf_event_attr {
        size: size_of::<sys::perf_event_attr>() as u32,
        type_: attr_type,
        config: config[0],
        ..Default::default()
    };
    attr.__bindgen_anon_3.config1 = config[1];
    attr.__bindgen_anon_4.config2 = config[2];
    attr.read_format =
        u64::from(sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING);
    attr.set_exclude_user((mode == Mode::Kernel).into());
    attr.set_exclude_kernel((mode == Mode::User).into());
    attr.set_exclude_hv((mode != Mode::All).into());
    attr
}

fn open_member(
    encoding: &Encoding,
    target: Target<'_>,
    role: Role,
    leader: Option<&OwnedFd>,
) -> io::Result<OwnedFd> {
    let mut attr = attributes(encoding.attr_type, encoding.config, encoding.mode);
    if leader.is_none() {
        // Not for members: cut off from their group, they would answer with the leader's count.
        attr.read_format |= u64::from(sys::PERF_FORMAT_GROUP);
        // The leader waits for its members, so that they all cover the same time.
        attr.set_disabled(1);
        attr.set_pinned((role == Role::Pinned).into());
    }
    open(attr, target, leader)
}

pub(crate) fn open(
    mut attr: sys::perf_event_attr,
    target: Target<'_>,
    leader: Option<&OwnedFd>,
) -> io::Result<OwnedFd> {
    let (pid, cpu, flags) = match target {
        Target::Cpu(cpu) => (-1, cpu as i32, 0),
        Target::Cgroup(folder, cpu) => (folder.as_raw_fd(), cpu as i32, sys::PERF_FLAG_PID_CGROUP),
        Target::Thread(id) => (id as i32, -1, 0),
        Target::ThisThread => (0, -1, 0),
    };
    let (leader, flags) =
        (leader.map_or(-1, AsRawFd::as_raw_fd), flags | sys::PERF_FLAG_FD_CLOEXEC);
    // SAFETY: attr is initialised, outlives the call, and states its own size. The kernel checks
    // any pointer in it, and only reads from there.
    let fd = unsafe { perf_event_open(&mut attr, pid, cpu, leader, flags.into()) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Starts an event that was opened disabled, and its group.
pub(crate) fn enable(event: &OwnedFd) -> io::Result<()> {
    // SAFETY: the descriptor is an open perf event, and this request takes no pointer.
    let result = unsafe { ioctls::ENABLE(event.as_raw_fd(), 0) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The CPU has gone since it was listed, and a new plan is on its way.
pub(crate) fn is_offline(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::NODEV)
}

/// What an error from `perf_event_open` means.
pub(crate) fn explain(error: &io::Error) -> Problem {
    match Errno::from_io_error(error) {
        Some(errno @ (Errno::ACCESS | Errno::PERM)) => Privileges::current().perf_denied(errno),
        Some(Errno::NOENT | Errno::NODEV | Errno::OPNOTSUPP | Errno::INVAL) => Problem::new(
            Reason::UnsupportedEvent,
            "this CPU or kernel does not support the event",
            "Remove it from the policy, or keep the policy off this node with a nodeSelector.",
        ),
        Some(Errno::MFILE | Errno::NFILE) => out_of_descriptors(),
        // A kernel that has the sysctl has the call, so a seccomp profile is hiding it.
        Some(Errno::NOSYS) if Privileges::current().paranoid.is_some() => {
            Privileges::current().perf_denied(Errno::NOSYS)
        }
        Some(Errno::NOSYS) => Problem::new(
            Reason::KernelError,
            "this kernel or sandbox has no perf events",
            "Use a kernel with CONFIG_PERF_EVENTS, and a runtime such as runc that shares it.",
        ),
        _ => Problem::kernel("open a perf event", error),
    }
}

/// After a step that needed several has failed, and has closed those that it had.
pub fn lacks_descriptors() -> bool {
    let opened: io::Result<Vec<_>> = (0..32).map(|_| std::fs::File::open("/")).collect();
    opened.is_err_and(|it| matches!(Errno::from_io_error(&it), Some(Errno::MFILE | Errno::NFILE)))
}

pub(crate) fn out_of_descriptors() -> Problem {
    Problem::new(
        Reason::LimitReached,
        "there are too few file descriptors for these counters",
        "Raise the limit on open files, select fewer containers or events, or allow BPF.",
    )
}
