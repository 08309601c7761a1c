"""A Flux Kustomization, as kustomize-controller builds it."""

import posixpath
from dataclasses import replace

from pydantic import Field

from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.sources.rendering import kustomize, listing, secrets, staging, unknowns
from scrapeplan.sources.rendering.context import Context
from scrapeplan.sources.rendering.flux import sources, substitution
from scrapeplan.sources.rendering.records import (
    BrokenError,
    Rendered,
    RenderError,
    Rendering,
    Unrendered,
    digest,
    leaves,
    merged,
)
from scrapeplan.sources.rendering.specs import Patch, Spec


class CommonMetadata(Spec):
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)

    def put_on(self, each: Rendered) -> Rendered:
        given = {key: value for key, value in self.model_dump().items() if value}
        return replace(each, body=merged(each.body, {"metadata": given})) if given else each


class _Variables(Spec):
    kind: str
    name: str
    optional: bool = False


class _PostBuild(Spec):
    substitute: Json = Field(default_factory=dict)
    substitute_from: tuple[_Variables, ...] = ()


class _Kustomization(Spec):
    source_ref: sources.SourceRef
    path: str = "."
    target_namespace: str = ""
    name_prefix: str = ""
    name_suffix: str = ""
    patches: tuple[Patch, ...] = ()
    images: tuple[Json, ...] = ()
    components: tuple[str, ...] = ()
    ignore_missing_components: bool = False
    common_metadata: CommonMetadata = CommonMetadata()
    post_build: _PostBuild = _PostBuild()


def render(context: Context) -> Rendering:
    spec = _Kustomization.of(context.about.body.get("spec"))
    artifact = sources.artifact(context, spec.source_ref)
    folder = context.path(artifact.files, spec.path)
    if not artifact.files.is_dir(folder):
        raise BrokenError(f"its path {spec.path} is not a folder")
    rendering = context.following(artifact.revision)
    if not staging.kustomization_in(artifact.files, folder):
        rendering.unrendered += listing.missing_submodules(artifact.files, folder)
    kustomization = _kustomization(spec, artifact, folder)
    if any(kustomization.values()):
        rendering.extend(kustomize.build(context.session, artifact.files, folder, kustomization))
    rendering.objects = [spec.common_metadata.put_on(each) for each in rendering.objects]
    _substitute(context, spec.post_build, rendering)
    return rendering


def _kustomization(spec: _Kustomization, artifact: sources.Artifact, folder: str) -> Json:
    """Returns the file as Generator.WriteFile leaves it."""
    repository = artifact.files
    file = staging.kustomization_in(repository, folder)
    data = dict(repository.mapping(file)) if file else {"resources": _scanned(artifact, folder)}
    replaced = {
        "namespace": spec.target_namespace,
        "namePrefix": spec.name_prefix,
        "nameSuffix": spec.name_suffix,
    }
    components = [
        each
        for each in spec.components
        if not spec.ignore_missing_components or repository.is_dir(repository.join(folder, each))
    ]
    patches = [each.written() for each in spec.patches]
    for field, more in (("patches", patches), ("images", spec.images), ("components", components)):
        if more and isinstance(own := data.get(field) or [], list):
            data[field] = [*own, *more]
    return data | {key: value for key, value in replaced.items() if value}


def _scanned(artifact: sources.Artifact, folder: str) -> list[str]:
    """Returns what scanManifests finds: YAML files, and subfolders that have a kustomization."""
    repository = artifact.files
    found = repository.walk(folder, lambda inner: not staging.kustomization_in(repository, inner))

    def is_resource(path: str) -> bool:
        if repository.is_dir(path):
            file = staging.kustomization_in(repository, path)
            return file is not None and not artifact.ignores(file)
        is_yaml = path.endswith((".yaml", ".yml"))
        return is_yaml and not artifact.ignores(path) and repository.has_objects(path)

    return [f"./{posixpath.relpath(each, folder)}" for each in found if is_resource(each)]


def _substitute(context: Context, post_build: _PostBuild, rendering: Rendering) -> None:
    variables: dict[str, str] = {}
    hidden: dict[str, RenderError] = {}
    absent: RenderError | None = None
    for each in post_build.substitute_from:
        try:
            entries = context.entries(each.kind, each.name, each.optional) or {}
        except RenderError as error:
            absent = error
            continue
        variables |= {name: value.replace("\n", "") for name, value in entries.items()}
        locked = RenderError(f"{each.kind.lower()}/{each.name} is encrypted")
        hidden |= {name: locked for name, value in entries.items() if secrets.ENCRYPTED in value}
    variables |= {name: as_text(value) for name, value in post_build.substitute.items()}
    if not (variables or absent):
        return
    missed: dict[str, RenderError] = {}

    def lookup(name: str, has_default: bool) -> str:
        value = variables.get(name)
        if value is not None and secrets.ENCRYPTED not in value:
            return value
        if value is None and not absent:
            return ""
        missed[name] = hidden.get(name) or absent or RenderError("it is encrypted")
        return "" if has_default and value is None else unknowns.PLACEHOLDER

    before, uses = rendering.objects, list[object]()
    rendering.objects = [replace(e, body=substitution.substituted(e.body, lookup)) for e in before]
    if missed:
        for old in before:
            texts = ((path, text) for path, text in leaves(old.body) if isinstance(text, str))
            uses += [(old.ref, p, t) for p, t in texts if any(f"${{{name}" in t for name in missed)]
        first = next(iter(missed.values()))
        names = ", ".join(f"${{{name}}}" for name in sorted(missed)[:5])
        doubt = first.reworded(f"the value of {names} is unknown, since {first}")
        fingerprint = digest(uses, {name: variables.get(name) for name in missed})
        rendering.unrendered.append(Unrendered("", doubt, fingerprint))
