//! A CPU limit on a test's processes.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Cgroups, Process};

/// Declare it before the processes that it holds, so that they end first.
pub struct CpuLimit {
    /// Where `cpu` is a hierarchy of version 1: the test's own tree in that.
    twin: Option<PathBuf>,
}

impl CpuLimit {
    /// Limits the cgroup at this path to so much of one CPU, in each period of 100 ms.
    pub fn set(cgroups: &Cgroups, path: &Path, percent: u32) -> Self {
        let mut mounts =
            ["cpu", "cpu,cpuacct"].map(|it| Path::new("/sys/fs/cgroup").join(it)).into_iter();
        let twin =
            mounts.find(|it| it.exists()).map(|it| it.join(cgroups.root.file_name().unwrap()));
        let (folder, file) = match &twin {
            Some(twin) => (twin.join(path), "cpu.cfs_quota_us"),
            None => (cgroups.root.join(path), "cpu.max"),
        };
        fs::create_dir_all(&folder).unwrap();
        let mut own =
            Vec::from_iter(folder.ancestors().skip(1).filter(|it| it.starts_with(&cgroups.root)));
        while let Some(above) = own.pop() {
            fs::write(above.join("cgroup.subtree_control"), "+cpu").unwrap();
        }
        fs::write(folder.join(file), format!("{percent}000")).unwrap();
        Self { twin }
    }

    /// For a process that is in the cgroup at this path.
    pub fn hold(&self, process: &Process, path: &str) {
        if let Some(folder) = self.twin.as_ref().map(|it| it.join(path)) {
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("cgroup.procs"), process.0.id().to_string()).unwrap();
        }
    }
}

impl Drop for CpuLimit {
    fn drop(&mut self) {
        self.twin
            .iter()
            .for_each(|it| crate::until("a cgroup to empty", || crate::cgroups::remove_tree(it)));
    }
}
