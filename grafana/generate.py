"""generate.py CHART: writes the dashboards and the rules into the chart's folder."""

import json
import sys
from pathlib import Path

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

import cluster
import health
import node
import rules
import workload


def as_block(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def main(chart: Path) -> None:
    for dashboard in (cluster.DASHBOARD, workload.DASHBOARD, node.DASHBOARD, health.DASHBOARD):
        text = json.dumps(dashboard, cls=JSONEncoder, indent=2, sort_keys=True)
        write(chart / "dashboards" / f"{dashboard.uid}.json", text + "\n")
    yaml.SafeDumper.add_representer(str, as_block)
    text = yaml.safe_dump({"groups": rules.GROUPS}, sort_keys=False, width=1000)
    write(
        chart / "rules" / "podpmu.yaml", f"# Generated from grafana/rules.py. Do not edit.\n{text}"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
