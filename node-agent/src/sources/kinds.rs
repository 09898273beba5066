//! The metrics that the sources other than the counters write.

use podpmu_pmu::waits::DELAY_BOUNDS;

use crate::export::Kind;

const fn bytes(name: &'static str, keys: [&'static str; 2], description: &'static str) -> Kind {
    Kind {
        name,
        unit: "By",
        gauge: false,
        scale: 1.0,
        bounds: &[],
        group: "uncore",
        keys,
        description,
    }
}

const fn count(
    name: &'static str,
    unit: &'static str,
    keys: [&'static str; 2],
    description: &'static str,
) -> Kind {
    Kind { unit, group: "sampling", ..bytes(name, keys, description) }
}

const fn seconds(name: &'static str, keys: [&'static str; 2], description: &'static str) -> Kind {
    Kind { unit: "s", scale: 1e-9, ..bytes(name, keys, description) }
}

const fn waits(name: &'static str, keys: [&'static str; 2], description: &'static str) -> Kind {
    Kind { group: "contention", ..seconds(name, keys, description) }
}

pub const WAIT: Kind = waits(
    "podpmu.contention.wait",
    ["", "by"],
    "time that a container's threads were runnable while another `pod`, its own (`self`), the `system` or the `rest` had the CPU",
);
pub const THROTTLED: Kind = waits(
    "podpmu.contention.throttled",
    ["", ""],
    "time that they were runnable in waits that their own CPU limit had a part in",
);
pub const DELAY: Kind = Kind {
    bounds: &DELAY_BOUNDS,
    ..waits(
        "podpmu.contention.delay",
        ["", ""],
        "each other wait, from becoming runnable until running",
    )
};

pub const OCCUPANCY: Kind = Kind {
    gauge: true,
    ..bytes("podpmu.llc.occupancy", ["cache_domain", ""], "last-level cache that a container holds")
};
pub const TRAFFIC: Kind = bytes(
    "podpmu.memory.traffic",
    ["cache_domain", "locality"],
    "a container's traffic to `local` or `remote` memory, with no locality where only the total is known",
);
pub const ESTIMATED_TRAFFIC: Kind = bytes(
    "podpmu.memory.estimated_traffic",
    ["socket", "basis"],
    "a container's part of a socket's traffic, by `mbm` or `llc_misses`; the node has the `rest`",
);
pub const NUMA_MEMORY: Kind = Kind {
    gauge: true,
    ..bytes(
        "podpmu.numa.memory",
        ["numa_node", ""],
        "a container's anonymous and file memory on a node",
    )
};
pub const NUMA_CPU_TIME: Kind =
    seconds("podpmu.numa.cpu_time", ["numa_node", ""], "a container's time on a node's CPUs");
pub const SOCKET_TRAFFIC: Kind = bytes(
    "podpmu.uncore.memory.traffic",
    ["socket", "direction"],
    "what a socket's memory controllers `read` and `write`, with no direction where they do not tell",
);
pub const UTILIZATION: Kind = Kind {
    unit: "1",
    gauge: true,
    scale: 1e-6,
    ..bytes(
        "podpmu.uncore.memory.utilization",
        ["socket", ""],
        "that traffic, as a share of the peak",
    )
};
pub const INTERCONNECT: Kind = bytes(
    "podpmu.uncore.interconnect.traffic",
    ["socket", ""],
    "data that a socket sends over QPI or UPI",
);
pub const ENERGY: Kind = Kind {
    unit: "J",
    scale: 1e-6,
    ..bytes("podpmu.uncore.energy", ["socket", "part"], "energy of a socket's `package` or `dram`")
};
pub const SOCKET_EVENTS: Kind = Kind {
    unit: "{event}",
    ..bytes(
        "podpmu.uncore.events",
        ["socket", "event"],
        "any other uncore event, times its scale in sysfs",
    )
};

pub const SAMPLES: Kind = count(
    "podpmu.sampling.samples",
    "{sample}",
    ["", "event"],
    "the samples in a container's profiles",
);
pub const SAMPLES_LOST: Kind = count(
    "podpmu.sampling.lost",
    "{sample}",
    ["", "event"],
    "the node's samples that found no room",
);
pub const THROTTLES: Kind = count(
    "podpmu.sampling.throttles",
    "{throttle}",
    ["", "event"],
    "times that the kernel held a sampler of the node back until its next tick",
);
pub const LOAD_LATENCY: Kind = Kind {
    bounds: &[16, 32, 64, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096],
    ..count(
        "podpmu.memory.load_latency",
        "{cycle}",
        ["", "source"],
        "a container's sampled loads, by where the data came from",
    )
};
pub const REGION_CALLS: Kind = count(
    "podpmu.region.calls",
    "{call}",
    ["region", ""],
    "times that a thread went from the start to the end",
);
pub const REGION_UNMATCHED: Kind = count(
    "podpmu.region.unmatched",
    "{hit}",
    ["region", "marker"],
    "hits of the `start` or the `end` without the other",
);
pub const REGION_SKIPPED: Kind = count(
    "podpmu.region.skipped",
    "{call}",
    ["region", ""],
    "calls that are left out, since their thread could not be followed",
);

pub const CONTENTION: [Kind; 3] = [WAIT, THROTTLED, DELAY];
pub const PROFILING: [Kind; 7] = [
    SAMPLES,
    SAMPLES_LOST,
    THROTTLES,
    LOAD_LATENCY,
    REGION_CALLS,
    REGION_UNMATCHED,
    REGION_SKIPPED,
];
pub const MEMORY: [Kind; 10] = [
    OCCUPANCY,
    TRAFFIC,
    ESTIMATED_TRAFFIC,
    NUMA_MEMORY,
    NUMA_CPU_TIME,
    SOCKET_TRAFFIC,
    UTILIZATION,
    INTERCONNECT,
    ENERGY,
    SOCKET_EVENTS,
];
