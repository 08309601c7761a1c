"""The fields of a custom resource that the table reads. No other is kept: it may be a password."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from scrapeplan.inventory import kinds
from scrapeplan.inventory.operated import table
from scrapeplan.inventory.operated.records import Row
from scrapeplan.inventory.resources import Json, Resource, as_mapping, as_text

# The field of a custom resource's stored body that holds the result of `kept`.
KEPT = "scrapeplan/operatedFields"

_PLACEHOLDER = re.compile(r"\{(\w+\.[\w./-]+)(?::(\w+))?\}")


def type_of(body: Json) -> str:
    """Returns an object's `GROUP/KIND`."""
    return f"{kinds.group_of(body['apiVersion'])}/{body['kind']}"


def path_of(field: str) -> list[str]:
    """Returns the keys that lead to a field. An annotation's key may have dots."""
    return field.split(".", 2 if field.startswith("metadata.") else -1)


def rows_reading(type_name: str) -> Iterator[tuple[Row, str]]:
    """Yields each row that reads this type, with the prefix that the type's fields have there."""
    for row in table.ROWS:
        prefixes = {type_: f"{alias}." for alias, type_, *_ in row.links} | {row.type: ""}
        if type_name in prefixes:
            yield row, prefixes[type_name]


def kept(body: Json) -> Json | None:
    """Returns the values of the fields that the table reads, or None if it reads no such object.

    An export of a cluster counts as none, since the real pods come with it.
    """
    rows = list(rows_reading(type_of(body)))
    if not rows or "uid" in as_mapping(body["metadata"]):
        return None
    values = {}
    for row, prefix in rows:
        for field, is_switch in _fields_read(row).items():
            value: Any = body if field.startswith(prefix) else None
            for key in path_of(field.removeprefix(prefix)):
                value = as_mapping(value).get(key)
            if value not in (None, "", []):
                values[field.removeprefix(prefix)] = value is not False if is_switch else value
    return values


def verdict(
    type_name: str, field: str, versions: Sequence[Json]
) -> Literal["judged", "unjudged"] | None:
    """Returns what the table says of an edited field, or None if it does not mention it.

    `versions` are the resource's kept fields, before and after. An edit inside a field of which
    the table asks only if it is set leaves those as they were, and is not judged by them.
    """

    def is_below(prefix: str, fields: Iterable[str]) -> bool:
        return any(f"{prefix}{field}.".startswith(f"{other}.") for other in fields)

    names = {name for version in versions for name in version}
    changed = [name for name in names if versions[0].get(name) != versions[-1].get(name)]
    for row, prefix in rows_reading(type_name):
        if is_below(prefix, row.unjudged.split()):
            return "unjudged"
        if is_below(prefix, row.routine.split()) or is_below(
            "", {*changed} - {*row.patches.split()}
        ):
            return "judged"
    return None


def values_of(resource: Resource, prefix: str = "") -> Json:
    """Returns the kept fields of a custom resource, and its name and namespace."""
    identity = {"metadata.name": resource.ref.name, "metadata.namespace": resource.ref.namespace}
    return {prefix + field: value for field, value in (resource.body[KEPT] | identity).items()}


def holds(when: str, values: Json) -> bool:
    """Returns whether all the conditions of a `when` hold."""
    for condition in when.split():
        field, _, wanted = condition.removeprefix("!").partition("=")
        is_met = values.get(field) == wanted if wanted else bool(values.get(field))
        if is_met == condition.startswith("!"):
            return False
    return True


def filled(template: Any, values: Json) -> Any:
    """Returns a part of a row with the fields' values in it, or None if it does not apply."""
    if isinstance(template, list):
        return [item for part in template if (item := filled(part, values)) is not None]
    if isinstance(template, dict):
        if not holds(template.get("when", ""), values):
            return None
        return {key: filled(part, values) for key, part in template.items() if key != "when"}
    if not isinstance(template, str):
        return template
    if whole := _PLACEHOLDER.fullmatch(template):
        field, default = whole.groups()
        return values.get(field, int(default) if default and default.isdigit() else default)
    return _PLACEHOLDER.sub(lambda match: as_text(values.get(match[1], match[2])), template)


def _fields_read(row: Row) -> dict[str, bool]:
    """Returns the fields that a row reads. True marks one of which it asks only if it is set."""
    text = repr((row.made, row.links))
    conditions = [row.when, row.patches, *re.findall(r"\bwhen(?:=|': )'([^']*)'", text)]
    labels = [row.possible_labels, *(made.labels_from for made in row.made)]
    read = {
        condition.removeprefix("!").partition("=")[0]: "=" not in condition
        for condition in " ".join(conditions).split()
    }
    placeholders = (match[1] for match in _PLACEHOLDER.finditer(text))
    return read | dict.fromkeys((*" ".join(labels).split(), *placeholders), False)
