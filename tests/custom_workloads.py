"""Rollouts, DeploymentConfigs and OpenKruise's sets, with what their controllers make of them."""

import copy

from tests.builders import deployment, manifest

ASK = {"scrapeplan/endpoints": "[{port: 9102}]"}
HASH = "rollouts-pod-template-hash"
# By the name that a test gives it: the version, the kind and the plural.
TYPES = {
    "rollout": ("argoproj.io/v1alpha1", "Rollout", "rollouts"),
    "deployment_config": ("apps.openshift.io/v1", "DeploymentConfig", "deploymentconfigs"),
    "clone_set": ("apps.kruise.io/v1alpha1", "CloneSet", "clonesets"),
    "stateful_set": ("apps.kruise.io/v1beta1", "StatefulSet", "statefulsets"),
    "daemon_set": ("apps.kruise.io/v1alpha1", "DaemonSet", "daemonsets"),
}


def custom(which, name="web", annotations=None, **fields):
    """Takes what `builders.deployment` takes."""
    version, kind, _ = TYPES[which]
    body = deployment(name, annotations, **fields) | {"apiVersion": version, "kind": kind}
    if kind == "DeploymentConfig":
        body["spec"]["selector"] = body["spec"]["selector"]["matchLabels"]
    return body


def rollout(*arguments, **fields):
    return custom("rollout", *arguments, **fields)


def referring(name="web", to="web", scale_down="never", namespace="shop", **spec):
    ref = {"apiVersion": "apps/v1", "kind": "Deployment", "name": to, "scaleDown": scale_down}
    return manifest(*TYPES["rollout"][:2], name, namespace, spec={"workloadRef": ref} | spec)


def revision(owner, suffix="abc", of=None, replicas=1):
    """The ReplicaSet or ReplicationController of a workload. `of` has the template, if another."""
    name, spec = owner["metadata"]["name"], copy.deepcopy((of or owner)["spec"])
    if owner["kind"] == "DeploymentConfig":
        kind = ("v1", "ReplicationController")
        own = {"deploymentconfig": name, "deployment": f"{name}-{suffix}"}
        selector = spec["selector"]
    else:
        kind = ("apps/v1", "ReplicaSet")
        own = {HASH if owner["kind"] == "Rollout" else "pod-template-hash": suffix}
        selector = spec["selector"].setdefault("matchLabels", {})
    selector |= own
    spec["template"]["metadata"]["labels"] |= own
    spec = {"replicas": replicas, "selector": spec["selector"], "template": spec["template"]}
    return _under(owner, manifest(*kind, f"{name}-{suffix}", spec=spec))


def pod(owner, n=1):
    template = copy.deepcopy(owner["spec"]["template"])
    labels, annotations = (template["metadata"].get(each) for each in ("labels", "annotations"))
    if owner["kind"] == "CloneSet":
        labels |= {"apps.kruise.io/cloneset-instance-id": f"id{n}"}
    name = f"{owner['metadata']['name']}-{n}"
    ready = [{"type": "Ready", "status": "True"}]
    status = {"phase": "Running", "podIP": f"10.0.0.{n}", "conditions": ready}
    body = manifest("v1", "Pod", name, None, labels, annotations, spec=template["spec"])
    return _under(owner, body | {"status": status})


def children(workload, n=1, of=None):
    """What a cluster has below a workload with one pod."""
    if workload["apiVersion"].startswith("apps.kruise.io"):
        return [pod(workload, n)]
    made = revision(workload, f"r{n}", of)
    return [made, pod(made, n)]


def _under(owner, body):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    reference |= {key: value for key, value in owner["metadata"].items() if key in ("name", "uid")}
    body["metadata"] |= {
        "namespace": owner["metadata"]["namespace"],
        "ownerReferences": [reference],
    }
    return body
