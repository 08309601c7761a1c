"""An Application's Helm source: its values files, values and parameters."""

import posixpath
import re
from typing import Any

from wcmatch import glob

from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.sources.rendering import helm
from scrapeplan.sources.rendering.charts import Chart
from scrapeplan.sources.rendering.context import Context
from scrapeplan.sources.rendering.records import (
    BrokenError,
    RenderError,
    Rendering,
    dumped,
    mapping,
)
from scrapeplan.sources.rendering.specs import Spec


class _Parameter(Spec):
    name: str
    value: Any = ""
    force_string: bool = False
    # Of a file parameter.
    path: str = ""


class Options(Spec):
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
    skip_schema_validation: bool = False


def value_files(
    context: Context, options: Options, folder: str | None, refs: dict[str, str]
) -> dict[str, list[str] | None]:
    """Returns the repository's files for each name, or None for a file in a remote chart.

    `refs` has the URL of each `$ref`.
    """
    repository, found = context.repository, dict[str, list[str] | None]()
    for name in (*options.value_files, *(each.path for each in options.file_parameters)):
        given = _with_build_environment(context, name)
        first, _, rest = given.partition("/")
        if "://" in given:
            raise RenderError("some of its values are at a URL, or behind a Helm plugin")
        if first.startswith("$") and first not in refs:
            raise BrokenError(f"no source has `ref: {first[1:]}`")
        if first in refs:
            context.require_ours(refs[first])
        elif folder is None:
            found[name] = None
            continue
        is_from_top = first in refs or not first
        path = (
            context.path(repository, rest) if is_from_top else repository.join(str(folder), given)
        )
        start = posixpath.dirname(re.split(r"[*?\[]", path)[0]) or "."
        if glob.is_magic(path) and repository.is_dir(start):
            found[name] = glob.globfilter(list(repository.walk(start)), path, flags=glob.GLOBSTAR)
        else:
            is_skipped = options.ignore_missing_value_files and not repository.is_file(path)
            found[name] = [] if is_skipped else [path]
        for each in found[name] or ():
            repository.read(each)
    return found


def render(
    context: Context,
    chart: Chart,
    options: Options,
    paths: dict[str, list[str] | None],
    namespace: str,
) -> Rendering:
    repository = context.repository

    def contents(name: str) -> list[bytes]:
        if (own := paths[name]) is not None:
            return [repository.read(each) for each in own]
        content = chart.unpacked().get(posixpath.normpath(name))
        if content is None and not options.ignore_missing_value_files:
            raise BrokenError(f"the chart has no file {name}")
        return [] if content is None else [content]

    values = [content for name in options.value_files for content in contents(name)]
    values.append(
        dumped(options.values_object) if options.values_object else options.values.encode()
    )
    flags = [f"--api-versions={each}" for each in options.api_versions]
    flags += [f"--kube-version={options.kube_version}"] if options.kube_version else []
    for each in options.parameters:
        value = _with_build_environment(context, as_text(each.value))
        value = value if value.startswith("{") else re.sub(r"(?<!\\),", r"\\,", value)
        flags.append(f"--set{'-string' * each.force_string}={each.name}={value}")
    files = {each.name: b"".join(contents(each.path)) for each in options.file_parameters}
    # A comma or an equals sign would let the name bring a path of its own.
    if any(re.search("[=,]", name) for name in files):
        raise BrokenError("the name of a file parameter has a comma or an equals sign")
    if options.skip_schema_validation:
        chart = chart.without_schemas()
    name = options.release_name or context.about.ref.name
    release = helm.Release(name, options.namespace or namespace, values, flags, files)
    inputs = [repository.real(path) for each in paths.values() for path in each or ()]
    return Rendering(helm.render(context.session, chart, release, inputs[::-1]))


def _with_build_environment(context: Context, text: str) -> str:
    namespace = mapping(context.about.body, "spec", "destination").get("namespace")
    known = {"NAME": context.about.ref.name, "NAMESPACE": as_text(namespace)}
    return re.sub(r"\$\{?ARGOCD_APP_(NAMESPACE|NAME)\b\}?", lambda found: known[found[1]], text)
