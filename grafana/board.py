"""What the dashboards share: their variables, their links to each other, and their grid."""

from itertools import count

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model

from panels import SOURCE, Panel

Variable = dashboard.QueryVariable | dashboard.CustomVariable
Lines = list[list[Panel]]

# Grafana does not escape a double quote in a value, and a pod may call its owner anything.
PLAIN = "[A-Za-z0-9._/-]+"
CONTAINERS = 'podpmu_workload_kind!=""'


def label(name: str, title: str, source: str, *matchers: str, many: bool) -> Variable:
    """Offers a label of `target_info`. Match it with `=~` if `many`, and otherwise with `=`."""
    selector = ", ".join([*matchers, f'{source}=~"{PLAIN}"'])
    variable = dashboard.QueryVariable(name).label(title).datasource(SOURCE)
    variable.query(f"label_values(target_info{{{selector}}}, {source})").allow_custom_value(False)
    variable.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
    variable.sort(model.VariableSort.ALPHABETICAL_ASC)
    if many:
        variable.multi(True).include_all(True).all_value(".+")
        variable.current(model.VariableOption(text="All", value="$__all"))
    return variable


def namespace(many: bool) -> Variable:
    return label("namespace", "Namespace", "k8s_namespace_name", CONTAINERS, many=many)


def workload(many: bool) -> Variable:
    within = f'k8s_namespace_name{"=~" if many else "="}"$namespace"'
    return label("workload", "Workload", "job", CONTAINERS, within, many=many)


def node(many: bool) -> Variable:
    return label("node", "Node", "instance", 'job="podpmu-agent"', many=many)


def _choice(name: str, title: str, values: list[str], default: str, about: str) -> Variable:
    choices = [model.VariableOption(it == default, it, it) for it in values]
    variable = dashboard.CustomVariable(name).label(title).description(about)
    variable.values(",".join(values)).options(choices).allow_custom_value(False)
    return variable.current(choices[values.index(default)])


def window() -> Variable:
    """`$__rate_interval` follows the data source's scrape interval, and not a policy's."""
    about = "The span of each rate. It must hold two reports: twice the policy's interval or more."
    return _choice("window", "Window", ["20s", "1m", "2m", "5m", "15m", "1h"], "5m", about)


def top() -> Variable:
    return _choice("top", "Top", ["1", "5", "10", "20"], "10", "How many a ranking shows.")


def board(
    name: str, title: str, about: str, variables: list[Variable], rows: dict[str, Lines]
) -> model.Dashboard:
    built = dashboard.Dashboard(f"podpmu / {title}").uid(f"podpmu-{name}").description(about)
    built.tags(["podpmu"]).time("now-1h", "now").refresh("1m")
    built.tooltip(model.DashboardCursorSync.CROSSHAIR)
    others = dashboard.DashboardLink("podpmu").type(model.DashboardLinkType.DASHBOARDS)
    built.link(others.tags(["podpmu"]).include_vars(True).keep_time(True))
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    built.variables([source, *variables])
    numbers = count(1)
    for heading, lines in rows.items():
        built.with_row(dashboard.Row(heading).id(next(numbers)))
        for line in lines:
            for panel in line:
                built.with_panel(panel.build(next(numbers), 24 // len(line)))
    return built.build()
