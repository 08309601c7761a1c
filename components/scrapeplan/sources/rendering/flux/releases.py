"""A HelmRelease, as helm-controller renders it."""

import hashlib
import re
from dataclasses import replace
from typing import Any

from pydantic import Field

from scrapeplan.inventory.resources import Json
from scrapeplan.parsing import documents
from scrapeplan.sources.rendering import charts, helm, kustomize, secrets
from scrapeplan.sources.rendering.charts import Chart
from scrapeplan.sources.rendering.context import Context
from scrapeplan.sources.rendering.fetching import Remote
from scrapeplan.sources.rendering.flux import sources
from scrapeplan.sources.rendering.flux.kustomizations import CommonMetadata
from scrapeplan.sources.rendering.flux.sources import SourceRef
from scrapeplan.sources.rendering.records import (
    BrokenError,
    RenderError,
    Rendering,
    dumped,
    in_namespace,
    mapping,
    merged,
    with_value,
)
from scrapeplan.sources.rendering.specs import Patch, Spec

_LONGEST_NAME = 53


class _HelmChart(Spec):
    chart: str
    source_ref: SourceRef
    version: str = ""
    values_files: tuple[str, ...] = ()
    ignore_missing_values_files: bool = False


class _Ref(Spec):
    digest: str = ""
    semver: str = ""
    tag: str = "latest"


class _Repository(Spec):
    url: str
    insecure: bool = False
    ref: _Ref = _Ref()


class _ValuesFrom(Spec):
    kind: str
    name: str
    values_key: str = "values.yaml"
    target_path: str = ""
    optional: bool = False


class _Kustomize(Spec):
    patches: tuple[Patch, ...] = ()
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
    values: Json = Field(default_factory=dict)
    values_from: tuple[_ValuesFrom, ...] = ()
    post_renderers: tuple[_PostRenderer, ...] = ()
    common_metadata: CommonMetadata = CommonMetadata()
    install: Json = Field(default_factory=dict)


def render(context: Context) -> Rendering:
    spec = _HelmRelease.of(context.about.body.get("spec"))
    values, rendering = dumped(_values(context, spec)), Rendering()
    chart, files = _chart(context, spec, rendering)
    if spec.install.get("disableSchemaValidation"):
        chart = chart.without_schemas()
    namespace = spec.target_namespace or context.about.ref.namespace
    release = helm.Release(_name(spec, context.about.ref.name), namespace, [values])
    objects = helm.render(context.session, chart, release, files)
    for each in (renderer.kustomize for renderer in spec.post_renderers):
        patches = [patch.written() for patch in each.patches]
        patches += [{"patch": dumped(patch).decode()} for patch in each.patches_strategic_merge]
        for patch in each.patches_json6902:
            patches.append(
                {"patch": dumped(patch.get("patch")).decode(), "target": patch.get("target")}
            )
        objects = kustomize.patched(
            context.session, objects, {"patches": patches, "images": each.images}
        )
    placed = (replace(each, body=in_namespace(each.body, namespace)) for each in objects)
    rendering.objects = [spec.common_metadata.put_on(each) for each in placed]
    return rendering


