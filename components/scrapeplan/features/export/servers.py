"""The settings of Prometheus that decide what it scrapes, fit to hand to anyone.

Fields are copied from a list, so that one which the operator adds later cannot leak.
"""

import json
from collections.abc import Collection, Mapping
from typing import Any

from scrapeplan.inventory import kinds, selection, selectors
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Json, Resource
from scrapeplan.inventory.shapes import LIMITS

_NAMESPACE_SELECTORS = tuple(map(selection.namespace_selector_field, kinds.MONITORS))
_SERVER_FIELDS = (
    *map(selection.selector_field, kinds.MONITORS),
    *_NAMESPACE_SELECTORS,
    *LIMITS,
    *(f"enforced{limit[0].upper()}{limit[1:]}" for limit in LIMITS),
    "arbitraryFSAccessThroughSMs",
    "enforcedNamespaceLabel",
    "excludedFromEnforcement",
    "ignoreNamespaceSelectors",
    "overrideHonorLabels",
    "podTargetLabels",
    "scrapeInterval",
    "scrapeTimeout",
    "serviceAccountName",
    "serviceDiscoveryRole",
    "shardingStrategy",
    "shards",
    "version",
)
_CLASS_FIELDS = ("attachMetadata", "default", "name")
_RULE_LISTS = ("metricRelabelings", "relabelings")


def exported(inventory: Inventory) -> list[Resource]:
    """The servers, then the namespaces whose labels bear on them."""
    servers = inventory.of_kind(*kinds.SERVERS)
    homes = {server.ref.namespace for server in servers}
    keys = {
        requirement["key"]
        for server in servers
        for field in _NAMESPACE_SELECTORS
        for requirement in selectors.requirements(server.spec.get(field, {}))
    } - {"kubernetes.io/metadata.name"}
    namespaces = [
        _manifest(each, {"labels": dict(sorted(labels.items()))}, {})
        for each in inventory.of_kind("Namespace")
        # A NetworkPolicy may admit Prometheus by any label of its namespace.
        if (labels := each.labels if each.ref.name in homes else _only(each.labels, keys))
    ]
    return [*map(_server, servers), *namespaces]


def _server(server: Resource) -> Resource:
    spec = _only(server.spec, _SERVER_FIELDS)
    if labels := server.spec.get("podMetadata", {}).get("labels"):
        spec["podMetadata"] = {"labels": labels}
    if classes := server.spec.get("scrapeClasses"):
        spec["scrapeClasses"] = [_scrape_class(each) for each in classes]
    # Through JSON, for the same bytes whatever the order of the keys that were read.
    ordered = json.loads(json.dumps(spec, sort_keys=True))
    return _manifest(server, {"namespace": server.ref.namespace}, {"spec": ordered})


def _scrape_class(fields: Json) -> Json:
    # A rule that sets a URL parameter may hold a token.
    return _only(fields, _CLASS_FIELDS) | {
        key: [rule for rule in rules if not rule.get("targetLabel", "").startswith("__param_")]
        for key, rules in _only(fields, _RULE_LISTS).items()
    }


def _manifest(source: Resource, metadata: Json, fields: Json) -> Resource:
    kind = source.ref.kind
    identity = {"apiVersion": kinds.KINDS[kind].api_version, "kind": kind}
    return Resource.of(identity | {"metadata": {"name": source.ref.name} | metadata} | fields)


def _only(fields: Mapping[str, Any], keys: Collection[str]) -> Json:
    return {key: value for key, value in fields.items() if key in keys}
