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

_WORKLOADS = 500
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


class _Start(NamedTuple):
    seconds: float
    processor_seconds: float
    megabytes: float


def rows(_: Path) -> Iterator[Row]:
    for per_namespace in (25, _WORKLOADS):
        with sandbox.start(prometheus=True) as box:
            _prepare(box, per_namespace)
            ours, job = (
                _Start(*medians(_start(box, name) for _ in range(ROUNDS))) for name in _SERVERS
            )
        what, peer = f"{_WORKLOADS} workloads, {per_namespace} to a namespace", "one annotation job"
        yield Row(f"Prometheus finds {what}", peer, ours.seconds, job.seconds)
        yield Row("its processor time", peer, ours.processor_seconds, job.processor_seconds)
        yield Row("its memory", peer, ours.megabytes, job.megabytes, unit="MB")


def _prepare(box: Sandbox, per_namespace: int) -> None:
    # The sandbox's own Prometheus would compete for the processor.
    idle = '{"spec": {"serviceMonitorSelector": null}}'
    box.kubectl("patch", "-n", "monitoring", "prometheus", "sandbox", "--type=merge", "-p", idle)
    box.apply(workloads.applications(_WORKLOADS, per_namespace, [workloads.PROMETHEUS_IO]))
    box.settle(timeout=900)
    rendered = processes.run(["scrapeplan", "render", "--cluster", "-o", "json"], box.env)
    box.apply(json.loads(rendered)["items"])
    job = f"--from-literal=job.yaml={json.dumps([_JOB])}"
    box.kubectl("create", "secret", "generic", "-n", "monitoring", "job", job)
    identity = {"apiVersion": "monitoring.coreos.com/v1", "kind": "Prometheus"}
    box.apply(
        identity | {"metadata": {"name": name, "namespace": "monitoring"}, "spec": spec}
        for name, spec in _SERVERS.items()
    )
    box.settle(timeout=900)
    box.prometheus.settle()


def _start(box: Sandbox, name: str) -> _Start:
    """From the start of a new Prometheus until it has every target."""
    with box.prometheus_for("monitoring", name) as server:
        while True:
            text = urllib3.request("GET", f"{server.url}/metrics", timeout=600).data.decode()
            if _total(text, "prometheus_target_scrape_pool_targets") == _WORKLOADS:
                return _Start(
                    time.time() - _total(text, "process_start_time_seconds"),
                    _total(text, "process_cpu_seconds_total"),
                    _total(text, "process_resident_memory_bytes") / 2**20,
                )
            if time.time() - _total(text, "process_start_time_seconds") > 600:
                raise SystemExit(f"the Prometheus {name} did not find every target")
            time.sleep(1)


def _total(metrics: str, name: str) -> float:
    return sum(map(float, re.findall(rf"^{name}(?:{{.*}})? (\S+)$", metrics, re.MULTILINE)))
