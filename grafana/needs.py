"""What a panel says in place of data."""


def _pmu(sets: str) -> str:
    return f"{sets} and a hardware PMU, which most VMs lack"


OS = "the set os"
CONTENTION = "the set contention (chart value contention.enabled)"
CONTENTION_AND_OS = "the sets os and contention (chart value contention.enabled)"
SUSPECTS = f"{CONTENTION}, and a pod that waits for another"
IPC = _pmu("the set ipc")
CACHE = _pmu("the sets ipc and cache")
MISSES = _pmu("the set ipc, with cache, branch or tlb,")
TOPDOWN = "the set topdown, and the PMU of a recent Intel, AMD Zen 4 or Arm Neoverse CPU"
TOPDOWN_DETAIL = "the set topdown, and the PMU of Intel Sapphire Rapids, AMD Zen 4 or later"
NUMA = "the set numa"
NUMA_ACCESSES = "the set numa, and the PMU of an Intel Xeon or AMD Zen CPU"
OCCUPANCY = "rdt.cacheOccupancy, and bare metal with resctrl mounted"
BANDWIDTH = "rdt.memoryBandwidth, and bare metal with resctrl mounted"
LOAD_LATENCY = "loadLatency in a cluster policy, and Intel PEBS or AMD IBS"
SOCKET_MEMORY = "the uncore set memory, and bare metal"
SOCKET_PEAK = f"{SOCKET_MEMORY} whose peak bandwidth is known"
INTERCONNECT = "the uncore set interconnect, and an Intel Xeon on bare metal"
POWER = "the uncore set power, and RAPL on bare metal"
COVERAGE = _pmu("a set such as ipc")
SAMPLING = "a policy with sampling or loadLatency"
AGENT = "an agent whose export reaches this data source"
OPERATOR = "an operator whose export reaches this data source"