def _name(spec: _HelmRelease, own: str) -> str:
    """Returns what GetReleaseName and ShortenName give."""
    name = spec.release_name or (f"{spec.target_namespace}-{own}" if spec.target_namespace else own)
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def _chart(
    context: Context, release: _HelmRelease, rendering: Rendering
) -> tuple[Chart, list[str]]:
    """Returns the chart, and the repository's files that stand for its default values."""
    ref, namespace, session = release.chart_ref, "", context.session
    if ref and ref.kind == "OCIRepository":
        source = _Repository.of(context.require(ref.kind, ref.name, ref.namespace).body.get("spec"))
        pin = f"@{source.ref.digest}" if source.ref.digest else f":{source.ref.tag}"
        version = "" if source.ref.digest else source.ref.semver
        address = Remote(source.url, "", version, "" if version else pin, source.insecure)
        return charts.remote(session, address), []
    if ref and ref.kind == "HelmChart":
        found = context.require(ref.kind, ref.name, ref.namespace)
        spec, namespace = _HelmChart.of(found.body.get("spec")), found.ref.namespace
    elif ref:
        spec = _HelmChart.model_construct(chart=".", source_ref=ref)
    else:
        spec = _HelmChart.of(release.chart.get("spec"), "spec.chart.spec")
    ref = spec.source_ref.model_copy(update={"namespace": spec.source_ref.namespace or namespace})
    given: dict[str, bytes | None]
    if ref.kind == "HelmRepository":
        source = _Repository.of(context.require(ref.kind, ref.name, ref.namespace).body.get("spec"))
        version = "" if spec.version == "*" else spec.version
        chart = charts.remote(session, Remote(source.url, spec.chart, version, "", source.insecure))
        given, paths = (
            {e: chart.unpacked().get(e.removeprefix("./")) for e in spec.values_files},
            [],
        )
    else:
        repository, _, revision = sources.artifact(context, ref)
        rendering.extend(context.following(revision))
        chart = charts.local(session, repository, context.path(repository, spec.chart))
        paths = [context.path(repository, each) for each in spec.values_files]
        given = {e: repository.read(e) if repository.is_file(e) else None for e in paths}
        paths = [repository.real(each) for each in reversed(paths) if given[each] is not None]
    if not given:
        return chart, paths
    defaults: Json = {}
    for name, content in given.items():
        if content is None and not spec.ignore_missing_values_files:
            raise BrokenError(f"there is no values file {name}")
        defaults = merged(defaults, _parsed((content or b"").decode(errors="replace"), name))
    return replace(chart, files=chart.unpacked() | {"values.yaml": dumped(defaults)}), paths


def _values(context: Context, spec: _HelmRelease) -> Json:
    """Returns what ChartValuesFromReferences gives. A value with a `targetPath` wins over all."""
    values: Json = {}
    targeted = []
    for each in spec.values_from:
        name = f"{each.kind.lower()}/{context.about.ref.namespace}/{each.name}"
        try:
            entries = context.entries(each.kind, each.name, each.optional)
        except RenderError as error:
            context.doubts.append(error.reworded(f"some of its values are unknown, since {error}"))
            continue
        if entries is None or (each.values_key not in entries and each.optional):
            continue
        if each.values_key not in entries:
            raise BrokenError(f'{name} has no key "{each.values_key}"')
        if secrets.ENCRYPTED in (text := entries[each.values_key]):
            context.doubts.append(
                RenderError(f"some of its values are in {name}, which is encrypted")
            )
        elif each.target_path:
            targeted.append((each.target_path, text))
        else:
            values = merged(values, _parsed(text, name))
    values = merged(values, spec.values)
    for path, text in targeted:
        steps = re.findall(r"((?:\\.|[^.\[\\])+)|\[(\d{1,4})\]", path)
        keys = [int(index) if index else re.sub(r"\\(.)", r"\1", key) for key, index in steps]
        values = mapping(with_value(values, tuple(keys), _typed(text)))
    return values


def _parsed(text: str, name: str) -> Json:
    try:
        found = [each.data for each in documents.parse(text, last_key_wins=True)]
    except documents.DocumentError as error:
        raise BrokenError(f"the values in {name} are {error.problem}") from error
    if found and not isinstance(found[0], dict):
        raise BrokenError(f"the values in {name} are not a mapping")
    return mapping(found[0]) if found else {}


def _typed(text: str) -> Any:
    """Returns a value as Helm's strvals reads it."""
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    if text.startswith("{") and text.endswith("}"):
        return [_typed(each) for each in text[1:-1].split(",")]
    if re.fullmatch(r"0|-?[1-9]\d{0,17}", text):
        return int(text)
    return {"true": True, "false": False, "null": None}.get(text.lower(), text)
