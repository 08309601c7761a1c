"""The commands that read files, on an export of a cluster, and how they grow.

These rows give processor time, which depends least on what else the machine does.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import workloads
from benchmarks.exports import exported
from benchmarks.measuring import Cost, Row, in_turns
from sandbox.api import Object
from sandbox.processes import Command

WORKLOADS = 3_000
_LOADS = "import json, sys; json.loads(open(sys.argv[1]).read())"
_SCRAPEPLAN = (sys.executable, "-m", "scrapeplan")
_OPERATOR = "monitoring.coreos.com/v1"


def rows(folder: Path) -> Iterator[Row]:
    yield from _export(folder)
    yield from _one_prober(folder)
    yield from _policies(folder)
    yield from _too_large(folder)


def _export(folder: Path) -> Iterator[Row]:
    applications = exported(workloads.applications(WORKLOADS))
    base = [*applications, _server("main")]
    head = [_with_another_path(each) for each in base]
    lists = _as_list(folder / "base.json", base), _as_list(folder / "head.json", head)
    documents = _in_a_row(folder / "old.json", base), _in_a_row(folder / "new.json", head)
    servers = _as_list(folder / "ten.json", [*applications, *map(_server, "abcdefghij")])
    _require(["targets", "-f", lists[1]], f"app{WORKLOADS - 1}")
    _require(_diff(*lists), "Targets -2 +2 ~0")

    loads, check, ten, diff, apart = in_turns(
        [sys.executable, "-c", _LOADS, lists[1]],
        [*_SCRAPEPLAN, "check", "-f", lists[1]],
        [*_SCRAPEPLAN, "check", "-f", servers],
        [*_SCRAPEPLAN, *_diff(*lists)],
        [*_SCRAPEPLAN, *_diff(*documents)],
        rounds=9,
    )
    work = f"`check`, {WORKLOADS:,} workloads in {lists[1].stat().st_size / 1e6:.0f} MB of JSON"
    yield _time(work, "`json.loads`", check, loads, 2.5)
    yield Row(work, "400 MB", check.peak_megabytes, 400, 1, "MB")
    yield _time("`diff` of one change", "`check`", diff, check, 1.5)
    yield Row("`diff` of one change", "600 MB", diff.peak_megabytes, 600, 1, "MB")
    memory = diff.peak_megabytes, apart.peak_megabytes
    yield Row("`diff` on one List", "separate documents", *memory, 2, "MB")
    yield _time("`check` with ten servers", "one", ten, check, 1.5)


def _one_prober(folder: Path) -> Iterator[Row]:
    """Every host changes, so each endpoint of one side may pair with any of the other."""
    commands: list[Command] = []
    for count in (1_000, 250):
        old, new = (
            _in_a_row(folder / f"{domain}-{count}.json", _probed(count, domain))
            for domain in ("old", "new")
        )
        _require(_diff(old, new), f"Targets -{2 * count} +{2 * count}")
        commands.append([*_SCRAPEPLAN, *_diff(old, new)])
    many, few = in_turns(*commands)
    yield _time("`diff`, 1,000 endpoints behind one prober", "250", many, few, 4)


def _policies(folder: Path) -> Iterator[Row]:
    """Each policy selects every pod of the namespace, which Prometheus is in too."""
    commands: list[Command] = []
    for count in (WORKLOADS, WORKLOADS // 10):
        objects = exported(workloads.applications(count, count))
        objects += [_server("main", "team-0"), *map(_policy, range(count))]
        file = _as_list(folder / f"policies-{count}.json", objects)
        _require(["check", "-f", file], "no egress rule of networkpolicy/team-0/app0")
        commands.append([*_SCRAPEPLAN, "check", "-f", file])
    many, few = in_turns(*commands, exit_code=1)
    work = f"`check`, {WORKLOADS:,} NetworkPolicies and workloads in one namespace"
    yield _time(work, "a tenth", many, few, 12)
    yield Row(work, "a tenth", many.peak_megabytes, few.peak_megabytes, 12, "MB")


def _too_large(folder: Path) -> Iterator[Row]:
    doubling = {"sourceLabels": ["job"], "targetLabel": "job", "replacement": "$1$1"}
    aliased = f"[{{port: 1, relabelings: &r [&a {json.dumps(doubling)}{', *a' * 400}]}}"
    requests = {
        "doubles a label 28 times": json.dumps([{"port": 9102, "relabelings": [doubling] * 28}]),
        "has 120,000 relabelings": aliased + ", {port: 2, relabelings: *r}" * 299 + "]",
        "has 1,000 ports": json.dumps([{"port": each + 1} for each in range(1_000)]),
    }
    for what, request in requests.items():
        large = workloads.application("large", "team-0", {"scrapeplan/endpoints": request})
        file = _in_a_row(folder / "large.json", [*workloads.applications(1), *large])
        _require(["check", "-f", file], "too-large")
        (cost,) = in_turns([*_SCRAPEPLAN, "check", "-f", file], exit_code=1)
        yield Row(f"`check`, a request that {what}", "1 s", cost.processor_seconds, 1, 1)
        yield Row(f"`check`, a request that {what}", "200 MB", cost.peak_megabytes, 200, 1, "MB")


def _time(work: str, peer: str, ours: Cost, theirs: Cost, goal: float) -> Row:
    return Row(work, peer, ours.processor_seconds, theirs.processor_seconds, goal)


def _diff(base: Path, head: Path) -> Command:
    return ["diff", "-f", head, "--base", base]


def _require(arguments: Command, words: str) -> None:
    """Finding nothing would be quickest of all."""
    command, wide = [*_SCRAPEPLAN, *arguments], {**os.environ, "COLUMNS": "999"}
    printed = subprocess.run(command, env=wide, capture_output=True, text=True).stdout
    if words not in printed:
        raise SystemExit(f"{arguments} does not say {words!r}:\n{printed[:2000]}")


def _with_another_path(body: Object) -> Object:
    """Returns the object, with a new metrics path if it is of the second application."""
    if not body["metadata"]["name"].startswith("app1-") and body["metadata"]["name"] != "app1":
        return body
    old = '"prometheus.io/scrape": "true"'
    changed: Object = json.loads(
        json.dumps(body).replace(old, f'{old}, "prometheus.io/path": "/m"')
    )
    return changed


def _server(name: str, namespace: str = "monitoring") -> Object:
    spec: Object = {"serviceMonitorSelector": {}, "serviceMonitorNamespaceSelector": {}}
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": _OPERATOR, "kind": "Prometheus", "metadata": metadata, "spec": spec}


def _probed(count: int, domain: str) -> list[Object]:
    """Returns a blackbox exporter, and a monitor with an endpoint for each host that it probes."""
    endpoints = [
        {"port": "web", "path": "/probe", "params": {"target": [f"host{i}.{domain}.example"]}}
        for i in range(count)
    ]
    spec = {"selector": {"matchLabels": {"app": "blackbox"}}, "endpoints": endpoints}
    metadata = {"name": "hosts", "namespace": "team-0"}
    monitor = {
        "apiVersion": _OPERATOR,
        "kind": "ServiceMonitor",
        "metadata": metadata,
        "spec": spec,
    }
    return [*exported(workloads.application("blackbox", "team-0", {})), monitor, _server("main")]


def _policy(number: int) -> Object:
    """Returns a policy that lets Prometheus reach one application. The last gets a wrong port."""
    server = {"podSelector": {"matchLabels": {"app.kubernetes.io/name": "prometheus"}}}
    application = {"podSelector": {"matchLabels": {"app": f"app{number}"}}}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": f"app{number}", "namespace": "team-0"},
        "spec": {
            "podSelector": {},
            "ingress": [{"from": [server, application], "ports": [{"port": 9102}]}],
            "egress": [{"to": [application], "ports": [{"port": 9102 if number % 10 else 80}]}],
        },
    }


def _as_list(file: Path, objects: Sequence[Object]) -> Path:
    listed = {"apiVersion": "v1", "items": objects, "kind": "List"}
    file.write_text(json.dumps(listed, separators=(",", ":")))
    return file


def _in_a_row(file: Path, objects: Sequence[Object]) -> Path:
    file.write_text("\n".join(json.dumps(each, separators=(",", ":")) for each in objects))
    return file
