"""The patch that makes a monitor free for a stack to take."""

from scrapeplan.inventory import ownership
from scrapeplan.inventory.resources import Json, Resource, dig

# What a managed file decides. Finalizers and the status stay with whoever has set them.
_HANDED_OVER = (("f:spec",), ("f:metadata", "f:labels"), ("f:metadata", "f:annotations"))


def metadata_patch(monitor: Resource) -> Json:
    """Returns metadata that labels the monitor `unclaimed`, and makes its fields ours to remove.

    An apply removes a field only if no other manager has it. So without this, a field that the
    file drops would stay. kubectl does the same in `csaupgrade.UpgradeManagedFields`.
    """
    ours: Json = {}
    others = []
    for entry in monitor.metadata.get("managedFields", ()):
        rest = entry.get("fieldsV1", {})
        if not entry.get("subresource"):
            for path in _HANDED_OVER:
                if owned := dig(rest, *path):
                    ours, rest = _union(ours, _nested(path, owned)), _without(rest, path)
        if rest:
            others.append(entry | {"fieldsV1": rest})
    entry = {
        "manager": ownership.FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": monitor.body["apiVersion"],
        "fieldsType": "FieldsV1",
        "fieldsV1": ours,
    }
    patch: Json = {"labels": {ownership.OWNER_LABEL: ownership.UNCLAIMED}}
    if ownership.is_copy(monitor):
        marks = (ownership.APPLIED_AS_ANNOTATION, ownership.SOURCE_ANNOTATION)
        patch["annotations"] = dict.fromkeys(marks)
    return patch | ({"managedFields": [*others, entry]} if ours else {})


def _nested(path: tuple[str, ...], fields: Json) -> Json:
    """Returns the fields wrapped in one mapping for each key of the path."""
    return {path[0]: _nested(path[1:], fields)} if path else fields


def _union(first: Json, second: Json) -> Json:
    """Returns the deep union of two `fieldsV1` sets."""
    return {key: _union(first.get(key, {}), second.get(key, {})) for key in first | second}


def _without(fields: Json, path: tuple[str, ...]) -> Json:
    """Returns a `fieldsV1` set without the subtree at the path, and without emptied parents."""
    rest = {key: value for key, value in fields.items() if key != path[0]}
    inner = _without(fields[path[0]], path[1:]) if path[1:] else {}
    return rest | ({path[0]: inner} if inner else {})
