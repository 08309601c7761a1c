"""Grafana's JSON model of a dashboard, reduced to titles and queries."""

import base64
import binascii
import json
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from scrapeplan.inventory.dashboards import Dashboard
from scrapeplan.inventory.readers import Reader
from scrapeplan.inventory.resources import Json, Location, Ref, as_mapping, as_mappings, as_text

# The label by which Grafana's sidecar finds ConfigMaps.
LABEL = "grafana_dashboard"
NOT_JSON = "it is not JSON"

# A panel's title and its queries.
_Panel = tuple[str, tuple[str, ...]]

_MOST_UNPACKED_BYTES = 64 * 1024 * 1024
_VARIABLE = re.compile(r"\$\{?(\w+)(?::\w+)?\}?|\[\[(\w+)\]\]")
_PROMETHEUS_TYPES = re.compile(r"prometheus|victoriametrics-(metrics-)?datasource")
# Old dashboards give only the name of a data source.
_NON_PROMETHEUS_NAMES = re.compile(
    r"loki|logs|elastic|opensearch|influx|graphite|tempo|jaeger|sql|postgres|cloudwatch|-- grafana",
    re.IGNORECASE,
)


def from_text(text: Any, name: str, locate: Callable[[], Location]) -> Dashboard | None:
    """Parses a dashboard from JSON text or parsed data. Returns None if it is no dashboard."""
    try:
        model = (
            json.loads(text.removeprefix("\ufeff"), strict=False) if isinstance(text, str) else text
        )
        # The HTTP API and Grafana's own resources wrap the model.
        for wrapper in ("dashboard", "spec"):
            model = as_mapping(model).get(wrapper) or model
        if not as_mapping(model).keys() & {"panels", "rows", "elements"}:
            return None
        types = _variable_types(model)
        panels = (*_panels(model, types), *_v2_panels(model, types))
    except (ValueError, RecursionError):
        return Dashboard(name, locate, fault=NOT_JSON)
    dashboard = Ref("Dashboard", "", _text(model.get("title")) or name)
    readers = (Reader(title, "panel", dashboard, locate, queries) for title, queries in panels)
    return Dashboard(dashboard.name, locate, tuple(readers), _text(model.get("uid")))


def from_base64(encoded: object, name: str, locate: Callable[[], Location]) -> Dashboard | None:
    """Parses a dashboard in base64, gzipped or not, as in `binaryData` and `gzipJson`."""
    try:
        data = base64.b64decode(as_text(encoded))
        if data.startswith(b"\x1f\x8b"):
            data = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(data, _MOST_UNPACKED_BYTES)
        return from_text(data.decode(), name, locate)
    except (binascii.Error, zlib.error, ValueError):
        return Dashboard(name, locate, fault="it is not JSON in base64")


def _panels(parent: Json, types: Mapping[str, str]) -> Iterator[_Panel]:
    """Yields the panels with Prometheus queries in a dashboard or row, nested ones included."""
    for panel in (*_items(parent, "panels"), *_items(parent, "rows")):
        panel_datasource = panel.get("datasource")
        queries = tuple(
            target["expr"]
            for target in _items(panel, "targets")
            if _text(target.get("expr")).strip()
            and target.get("hide") is not True
            and _is_prometheus(target.get("datasource") or panel_datasource, types)
        )
        if queries:
            yield _text(panel.get("title")) or "untitled", queries
        yield from _panels(panel, types)


def _v2_panels(model: Json, types: Mapping[str, str]) -> Iterator[_Panel]:
    """Yields the panels of the schema that came with Grafana 12."""
    for element in as_mapping(model.get("elements")).values():
        panel, queries = _spec(element), []
        for panel_query in map(_spec, _items(_spec(panel.get("data")), "queries")):
            query = as_mapping(panel_query.get("query"))
            source = {"type": query.get("group") or query.get("kind")}
            text = _text(_spec(query).get("expr"))
            if text.strip() and not panel_query.get("hidden") and _is_prometheus(source, types):
                queries.append(text)
        if queries:
            yield _text(panel.get("title")) or "untitled", tuple(queries)


def _variable_types(model: Json) -> dict[str, str]:
    """Returns the type of data source that each variable or input stands for."""
    types = {}
    for variable in _items(as_mapping(model.get("templating")), "list"):
        if variable.get("type") == "datasource":
            types[_text(variable.get("name"))] = _text(variable.get("query"))
    for declared in _items(model, "__inputs"):
        types[_text(declared.get("name"))] = _text(declared.get("pluginId"))
    return types


def _is_prometheus(source: Any, types: Mapping[str, str]) -> bool:
    """Returns whether a data source takes PromQL. The default data source is assumed to."""
    name = _text(source) or _text(as_mapping(source).get("uid"))
    kind = _text(as_mapping(source).get("type"))
    if variable := _VARIABLE.fullmatch(name):
        kind = types.get(variable[1] or variable[2]) or kind
    if kind and kind != "datasource":
        return bool(_PROMETHEUS_TYPES.search(kind))
    return "prom" in name.lower() or not _NON_PROMETHEUS_NAMES.search(name)


def _spec(value: Any) -> Json:
    return as_mapping(as_mapping(value).get("spec"))


def _items(parent: Json, field: str) -> list[Json]:
    return as_mappings(parent.get(field))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""
