"""Grafana's JSON model of a dashboard, reduced to titles and queries."""

import base64
import binascii
import json
import re
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from scrapeplan.inventory.dashboards import Dashboard, Panel
from scrapeplan.inventory.resources import Json, Location, as_text

# The label by which Grafana's sidecar finds ConfigMaps.
LABEL = "grafana_dashboard"

_MOST_UNPACKED_BYTES = 64 * 1024 * 1024
_VARIABLE = re.compile(r"\$\{?(\w+)(?::\w+)?\}?|\[\[(\w+)\]\]")
_PROMETHEUS_TYPES = re.compile(r"prometheus|victoriametrics-(metrics-)?datasource")
# Old dashboards give only the name of a data source.
_OTHER_NAMES = re.compile(
    r"loki|logs|elastic|opensearch|influx|graphite|tempo|jaeger|sql|postgres|cloudwatch|-- grafana",
    re.IGNORECASE,
)


def from_text(text: Any, name: str, location: Location) -> Dashboard | None:
    """Returns None for JSON that is something other than a dashboard."""
    try:
        model = (
            json.loads(text.removeprefix("\ufeff"), strict=False) if isinstance(text, str) else text
        )
        # The HTTP API and Grafana's own resources wrap the model.
        for wrapper in ("dashboard", "spec"):
            model = _mapping(model).get(wrapper) or model
        if not _mapping(model).keys() & {"panels", "rows", "elements"}:
            return None
        types = _variable_types(model)
        panels = (*_panels(model, types), *_elements(model, types))
    except (ValueError, RecursionError):
        return Dashboard(name, location, fault="it is not JSON")
    return Dashboard(_text(model.get("title")) or name, location, panels)


def from_base64(encoded: object, name: str, location: Location) -> Dashboard | None:
    """As `from_text`, for `binaryData` and `gzipJson`."""
    try:
        data = base64.b64decode(as_text(encoded))
        if data.startswith(b"\x1f\x8b"):
            data = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(data, _MOST_UNPACKED_BYTES)
        return from_text(data.decode(), name, location)
    except (binascii.Error, zlib.error, ValueError):
        return Dashboard(name, location, fault="it is not JSON in base64")


def _panels(parent: Json, types: Mapping[str, str]) -> Iterator[Panel]:
    for panel in (*_items(parent, "panels"), *_items(parent, "rows")):
        own = panel.get("datasource")
        queries = tuple(
            each["expr"]
            for each in _items(panel, "targets")
            if _text(each.get("expr")).strip()
            and each.get("hide") is not True
            and _is_prometheus(each.get("datasource") or own, types)
        )
        if queries:
            yield Panel(_text(panel.get("title")) or "untitled", queries)
        yield from _panels(panel, types)


def _elements(model: Json, types: Mapping[str, str]) -> Iterator[Panel]:
    """Yields the panels of the schema that came with Grafana 12."""
    for element in _mapping(model.get("elements")).values():
        panel, queries = _spec(element), []
        for each in map(_spec, _items(_spec(panel.get("data")), "queries")):
            query = _mapping(each.get("query"))
            source = {"type": query.get("group") or query.get("kind")}
            text = _text(_spec(query).get("expr"))
            if text.strip() and not each.get("hidden") and _is_prometheus(source, types):
                queries.append(text)
        if queries:
            yield Panel(_text(panel.get("title")) or "untitled", tuple(queries))


def _variable_types(model: Json) -> dict[str, str]:
    """Returns the type of data source that each variable or input stands for."""
    variables = _items(_mapping(model.get("templating")), "list")
    chosen = (each for each in variables if each.get("type") == "datasource")
    types = {_text(each.get("name")): _text(each.get("query")) for each in chosen}
    return types | {
        _text(e.get("name")): _text(e.get("pluginId")) for e in _items(model, "__inputs")
    }


def _is_prometheus(source: Any, types: Mapping[str, str]) -> bool:
    """The default data source is taken to be one."""
    name = _text(source) or _text(_mapping(source).get("uid"))
    kind = _text(_mapping(source).get("type"))
    if variable := _VARIABLE.fullmatch(name):
        kind = types.get(variable[1] or variable[2]) or kind
    if kind and kind != "datasource":
        return bool(_PROMETHEUS_TYPES.search(kind))
    return "prom" in name.lower() or not _OTHER_NAMES.search(name)


def _mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _spec(value: Any) -> Json:
    return _mapping(_mapping(value).get("spec"))


def _items(parent: Json, field: str) -> list[Json]:
    items = parent.get(field)
    return [each for each in items if isinstance(each, dict)] if isinstance(items, list) else []


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""
