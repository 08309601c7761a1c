"""The Kubernetes objects that a program has in one cluster, before and after `pulumi up`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory, Unread
from scrapeplan.inventory.outlines import ABOUT_METRICS
from scrapeplan.inventory.resources import FieldPath, Json, Location, Origin, Ref, as_text, dotted
from scrapeplan.settings import PulumiSource, Source
from scrapeplan.sources.pulumi import releases, urns
from scrapeplan.sources.pulumi.positions import SourceCode
from scrapeplan.sources.pulumi.records import RELEASE_TYPE, Program, StackResource
from scrapeplan.sources.rendering import comparing
from scrapeplan.sources.rendering.helm import hooks
from scrapeplan.sources.rendering.records import (
    BrokenError,
    Rendered,
    Rendering,
    changed_paths,
    in_namespace,
    leaves,
    value_at,
)
from scrapeplan.sources.rendering.session import Session, in_parallel
from scrapeplan.sources.trees import Tree

# Why a preview lacks a chart's objects, and why it lacks another resource.
_WHY_UNSEEN = {
    True: "the preview has no objects for it, as when an input is unknown",
    False: "it is declared in an `apply`, which a preview skips if a value is unknown",
}
# What to do about an object that moves between two resources, by whether one is a Release.
_FIX_OF_A_MOVE = {
    False: "Keep the resource's earlier name, type and parent, or give it an alias for them.",
    True: "Give a renamed Release an alias. Otherwise remove the object in an earlier update.",
}

# The inventories of a run's other sources, before and after the change.
OtherSources = tuple[Sequence[Inventory], Sequence[Inventory]]


class Manifest(NamedTuple):
    """An object as a program declares it, which may still hold unknown values."""

    body: Json
    origin: Origin
    # The resource that declares it. A Release declares many.
    urn: str = ""
    # It is only the fields that a Patch resource sets on an object.
    is_patch: bool = False

    @property
    def ref(self) -> Ref:
        """The object's identity, as the inventory has it."""
        ref = Rendered(self.body).ref
        kind = kinds.KINDS.get(kinds.name_of(self.body["apiVersion"], ref.kind) or "")
        return Ref(kind.name, ref.namespace if kind.namespaced else "", ref.name) if kind else ref


class Declared(NamedTuple):
    """A program's objects in the state and in the preview, and what is not known of them."""

    before: Sequence[Manifest] = ()
    after: Sequence[Manifest] = ()
    unread: Sequence[Unread] = ()


def declared(
    session: Session, source: PulumiSource, program: Program, names: Tree, base: Tree | None
) -> Declared:
    """Returns what a program has in the source's `destination`. `names` names its files."""
    cluster = source.destination or ""
    olds, news = (
        {
            urn: resource
            for urn, resource in side.items()
            if resource.cluster == cluster and not resource.is_component
        }
        for side in (program.state, program.preview)
    )
    locator = _Locator(SourceCode(program.folder, program.stack, base), names)
    # A Release may read the stack's history. The name in the state lacks the organization, so
    # Pulumi gets the flag's, or none for the selected stack.
    as_given = replace(program, stack=source.stack or "")

    def of_resource(urn: str) -> Declared:
        old, new = olds.get(urn), news.get(urn)
        latest = new or olds[urn]
        if latest.type != RELEASE_TYPE:
            # If a chart that stays drops an object, the cause is on the chart's line.
            chart = program.preview.get(latest.parent) if not new else None
            removed_at = locator.in_call(chart, ()) if chart and chart.is_component else None
            old_objects, new_objects = (
                [_manifest(side, side.inputs, source, locator.origin(side, removed_at))]
                if side
                else []
                for side in (old, new)
            )
            return Declared(old_objects, new_objects)
        edits = changed_paths(old.inputs, new.inputs) if old and new else []
        # The provider also changes inputs that the program never gave.
        edits.sort(key=lambda path: path[0] not in ("values", "version", "chart"))
        before, after = _release(session, as_given, old, new, base)
        old_objects, new_objects = (
            [
                _manifest(
                    latest,
                    obj.body,
                    source,
                    locator.origin_in_release(latest, edits, obj, bool(new)),
                )
                for obj in side.objects
            ]
            for side in (before, after)
        )
        is_touched = bool(edits) or not (old and new)
        return Declared(
            old_objects,
            new_objects,
            _unrendered(before, after, locator.in_call(latest, next(iter(edits), ())), is_touched),
        )

    parts = list(in_parallel(of_resource, olds | news))
    unseen = [
        Unread(
            locator.in_call(resource, ()),
            f"{_title(resource)} is not known: {_WHY_UNSEEN[resource.is_component]}",
        )
        for resource in program.unseen
        if resource.is_component or resource.cluster == cluster
    ]
    whole = Declared(
        [manifest for part in parts for manifest in part.before if _is_object(manifest)],
        [manifest for part in parts for manifest in part.after if _is_object(manifest)],
        [*(unread for part in parts for unread in part.unread), *unseen],
    )
    return _with_deletions(whole, olds, news)


