"""Credentials written into a monitor or an annotation, where a reference to a Secret belongs."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from scrapeplan.inventory.credentials import HIDDEN, PARAM_PREFIX, Redactor
from scrapeplan.inventory.resources import FieldPath, Json, Resource, as_mapping
from scrapeplan.parsing import documents


def in_monitor(monitor: Resource) -> list[FieldPath]:
    """Returns the fields with a password in a URL, or a parameter named like a credential."""
    return [path for path, _, _ in _find_credentials(monitor.spec, ("spec",), "")]


def hidden(part: Any, *bodies: Json) -> Any:
    """Returns a part of one of these bodies, with `HIDDEN` in place of their credentials."""
    credentials = _find_credentials(list(bodies), (), "")
    return _replaced(part, {value: redacted for _, value, redacted in credentials})


def in_annotation(name: str, value: str) -> str:
    """Returns an annotation's value with `HIDDEN` in place of its credentials.

    The annotation may be one parameter, as `prometheus.io/param_token` is, or hold endpoints.
    """
    redacted = Redactor().param(name.partition("param_")[2], value)
    if redacted == HIDDEN or not re.search("(?i)param", value):
        return redacted
    try:
        data = [document.data for document in documents.parse(value, last_key_wins=True)]
    except documents.DocumentError:
        return HIDDEN
    # YAML may spell a value in many ways, so the text is written anew and not searched.
    shown = hidden(data, *data)
    return redacted if shown == data else json.dumps(shown[0] if len(shown) == 1 else shown)


def _replaced(value: Any, redacted: Mapping[str, str]) -> Any:
    """Returns nested data with each string that is a key of `redacted` replaced by its value."""
    if isinstance(value, dict):
        return {key: _replaced(inner, redacted) for key, inner in value.items()}
    if isinstance(value, list):
        return [_replaced(inner, redacted) for inner in value]
    return redacted.get(value, value) if isinstance(value, str) else value


def _find_credentials(
    value: Any, path: FieldPath, param: str
) -> Iterator[tuple[FieldPath, str, str]]:
    """Yields each field with a credential, its value, and that value redacted.

    `param` is the name of the URL parameter that this value is for, if any.
    """
    if isinstance(value, str):
        redacted = Redactor().param(param, value)
        if path[-2:-1] == ("annotations",):
            redacted = in_annotation(str(path[-1]), value)
        # A value that starts with `$` is copied from a label.
        if redacted != value and not value.startswith("$"):
            yield path, value, redacted
    elif isinstance(value, list):
        for i, item in enumerate(value):
            yield from _find_credentials(item, (*path, i), param)
    for key, inner in as_mapping(value).items():
        yield from _find_credentials(inner, (*path, key), _param_set_by(value, key, path))


def _param_set_by(fields: dict[str, Any], key: str, path: FieldPath) -> str:
    """Returns the name of the URL parameter that `fields[key]` sets, or "" if it sets none."""
    if path[-1] in ("params", "endpointParams"):
        return key
    if path[-2:-1] == ("params",):  # A Probe has a list of {name, values}.
        return str(fields.get("name")) if key == "values" else ""
    label = str(fields.get("targetLabel")) if key == "replacement" else key
    return label.removeprefix(PARAM_PREFIX) if label.startswith(PARAM_PREFIX) else ""
