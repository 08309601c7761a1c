"""An Application, as Argo CD's repo server renders it (GenerateManifests)."""

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from pydantic import Field

from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.sources.rendering import listing
from scrapeplan.sources.rendering.argocd import (
    clusters,
    globs,
    helm_sources,
    installation,
    kustomize_sources,
    plugins,
    templates,
    variables,
)
from scrapeplan.sources.rendering.blame import lines
from scrapeplan.sources.rendering.deployers.context import DeployerContext
from scrapeplan.sources.rendering.deployers.specs import Spec
from scrapeplan.sources.rendering.helm import charts, hooks
from scrapeplan.sources.rendering.helm.chart_repositories import Remote
from scrapeplan.sources.rendering.kustomize import staging
from scrapeplan.sources.rendering.records import (
    BrokenError,
    RefusedError,
    Rendered,
    RenderError,
    Rendering,
    Unrendered,
    digest,
    in_namespace,
    mapping,
    with_value,
)
from scrapeplan.sources.rendering.repository import Repository, objects_of

_TYPES = ("helm", "kustomize", "directory", "plugin")
# Hooks that a sync does not apply.
_UNAPPLIED_HOOKS = {"Skip", "SyncFail", "PreDelete", "PostDelete"}
_MAX_LABEL_LENGTH = 63
_SKIP_MARKER = "+argocd:skip-file-rendering"
# A targetRevision such as 1.2.*, ^1.2 or >=1.0.0 picks the newest tag in that range.
_VERSION_RANGE = re.compile(r"\*|^[<>~^=]|^v?[\d.]+\.x$")


class _Directory(Spec):
    recurse: bool = False
    include: str = ""
    exclude: str = ""


class _ApplicationSource(Spec):
    repo_url: str = Field(alias="repoURL")
    path: str | None = None
    chart: str = ""
    target_revision: str = ""
    ref: str = ""
    helm: helm_sources.HelmOptions | None = None
    kustomize: kustomize_sources.KustomizeOptions | None = None
    directory: _Directory | None = None
    plugin: Json | None = None


class _Destination(Spec):
    namespace: str = ""


class _Application(Spec):
    project: str = ""
    source: Json | None = None
    sources: tuple[Json, ...] = ()
    source_hydrator: Json = Field(default_factory=dict)
    destination: _Destination = _Destination()
    sync_policy: Json = Field(default_factory=dict)


def cluster_of(context: DeployerContext) -> str:
    """Returns the name of the Application's cluster, which is empty for Argo CD's own.

    A cluster that is not known keeps the name or URL that the Application gives it.
    """
    written = _written_destination(context.about)
    if not clusters.is_own(written):
        for cluster in clusters.known(context):
            if written in (cluster.name, cluster.server.rstrip("/")):
                written = cluster.server if clusters.is_own(cluster.server) else cluster.name
    return context.about.destination if clusters.is_own(written) else written


def cluster_named(rendering: Rendering, name_or_url: str) -> str:
    """Returns what `cluster_of` gave for the Applications that name their cluster in this way."""
    wanted = name_or_url.rstrip("/")
    if wanted == clusters.IN_CLUSTER:
        return ""
    for resource in rendering.objects:
        for parent in resource.parents:
            if parent.ref.kind == "Application" and _written_destination(parent) == wanted:
                return resource.destination
    return wanted


def open_repository(context: DeployerContext, url: str, revision: str) -> Repository:
    """Returns the files of a git repository at a `targetRevision`."""
    return context.repository_of(url, revision, bool(_VERSION_RANGE.search(revision)))


def render(context: DeployerContext) -> Rendering:
    """Returns the objects that Argo CD applies for an Application, from all of its sources."""
    spec = _Application.of(context.about.body.get("spec"))
    _require_watched(context)
    written = spec.sources or [spec.source or spec.source_hydrator.get("drySource")]
    sources = [(_ApplicationSource.of(data, "source"), mapping(data)) for data in written]
    refs = {
        f"${source.ref}": partial(open_repository, context, source.repo_url, source.target_revision)
        for source, _ in sources
        if source.ref
    }
    rendering = context.following(
        sorted(
            {source.target_revision for source, _ in sources if context.is_ours(source.repo_url)}
        )
    )
    deploying = [data for source, data in sources if source.chart or source.path or not source.ref]
    for data in deploying:
        try:
            rendering.extend(_render_source(context, spec, data, refs))
        except RenderError as error:
            if len(deploying) == 1 or isinstance(error, BrokenError):
                raise
            context.doubts.append(error)
    namespace = spec.destination.namespace or "default"
    applied = [
        replace(resource, body=in_namespace(resource.body, namespace))
        for resource in rendering.objects
        if _stays_applied(resource.body)
    ]
    rendering.objects = [*_managed_namespace(spec), *_with_tracking_label(context, applied)]
    rendering.revisions += _namespaces_of_children(context, applied)
    return rendering


