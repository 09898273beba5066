"""The ways in which podpmu's series are selected, added up and divided."""

from dataclasses import dataclass, replace

CONTAINER = "node, namespace, pod, container"


@dataclass(frozen=True)
class Metric:
    name: str
    suffix: str = ""
    """What Prometheus adds to the name, and Mimir by default does not."""
    matchers: tuple[str, ...] = ()
    part: str = ""
    """A histogram's `_bucket`, `_sum` or `_count`."""

    def where(self, *matchers: str) -> "Metric":
        return replace(self, matchers=self.matchers + matchers)

    def __str__(self) -> str:
        name = f"podpmu_{self.name}"
        if not self.suffix:
            return f"{name}{self.part}{{{', '.join(self.matchers)}}}".removesuffix("{}")
        either = f'__name__=~"{name}({self.suffix})?{self.part}"'
        return f"{{{', '.join((either, *self.matchers))}}}"


def counter(name: str, unit: str = "") -> Metric:
    return Metric(name, f"_{unit}_total" if unit else "_total")


def event(name: str, unit: str = "") -> Metric:
    """Series with a mode are parts of the one without."""
    return counter(f"perf_{name}", unit).where('mode=""')


@dataclass(frozen=True)
class Scope:
    """Which series a query covers, and how far it looks back."""

    matchers: tuple[str, ...] = ()
    window: str = "5m"

    def where(self, *matchers: str) -> "Scope":
        return replace(self, matchers=self.matchers + matchers)

    def _over(self, function: str, metric: Metric) -> str:
        return f"{function}({metric.where(*self.matchers)}[{self.window}])"

    def rate(self, metric: Metric) -> str:
        return self._over("rate", metric)

    def last(self, gauge: Metric) -> str:
        return self._over("last_over_time", gauge)

    def total(self, metric: Metric, by: str = "") -> str:
        return aggregate("sum", by, self.rate(metric))

    def level(self, gauge: Metric, by: str = "") -> str:
        """OTLP marks no series as ended, so after a restart a container has two for a while."""
        place = f"{CONTAINER}, job, cache_domain, numa_node"
        return aggregate("sum", by, aggregate("max", place, self.last(gauge)))

    def containers(self, metric: Metric) -> str:
        """How many have the metric. Two runs of one count once."""
        return f"count({aggregate('group', CONTAINER, self.last(metric))})"

    def beside(self, own: Metric, other: Metric, by: str = "", join: str = "") -> str:
        """The total of `own` over the runs that have `other` too. `join` can add labels."""
        both = f"{self.rate(own)}\n  and on (instance) {self.rate(other)}"
        return aggregate("sum", by, f"({both})\n  {join}" if join else both)

    def ratio(self, above: Metric, below: Metric, by: str = "", join: str = "") -> str:
        """Absent where `below` stood still."""
        top, bottom = self.beside(above, below, by, join), self.beside(below, above, by, join)
        return f"{top}\n/\n({bottom} > 0)"

    def quantile(self, share: float, histogram: Metric, by: str = "") -> str:
        """The comparison drops the NaN of a window without observations."""
        buckets = self.total(replace(histogram, part="_bucket"), f"le, {by}" if by else "le")
        return f"histogram_quantile({share}, {buckets}) > 0"

    def mean(self, histogram: Metric, by: str = "") -> str:
        total, count = (self.total(replace(histogram, part=it), by) for it in ("_sum", "_count"))
        return f"{total}\n/\n({count} > 0)"


def aggregate(function: str, by: str, series: str) -> str:
    return f"{function} by ({by}) ({series})" if by else f"{function}({series})"
