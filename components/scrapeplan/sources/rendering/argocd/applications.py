"""An Application, as Argo CD's repo server renders it (GenerateManifests)."""

import fnmatch
import posixpath
import re
from dataclasses import replace
from typing import Any

from pydantic import Field

from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.sources.rendering import charts, kustomize, listing, staging
from scrapeplan.sources.rendering.argocd import helm_sources
from scrapeplan.sources.rendering.context import Context
from scrapeplan.sources.rendering.fetching import Remote
from scrapeplan.sources.rendering.records import (
    BrokenError,
    Rendered,
    RenderError,
    Rendering,
    Unrendered,
    digest,
    in_namespace,
    mapping,
    merged,
)
from scrapeplan.sources.rendering.repository import is_within, objects_of
from scrapeplan.sources.rendering.specs import Patch, Spec

IN_CLUSTER = "in-cluster"
_HOME = ("", IN_CLUSTER, "https://kubernetes.default.svc", "https://kubernetes.default.svc:443")


class _Kustomize(Spec):
    name_prefix: str = ""
    name_suffix: str = ""
    namespace: str = ""
    common_labels: dict[str, str] = Field(default_factory=dict)
    label_without_selector: bool = False
    label_include_templates: bool = False
    common_annotations: dict[str, str] = Field(default_factory=dict)
    replicas: tuple[Json, ...] = ()
    patches: tuple[Json, ...] = ()
    components: tuple[str, ...] = ()
    ignore_missing_components: bool = False


class _Directory(Spec):
    recurse: bool = False
    include: str = ""
    exclude: str = ""


class _Source(Spec):
    repo_url: str = Field(alias="repoURL")
    path: str | None = None
    chart: str = ""
    target_revision: str = ""
    ref: str = ""
    helm: helm_sources.Options | None = None
    kustomize: _Kustomize | None = None
    directory: _Directory | None = None
    plugin: Json | None = None


class _Destination(Spec):
    server: str = ""
    name: str = ""
    namespace: str = ""


class _Application(Spec):
    source: Json | None = None
    sources: tuple[Json, ...] = ()
    source_hydrator: Json = Field(default_factory=dict)
    destination: _Destination = _Destination()
    sync_policy: Json = Field(default_factory=dict)


def destination(application: Rendered) -> str:
    """Returns the name or URL of the cluster, which is empty for Argo CD's own."""
    given = mapping(application.body, "spec", "destination")
    name = as_text(given.get("name") or given.get("server")).rstrip("/")
    return application.destination if name in _HOME else name


def render(context: Context) -> Rendering:
    spec = _Application.of(context.about.body.get("spec"))
    given = spec.sources or [spec.source or spec.source_hydrator.get("drySource")]
    sources = [_Source.of(each, "source") for each in given]
    refs = {f"${each.ref}": each.repo_url for each in sources if each.ref}
    namespace = spec.destination.namespace or "default"
    rendering = context.following(
        [e.target_revision for e in sources if context.is_ours(e.repo_url)]
    )
    for data, source in zip(given, sources, strict=True):
        if source.ref and not (source.chart or source.path):
            continue
        try:
            rendering.extend(_of_source(context, mapping(data), refs, namespace))
        except RenderError as error:
            if len(sources) - len(refs) <= 1 or isinstance(error, BrokenError):
                raise
            context.doubts.append(error)
    rendering.objects = [
        *_namespace(spec),
        *(
            replace(each, body=in_namespace(each.body, namespace))
            for each in rendering.objects
            if mapping(each.body, "metadata", "annotations").get("argocd.argoproj.io/hook")
            != "Skip"
        ),
    ]
    return rendering


def _helm(source: _Source) -> helm_sources.Options:
    return source.helm or helm_sources.Options()


def _namespace(spec: _Application) -> list[Rendered]:
    metadata = mapping(spec.sync_policy, "managedNamespaceMetadata")
    if not (metadata and spec.destination.namespace):
        return []
    metadata = metadata | {"name": spec.destination.namespace}
    return [Rendered({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})]


