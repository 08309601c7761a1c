"""The types of the fields that scrapeplan reads, checked once so that no later step has to.

A shape is a type or tuple of types, `[shape]` for a list, or a dict of fields, where `"*"`
stands for every key and a trailing `!` marks a required field. Fields that are not named pass
through unchecked. Code that starts to read a new field adds it here.
"""

from typing import Any

from scrapeplan.inventory.resources import FieldPath, Json, as_text


class ShapeError(ValueError):
    def __init__(self, path: FieldPath, problem: str) -> None:
        super().__init__(problem)
        self.path = path


class Text:
    """A string, or a scalar that lacks its quotes."""


LABELS = {"*": Text}
PORT = (int, str)
SELECTOR = {
    "matchLabels": LABELS,
    "matchExpressions": [{"key!": str, "operator!": str, "values": [Text]}],
}
# Annotations keep their types, so that their readers can point out missing quotes.
_POD_METADATA = {"labels": LABELS, "annotations": dict}
METADATA = _POD_METADATA | {
    "name": Text,
    "namespace": Text,
    "creationTimestamp": str,
    "ownerReferences": [{"apiVersion": str, "kind!": str, "name!": Text}],
    "managedFields": [{"manager": str, "fieldsV1": dict}],
}
_CONTAINER = {"name": Text, "ports": [{"containerPort!": int, "name": Text, "protocol": str}]}
_POD_SPEC = {"containers": [_CONTAINER], "initContainers": [_CONTAINER]}
_TEMPLATE = {"metadata": _POD_METADATA, "spec": _POD_SPEC}
_WORKLOAD_SPEC = {"selector": SELECTOR, "template": _TEMPLATE, "replicas": int}
_SERVER_SPEC = {
    f"{kind}{field}": SELECTOR
    for kind in ("serviceMonitor", "podMonitor", "probe", "scrapeConfig")
    for field in ("Selector", "NamespaceSelector")
}
_ENDPOINT = {"port": PORT, "targetPort": PORT}

_SHAPES: dict[str, Json] = {
    "Deployment": {"spec": _WORKLOAD_SPEC},
    "StatefulSet": {"spec": _WORKLOAD_SPEC},
    "DaemonSet": {"spec": _WORKLOAD_SPEC},
    "ReplicaSet": {"spec": _WORKLOAD_SPEC},
    "Job": {"spec": _WORKLOAD_SPEC},
    "CronJob": {"spec": {"jobTemplate": {"spec": _WORKLOAD_SPEC}}},
    "ReplicationController": {"spec": _WORKLOAD_SPEC | {"selector": LABELS}},
    "Pod": {"spec": _POD_SPEC, "status": {"phase": str}},
    "Service": {
        "spec": {
            "selector": LABELS,
            "ports": [{"name": Text, "port!": int, "targetPort": PORT, "protocol": str}],
        }
    },
    "Prometheus": {"spec": _SERVER_SPEC},
    "PrometheusAgent": {"spec": _SERVER_SPEC},
    "ServiceMonitor": {"spec": {"selector": SELECTOR, "endpoints": [_ENDPOINT]}},
    "PodMonitor": {"spec": {"selector": SELECTOR, "podMetricsEndpoints": [_ENDPOINT]}},
    "Secret": {"data": dict, "stringData": dict},
    "ConfigMap": {"data": dict, "binaryData": dict},
}
_NAMES = {
    int: "a whole number",
    str: "text",
    bool: "true or false",
    dict: "a mapping",
    list: "a list",
}


def conform(body: Json, kind: str) -> Json:
    """A copy of the body with nulls dropped, as the API server drops them, and labels as text."""
    shape = {"metadata": METADATA, "spec": dict, "status": dict} | _SHAPES.get(kind, {})
    conformed: Json = _conform(body, shape, ())
    return conformed


def _conform(value: Any, shape: Any, path: FieldPath) -> Any:
    if isinstance(shape, dict):
        return _conform_mapping(_conform(value, dict, path), shape, path)
    if isinstance(shape, list):
        items = enumerate(_conform(value, list, path))
        return [_conform(item, shape[0], (*path, i)) for i, item in items]
    if shape is Text:
        return _conform(value, str, path) if isinstance(value, dict | list) else as_text(value)
    allowed = shape if isinstance(shape, tuple) else (shape,)
    if type(value) not in allowed:
        raise ShapeError(path, f"must be {' or '.join(_NAMES[each] for each in allowed)}")
    return value


def _conform_mapping(mapping: Json, shape: Json, path: FieldPath) -> Json:
    if "*" in shape:
        return {key: _conform(value, shape["*"], (*path, key)) for key, value in mapping.items()}
    result = {key: value for key, value in mapping.items() if value is not None}
    for field, inner in shape.items():
        key = field.removesuffix("!")
        if key in result:
            result[key] = _conform(result[key], inner, (*path, key))
        elif key != field:
            raise ShapeError(path, f'needs the field "{key}"')
    return result


def dotted(path: FieldPath) -> str:
    """A path as people write it: `spec.endpoints[0].port`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")
