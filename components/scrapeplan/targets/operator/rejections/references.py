"""Secrets, ConfigMaps and keys that an endpoint refers to and that are not there.

Secrets are never read from a cluster, and are often kept out of a repository. So an absent one
is a fault only where the change at hand deletes it.
"""

from collections.abc import Iterator
from typing import Any

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operator.monitors import MonitorEndpoint
from scrapeplan.inventory.resources import FieldPath, Json, Ref
from scrapeplan.targets.operator.rejections.record import Rejection

_HOLDERS = (
    "authorization",
    "basicAuth",
    "bearerTokenSecret",
    "oauth2",
    "proxyConnectHeader",
    "tlsConfig",
)


def faults(endpoint: MonitorEndpoint, namespace: str, inventory: Inventory) -> Iterator[Rejection]:
    """Yields a fault for each key that `GetSecretKey` or `GetConfigMapKey` would not find."""
    for field in filter(endpoint.fields.__contains__, _HOLDERS):
        for path, reference in _references(endpoint.fields[field], (*endpoint.path, field)):
            if rejection := fault(reference, path, namespace, inventory):
                yield rejection


def fault(
    reference: Json, path: FieldPath, namespace: str, inventory: Inventory
) -> Rejection | None:
    """Returns why the `name` and `key` at this path lead nowhere, if the input shows that."""
    kind = "ConfigMap" if path[-1] == "configMap" else "Secret"
    ref, key = Ref(kind, namespace, reference["name"]), reference.get("key", "")
    holder, keys = inventory.get(ref), _data_of(ref, inventory)
    if holder is None and _is_gone(ref, inventory):
        reason = f"the {kind} {ref.qualified} was deleted"
        fix = "Restore it, or refer to one that exists."
        return Rejection(reason, fix, (*path, "name"), missing_reference=ref)
    if holder is None or key in keys or not _has_ever_had_keys(ref, inventory):
        return None
    reason = f'the {kind} {ref.qualified} has no key "{key}"'
    fix = f"Add it, or use one of {', '.join(sorted(keys))}." if keys else "Add it."
    return Rejection(reason, fix, (*path, "key"), missing_reference=ref)


def _references(value: Any, path: FieldPath) -> Iterator[tuple[FieldPath, Json]]:
    """Yields each reference to a Secret's or ConfigMap's key inside a value, with its path."""
    if isinstance(value, list):
        for i, item in enumerate(value):
            yield from _references(item, (*path, i))
    elif isinstance(value, dict) and path[-1] != "endpointParams":
        name, key = value.get("name"), value.get("key", "")
        if name and isinstance(name, str) and isinstance(key, str):
            yield path, value
        for field in sorted(value):
            yield from _references(value[field], (*path, field))


def _data_of(ref: Ref, inventory: Inventory | None) -> Json:
    holder = inventory.get(ref) if inventory else None
    return holder.body.get("data", {}) if holder else {}


def _has_ever_had_keys(ref: Ref, inventory: Inventory) -> bool:
    """Returns whether a Secret or ConfigMap has keys, before or after the change.

    An object without any is waiting for a controller, as a service account's token is.
    """
    return bool(_data_of(ref, inventory) or _data_of(ref, inventory.base))


def _is_gone(ref: Ref, inventory: Inventory) -> bool:
    """Returns whether the object was deleted, and not handed to a controller that makes it."""
    return inventory.was_deleted(ref) and not may_have_maker(ref, inventory)


def may_have_maker(ref: Ref, inventory: Inventory) -> bool:
    """Returns whether an ExternalSecret or the like has the object's name, or has just come."""
    return any(
        custom.ref.kind.endswith(("Secret", "Certificate"))
        and (custom.ref.name == ref.name or not _is_in_base(custom.ref, inventory))
        for custom in inventory.custom_in(ref.namespace)
    )


def _is_in_base(custom: Ref, inventory: Inventory) -> bool:
    before = inventory.base.custom_in(custom.namespace) if inventory.base else ()
    return any(resource.ref == custom for resource in before)
