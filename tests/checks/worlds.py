"""Manifests that the checks' tests share, and the way to analyse them."""

from scrapeplan.pipeline import analysis, planning
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Settings
from tests import builders
from tests.builders import manifest

RBAC = "rbac.authorization.k8s.io/v1"
ASKS = {"scrapeplan/endpoints": "[{port: 9102}]"}
ACCOUNT = {"kind": "ServiceAccount", "name": "prom", "namespace": "monitoring"}
DISCOVERY = {
    "apiGroups": [""],
    "resources": ["endpoints", "pods", "services"],
    "verbs": ["get", "list", "watch"],
}


def inputs(*objects, live=False, **settings):
    """With `live`, the objects are a cluster's, and not a file's."""
    parsed = Settings.model_validate({"sources": [{"path": "app.yaml"}]} | settings)
    if live:
        cluster = builders.live_cluster(*objects)
        return Inputs(parsed, cluster, cluster)
    return Inputs(parsed, builders.inventory(*objects))


def analysed(*objects, current=False, **settings):
    read = inputs(*objects, **settings)
    return analysis.analyse(read, None if current else planning.make_plan(read))


def said(*objects, **settings):
    findings = analysed(*objects, **settings).findings
    return [f"{each.check} {each.object}: {each.message} | {each.fix}" for each in findings]


def ids(*objects, **settings):
    return [each.check for each in analysed(*objects, **settings).findings]


def pod(name="web-1", labels=None, ip="10.0.0.1", phase="Running", **spec):
    template = builders.pod_template(labels or {"app": "web"})
    status = {"phase": phase} | ({"podIP": ip} if ip else {})
    labels, spec = template["metadata"]["labels"], template["spec"] | spec
    return manifest("v1", "Pod", name, labels=labels, spec=spec, status=status)


def pod_monitor(name="web", namespace="shop", **spec):
    spec = {"selector": {"matchLabels": {"app": name}}} | spec
    spec.setdefault("podMetricsEndpoints", [{"port": "metrics"}])
    return manifest("monitoring.coreos.com/v1", "PodMonitor", name, namespace, spec=spec)


def role(name="read", namespace="shop", rules=(DISCOVERY,), labels=None, **fields):
    kind = "Role" if namespace else "ClusterRole"
    return manifest(RBAC, kind, name, namespace, labels, rules=list(rules), **fields)


def binding(to="read", namespace="shop", subjects=(ACCOUNT,), kind=None):
    own = "Role" if namespace else "ClusterRole"
    named = {"apiGroup": "rbac.authorization.k8s.io", "kind": kind or own, "name": to}
    return manifest(RBAC, f"{own}Binding", to, namespace, roleRef=named, subjects=list(subjects))


def policy(name="fence", namespace="shop", **spec):
    spec = {"podSelector": {}} | spec
    return manifest("networking.k8s.io/v1", "NetworkPolicy", name, namespace, spec=spec)
