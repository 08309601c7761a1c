"""A HelmRelease, as helm-controller renders it."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from pydantic import Field

from scrapeplan.inventory.resources import Json
from scrapeplan.sources.rendering.deployers.context import DeployerContext
from scrapeplan.sources.rendering.deployers.specs import InlinePatch, Spec
from scrapeplan.sources.rendering.flux import metadata, sources, values
from scrapeplan.sources.rendering.flux.metadata import CommonMetadata
from scrapeplan.sources.rendering.flux.sources import SourceRef
from scrapeplan.sources.rendering.helm import capabilities, charts, helm_template
from scrapeplan.sources.rendering.helm.chart_repositories import Remote
from scrapeplan.sources.rendering.helm.charts import Chart
from scrapeplan.sources.rendering.kustomize import kustomize_build
from scrapeplan.sources.rendering.records import (
    BrokenError,
    ChartPackage,
    Rendered,
    Rendering,
    digest,
    in_namespace,
    json_bytes,
    merged,
)

_LONGEST_NAME = 53


class _HelmChartSpec(Spec):
    chart: str
    source_ref: SourceRef
    version: str = ""
    values_files: tuple[str, ...] = ()
    ignore_missing_values_files: bool = False
    reconcile_strategy: str = "ChartVersion"


class _OciRef(Spec):
    digest: str = ""
    semver: str = ""
    tag: str = "latest"


class _ChartRepository(Spec):
    url: str
    insecure: bool = False
    ref: _OciRef = _OciRef()


class _Kustomize(Spec):
    patches: tuple[InlinePatch, ...] = ()
    images: tuple[Json, ...] = ()
    # Of the API's beta versions.
    patches_strategic_merge: tuple[Json, ...] = ()
    patches_json6902: tuple[Json, ...] = Field((), alias="patchesJson6902")


class _PostRenderer(Spec):
    kustomize: _Kustomize = _Kustomize()


class _HelmRelease(Spec):
    chart: Json = Field(default_factory=dict)
    chart_ref: SourceRef | None = None
    release_name: str = ""
    target_namespace: str = ""
    inline_values: Json = Field(default_factory=dict, alias="values")
    values_from: tuple[values.ValuesFrom, ...] = ()
    post_renderers: tuple[_PostRenderer, ...] = ()
    common_metadata: CommonMetadata = CommonMetadata()
    install: Json = Field(default_factory=dict)
    upgrade: Json = Field(default_factory=dict)


class _ChartSource(NamedTuple):
    chart: Chart
    # The repository's files that stand for the chart's default values, the strongest first.
    values_files: list[str]
    # Set if source-controller packages the chart again only when this key changes.
    cache_key: str | None = None


def render(context: DeployerContext) -> Rendering:
    """Returns the objects that a HelmRelease installs, after its post-renderers."""
    spec = _HelmRelease.of(context.about.body.get("spec"))
    values_file = json_bytes(values.merge(context, spec.values_from, spec.inline_values))
    rendering = context.secret_settings()
    chart, values_files, cache_key = _chart(context, spec, rendering)
    namespace = spec.target_namespace or context.about.ref.namespace
    skips_crds = spec.install.get("skipCRDs") or spec.install.get("crds") == "Skip"
    skips_hooks = spec.install.get("disableHooks") and spec.upgrade.get("disableHooks")
    release = helm_template.Release(
        _release_name(spec, context.about.ref.name),
        namespace,
        [values_file],
        ["--no-hooks"] if skips_hooks else [],
        capabilities=helm_template.Capabilities(capabilities.api_versions(context, chart)),
        includes_crds=not skips_crds,
    )

    def install(files: Mapping[str, bytes]) -> list[Rendered]:
        installed = replace(chart, files=files)
        if spec.install.get("disableSchemaValidation"):
            installed = installed.without_schemas()
        objects = helm_template.render(context.session, installed, release, values_files)
        for renderer in spec.post_renderers:
            objects = kustomize_build.patched(
                context.session, objects, _patches(renderer.kustomize)
            )
        labelled = []
        for obj in objects:
            body = in_namespace(obj.body, namespace)
            body = metadata.with_flux_metadata(body, spec.common_metadata, context.about)
            labelled.append(replace(obj, body=merged(body, helm_template.MANAGED_BY_HELM)))
        return labelled

    package = ChartPackage(cache_key, chart.files, install) if cache_key else None
    rendering.objects = [replace(obj, package=package) for obj in install(chart.files)]
    return rendering


def _patches(renderer: _Kustomize) -> Json:
    """Returns a post-renderer as a kustomization."""
    patches = [patch.written() for patch in renderer.patches]
    patches += [{"patch": json_bytes(patch).decode()} for patch in renderer.patches_strategic_merge]
    patches += [
        {"patch": json_bytes(patch.get("patch")).decode(), "target": patch.get("target")}
        for patch in renderer.patches_json6902
    ]
    return {"patches": patches, "images": renderer.images}


def _release_name(spec: _HelmRelease, own: str) -> str:
    """Returns the Helm release's name, as Flux's GetReleaseName and ShortenName give it."""
    name = spec.release_name or (f"{spec.target_namespace}-{own}" if spec.target_namespace else own)
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def _chart(context: DeployerContext, release: _HelmRelease, rendering: Rendering) -> _ChartSource:
    """Returns a release's chart, and adds the revision that it follows to the rendering."""
    ref, namespace, session = release.chart_ref, "", context.session
    if ref and ref.kind == "OCIRepository":
        source = _ChartRepository.of(
            context.require(ref.kind, ref.name, ref.namespace).body.get("spec")
        )
        pin = f"@{source.ref.digest}" if source.ref.digest else f":{source.ref.tag}"
        version = "" if source.ref.digest else source.ref.semver
        address = Remote(source.url, "", version, "" if version else pin, source.insecure)
        return _ChartSource(charts.remote(session, address), [])
    if ref and ref.kind == "HelmChart":
        helm_chart = context.require(ref.kind, ref.name, ref.namespace)
        spec, namespace = _HelmChartSpec.of(helm_chart.body.get("spec")), helm_chart.ref.namespace
    elif ref:
        spec = _HelmChartSpec.model_construct(chart=".", source_ref=ref)
    else:
        spec = _HelmChartSpec.of(release.chart.get("spec"), "spec.chart.spec")
    ref = spec.source_ref.model_copy(update={"namespace": spec.source_ref.namespace or namespace})
    if ref.kind != "HelmRepository":
        return _packaged(context, spec, ref, rendering)
    source = _ChartRepository.of(
        context.require(ref.kind, ref.name, ref.namespace).body.get("spec")
    )
    version = "" if spec.version == "*" else spec.version
    chart = charts.remote(session, Remote(source.url, spec.chart, version, "", source.insecure))
    contents = {name: chart.unpacked().get(name.removeprefix("./")) for name in spec.values_files}
    return _ChartSource(_with_defaults(chart, spec, contents), [])


