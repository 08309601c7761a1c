"""An Application's Helm source: its values files, values and parameters."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.sources.rendering.argocd import globs, variables
from scrapeplan.sources.rendering.deployers.context import DeployerContext
from scrapeplan.sources.rendering.deployers.specs import Spec
from scrapeplan.sources.rendering.helm import capabilities, helm_template
from scrapeplan.sources.rendering.helm.charts import Chart
from scrapeplan.sources.rendering.records import BrokenError, RenderError, Rendering, json_bytes
from scrapeplan.sources.rendering.remote import git_and_urls
from scrapeplan.sources.rendering.repository import Repository


class _Parameter(Spec):
    name: str
    value: Any = ""
    force_string: bool = False
    # Of a file parameter.
    path: str = ""


class HelmOptions(Spec):
    release_name: str = ""
    namespace: str = ""
    value_files: tuple[str, ...] = ()
    ignore_missing_value_files: bool = False
    values: str = ""
    values_object: Json | None = None
    parameters: tuple[_Parameter, ...] = ()
    file_parameters: tuple[_Parameter, ...] = ()
    kube_version: str = ""
    api_versions: tuple[str, ...] = ()
    skip_crds: bool = False
    skip_schema_validation: bool = False


@dataclass(frozen=True, slots=True)
class HelmSource:
    """An Application's Helm source, with what is needed to find its chart and its files."""

    options: HelmOptions
    environment: Mapping[str, str]
    # For each `$ref` of the Application: opens that source's repository.
    refs: Mapping[str, Callable[[], Repository]]
    load_chart: Callable[[], Chart]
    # The repository and the folder of a chart from git.
    location: tuple[Repository, str] | None = None


@dataclass(frozen=True, slots=True)
class _File:
    """A values file or a pattern. With no repository, it is a URL or lies in a remote chart."""

    repository: Repository | None
    path: str

    @property
    def is_url(self) -> bool:
        return self.path.startswith(("http://", "https://"))

    @property
    def is_pattern(self) -> bool:
        return not self.is_url and bool(re.search(r"[*?\[]", self.path))


def own_capabilities(api_versions: Sequence[str], kube_version: str) -> helm_template.Capabilities:
    """Returns what a chart sees. An Application's own settings replace those of the cluster."""
    result = helm_template.Capabilities()
    if api_versions:
        result = replace(result, api_versions=tuple(api_versions))
    if kube_version:
        version = re.match(r"\s*v?(\d+(?:\.\d+)+)", kube_version)
        if version is None:
            raise BrokenError(f"its kubeVersion {kube_version} is not a version")
        result = replace(result, kube_version=version[1])
    return result


def render(context: DeployerContext, source: HelmSource) -> Rendering:
    """Renders a source's chart with its values files, inline values and parameters."""
    options = source.options
    value_files = _value_files(context, source)
    file_parameters = {
        parameter.name: _resolve(context, source, parameter.path)
        for parameter in options.file_parameters
    }
    # A comma or an equals sign would let the name bring a path of its own.
    if any(re.search("[=,]", name) for name in file_parameters):
        raise BrokenError("the name of a file parameter has a comma or an equals sign")
    # Read these before the chart is fetched, so that an edit to them counts even if that fails.
    inputs = []
    for file in (*value_files, *file_parameters.values()):
        if file.repository:
            file.repository.read(file.path)
            inputs.append(file.repository.real(file.path))
    chart = source.load_chart()

    def content(file: _File) -> bytes:
        if file.repository:
            return file.repository.read(file.path)
        if file.is_url:
            return git_and_urls.file_at(context.session, file.path)
        if file.path not in chart.unpacked():
            raise BrokenError(f"the chart has no file {file.path}")
        return chart.unpacked()[file.path]

    inline = (
        options.values.encode()
        if options.values_object is None
        else json_bytes(options.values_object)
    )
    api_versions = options.api_versions or capabilities.api_versions(context, chart)
    release = helm_template.Release(
        options.release_name or context.about.ref.name,
        options.namespace or source.environment["ARGOCD_APP_NAMESPACE"] or "default",
        [*map(content, _value_files(context, source, chart)), inline],
        _parameter_flags(source),
        {name: content(file) for name, file in file_parameters.items()},
        capabilities=own_capabilities(api_versions, options.kube_version),
        includes_crds=not options.skip_crds,
    )
    rendered_chart = chart.without_schemas() if options.skip_schema_validation else chart
    return Rendering(helm_template.render(context.session, rendered_chart, release, inputs[::-1]))


def _value_files(
    context: DeployerContext, source: HelmSource, chart: Chart | None = None
) -> list[_File]:
    """Returns the values files in Helm's order. With no chart, those inside it are left out.

    Each file is read once. One that is named outright keeps its place, even if a glob matches it.
    """
    entries = [_resolve(context, source, name) for name in source.options.value_files]
    named = {entry.path for entry in entries if not entry.is_pattern}
    files: dict[tuple[bool, str], _File] = {}
    for entry, name in zip(entries, source.options.value_files, strict=True):
        if entry.repository is None and chart is None:
            continue
        paths = [entry.path] if entry.is_url else _existing(entry, chart)
        if not paths and not source.options.ignore_missing_value_files:
            if entry.is_pattern:
                raise BrokenError(f"no values file matches {name}")
            paths = [entry.path]  # Reading it fails with its name.
        for path in paths:
            if not (entry.is_pattern and path in named):
                files.setdefault((entry.repository is None, path), replace(entry, path=path))
    return list(files.values())


def _existing(entry: _File, chart: Chart | None) -> list[str]:
    """Returns the files that an entry means: those of a folder first, then of its subfolders."""
    repository, start = entry.repository, globs.fixed_folder(entry.path)
    if repository is None:
        paths = list(chart.unpacked()) if chart else []
    elif entry.is_pattern:
        paths = list(repository.walk(start)) if repository.is_dir(start) else []
    else:
        paths = [entry.path] if repository.is_file(entry.path) else []
    if not entry.is_pattern:
        return [path for path in paths if path == entry.path]
    matching = (path for path in paths if globs.matches_doublestar(path, entry.path))
    return sorted(matching, key=lambda path: (path.split("/")[:-1], path))


def _resolve(context: DeployerContext, source: HelmSource, name: str) -> _File:
    """Returns where an entry of `valueFiles` lies: in a `$ref`, the chart, git or at a URL."""
    first, _, rest = name.partition("/")
    if first in source.refs:
        repository = source.refs[first]()
        return _File(
            repository, context.path(repository, variables.expand(rest, source.environment))
        )
    if source.refs and first.startswith("$"):
        raise BrokenError(f"no source has `ref: {first[1:]}`")
    path = variables.expand(name, source.environment)
    if _File(None, path).is_url:
        return _File(None, path)
    if "://" in path:
        raise RenderError("some of its values are behind a Helm plugin")
    if source.location is None:
        return _File(None, posixpath.normpath(path.lstrip("/")))
    repository, folder = source.location
    is_from_top = path.startswith("/")
    return _File(
        repository, context.path(repository, path) if is_from_top else repository.join(folder, path)
    )


def _parameter_flags(source: HelmSource) -> list[str]:
    """Returns a source's `parameters` as Helm's --set and --set-string flags."""
    flags = []
    for parameter in source.options.parameters:
        value = variables.expand(as_text(parameter.value), source.environment)
        is_list = value.startswith("{") and value.endswith("}")
        escaped = value if is_list else re.sub(r"(?<!\\),", r"\\,", value)
        flag = "--set-string" if parameter.force_string else "--set"
        flags.append(f"{flag}={parameter.name}={escaped}")
    return flags
