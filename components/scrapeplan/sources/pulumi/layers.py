"""The inventories of a run's Pulumi programs, among those of its other sources."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial, reduce
from typing import TYPE_CHECKING

from scrapeplan.errors import InputError, suggestion
from scrapeplan.findings.wording import some
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory, Unread
from scrapeplan.inventory.resources import FieldPath, Json, Location, Ref, Resource, as_text, dotted
from scrapeplan.settings import PulumiSource, Source
from scrapeplan.sources import manifests
from scrapeplan.sources.pulumi import clusters, objects, patches, previewing, programs, unknowns
from scrapeplan.sources.pulumi.objects import Declared, Manifest
from scrapeplan.sources.rendering import unknown_values
from scrapeplan.sources.rendering.deployers import secret_placeholders
from scrapeplan.sources.rendering.records import mapping, value_at
from scrapeplan.sources.trees import Tree

if TYPE_CHECKING:
    from scrapeplan.sources.reading import Layers, ReadOptions


def by_cluster(options: "ReadOptions") -> "dict[str, ReadOptions]":
    """Splits the sources by the clusters that their programs deploy to, the current one first.

    Each cluster is named after a provider. Files go with the current cluster or, if no program
    deploys to it, with each.
    """
    sources = options.settings.sources
    providers = {source: _providers_of(source, options) for source in options.programs}
    names: dict[str, str] = {}
    for source, own in providers.items():
        for key, provider in own.items():
            name = f"{source.pulumi} ({provider})" if len(providers) > 1 else provider
            namesakes = sum(other.partition(" #")[0] == name for other in names.values())
            names.setdefault(key, f"{name} #{namesakes + 1}" if namesakes else name)
    home = clusters.of_choice(options.choice) if any(names) else ""
    if names and home not in names and options.reads_cluster:
        raise InputError(
            "--cluster would read another API server than that of the provider "
            f"{some(names.values())}. Choose the provider's with --context, or leave out --cluster."
        )

    def narrowed(key: str) -> Iterator[Source]:
        for source in sources:
            if isinstance(source, PulumiSource):
                if key in providers[source] or (key == first and not providers[source]):
                    yield source.model_copy(update={"destination": key})
            elif key == home or home not in names:
                yield source

    first, *others = sorted(names, key=lambda key: (key != home, names[key])) or [""]
    return {
        names[key] if others else "": replace(
            options,
            settings=options.settings.model_copy(update={"sources": tuple(narrowed(key))}),
            with_cluster=options.with_cluster and key == first,
        )
        for key in (first, *others)
    }


def _providers_of(source: PulumiSource, options: "ReadOptions") -> Mapping[str, str]:
    """Returns a provider's name for the key of each cluster that a source deploys to."""
    if options.session.is_untrusted:
        return {}
    providers = programs.read(options.session, source, options.root).providers
    chosen = {key: name for name, key in providers if source.provider in (None, name)}
    if source.provider and not chosen:
        raise InputError(
            f'--pulumi-provider: {source.pulumi} has no Kubernetes provider "{source.provider}". '
            f"{suggestion(source.provider, dict(providers))}"
        )
    return chosen


def with_programs(
    options: "ReadOptions",
    old_sources: Sequence[Source],
    layers: tuple["Layers", "Layers"],
    live: Inventory | None,
    names: Tree,
    base: Tree | None = None,
) -> tuple["Layers", "Layers"]:
    """Returns the base's and the head's layers, with each program's state and preview filled in.

    The sources come from `by_cluster`. Each side gets one more layer, with the objects of files or
    of the cluster that a program patches.
    """
    sources = (old_sources, options.settings.sources)
    by_source = {
        source: _declared(source, options, names, base)
        for source in dict.fromkeys((*sources[0], *sources[1]))
        if isinstance(source, PulumiSource)
    }
    declared = list(by_source.values())
    is_selected_on = _label_readers(declared, [*layers[0], *layers[1], live])
    risky_changes = cache(partial(_risky_changes, [replace(own) for own in declared], layers))
    for program in declared:
        _hold_unknown(program, is_selected_on, risky_changes)
    patched = _apply_patches(declared, layers, live)

    def filled(side: int) -> "Layers":
        result = [*layers[side], _inventory(patched[side], [])]
        for i, source in enumerate(sources[side]):
            if isinstance(source, PulumiSource):
                program = by_source[source]
                # A part that the change does not touch is unread in the base as well.
                unread = [part for part in program.unread if side or not part.is_touched]
                result[i] = _inventory(program.after if side else program.before, unread)
        return result

    return filled(0), filled(1)


