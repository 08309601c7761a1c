"""Made-up applications: a Deployment and a Service each, and every one asks for a scrape.

They are manifests as people write them. `exports` adds what a cluster adds.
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
    containers = [_container(each, name) for each in ("app", "proxy", "logs")]
    containers[0]["ports"] = [{"name": "web", "containerPort": 9102}]
    template = {
        "metadata": {"labels": labels, "annotations": annotations},
        "spec": {"containers": containers},
    }
    workload = {"selector": {"matchLabels": labels}, "template": template}
    service = {"selector": labels, "ports": [{"name": "web", "port": 80, "targetPort": "web"}]}
    return [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": workload},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
    ]


def _container(name: str, application: str) -> Object:
    settings = {"LOG_LEVEL": "info", "SERVICE": application, "UPSTREAM": f"{application}-db:5432"}
    return {
        "name": name,
        "image": f"registry.example/{application}/{name}:1.2.3",
        "env": [{"name": key, "value": value} for key, value in settings.items()],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
    }
