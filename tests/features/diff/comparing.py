"""Reports for small lists of manifests, with no files and no cluster."""

from dataclasses import replace

from scrapeplan.features.diff import comparison
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Settings
from scrapeplan.sources.revisions import Revision, Revisions
from tests.builders import inventory, live_cluster, manifest

ASK = {"scrapeplan/endpoints": "[{port: 9102}]"}


def compare(before, after, cluster=None, unread=(), **settings):
    """With `before` as None, it is the drift check."""
    parsed = Settings.model_validate({"sources": [{"path": "app.yaml"}]} | settings)
    live = None if cluster is None else live_cluster(*cluster)
    base, head = (
        None
        if objects is None
        else Revision(Inputs(parsed, replace(inventory(*objects), unread=unread), live))
        for objects in (before, after)
    )
    return comparison.compare(Revisions(head, base))


def pod(name, ip, owner="web"):
    body = manifest("v1", "Pod", name, labels={"app": owner})
    controller = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": owner, "controller": True}
    body["metadata"]["ownerReferences"] = [controller]
    container = {"name": "app", "ports": [{"name": "metrics", "containerPort": 9102}]}
    ready = [{"type": "Ready", "status": "True"}]
    status = {"phase": "Running", "podIP": ip, "conditions": ready}
    return body | {"spec": {"containers": [container]}, "status": status}


def rules(**expressions):
    """A name in lower case is that of a recording rule."""
    listed = [
        {"record" if name.islower() else "alert": name, "expr": expression}
        for name, expression in expressions.items()
    ]
    spec = {"groups": [{"name": "all", "rules": listed}]}
    return manifest("monitoring.coreos.com/v1", "PrometheusRule", "alerts", spec=spec)
