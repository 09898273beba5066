"""podpmu's metrics, and the figures that more than one dashboard or rule works out from them."""

from promql import Metric, Scope, counter, event

CPU = event("cpu_clock", "seconds")
SWITCHES = event("context_switches")
CYCLES = event("cycles")
INSTRUCTIONS = event("instructions")
LLC_MISSES = event("llc_misses")
SLOTS = event("topdown_slots")

WAIT = counter("contention_wait", "seconds")
WAIT_FOR_OTHERS = WAIT.where('by!="self"')
WAIT_FOR_SUSPECTS = WAIT.where('by="pod"')
THROTTLED = counter("contention_throttled", "seconds")
DELAY = Metric("contention_delay", "_seconds")

OCCUPANCY = Metric("llc_occupancy", "_bytes")
TRAFFIC = counter("memory_traffic", "bytes")
NUMA_MEMORY = Metric("numa_memory", "_bytes")
UTILIZATION = Metric("uncore_memory_utilization", "_ratio")

COVERAGE = Metric("coverage", "_ratio")
DROPPED = counter("agent_dropped")
LEADER = Metric("operator_leader")
NODES = Metric("operator_nodes")
POLICIES = Metric("operator_policies")

POD = "namespace, pod"
WORKLOAD = "namespace, job"
SUSPECT = "suspect_k8s_namespace_name, suspect_k8s_pod_name"


def ipc(scope: Scope, by: str = "", join: str = "") -> str:
    return scope.ratio(INSTRUCTIONS, CYCLES, by, join)


def mpki(scope: Scope, misses: Metric, by: str = "", join: str = "") -> str:
    return f"1000 * {scope.ratio(misses, INSTRUCTIONS, by, join)}"


def waiting(scope: Scope, by: str = "") -> str:
    """Seconds of waiting for others, for each second on a CPU."""
    return scope.ratio(WAIT_FOR_OTHERS, CPU, by)


def throttling(scope: Scope, by: str = "") -> str:
    """Seconds held back by the CPU limit, for each second on a CPU."""
    return scope.ratio(THROTTLED, CPU, by)


def share_of_slots(scope: Scope, member: str, by: str = "") -> str:
    return scope.ratio(event(f"topdown_{member}"), SLOTS, by)


def utilization(scope: Scope) -> str:
    return f"max by (node, socket) ({scope.last(UTILIZATION)})"


def coverage(scope: Scope, by: str) -> str:
    return f"avg by ({by}) ({scope.last(COVERAGE)})"


def census(gauge: Metric, by: str) -> str:
    """Only the leader counts. Not a sum, since the last one's series outlive it for a while."""
    return f"max by ({by}) ({gauge})"