def _declared(
    source: PulumiSource, options: "ReadOptions", names: Tree, base: Tree | None
) -> Declared:
    if options.session.is_untrusted:
        file = names.name(os.path.relpath(previewing.project_file(source, options.root)))
        reason = "what this program deploys is unknown, since none is run for an untrusted change"
        return Declared(unread=[Unread(Location(file), reason, is_touched=source.is_previewed)])
    program = programs.read(options.session, source, options.root)
    return objects.declared(options.session, source, program, names, base)


def _inventory(declared: Sequence[Manifest], unread: Sequence[Unread]) -> Inventory:
    """Returns the inventory of a program's objects.

    An unread part is a custom resource in each namespace that it may deploy to. A monitor that
    selects nothing there is then reported as unknown, and not as wrong.
    """
    found = ((manifest.body, manifest.origin) for manifest in declared if not manifest.is_patch)
    inventory = manifests.inventory_of(found, "default")
    namespaces = {manifest.ref.namespace for manifest in declared} if unread else set()
    stand_ins = (
        Resource.of(
            {
                "apiVersion": "scrapeplan/v1",
                "kind": "Source",
                "metadata": {"name": str(part.location), "namespace": namespace},
            }
        )
        for part in unread
        if not part.is_broken
        for namespace in ([part.object.namespace] if part.object else sorted(namespaces))
    )
    return replace(inventory, unread=tuple(unread), custom=(*inventory.custom, *stand_ins))


def _label_readers(declared: Sequence[Declared], layers: "Layers") -> Callable[[str], bool]:
    """Returns a function that tells whether any selector or relabeling may name a label's key."""

    @cache
    def words() -> str:
        bodies = [
            manifest.body for program in declared for manifest in (*program.before, *program.after)
        ]
        bodies += [
            resource.body for layer in layers if layer for resource in layer.objects.values()
        ]
        specs = (
            mapping(body, "spec").get("selector")
            if body["kind"] in (*kinds.WORKLOADS, "Service")
            else body.get("spec")
            for body in bodies
            if body["kind"] != "PrometheusRule" and kinds.is_used(body["apiVersion"], body["kind"])
        )
        return _as_label_name(json.dumps(list(specs)))

    return lambda key: f"_{_as_label_name(key)}_" in words()


def _as_label_name(text: str) -> str:
    return re.sub(r"\W", "_", text)


def _risky_changes(declared: Sequence[Declared], layers: tuple["Layers", "Layers"]) -> list[Ref]:
    """Returns the objects, of any source, whose change could cost another its targets."""
    sides = ([program.before for program in declared], [program.after for program in declared])
    before, after = (
        {ref: obj.body for layer in of_files if layer for ref, obj in layer.objects.items()}
        for of_files in layers
    )
    patched = []
    for bodies, lists in zip((before, after), sides, strict=True):
        objects_and_patches = [manifest for own in lists for manifest in own]
        bodies.update({own.ref: own.body for own in objects_and_patches if not own.is_patch})
        patched.append(
            {(own.ref, as_text(own.body)) for own in objects_and_patches if own.is_patch}
        )
    newly_patched = sorted(ref for ref, _ in patched[0] ^ patched[1])
    return [*unknowns.risky_changes(before, after), *newly_patched]