def _written_destination(application: Rendered) -> str:
    written = mapping(application.body, "spec", "destination")
    return as_text(written.get("name") or written.get("server")).rstrip("/")


def _require_watched(context: DeployerContext) -> None:
    """Raises RefusedError if Argo CD is known not to watch the Application's namespace."""
    about = context.about
    parents = [parent for parent in about.lineage()[1:] if parent.destination == about.destination]
    if installation.watches(context, about.ref.namespace, parents) is False:
        raise RefusedError(
            f"Argo CD does not watch the namespace {about.ref.namespace}",
            "Move the Application to Argo CD's namespace, or add this one to "
            f"{installation.WATCHED_NAMESPACES} in argocd-cmd-params-cm.",
        )


def _namespaces_of_children(context: DeployerContext, objects: list[Rendered]) -> list[Unrendered]:
    """Returns a record that changes if a child moves to a namespace that may be unwatched."""
    namespaces = {
        child.ref.namespace
        for child in objects
        if child.ref.kind in ("Application", "ApplicationSet") and child.group == installation.GROUP
    }
    if not namespaces:
        return []
    parents = context.about.lineage()
    doubtful = sorted(
        namespace
        for namespace in namespaces
        if installation.watches(context, namespace, parents) is None
    )
    error = RenderError(
        "it has changed its namespace, and no argocd-cmd-params-cm in the repository says which "
        "namespaces Argo CD watches"
    )
    files = tuple(
        dict.fromkeys(
            child.file for child in objects if child.file and child.ref.namespace in doubtful
        )
    )
    return [Unrendered(f"a child of {context.about.ref}", error, digest(doubtful), files=files)]


def _stays_applied(body: Json) -> bool:
    """Whether an object is in the cluster after a sync: it is no hook, or a hook that stays."""
    annotations = mapping(body, "metadata", "annotations")

    def listed(key: str) -> set[str]:
        return set(re.findall(r"\w+", as_text(annotations.get(f"argocd.argoproj.io/{key}"))))

    phases = listed("hook")
    if not phases:
        return hooks.stays_deployed(body)
    return not (phases <= _UNAPPLIED_HOOKS or "HookSucceeded" in listed("hook-delete-policy"))


def _managed_namespace(spec: _Application) -> list[Rendered]:
    """Returns the Namespace that `managedNamespaceMetadata` makes Argo CD apply, if any."""
    metadata = mapping(spec.sync_policy, "managedNamespaceMetadata")
    if not (metadata and spec.destination.namespace):
        return []
    metadata = metadata | {"name": spec.destination.namespace}
    return [Rendered({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})]


def _instance_name(context: DeployerContext) -> str:
    """Returns the Application's name, after its namespace if that is not Argo CD's own."""
    _, namespace, name = context.about.ref
    return name if namespace == installation.of(context).namespace else f"{namespace}_{name}"


def _with_tracking_label(context: DeployerContext, objects: list[Rendered]) -> list[Rendered]:
    """Sets the label by which Argo CD finds its objects. Pod templates keep their own."""
    settings = installation.of(context)
    if settings.tracking_label is None:
        return objects
    path = ("metadata", "labels", settings.tracking_label)
    value = _instance_name(context)[:_MAX_LABEL_LENGTH].rstrip("-_.")
    return [
        resource
        if resource.ref.kind == "CustomResourceDefinition"
        else replace(
            resource,
            body=with_value(resource.body, path, value),
            inputs=(*resource.inputs, *settings.files),
        )
        for resource in objects
    ]


def _render_source(
    context: DeployerContext,
    spec: _Application,
    data: Json,
    refs: Mapping[str, Callable[[], Repository]],
) -> Rendering:
    """Renders one source of an Application with Helm, with Kustomize or as plain files."""
    data = _without_empty_types(data)
    _require_one_type(data)
    source = _ApplicationSource.of(data, "source")
    environment = variables.build_environment(
        _instance_name(context),
        spec.project,
        spec.destination.namespace,
        source.repo_url,
        source.path or "",
        source.target_revision,
    )
    if source.chart or source.repo_url.startswith("oci://"):
        if source.plugin is not None and plugins.tool_of(context, source.plugin) != "helm":
            raise RenderError("it passes a chart to an Argo CD plugin that does not run Helm")
        load = partial(charts.remote, context.session, _remote_chart(source))
        options = source.helm or helm_sources.HelmOptions()
        return helm_sources.render(
            context, helm_sources.HelmSource(options, environment, refs, load)
        )
    repository = open_repository(context, source.repo_url, source.target_revision)
    folder = context.path(repository, source.path or ".")
    if not repository.is_dir(folder):
        raise BrokenError(f"its path {source.path} is not a folder")
    source = _ApplicationSource.of(_with_source_files(context, repository, folder, data), "source")
    try:
        tool = _tool(context, repository, folder, source)
    except RenderError as error:
        return _unknown_plugin(repository, folder, error, [data, spec.destination.namespace])
    if tool == "kustomize":
        edits = source.kustomize or kustomize_sources.KustomizeOptions()
        rendering = kustomize_sources.render(context, repository, folder, edits, environment)
    elif tool == "helm":
        load = partial(charts.local, context.session, repository, folder)
        options = source.helm or helm_sources.HelmOptions()
        chart = helm_sources.HelmSource(options, environment, refs, load, (repository, folder))
        rendering = helm_sources.render(context, chart)
    else:
        rendering = _render_directory(context, repository, folder, source.directory or _Directory())
    if source.plugin is not None:
        reason = RenderError("its env or parameters have changed, and no Argo CD plugin is run")
        name = f"the plugin of {context.about.ref} in {source.path}"
        rendering.revisions.append(Unrendered(name, reason, digest(source.plugin | {"name": ""})))
    return rendering


