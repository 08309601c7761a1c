"""The part of an object whose values a report may show, as the table of fields marks it."""

from typing import Any

from scrapeplan.features.diff.accounting import table
from scrapeplan.features.diff.accounting.scrape_path import Role, role_of_kind
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.operator import monitor_defaults
from scrapeplan.inventory.resources import FieldPath, Json, Resource, as_text


def of(resource: Resource) -> Json:
    """Returns the fields of an object that a report may show, each still at its own path.

    So an image tag is never a cause, and neither a container's environment nor a server's
    remote-write password can reach a report.
    """
    kind, role = resource.ref.kind, role_of_kind(resource.ref.kind)
    shown: Json = _pruned(resource.body, role, ()) or {}
    if kind == "Pod":
        shown.setdefault("metadata", {})["labels"] = dict(resource.labels)
    # These specs hold references to credentials, and never the credentials themselves.
    if role is Role.MONITOR:
        shown["spec"] = monitor_defaults.without_defaults(resource.spec)
    elif role in (Role.OTHER_SERVER, Role.RULE):
        shown["spec"] = resource.spec
    return _with_defaults(shown, kind, role)


def _pruned(value: Any, role: Role, path: FieldPath) -> Any:
    """Returns the shown fields within a value, or None if it has none. Items keep their index."""
    if isinstance(value, dict) and value:
        inner = {key: _pruned(item, role, (*path, key)) for key, item in value.items()}
        return {key: item for key, item in inner.items() if item is not None} or None
    if isinstance(value, list) and value:
        items = [_pruned(item, role, (*path, i)) for i, item in enumerate(value)]
        if all(item is None for item in items):
            return None
        return [{} if item is None else item for item in items]
    # The API server fills in the protocol, and a monitor gets the owner label when taken over.
    if (path[-1], value) == ("protocol", "TCP") or path[-1] == ownership.OWNER_LABEL:
        return None
    row = table.row_of(role, path)
    if row is table.READ_ANNOTATION:
        return as_text(value)
    return value if row and row.is_shown else None


def _with_defaults(shown: Json, kind: str, role: Role) -> Json:
    """Adds empty labels, annotations and ports, so that the first one is an edit of its own."""
    holders = [] if role in (Role.SERVER, Role.OTHER_SERVER, Role.RBAC) else [shown]
    if role is Role.WORKLOAD:
        template = shown
        for step in workloads.template_path(kind):
            template = template.setdefault(step, {})
        holders.append(template)
        for group in ("containers", "initContainers"):
            for container in template.setdefault("spec", {}).setdefault(group, []):
                container.setdefault("ports", [])
    elif role is Role.SERVICE:
        shown.setdefault("spec", {}).setdefault("ports", [])
    elif role is Role.USED_DATA:
        shown.setdefault("data", {})
    elif kind in kinds.SERVERS:
        shown.setdefault("spec", {})
    for holder in holders:
        holder["metadata"] = {"labels": {}, "annotations": {}} | holder.get("metadata", {})
    return shown
