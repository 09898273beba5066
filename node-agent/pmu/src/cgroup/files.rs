//! What a cgroup's own files say.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::{CgroupId, Tree};
use crate::{read_ids, read_trimmed};

impl Tree {
    /// The scheduler's own account of its CPU time, on all CPUs. It interrupts none.
    pub fn scheduled_nanos(&self, id: CgroupId) -> Option<u64> {
        let in_v2 = || {
            let stat = read_trimmed(self.folder(id)?.join("cpu.stat"))?;
            stat.lines()
                .find_map(|it| it.strip_prefix("usage_usec "))?
                .parse::<u64>()
                .ok()?
                .checked_mul(1000)
        };
        in_v2()
            .or_else(|| read_trimmed(self.twin(id, "cpuacct")?.join("cpuacct.usage"))?.parse().ok())
    }

    /// The bytes of anonymous and file memory that it has on each NUMA node.
    pub fn resident_by_node(&self, id: CgroupId) -> Option<Vec<(u32, u64)>> {
        let folders = [self.folder(id), self.twin(id, "memory")].into_iter().flatten();
        let stat =
            folders.into_iter().find_map(|folder| read_trimmed(folder.join("memory.numa_stat")))?;
        Some(parse_numa_stat(&stat, rustix::param::page_size() as u64))
    }

    /// The names of the processes directly in it, as far as this PID namespace sees them.
    pub fn process_names(&self, id: CgroupId) -> impl Iterator<Item = String> {
        let pids = self.folder(id).and_then(|folder| read_ids(folder.join("cgroup.procs")));
        pids.into_iter()
            .flatten()
            .map(|pid| read_trimmed(format!("/proc/{pid}/comm")).unwrap_or_default())
    }

    /// The threads in it and below it, as far as this PID namespace sees them.
    pub fn threads(&self, id: CgroupId) -> Vec<u32> {
        let own = |folder: PathBuf| {
            ["cgroup.threads", "tasks"].into_iter().find_map(|it| read_ids(folder.join(it)))
        };
        let all = Extent { folder: self.folder(id), deep: true };
        all.folders().filter_map(own).flatten().filter(|&it| it != 0).collect()
    }

    pub fn extent(&self, id: CgroupId) -> Extent {
        Extent { folder: self.folder(id), deep: self.is_leaf(id) }
    }
}

/// A cgroup, with those below it that are simply a part of it.
#[derive(Clone, Default)]
pub struct Extent {
    folder: Option<PathBuf>,
    deep: bool,
}

impl Extent {
    pub fn processes(&self) -> impl Iterator<Item = u32> + use<> {
        self.folders()
            .filter_map(|it| read_ids(it.join("cgroup.procs")))
            .flatten()
            .filter(|&it| it != 0)
    }

    pub fn parts(&self) -> impl Iterator<Item = CgroupId> + use<> {
        self.folders().skip(1).filter_map(|it| Some(it.metadata().ok()?.ino()))
    }

    /// Its own first.
    fn folders(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let (mut folders, deep) = (Vec::from_iter(self.folder.clone()), self.deep);
        std::iter::from_fn(move || {
            let folder = folders.pop()?;
            // A folder has two links, and one more for each folder in it.
            if deep && folder.metadata().is_ok_and(|it| it.nlink() > 2) {
                folders.extend(crate::subfolders(folder.read_dir()).map(|it| it.path()));
            }
            Some(folder)
        })
    }
}

/// v2 has a line for each kind of memory, in bytes. v1 has their sum, in pages.
fn parse_numa_stat(stat: &str, page_size: u64) -> Vec<(u32, u64)> {
    let mut nodes = std::collections::BTreeMap::new();
    for mut words in stat.lines().map(str::split_whitespace) {
        let unit = match words.next().unwrap_or_default() {
            "anon" | "file" => 1,
            first if first.starts_with("hierarchical_total=") => page_size,
            _ => continue,
        };
        let parse = |word: &str| {
            let (node, amount) = word.strip_prefix('N')?.split_once('=')?;
            Some((node.parse::<u32>().ok()?, amount.parse::<u64>().ok()?))
        };
        words
            .filter_map(parse)
            .for_each(|(node, amount)| *nodes.entry(node).or_default() += amount * unit);
    }
    nodes.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::parse_numa_stat;

    #[test]
    fn both_versions_give_bytes_with_the_cgroups_below() {
        let v2 = "anon N0=4096 N2=0\nfile N0=8192 N2=4096\nfile_mapped N0=4096 N2=0";
        let v1 = "total=1 N0=1 N2=0\nfile=1 N0=1 N2=0\nhierarchical_total=4 N0=3 N2=1";
        assert_eq!([v2, v1].map(|it| parse_numa_stat(it, 4096)), [[(0, 12288), (2, 4096)]; 2]);
    }
}
