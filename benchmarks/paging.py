"""What following alerts to their receivers adds to `diff`, beside a commit that did not."""

import copy
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import yaml

from benchmarks import alerting, workloads
from benchmarks.measuring import Row, in_turns
from sandbox import processes
from sandbox.api import Object
from sandbox.processes import Command
from scrapeplan.reports.objects import as_documents

# The last commit whose `diff` stopped at the rule.
EARLIER = "a150b50"
CHECKOUT = Path(__file__).parents[1]
ROUTES, ROUNDS = 500, 5
# Each application has five rules, of which four are alerts.
APPLICATIONS = alerting.RULES // 5
_OPERATOR = "monitoring.coreos.com/v1"


def rows(folder: Path) -> Iterator[Row]:
    archive = folder / "earlier.tar"
    processes.run(
        ["git", "archive", f"-o{archive}", EARLIER, "components"], os.environ, cwd=CHECKOUT
    )
    processes.run(["tar", "-xf", archive], os.environ, cwd=folder)
    ours, theirs = _diff_of(CHECKOUT), _diff_of(folder)
    base = [*workloads.applications(APPLICATIONS, requests=[workloads.NATIVE]), *_monitoring()]
    base += alerting.rules()
    _write(folder / "base", base)
    for number, (edited, (edit, expected)) in enumerate(_EDITS.items()):
        head = folder / f"head-{number}"
        objects = copy.deepcopy(base)
        edit(objects)
        _write(head, objects)
        # These runs also leave each side's bytecode, which neither should be timed without.
        processes.run(theirs, os.environ, cwd=head)
        report = json.loads(processes.run([*ours, "-o", "json"], os.environ, cwd=head))
        if (found := (len(report["rules"]), len(report["unknown"]))) != expected:
            raise SystemExit(f"{found[0]} rules go blind and {found[1]} edits are unknown")
        now, earlier = in_turns(ours, theirs, rounds=ROUNDS, cwd=head)
        work = f"`diff`, {alerting.RULES:,} rules and {ROUTES} routes, an edit of {edited}"
        yield Row(work, f"commit {EARLIER}", now.seconds, earlier.seconds, 1.2)


def _diff_of(checkout: Path) -> Command:
    package = f"PYTHONPATH={checkout / 'components'}"
    return ["env", package, sys.executable, "-m", "scrapeplan", "diff", "--base=../base", "-f."]


def _write(folder: Path, objects: list[Object]) -> None:
    folder.mkdir()
    (folder / "all.yaml").write_text(as_documents(objects))


def _monitoring() -> Iterator[Object]:
    """Yields a Prometheus, and an Alertmanager with a route and a receiver for every two jobs."""
    metadata = {"name": "main", "namespace": "monitoring"}
    kinds = ("serviceMonitor", "rule")
    spec: Object = {f"{kind}{of}Selector": {} for kind in kinds for of in ("", "Namespace")}
    spec["alerting"] = {"alertmanagers": [{"name": "alertmanager-operated", "port": "web"}]}
    yield {"apiVersion": _OPERATOR, "kind": "Prometheus", "metadata": metadata, "spec": spec}
    yield {"apiVersion": _OPERATOR, "kind": "Alertmanager", "metadata": metadata, "spec": {}}
    routes = [
        {"receiver": f"team-{i}", "matchers": [f"job=~app{2 * i}|app{2 * i + 1}", "severity=page"]}
        for i in range(ROUTES)
    ]
    receivers = [
        {"name": f"team-{i}", "webhook_configs": [{"url": f"https://pager.example.com/{i}"}]}
        for i in range(ROUTES)
    ]
    root = {"receiver": "null", "routes": routes}
    file = yaml.safe_dump({"route": root, "receivers": [{"name": "null"}, *receivers]})
    named = metadata | {"name": "alertmanager-main"}
    data = {"alertmanager.yaml": file}
    yield {"apiVersion": "v1", "kind": "Secret", "metadata": named, "stringData": data}


def _first(objects: list[Object], kind: str) -> Object:
    return next(body for body in objects if body["kind"] == kind)


def _edit_a_route(objects: list[Object]) -> None:
    data = _first(objects, "Secret")["stringData"]
    data["alertmanager.yaml"] = data["alertmanager.yaml"].replace("app500|app501", "app500")


def _edit_a_label(objects: list[Object]) -> None:
    _first(objects, "PrometheusRule")["spec"]["groups"][0]["rules"][0]["labels"] = {
        "severity": "p1"
    }


def _edit_a_port(objects: list[Object]) -> None:
    template = _first(objects, "Deployment")["spec"]["template"]
    template.update(json.loads(json.dumps(template).replace("9102", "9103")))


# Each edit, with the number of alerts that it leaves blind, and of unknowns. A thousand alerts
# have a `job` that only their samples know, so the edit of the route may silence those too.
_EDITS: dict[str, tuple[Callable[[list[Object]], None], tuple[int, int]]] = {
    "a route": (_edit_a_route, (3, 1)),
    "a rule's label": (_edit_a_label, (1, 0)),
    "a scraped port": (_edit_a_port, (0, 0)),
}
