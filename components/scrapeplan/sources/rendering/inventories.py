"""Rendered objects become an inventory, in which each field is located in the repository."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from scrapeplan.errors import TEMPLATE_FIX, InputError
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory, Unread
from scrapeplan.inventory.resources import (
    FieldPath,
    Location,
    Origin,
    Ref,
    Resource,
    as_text,
    dotted,
)
from scrapeplan.parsing.documents import Document
from scrapeplan.sources import manifests
from scrapeplan.sources.rendering import unknown_values
from scrapeplan.sources.rendering.argocd import unexpanded
from scrapeplan.sources.rendering.blame import lines
from scrapeplan.sources.rendering.blame.locating import FileLine
from scrapeplan.sources.rendering.deployers import gitops, recreation
from scrapeplan.sources.rendering.flux import metadata, policies
from scrapeplan.sources.rendering.outputs import Output
from scrapeplan.sources.rendering.records import (
    BrokenError,
    RefusedError,
    Rendered,
    RenderError,
    Rendering,
    Unrendered,
    WithheldError,
    digest,
    mapping,
)

# Flux's API groups. What their objects deploy is rendered, or reported as not rendered.
_FOLLOWED = re.compile(r".*\.fluxcd\.io")


def of(output: Output) -> Inventory:
    """Returns the inventory of one rendered source. Raises if it is empty and may not be."""
    usable = with_unusable_as_unrendered(output)
    unread = [as_unread(output, part) for part in usable.unrendered if not is_skipped(output, part)]
    if not (usable.objects or usable.unrendered or output.source.allow_empty):
        raise InputError(
            f"{output.source.target}: renders no Kubernetes object. Check it, or give this "
            "source `allowEmpty: true` in the stack."
        )
    return build_inventory(output, usable.objects, unread, partial(_located, output))


def with_unusable_as_unrendered(output: Output) -> Rendering:
    """Returns the rendering with each object that cannot be judged moved to `unrendered`."""
    result = Rendering([], list(output.rendering.unrendered), output.rendering.revisions)
    first: dict[Ref, Rendered] = {}
    nowhere = Origin("", lambda _: 1, location_of=lambda _: Location())
    for obj in output.rendering.objects:
        error: RenderError | None = None
        is_used = kinds.is_used(str(obj.body.get("apiVersion")), obj.ref.kind)
        rival = first.setdefault(obj.ref, obj) if unknown_values.must_be_certain(obj.body) else obj
        if path := unknown_values.first_decisive_path(obj.body):
            error = RenderError(f"the value of {dotted(path)} is unknown")
        elif rival.destination != obj.destination and metadata.differ_beyond_owner_labels(
            rival.body, obj.body
        ):
            error = RenderError("it differs between clusters. Give the source a `destination`")
        elif unexpanded.clash_in_stand_in(rival, obj):
            error = RenderError(
                "two Applications define it, and no Secret or setting says if they share a cluster",
                setting=unexpanded.CLUSTERS_SETTING,
            )
        else:
            try:
                objects = manifests.objects_in([Document(obj.body, "", 1)], "")
                manifests.inventory_of(
                    ((body, nowhere) for body, _ in objects if is_used), "default"
                )
            except InputError as fault:
                problem = re.sub(r"^\S*: |\. .*", "", str(fault).removesuffix(TEMPLATE_FIX))
                error = (RenderError if unknown_values.occur_in(obj.body) else BrokenError)(problem)
        if error is None:
            result.objects.append(obj)
        else:
            name = str(obj.ref)
            parts = (*obj.parts, name)
            result.unrendered.append(Unrendered(name, error, digest(obj.body), obj, (), parts))
    return result


def build_inventory(
    output: Output,
    objects: Iterable[Rendered],
    unread: Iterable[Unread],
    locate: Callable[[Rendered, FieldPath], Location],
    removed_at: Callable[[Rendered], Location | None] = lambda _: None,
) -> Inventory:
    """Returns an inventory of the objects, without Flux's and Argo CD's own.

    `locate` gives the location of a field, and `removed_at` that of the edit that removes an
    object.
    """
    bodies, followed = [], set[Ref]()
    for obj in objects:
        location_of = partial(locate, obj)
        origin = Origin(
            output.repository.name_of(obj.file or "."),
            lambda _: 1,
            (),
            location_of,
            removed_at(obj),
            recreation.is_recreated(obj),
        )
        body = obj.body
        if output.source.gitops is not None:
            followed.update(
                read.ref
                for parent in obj.parents
                for read in parent.parents
                if read.ref.kind in ("ConfigMap", "Secret")
            )
            if gitops.is_deployer(obj) or _FOLLOWED.fullmatch(obj.group):
                continue
        if isinstance(body.get("apiVersion"), str) and isinstance(body.get("metadata"), dict):
            bodies.append((body, origin))
    inventory = manifests.inventory_of(bodies, output.source.default_namespace)
    passed_over = tuple(entry for entry in inventory.passed_over if entry.object not in followed)
    # Flux and Argo CD let several parts declare one Namespace, and charts one ConfigMap.
    shadowed = tuple(obj for obj in inventory.shadowed if obj.ref.kind != "Namespace")
    inventory = replace(inventory, custom=(*inventory.custom, *_stand_ins_for_failed_parts(output)))
    if output.source.gitops is not None:
        rendered = output.rendering.objects
        deployers = {deployer.ref: deployer for deployer in filter(gitops.is_deployer, rendered)}
        inventory = replace(inventory, pruners=(partial(policies.prunes, deployers),))
    return replace(inventory, unread=tuple(unread), passed_over=passed_over, shadowed=shadowed)


def _stand_ins_for_failed_parts(output: Output) -> Iterator[Resource]:
    """Yields a custom resource for each failed part, in each namespace that it may deploy to.

    A monitor that selects nothing there is then reported as unknown, and not as wrong.
    """
    if not output.rendering.unrendered:
        return
    namespaces = defaultdict[tuple[str, ...], set[str]](set)
    for obj in output.rendering.objects:
        namespaces[obj.parts].add(obj.ref.namespace)
    for part in output.rendering.unrendered:
        if isinstance(part.error, RefusedError) and part.is_partial:
            continue  # Its objects are known.
        about = part.about or Rendered({"kind": "Source", "metadata": {"name": part.name}})
        spec = mapping(about.body, "spec")
        named = spec.get("targetNamespace") or mapping(spec, "destination").get("namespace")
        own = about.ref.namespace if about.ref.kind == "HelmRelease" else None
        homes = {as_text(named or own)} - {""} or namespaces[part.parts]
        origin = Origin("", lambda _: 1, (), partial(_located_part, output, part))
        for namespace in sorted(homes or {output.source.default_namespace}):
            version = about.body.get("apiVersion") or "scrapeplan/v1"
            identity = {"name": about.ref.name, "namespace": namespace}
            yield Resource.of(
                {"apiVersion": version, "kind": about.ref.kind, "metadata": identity}, origin
            )


def _located_part(output: Output, part: Unrendered, _: FieldPath) -> Location:
    return output.locator.location(_place(output, part))


def as_unread(output: Output, part: Unrendered, edited: FileLine | None = None) -> Unread:
    """Returns the inventory's record of a failed part, located at `edited` if that is given."""
    about = part.about.ref if part.about and str(part.about.ref) == part.name else None
    refusal = part.error if isinstance(part.error, RefusedError) else None
    is_rendered = isinstance(part.error, RefusedError | WithheldError)
    if is_rendered:
        state = "is not applied"
    else:
        state = "is not rendered in full" if part.is_partial else "is not rendered"
    reason = f"{part.name} {state}: {part.error}"
    location = output.locator.location(edited or _place(output, part))
    is_broken = isinstance(part.error, BrokenError)
    fix = refusal.fix if refusal else None
    return Unread(location, reason, about, is_broken, setting=part.error.setting, fix=fix)


def is_skipped(output: Output, part: Unrendered) -> bool:
    """Whether the source's `skip` names the part, or one that it lies in."""
    names = [name.lower() for name in (part.name, *part.parts)]
    patterns = [pattern.lower() for pattern in output.source.skip]
    return any(
        name == pattern or fnmatch.fnmatchcase(name, pattern)
        for name in names
        for pattern in patterns
    )


def _located(output: Output, obj: Rendered, path: FieldPath) -> Location:
    return output.locator.location(output.locator.place(obj, path))


def _place(output: Output, part: Unrendered) -> FileLine | None:
    """Returns the line at which to report a part that was not rendered."""
    file = part.error.file or None
    is_own_object = part.about and str(part.about.ref) == part.name
    if file is None and not is_own_object:
        file = next(iter(part.files), None)
    if file is None:
        return output.locator.place(part.about) if part.about else None
    file_lines = lines.of(output.locator.text(file)).values()
    name = part.name.rpartition("#")[2]
    mentions = (line.number for line in file_lines if name in line.text)
    return FileLine(file, part.error.line or next(mentions, 1))
