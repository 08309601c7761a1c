"""What rules and dashboards add to `diff`."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import workloads
from benchmarks.measuring import Row, in_turns
from sandbox import processes
from sandbox.api import Object
from sandbox.processes import Command
from scrapeplan.reports.objects import as_documents

WORKLOADS, RULES, DASHBOARDS = 3_000, 5_000, 200
RULES_IN_OBJECT, PANELS = 10, 20
# The change takes the annotation off every hundredth workload.
EVERY = 100

# No two rules or queries have the same text. NAME is the application, which is also its job.
_RULES = (
    'up{job="NAME"} == 0',
    'sum by (job) (rate(NAME_requests_total{job="NAME",code=~"5.."}[5m]))',
    'job:NAME_errors:rate5m / sum by (job) (rate(NAME_requests_total{job="NAME"}[5m])) > 1',
    'histogram_quantile(0.99, sum by (le) (rate(NAME_seconds_bucket{job=~"NAME(-.*)?"}[5m]))) > 1',
    'absent(NAME_info{job="NAME"}) or NAME_queue_length > 100',
)
_QUERY = 'sum by (pod) (rate(NAME_NUMBER_total{job="NAME",pod=~"$pod"}[$__rate_interval]))'


def rows(folder: Path) -> Iterator[Row]:
    base = workloads.applications(WORKLOADS, requests=[workloads.NATIVE])
    head = json.loads(json.dumps(base))
    for each in [e for e in head if e["kind"] == "Deployment"][::EVERY]:
        each["spec"]["template"]["metadata"]["annotations"] = {}
    for side, objects in (("base", base), ("head", head)):
        (folder / side).mkdir()
        (folder / side / "apps.yaml").write_text(as_documents(objects))
        (folder / side / "readers.yaml").write_text(as_documents([*rules(), *_dashboards()]))
    bare: Command = [sys.executable, "-m", "scrapeplan", "diff", "--base=../base", "-fapps.yaml"]
    whole: Command = [*bare, "-freaders.yaml"]
    _require_blindness(whole, folder / "head")
    ours, theirs = in_turns(whole, bare, cwd=folder / "head")
    work = f"`diff`, {WORKLOADS:,} workloads, {RULES:,} rules and {DASHBOARDS} dashboards"
    yield Row(work, "the same without rules and dashboards", ours.seconds, theirs.seconds, 1.5)


def _require_blindness(command: Command, cwd: Path) -> None:
    """Following nothing would be quickest of all."""
    report = json.loads(processes.run([*command, "-o", "json"], os.environ, cwd=cwd))
    found = len(report["rules"]), len(report["dashboards"])
    if found != (RULES // EVERY, DASHBOARDS // EVERY):
        raise SystemExit(f"{found[0]} rules and {found[1]} dashboards were found to go blind")


def rules() -> Iterator[Object]:
    rules = [_rule(f"app{i // len(_RULES)}", i % len(_RULES)) for i in range(RULES)]
    for start in range(0, RULES, RULES_IN_OBJECT):
        group = {"name": "all", "rules": rules[start : start + RULES_IN_OBJECT]}
        metadata = {"name": f"rules-{start}", "namespace": "team-0"}
        identity = {"apiVersion": "monitoring.coreos.com/v1", "kind": "PrometheusRule"}
        yield identity | {"metadata": metadata, "spec": {"groups": [group]}}


def _rule(name: str, number: int) -> Object:
    expression = _RULES[number].replace("NAME", name)
    if number == 1:
        return {"record": f"job:{name}_errors:rate5m", "expr": expression}
    summary = f"{name} has {{{{ $value | humanize }}}} on {{{{ $labels.pod }}}}"
    fields = {"for": "5m", "labels": {"severity": "page"}, "annotations": {"summary": summary}}
    return {"alert": f"{name.title()}Fault{number}", "expr": expression} | fields


def _dashboards() -> Iterator[Object]:
    for name in (f"app{i}" for i in range(DASHBOARDS)):
        panels = [
            {
                "title": f"Panel {number}",
                "type": "timeseries",
                "datasource": {"type": "prometheus", "uid": "$datasource"},
                "gridPos": {"h": 8, "w": 12, "x": 0, "y": 8 * number},
                "targets": [{"expr": _QUERY.replace("NAME", name).replace("NUMBER", str(number))}],
            }
            for number in range(PANELS)
        ]
        metadata = {"name": name, "namespace": "team-0", "labels": {"grafana_dashboard": "1"}}
        data = {f"{name}.json": json.dumps({"title": name, "panels": panels})}
        yield {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
