"""The placeholders and the `when` conditions in a row. `records.py` gives their syntax."""

import re
from collections.abc import Iterator
from typing import Any

from scrapeplan.inventory.resources import Json, as_text

_PLACEHOLDER = re.compile(r"\{(\w+\.[\w./-]+)(?::(\w+))?\}")


def render(template: Any, values: Json) -> Any:
    """Returns a part of a row with the fields' values in it, or None if its `when` is not met."""
    if isinstance(template, list):
        return [item for part in template if (item := render(part, values)) is not None]
    if isinstance(template, dict):
        if not is_met(template.get("when", ""), values):
            return None
        return {key: render(part, values) for key, part in template.items() if key != "when"}
    if not isinstance(template, str):
        return template
    if whole := _PLACEHOLDER.fullmatch(template):
        field, default = whole.groups()
        return values.get(field, int(default) if default and default.isdigit() else default)
    return _PLACEHOLDER.sub(lambda match: as_text(values.get(match[1], match[2])), template)


def is_met(when: str, values: Json) -> bool:
    """Returns whether the fields' values meet all the conditions of a `when`."""
    for condition in when.split():
        field, _, wanted = condition.removeprefix("!").partition("=")
        matches = values.get(field) == wanted if wanted else bool(values.get(field))
        if matches == condition.startswith("!"):
            return False
    return True


def placeholders_in(template: Any) -> list[str]:
    """Returns the fields that the placeholders in a part of a row stand for."""
    return [match[1] for match in _PLACEHOLDER.finditer(repr(template))]


def conditions_in(template: Any) -> Iterator[str]:
    """Yields every `when` in a part of a row, at any depth."""
    if isinstance(template, dict):
        yield template.get("when", "")
        yield from conditions_in(list(template.values()))
    elif isinstance(template, list):
        for part in template:
            yield from conditions_in(part)
