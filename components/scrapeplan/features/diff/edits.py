"""An edit to one object, in words."""

import json
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from scrapeplan.features.diff import fields
from scrapeplan.features.diff.accounting import shown_fields
from scrapeplan.features.diff.records import Cause, FieldChange
from scrapeplan.inventory import kinds
from scrapeplan.inventory.resources import FieldPath, Json, Resource, dotted
from scrapeplan.sources import inline_credentials

_LONGEST_VALUE = 80
# Settings that no target depends on.
_BYSTANDERS = ("checks", "clusterUid", "deletionGuard", "owner", "release")


class Edit(NamedTuple):
    cause: Cause
    # Empty if the whole object came or went.
    path: FieldPath = ()
    # If it is to a container's port: that port's numbers, before and after.
    ports: frozenset[int] = frozenset()


def between(
    old: Resource | None, new: Resource | None, view: Callable[[Resource], Json] = shown_fields.of
) -> list[Edit]:
    """What was changed or removed comes first, since an addition rarely breaks anything."""
    if old and new is None and old.origin and old.origin.removed_at:
        return [Edit(Cause(f"{old.ref} is no longer rendered", old.origin.removed_at))]
    if old is None or new is None:
        if new:
            return [Edit(Cause(f"{new.ref} was added", new.locate()))]
        return [Edit(Cause(f"{old.ref} was deleted", old.locate(), True))] if old else []
    found = [] if old.body is new.body else shown_changes(view(old), view(new))
    return [
        Edit(Cause(_sentence(each, new), new.locate(*_anchor(each))), each.path, _ports(each, new))
        for each in sorted(found, key=lambda each: each.before is None)
    ]


def shown_changes(
    old: Json, new: Json, unordered: Collection[str] = fields.UNORDERED
) -> list[FieldChange]:
    """Returns the fields that differ, with the credentials in their values hidden."""
    found = fields.changes(old, new, unordered)
    if not found:
        return []
    values = inline_credentials.hidden([[each.before, each.after] for each in found], old, new)
    return [FieldChange(each.path, *pair) for each, pair in zip(found, values, strict=True)]


def of_settings(old: Resource | None, new: Resource | None) -> list[Edit]:
    """Returns the edits to a stack file's settings that a target may depend on."""
    found = between(old, new, view=lambda file: file.body)
    return [each for each in found if each.path and each.path[1] not in _BYSTANDERS]


def shown(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."


def _sentence(change: FieldChange, resource: Resource) -> str:
    path, before, after = change
    is_workload = resource.ref.kind in kinds.WORKLOADS
    whose = "" if is_workload else f" of {resource.ref}"
    match path:
        case (*_, "ports", int(), "name") if before and after:
            return f"port {shown(before)}{whose} was renamed {shown(after)}"
        case ("config", *rest):
            what = f"the setting {dotted(tuple(rest))}"
        case (*_, "metadata", "labels", name):
            what = f"the {'pod ' if is_workload else ''}label {name}{whose}"
        case (*_, "metadata", "annotations", name):
            what = f"the annotation {name}{whose}"
        case _:
            what = dotted(path[path.index("ports") :] if is_workload and "ports" in path else path)
            what += whose
    if before is None or after is None:
        was = "removed" if after is None else "added"
        return f"{what} ({shown(after if before is None else before)}) was {was}"
    return f"{what} changed from {shown(before)} to {shown(after)}"


def _anchor(change: FieldChange) -> FieldPath:
    """The index of an item that is gone now belongs to another."""
    is_gone_item = change.after is None and isinstance(change.path[-1], int)
    return change.path[:-1] if is_gone_item else change.path


def _ports(change: FieldChange, new: Resource) -> frozenset[int]:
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
