"""`/healthz` and `/metrics`."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import product
from typing import get_args

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from scrapeplan.features.watch.records import Blocker, Status
from scrapeplan.sources.http_server import listening

# Seconds without a round before the watcher counts as hung. No run is allowed that long.
HUNG_AFTER = 2 * 3600.0

_PREFIX = "scrapeplan_watch_"


def serving(address: str, status: Status) -> AbstractContextManager[str]:
    """Returns a context that serves /healthz and /metrics at this address, and gives its URL."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Collector(status))

    async def metrics(_: web.Request) -> web.Response:
        content_type = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(registry), headers=content_type)

    async def health(_: web.Request) -> web.Response:
        # An outage or a stop is no reason to restart. The metrics tell of those.
        if time.monotonic() - status.heartbeat > HUNG_AFTER:
            return web.Response(status=503, text="The watcher hangs.\n")
        return web.Response(text="ok\n")

    return listening(address, {"/healthz": health, "/metrics": metrics})


class _Collector(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status
        for name, text, value in (
            (
                "last_success_timestamp_seconds",
                "When the cluster last matched the plan, or a run succeeded.",
                status.last_success,
            ),
            ("changes_pending", "Objects and label patches still to be written.", status.pending),
            ("subjects_held", "Subjects that stay as the cluster has them.", status.held),
        ):
            yield GaugeMetricFamily(_PREFIX + name, text, value)
        text = "Times that the deletion guard has begun to stop the runs."
        yield CounterMetricFamily(_PREFIX + "guard_stops", text, status.guard_stops)
        text = "1 while this reason keeps the watcher from writing."
        blocked = GaugeMetricFamily(_PREFIX + "blocked", text, labels=["reason"])
        for reason in get_args(Blocker):
            blocked.add_metric([reason], status.blocker == reason)
        yield blocked
        runs = CounterMetricFamily(_PREFIX + "runs", "Pulumi runs.", labels=["extent", "result"])
        for key in product(("targeted", "whole"), ("succeeded", "failed")):
            runs.add_metric(key, status.runs[key])
        yield runs
