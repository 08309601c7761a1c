"""How soon a watcher repairs one change in a stack of 1,000 objects, beside a whole `up`."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import sandbox
from benchmarks import appliers, watchers, workloads
from benchmarks.measuring import ROUNDS, Row
from benchmarks.watchers import Watcher
from sandbox import Sandbox
from sandbox.api import Api

_WORKLOADS = 500
# Prometheus runs here too, and scrapes this namespace alone, so that it leaves the cores free.
_SCRAPED = "scraped"
_MONITORS = f"/apis/monitoring.coreos.com/v1/namespaces/{_SCRAPED}/servicemonitors"
_SERVICES = f"/api/v1/namespaces/{_SCRAPED}/services?labelSelector=scrapeplan/owner"


def rows(folder: Path) -> Iterator[Row]:
    with sandbox.start(prometheus=True) as box:
        _prepare(box)
        up = appliers.ours(box, folder)
        watchers.commit(folder)
        up()
        box.settle(timeout=900)
        with watchers.running(folder, box.env | {"PULUMI_SKIP_CHECKPOINTS": "true"}) as watcher:
            watcher.settle()
            # The three take turns, so that a slow minute of the machine hits all.
            rounds = [(*_round(box, watcher, f"new{i}"), up()) for i in range(ROUNDS)]
    added, scraped, deleted, whole = map(statistics.median, zip(*rounds, strict=True))
    for work, seconds, goal in (
        ("an annotation added", added, 0.3),
        ("an object deleted by hand", deleted, 0.3),
        ("an annotation added, until the first scrape", scraped, None),
    ):
        yield Row(f"`watch`, 1,000 objects, {work}", "a whole `up`", seconds, whole, goal)


def _prepare(box: Sandbox) -> None:
    only = f'{{"matchLabels": {{"kubernetes.io/metadata.name": "{_SCRAPED}"}}}}'
    patch = f'{{"spec": {{"serviceMonitorNamespaceSelector": {only}}}}}'
    box.kubectl("patch", "prometheus/sandbox", "-n", "monitoring", "--type=merge", "-p", patch)
    box.kubectl("create", "namespace", _SCRAPED)
    box.apply(workloads.applications(_WORKLOADS))
    for i in range(ROUNDS):
        box.apply(workloads.application(f"new{i}", _SCRAPED, {}))
    box.settle(timeout=900)


def _round(box: Sandbox, watcher: Watcher, name: str) -> tuple[float, float, float]:
    """Returns the seconds until the objects exist, until a scrape, and until a repair."""
    api = Api(box.server, box.folder)

    def objects() -> int:
        return len(api.items(_MONITORS)) + len(api.items(_SERVICES))

    def is_scraped() -> bool:
        targets = box.prometheus.targets()
        return any(name in each["scrapePool"] and each["health"] == "up" for each in targets)

    def seconds_until(condition: Callable[[], bool], started: float) -> float:
        watcher.wait_until(condition)
        return time.perf_counter() - started

    wanted, started = objects() + 2, time.perf_counter()
    box.apply(workloads.application(name, _SCRAPED, workloads.NATIVE))
    added = seconds_until(lambda: objects() == wanted, started)
    scraped = seconds_until(is_scraped, started)
    watcher.settle()
    monitor, started = api.items(_MONITORS)[0]["metadata"]["name"], time.perf_counter()
    api.request("DELETE", f"{_MONITORS}/{monitor}")
    deleted = seconds_until(lambda: objects() == wanted, started)
    watcher.settle()
    return added, scraped, deleted
