"""A Flux Kustomization, as kustomize-controller builds it."""

import posixpath
from contextlib import suppress
from dataclasses import replace

from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.parsing import documents
from scrapeplan.sources.rendering import listing
from scrapeplan.sources.rendering.deployers.context import DeployerContext
from scrapeplan.sources.rendering.deployers.specs import InlinePatch, Spec
from scrapeplan.sources.rendering.flux import metadata, sources, substitution
from scrapeplan.sources.rendering.flux.ignoring import ArtifactExclusion
from scrapeplan.sources.rendering.flux.sources import Artifact
from scrapeplan.sources.rendering.kustomize import kustomize_build, staging
from scrapeplan.sources.rendering.records import (
    BrokenError,
    RefusedError,
    Rendering,
    Unrendered,
    digest,
    mapping,
)
from scrapeplan.sources.rendering.repository import Repository

# The fields of a kustomization file, in lower case since Go matches keys in any case.
_FIELDS = {
    *("apiversion", "kind", "metadata", "openapi", "nameprefix", "namesuffix", "namespace"),
    *("commonlabels", "labels", "commonannotations", "patchesstrategicmerge", "patchesjson6902"),
    *("patches", "images", "imagetags", "replacements", "replicas", "vars", "sortoptions"),
    *("resources", "components", "crds", "bases", "configmapgenerator", "secretgenerator"),
    *("helmglobals", "helmcharts", "helmchartinflationgenerator", "generatoroptions"),
    *("configurations", "generators", "transformers", "validators", "buildmetadata"),
}


class _Kustomization(Spec):
    source_ref: sources.SourceRef
    path: str = "."
    target_namespace: str = ""
    name_prefix: str = ""
    name_suffix: str = ""
    patches: tuple[InlinePatch, ...] = ()
    images: tuple[Json, ...] = ()
    components: tuple[str, ...] = ()
    ignore_missing_components: bool = False
    common_metadata: metadata.CommonMetadata = metadata.CommonMetadata()
    post_build: substitution.PostBuild = substitution.PostBuild()


def render(context: DeployerContext) -> Rendering:
    """Returns a Kustomization's objects, and each reason for which Flux would refuse them.

    A refused Kustomization still gives its objects where it can, because the Kustomizations and
    releases among them go on reconciling. A comparison then keeps the base's objects.
    """
    spec = _Kustomization.of(context.about.body.get("spec"))
    artifact = sources.artifact(context, spec.source_ref)
    folder = context.path(artifact.files, spec.path)
    if not artifact.files.is_dir(folder):
        raise BrokenError(f"its path {spec.path} is not a folder")
    rendering = artifact.following
    refusals = _build(context, spec, artifact, folder, rendering)
    refusals += substitution.substitute(context, artifact.files, spec.post_build, rendering)
    rendering.extend(context.secret_settings())
    rendering.objects = [
        replace(
            built, body=metadata.with_flux_metadata(built.body, spec.common_metadata, context.about)
        )
        for built in rendering.objects
    ]
    fingerprint = digest([built.body for built in rendering.objects]) if refusals else ""
    rendering.unrendered += [Unrendered("", refusal, fingerprint) for refusal in refusals]
    return rendering


def _build(
    context: DeployerContext,
    spec: _Kustomization,
    artifact: Artifact,
    folder: str,
    rendering: Rendering,
) -> list[RefusedError]:
    """Adds what Kustomize builds to the rendering, and returns what Flux would refuse."""
    repository, refusals = artifact.files, list[RefusedError]()
    if exclusion := _folder_exclusion(artifact, folder):
        raise exclusion.refusal(repository.name_of(folder))
    if file := _kustomization_in(artifact, folder):
        # Flux rewrites this file, and drops a misspelt field that Kustomize would refuse.
        written = repository.mapping(file)
        kustomization = {key: written[key] for key in written if key.casefold() in _FIELDS}
    else:
        rendering.unrendered += listing.missing_submodules(repository, folder)
        resources, refusals = _scan(artifact, folder)
        kustomization = {"resources": resources}
    kustomization = _with_overrides(kustomization, spec, artifact, folder)
    if not any(kustomization.values()):
        return refusals
    tracked = repository.tracked()
    try:
        rendering.extend(kustomize_build.build(context.session, tracked, folder, kustomization))
    finally:
        repository.used.update(tracked.used)
    # `used` has no file of another repository, so the objects are asked for theirs too.
    needed = {path for built in rendering.objects for path in (built.file, *built.inputs) if path}
    needed = tracked.used | {path for path in needed if path in repository.contents}
    left_out: dict[ArtifactExclusion, RefusedError] = {}
    for path in sorted(needed | ({repository.real(file)} if file else set())):
        if exclusion := artifact.exclusion(path, False):
            left_out.setdefault(exclusion, exclusion.refusal(repository.name_of(path)))
        else:
            refusals += _uses_of_helm(repository, path)
    return [*left_out.values(), *refusals]


