"""Describes the edits to one object in words, with their file and line."""

import json
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from scrapeplan.features.diff import fields
from scrapeplan.features.diff.accounting import shown_fields
from scrapeplan.features.diff.records import Cause, FieldChange
from scrapeplan.features.diff.sides import Side
from scrapeplan.inventory import kinds
from scrapeplan.inventory.resources import FieldPath, Json, Ref, Resource, dotted
from scrapeplan.sources import inline_credentials

_LONGEST_VALUE = 80
# Settings that no target depends on.
_UNRELATED_SETTINGS = ("checks", "clusterUid", "deletionGuard", "owner", "release")


class ObjectEdit(NamedTuple):
    cause: Cause
    # Empty if the whole object was added or deleted.
    path: FieldPath = ()
    # For an edit to a container's port: the port's numbers, before and after.
    ports: frozenset[int] = frozenset()


def between(
    old: Resource | None, new: Resource | None, view: Callable[[Resource], Json] = shown_fields.of
) -> list[ObjectEdit]:
    """Returns the edits between two versions of an object, in the fields that `view` picks.

    Changed and removed fields come first, since an addition rarely breaks anything.
    """
    if old and new is None and old.origin and old.origin.removed_at:
        return [ObjectEdit(Cause(f"{old.ref} is no longer rendered", old.origin.removed_at))]
    if new is None:
        return (
            [ObjectEdit(Cause(f"{old.ref} was deleted", old.locate(), is_in_base=True))]
            if old
            else []
        )
    if old is None:
        return [ObjectEdit(Cause(f"{new.ref} was added", new.locate()))]
    changes = [] if old.body is new.body else shown_changes(view(old), view(new))
    return [
        ObjectEdit(
            Cause(_describe(change, new), new.locate(*_path_to_locate(change))),
            change.path,
            _container_ports(change, new),
        )
        for change in sorted(changes, key=lambda change: change.before is None)
    ]


def to_object(
    ref: Ref, before: Side, after: Side, view: Callable[[Resource], Json] = shown_fields.of
) -> list[Cause]:
    """Returns the edits that a change makes to one object, in the fields that `view` picks."""
    old, new = before.inventory.get(ref), after.inventory.get(ref)
    return [edit.cause for edit in between(old, new, view)]


def spec_view(names: Collection[str]) -> Callable[[Resource], Json]:
    """Returns a view of an object that has only these fields of its spec."""

    def view(resource: Resource) -> Json:
        return {"spec": {name: resource.spec[name] for name in names if name in resource.spec}}

    return view


def shown_changes(
    old: Json, new: Json, unordered: Collection[str] = fields.UNORDERED
) -> list[FieldChange]:
    """Returns the fields that differ, with the credentials in their values hidden."""
    changes = fields.changes(old, new, unordered)
    if not changes:
        return []
    values = inline_credentials.hidden(
        [[change.before, change.after] for change in changes], old, new
    )
    return [FieldChange(change.path, *pair) for change, pair in zip(changes, values, strict=True)]


def of_settings(old: Resource | None, new: Resource | None) -> list[ObjectEdit]:
    """Returns the edits to a stack file's settings that a target may depend on."""
    edits = between(old, new, view=lambda file: file.body)
    return [edit for edit in edits if edit.path and edit.path[1] not in _UNRELATED_SETTINGS]


def shown(value: Any) -> str:
    """Returns a value as one line of JSON, shortened to fit into a sentence."""
    text = json.dumps(value, sort_keys=True, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."


def _describe(change: FieldChange, resource: Resource) -> str:
    """Returns a clause such as 'the pod label app changed from "a" to "b"'."""
    path, before, after = change
    is_workload = resource.ref.kind in kinds.WORKLOADS
    of_object = "" if is_workload else f" of {resource.ref}"
    match path:
        case (*_, "ports", int(), "name") if before and after:
            return f"port {shown(before)}{of_object} was renamed {shown(after)}"
        case ("config", *rest):
            field = f"the setting {dotted(tuple(rest))}"
        case (*_, "metadata", "labels", name):
            field = f"the {'pod ' if is_workload else ''}label {name}{of_object}"
        case (*_, "metadata", "annotations", name):
            field = f"the annotation {name}{of_object}"
        case _:
            field = dotted(path[path.index("ports") :] if is_workload and "ports" in path else path)
            field += of_object
    return describe_value(field, before, after)


def describe_value(field: str, before: Any, after: Any) -> str:
    """Returns a clause on how a field's value changed. None stands for an absent field."""
    if before is None or after is None:
        verb = "removed" if after is None else "added"
        return f"{field} ({shown(after if before is None else before)}) was {verb}"
    return f"{field} changed from {shown(before)} to {shown(after)}"


def _path_to_locate(change: FieldChange) -> FieldPath:
    """Returns the changed path or, for a removed item, its list: the index is now another's."""
    is_gone_item = change.after is None and isinstance(change.path[-1], int)
    return change.path[:-1] if is_gone_item else change.path


def _container_ports(change: FieldChange, new: Resource) -> frozenset[int]:
    """Returns the old and new numbers of the container port that a change edits, if any."""
    match change.path:
        case _ if new.ref.kind not in kinds.WORKLOADS:
            return frozenset()
        case (*_, "ports", int()):
            return frozenset({(change.before or change.after)["containerPort"]})
        case (*_, "ports", int(), "containerPort"):
            return frozenset({change.before, change.after})
        case (*_, "ports", int(), _):
            port: Any = new.body
            for step in change.path[:-1]:
                port = port[step]
            return frozenset({port["containerPort"]})
    return frozenset()