def _hold_unknown(
    program: Declared,
    is_selected_on: Callable[[str], bool],
    risky_changes: Callable[[], list[Ref]],
) -> None:
    """Keeps each object that needs an unknown value as the state has it, and records that.

    An object that needs a secret is left out of both sides. It counts as touched by any change that
    could affect it, since a loss of its targets would not show.
    """
    olds = {(old.urn, old.ref): old for old in program.before}
    news = {(new.urn, new.ref): new for new in program.after}
    previewed, program.after = program.after, []
    for new in previewed:
        old = olds.get((new.urn, new.ref))
        body = unknowns.settled(new.body, old.body if old else None, is_selected_on)
        needed = unknowns.first_needed(body)
        if needed is None:
            program.after.append(new._replace(body=body))
        elif old and unknowns.first_needed(old.body):
            program.before = [manifest for manifest in program.before if manifest is not old]
        elif old:
            program.after.append(old)
        elif unknown_values.occur_in(new.ref):
            program.after += [olds[key] for key in olds if key[0] == new.urn and key not in news]
        ref = None if unknown_values.occur_in(new.ref) else new.ref
        is_edited = old is None or (old.body != body and any(unknowns.edited_paths(old.body, body)))
        # A stand-in matches only an equal secret, and not that value in a file or in the cluster.
        if path := needed or unknowns.first_secret_selector(body):
            is_secret = secret_placeholders.has_stand_in(as_text(value_at(body, path)))
            reason = (
                f"{ref or f'this {new.ref.kind}'} is not judged: {dotted(path)} "
                f"{'is marked as secret' if is_secret else 'is not known until `pulumi up`'}"
            )
            nearby = [other for other in risky_changes() if unknowns.may_affect(other, new.ref)]
            if nearby and not is_edited:
                reason += f", and the change to {nearby[0]} may affect it"
            is_touched = is_edited or bool(nearby) or not is_secret
            program.unread.append(
                Unread(new.origin.locate(*path), reason, ref, is_touched=is_touched)
            )
        elif old and is_edited and (path := _first_secret(old.body)):
            reason = f"{ref} is not judged: {dotted(path)} is marked as secret in the state"
            program.unread.append(Unread(new.origin.locate(*path), reason, ref))
    for key, old in olds.items():
        if key not in news and (path := _first_secret(old.body)):
            reason = f"{old.ref} is deleted, and is not judged: {dotted(path)} is marked as secret"
            program.unread.append(Unread(old.origin.locate(), reason, old.ref))


def _first_secret(deployed: Json) -> FieldPath | None:
    """Returns the path of a secret on which the targets of an object in the state depend."""
    return unknowns.first_needed(deployed) or unknowns.first_secret_selector(deployed)


def _apply_patches(
    declared: Sequence[Declared], layers: tuple["Layers", "Layers"], live: Inventory | None
) -> tuple[list[Manifest], list[Manifest]]:
    """Applies the programs' patches to their own objects. Returns the others that they patch."""
    sides = ([program.before for program in declared], [program.after for program in declared])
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
            in_files = [layer.objects[ref] for layer in layers[side] if layer and layer.get(ref)]
            if place := next(owned, None):
                own, i = place
                own[i] = reduce(patches.applied, applying, own[i])
            elif in_files:
                target = Manifest(in_files[-1].body, in_files[-1].origin or patch.origin)
                others[side].append(reduce(patches.applied, applying, target))
            elif live and (running := live.get(ref)):
                body = reduce(patches.withdrawn, (old.body for old in old_patches), running.body)
                # With no patch left, what the object loses is blamed on the deleted one.
                target = Manifest(body, patch.origin)
                others[side].extend(
                    [reduce(patches.applied, applying, target)] if is_changed else []
                )
            elif ref.kind not in kinds.KINDS or ref.kind in ("ConfigMap", "Secret"):
                # Such an object is only compared with its earlier self, and so can its patch be.
                others[side].extend(manifest._replace(is_patch=False) for manifest in applying)
            else:
                continue
            is_found = True
        if not is_found:
            reason = f"{ref} is patched, and no source has it. Give its source, or --cluster"
            owner = next(
                program for program in declared if patch in (*program.before, *program.after)
            )
            owner.unread.append(Unread(patch.origin.locate(), reason, ref, is_touched=is_changed))
    return others
