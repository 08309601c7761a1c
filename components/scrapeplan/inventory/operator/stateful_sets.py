"""The StatefulSet that prometheus-operator makes for a server or an Alertmanager.

Models `makeStatefulSetSpec` of each kind, as far as discovery reads it: labels and ports.
"""

from typing import NamedTuple

from scrapeplan.inventory import kinds, shapes
from scrapeplan.inventory.index import Inventory, UnmodelledDocument
from scrapeplan.inventory.resources import Json, Labels, Resource, dig
from scrapeplan.inventory.shape_checking import ShapeError, Text, conformer


class _OperatedKind(NamedTuple):
    # The pods' `app.kubernetes.io/name`, and the prefix of the StatefulSets' names.
    app: str
    prefix: str
    container: str
    web_port: int


_KINDS = {
    "Alertmanager": _OperatedKind("alertmanager", "alertmanager", "alertmanager", 9093),
    "Prometheus": _OperatedKind("prometheus", "prometheus", "prometheus", 9090),
    "PrometheusAgent": _OperatedKind("prometheus-agent", "prom-agent", "prometheus", 9090),
}
_MESH_PORTS = (
    {"name": "mesh-tcp", "containerPort": 9094},
    {"name": "mesh-udp", "containerPort": 9094, "protocol": "UDP"},
)
_THANOS_PORTS = ({"name": "http", "containerPort": 10902}, {"name": "grpc", "containerPort": 10901})
_POD_FIELDS: Json = {
    "containers": [shapes.CONTAINER],
    "hostNetwork": bool,
    "listenLocal": bool,
    "mode": str,
    "podMetadata": shapes.POD_METADATA,
    "portName": Text,
    "replicas": int,
    "thanos": dict,
    "version": Text,
}
_checked = conformer(_POD_FIELDS)


def is_operated(body: Json) -> bool:
    """Returns whether the object is a Prometheus, PrometheusAgent or Alertmanager."""
    group = kinds.group_of(body.get("apiVersion", kinds.OPERATOR))
    return body["kind"] in _KINDS and group == kinds.group_of(kinds.OPERATOR)


def has_stand_in(entry: UnmodelledDocument, inventory: Inventory) -> bool:
    """Returns whether the entry is an Alertmanager with predicted pods, as none were listed."""
    return entry.what == "Alertmanager" and "Pod" not in inventory.listed


def pod_fields(spec: object) -> Json | None:
    """Returns only the fields of a spec that shape the operator's pods, or None if malformed."""
    try:
        checked = _checked({} if spec is None else spec)
    except ShapeError:
        return None
    kept = {name: value for name, value in checked.items() if name in _POD_FIELDS}
    # The other fields of `containers` and `thanos` may hold passwords.
    kept["containers"] = [
        {"name": container.get("name", ""), "ports": container.get("ports", [])}
        for container in kept.get("containers", ())
    ]
    return kept | ({"thanos": {}} if "thanos" in kept else {})


def selector_labels(resource: Resource) -> Labels:
    """Returns the labels that the operator puts on every pod. Models `makeSelectorLabels`."""
    kind, _, name = resource.ref
    labels = {
        "app.kubernetes.io/instance": name,
        "app.kubernetes.io/managed-by": "prometheus-operator",
        "app.kubernetes.io/name": _KINDS[kind].app,
    }
    if kind != "Alertmanager":
        labels["operator.prometheus.io/name"] = name
    return labels if kind == "PrometheusAgent" else labels | {_KINDS[kind].app: name}


def stateful_set(resource: Resource) -> Resource | None:
    """Returns the first shard's StatefulSet, or None if there is none or the spec is malformed."""
    spec = pod_fields(resource.spec)
    if spec is None or spec.get("mode") == "DaemonSet":
        return None
    kind, namespace, name = resource.ref
    version = {"app.kubernetes.io/version": spec.get("version", "").removeprefix("v")}
    labels = {**(version if spec.get("version") else {}), **dig(spec, "podMetadata", "labels")}
    labels |= selector_labels(resource)
    if kind != "Alertmanager":
        labels["operator.prometheus.io/shard"] = "0"
    annotations = dig(spec, "podMetadata", "annotations")
    template = {
        "metadata": {"labels": labels, "annotations": annotations},
        "spec": _pod_spec(kind, spec),
    }
    return Resource.of(
        {
            "kind": "StatefulSet",
            "metadata": {"name": f"{_KINDS[kind].prefix}-{name}", "namespace": namespace},
            "spec": {"replicas": spec.get("replicas", 1), "template": template},
        }
    )


def _pod_spec(kind: str, spec: Json) -> Json:
    """Returns the containers and ports of the pods that the operator runs for this spec."""

    def unless_local(name: str, number: int) -> list[Json]:
        return [] if spec.get("listenLocal") else [{"name": name, "containerPort": number}]

    web_ports = unless_local(spec.get("portName") or "web", _KINDS[kind].web_port)
    ports = {
        _KINDS[kind].container: [*web_ports, *(_MESH_PORTS if kind == "Alertmanager" else ())],
        "config-reloader": unless_local("reloader-web", 8080),
    }
    if "thanos" in spec:
        ports["thanos-sidecar"] = list(_THANOS_PORTS)
    # A strategic merge, as in `MergePatchContainers`: containers by name, and ports by number.
    for container in spec.get("containers", ()):
        added = container.get("ports", ())
        numbers = {port["containerPort"] for port in added}
        name = container.get("name", "")
        ports[name] = [
            *added,
            *(port for port in ports.get(name, ()) if port["containerPort"] not in numbers),
        ]
    return {
        "containers": [{"name": name, "ports": declared} for name, declared in ports.items()],
        "initContainers": [
            {"name": "init-config-reloader", "ports": unless_local("reloader-init", 8081)}
        ],
        "hostNetwork": spec.get("hostNetwork", False),
    }
