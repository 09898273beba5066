"""podpmu's own state, cost and coverage."""

from grafana_foundation_sdk.models import units

import board
import metrics
import needs
from panels import Panel
from promql import Metric, Scope, counter

# No window to choose: the components report on themselves once a minute.
SCOPE = Scope(('node=~"$node"',))
AGENTS = Scope(('instance=~"$node"',))
# The chart's DaemonSet and Deployment, whatever the release is called.
OWN = SCOPE.where('job=~".+/.*podpmu.*-(agent|operator)"', 'container=~"agent|operator"')
EVERY_SERIES = '{__name__=~"podpmu_.+", node=~"$node"}'
HOOK_TIME = counter("agent_cpu_estimated_hook_time", "seconds")
OWN_LEGEND = "{{container}} on {{node}}"
SELECTED = "in a policy that selects podpmu's own pods"

STATE = [
    Panel(
        "Nodes by the state of their agent",
        {"{{agent}}": metrics.census(metrics.NODES, "agent")},
        units.Short,
        needs.OPERATOR,
        "Of the whole cluster. Nodes that are `down` or `missing` have no data, and `kubectl get "
        "profilingnodes` names them. The DaemonSet leaves the `excluded` ones out.",
        "stack",
    ),
    Panel(
        "Policies by readiness",
        {"{{ready}}": metrics.census(metrics.POLICIES, "ready")},
        units.Short,
        needs.OPERATOR,
        "Of the whole cluster. `false` includes suspended and expired policies; `kubectl describe` "
        "of one gives the reason.",
        "stack",
    ),
    Panel(
        "The operator's writes",
        {"{{outcome}}": Scope().total(counter("operator_writes"), "outcome")},
        units.RequestsPerSecond,
        needs.OPERATOR,
        "Its load on the API server, which is near 0 while nothing changes. A conflict is tried "
        "again. With lasting errors, statuses fall behind.",
    ),
]

COST = [
    [
        Panel(
            "Own CPU",
            {OWN_LEGEND: f"topk($top, {OWN.total(metrics.CPU, 'node, container')})"},
            units.PercentUnit,
            f"{needs.OS} {SELECTED}",
            "As a share of one CPU, for the busiest of podpmu's containers. Shorter intervals, "
            "more containers and sampling raise it.",
            leads_to="node",
        ),
        Panel(
            "Own memory",
            {OWN_LEGEND: f"topk($top, {OWN.level(metrics.NUMA_MEMORY, 'node, container')})"},
            units.BytesIEC,
            f"{needs.NUMA} {SELECTED}",
            "Anonymous and file memory. BPF maps are not in it, but count towards the pod's limit.",
            leads_to="node",
        ),
    ],
    [
        Panel(
            "CPU in the kernel's hooks",
            {"{{instance}}": f"topk($top, {AGENTS.total(HOOK_TIME, 'instance')})"},
            units.PercentUnit,
            needs.AGENT,
            "As a share of one CPU: what counting adds to the workloads' own switches, by the "
            "agent's estimate. When this and its own CPU reach the budget, the coverage falls.",
        ),
        Panel(
            "Context switches",
            {"{{node}}": f"topk($top, {SCOPE.total(metrics.SWITCHES, 'node')})"},
            units.CountsPerSecond,
            needs.OS,
            "Of the measured containers. Counting adds a little to a switch, and the workloads "
            "pay that, not the agent. So this shows where podpmu costs them most.",
            leads_to="node",
        ),
        Panel(
            "Series",
            {"{{node}}": f"sort_desc(topk($top, count by (node) ({EVERY_SERIES})))"},
            units.Short,
            needs.AGENT,
            "What each node's measurements take up in this data source now. To have fewer, narrow "
            "the policies that ask for large sets.",
            "bars",
            "node",
        ),
    ],
]

MEASURED = {
    "os": metrics.CPU,
    "contention": metrics.THROTTLED,
    "ipc": metrics.CYCLES,
    "cache": metrics.LLC_MISSES,
    "topdown": metrics.SLOTS,
    "cache occupancy": metrics.OCCUPANCY,
    "memory bandwidth": metrics.TRAFFIC,
}

COVERAGE = [
    [
        Panel(
            "Containers measured",
            {
                "reported": f"sum({AGENTS.last(Metric('agent_containers'))})",
                **{name: SCOPE.containers(metric) for name, metric in MEASURED.items()},
            },
            units.Short,
            needs.AGENT,
            "The containers that the agents report, and how many have each kind of data. Where "
            "a line is lower than the policies ask for, their statuses say why.",
        ),
        Panel(
            "Counter coverage by group",
            {"{{group}}": metrics.coverage(SCOPE, "group")},
            units.PercentUnit,
            needs.COVERAGE,
            "The mean share of the time in which a group of events was counted. Below 100% they "
            "take turns, or the agent is over its budget. They are then scaled up, which makes "
            "short bursts less certain.",
        ),
        Panel(
            "Lowest counter coverage",
            {"{{node}}: {{group}}": f"bottomk($top, {metrics.coverage(SCOPE, 'node, group')})"},
            units.PercentUnit,
            needs.COVERAGE,
            "The same, on the nodes where it is worst. Ask for fewer hardware events there. At 0, "
            "another tool holds the counters.",
            leads_to="node",
        ),
    ],
    [
        Panel(
            "Export trouble",
            {
                "failed requests": AGENTS.total(counter("agent_export_failures")),
                "dropped: {{reason}}": AGENTS.total(metrics.DROPPED, "reason"),
            },
            units.CountsPerSecond,
            needs.AGENT,
            "Failed requests are tried again where OTLP allows. A dropped report is gone: the "
            "Collector was away for too long (`backlog`) or `refused` it, or no pod's status "
            "named its container (`unnamed`).",
        ),
        Panel(
            "Samples",
            {
                "kept": SCOPE.total(counter("sampling_samples")),
                "lost": SCOPE.total(counter("sampling_lost")),
            },
            units.CountsPerSecond,
            needs.SAMPLING,
            "Samples that went into profiles, and those that found no room. If any are lost, "
            "lower the frequency.",
        ),
    ],
]

DASHBOARD = board.board(
    "health",
    "Cost and coverage",
    "Whether podpmu works, what it costs, and how much it really measures.",
    [board.node(many=True), board.top()],
    {"State": [STATE], "Cost": COST, "Coverage": COVERAGE},
)
