"""The recording rules and the alerts. No rule reads another's result, so any can be left out."""

import metrics
from metrics import WORKLOAD
from promql import Scope

Rule = dict[str, object]

ALL = Scope()
POD = f"node, {metrics.POD}"
POD_NAME = "{{ $labels.namespace }}/{{ $labels.pod }}"
PERCENT = "{{ $value | humanizePercentage }}"

RECORDS = {
    "cpus:rate5m": ALL.total(metrics.CPU, WORKLOAD),
    "wait_per_cpu_second:ratio_rate5m": metrics.waiting(ALL, WORKLOAD),
    "throttled_per_cpu_second:ratio_rate5m": metrics.throttling(ALL, WORKLOAD),
    "instructions_per_cycle:ratio_rate5m": metrics.ipc(ALL, WORKLOAD),
    "llc_misses_per_kilo_instruction:ratio_rate5m": metrics.mpki(ALL, metrics.LLC_MISSES, WORKLOAD),
    "llc_occupancy_bytes:sum": ALL.level(metrics.OCCUPANCY, WORKLOAD),
    "memory_traffic_bytes:rate5m": ALL.total(metrics.TRAFFIC, WORKLOAD),
}


def alert(name: str, severity: str, condition: str, summary: str, description: str) -> Rule:
    return {
        "alert": f"Podpmu{name}",
        "expr": condition,
        "for": "15m",
        "labels": {"severity": severity},
        "annotations": {"summary": summary, "description": description},
    }


def held_up(share: str) -> str:
    """A nearly idle pod waits long for each moment that it runs, and nobody minds."""
    return f"{share} > 0.5\nand\n{ALL.total(metrics.CPU, POD)} > 0.05"


ALERTS = [
    alert(
        "PodWaitsForCpu",
        "warning",
        held_up(metrics.waiting(ALL, POD)),
        "A pod waits for CPUs that others hold.",
        f"{POD_NAME} waits for {PERCENT} of the time that it runs. `kubectl podpmu why` names "
        "the suspects.",
    ),
    alert(
        "PodThrottled",
        "info",
        held_up(metrics.throttling(ALL, POD)),
        "A pod is held back by its own CPU limit.",
        f"{POD_NAME} is throttled for {PERCENT} of the time that it runs. Raise its limit.",
    ),
    alert(
        "MemoryBandwidthSaturated",
        "warning",
        f"{metrics.utilization(ALL)} > 0.8",
        "A socket's memory is near its peak bandwidth.",
        f"Socket {{{{ $labels.socket }}}} of {{{{ $labels.node }}}} is at {PERCENT} of its peak. "
        "The node's dashboard shows which pods load it.",
    ),
    alert(
        "CountersScarce",
        "info",
        f"{metrics.coverage(ALL, 'node, group')} < 0.1",
        "Events are seldom counted.",
        f"{{{{ $labels.group }}}} on {{{{ $labels.node }}}} is counted for {PERCENT} of the time. "
        "Ask for fewer events, raise the overhead budget, or stop the tool that has the counters.",
    ),
    alert(
        "ReportsDropped",
        "warning",
        f"{ALL.total(metrics.DROPPED, 'instance, reason')} > 0",
        "An agent gives reports up.",
        "The agent on {{ $labels.instance }} drops reports ({{ $labels.reason }}). Look at its "
        "log, and at the Collector's.",
    ),
    alert(
        "AgentsDown",
        "warning",
        metrics.census(metrics.NODES.where('agent=~"down|missing"'), "agent") + " > 0",
        "Some nodes are not measured.",
        "The agent is {{ $labels.agent }} on {{ $value }} of the nodes. `kubectl get "
        "profilingnodes` names them.",
    ),
    alert(
        "NoLeader",
        "warning",
        f"absent({metrics.LEADER} == 1)",
        "No operator leads, or podpmu's export does not arrive.",
        "Changes to policies may not reach the agents. Look at the operator's pods, and at the "
        "Collector.",
    ),
]

GROUPS = [
    {
        "name": "podpmu.records",
        "rules": [{"record": f"job:podpmu_{name}", "expr": it} for name, it in RECORDS.items()],
    },
    {"name": "podpmu.alerts", "rules": ALERTS},
]
