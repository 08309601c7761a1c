"""The settings of Prometheus that decide what it scrapes, safe to share with anyone.

Only listed fields are copied, so that a field which the operator adds later cannot leak.
"""

import json
from collections.abc import Collection, Mapping
from typing import Any

from scrapeplan.inventory import kinds, scrapers, shapes
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.operator import rulers, servers
from scrapeplan.inventory.resources import Json, Resource

_SERVER_FIELDS = {name for name, field in shapes.SERVER_FIELDS.items() if field.is_exported}
_RULER_FIELDS = shapes.RULER_FIELDS.keys() - {"podMetadata", "replicas"}
_CLASS_FIELDS = ("attachMetadata", "default", "name")
_RULE_LISTS = ("metricRelabelings", "relabelings")


def exported(inventory: Inventory) -> list[Resource]:
    """Returns the servers and the Namespaces whose labels matter to them, with only safe fields."""
    own, others = servers.in_inventory(inventory), scrapers.servers_in(inventory)
    every_server = [*own, *others]
    homes = {server.ref.namespace for server in every_server}
    namespace_selectors = [
        selector for server in every_server for selector in server.namespace_selectors.values()
    ]
    namespace_selectors += (
        ruler.namespace_selector or {} for ruler in rulers.in_inventory(inventory)
    )
    keys = {
        requirement["key"]
        for selector in namespace_selectors
        for requirement in selectors.requirements(selector)
    } - {"kubernetes.io/metadata.name"}
    namespaces = []
    for namespace in inventory.of_kind("Namespace"):
        # A NetworkPolicy may admit Prometheus by any label of its namespace.
        labels = namespace.labels if namespace.ref.name in homes else _only(namespace.labels, keys)
        if labels:
            namespaces.append(_manifest(namespace, {"labels": dict(sorted(labels.items()))}, {}))
    thanos = inventory.of_kind("ThanosRuler")
    return [
        *map(_exported_server, own),
        *map(_exported_scraper, others),
        *(_with_spec(ruler, _only(ruler.spec, _RULER_FIELDS)) for ruler in thanos),
        *namespaces,
    ]


def _exported_server(server: servers.Server) -> Resource:
    """Returns a Prometheus or PrometheusAgent with only the fields that are safe to share."""
    spec = _only(server.spec, _SERVER_FIELDS | _RULER_FIELDS)
    # Only parts of these two are safe to hand out.
    if spec.pop("podMetadata", None) and server.pod_labels:
        spec["podMetadata"] = {"labels": server.pod_labels}
    if classes := spec.pop("scrapeClasses", None):
        spec["scrapeClasses"] = [_exported_scrape_class(scrape_class) for scrape_class in classes]
    return _with_spec(server, spec)


def _exported_scraper(server: Resource) -> Resource:
    """Returns a scraper other than Prometheus, such as a VMAgent, in a form that is safe to share.

    Its spec was already cut down, when it was read, to the fields that bear on scraping.
    """

    def safe(fields: Json) -> Json:
        inner = {key: safe(value) for key, value in fields.items() if isinstance(value, dict)}
        classes = [_exported_scrape_class(item) for item in fields.get("scrapeClasses", ())]
        return fields | inner | ({"scrapeClasses": classes} if classes else {})

    body = _with_spec(server, safe(server.spec)).body
    # A collector's pods get its labels.
    labels = {"labels": dict(sorted(server.labels.items()))} if server.labels else {}
    own = {"apiVersion": server.body["apiVersion"], "metadata": body["metadata"] | labels}
    return Resource.of(body | own)


def _with_spec(server: Resource, spec: Json) -> Resource:
    """Returns a manifest with the server's kind, name and namespace, and this spec."""
    # Sort the keys, so that the output does not depend on the order in which they were read.
    ordered = json.loads(json.dumps(spec, sort_keys=True))
    return _manifest(server, {"namespace": server.ref.namespace}, {"spec": ordered})


def _exported_scrape_class(fields: Json) -> Json:
    """Returns a scrape class without its credentials."""
    # A rule that sets a URL parameter may hold a token.
    return _only(fields, _CLASS_FIELDS) | {
        key: [rule for rule in rules if not rule.get("targetLabel", "").startswith("__param_")]
        for key, rules in _only(fields, _RULE_LISTS).items()
    }


def _manifest(source: Resource, metadata: Json, fields: Json) -> Resource:
    """Returns a new object with the source's kind and name, and these metadata and fields."""
    kind = source.ref.kind
    identity = {"apiVersion": kinds.KINDS[kind].api_version, "kind": kind}
    return Resource.of(identity | {"metadata": {"name": source.ref.name} | metadata} | fields)


def _only(fields: Mapping[str, Any], keys: Collection[str]) -> Json:
    """Returns the fields that have one of these keys."""
    return {key: value for key, value in fields.items() if key in keys}
