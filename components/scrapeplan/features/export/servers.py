"""The settings of Prometheus that decide what it scrapes, fit to hand to anyone.

Fields are copied from a list, so that one which the operator adds later cannot leak.
"""

import json
from collections.abc import Collection, Mapping
from typing import Any

from scrapeplan.inventory import kinds, rulers, scrapers, selectors, servers, shapes
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Json, Resource

_SERVER_FIELDS = {name for name, field in shapes.SERVER_FIELDS.items() if field.is_exported}
_RULER_FIELDS = shapes.RULER_FIELDS.keys() - {"podMetadata", "replicas"}
_CLASS_FIELDS = ("attachMetadata", "default", "name")
_RULE_LISTS = ("metricRelabelings", "relabelings")


def exported(inventory: Inventory) -> list[Resource]:
    """Returns the servers and the Namespaces whose labels matter to them, with only safe fields."""
    own, others = servers.in_inventory(inventory), scrapers.servers_in(inventory)
    found = [*own, *others]
    homes = {server.ref.namespace for server in found}
    by_namespace = [each for server in found for each in server.namespace_selectors.values()]
    by_namespace += (each.namespace_selector or {} for each in rulers.in_inventory(inventory))
    keys = {
        requirement["key"]
        for selector in by_namespace
        for requirement in selectors.requirements(selector)
    } - {"kubernetes.io/metadata.name"}
    namespaces = [
        _manifest(each, {"labels": dict(sorted(labels.items()))}, {})
        for each in inventory.of_kind("Namespace")
        # A NetworkPolicy may admit Prometheus by any label of its namespace.
        if (labels := each.labels if each.ref.name in homes else _only(each.labels, keys))
    ]
    thanos = inventory.of_kind("ThanosRuler")
    return [
        *map(_server, own),
        *map(_other_server, others),
        *(_with_spec(e, _only(e.spec, _RULER_FIELDS)) for e in thanos),
        *namespaces,
    ]


def _server(server: servers.Server) -> Resource:
    spec = _only(server.spec, _SERVER_FIELDS | _RULER_FIELDS)
    # Only parts of these two are safe to hand out.
    if spec.pop("podMetadata", None) and server.pod_labels:
        spec["podMetadata"] = {"labels": server.pod_labels}
    if classes := spec.pop("scrapeClasses", None):
        spec["scrapeClasses"] = [_scrape_class(each) for each in classes]
    return _with_spec(server, spec)


def _other_server(server: Resource) -> Resource:
    """Its spec has had only the fields that bear on scraping since it was read."""

    def safe(fields: Json) -> Json:
        inner = {key: safe(each) for key, each in fields.items() if isinstance(each, dict)}
        classes = [_scrape_class(each) for each in fields.get("scrapeClasses", ())]
        return fields | inner | ({"scrapeClasses": classes} if classes else {})

    body = _with_spec(server, safe(server.spec)).body
    # A collector's pods get its labels.
    labels = {"labels": dict(sorted(server.labels.items()))} if server.labels else {}
    own = {"apiVersion": server.body["apiVersion"], "metadata": body["metadata"] | labels}
    return Resource.of(body | own)


def _with_spec(server: Resource, spec: Json) -> Resource:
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