def _kustomization_in(artifact: Artifact, folder: str) -> str | None:
    """Returns a folder's kustomization file, unless the artifact leaves it out."""
    file = staging.kustomization_in(artifact.files, folder)
    return None if file is None or artifact.exclusion(file, False) else file


def _folder_exclusion(artifact: Artifact, folder: str) -> ArtifactExclusion | None:
    """Returns what leaves out a folder, unless a later rule brings back something in it."""
    exclusion = artifact.exclusion(folder, True)
    if exclusion and all(artifact.exclusion(path, False) for path in artifact.files.walk(folder)):
        return exclusion
    return None


def _uses_of_helm(repository: Repository, file: str) -> list[RefusedError]:
    """Returns a refusal for each way in which a file has Kustomize render a chart."""
    content = repository.contents[file]
    if not (b"helmChart" in content or b"HelmChartInflationGenerator" in content):
        return []
    uses: list[tuple[str, int]] = []
    with suppress(documents.DocumentError):  # A generator may read any kind of file.
        for document in documents.parse(content.decode(errors="replace"), last_key_wins=True):
            body = mapping(document.data)
            if posixpath.basename(file) in staging.FILE_NAMES:
                fields = filter(body.get, ("helmCharts", "helmChartInflationGenerator"))
                uses += [(field, document.line_of((field,))) for field in fields]
            elif body.get("kind") == "HelmChartInflationGenerator":
                uses.append((body["kind"], document.line_of(("kind",))))
    reason = f"Flux builds without Helm, and {repository.name_of(file)} has"
    fix = "Deploy the chart with a HelmRelease."
    return [RefusedError(f"{reason} `{use}`", fix, file, line) for use, line in uses]


def _scan(artifact: Artifact, folder: str) -> tuple[list[str], list[RefusedError]]:
    """Returns the resources of a folder that has no kustomization file, as scanManifests does.

    They are its YAML files and the subfolders that have a kustomization file. A YAML file with
    anything but Kubernetes objects in it is refused.
    """
    repository, resources, refusals = artifact.files, [], []
    for path in repository.walk(folder, lambda inner: not _kustomization_in(artifact, inner)):
        resource = f"./{posixpath.relpath(path, folder)}"
        if repository.is_dir(path):
            resources += [resource] if _kustomization_in(artifact, path) else []
        elif path.endswith((".yaml", ".yml")) and repository.is_file(path):
            if artifact.exclusion(path, False):
                continue
            if stray := _refusal_of_non_object(repository, path):
                refusals.append(stray)
            elif repository.has_objects(path):
                resources.append(resource)
    return resources, refusals


def _refusal_of_non_object(repository: Repository, path: str) -> RefusedError | None:
    """Returns a refusal at the first document of a file that is no Kubernetes object, if any."""
    fix, file = "Correct the file, move it, or name it in .sourceignore.", repository.real(path)
    try:
        if all(map(_is_object, repository.data(path))):
            return None
    except BrokenError as error:
        return RefusedError(str(error), fix, file, error.line)
    parsed = documents.parse(repository.text(path), last_key_wins=True)
    line = next(document.line_of(()) for document in parsed if not _is_object(document.data))
    reason = (
        f"Flux applies every YAML file in its path, and a document in {repository.name_of(file)} "
        "lacks an apiVersion, a kind or a name"
    )
    return RefusedError(reason, fix, file, line)


def _is_object(document: object) -> bool:
    """Whether a document is a Kubernetes object, a List of them, or empty."""
    body = mapping(document)
    is_named = body.get("apiVersion") and body.get("kind") and mapping(body, "metadata").get("name")
    return bool(is_named) or as_text(body.get("kind")).endswith("List") or document in ({}, [])


def _with_overrides(
    kustomization: Json, spec: _Kustomization, artifact: Artifact, folder: str
) -> Json:
    """Returns a kustomization with the spec's fields added, as Flux's Generator writes it."""
    repository = artifact.files

    def exists(component: str) -> bool:
        path = repository.join(folder, component)
        return repository.is_dir(path) and not _folder_exclusion(artifact, path)

    replaced = {
        "namespace": spec.target_namespace,
        "namePrefix": spec.name_prefix,
        "nameSuffix": spec.name_suffix,
    }
    appended: dict[str, list[Json] | list[str]] = {
        "patches": [patch.written() for patch in spec.patches],
        "components": [
            component
            for component in spec.components
            if not spec.ignore_missing_components or exists(component)
        ],
    }
    result = kustomization | {key: value for key, value in replaced.items() if value}
    for field, entries in appended.items():
        if entries and isinstance(own := result.get(field) or [], list):
            result[field] = [*own, *entries]
    if spec.images and isinstance(own := result.get("images") or [], list):
        # An entry of the spec takes the place of the file's entry for the same image.
        overrides = {as_text(image.get("name")): image for image in spec.images}
        images = [overrides.pop(as_text(mapping(image).get("name")), image) for image in own]
        result["images"] = [*images, *overrides.values()]
    return result
