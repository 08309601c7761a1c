"""Every object that differs between the two sides, whether or not its kind is modelled."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from scrapeplan.features.diff import edits, fields
from scrapeplan.features.diff.records import FieldChange, Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory, UnmodelledDocument
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.operator import monitor_defaults
from scrapeplan.inventory.resources import (
    FieldPath,
    Json,
    Location,
    Ref,
    Resource,
    as_mapping,
    dotted,
)
from scrapeplan.targets.changes import TargetChange

DATA_KINDS = ("ConfigMap", "Secret")


@dataclass(frozen=True)
class ChangedObject:
    """Two versions of an object. One is None if the object was added or deleted."""

    before: Resource | None
    after: Resource | None
    # The API group, if the two are outlines, whose values are masked. None if they are whole.
    outlined_group: str | None = None

    @property
    def resource(self) -> Resource:
        resource = self.after or self.before
        assert resource is not None
        return resource

    @property
    def ref(self) -> Ref:
        return self.resource.ref

    @property
    def verb(self) -> str:
        if self.before is None:
            return "was added"
        return "changed" if self.after else "was deleted"

    @cached_property
    def fields(self) -> list[FieldChange]:
        """Returns the outermost fields that differ. Their values must never reach a report."""
        if self.before is None or self.after is None:
            return []
        return list(fields.differences(_compared_body(self.before), _compared_body(self.after)))

    def unknown(self, reason: str, path: FieldPath = (), others: int = 0) -> Unknown:
        """Returns an Unknown for this object, or for one field and a count of further fields."""
        noun = "fields" if others > 1 else "field"
        more = f" and {others} more {noun}" if others else ""
        subject = f"{dotted(path)}{more} of {self.ref}" if path else self.ref
        text = f"{subject} {self.verb}, and {reason}"
        return Unknown(text, self._locate(path), self.ref, self.after is None, path)

    def _locate(self, path: FieldPath) -> Location:
        if self.ref.kind in DATA_KINDS and path[:1] == ("data",):
            # An outline has all keys under `data`. An absent field is located at a line above.
            holders = ("data", "stringData", "binaryData")
            places = (self.resource.locate(holder, *path[1:]) for holder in holders)
            return max(places, key=lambda place: place.line or 0)
        return self.resource.locate(*path)


def _compared_body(resource: Resource) -> Json:
    """Returns the body, without the fields of a monitor that only spell out a default."""
    if resource.ref.kind not in kinds.ALL_MONITORS or "spec" not in resource.body:
        return resource.body
    return resource.body | {"spec": monitor_defaults.without_defaults(as_mapping(resource.spec))}


class OutlineKey(NamedTuple):
    group: str
    ref: Ref


class Outlines:
    """The outlines of one side's Secrets, ConfigMaps and objects of kinds that are not modelled."""

    def __init__(self, inventory: Inventory) -> None:
        self._bodies: dict[OutlineKey, Resource] = {}
        self.entries: dict[OutlineKey, UnmodelledDocument] = {}
        for entry in inventory.passed_over:
            if entry.outline and (ref := entry.object):
                # A manifest that names no namespace was given the default one when it was read.
                is_cluster_wide = ref.kind == "CustomResourceDefinition"
                ref = ref._replace(namespace="") if is_cluster_wide else ref
                self.entries[OutlineKey(entry.outline.group, ref)] = entry

    def get(self, key: OutlineKey) -> Resource | None:
        entry = self.entries.get(key)
        if key not in self._bodies and entry and entry.outline:
            self._bodies[key] = Resource(key.ref, entry.outline.body(), entry.origin)
        return self._bodies.get(key)

    def digest(self, key: OutlineKey) -> str | None:
        entry = self.entries.get(key)
        return entry.outline.digest if entry and entry.outline else None


def of_outlines(
    before: Outlines, after: Outlines, sides: Sequence[Side]
) -> Iterator[ChangedObject]:
    """Yields the changed Secrets, ConfigMaps and objects of kinds that are not modelled."""
    for key in sorted(before.entries.keys() | after.entries.keys()):
        if before.digest(key) == after.digest(key):
            continue
        change = ChangedObject(before.get(key), after.get(key), key.group)
        # A ConfigMap that only one side's renderer consumed has no outline there, yet it exists.
        is_on_both_sides = not key.group and all(side.inventory.get(key.ref) for side in sides)
        if change.verb == "changed" or not is_on_both_sides:
            yield change