def _of_source(context: Context, data: Json, refs: dict[str, str], namespace: str) -> Rendering:
    source, repository = _Source.of(data, "source"), context.repository
    if source.plugin is not None:
        return _of_plugin(context, source, [data, namespace])
    if source.chart or source.repo_url.startswith("oci://"):
        url = source.repo_url if "://" in source.repo_url else f"oci://{source.repo_url}"
        name = (
            ""
            if url.rstrip("/").endswith(f"/{source.chart}") and "oci://" in source.repo_url
            else source.chart
        )
        version = "" if source.target_revision in ("*", "HEAD") else source.target_revision
        values = helm_sources.value_files(context, _helm(source), None, refs)
        chart = charts.remote(context.session, Remote(url, name, version))
        return helm_sources.render(context, chart, _helm(source), values, namespace)
    context.require_ours(source.repo_url)
    folder = context.path(repository, source.path or ".")
    if not repository.is_dir(folder):
        raise BrokenError(f"its path {source.path} is not a folder")
    for name in (".argocd-source.yaml", f".argocd-source-{context.about.ref.name}.yaml"):
        if repository.is_file(file := repository.join(folder, name)):
            data = merged(data, repository.mapping(file))
            source = _Source.of(data, "source")
    is_plain = source.directory is not None and not (source.helm or source.kustomize)
    has_kustomization = staging.kustomization_in(repository, folder)
    if source.plugin is not None:
        return _of_plugin(context, source, [data, namespace])
    if not is_plain and (source.kustomize or (has_kustomization and not source.helm)):
        return _of_kustomization(context, folder, source.kustomize or _Kustomize())
    if not is_plain and (source.helm or charts.is_chart(repository, folder)):
        values = helm_sources.value_files(context, _helm(source), folder, refs)
        chart = charts.local(context.session, repository, folder)
        return helm_sources.render(context, chart, _helm(source), values, namespace)
    return _of_directory(context, folder, source.directory or _Directory())


def _of_plugin(context: Context, source: _Source, asked: object) -> Rendering:
    """Returns a part that is not rendered. An edit to any file in its folder touches it."""
    repository, texts = context.repository, dict[str, str]()
    folder = context.path(repository, source.path or ".")
    is_here = not source.chart and context.is_ours(source.repo_url) and repository.is_dir(folder)
    for path in listing.files_in(repository) if is_here else ():
        if is_within(path, folder) and not path.endswith(listing.DOCS_SUFFIXES):
            # A kustomization or a chart stays an entry point, so that its bases are reviewed.
            is_entry = posixpath.basename(path) in (*staging.FILE_NAMES, "Chart.yaml")
            texts[path] = listing.text_of(repository, path, is_used=not is_entry)
    error = RenderError("it needs an Argo CD plugin, and none is run")
    return Rendering(unrendered=[Unrendered("", error, digest(asked, texts), files=(*texts,))])


def _of_kustomization(context: Context, folder: str, options: _Kustomize) -> Rendering:
    """Argo CD runs `kustomize edit` for each option."""
    repository = context.repository
    if not (file := staging.kustomization_in(repository, folder)):
        raise BrokenError(f"there is no kustomization.yaml in {repository.name_of(folder)}")
    data = dict(repository.mapping(file))
    labels = {
        "pairs": options.common_labels,
        "includeSelectors": not options.label_without_selector,
        "includeTemplates": options.label_include_templates,
    }
    components = [
        each
        for each in options.components
        if not options.ignore_missing_components or repository.is_dir(repository.join(folder, each))
    ]
    added: dict[str, list[Any]] = {
        "labels": [labels] if options.common_labels else [],
        "replicas": [
            e | {"count": int(n)} if (n := str(e.get("count"))).isdecimal() else e
            for e in options.replicas
        ],
        "patches": [
            e if e.get("path") else Patch.of(e, "patches").written() for e in options.patches
        ],
        "components": components,
    }
    for field, more in added.items():
        if more and isinstance(own := data.get(field) or [], list):
            data[field] = [*own, *more]
    replaced = options.model_dump(
        by_alias=True, include={"name_prefix", "name_suffix", "namespace", "common_annotations"}
    )
    data = merged(data, {key: value for key, value in replaced.items() if value})
    return kustomize.build(context.session, repository, folder, data)


def _of_directory(context: Context, folder: str, options: _Directory) -> Rendering:
    repository, objects = context.repository, list[Rendered]()
    for path in repository.walk(folder, lambda _: options.recurse):
        name = posixpath.relpath(path, folder)
        if matches(name, options.exclude) or not matches(name, options.include or "*"):
            continue
        if path.endswith((".jsonnet", ".libsonnet")):
            repository.read(path)
            if path.endswith(".jsonnet"):
                context.doubts.append(RenderError(f"{repository.name_of(path)} is Jsonnet"))
        elif repository.has_objects(path) and "+argocd:skip-file-rendering" not in repository.text(
            path
        ):
            objects += [
                Rendered(e, repository.real(path)) for e in objects_of(repository.data(path))
            ]
    is_whole = options.recurse or not repository.children(folder)
    return Rendering(objects, listing.missing_submodules(repository, folder) if is_whole else [])


def matches(name: str, pattern: str) -> bool:
    """In Argo CD's globs a star also matches a slash."""
    before, choices, after = re.fullmatch(r"(?s)([^{]*)(?:\{([^{}]*)\})?(.*)", pattern).groups("")  # type: ignore[union-attr]
    return any(fnmatch.fnmatchcase(name, before + e.strip() + after) for e in choices.split(","))
