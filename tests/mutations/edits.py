"""Seeded single edits: change, empty or delete one field or one object."""

import copy
import random
import re
from typing import Any, NamedTuple

from tests.mutations import bases

# Text is changed by adding this, unless another value of the same field is taken.
SUFFIX = "-x"
# An edit picks a group by these weights, then an object, then a field.
_GROUPS = (
    (3, ("Prometheus",)),
    (4, ("ServiceMonitor", "PodMonitor", "ScrapeConfig", "Monitor")),
    (3, ("Service",)),
    (4, ("Deployment", "StatefulSet", "DaemonSet")),
    (3, ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding", "ServiceAccount")),
    (1, ("Secret",)),
    (1, ("NetworkPolicy",)),
    (1, ("Namespace", "Alertmanager", "ConfigMap", "PrometheusRule", "PodDisruptionBudget")),
)
_WHOLE_OBJECT, _ANY_FIELD = 0.1, 0.25
# Most fields of a manifest lie under these. The other edits keep out of them.
_BULK = {"args", "env", "metricRelabelings", "resources", "securityContext", "volumeMounts"}
_BULK |= {"volumes", "livenessProbe", "readinessProbe", "startupProbe", "tolerations"}
# The API server refuses any other text in these fields.
_CHOICES = {
    "action": ("keep", "drop", "replace", "labeldrop", "labelkeep"),
    "interval": ("5s", "2m"),
    "operator": ("In", "NotIn"),
    "policyTypes": ("Ingress", "Egress"),
    "protocol": ("TCP", "UDP"),
    "scheme": ("http", "https"),
    "scrapeInterval": ("5s", "15s", "2m"),
    "scrapeTimeout": ("5s", "2m"),
    "serviceDiscoveryRole": ("Endpoints", "EndpointSlice"),
    "version": ("2.55.1",),
}
_LONGEST_VALUE = 80


class Edit(NamedTuple):
    base: str
    # As `kind/namespace/name`.
    object: str
    # Empty for the whole object.
    path: tuple
    action: str
    value: Any = None

    def __str__(self):
        value = "" if self.action == "delete" else f" to {self.value!r}"
        field = ".".join(map(str, self.path))
        return f"{self.base}: {self.action} {self.object} {field}".rstrip() + value


def applied(edit):
    """Returns the base's objects with the edit made."""
    objects = dict(bases.objects(edit.base))
    if not edit.path:
        del objects[edit.object]
        return objects
    holder = objects[edit.object] = copy.deepcopy(objects[edit.object])
    *parents, last = edit.path
    for step in parents:
        holder = holder[step]
    if edit.action == "delete":
        del holder[last]
    else:
        holder[last] = edit.value
    return objects


def generate(base, count, seed):
    """Returns that many different edits."""
    chance, objects = random.Random(f"{base} {seed}"), bases.objects(base)
    groups = [
        (weight, keys)
        for weight, kinds in _GROUPS
        if (keys := [key for key, body in objects.items() if body["kind"] in kinds])
    ]
    found = {}
    while len(found) < count:
        (keys,) = chance.choices([keys for _, keys in groups], [weight for weight, _ in groups])
        if edit := _edit(base, chance.choice(keys), chance):
            found.setdefault(str(edit), edit)
    return list(found.values())


def _edit(base, key, chance):
    if chance.random() < _WHOLE_OBJECT:
        return Edit(base, key, (), "delete")
    body = bases.objects(base)[key]
    # Without its type or its metadata, a manifest is no object.
    fields = [
        (path, value)
        for path, value in _fields(body)
        if path not in (("apiVersion",), ("kind",), ("metadata",))
    ]
    if chance.random() >= _ANY_FIELD:
        fields = [(path, value) for path, value in fields if not _is_bulk(body["kind"], path)]
    path, old = chance.choice(fields)
    action = chance.choice(("change", "change", "empty", "delete"))
    if action == "delete":
        return Edit(base, key, path, action)
    if action == "empty":
        return Edit(base, key, path, action, type(old)()) if old else None
    if isinstance(old, dict | list):
        return None
    return Edit(base, key, path, action, _other(base, body["kind"], path, old, chance))


def _is_bulk(kind, path):
    if path[:2] == ("metadata", "labels"):
        return not kind.endswith(("Service", "Monitor", "Namespace"))
    return path[0] != "rules" and not _BULK.isdisjoint(path)


def _fields(value, path=()):
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, step), inner
            yield from _fields(inner, (*path, step))


def _other(base, kind, path, old, chance):
    if isinstance(old, bool):
        return not old
    if isinstance(old, int):
        return chance.choice([each for each in (1, old + 1) if each != old])
    if old in ("true", "false"):
        return str(old == "false").lower()
    name = _name(path)
    if name in _CHOICES:
        return chance.choice([each for each in _CHOICES[name] if each != old])
    if len(old) > _LONGEST_VALUE:
        return "changed"
    if re.search(r"\d{4}", old):
        return re.sub(r"\d{4}", lambda port: str(int(port[0]) + 1), old, count=1)
    others = {
        value
        for body in bases.objects(base).values()
        for other, value in _fields(body)
        if isinstance(value, str) and value != old and len(value) <= _LONGEST_VALUE
        if (body["kind"], _shape(other)) == (kind, _shape(path))
        or name == _name(other) == "namespace"
    }
    # Another object's name would replace that object, which is two edits. A namespace must exist.
    if others and path != ("metadata", "name") and (name == "namespace" or chance.random() < 0.3):
        return chance.choice(sorted(others))
    return old + SUFFIX


def _name(path):
    return _shape(path)[-1]


def _shape(path):
    return [step for step in path if isinstance(step, str)]
