"""One workload and its pods."""

from dataclasses import replace

from grafana_foundation_sdk.models import units

import board
import metrics
import needs
from panels import Panel
from pods import SUSPECT, Pods, percentiles
from promql import Metric, Scope, counter, event

SCOPE = Scope(('job="$workload"', 'node=~"$node"'), "$window")
PODS = Pods(SCOPE, "node, pod", "{{pod}}", "node")

LATENCY = Metric("memory_load_latency")
REVISION, MODEL = "podpmu_workload_revision", "host_cpu_model_name"
KIND_OF_POD = f"{MODEL}, {REVISION}"
KIND_LEGEND = f"{{{{{MODEL}}}}}: {{{{{REVISION}}}}}"


def with_revision(matcher: str = '!=""') -> str:
    """A run has a second `target_info` once an exported pod label changes, hence the grouping."""
    info = f'last_over_time(target_info{{job="$workload", {REVISION}{matcher}}}[$window])'
    return f"* on (instance) group_left ({KIND_OF_POD}) group by (instance, {KIND_OF_POD}) ({info})"


def slots(*members: str) -> dict[str, str]:
    return {it.replace("_", " "): metrics.share_of_slots(SCOPE, it) for it in members}


def remote_share() -> str:
    """Arm counts only the remote loads, which would make a share of 100%."""
    remote, local = event("numa_remote_accesses"), event("numa_local_accesses")
    far, near = (SCOPE.beside(*it, PODS.by) for it in ((remote, local), (local, remote)))
    return f"{far}\n/\n({far}\n+ {near} > 0)"


def against_baseline() -> str:
    others = metrics.ipc(SCOPE, KIND_OF_POD, with_revision('!="$baseline"'))
    baseline = metrics.ipc(SCOPE, MODEL, with_revision('="$baseline"'))
    return f"({others})\n/ on ({MODEL}) group_left ()\n({baseline} > 0)\n- 1"


def cpus_of_a_pod() -> str:
    pods = f"sum by (pod, {KIND_OF_POD}) ({SCOPE.rate(metrics.CPU)}\n  {with_revision()})"
    return f"avg by ({KIND_OF_POD}) ({pods})"


SCHEDULING = [
    [PODS.cpus(), PODS.waiting(), PODS.throttling()],
    [
        PODS.causes(),
        Panel(
            "Suspects",
            {SUSPECT: SCOPE.total(metrics.WAIT_FOR_SUSPECTS, metrics.SUSPECT)},
            units.Short,
            needs.SUSPECTS,
            "The pods that had the CPU while this workload waited, with the mean number of its "
            "threads that each kept waiting. Its own replicas can be among them.",
            "stack",
        ),
        PODS.delay(),
    ],
]

PIPELINE = [
    [
        PODS.ipc(),
        Panel(
            "Misses per 1,000 instructions",
            {
                legend: metrics.mpki(SCOPE, event(name))
                for legend, name in {
                    "L1 data cache": "l1_dcache_load_misses",
                    "last-level cache": "llc_misses",
                    "branches": "branch_misses",
                    "data TLB": "dtlb_walks",
                    "instruction TLB": "itlb_walks",
                }.items()
            },
            units.Short,
            needs.MISSES,
            "When instructions per cycle fall, look for the line that rose. A miss in the "
            "last-level cache costs far more than the others; huge pages reduce those of the TLBs.",
        ),
    ],
    [
        Panel(
            "Top-down",
            slots("retiring", "bad_speculation", "frontend_bound", "backend_bound"),
            units.PercentUnit,
            needs.TOPDOWN,
            "Where the pipeline's slots go; the four add up to 100%. Retiring is useful work, and "
            "bad speculation is thrown away. Frontend bound waits for instructions, and backend "
            "bound for data or an execution unit. Start with the largest of the last three.",
            "stack",
        ),
        Panel(
            "Top-down in detail",
            slots("heavy_operations", "branch_mispredicts", "fetch_latency", "memory_bound"),
            units.PercentUnit,
            needs.TOPDOWN_DETAIL,
            "A part of each of the four, in the same order, as a share of all slots. Backend "
            "bound that is not memory bound waits for execution units.",
        ),
    ],
]

