"""Made-up applications: a Deployment and a Service each, and every one asks for a scrape.

They hold nothing that scrapeplan does not read, which is the hardest case beside a parser.
"""

from collections.abc import Sequence

from sandbox.api import Object

NATIVE = {"scrapeplan/endpoints": "[{port: 9102}]"}
PROMETHEUS_IO = {"prometheus.io/scrape": "true", "prometheus.io/port": "9102"}
PER_NAMESPACE = 100


def applications(
    count: int,
    per_namespace: int = PER_NAMESPACE,
    requests: Sequence[dict[str, str]] = (NATIVE, PROMETHEUS_IO),
) -> list[Object]:
    namespaces = [f"team-{i}" for i in range(-(-count // per_namespace))]
    objects = [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": n}} for n in namespaces
    ]
    for i in range(count):
        request = requests[i % len(requests)]
        objects += application(f"app{i}", namespaces[i // per_namespace], request)
    return objects


def application(name: str, namespace: str, annotations: dict[str, str]) -> list[Object]:
    labels = {"app": name}
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    container = {"name": "app", "image": "app", "ports": [{"name": "web", "containerPort": 9102}]}
    template = {
        "metadata": {"labels": labels, "annotations": annotations},
        "spec": {"containers": [container]},
    }
    workload = {"selector": {"matchLabels": labels}, "template": template}
    service = {"selector": labels, "ports": [{"name": "web", "port": 80, "targetPort": "web"}]}
    return [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": workload},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
    ]


def with_pods(objects: list[Object], replicas: int) -> list[Object]:
    """As an export has them: running, with addresses, and under a ReplicaSet's name."""
    deployments = [each for each in objects if each["kind"] == "Deployment"]
    return objects + [_pod(each, i) for i, each in enumerate(deployments * replicas)]


def _pod(deployment: Object, number: int) -> Object:
    template, controller = deployment["spec"]["template"], f"{deployment['metadata']['name']}-7d9f"
    metadata = template["metadata"] | {
        "name": f"{controller}-{number}",
        "namespace": deployment["metadata"]["namespace"],
        "labels": template["metadata"]["labels"] | {"pod-template-hash": "7d9f"},
        "ownerReferences": [{"kind": "ReplicaSet", "name": controller, "controller": True}],
    }
    status = {
        "phase": "Running",
        "podIP": f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}",
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    identity = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
    return identity | {"spec": template["spec"], "status": status}
