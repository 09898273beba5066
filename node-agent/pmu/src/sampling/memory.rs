//! Where a sampled load's data came from, and where a page is.

use std::collections::BTreeMap;
use std::path::Path;

use perf_event_open_sys::bindings as sys;

use crate::{file_names, read_trimmed};

/// `union perf_mem_data_src`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DataSource(pub u64);

impl DataSource {
    pub fn is_load(self) -> bool {
        self.0 as u32 & sys::PERF_MEM_OP_LOAD != 0
    }

    /// Drivers give a level as flags, as a number, or both. Where the two differ the flags are
    /// right: one of Intel's encodings of remote memory has L3's number.
    pub fn level(self) -> &'static str {
        let flags = (self.0 >> sys::PERF_MEM_LVL_SHIFT) as u32 & 0x3fff;
        let number = (self.0 >> sys::PERF_MEM_LVLNUM_SHIFT) as u32 & 0xf;
        let is_remote = self.0 >> sys::PERF_MEM_REMOTE_SHIFT & 1 == 1;
        let has = |wanted| flags & wanted != 0;
        let is = |flag, level| has(flag) || number == level;
        match () {
            // It says only where the data was not.
            () if has(sys::PERF_MEM_LVL_MISS) && !has(sys::PERF_MEM_LVL_HIT) => "other",
            () if has(sys::PERF_MEM_LVL_REM_RAM1 | sys::PERF_MEM_LVL_REM_RAM2) => "remote_memory",
            () if is(sys::PERF_MEM_LVL_LOC_RAM, sys::PERF_MEM_LVLNUM_RAM) => {
                if is_remote {
                    "remote_memory"
                } else {
                    "local_memory"
                }
            }
            // Before Zen 4, a hit in the local L3 has the flag of a remote cache as well.
            () if is(sys::PERF_MEM_LVL_L3, sys::PERF_MEM_LVLNUM_L3) && !is_remote => "l3",
            () if has(sys::PERF_MEM_LVL_REM_CCE1 | sys::PERF_MEM_LVL_REM_CCE2) => "remote_cache",
            () if is_remote && is(0, sys::PERF_MEM_LVLNUM_ANY_CACHE) => "remote_cache",
            () if is(sys::PERF_MEM_LVL_L2, sys::PERF_MEM_LVLNUM_L2) => "l2",
            () if is(sys::PERF_MEM_LVL_LFB, sys::PERF_MEM_LVLNUM_LFB) => "fill_buffer",
            () if is(sys::PERF_MEM_LVL_L1, sys::PERF_MEM_LVLNUM_L1) => "l1",
            () => "other",
        }
    }
}

/// The NUMA node of each block of physical memory. Asking with `move_pages` would need a process
/// that is still there, and the runtimes' seccomp profiles refuse it.
#[derive(Default)]
pub struct MemoryNodes {
    block_size: u64,
    /// A block that two nodes share has neither.
    blocks: BTreeMap<u64, Option<u32>>,
    /// Where the machine has just one.
    only: Option<u32>,
}

impl MemoryNodes {
    pub fn read(sys: &Path) -> Self {
        let system = sys.join("devices/system");
        let numbered = |folder: String, prefix| -> Vec<u64> {
            let names = file_names(&system.join(folder));
            names.iter().filter_map(|it| it.strip_prefix(prefix)?.parse().ok()).collect()
        };
        let nodes = numbered("node".into(), "node");
        if let [] | [_] = nodes[..] {
            return Self {
                only: Some(nodes.first().map_or(0, |&it| it as u32)),
                ..Self::default()
            };
        }
        let mut blocks = BTreeMap::new();
        for node in nodes {
            for block in numbered(format!("node/node{node}"), "memory") {
                blocks.entry(block).and_modify(|it| *it = None).or_insert(Some(node as u32));
            }
        }
        let size = read_trimmed(system.join("memory/block_size_bytes"));
        let block_size = size.and_then(|it| u64::from_str_radix(&it, 16).ok()).unwrap_or(0);
        Self { block_size, blocks, only: None }
    }

    /// The kernel gives the address 0 for a page that is not there.
    pub fn node_of(&self, physical_address: u64) -> Option<u32> {
        let by_block = || *self.blocks.get(&physical_address.checked_div(self.block_size)?)?;
        self.only.or_else(by_block).filter(|_| physical_address != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The encodings are those of Linux's `intel/ds.c` and `amd/ibs.c`.
    #[test]
    fn each_drivers_encoding_gives_its_level() {
        use sys::{
            PERF_MEM_LVL_HIT as HIT, PERF_MEM_LVLNUM_ANY_CACHE as CACHE, PERF_MEM_LVLNUM_RAM as RAM,
        };
        for (driver, flags, number, remote, expected) in [
            ("Intel", HIT | sys::PERF_MEM_LVL_LOC_RAM, RAM, 0, "local_memory"),
            ("Intel", sys::PERF_MEM_LVL_MISS, 3, 0, "other"),
            ("Haswell", HIT | sys::PERF_MEM_LVL_REM_RAM1, 3, 1, "remote_memory"),
            ("Haswell", HIT | sys::PERF_MEM_LVL_REM_CCE1, 3, 1, "remote_cache"),
            ("Skylake", HIT, RAM, 1, "remote_memory"),
            ("Skylake", HIT, CACHE, 1, "remote_cache"),
            ("Skylake", HIT, sys::PERF_MEM_LVLNUM_PMEM, 1, "other"),
            ("Zen 3", HIT | sys::PERF_MEM_LVL_L3 | sys::PERF_MEM_LVL_REM_CCE1, CACHE, 0, "l3"),
            ("Zen 4", HIT | sys::PERF_MEM_LVL_L2, 2, 0, "l2"),
            ("Zen 4", HIT | sys::PERF_MEM_LVL_L3, 3, 0, "l3"),
            ("Zen 4", HIT | sys::PERF_MEM_LVL_REM_CCE1, CACHE, 1, "remote_cache"),
            ("Zen 4", HIT | sys::PERF_MEM_LVL_REM_RAM1, RAM, 1, "remote_memory"),
            ("Zen 4", 0, sys::PERF_MEM_LVLNUM_CXL, 1, "other"),
            ("Zen 4", sys::PERF_MEM_LVL_NA, sys::PERF_MEM_LVLNUM_NA, 0, "other"),
        ] {
            let source = DataSource(u64::from(flags) << 5 | u64::from(number) << 33 | remote << 37);
            assert_eq!(source.level(), expected, "{driver}: {source:x?}");
        }
    }
}
