//! Where each CPU and cache sits.

use std::collections::BTreeMap;
use std::path::Path;

use crate::cpus::{self, parse_list};
use crate::{file_names, read_trimmed};

/// The CPUs that share a socket and a NUMA node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Zone {
    pub socket: u32,
    pub node: u32,
}

#[derive(Debug, Default)]
pub struct Topology {
    pub zones: Vec<Zone>,
    /// Each online CPU's position in `zones`.
    pub zone_of_cpu: BTreeMap<u32, usize>,
    /// By the ID of an L3 cache.
    pub socket_of_cache: BTreeMap<u32, u32>,
    /// Each socket's memory bandwidth in bytes a second, where the firmware states it (ACPI HMAT).
    pub peaks: BTreeMap<u32, f64>,
}

impl Topology {
    pub fn read(sys: &Path) -> Self {
        let system = sys.join("devices/system");
        let number = |path: String| read_trimmed(system.join(path))?.parse::<u32>().ok();
        let mut node_of_cpu = BTreeMap::new();
        for name in file_names(&system.join("node")) {
            let Some(node) = name.strip_prefix("node").and_then(|it| it.parse::<u32>().ok()) else {
                continue;
            };
            let cpus = read_trimmed(system.join(format!("node/{name}/cpulist")))
                .and_then(|it| parse_list(&it));
            node_of_cpu.extend(cpus.into_iter().flatten().map(|cpu| (cpu, node)));
        }
        let mut topology = Self::default();
        for cpu in cpus::online(sys).into_iter().flatten().map(|cpu| cpu.id) {
            let socket = number(format!("cpu/cpu{cpu}/topology/physical_package_id")).unwrap_or(0);
            let zone = Zone { socket, node: node_of_cpu.get(&cpu).copied().unwrap_or(0) };
            let position = topology.zones.iter().position(|it| *it == zone).unwrap_or_else(|| {
                topology.zones.push(zone);
                topology.zones.len() - 1
            });
            topology.zone_of_cpu.insert(cpu, position);
            topology
                .socket_of_cache
                .extend(number(format!("cpu/cpu{cpu}/cache/index3/id")).map(|id| (id, socket)));
        }
        for Zone { socket, node } in &topology.zones {
            // A node that spans sockets has one figure for them all.
            let is_whole = topology.zones.iter().filter(|it| it.node == *node).count() == 1;
            let mebibytes = number(format!("node/node{node}/access0/initiators/read_bandwidth"));
            if let Some(mebibytes) = mebibytes.filter(|&it| is_whole && it > 0) {
                *topology.peaks.entry(*socket).or_default() +=
                    f64::from(mebibytes) * f64::from(1 << 20);
            }
        }
        topology
    }

    pub fn socket_of_cpu(&self, cpu: u32) -> Option<u32> {
        Some(self.zones[*self.zone_of_cpu.get(&cpu)?].socket)
    }
}
