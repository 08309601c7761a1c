"""The exporters that nearly every cluster has. Their metrics' names say where they come from."""

import re
from functools import cache
from typing import NamedTuple


class Exporter(NamedTuple):
    name: str
    # A regex that matches the start of the exporter's metric names.
    metrics: str
    # A regex for the names of the exporter's monitor, workload and job, then its port and path.
    targets: str
    # Labels that the series bring themselves, since they describe other objects. Each label comes
    # with a regex for the metrics that have it.
    own_labels: tuple[tuple[str, str], ...] = ()


_EXPORTERS = (
    Exporter(
        "kube-state-metrics",
        r"kube_(?!apiserver_|router_|state_metrics_|pod_resource_|proxy_)",
        # The two ports are those of its own telemetry.
        r"(kube-state-metrics|\bksm\b)(?!.* :(8081|9443) )",
        (
            ("namespace", r"kube_(?!node_|persistentvolume_|storageclass_|cluster)"),
            ("pod", r"kube_pod_"),
            ("container", r"kube_pod_(init_)?container_"),
            ("service", r"kube_service_"),
            ("endpoint", r"kube_endpoint_"),
            ("node", r"kube_node_|kube_pod_(info|container_resource_)"),
        ),
    ),
    Exporter(
        "cAdvisor",
        r"container_|machine_|cadvisor_",
        r"cadvisor",
        tuple((label, r"container_") for label in ("namespace", "pod", "container")),
    ),
    Exporter(
        "the kubelet",
        r"kubelet_",
        r"(?<![\w])kubelet .* /(.*/proxy/)?metrics$",
        (("namespace", r"kubelet_volume_stats_"),),
    ),
    Exporter(
        "the kubelet's probes",
        r"prober_probe_",
        r"(?<![\w])kubelet .*/metrics/(probes|resource|slis)",
        tuple((label, r"prober_") for label in ("namespace", "pod", "container")),
    ),
    Exporter(
        "node-exporter",
        r"node_(?!authorizer_|collector_|controller_|ipam_|cpu_usage_|memory_working_set)[^:]*$",
        r"node[-_]exporter|:9100 ",
    ),
)


@cache
def of_metric(metric: str) -> Exporter | None:
    """Returns the well-known exporter that gives the metric, if any."""
    return next((exporter for exporter in _EXPORTERS if re.match(exporter.metrics, metric)), None)


def of_target(names: str, port: object, path: object) -> Exporter | None:
    """Returns the well-known exporter that a target seems to be, by its names, port and path."""
    text = f"{names} :{port} {path}"
    return next((exporter for exporter in _EXPORTERS if re.search(exporter.targets, text)), None)


@cache
def own_labels(metric: str) -> frozenset[str]:
    """Returns the labels that this metric is known to bring, which a target may have too."""
    exporter = of_metric(metric)
    known = exporter.own_labels if exporter else ()
    return frozenset(label for label, metrics in known if re.match(metrics, metric))
