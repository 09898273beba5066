//! What a process keeps in the kernel's BPF maps.

use std::collections::BTreeSet;
use std::fs;
use std::os::fd::{AsFd, AsRawFd};

use libbpf_rs::query::{ProgInfoIter, ProgInfoQueryOptions};
use libbpf_rs::{MapCore, MapHandle, MapType};

use crate::Process;
use crate::process::number_after;

impl Process {
    /// Those that it has open, and those that only its programs have.
    fn maps(&self) -> impl Iterator<Item = MapHandle> {
        let files = fs::read_dir(self.proc("fdinfo")).unwrap();
        let infos = Vec::from_iter(files.filter_map(|it| fs::read_to_string(it.ok()?.path()).ok()));
        let ids = |label| {
            BTreeSet::from_iter(infos.iter().filter_map(|it| Some(number_after(it, label)? as u32)))
        };
        let (mut maps, programs) = (ids("map_id:"), ids("prog_id:"));
        let all =
            ProgInfoIter::with_query_opts(ProgInfoQueryOptions::default().include_map_ids(true));
        maps.extend(all.filter(|it| programs.contains(&it.id)).flat_map(|it| it.map_ids));
        maps.into_iter().flat_map(MapHandle::from_map_id)
    }

    /// As the kernel gives them.
    pub fn map_bytes(&self) -> u64 {
        let info = |map: MapHandle| {
            fs::read_to_string(format!("/proc/self/fdinfo/{}", map.as_fd().as_raw_fd()))
        };
        self.maps().map(|it| number_after(&info(it).unwrap(), "memlock:").unwrap()).sum()
    }

    /// In the maps that can fill up.
    pub fn map_entries(&self) -> usize {
        self.maps().filter(|it| it.map_type() == MapType::Hash).map(|it| it.keys().count()).sum()
    }
}
