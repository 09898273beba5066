//! What the containers on a modelled machine do. Every figure differs from every other, so that a
//! query for the wrong metric, container or socket gives the wrong answer.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::facts::{Facts, Labels};
use crate::scene::{Node, Run};

/// The seconds that one step of the model stands for.
pub const STEP: u64 = 300;

const HARDWARE: u64 = 0;
pub const SOFTWARE: u64 = 1;
const CACHE: u64 = 3;
pub const CORE: u64 = 4;
pub const IMC: u64 = 20;
pub const UPI: u64 = 21;
pub const POWER: u64 = 22;

/// Each is on a socket, a NUMA node and a cache domain of the same number.
pub const CPUS: [u64; 2] = [0, 1];

/// A member of a set, its encoding on Sapphire Rapids, and about how often it happens in a second.
const EVENTS: &[(&str, &str, u64, u64, u64)] = &[
    ("os", "cpu_clock", SOFTWARE, 0, 200_000_000),
    ("os", "context_switches", SOFTWARE, 3, 3000),
    ("ipc", "cycles", HARDWARE, 0, 600_000_000),
    ("ipc", "instructions", HARDWARE, 1, 900_000_000),
    ("branch", "branches", HARDWARE, 4, 150_000_000),
    ("branch", "branch_misses", HARDWARE, 5, 3_000_000),
    ("cache", "l1_dcache_loads", CACHE, 0, 250_000_000),
    ("cache", "l1_dcache_load_misses", CACHE, 0x10000, 20_000_000),
    ("cache", "llc_references", HARDWARE, 2, 5_000_000),
    ("cache", "llc_misses", HARDWARE, 3, 1_000_000),
    ("tlb", "dtlb_walks", CORE, 0x0e12, 400_000),
    ("tlb", "dtlb_walks", CORE, 0x0e13, 100_000),
    ("tlb", "itlb_walks", CORE, 0x0e11, 50_000),
    ("topdown", "topdown_slots", CORE, 0x0400, 3_600_000_000),
    ("topdown", "topdown_retiring", CORE, 0x8000, 1_000_000_000),
    ("topdown", "topdown_bad_speculation", CORE, 0x8100, 300_000_000),
    ("topdown", "topdown_frontend_bound", CORE, 0x8200, 700_000_000),
    ("topdown", "topdown_backend_bound", CORE, 0x8300, 1_600_000_000),
    ("topdown", "topdown_heavy_operations", CORE, 0x8400, 100_000_000),
    ("topdown", "topdown_branch_mispredicts", CORE, 0x8500, 150_000_000),
    ("topdown", "topdown_fetch_latency", CORE, 0x8600, 350_000_000),
    ("topdown", "topdown_memory_bound", CORE, 0x8700, 800_000_000),
    ("numa", "numa_local_accesses", CORE, 0x01d3, 600_000),
    ("numa", "numa_remote_accesses", CORE, 0x02d3, 200_000),
];

