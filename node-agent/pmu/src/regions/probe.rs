//! A breakpoint in one process, which runs a marker's program.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use perf_event_open_sys::ioctls;
use rustix::io::Errno;

use crate::events::Mode;
use crate::perf::{self, Target};
use crate::privileges::Privileges;
use crate::{Problem, Reason, process};

/// The program for one end of a region.
#[derive(Clone)]
pub struct Marker(pub(super) Arc<OwnedFd>);

impl PartialEq for Marker {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Dropping it takes the breakpoint out, which takes tens of milliseconds.
pub struct Probe {
    _event: OwnedFd,
}

impl Probe {
    /// For all the threads of that process, and no other that has the file. `uprobe` is that PMU's
    /// type. Gives nothing if the process has gone.
    pub fn attach(
        uprobe: u32,
        marker: &Marker,
        file: &File,
        offset: u64,
        pid: u32,
    ) -> Result<Option<Self>, Problem> {
        let attach = || {
            let path = CString::new(process::path_of(file))?;
            let attr = perf::attributes(uprobe, [0, path.as_ptr() as u64, offset], Mode::All);
            let event = perf::open(attr, Target::Thread(pid), None)?;
            // SAFETY: the descriptor is an open perf event, and this request takes a number.
            let result = unsafe { ioctls::SET_BPF(event.as_raw_fd(), marker.0.as_raw_fd() as u32) };
            if result < 0 { Err(io::Error::last_os_error()) } else { Ok(Self { _event: event }) }
        };
        attach().map(Some).or_else(|error| match Errno::from_io_error(&error) {
            Some(Errno::SRCH) => Ok(None),
            Some(Errno::ACCESS) if !Privileges::current().sys_admin => Err(Problem::new(
                Reason::PermissionDenied,
                "this kernel keeps uprobes for CAP_SYS_ADMIN",
                "Run as root (sudo), or add SYS_ADMIN to the chart's agent.capabilities.",
            )),
            Some(Errno::ACCESS | Errno::PERM | Errno::MFILE) => Err(perf::explain(&error)),
            _ => Err(Problem::new(
                Reason::UnsupportedEvent,
                format!("the kernel cannot put a marker on that function: {error}"),
                "Choose another function.",
            )),
        })
    }
}
