"""One node, and the pods that share it."""

from grafana_foundation_sdk.models import units

import board
import metrics
import needs
from panels import Panel
from pods import SUSPECT, Pods
from promql import Scope, counter

SCOPE = Scope(('node="$node"',), "$window")
POD = "{{namespace}}/{{pod}}"
PODS = Pods(SCOPE, f"job, {metrics.POD}", POD, "workload")

PAIRS = SCOPE.total(metrics.WAIT_FOR_SUSPECTS, f"{PODS.by}, {metrics.SUSPECT}")
SOCKET_TRAFFIC = counter("uncore_memory_traffic", "bytes")
ESTIMATE = counter("memory_estimated_traffic", "bytes")

SCHEDULING = [
    [PODS.cpus(), PODS.waiting(), PODS.throttling()],
    [
        PODS.causes(),
        Panel(
            "Who waits for whom",
            {f"{POD} for {SUSPECT}": f"topk($top, {PAIRS})"},
            units.Short,
            needs.SUSPECTS,
            "The mean number of a pod's threads that wait while a neighbour has the CPU. Two busy "
            "pods on one CPU wait for each other, so ask which of them needs to be prompt.",
            leads_to="workload",
        ),
        PODS.delay(),
    ],
]

SHARING = [
    [PODS.ipc(), PODS.llc_misses()],
    [PODS.occupancy(), PODS.traffic(), PODS.numa_memory()],
]

SOCKETS = [
    [
        Panel(
            "Memory traffic",
            {"socket {{socket}} {{direction}}": SCOPE.total(SOCKET_TRAFFIC, "socket, direction")},
            units.BytesPerSecondSI,
            needs.SOCKET_MEMORY,
            "All that the memory controllers read and write, for pods, the kernel and devices. "
            "Uneven sockets mean that memory is placed unevenly.",
            "stack",
        ),
        Panel(
            "Share of peak bandwidth",
            {"socket {{socket}}": metrics.utilization(SCOPE)},
            units.PercentUnit,
            needs.SOCKET_PEAK,
            "That traffic against the socket's peak. Every load gets slower well before 100%.",
        ),
        Panel(
            "Estimated traffic by pod",
            {
                f"socket {{{{socket}}}}: {POD}": SCOPE.total(
                    ESTIMATE.where('basis!="rest"'), f"socket, {metrics.POD}"
                ),
                "socket {{socket}}: the rest": SCOPE.total(
                    ESTIMATE.where('basis="rest"'), "socket"
                ),
            },
            units.BytesPerSecondSI,
            needs.SOCKET_MEMORY,
            "Each socket's traffic, shared out by RDT's figures or else by cache misses. It is an "
            "estimate. The rest is devices, the kernel, and pods that no policy selects.",
            "stack",
        ),
    ],
    [
        Panel(
            "Traffic between sockets",
            {
                "from socket {{socket}}": SCOPE.total(
                    counter("uncore_interconnect_traffic", "bytes"), "socket"
                )
            },
            units.BytesPerSecondSI,
            needs.INTERCONNECT,
            "Data that each socket sends to the others. It rises when pods run on one socket and "
            "have their memory on another.",
        ),
        Panel(
            "Power",
            {
                "socket {{socket}} {{part}}": SCOPE.total(
                    counter("uncore_energy", "joules"), "socket, part"
                )
            },
            units.Watt,
            needs.POWER,
            "What each package and its DRAM draw. A package that stays at its limit lowers the "
            "clock for every pod on it.",
            "stack",
        ),
    ],
]

DASHBOARD = board.board(
    "node",
    "Node",
    "What the pods of one node do to each other.",
    [board.node(many=False), board.window(), board.top()],
    {"Sharing the CPUs": SCHEDULING, "Sharing cache and memory": SHARING, "Sockets": SOCKETS},
)
