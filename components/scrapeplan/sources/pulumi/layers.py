"""The inventories of a run's Pulumi programs, among those of its other sources."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from scrapeplan.errors import InputError, suggestion
from scrapeplan.findings.wording import some
from scrapeplan.inventory.index import Inventory, Unread
from scrapeplan.inventory.resources import Location, Resource
from scrapeplan.settings import PulumiSource, Source
from scrapeplan.sources import manifests
from scrapeplan.sources.pulumi import clusters, objects, patches, previewing, programs, unknowns
from scrapeplan.sources.pulumi.objects import Declared, Manifest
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
    program_sources = dict.fromkeys(
        source for source in (*sources[0], *sources[1]) if isinstance(source, PulumiSource)
    )
    declared = [_declared(source, options, names, base) for source in program_sources]
    others = [layer for layer in layers[0] if layer], [layer for layer in layers[1] if layer]
    declared = unknowns.with_unknowns_held(declared, others, live)
    declared, patched = patches.with_patches_applied(declared, others, live)
    by_source = dict(zip(program_sources, declared, strict=True))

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