def _manifest(resource: StackResource, body: Json, source: Source, origin: Origin) -> Manifest:
    body = in_namespace(body, resource.namespace or source.default_namespace)
    # A custom resource's own kind may end in "Patch" too.
    is_patch = resource.type.endswith(f":{body.get('kind')}Patch")
    return Manifest(body, origin, resource.urn, is_patch)


def _is_object(manifest: Manifest) -> bool:
    return all(isinstance(manifest.body.get(key), str) for key in ("apiVersion", "kind"))


def _with_deletions(
    whole: Declared, olds: Mapping[str, StackResource], news: Mapping[str, StackResource]
) -> Declared:
    """Keeps retained objects, and drops those that moved from a resource which Pulumi deletes."""
    successors = {(new.ref, new.is_patch and new.urn): new for new in whole.after}
    still_held = {(new.urn, new.ref) for new in whole.after}
    after, unread = list(whole.after), list(whole.unread)
    for old in whole.before:
        resource, new = olds[old.urn], successors.get((old.ref, old.is_patch and old.urn))
        if resource.is_retained:
            is_upgraded = resource.type == RELEASE_TYPE and old.urn in news
            after += [] if new or is_upgraded else [old]
        elif new and (old.urn, old.ref) not in still_held and not _is_left_by_helm(old, resource):
            # Pulumi deletes resources after all its writes, so the loss is certain. A Release
            # that stays drops the object in its upgrade, which may run before the new write.
            is_certain = resource.type != RELEASE_TYPE or old.urn not in news
            after = [manifest for manifest in after if not (is_certain and manifest is new)]
            reason = (
                f"{old.ref} now belongs to another resource. `pulumi up` "
                f"{'will' if is_certain else 'may'} write it and then delete it as a part of "
                f"{_title(resource)}, or fail since it exists"
            )
            fix = _FIX_OF_A_MOVE[RELEASE_TYPE in (resource.type, news[new.urn].type)]
            unread.append(Unread(new.origin.locate(), reason, old.ref, is_certain, fix=fix))
        elif new and resource.is_deleted_last and resource.type != RELEASE_TYPE:
            reason = (
                f"{old.ref} is replaced under the same name, with no `deleteBeforeReplace`. "
                "`pulumi up` may write it and then delete it, or fail since it exists"
            )
            unread.append(Unread(new.origin.locate(), reason, old.ref))
    return Declared(whole.before, after, unread)


def _is_left_by_helm(manifest: Manifest, resource: StackResource) -> bool:
    """Returns whether an object is a Release's, and outlasts it."""
    is_crd = manifest.ref.kind == "CustomResourceDefinition"
    return resource.type == RELEASE_TYPE and (is_crd or hooks.is_kept(manifest.body))


