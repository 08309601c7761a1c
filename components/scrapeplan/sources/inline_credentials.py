"""Credentials that are written into a monitor itself, where a reference to a Secret belongs."""

from collections.abc import Iterator
from typing import Any

from scrapeplan.inventory.resources import FieldPath, Resource, as_mapping
from scrapeplan.sources.prometheus.redaction import Redactor

_PARAM = "__param_"


def in_monitor(monitor: Resource) -> list[FieldPath]:
    """Returns the fields with a password in a URL, or a parameter named like a credential."""
    return list(_found(monitor.spec, ("spec",), ""))


def _found(value: Any, path: FieldPath, param: str) -> Iterator[FieldPath]:
    """`param` is the name of the URL parameter that this value is for, if any."""
    if isinstance(value, str):
        # A value that starts with `$` is copied from a label.
        if not value.startswith("$") and Redactor(is_secret=False).param(param, value) != value:
            yield path
    elif isinstance(value, list):
        for i, item in enumerate(value):
            yield from _found(item, (*path, i), param)
    for key, inner in as_mapping(value).items():
        yield from _found(inner, (*path, key), _param(value, key, path))


def _param(fields: dict[str, Any], key: str, path: FieldPath) -> str:
    if path[-1] in ("params", "endpointParams"):
        return key
    if path[-2:-1] == ("params",):  # A Probe lists them.
        return str(fields.get("name")) if key == "values" else ""
    label = str(fields.get("targetLabel")) if key == "replacement" else key
    return label.removeprefix(_PARAM) if label.startswith(_PARAM) else ""