def _packaged(
    context: DeployerContext, spec: _HelmChartSpec, ref: SourceRef, rendering: Rendering
) -> _ChartSource:
    """Returns the chart that source-controller packages from the files of a source."""
    artifact = sources.artifact(context, ref)
    repository = artifact.files
    rendering.extend(artifact.following)
    folder = context.path(repository, spec.chart)
    chart = charts.local(context.session, repository, folder)
    needed = folder if repository.is_file(folder) else repository.join(folder, "Chart.yaml")
    if exclusion := artifact.exclusion(needed, False):
        raise exclusion.refusal(repository.name_of(needed))
    ignored = {name for name, path in chart.paths.items() if artifact.exclusion(path, False)}
    chart = replace(chart, files={k: v for k, v in chart.files.items() if k not in ignored})
    contents: dict[str, bytes | None] = {}
    for path in (context.path(repository, name) for name in spec.values_files):
        exists = repository.is_file(path) and not artifact.exclusion(path, False)
        contents[path] = repository.read(path) if exists else None
    paths = [repository.real(path) for path in reversed(contents) if contents[path] is not None]
    cache_key = None
    if ref.kind == "GitRepository" and spec.reconcile_strategy == "ChartVersion":
        text = chart.unpacked().get("Chart.yaml", b"").decode(errors="replace")
        chart_metadata = values.parse(text, "Chart.yaml")
        cache_key = digest(
            spec.model_dump(), chart_metadata.get("name"), chart_metadata.get("version")
        )
    return _ChartSource(_with_defaults(chart, spec, contents), paths, cache_key)


def _with_defaults(
    chart: Chart, spec: _HelmChartSpec, contents: Mapping[str, bytes | None]
) -> Chart:
    """Returns the chart with its `valuesFiles`, merged in order, in place of values.yaml."""
    if not contents:
        return chart
    defaults: Json = {}
    for name, content in contents.items():
        if content is None and not spec.ignore_missing_values_files:
            raise BrokenError(f"there is no values file {name}")
        defaults = merged(defaults, values.parse((content or b"").decode(errors="replace"), name))
    return replace(chart, files=chart.unpacked() | {"values.yaml": json_bytes(defaults)})