def of_objects(
    before: Side, after: Side, effects: Sequence[TargetChange]
) -> Iterator[ChangedObject]:
    """Yields the changed objects of modelled kinds. A renamed or moved one is a single change."""
    old, new = before.inventory.objects, after.inventory.objects
    # An object that the API server refuses has a finding of its own.
    refused = {refusal.resource.ref for refusal in after.inventory.refusals}
    deleted = {ref for ref in old.keys() - new.keys() - refused if _is_compared_whole(old[ref])}
    added = {ref for ref in new.keys() - old.keys() if _is_compared_whole(new[ref])}
    successors = _successors(deleted, added, before, after, effects) if deleted and added else {}
    edited = [
        ref
        for ref, resource in new.items()
        if (previous := old.get(ref))
        and previous.body is not resource.body
        and previous.body != resource.body
    ]
    yield from (
        ChangedObject(old[ref], new[ref]) for ref in sorted(edited) if _is_compared_whole(new[ref])
    )
    for ref in sorted(deleted):
        yield ChangedObject(old[ref], new[successors[ref]] if ref in successors else None)
    yield from (ChangedObject(None, new[ref]) for ref in sorted(added - {*successors.values()}))


def of_shadowed(before: Side, after: Side) -> Iterator[ChangedObject]:
    """Yields the edits to a definition that lost to another, as a Kustomize patch's base does."""
    old = {resource.ref: resource for resource in before.revision.inputs.sources.shadowed}
    for resource in after.revision.inputs.sources.shadowed:
        if old.get(resource.ref, resource) != resource:
            yield ChangedObject(old[resource.ref], resource)


def _is_compared_whole(resource: Resource) -> bool:
    """Returns False for a controller's copy of a template, and for kinds that have an outline."""
    if resource.ref.kind in (*DATA_KINDS, *kinds.OTHER_SERVERS, *kinds.ONLY_FOR_REPORTS):
        return False
    controller = workloads.controller(resource)
    return not (controller and controller.is_workload)


def _successors(
    deleted: set[Ref], added: set[Ref], before: Side, after: Side, effects: Sequence[TargetChange]
) -> Mapping[Ref, Ref]:
    """Maps a deleted object to the added one of its kind that has its name or its targets."""
    by_targets = {
        old_target.object: new_target.object
        for old_target, new_target, _ in effects
        if old_target and new_target
    }
    old, new = _identifying_traits(deleted, before), _identifying_traits(added, after)
    by_trait = defaultdict[object, list[Ref]](list)
    for ref in sorted(added):
        for trait in new[ref]:
            by_trait[ref.kind, trait].append(ref)
    successors, unpaired = {}, set(added)
    for ref in sorted(deleted):
        alike = (other for trait in old[ref] for other in by_trait[ref.kind, trait])
        candidates = (by_targets.get(ref), *alike)
        if successor := next(
            (
                candidate
                for candidate in candidates
                if candidate and candidate in unpaired and candidate.kind == ref.kind
            ),
            None,
        ):
            successors[ref] = successor
            unpaired.remove(successor)
    return successors


def _identifying_traits(refs: set[Ref], side: Side) -> Mapping[Ref, Sequence[object]]:
    """Returns what each object would keep if it were renamed or moved."""
    traits: dict[Ref, list[object]] = {ref: [] for ref in refs}
    for target in (*side.targets, *side.unlisted):
        scraped = target.labels.get("job") if target.is_unlisted else (target.object, target.port)
        for ref in (target.monitor, target.service, target.server):
            if ref in traits:
                traits[ref].append(scraped)
    return {ref: [*dict.fromkeys(own), ref.name] for ref, own in traits.items()}


def unknown_if_edited(old: Resource | None, new: Resource | None, reason: str) -> list[Unknown]:
    """Returns a record at the first edit to a field that the prediction reads, if there is one."""
    paths = sorted(
        (edit.path for edit in edits.between(old, new)), key=lambda path: "metadata" in path[:1]
    )
    return [ChangedObject(old, new).unknown(reason, path) for path in paths[:1]]


def changes_content(change: ChangedObject) -> bool:
    """Returns False if only metadata differs, as when a chart's version label does."""
    if change.before is None or change.after is None:
        return change.before is not change.after
    is_selected = change.ref.kind == "Namespace"
    return is_selected or any(field.path[0] != "metadata" for field in change.fields)