MEMORY = [
    [PODS.llc_misses(), PODS.occupancy(), PODS.traffic()],
    [
        PODS.each(
            "Loads from remote memory",
            remote_share(),
            units.PercentUnit,
            needs.NUMA_ACCESSES,
            "Of the loads that went to memory, the share that another NUMA node served. These "
            "are slower. The kubelet's topology manager can keep a pod on one node.",
        ),
        PODS.numa_memory(),
        Panel(
            "CPUs by NUMA node",
            {
                "NUMA node {{numa_node}}": SCOPE.total(
                    counter("numa_cpu_time", "seconds"), "numa_node"
                )
            },
            units.Short,
            needs.NUMA,
            "Where the pods run. Choose one node, and compare this with where their memory is.",
            "stack",
        ),
    ],
    [
        Panel(
            "Load latency, in cycles",
            percentiles(SCOPE, LATENCY),
            units.Short,
            needs.LOAD_LATENCY,
            "Of the sampled loads, which are only those above the policy's threshold. A rise with "
            "the same sources points to a socket whose memory is busy.",
        ),
        Panel(
            "Mean load latency by source, in cycles",
            {"{{source}}": SCOPE.mean(LATENCY, "source")},
            units.Short,
            needs.LOAD_LATENCY,
            "What a slow load costs, by where it was served. Compare remote with local memory.",
        ),
        Panel(
            "Sampled loads by source",
            {"{{source}}": SCOPE.total(replace(LATENCY, part="_count"), "source")},
            units.CountsPerSecond,
            needs.LOAD_LATENCY,
            "Where the slow loads were served. Read the shares: the numbers depend on the "
            "policy's period and the CPU's vendor.",
            "stack",
        ),
    ],
]

CANARY = [
    [
        Panel(
            "Instructions per cycle by revision",
            {KIND_LEGEND: metrics.ipc(SCOPE, KIND_OF_POD, with_revision())},
            units.Short,
            needs.IPC,
            "One line for each CPU model and revision. Compare revisions only within a model, "
            "since the hardware changes this more than most releases do.",
        ),
        Panel(
            "Instructions per cycle against the baseline",
            {KIND_LEGEND: against_baseline()},
            units.PercentUnit,
            f"two revisions that run on one CPU model at once, {needs.IPC}",
            "Set Baseline revision to the last release. Each other revision is compared with it "
            "on the same CPU model, and below 0 is worse.",
        ),
    ],
    [
        Panel(
            "Last-level cache misses per 1,000 instructions by revision",
            {KIND_LEGEND: metrics.mpki(SCOPE, metrics.LLC_MISSES, KIND_OF_POD, with_revision())},
            units.Short,
            needs.CACHE,
            "A canary that is above the last release on the same CPU model has a larger working "
            "set, or worse locality.",
        ),
        Panel(
            "CPUs per pod by revision",
            {KIND_LEGEND: cpus_of_a_pod()},
            units.Short,
            f"{needs.OS}, and a workload with revisions, such as a Deployment",
            "The mean over each revision's pods. If they get equal traffic, this is what a "
            "request costs, and it takes no PMU.",
        ),
    ],
]

DASHBOARD = board.board(
    "workload",
    "Workload",
    "What limits one workload's pods, and how its revisions compare.",
    [
        board.namespace(many=False),
        board.workload(many=False),
        board.node(many=True),
        board.label("baseline", "Baseline revision", REVISION, 'job="$workload"', many=False),
        board.window(),
    ],
    {
        "Getting a CPU": SCHEDULING,
        "On the CPU": PIPELINE,
        "Cache and memory": MEMORY,
        "Canary": CANARY,
    },
)