def _remote_chart(source: _ApplicationSource) -> Remote:
    url = source.repo_url if "://" in source.repo_url else f"oci://{source.repo_url}"
    names_chart = source.repo_url.startswith("oci://") and url.rstrip("/").endswith(
        f"/{source.chart}"
    )
    version = "" if source.target_revision in ("*", "HEAD") else source.target_revision
    return Remote(url, "" if names_chart else source.chart, version)


def _without_empty_types(source: Json) -> Json:
    """Drops `helm`, `kustomize` and `directory` if they set nothing, as the controller does."""
    return {
        field: value
        for field, value in source.items()
        if field not in _TYPES[:3] or not isinstance(value, dict) or _sets_something(value)
    }


def _sets_something(options: Json) -> bool:
    return any(
        _sets_something(value) if field == "jsonnet" and isinstance(value, dict) else value
        for field, value in options.items()
    )


def _require_one_type(source: Json, file: str | None = None, text: str = "") -> None:
    """Raises for a source of two types. `file` and its `text` are what has added the second."""
    types = [field for field in _TYPES if source.get(field) is not None]
    if len(types) > 1:
        numbers = (n for n, line in lines.of(text).items() if set(line.keys[:1]) & set(types))
        raise RefusedError(
            f"Argo CD refuses a source that has both `{types[0]}` and `{types[1]}`",
            "Remove one of the two.",
            file,
            next(numbers, None),
        )


def _with_source_files(
    context: DeployerContext, repository: Repository, folder: str, source: Json
) -> Json:
    """Returns the source with the options of the .argocd-source files in its folder."""
    for name in (".argocd-source.yaml", f".argocd-source-{_instance_name(context)}.yaml"):
        file = repository.join(folder, name)
        if repository.is_file(file):
            patch = {k: v for k, v in repository.mapping(file).items() if k in _TYPES}
            # Argo CD reads the patched JSON over the old source, so a null removes nothing.
            source = templates.merge_patch(source, patch, removes=False)
            _require_one_type(source, repository.real(file), repository.text(file))
    return source


def _tool(
    context: DeployerContext, repository: Repository, folder: str, source: _ApplicationSource
) -> str:
    """Returns "helm", "kustomize" or "directory": what the source says, or what its files show."""
    if source.plugin is not None:
        return plugins.tool_of(context, source.plugin)
    for tool in _TYPES:
        if getattr(source, tool) is not None:
            return tool
    if staging.kustomization_in(repository, folder):
        return "kustomize"
    return "helm" if charts.is_chart(repository, folder) else "directory"


def _unknown_plugin(
    repository: Repository, folder: str, error: RenderError, source: object
) -> Rendering:
    """Returns a part that is not rendered. An edit to any file in its folder touches it."""
    texts = {}
    for path in repository.walk(folder):
        if not path.endswith(listing.DOCS_SUFFIXES):
            # A kustomization or a chart stays an entry point, so that its bases are reviewed.
            is_entry = posixpath.basename(path) in (*staging.FILE_NAMES, "Chart.yaml")
            texts[path] = listing.text_of(repository, path, is_used=not is_entry)
    return Rendering(unrendered=[Unrendered("", error, digest(source, texts), files=(*texts,))])


def _render_directory(
    context: DeployerContext, repository: Repository, folder: str, options: _Directory
) -> Rendering:
    """Returns the plain manifests of a folder, filtered by `include` and `exclude`."""
    objects = list[Rendered]()
    for path in repository.walk(folder, lambda _: options.recurse):
        name = posixpath.relpath(path, folder)
        if options.exclude and globs.matches_name(name, options.exclude):
            continue
        if options.include and not globs.matches_name(name, options.include):
            continue
        if path.endswith((".jsonnet", ".libsonnet")):
            repository.read(path)
            if path.endswith(".jsonnet"):
                context.doubts.append(RenderError(f"{repository.name_of(path)} is Jsonnet"))
        elif repository.has_objects(path) and _SKIP_MARKER not in repository.text(path):
            bodies = objects_of(repository.data(path))
            objects += (Rendered(body, repository.real(path)) for body in bodies)
    is_whole = options.recurse or not repository.children(folder)
    return Rendering(objects, listing.missing_submodules(repository, folder) if is_whole else [])
