"""Autoscalers, analyses, SLOs and Grafana's sidecar, as small manifests."""

import json

import yaml

from tests.builders import deployment, manifest

MAIN = "http://prometheus-operated.monitoring.svc:9090"
HOSTED = "https://metrics.example.com"
QUERY = 'sum(rate(http_requests_total{job="web"}[2m]))'
POD_LABELS = {"overrides": {"namespace": {"resource": "namespace"}, "pod": {"resource": "pods"}}}
RATE = "sum(rate(<<.Series>>{<<.LabelMatchers>>}[2m])) by (<<.GroupBy>>)"


def scaler(query=QUERY, address=MAIN, kind="ScaledObject", provider="prometheus", namespace="shop"):
    metadata = {"serverAddress": address, "query": query, "customHeaders": "Token=hunter2"}
    spec = {"triggers": [{"type": "cpu"}, {"type": provider, "metadata": metadata}]}
    return manifest("keda.sh/v1alpha1", kind, "scaler", namespace, spec=spec)


def analysis_template(query=QUERY, kind="AnalysisTemplate", **defaults):
    metric = {"name": "rate", "provider": {"prometheus": {"address": MAIN, "query": query}}}
    other = {"name": "apm", "provider": {"datadog": {"query": QUERY}}}
    spec = {"metrics": [metric, other], "args": _arguments(defaults)}
    return manifest("argoproj.io/v1alpha1", kind, "healthy", spec=spec)


def rollout(cluster_scope=False, **values):
    templates = [{"templateName": "healthy", "clusterScope": cluster_scope}]
    steps = [{"pause": {}}, {"analysis": {"templates": templates, "args": _arguments(values)}}]
    body = deployment("cart", strategy={"canary": {"steps": steps}})
    body["metadata"]["labels"] = {"team": "web"}
    return body | {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}


def _arguments(values):
    return [
        {"name": name, "valueFrom" if isinstance(value, dict) else "value": value}
        for name, value in values.items()
    ]


def metric_template(query=QUERY, provider="prometheus"):
    spec = {"provider": {"type": provider, "address": MAIN}, "query": query}
    return manifest("flagger.app/v1beta1", "MetricTemplate", "healthy", "flagger", spec=spec)


def canary(target="web", provider=None, template="healthy", **metric):
    reference = {"templateRef": {"name": template, "namespace": "flagger"}}
    metrics = [{"name": "rate"} | ({} if metric.keys() & {"query", "name"} else reference) | metric]
    spec = {"targetRef": {"name": target}, "provider": provider, "analysis": {"metrics": metrics}}
    return manifest("flagger.app/v1beta1", "Canary", "canary", spec=spec)


def flagger(*flags, address=MAIN):
    workload = deployment("flagger", namespace="flagger")
    container = workload["spec"]["template"]["spec"]["containers"][0]
    container |= {"name": "flagger", "command": ["./flagger", f"-metrics-server={address}", *flags]}
    return workload


def ingress(*services):
    paths = [{"backend": {"service": {"name": name, "port": {"name": "web"}}}} for name in services]
    spec = {"rules": [{"host": HOSTED.removeprefix("https://"), "http": {"paths": paths}}]}
    return manifest("networking.k8s.io/v1", "Ingress", "prometheus", "monitoring", spec=spec)


def sloth(labels=None, service="site", **sli):
    spec = {"service": service, "slos": [{"name": "uptime", "sli": sli}]}
    return manifest("sloth.slok.dev/v1", "PrometheusServiceLevel", "slo", "shop", labels, spec=spec)


def pyrra(**indicator):
    spec = {"indicator": indicator}
    return manifest("pyrra.dev/v1alpha1", "ServiceLevelObjective", "slo", spec=spec)


def adapter_rule(series='{__name__=~"http_.*",pod!=""}', **fields):
    name = {"matches": "^(.*)_total$", "as": "${1}_per_second"}
    rule = {"seriesQuery": series, "resources": POD_LABELS, "name": name, "metricsQuery": RATE}
    return rule | fields


def adapter(*rules, address=MAIN, **config):
    """The adapter's ConfigMap, and the Deployment that mounts it."""
    data = {"config.yaml": yaml.safe_dump({"rules": list(rules)} | config)}
    workload = deployment("adapter", namespace="metrics")
    pod = workload["spec"]["template"]["spec"]
    pod["containers"][0]["args"] = ["--prometheus-url", address]
    pod["volumes"] = [{"name": "config", "configMap": {"name": "adapter"}}]
    return [manifest("v1", "ConfigMap", "adapter", "metrics", data=data), workload]


def autoscaler(metric="http_requests_per_second", kind="Pods", namespace="shop", **source):
    source = source if kind == "Resource" else {"metric": {"name": metric}} | source
    spec = {"scaleTargetRef": {"name": "web"}, "metrics": [{"type": kind, kind.lower(): source}]}
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", "hpa", namespace, spec=spec)


def board(title="Web", key="web.json", namespace="shop", labels=None, annotations=None, **model):
    model |= {"title": title, "panels": [{"title": "Rate", "targets": [{"expr": QUERY}]}]}
    labels = {"grafana_dashboard": "1"} if labels is None else labels
    data = {key: json.dumps(model)}
    return manifest("v1", "ConfigMap", title.lower(), namespace, labels, annotations, data=data)


def grafana(container="grafana-sc-dashboard", mounts=(), **variables):
    """A variable is left out if it is None, and is a `valueFrom` if it is a mapping."""
    usual = {"LABEL": "grafana_dashboard", "LABEL_VALUE": "1", "NAMESPACE": "ALL", "FOLDER": "/tmp"}
    env = [
        {"name": name, "valueFrom" if isinstance(value, dict) else "value": value}
        for name, value in (usual | variables).items()
        if value is not None
    ]
    workload = deployment("grafana", namespace="grafana")
    pod = workload["spec"]["template"]["spec"]
    pod["containers"].append({"name": container, "image": "kiwigrid/k8s-sidecar", "env": env})
    pod["volumes"] = [{"name": name, "configMap": {"name": name}} for name in mounts]
    return workload
