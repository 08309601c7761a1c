"""The fields of a custom resource that the table reads. No other is kept: it may be a password."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from scrapeplan.inventory import kinds
from scrapeplan.inventory.operated import table, templates
from scrapeplan.inventory.operated.records import Row
from scrapeplan.inventory.resources import Json, Resource, as_mapping

# The field of a custom resource's stored body that holds the result of `kept`.
KEPT = "scrapeplan/operatedFields"


def type_of(body: Json) -> str:
    """Returns an object's `GROUP/KIND`."""
    return f"{kinds.group_of(body['apiVersion'])}/{body['kind']}"


def path_of(field: str) -> list[str]:
    """Returns the keys that lead to a field. An annotation's key may have dots."""
    return field.split(".", 2 if field.startswith("metadata.") else -1)


def _rows_reading(type_name: str) -> Iterator[tuple[Row, str]]:
    """Yields each row that reads this type, with the prefix that the type's fields have there."""
    for row in table.ROWS:
        prefixes = {type_: f"{alias}." for alias, type_, *_ in row.links} | {row.type: ""}
        if type_name in prefixes:
            yield row, prefixes[type_name]


def kept(body: Json) -> Json | None:
    """Returns the values of the fields that the table reads, or None if it reads no such object.

    An export of a cluster counts as none, since the real pods come with it.
    """
    rows = list(_rows_reading(type_of(body)))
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
    names = {name for version in versions for name in version}
    changed = {name for name in names if versions[0].get(name) != versions[-1].get(name)}
    for row, prefix in _rows_reading(type_name):
        if _is_within(prefix + field, row.unjudged.split()):
            return "unjudged"
        has_no_effect = _is_within(prefix + field, row.no_effect.split())
        if has_no_effect or _is_within(field, changed - {*row.patches.split()}):
            return "judged"
    return None


def values_of(resource: Resource, prefix: str = "") -> Json:
    """Returns the values of a custom resource that a row's placeholders can name, by dotted path.

    They are the fields that `kept` has stored, and the resource's name and namespace.
    """
    identity = {"metadata.name": resource.ref.name, "metadata.namespace": resource.ref.namespace}
    return {prefix + field: value for field, value in (resource.body[KEPT] | identity).items()}


def _is_within(field: str, parents: Iterable[str]) -> bool:
    """Returns whether the field is one of the parents, or is nested in one."""
    return any(f"{field}.".startswith(f"{parent}.") for parent in parents)


def _fields_read(row: Row) -> dict[str, bool]:
    """Returns the fields that a row reads. True marks one of which it asks only if it is set."""
    parts = [row.links, *(made._asdict() for made in row.made)]
    conditions = [row.when, row.patches, *templates.conditions_in(parts)]
    read = {
        condition.removeprefix("!").partition("=")[0]: "=" not in condition
        for condition in " ".join(conditions).split()
    }
    label_fields = " ".join([row.possible_labels, *(made.labels_from for made in row.made)])
    return read | dict.fromkeys((*label_fields.split(), *templates.placeholders_in(parts)), False)
