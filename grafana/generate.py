"""generate.py CHART: writes the dashboards and the rules into the chart's folder."""

import json
import sys
from pathlib import Path

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

import cluster
import health
import node
import rules
import workload


def as_block(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


def as_json(dashboard: Dashboard) -> str:
    return json.dumps(dashboard, cls=JSONEncoder, indent=2, sort_keys=True) + "\n"


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def main(chart: Path) -> None:
    register_default_plugins()
    for dashboard in (cluster.DASHBOARD, workload.DASHBOARD, node.DASHBOARD, health.DASHBOARD):
        text = as_json(dashboard)
        # Reading drops whatever Grafana's schema does not have for a panel or a query of that type.
        if as_json(Dashboard.from_json(json.loads(text))) != text:
            sys.exit(f"{dashboard.uid} does not follow Grafana's schema")
        write(chart / "dashboards" / f"{dashboard.uid}.json", text)
    yaml.SafeDumper.add_representer(str, as_block)
    text = yaml.safe_dump({"groups": rules.GROUPS}, sort_keys=False, width=1000)
    write(
        chart / "rules" / "podpmu.yaml", f"# Generated from grafana/rules.py. Do not edit.\n{text}"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
