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
from scrapeplan.sources.rendering import gitops, lines, recreation, unknowns
from scrapeplan.sources.rendering.argocd import unexpanded
from scrapeplan.sources.rendering.flux import metadata, policies
from scrapeplan.sources.rendering.locating import Place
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

# What Flux and Argo CD objects stand for has been rendered, or is reported as not rendered.
_FOLLOWED = re.compile(r".*\.fluxcd\.io")


def of(output: Output) -> Inventory:
    usable = checked(output)
    unread = [as_unread(output, each) for each in usable.unrendered if not is_skipped(output, each)]
    if not (usable.objects or usable.unrendered or output.source.allow_empty):
        raise InputError(
            f"{output.source.target}: renders no Kubernetes object. Check it, or give this "
            "source `allowEmpty: true` in the stack."
        )
    return built(output, usable.objects, unread, partial(_located, output))


def checked(output: Output) -> Rendering:
    """Returns the rendering with each object that cannot be judged moved to `unrendered`."""
    found = Rendering([], list(output.rendering.unrendered), output.rendering.revisions)
    first: dict[Ref, Rendered] = {}
    nowhere = Origin("", lambda _: 1, location_of=lambda _: Location())
    for each in output.rendering.objects:
        error: RenderError | None = None
        is_used = kinds.is_used(str(each.body.get("apiVersion")), each.ref.kind)
        rival = first.setdefault(each.ref, each) if unknowns.must_be_certain(each.body) else each
        if path := unknowns.first_in(each.body):
            error = RenderError(f"the value of {dotted(path)} is unknown")
        elif rival.destination != each.destination and metadata.differ(rival.body, each.body):
            error = RenderError("it differs between clusters. Give the source a `destination`")
        elif unexpanded.clash_in_stand_in(rival, each):
            error = RenderError(
                "two Applications define it, and no Secret or setting says if they share a cluster",
                setting=unexpanded.CLUSTERS_SETTING,
            )
        else:
            try:
                objects = manifests.objects_in([Document(each.body, "", 1)], "")
                manifests.inventory_of(
                    ((body, nowhere) for body, _ in objects if is_used), "default"
                )
            except InputError as fault:
                said = re.sub(r"^\S*: |\. .*", "", str(fault).removesuffix(TEMPLATE_FIX))
                error = (RenderError if unknowns.occur_in(each.body) else BrokenError)(said)
        if error is None:
            found.objects.append(each)
        else:
            name = str(each.ref)
            parts = (*each.parts, name)
            found.unrendered.append(Unrendered(name, error, digest(each.body), each, (), parts))
    return found


def built(
    output: Output,
    objects: Iterable[Rendered],
    unread: Iterable[Unread],
    locate: Callable[[Rendered, FieldPath], Location],
    removed_at: Callable[[Rendered], Location | None] = lambda _: None,
) -> Inventory:
    found, followed = [], set[Ref]()
    for each in objects:
        location_of = partial(locate, each)
        origin = Origin(
            output.repository.name_of(each.file or "."),
            lambda _: 1,
            (),
            location_of,
            removed_at(each),
            recreation.is_recreated(each),
        )
        body = each.body
        if output.source.gitops is not None:
            followed.update(
                e.ref
                for parent in each.parents
                for e in parent.parents
                if e.ref.kind in ("ConfigMap", "Secret")
            )
            if gitops.leads_on(each) or _FOLLOWED.fullmatch(each.group):
                continue
        if isinstance(body.get("apiVersion"), str) and isinstance(body.get("metadata"), dict):
            found.append((body, origin))
    inventory = manifests.inventory_of(found, output.source.default_namespace)
    passed_over = tuple(each for each in inventory.passed_over if each.object not in followed)
    # Flux and Argo CD let several parts declare one Namespace, and charts one ConfigMap.
    shadowed = tuple(each for each in inventory.shadowed if each.ref.kind != "Namespace")
    inventory = replace(inventory, custom=(*inventory.custom, *_creators(output)))
    if output.source.gitops is not None:
        rendered = output.rendering.objects
        deployers = {deployer.ref: deployer for deployer in filter(gitops.leads_on, rendered)}
        inventory = replace(inventory, pruners=(partial(policies.prunes, deployers),))
    return replace(inventory, unread=tuple(unread), passed_over=passed_over, shadowed=shadowed)


def _creators(output: Output) -> Iterator[Resource]:
    """Yields a custom resource for each part that was not rendered, in each namespace that it
    may deploy to. A monitor that finds nothing there is then unknown, and not wrong."""
    namespaces = defaultdict[tuple[str, ...], set[str]](set)
    for each in output.rendering.objects if output.rendering.unrendered else ():
        namespaces[each.parts].add(each.ref.namespace)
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


def as_unread(output: Output, part: Unrendered, edited: Place | None = None) -> Unread:
    about = part.about.ref if part.about and str(part.about.ref) == part.name else None
    refusal = part.error if isinstance(part.error, RefusedError) else None
    is_rendered = isinstance(part.error, RefusedError | WithheldError)
    state = "is not applied" if is_rendered else "is not rendered" + " in full" * part.is_partial
    reason = f"{part.name} {state}: {part.error}"
    location = output.locator.location(edited or _place(output, part))
    is_broken = isinstance(part.error, BrokenError)
    fix = refusal.fix if refusal else None
    return Unread(location, reason, about, is_broken, setting=part.error.setting, fix=fix)


def is_skipped(output: Output, part: Unrendered) -> bool:
    """Whether the source's `skip` names the part, or one that it lies in."""
    names = [each.lower() for each in (part.name, *part.parts)]
    patterns = [each.lower() for each in output.source.skip]
    return any(name == e or fnmatch.fnmatchcase(name, e) for name in names for e in patterns)


def _located(output: Output, each: Rendered, path: FieldPath) -> Location:
    return output.locator.location(output.locator.place(each, path))


def _place(output: Output, part: Unrendered) -> Place | None:
    file = part.error.file or (
        None if part.about and str(part.about.ref) == part.name else next(iter(part.files), None)
    )
    if file is None:
        return output.locator.place(part.about) if part.about else None
    named = lines.of(output.locator.text(file)).values()
    sought = part.name.rpartition("#")[2]
    return Place(file, part.error.line or next((e.number for e in named if sought in e.text), 1))