/// A socket's metric, the label that tells it apart, its encoding, about how often it counts in a
/// second, and what one count is.
type SocketEvent = (&'static str, (&'static str, &'static str), u64, u64, u64, f64);
const SOCKET_EVENTS: &[SocketEvent] = &[
    ("uncore.memory.traffic", ("direction", "read"), IMC, 0x0304, 150_000_000, 64.0),
    ("uncore.memory.traffic", ("direction", "write"), IMC, 0x0c04, 50_000_000, 64.0),
    ("uncore.interconnect.traffic", ("", ""), UPI, 0x0f02, 500_000_000, 64.0 / 9.0),
    ("uncore.energy", ("part", "package"), POWER, 2, 200_000, 1e-3),
    ("uncore.energy", ("part", "dram"), POWER, 3, 30_000, 1e-3),
];

/// Where slow loads are served, the kernel's number for that level with the bit for remote, and
/// their cycles.
pub const LOADS: [(&str, u64, u64); 3] =
    [("l3", 0x03, 150), ("local_memory", 0x0d, 300), ("remote_memory", 0x1d, 600)];
const LATENCY_BOUNDS: [u32; 12] = [16, 32, 64, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096];
/// In each step.
pub const LOST_SAMPLES: u64 = 7;

/// Between a half and one and a half times `usual`, and always the same for one `key`.
fn vary(usual: u64, key: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    usual / 2 + hasher.finish() % usual
}

impl Run {
    fn busy(&self, usual: u64, key: impl Hash) -> u64 {
        if self.pod.workload == "idle" { 0 } else { vary(usual, (self.number, key)) }
    }

    /// In a second. An event that no dashboard shows never happens.
    pub fn rate(&self, attr_type: u64, config: u64, cpu: u64) -> u64 {
        let event = EVENTS.iter().find(|it| (it.2, it.3) == (attr_type, config));
        event.map_or(0, |it| self.busy(it.4, (it, cpu)))
    }

    /// Local and remote bytes in a second.
    pub fn traffic(&self, domain: u64) -> [u64; 2] {
        [400_000_000, 100_000_000].map(|usual| self.busy(usual, (usual, domain)))
    }

    pub fn occupancy(&self, domain: u64) -> u64 {
        vary(4 << 20, (self.number, domain))
    }

    pub fn memory(&self, numa_node: u64) -> u64 {
        vary(200 << 20, (numa_node, self.number))
    }

    /// Of each step's sampled loads, the level and the cycles.
    pub fn loads(&self) -> impl Iterator<Item = (u64, u64)> {
        LOADS.into_iter().flat_map(move |(_, level, cycles)| {
            (0..self.busy(20, level)).map(move |it| (level, vary(cycles, (self.number, level, it))))
        })
    }

    fn describe(&self, facts: &mut Facts) {
        let mut add = |metric: &str, more: &[(&str, &str)], value: f64| {
            facts.add(metric, self.labels(), more, value)
        };
        for &(_, name, attr_type, config, _) in EVENTS.iter().filter(|it| self.has(it.0)) {
            let scale = if name == "cpu_clock" { 1e-9 } else { 1.0 };
            let count: u64 = CPUS.iter().map(|&cpu| self.rate(attr_type, config, cpu)).sum();
            add(&format!("perf.{name}"), &[], count as f64 * scale);
        }
        if !self.has_everything() {
            return;
        }
        for cpu in CPUS {
            let name = cpu.to_string();
            let (domain, node) = (("cache_domain", &*name), ("numa_node", &*name));
            add("llc.occupancy", &[domain], self.occupancy(cpu) as f64);
            add("memory.traffic", &[domain], self.traffic(cpu).iter().sum::<u64>() as f64);
            add("numa.memory", &[node], self.memory(cpu) as f64);
            add("numa.cpu_time", &[node], self.rate(SOFTWARE, 0, cpu) as f64 * 1e-9);
        }
        for (source, level, _) in LOADS {
            let cycles =
                Vec::from_iter(self.loads().filter(|it| it.0 == level).map(|it| it.1 as f64));
            if cycles.is_empty() {
                continue;
            }
            let mut add =
                |metric, labels: &[(&str, &str)], total| add(metric, labels, total / STEP as f64);
            add("sampling.samples", &[], cycles.len() as f64);
            add("memory.load_latency.count", &[("source", source)], cycles.len() as f64);
            add("memory.load_latency.sum", &[("source", source)], cycles.iter().sum::<f64>());
            for bound in LATENCY_BOUNDS.map(f64::from).into_iter().chain([f64::INFINITY]) {
                let within = cycles.iter().filter(|it| **it <= bound).count();
                add("memory.load_latency.bucket", &[("le", &bound.to_string())], within as f64);
            }
        }
    }
}

impl Node {
    /// In a second.
    pub fn rate(&self, attr_type: u64, config: u64, socket: u64) -> u64 {
        let event = SOCKET_EVENTS.iter().find(|it| (it.2, it.3) == (attr_type, config));
        event.map_or(0, |it| vary(it.4, (self.name, attr_type, config, socket)))
    }

    /// What queries should find of it. Nothing here is taken from the agent.
    pub fn describe(&self, runs: &[Run], facts: &mut Facts) {
        runs.iter().for_each(|it| it.describe(facts));
        let labels = || Labels::from([("node".into(), self.name.into())]);
        facts.add("sampling.lost", labels(), &[], LOST_SAMPLES as f64 / STEP as f64);
        for socket in CPUS {
            for &(metric, label, attr_type, config, _, scale) in SOCKET_EVENTS {
                let value = self.rate(attr_type, config, socket) as f64 * scale;
                facts.add(metric, labels(), &[("socket", &socket.to_string()), label], value);
            }
        }
    }
}
