"""Manifests that a real API server accepts. The quick tests build on them too."""

from tests.builders import manifest

OPERATOR = "monitoring.coreos.com/v1"
ALPHA = "monitoring.coreos.com/v1alpha1"
META = "__meta_kubernetes_"
STATE = "sandbox.scrapeplan/state"
SUITE = "conformance/suite"
# A pod with this finalizer is deleted once it runs, and so stays terminating.
HOLD = "conformance.example/hold"


def container(name, *ports, **fields):
    """A port is a number, `(name, number)` or `(name, number, protocol)`."""
    declared = [
        dict(zip(("name", "containerPort", "protocol"), each, strict=False))
        if isinstance(each, tuple)
        else {"containerPort": each}
        for each in ports
    ]
    return {"name": name, "image": f"example/{name}", "ports": declared, **fields}


def pod(name, namespace, labels, containers, state="ready", **spec):
    terminating = state == "terminating"
    annotations = None if terminating or state == "ready" else {STATE: state}
    spec = {"containers": containers, **spec}
    body = manifest("v1", "Pod", name, namespace, labels, annotations, spec=spec)
    body["metadata"] |= {"finalizers": [HOLD]} if terminating else {}
    return body


def workload(kind, name, namespace, labels, containers, annotations=None, pod_spec=None, **spec):
    metadata = {"labels": labels, "annotations": annotations or {}}
    template = {"metadata": metadata, "spec": {"containers": containers, **(pod_spec or {})}}
    if kind == "Pod":
        return manifest("v1", kind, name, namespace, labels, annotations, spec=template["spec"])
    if kind == "ReplicationController":
        return manifest("v1", kind, name, namespace, spec={"template": template} | spec)
    if kind in ("Job", "CronJob"):
        template["spec"]["restartPolicy"] = "Never"
        job = {"template": template} | spec
        cron = {"schedule": "0 0 1 1 *", "suspend": True, "jobTemplate": {"spec": job}}
        return manifest("batch/v1", kind, name, namespace, spec=job if kind == "Job" else cron)
    spec = {"selector": {"matchLabels": labels}, "template": template} | spec
    return manifest("apps/v1", kind, name, namespace, spec=spec)


def service(name, namespace, labels, selector, ports, annotations=None, **spec):
    """A port is `(name, port)`, and then perhaps a target port and a protocol."""
    fields = ("name", "port", "targetPort", "protocol")
    listed = [{k: v for k, v in zip(fields, each, strict=False) if v} for each in ports]
    spec = {"ports": listed, **({"selector": selector} if selector else {}), **spec}
    return manifest("v1", "Service", name, namespace, labels, annotations, spec=spec)


def suite_namespace(name, suite, **labels):
    return manifest("v1", "Namespace", name, None, {SUITE: suite, **labels})


def server(name, namespace, suite, selector=None, kind="Prometheus", **spec):
    """Selects in the suite's namespaces. A field given as None is left out."""
    selectors = {
        f"{monitor}{field}": value
        for monitor in ("serviceMonitor", "podMonitor", "scrapeConfig")
        for field, value in (
            ("Selector", selector or {}),
            ("NamespaceSelector", {"matchLabels": {SUITE: suite}}),
        )
    }
    # Scrapes prove nothing here, so they are rare.
    spec = selectors | {"scrapeInterval": "30m", "replicas": 0} | spec
    spec = {key: value for key, value in spec.items() if value is not None}
    return manifest(OPERATOR if kind == "Prometheus" else ALPHA, kind, name, namespace, spec=spec)


def server_for_each_role(namespace, suite, selector=None):
    return [
        server(f"{suite}-endpoints", namespace, suite, selector),
        server(f"{suite}-slices", namespace, suite, selector, serviceDiscoveryRole="EndpointSlice"),
    ]


def rule(action, *sources, **fields):
    return {"action": action, **({"sourceLabels": list(sources)} if sources else {}), **fields}


def expression(key, operator, *values):
    return {"key": key, "operator": operator, **({"values": list(values)} if values else {})}
