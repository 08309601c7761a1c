"""What a Patch resource makes of an object, as server-side apply merges it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory, Unread
from scrapeplan.inventory.resources import FieldPath, Json, Location, Origin, Ref, as_mapping
from scrapeplan.sources.pulumi.objects import Declared, Manifest, OtherSources
from scrapeplan.sources.pulumi.positions import keys_in
from scrapeplan.sources.rendering.records import leaves, value_at

# The lists of Kubernetes' own kinds whose items are merged, with the fields that identify an item.
# Any other list is replaced as a whole, and so is a selector.
_ITEM_KEYS = {
    "containers": ("name",),
    "initContainers": ("name",),
    "env": ("name",),
    "volumes": ("name",),
    "volumeMounts": ("mountPath",),
    "ports": ("containerPort", "port", "protocol"),
}


def with_patches_applied(
    declared: Sequence[Declared], layers: OtherSources, live: Inventory | None
) -> tuple[list[Declared], tuple[list[Manifest], list[Manifest]]]:
    """Returns the programs with their objects patched, and the other objects that they patch.

    Those come from other sources or from the cluster, and are listed before and after the change.
    """
    sides = [list(own.before) for own in declared], [list(own.after) for own in declared]
    unread = [list(own.unread) for own in declared]
    by_target = defaultdict[Ref, tuple[list[Manifest], list[Manifest]]](lambda: ([], []))
    for side, lists in enumerate(sides):
        for patch in (manifest for own in lists for manifest in own if manifest.is_patch):
            by_target[patch.ref][side].append(patch)
    others: tuple[list[Manifest], list[Manifest]] = ([], [])
    for ref, (old_patches, new_patches) in by_target.items():
        is_changed = [old.body for old in old_patches] != [new.body for new in new_patches]
        patch, is_found = (new_patches or old_patches)[0], False
        for side, applying in enumerate((old_patches, new_patches)):
            owned = (
                (own, i)
                for own in sides[side]
                for i, manifest in enumerate(own)
                if not manifest.is_patch and manifest.ref == ref
            )
            in_files = [layer.objects[ref] for layer in layers[side] if layer.get(ref)]
            if place := next(owned, None):
                own, i = place
                own[i] = reduce(applied, applying, own[i])
            elif in_files:
                target = Manifest(in_files[-1].body, in_files[-1].origin or patch.origin)
                others[side].append(reduce(applied, applying, target))
            elif live and (running := live.get(ref)):
                body = reduce(withdrawn, (old.body for old in old_patches), running.body)
                # With no patch left, what the object loses is blamed on the deleted one.
                target = Manifest(body, patch.origin)
                others[side].extend([reduce(applied, applying, target)] if is_changed else [])
            elif ref.kind not in kinds.KINDS or ref.kind in ("ConfigMap", "Secret"):
                # Such an object is only compared with its earlier self, and so can its patch be.
                others[side].extend(manifest._replace(is_patch=False) for manifest in applying)
            else:
                continue
            is_found = True
        if not is_found:
            reason = f"{ref} is patched, and no source has it. Give its source, or --cluster"
            owner = next(i for i, own in enumerate(declared) if patch in (*own.before, *own.after))
            unread[owner].append(Unread(patch.origin.locate(), reason, ref, is_touched=is_changed))
    return list(map(Declared, *sides, unread)), others


def applied(target: Manifest, patch: Manifest) -> Manifest:
    """Returns an object with a patch applied. The patched fields are located in the patch."""
    body = _merged(target.body, patch.body, "", _item_keys(patch.body))
    locate = partial(_located, target.origin, patch, body)
    return target._replace(body=body, origin=replace(target.origin, location_of=locate, prefix=()))


def withdrawn(live: Json, patch: Json) -> Json:
    """Returns a cluster's object without the fields that a patch has set."""
    given = {key: value for key, value in patch.items() if key not in ("apiVersion", "kind")}
    given["metadata"] = {
        key: value for key, value in patch["metadata"].items() if key not in ("name", "namespace")
    }
    return as_mapping(_without(live, given, "", _item_keys(patch)))


def _item_keys(patch: Json) -> dict[str, tuple[str, ...]]:
    return {} if kinds.is_custom(patch["apiVersion"]) else _ITEM_KEYS


def _identity(item: Any, keys: tuple[str, ...]) -> tuple[Any, ...]:
    return tuple(
        str(as_mapping(item).get(key, "TCP" if key == "protocol" else None)) for key in keys
    )


def _merged(old: Any, new: Any, field: str, item_keys: dict[str, tuple[str, ...]]) -> Any:
    if isinstance(old, dict) and isinstance(new, dict) and not field.lower().endswith("selector"):
        return old | {
            key: _merged(old.get(key), value, key, item_keys) for key, value in new.items()
        }
    if isinstance(old, list) and isinstance(new, list) and field in item_keys:
        old_items, new_items = (
            {_identity(item, item_keys[field]): item for item in side} for side in (old, new)
        )
        merged = {
            key: _merged(old_items.get(key), item, "", item_keys) for key, item in new_items.items()
        }
        return list((old_items | merged).values())
    return new


def _without(live: Any, given: Any, field: str, item_keys: dict[str, tuple[str, ...]]) -> Any:
    """Returns what is left of a value without the given fields, or None if nothing is."""
    if isinstance(live, dict) and isinstance(given, dict):
        left = {
            key: _without(value, given[key], key, item_keys) if key in given else value
            for key, value in live.items()
        }
        return {key: value for key, value in left.items() if value is not None} or None
    if isinstance(live, list) and isinstance(given, list) and (keys := item_keys.get(field)):
        patched, items = {_identity(item, keys): item for item in given}, []
        for item in live:
            rest = _without(item, patched.get(_identity(item, keys), {}), "", item_keys) or {}
            # An item stays if it has more than the patch gave it and the API server filled in.
            if _identity(item, keys) not in patched or rest.keys() - {*keys, "targetPort"}:
                items.append({key: item[key] for key in keys if key in item} | rest)
        return items or None
    return None


def _located(target: Origin, patch: Manifest, body: Json, path: FieldPath) -> Location:
    """Returns where the patch sets a field, or else where its target does."""
    leaf_path, value = next(leaves(value_at(body, path), path))
    for at, leaf in leaves(patch.body):
        if path and leaf == value and keys_in(at) == keys_in(leaf_path):
            return patch.origin.locate(*at)
    location = target.locate(*path)
    return location if location.file else patch.origin.locate(*path)
