"""The overview: which workloads suffer, which take the most, and on which nodes."""

from grafana_foundation_sdk.models import units

import board
import metrics
import needs
from metrics import WORKLOAD
from panels import Panel
from pods import SUSPECT
from promql import Scope

NODES = Scope(('node=~"$node"',), "$window")
SCOPE = NODES.where('namespace=~"$namespace"', 'job=~"$workload"')


def number(title: str, query: str, unit: str, need: str, reading: str) -> Panel:
    return Panel(title, {title: query}, unit, need, reading, "number")


def ranked(query: str) -> str:
    return f"sort_desc(topk($top, {query}))"


def workloads(title: str, query: str, unit: str, need: str, reading: str) -> Panel:
    return Panel(title, {"{{job}}": ranked(query)}, unit, need, reading, "bars", "workload")


TOTALS = [
    number(
        "Containers",
        SCOPE.containers(metrics.CPU),
        units.Short,
        needs.OS,
        "The containers whose CPU time was reported within the window.",
    ),
    number(
        "CPUs in use",
        SCOPE.total(metrics.CPU),
        units.Short,
        needs.OS,
        "Their seconds on a CPU in each second.",
    ),
    number(
        "Waiting for others",
        metrics.waiting(SCOPE),
        units.PercentUnit,
        needs.CONTENTION_AND_OS,
        "Their time spent runnable while another pod or the system had the CPU, relative to "
        "their time on a CPU. It rises as nodes are packed more tightly.",
    ),
    number(
        "Instructions per cycle",
        metrics.ipc(SCOPE),
        units.Short,
        needs.IPC,
        "Over all of them, so the busiest count most. It changes with the mix of workloads.",
    ),
]

SLOWED = [
    [
        workloads(
            "Waiting most for others",
            metrics.waiting(SCOPE, WORKLOAD),
            units.PercentUnit,
            needs.CONTENTION_AND_OS,
            "Time spent runnable while another pod or the system had the CPU, relative to time "
            "on a CPU. At 100% a workload waits as long as it runs. Open one to see for whom.",
        ),
        workloads(
            "Throttled most",
            metrics.throttling(SCOPE, WORKLOAD),
            units.PercentUnit,
            needs.CONTENTION_AND_OS,
            "Time held back by the workload's own CPU limits, relative to its time on a CPU. "
            "No neighbour causes this.",
        ),
    ],
    [
        workloads(
            "Missing the last-level cache most",
            metrics.mpki(SCOPE, metrics.LLC_MISSES, WORKLOAD),
            units.Short,
            needs.CACHE,
            "Misses per 1,000 instructions. These workloads depend most on the memory's speed.",
        ),
        workloads(
            "Most bound by the back end",
            metrics.share_of_slots(SCOPE, "backend_bound", WORKLOAD),
            units.PercentUnit,
            needs.TOPDOWN,
            "The share of pipeline slots that waited for data or an execution unit. More CPU "
            "time helps these less than better locality does.",
        ),
    ],
]

TAKING = [
    [
        Panel(
            "Suspects",
            {SUSPECT: ranked(SCOPE.total(metrics.WAIT_FOR_SUSPECTS, metrics.SUSPECT))},
            units.Short,
            needs.SUSPECTS,
            "The pods, of any namespace, that had the CPU while the chosen workloads waited. The "
            "value is the mean number of threads that each kept waiting.",
            "bars",
        ),
        workloads(
            "Using most CPUs",
            SCOPE.total(metrics.CPU, WORKLOAD),
            units.Short,
            needs.OS,
            "Seconds on a CPU in each second, over all of a workload's pods.",
        ),
    ],
    [
        workloads(
            "Holding most cache",
            SCOPE.level(metrics.OCCUPANCY, WORKLOAD),
            units.BytesIEC,
            needs.OCCUPANCY,
            "The last-level cache that all of a workload's pods fill. Their neighbours lose it.",
        ),
        workloads(
            "Using most memory bandwidth",
            SCOPE.total(metrics.TRAFFIC, WORKLOAD),
            units.BytesPerSecondSI,
            needs.BANDWIDTH,
            "Traffic between the last-level cache and memory, over all of a workload's pods.",
        ),
    ],
]

BUSIEST = [
    Panel(
        "Nodes with most waiting",
        {"{{node}}": f"topk($top, {metrics.waiting(SCOPE, 'node')})"},
        units.PercentUnit,
        needs.CONTENTION_AND_OS,
        "The chosen workloads' wait for others, relative to their time on a CPU. A node far "
        "above the others is overpacked, or has a noisy pod. Open it to see which.",
        leads_to="node",
    ),
    Panel(
        "Sockets nearest their peak bandwidth",
        {"{{node}} socket {{socket}}": f"topk($top, {metrics.utilization(NODES)})"},
        units.PercentUnit,
        needs.SOCKET_PEAK,
        "All of a socket's memory traffic, whichever workloads are chosen, as a share of its "
        "peak. Every load on the socket gets slower well before 100%.",
        leads_to="node",
    ),
]

DASHBOARD = board.board(
    "cluster",
    "Cluster",
    "Which workloads are slowed, which take the most, and on which nodes.",
    [
        board.namespace(many=True),
        board.workload(many=True),
        board.node(many=True),
        board.window(),
        board.top(),
    ],
    {"Now": [TOTALS], "Who is slowed": SLOWED, "Who takes most": TAKING, "Nodes": [BUSIEST]},
)
