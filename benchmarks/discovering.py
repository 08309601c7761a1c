"""What our monitors cost the real Prometheus, beside one job that reads the annotations."""

import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import urllib3

import sandbox
from benchmarks import workloads
from benchmarks.measuring import ROUNDS, Row, medians
from sandbox import Sandbox, processes
from sandbox.api import Object

WORKLOADS = 500
_TARGETS = "prometheus_target_scrape_pool_targets"
_POD = "__meta_kubernetes_pod_"
_JOB = {
    "job_name": "kubernetes-pods",
    "kubernetes_sd_configs": [{"role": "pod"}],
    "relabel_configs": [
        {
            "action": "keep",
            "source_labels": [f"{_POD}annotation_prometheus_io_scrape"],
            "regex": "true",
        },
        {"action": "labelmap", "regex": f"{_POD}label_(.+)"},
        {"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"},
        {"source_labels": [f"{_POD}name"], "target_label": "pod"},
    ],
}
_SERVERS = {
    "monitors": {"serviceMonitorSelector": {}, "serviceMonitorNamespaceSelector": {}},
    "job": {
        "podMonitorSelector": {},
        "additionalScrapeConfigs": {"name": "job", "key": "job.yaml"},
    },
}


class Start(NamedTuple):
    seconds: float
    processor_seconds: float
    megabytes: float


def rows(_: Path) -> Iterator[Row]:
    peer = "one annotation job"
    for per_namespace in (25, WORKLOADS):
        what = f"{WORKLOADS} workloads, {per_namespace} to a namespace"
        with sandbox.start(prometheus=True) as box:
            prepare(box, per_namespace)
            job, ours = usual_start(box, "job"), _with_monitors(box, {})
            yield Row(f"Prometheus finds {what}", peer, ours.seconds, job.seconds)
            yield Row("its processor time", peer, ours.processor_seconds, job.processor_seconds)
            yield Row("its live heap", peer, ours.megabytes, job.megabytes, unit="MB")
            less = _with_monitors(box, {"keepDroppedTargets": 1}).megabytes
            yield Row("with `keepDroppedTargets: 1`", peer, less, job.megabytes, unit="MB")


def _with_monitors(box: Sandbox, fields: Object) -> Start:
    rendered = processes.run(["scrapeplan", "render", "--cluster", "-o", "json"], box.env)
    box.apply(
        each | {"spec": each["spec"] | fields} if each["kind"] == "ServiceMonitor" else each
        for each in json.loads(rendered)["items"]
    )
    box.settle(timeout=900)
    box.prometheus.settle()
    return usual_start(box, "monitors")


def usual_start(box: Sandbox, name: str) -> Start:
    return Start(*medians(_start(box, name) for _ in range(ROUNDS)))


def prepare(box: Sandbox, per_namespace: int) -> None:
    # The sandbox's own Prometheus would compete for the processor.
    idle = '{"spec": {"serviceMonitorSelector": null}}'
    box.kubectl("patch", "-n", "monitoring", "prometheus", "sandbox", "--type=merge", "-p", idle)
    box.apply(workloads.applications(WORKLOADS, per_namespace, [workloads.PROMETHEUS_IO]))
    box.settle(timeout=900)
    job = f"--from-literal=job.yaml={json.dumps([_JOB])}"
    box.kubectl("create", "secret", "generic", "-n", "monitoring", "job", job)
    identity = {"apiVersion": "monitoring.coreos.com/v1", "kind": "Prometheus"}
    box.apply(
        identity | {"metadata": {"name": name, "namespace": "monitoring"}, "spec": spec}
        for name, spec in _SERVERS.items()
    )
    box.settle(timeout=900)
    box.prometheus.settle()


def _start(box: Sandbox, name: str) -> Start:
    """From the start of a new Prometheus until it has every target."""
    with box.prometheus_for("monitoring", name) as server:
        while _total(text := _get(server.url), _TARGETS) != WORKLOADS:
            if _age(text) > 600:
                raise SystemExit(f"the Prometheus {name} did not find every target")
            time.sleep(0.5)
        seconds, processor_seconds = _age(text), _total(text, "process_cpu_seconds_total")
        # Later syncs make garbage, so the least of a few collections counts.
        heaps = []
        for _ in range(5):
            _get(server.url, "/debug/pprof/heap?gc=1")
            heaps.append(_total(_get(server.url), "go_gc_heap_live_bytes") / 2**20)
        return Start(seconds, processor_seconds, min(heaps))


def _get(url: str, path: str = "/metrics") -> str:
    return urllib3.request("GET", url + path, timeout=600).data.decode(errors="replace")


def _age(metrics: str) -> float:
    return time.time() - _total(metrics, "process_start_time_seconds")


def _total(metrics: str, name: str) -> float:
    return sum(map(float, re.findall(rf"^{name}(?:{{.*}})? (\S+)$", metrics, re.MULTILINE)))