def _release(
    session: Session,
    program: Program,
    old: StackResource | None,
    new: StackResource | None,
    base: Tree | None,
) -> tuple[Rendering, Rendering]:
    """Returns both sides of a Release. One that is not rendered gets the other's objects."""
    before, after = releases.render(session, program, old, new, base)
    olds = {obj.ref: obj for obj in before.objects}
    upgraded = hooks.after_upgrade(olds, after.objects)
    steady = comparing.without_randomness(olds, {obj.ref: obj for obj in upgraded})
    after.objects = [steady.get(obj, obj) for obj in upgraded]
    for side, other in ((before, after), (after, before)):
        if side.unrendered and not side.objects:
            side.objects = other.objects
    return before, after


def _unrendered(
    before: Rendering, after: Rendering, location: Location, is_touched: bool
) -> list[Unread]:
    """Returns the record of a Release that either side could not render, with the later reason."""
    if not (failures := after.unrendered or before.unrendered):
        return []
    part, where = failures[0], "" if after.unrendered else "in the state, "
    is_touched |= part.is_partial or not (before.unrendered and after.unrendered)
    is_broken = (
        isinstance(part.error, BrokenError) and not before.unrendered and bool(before.objects)
    )
    state = "is not rendered in full" if part.is_partial else "is not rendered"
    return [
        Unread(location, f"{part.name} {state}: {where}{part.error}", None, is_broken, is_touched)
    ]


def _title(resource: StackResource) -> str:
    return f"the {resource.type.rpartition(':')[2]} {urns.parse(resource.urn).name}"


@dataclass(frozen=True, slots=True)
class _Locator:
    """Gives the fields of one program's objects their locations in reports."""

    code: SourceCode
    names: Tree

    def origin(self, resource: StackResource, removed_at: Location | None) -> Origin:
        """Returns an object's origin. Pulumi replaces an object that it may not update."""
        locate = partial(self.in_call, resource)
        return Origin(
            self._file_of(resource), lambda _: 1, (), locate, removed_at, is_recreated=True
        )

    def origin_in_release(
        self, release: StackResource, edits: list[FieldPath], obj: Rendered, stays: bool
    ) -> Origin:
        """Returns the origin of a Release's object. `edits` are the paths of its changed inputs."""
        locate = partial(self._in_release, release, edits, obj)
        return Origin(
            self._file_of(release), lambda _: 1, (), locate, locate(()) if stays else None
        )

    def _file_of(self, resource: StackResource) -> str:
        file = resource.frames[0].file if resource.frames else self.code.folder / "Pulumi.yaml"
        return self.names.name(os.path.relpath(file))

    def in_call(self, resource: StackResource, path: FieldPath) -> Location:
        """Returns the line that sets one of a resource's inputs."""
        if not resource.frames:
            return Location(self._file_of(resource))
        file, line = self.code.line_of(resource.frames, resource.inputs, path)
        return Location(self.names.name(os.path.relpath(file)), line)

    def _in_release(
        self, release: StackResource, edits: list[FieldPath], obj: Rendered, path: FieldPath
    ) -> Location:
        """Returns the line of the value that most likely gives a rendered field its own.

        That is an edited value that equals the field's, an edit to the chart, or else any edited
        value.
        """
        alike, wanted = [], []
        if path:
            wanted = [as_text(leaf) for _, leaf in leaves(value_at(obj.body, path)) if leaf]
            given = edits or [at for at, _ in leaves(release.inputs.get("values"), ("values",))]
            alike = [at for at in given if as_text(value_at(release.inputs, at)) in wanted]
        if obj.chart_edits and not (edits and alike):
            holding = (edit for edit in obj.chart_edits if any(map(edit.line.holds, wanted)))
            if edit := next(holding, None if edits else obj.chart_edits[0]):
                return Location(edit.file, edit.line.number)
        about_metrics = [at for at in edits if ABOUT_METRICS.search(dotted(at))]
        return self.in_call(release, next(iter(alike or about_metrics or edits), ()))
