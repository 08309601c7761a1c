"""Small inputs with rules, for the tests of this package and of the checks on it."""

import json

from scrapeplan.pipeline.analysis import analyse
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Settings
from tests.builders import (
    deployment,
    inventory,
    live_cluster,
    manifest,
    prometheus,
    service,
    service_monitor,
)

OPERATOR = "monitoring.coreos.com/v1"


def server(name="main", **spec):
    """Selects every monitor and every rule, unless told otherwise."""
    return prometheus(name, **{"ruleSelector": {}, "ruleNamespaceSelector": {}} | spec)


def thanos_ruler(**spec):
    spec = {"ruleSelector": {}, "ruleNamespaceSelector": {}} | spec
    return manifest(OPERATOR, "ThanosRuler", "global", "monitoring", spec=spec)


def app(name="web", namespace="shop", replicas=1, labels=None, **endpoint):
    """A Deployment, a Service and a ServiceMonitor. The job is the name."""
    endpoints = [{"port": "metrics"} | endpoint]
    return [
        deployment(name, namespace=namespace, replicas=replicas),
        service(name, namespace=namespace),
        service_monitor(name, namespace, labels, endpoints=endpoints),
    ]


def kubelet(**endpoint):
    """A monitor whose targets no file can list."""
    path = [{"sourceLabels": ["__metrics_path__"], "targetLabel": "metrics_path"}]
    shared = {"port": "https-metrics", "honorLabels": True, "relabelings": path}
    return service_monitor(
        "kubelet",
        "monitoring",
        selector={"matchLabels": {"k8s-app": "kubelet"}},
        namespaceSelector={"matchNames": ["kube-system"]},
        jobLabel="k8s-app",
        endpoints=[shared, shared | {"path": "/metrics/cadvisor"} | endpoint],
    )


def rule_object(*groups, name="alerts", namespace="shop", labels=None, annotations=None):
    spec = {"groups": list(groups)}
    return manifest(OPERATOR, "PrometheusRule", name, namespace, labels, annotations, spec=spec)


def rules(expressions, **metadata):
    """A name with a colon is that of a recording rule. One expression alone is the alert A."""
    named = {"A": expressions} if isinstance(expressions, str) else expressions
    listed = [{"record" if ":" in name else "alert": name, "expr": e} for name, e in named.items()]
    return rule_object({"name": "all", "rules": listed}, **metadata)


def dashboard(query):
    board = {"title": "Web", "panels": [{"title": "A", "targets": [{"expr": query}]}]}
    labels = {"grafana_dashboard": "1"}
    return manifest("v1", "ConfigMap", "web", labels=labels, data={"web.json": json.dumps(board)})


def by_name(action, regex):
    return {"action": action, "sourceLabels": ["__name__"], "regex": regex}


def analysed(*objects, is_live=False, **settings):
    parsed = Settings.model_validate({"sources": [{"path": "app.yaml"}]} | settings)
    read = live_cluster(*objects) if is_live else inventory(*objects)
    return analyse(Inputs(parsed, read, read if is_live else None), None)


def found(*objects, **options):
    """The check and the message of each finding on a rule or a relabeling."""
    findings = analysed(*objects, **options).findings
    return [(e.check, e.message) for e in findings if e.check.startswith(("rule/", "relabeling/"))]
