"""Jobs that behave as the prometheus chart's do, and what Rancher's controller writes."""

import json

from scrapeplan.intents import links
from scrapeplan.inventory.resources import Ref
from tests.builders import manifest

META = "__meta_kubernetes_"
SCRAPE = {"prometheus.io/scrape": "true"}
ASKS = SCRAPE | {"prometheus.io/port": "9102"}
MERGED = SCRAPE | {
    "prometheus.io/port": "15020",
    "prometheus.io/path": "/stats/prometheus",
    "sidecar.istio.io/status": "{}",
}


def copy(source, label, **more):
    return {"source_labels": [META + source], "target_label": label, **more}


def job(carrier="pod", slow=False, labels=None, **fields):
    """`labels` takes the place of the rules that give the chart's labels."""
    key = f"{carrier}_annotation_prometheus_io_"
    normal, slowly = (
        {"source_labels": [f"{META}{key}{each}"], "regex": True}
        for each in ("scrape", "scrape_slow")
    )
    choosing = [normal | {"action": "keep"}, slowly | {"action": "drop"}]
    routing = [
        copy(f"{key}scheme", "__scheme__", regex="(https?)"),
        copy(f"{key}path", "__metrics_path__", regex="(.+)"),
        {
            "source_labels": ["__address__", f"{META}{key}port"],
            "regex": r"(.+?)(?::\d+)?;(\d+)",
            "replacement": "$1:$2",
            "target_label": "__address__",
        },
        {"action": "labelmap", "regex": f"{META}{key}param_(.+)", "replacement": "__param_$1"},
    ]
    finished = {"source_labels": [f"{META}pod_phase"], "regex": "Pending|Succeeded|Failed"}
    charts = [
        {"action": "labelmap", "regex": f"{META}{carrier}_label_(.+)"},
        copy("namespace", "namespace"),
        copy(f"{carrier}_name", carrier),
        *([finished | {"action": "drop"}] if carrier == "pod" else []),
        copy("pod_node_name", "node"),
    ]
    name = "kubernetes-pods" if carrier == "pod" else "kubernetes-service-endpoints"
    return {
        "job_name": name + "-slow" * slow,
        "honor_labels": True,
        "kubernetes_sd_configs": [{"role": "pod" if carrier == "pod" else "endpointslice"}],
        "relabel_configs": [
            *([slowly | {"action": "keep"}] if slow else choosing),
            *routing,
            *(charts if labels is None else labels),
        ],
        **({"scrape_interval": "5m", "scrape_timeout": "30s"} if slow else {}),
        **fields,
    }


def probing_job(prober="blackbox:9115", labels=None, keeps=True, **fields):
    """The job for `prometheus.io/probe`. `labels` takes the place of the chart's last two rules."""
    asks = [f"{META}service_annotation_prometheus_io_probe"]
    charts = [copy("namespace", "namespace"), copy("service_name", "service")]
    return {
        "job_name": "kubernetes-services",
        "honor_labels": True,
        "metrics_path": "/probe",
        "params": {"module": ["http_2xx"]},
        "kubernetes_sd_configs": [{"role": "service"}],
        "relabel_configs": [
            {"action": "keep", "source_labels": asks, "regex": keeps},
            {"source_labels": ["__address__"], "target_label": "__param_target"},
            {"target_label": "__address__", "replacement": prober},
            {"source_labels": ["__param_target"], "target_label": "instance"},
            {"action": "labelmap", "regex": f"{META}service_label_(.+)"},
            *(charts if labels is None else labels),
        ],
        **fields,
    }


CHART = [job(carrier, slow) for carrier in ("pod", "service") for slow in (False, True)]


def workload_metrics(schema="HTTP"):
    entry = {"port": 9102, "path": "/metrics", "schema": schema}
    return {"field.cattle.io/workloadMetrics": json.dumps([entry])}


def owned(child, api_version, kind, name, uid):
    owner = {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid}
    return child | {"metadata": child["metadata"] | {"ownerReferences": [owner]}}


def rancher_monitor(name="web", scheme="http", uid="1"):
    endpoint = {"port": "metrics9102", "targetPort": 9102, "path": "/metrics", "scheme": scheme}
    spec = {
        "selector": {"matchLabels": _link(name)},
        "endpoints": [endpoint | {"tlsConfig": {"insecureSkipVerify": True}}],
    }
    marks = {links.WORKLOADS_KEY: json.dumps([f"deployment:shop:{name}"])}
    monitor = manifest(
        "monitoring.coreos.com/v1", "ServiceMonitor", name, annotations=marks, spec=spec
    )
    return owned(monitor, "apps/v1", "Deployment", name, uid)


def rancher_service(name="web", uid="2"):
    ports = [{"name": "metrics9102", "port": 9102, "targetPort": 9102}]
    spec = {"clusterIP": "None", "selector": {"app": name}, "ports": ports}
    service = manifest("v1", "Service", f"{name}-metrics", labels=_link(name), spec=spec)
    return owned(service, "monitoring.coreos.com/v1", "ServiceMonitor", name, uid)


def _link(name):
    return {links.LABEL: links.digest(Ref("ServiceMonitor", "shop", name))}
