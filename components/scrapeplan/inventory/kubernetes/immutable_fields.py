"""The fields that the API server does not let an update change, on the path from pod to target.

Models the `Validate…Update` functions of Kubernetes 1.34. Jobs and Pods are left out: they are
often gone before the next change, and are then created anew.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from scrapeplan.inventory.kubernetes import names, validation, workloads
from scrapeplan.inventory.resources import FieldPath, Json, Resource, as_mapping, as_mappings, dig


class ImmutableField(NamedTuple):
    kinds: tuple[str, ...]
    path: tuple[str, ...]
    # Whether the API server refuses a change from the first value to the second. None means absent.
    is_refused: Callable[[Any, Any], bool]
    # False if a refusal costs no target unless the pod template changes in the same update.
    matters_alone: bool = True


def _selector_differs(old: Json | None, new: Json | None) -> bool:
    # A workload without a selector is a Kustomize patch, and not a whole object.
    return bool(old and new and _without_empty(old) != _without_empty(new))


def _cluster_ip_differs(old: str | None, new: str | None) -> bool:
    # An update without an address keeps the old one. A newly written address may equal the
    # allocated one.
    return bool(new) and new != old and (bool(old) or new == "None")


def _role_differs(old: Any, new: Any) -> bool:
    roles = [(as_mapping(ref).get("kind"), as_mapping(ref).get("name")) for ref in (old, new)]
    return bool(old and new) and roles[0] != roles[1]


def _volume_claims_differ(old: Any, new: Any) -> bool:
    def normalised(claim: Json) -> Any:
        spec = {"volumeMode": "Filesystem"} | as_mapping(claim.get("spec"))
        return _without_empty({"metadata": claim.get("metadata"), "spec": spec})

    return list(map(normalised, as_mappings(old))) != list(map(normalised, as_mappings(new)))


def _differs(default: str) -> Callable[[Any, Any], bool]:
    """Returns a function that compares two values, reading an absent value as `default`."""
    return lambda old, new: (old or default) != (new or default)


_SELECTING = ("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet")
FIELDS = (
    ImmutableField(_SELECTING, ("spec", "selector"), _selector_differs),
    ImmutableField(("StatefulSet",), ("spec", "serviceName"), _differs("")),
    ImmutableField(
        ("StatefulSet",), ("spec", "podManagementPolicy"), _differs("OrderedReady"), False
    ),
    ImmutableField(
        ("StatefulSet",), ("spec", "volumeClaimTemplates"), _volume_claims_differ, False
    ),
    ImmutableField(("Service",), ("spec", "clusterIP"), _cluster_ip_differs),
    ImmutableField(("EndpointSlice",), ("addressType",), _differs("")),
    ImmutableField(("ClusterRoleBinding", "RoleBinding"), ("roleRef",), _role_differs),
)
KINDS = tuple(sorted({kind for field in FIELDS for kind in field.kinds}))


def changed(old: Resource, new: Resource) -> list[FieldPath]:
    """Returns the immutable fields for which the API server would refuse this update."""
    # OpenKruise's sets share the built-in kinds' names. An ExternalName Service has no cluster IP.
    if workloads.is_custom(new) or "ExternalName" in (old.spec.get("type"), new.spec.get("type")):
        return []
    paths: list[FieldPath] = []
    for field in FIELDS:
        if new.ref.kind not in field.kinds:
            continue
        before, after = (
            dig(side.body, *field.path[:-1]).get(field.path[-1]) for side in (old, new)
        )
        matters = field.matters_alone or workloads.template(old) != workloads.template(new)
        if matters and field.is_refused(before, after) and _is_known(before) and _is_known(after):
            paths.append(field.path)
    return paths


def _without_empty(value: Any) -> Any:
    """Returns the value without the empty fields that the API server reads as absent."""
    if isinstance(value, list):
        return list(map(_without_empty, value))
    if not isinstance(value, dict):
        return value
    fields = {key: _without_empty(inner) for key, inner in value.items()}
    return {key: inner for key, inner in fields.items() if inner not in (None, [], {})}


def _is_known(value: Any) -> bool:
    """Returns False for a value that a template or a substitution has yet to fill in."""
    if isinstance(value, dict | list):
        return all(map(_is_known, value.values() if isinstance(value, dict) else value))
    return not (validation.PLACEHOLDER.search(str(value)) or names.UNKNOWN in str(value))
