"""The three kinds of panel, built with Grafana's Foundation SDK."""

import re
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Literal

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    timeseries,
)
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import QueryEditorMode

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")

Kind = Literal["lines", "stack", "bars", "number"]
Destination = Literal["workload", "node"]
Drawing = timeseries.Panel | stat.Panel | bargauge.Panel


@dataclass(frozen=True)
class Panel:
    title: str
    queries: dict[str, str]
    """By legend."""
    unit: str
    needs: str
    reading: str
    kind: Kind = "lines"
    leads_to: Destination | None = None

    def build(self, number: int, width: int) -> Drawing:
        built = self._drawing().id(number).title(self.title).unit(self.unit).datasource(SOURCE)
        built.span(width).height(4 if self.kind == "number" else 8)
        built.description(f"{self.reading}\n\nNeeds {self.needs}.")
        built.no_value(f"Needs {self.needs}")
        for letter, (legend, query) in zip(ascii_uppercase, self.queries.items(), strict=False):
            target = prometheus.Dataquery().expr(query).legend_format(legend).ref_id(letter)
            target.datasource(SOURCE).editor_mode(QueryEditorMode.CODE)
            built.with_target(
                target.range() if self.kind in ("lines", "stack") else target.instant()
            )
        return built.data_links([_link(self.leads_to)]) if self.leads_to else built

    def _drawing(self) -> Drawing:
        if self.kind in ("lines", "stack"):
            return _graph(stacked=self.kind == "stack")
        last = common.ReduceDataOptions().calcs(["lastNotNull"])
        plain = dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("blue")
        if self.kind == "number":
            number = stat.Panel().graph_mode(options.BigValueGraphMode.NONE)
            return number.reduce_options(last).color_scheme(plain)
        bars = bargauge.Panel().orientation(options.VizOrientation.HORIZONTAL).min(0)
        bars.display_mode(options.BarGaugeDisplayMode.BASIC).reduce_options(last).color_scheme(
            plain
        )
        (legend,) = self.queries
        # Without a display name, a lone bar has no label.
        return bars.display_name(re.sub(r"{{(\w+)}}", r"${__field.labels.\1}", legend))


def _graph(stacked: bool) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM)
    tooltip = common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI)
    graph = timeseries.Panel().legend(legend.display_mode(options.LegendDisplayMode.LIST))
    graph.tooltip(tooltip.sort(options.SortOrder.DESCENDING)).axis_soft_min(0)
    if stacked:
        graph.stacking(common.StackingConfig().mode(options.StackingMode.NORMAL)).fill_opacity(50)
    return graph


def _link(target: Destination) -> dashboard.DashboardLink:
    labels = {"node": "node"} if target == "node" else {"namespace": "namespace", "workload": "job"}
    choices = [f"var-{name}=${{__field.labels.{label}}}" for name, label in labels.items()]
    arguments = "&".join([*choices, "${datasource:queryparam}", "${__url_time_range}"])
    return dashboard.DashboardLink(f"Open this {target}").url(f"/d/podpmu-{target}?{arguments}")
