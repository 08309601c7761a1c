"""Secrets, ConfigMaps and keys that an endpoint refers to and that are not there.

Secrets are never read from a cluster, and are often kept out of a repository. So an absent one
is a fault only where the files look like the whole story of its namespace.
"""

from collections.abc import Iterator
from typing import Any

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.monitors import Endpoint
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
# Kubernetes, Istio and OpenShift put these into every namespace.
_PROVIDED = frozenset({"kube-root-ca.crt", "istio-ca-root-cert", "openshift-service-ca.crt"})


def faults(endpoint: Endpoint, namespace: str, inventory: Inventory) -> Iterator[Rejection]:
    """Yields a fault for each key that `GetSecretKey` or `GetConfigMapKey` would not find."""
    for field in filter(endpoint.fields.__contains__, _HOLDERS):
        for path, reference in _references(endpoint.fields[field], (*endpoint.path, field)):
            kind = "ConfigMap" if path[-1] == "configMap" else "Secret"
            ref, key = Ref(kind, namespace, reference["name"]), reference.get("key", "")
            holder = inventory.get(ref)
            if holder is None and _would_be_in_input(ref, inventory):
                reason = f"the {kind} {ref.qualified} is not in the input"
                fix = f"Create it in {namespace}, or correct the name."
                yield Rejection(reason, fix, (*path, "name"), missing_reference=True)
            # One with no keys at all is waiting for a controller, as a service account's token is.
            elif holder and (keys := holder.body.get("data")) and key not in keys:
                reason = f'the {kind} {ref.qualified} has no key "{key}"'
                fix = f"Add it, or use one of {', '.join(sorted(keys))}."
                yield Rejection(reason, fix, (*path, "key"), missing_reference=True)


def _references(value: Any, path: FieldPath) -> Iterator[tuple[FieldPath, Json]]:
    if isinstance(value, list):
        for i, item in enumerate(value):
            yield from _references(item, (*path, i))
    elif isinstance(value, dict) and path[-1] != "endpointParams":
        name, key = value.get("name"), value.get("key", "")
        if name and isinstance(name, str) and isinstance(key, str):
            yield path, value
        for field in sorted(value):
            yield from _references(value[field], (*path, field))


def _would_be_in_input(ref: Ref, inventory: Inventory) -> bool:
    """Returns whether the object's absence from the files proves that it does not exist.

    That needs others of its kind in that namespace, and no cluster or controller that adds more.
    """
    return (
        bool(inventory.of_kind(ref.kind, namespace=ref.namespace))
        and not inventory.listed
        and ref.name not in _PROVIDED
        and all(
            each.body["apiVersion"].startswith("monitoring.coreos.com/")
            for each in inventory.custom_in(ref.namespace)
        )
    )
