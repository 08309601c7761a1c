"""Shared monitors: their cost to Prometheus beside one annotation job, and to `pulumi up`."""

from collections.abc import Iterator
from pathlib import Path

import sandbox
from benchmarks import appliers, discovering
from benchmarks.discovering import WORKLOADS
from benchmarks.measuring import ROUNDS, Cost, Row, medians
from sandbox import Sandbox


def rows(folder: Path) -> Iterator[Row]:
    peer = "one annotation job"
    for per_namespace in (25, WORKLOADS):
        what = f"{WORKLOADS} workloads, {per_namespace} to a namespace"
        with sandbox.start(prometheus=True) as box:
            discovering.prepare(box, per_namespace)
            shared = _unchanged_up(box, folder / f"shared-{per_namespace}", "shared")
            box.settle(timeout=900)
            box.prometheus.settle()
            job, ours = (discovering.usual_start(box, each) for each in ("job", "monitors"))
            yield Row(f"Prometheus finds {what}, shared", peer, ours.seconds, job.seconds)
            yield Row(
                "its processor time", peer, ours.processor_seconds, job.processor_seconds, 2.5
            )
            yield Row("its live heap", peer, ours.megabytes, job.megabytes, 2.2, unit="MB")
            # The operator would compete for the processor, writing a job for each new monitor.
            box.kubectl("delete", "prometheus", "monitors", "--namespace=monitoring")
            box.kubectl("delete", *appliers.OUR_OBJECTS, "--wait=false")
            box.settle(timeout=900)
            own = _unchanged_up(box, folder / f"own-{per_namespace}", "per-subject")
        other = "`layout: per-subject`"
        yield Row(f"`up`, {what}, shared, no change", other, shared.seconds, own.seconds, 0.6)
        yield Row("its processor time", other, shared.processor_seconds, own.processor_seconds, 0.6)


def _unchanged_up(box: Sandbox, folder: Path, layout: str) -> Cost:
    folder.mkdir()
    up = appliers.our_stack(box, folder, layout)
    up()
    box.settle(timeout=900)
    return Cost(*medians(up() for _ in range(ROUNDS)))
