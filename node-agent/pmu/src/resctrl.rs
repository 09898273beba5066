//! The resctrl filesystem: Intel's CMT and MBM, AMD's PQoS and Arm's MPAM.
//!
//! Nothing here writes to a control group, so no cache allocation can change.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::{Problem, Reason, file_names, read_ids, read_trimmed, subfolders};

/// A control group, or a monitoring group in one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Group {
    /// Empty for the default group.
    pub control: OsString,
    pub monitor: Option<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    Occupancy,
    TotalBytes,
    LocalBytes,
}

impl Feature {
    const ALL: [Self; 3] = [Self::Occupancy, Self::TotalBytes, Self::LocalBytes];

    pub fn file(self) -> &'static str {
        match self {
            Self::Occupancy => "llc_occupancy",
            Self::TotalBytes => "mbm_total_bytes",
            Self::LocalBytes => "mbm_local_bytes",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Bytes(u64),
    /// Not this time.
    Unavailable,
    /// The group has no hardware counter for it.
    Unassigned,
    /// The CPU does not have it.
    Absent,
}

pub struct Resctrl {
    root: PathBuf,
    /// How many groups there can be, of both kinds together.
    pub rmids: usize,
    pub features: Vec<Feature>,
    /// The IDs of the L3 caches. They may be sparse.
    pub domains: Vec<u32>,
}

impl Resctrl {
    pub fn open(root: &Path) -> Result<Self, Problem> {
        let unsupported = |message| {
            Problem::new(
                Reason::UnsupportedCpu,
                message,
                "It takes bare metal with Intel RDT, AMD PQoS or Arm MPAM.",
            )
        };
        // The kernel makes the mount point only where the CPU has the feature.
        if !root.is_dir() {
            return Err(unsupported("this machine has no resctrl"));
        } else if !root.join("info").is_dir() {
            return Err(Problem::new(
                Reason::ResctrlNotMounted,
                "this machine supports resctrl, and it is not mounted",
                "On the node, run `mount -t resctrl resctrl /sys/fs/resctrl`, and restart its agent. The chart \
                 must have rdt.enabled.",
            ));
        }
        let info = |file| read_trimmed(root.join("info/L3_MON").join(file));
        let (rmids, listed) = (info("num_rmids").and_then(|it| it.parse().ok()))
            .zip(info("mon_features"))
            .ok_or_else(|| unsupported("this machine's resctrl cannot monitor"))?;
        let features =
            Feature::ALL.into_iter().filter(|it| listed.lines().any(|line| line == it.file()));
        // Under SNC each of these has its sub-nodes in folders below it, and holds their sum.
        let domain = |name: &String| name.strip_prefix("mon_L3_")?.parse().ok();
        let domains = file_names(&root.join("mon_data")).iter().filter_map(domain).collect();
        Ok(Self { root: root.into(), rmids, features: features.collect(), domains })
    }

    fn folder(&self, group: &Group) -> PathBuf {
        let mut folder = self.root.join(&group.control);
        folder.extend(
            group.monitor.iter().flat_map(|name| ["mon_groups".as_ref(), name.as_os_str()]),
        );
        folder
    }

    /// All but the default group.
    pub fn groups(&self) -> Vec<Group> {
        let folders = |path: PathBuf| subfolders(path.read_dir()).map(|it| it.file_name());
        let is_control =
            |name: &OsString| !["info", "mon_groups", "mon_data"].iter().any(|it| name == it);
        let controls: Vec<_> = folders(self.root.clone()).filter(is_control).collect();
        let mut groups = Vec::new();
        for control in controls.into_iter().chain([OsString::new()]) {
            let monitors = folders(self.root.join(&control).join("mon_groups")).map(Some);
            let own = (!control.is_empty()).then_some(None);
            groups.extend(
                monitors.chain(own).map(|monitor| Group { control: control.clone(), monitor }),
            );
        }
        groups
    }

    /// The kernel goes through every thread on the machine for this. A control group's threads
    /// include those of its monitoring groups.
    pub fn threads(&self, group: &Group) -> Vec<u32> {
        read_ids(self.folder(group).join("tasks")).unwrap_or_default()
    }

    /// Takes an RMID.
    pub fn create(&self, group: &Group) -> Result<(), Problem> {
        std::fs::create_dir(self.monitoring_folder(group)?).map_err(|error| explain(&error))
    }

    /// Its threads stay in their control group.
    pub fn remove(&self, group: &Group) -> Result<(), Problem> {
        std::fs::remove_dir(self.monitoring_folder(group)?).map_err(|error| explain(&error))
    }

    /// Gives the threads that were taken. One may have ended, or moved to another control group.
    pub fn assign(&self, group: &Group, threads: &[u32]) -> Result<Vec<u32>, Problem> {
        let path = self.monitoring_folder(group)?.join("tasks");
        let mut tasks =
            std::fs::File::options().write(true).open(path).map_err(|it| explain(&it))?;
        let mut taken = Vec::new();
        // One at a time: older kernels take no list, and newer ones stop at the first failure.
        for &thread in threads.iter().filter(|&&it| it != 0) {
            match tasks.write_all(format!("{thread}\n").as_bytes()) {
                Ok(()) => taken.push(thread),
                Err(error)
                    if matches!(Errno::from_io_error(&error), Some(Errno::SRCH | Errno::INVAL)) => {
                }
                Err(error) => return Err(explain(&error)),
            }
        }
        Ok(taken)
    }

    fn monitoring_folder(&self, group: &Group) -> Result<PathBuf, Problem> {
        let refusal =
            || Problem::kernel("change a control group", "only monitoring groups are ours");
        group.monitor.as_ref().map(|_| self.folder(group)).ok_or_else(refusal)
    }

    pub fn read(&self, group: &Group, domain: u32, feature: Feature) -> Value {
        if !self.features.contains(&feature) {
            return Value::Absent;
        }
        let path =
            self.folder(group).join(format!("mon_data/mon_L3_{domain:02}/{}", feature.file()));
        // A single read: each one interrupts a CPU of the domain.
        let mut bytes = [0; 32];
        let length = std::fs::File::open(path).and_then(|mut it| it.read(&mut bytes)).unwrap_or(0);
        match str::from_utf8(&bytes[..length]).unwrap_or_default().trim() {
            "Unassigned" => Value::Unassigned,
            text => text.parse().map_or(Value::Unavailable, Value::Bytes),
        }
    }
}

pub fn no_rmid() -> Problem {
    Problem::new(
        Reason::NoRmid,
        "waiting for a free RMID",
        "Select fewer containers for rdt, or raise this policy's priority. The agent keeps trying.",
    )
}

fn explain(error: &io::Error) -> Problem {
    if let Some(problem) = crate::confinement::blame_for_file("write to resctrl", error) {
        return problem;
    }
    match Errno::from_io_error(error) {
        // EBUSY means that freed RMIDs wait in limbo until their cache lines are gone.
        Some(Errno::NOSPC | Errno::BUSY) => no_rmid(),
        Some(Errno::ACCESS | Errno::PERM | Errno::ROFS) => Problem::new(
            Reason::PermissionDenied,
            "may not write to resctrl",
            "Run as root with the capability DAC_OVERRIDE, and resctrl mounted writable. AppArmor's \
             usual profiles deny writes below /sys/fs, so mount it elsewhere and set --resctrl-root.",
        ),
        _ => Problem::kernel("change a resctrl group", error),
    }
}
