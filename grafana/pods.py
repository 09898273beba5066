"""The panels that show a group of pods, be it a workload's or a node's."""

from dataclasses import dataclass

from grafana_foundation_sdk.models import units

import metrics
import needs
from panels import Destination, Kind, Panel
from promql import Metric, Scope

SUSPECT = "{{suspect_k8s_namespace_name}}/{{suspect_k8s_pod_name}}"


def percentiles(scope: Scope, histogram: Metric) -> dict[str, str]:
    return {f"p{it}": scope.quantile(it / 100, histogram) for it in (50, 90, 99)}


@dataclass(frozen=True)
class Pods:
    scope: Scope
    by: str
    """A pod's names, and the labels that a link from it needs."""
    legend: str
    leads_to: Destination

    def each(
        self, title: str, query: str, unit: str, need: str, reading: str, kind: Kind = "lines"
    ) -> Panel:
        return Panel(title, {self.legend: query}, unit, need, reading, kind, self.leads_to)

    def cpus(self) -> Panel:
        return self.each(
            "CPUs in use",
            self.scope.total(metrics.CPU, self.by),
            units.Short,
            needs.OS,
            "Seconds on a CPU in each second, by pod. 1 is one CPU, busy all the time.",
            "stack",
        )

    def waiting(self) -> Panel:
        return self.each(
            "Waiting for others",
            metrics.waiting(self.scope, self.by),
            units.PercentUnit,
            needs.CONTENTION_AND_OS,
            "Time spent runnable while another pod or the system had the CPU, relative to the "
            "pod's time on a CPU. At 100% it waits as long as it runs. Raise its CPU request, or "
            "move the suspects.",
        )

    def throttling(self) -> Panel:
        return self.each(
            "Throttled by its own limit",
            metrics.throttling(self.scope, self.by),
            units.PercentUnit,
            needs.CONTENTION_AND_OS,
            "Time that the pod's own CPU limit held its threads back, relative to its time on a "
            "CPU. No neighbour causes this: raise the limit, or run fewer threads.",
        )

    def causes(self) -> Panel:
        return Panel(
            "Wait by cause",
            {"{{by}}": self.scope.total(metrics.WAIT, "by")},
            units.Short,
            needs.CONTENTION,
            "The mean number of threads that wait for a CPU, by who had it: `pod` is a named "
            "neighbour, `rest` other neighbours, `self` the waiting pod's own threads, and "
            "`system` all that is outside pods.",
            "stack",
        )

    def delay(self) -> Panel:
        return Panel(
            "Run-queue delay",
            percentiles(self.scope, metrics.DELAY),
            units.Seconds,
            needs.CONTENTION,
            "How long a runnable thread waits before it gets a CPU, without throttling. A request "
            "pays this at each wake-up, so compare p99 with its latency budget.",
        )

    def ipc(self) -> Panel:
        return self.each(
            "Instructions per cycle",
            metrics.ipc(self.scope, self.by),
            units.Short,
            needs.IPC,
            "Higher is better, for the same code on the same CPU model. A fall with no new "
            "revision points to a neighbour on the same core, cache or memory.",
        )

    def llc_misses(self) -> Panel:
        return self.each(
            "Last-level cache misses per 1,000 instructions",
            metrics.mpki(self.scope, metrics.LLC_MISSES, self.by),
            units.Short,
            needs.CACHE,
            "Each miss goes to memory. If this rises while the pod's share of the cache falls, "
            "a neighbour is the suspect.",
        )

    def occupancy(self) -> Panel:
        return self.each(
            "Last-level cache held",
            self.scope.level(metrics.OCCUPANCY, self.by),
            units.BytesIEC,
            needs.OCCUPANCY,
            "The cache that each pod fills, over all cache domains. What one pod gains, its "
            "neighbours lose.",
            "stack",
        )

    def traffic(self) -> Panel:
        return self.each(
            "Memory bandwidth",
            self.scope.total(metrics.TRAFFIC, self.by),
            units.BytesPerSecondSI,
            needs.BANDWIDTH,
            "Each pod's traffic between the last-level cache and memory. It slows others once "
            "the socket nears its peak.",
            "stack",
        )

    def numa_memory(self) -> Panel:
        return Panel(
            "Memory by NUMA node",
            {"NUMA node {{numa_node}}": self.scope.level(metrics.NUMA_MEMORY, "numa_node")},
            units.BytesIEC,
            needs.NUMA,
            "Where the pods' anonymous and file memory is. It should be where they run.",
            "stack",
        )
