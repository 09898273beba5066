//! The CPUs to count on.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::io::Errno;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::{Problem, read_trimmed};

/// Above the kernel's largest NR_CPUS.
const MAX_CPUS: u32 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    pub id: u32,
    /// Whether it is in `nohz_full`. Opening or reading a counter there interrupts it.
    pub isolated: bool,
    /// A read gives the counts of each zone apart. The caller numbers them, from 0.
    pub zone: usize,
    /// Differs after the CPU has been offline, which freezes its open events without any error.
    incarnation: u64,
}

impl Cpu {
    pub fn in_zone(self, zone: usize) -> Self {
        Self { zone, ..self }
    }
}

pub fn online(sys: &Path) -> Result<Vec<Cpu>, Problem> {
    let folder = sys.join("devices/system/cpu");
    let list = |file| read_trimmed(folder.join(file)).and_then(|text| parse_list(&text));
    let ids = list("online").filter(|ids| !ids.is_empty());
    let ids = ids.ok_or_else(|| Problem::kernel("list the online CPUs", folder.display()))?;
    let isolated = list("nohz_full").unwrap_or_default();
    let describe = |id| Cpu {
        id,
        isolated: isolated.contains(&id),
        zone: 0,
        // The kernel removes this folder while the CPU is offline.
        incarnation: folder.join(format!("cpu{id}/topology")).metadata().map_or(0, |it| it.ino()),
    };
    Ok(ids.into_iter().map(describe).collect())
}

/// The online CPUs that a trial may interrupt.
pub fn not_isolated(sys: &Path) -> Result<Vec<Cpu>, Problem> {
    Ok(online(sys)?.into_iter().filter(|cpu| !cpu.isolated).collect())
}

/// Keeps this thread, and those that it starts, off the isolated CPUs, unless it has no other.
pub fn stay_off_isolated(sys: &Path) {
    let Ok(mut allowed) = sched_getaffinity(None) else { return };
    let isolated =
        online(sys).into_iter().flatten().filter(|cpu| cpu.isolated).map(|cpu| cpu.id as usize);
    let isolated: Vec<_> = isolated.filter(|&id| id < CpuSet::MAX_CPU).collect();
    if !isolated.is_empty() {
        isolated.into_iter().for_each(|id| allowed.unset(id));
        sched_setaffinity(None, &allowed).ok();
    }
}

/// The kernel's notices of devices, which reach every network namespace. Readable when one has come.
pub struct Hotplug(OwnedFd);

impl Hotplug {
    pub fn watch() -> Result<Self, Problem> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        rustix::net::socket_with(
            AddressFamily::NETLINK,
            SocketType::DGRAM,
            flags,
            Some(KOBJECT_UEVENT),
        )
        .and_then(|fd| rustix::net::bind(&fd, &SocketAddrNetlink::new(0, 1)).map(|()| Self(fd)))
        .map_err(|error| Problem::kernel("watch for CPUs that come and go", error))
    }

    /// Takes the notices, and says whether a CPU may have come or gone.
    pub fn take(&self) -> bool {
        // Each starts with ACTION@PATH, and the rest can be cut off.
        let (mut start, mut changed) = ([0; 64], false);
        loop {
            changed |= match rustix::io::read(self.0.as_fd(), &mut start) {
                Ok(length) => {
                    String::from_utf8_lossy(&start[..length]).contains("@/devices/system/cpu/")
                }
                Err(Errno::NOBUFS) => true,
                Err(_) => return changed,
            };
        }
    }
}

impl AsRawFd for Hotplug {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Parses the kernel's list syntax, as in `0-3,8`.
pub(crate) fn parse_list(text: &str) -> Option<Vec<u32>> {
    let mut ids = Vec::new();
    for range in text.split(',').filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let last = last.parse().ok().filter(|&last| last < MAX_CPUS)?;
        ids.extend(first.parse::<u32>().ok()?..=last);
    }
    Some(ids)
}

#[cfg(test)]
mod tests {
    use super::parse_list;

    #[test]
    fn lists_may_be_sparse_or_empty() {
        assert_eq!(parse_list("0-1,3"), Some(vec![0, 1, 3]));
        assert_eq!(parse_list(""), Some(vec![]));
        assert_eq!(parse_list("0-x"), None);
        assert_eq!(parse_list("0-4000000000"), None);
    }
}
