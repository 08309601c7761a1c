"""The Applications that an ApplicationSet generates."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import Field
from wcmatch import glob

from scrapeplan.inventory import selectors
from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.parsing import documents
from scrapeplan.sources.rendering import listing
from scrapeplan.sources.rendering.argocd import applications, templates
from scrapeplan.sources.rendering.context import Context
from scrapeplan.sources.rendering.records import (
    BrokenError,
    Rendered,
    RenderError,
    Rendering,
    in_namespace,
    mapping,
    merged,
)
from scrapeplan.sources.rendering.specs import Spec

MAX_APPLICATIONS = 2000
_GLOB = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB


class _Path(Spec):
    path: str
    exclude: bool = False


class _Git(Spec):
    repo_url: str = Field(alias="repoURL")
    directories: tuple[_Path, ...] = ()
    files: tuple[_Path, ...] = ()
    path_param_prefix: str = ""
    values: Json = Field(default_factory=dict)


class _List(Spec):
    elements: tuple[Json, ...] = ()
    elements_yaml: str = ""


class _Combined(Spec):
    generators: tuple[Json, ...] = Field(min_length=1)
    merge_keys: tuple[str, ...] = ()


class _Expression(Spec):
    key: str
    operator: str
    values: list[str] = Field(default_factory=list)


class _Selector(Spec):
    match_labels: dict[str, str] = Field(default_factory=dict)
    match_expressions: list[_Expression] = Field(default_factory=list)


class _ApplicationSet(Spec):
    generators: tuple[Json, ...]
    template: Json
    template_patch: str = ""
    go_template: bool = False


class _Parameters(NamedTuple):
    values: Json
    # The files that they were read from.
    files: tuple[str, ...] = ()


def render(context: Context) -> Rendering:
    spec, objects = _ApplicationSet.of(context.about.body.get("spec")), list[Rendered]()
    for generator in spec.generators:
        try:
            sets = _generated(context, generator, spec.go_template)
        except BrokenError:
            raise
        except RenderError as error:
            context.doubts.append(error)
            continue
        template = spec.template
        for each in generator.values():
            template = merged(template, _without_blanks(mapping(each, "template")))
        values = [each.values for each in sets]
        filled = templates.filled(
            context.session, [template, spec.template_patch], values, spec.go_template
        )
        for (body, patch), parameters in zip(filled, sets, strict=True):
            body = merged(body, mapping(_parsed(patch, "templatePatch")))
            body |= {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application"}
            placed = in_namespace(body, context.about.ref.namespace)
            objects.append(Rendered(placed, inputs=parameters.files))
    return Rendering(objects)


def _generated(context: Context, generator: Json, is_go: bool) -> list[_Parameters]:
    kind = next((key for key in generator if key != "selector"), "empty")
    given = generator.get(kind)
    if kind == "list":
        listed = _List.of(given, kind)
        more = _List.of({"elements": _parsed(listed.elements_yaml, "elementsYaml")}, kind)
        sets = [_Parameters(each) for each in (*listed.elements, *more.elements)]
    elif kind == "git":
        sets = list(_of_git(context, _Git.of(given, kind), is_go))
    elif kind == "matrix":
        sets = _of_matrix(context, _Combined.of(given, kind), is_go)
    elif kind == "merge":
        sets = _of_merge(context, _Combined.of(given, kind), is_go)
    else:
        raise RenderError(f"its {kind} generator needs more than this repository")
    _require_few(sets)
    selector = _Selector.of(generator.get("selector") or {}, "selector").model_dump(by_alias=True)
    return [each for each in sets if selectors.matches(selector, templates.flat(each.values))]


def _of_matrix(context: Context, matrix: _Combined, is_go: bool) -> list[_Parameters]:
    if len(matrix.generators) != 2:
        raise BrokenError("a matrix needs exactly two generators")
    first, sets = _generated(context, matrix.generators[0], is_go), []
    for outer in first:
        # The second generator may use the parameters of the first.
        inner = dict(matrix.generators[1])
        own = {k: mapping(v).get("values") for k, v in inner.items() if "values" in mapping(v)}
        bare = merged(inner, {key: {"values": None} for key in own})
        (second,) = templates.filled(context.session, bare, [outer.values], is_go)
        second = merged(second, {key: {"values": values} for key, values in own.items()})
        for each in _generated(context, second, is_go):
            sets.append(_Parameters(merged(each.values, outer.values), outer.files + each.files))
        _require_few(sets)
    return sets


def _of_merge(context: Context, merge: _Combined, is_go: bool) -> list[_Parameters]:
    def key(each: _Parameters) -> tuple[str | None, ...]:
        return tuple(map(templates.flat(each.values).get, merge.merge_keys))

    first, *others = (_generated(context, each, is_go) for each in merge.generators)
    sets = {key(each): each for each in first}
    for each in (each for other in others for each in other):
        if under := sets.get(key(each)):
            sets[key(each)] = _Parameters(
                merged(under.values, each.values), each.files + under.files
            )
    return list(sets.values())


def _of_git(context: Context, git: _Git, is_go: bool) -> Iterator[_Parameters]:
    context.require_ours(git.repo_url)
    repository, found = context.repository, dict[str, str]()
    rules = git.directories or git.files
    for rule in (each for each in rules if not each.exclude):
        start = context.path(repository, posixpath.dirname(re.split(r"[*?\[{]", rule.path)[0]))
        for part in listing.missing_submodules(repository, start):
            context.doubts.append(RenderError(f"the git submodule {part.name} is not checked out"))
        for path in _below(context, start, bool(git.directories)):
            name = posixpath.relpath(path, context.top)
            matching = [each for each in rules if _matches(name, each.path, bool(git.files))]
            if matching and not any(each.exclude for each in matching):
                found[name] = path
    for name, path in sorted(found.items()):
        place = _path_parameters(name, bool(git.files), is_go)
        place = {git.path_param_prefix: place} if git.path_param_prefix else place
        content: Any = next(iter(repository.data(path)), {}) if git.files else {}
        for each in content if isinstance(content, list) else [content]:
            values = merged(mapping(each), place)
            if git.values:
                (extra,) = templates.filled(context.session, git.values, [values], is_go)
                values = merged(values, {"values": extra})
            yield _Parameters(values, (repository.real(path),) if git.files else ())


def _below(context: Context, folder: str, wants_folders: bool) -> Iterator[str]:
    repository, folders = context.repository, list[str]()

    def enters(path: str) -> bool:
        is_hidden = posixpath.basename(path).startswith(".")
        folders.extend(() if is_hidden else [path])
        return not (is_hidden and wants_folders)

    paths = list(repository.walk(folder, enters)) if repository.is_dir(folder) else []
    yield from folders if wants_folders else paths


def _matches(name: str, pattern: str, is_file: bool) -> bool:
    """Files are found with `git ls-files`, in whose patterns a star also matches a slash."""
    pattern = pattern.removeprefix("./").strip("/")
    if glob.globmatch(name, pattern, flags=_GLOB):
        return True
    return is_file and applications.matches(name, pattern)


def _path_parameters(name: str, is_file: bool, is_go: bool) -> Json:
    folder, file = posixpath.split(name) if is_file else (name, "")
    folder = folder or "."
    names = {"basename": posixpath.basename(folder)} | ({"filename": file} if is_file else {})
    names |= {f"{key}Normalized": templates.normalized(value) for key, value in names.items()}
    if is_go:
        return {"path": names | {"path": folder, "segments": folder.split("/")}}
    segments = {f"path[{i}]": step for i, step in enumerate(folder.split("/"))}
    return {"path": folder} | segments | {f"path.{key}": value for key, value in names.items()}


def _parsed(text: Any, field: str) -> Any:
    try:
        return next(
            (each.data for each in documents.parse(as_text(text), last_key_wins=True)), None
        )
    except documents.DocumentError as error:
        raise BrokenError(f"{field} is {error.problem}") from error


def _without_blanks(data: Json) -> Json:
    inner = {k: _without_blanks(v) if isinstance(v, dict) else v for k, v in data.items()}
    return {key: value for key, value in inner.items() if value not in ("", None, {})}


def _require_few(sets: list[_Parameters]) -> None:
    if len(sets) > MAX_APPLICATIONS:
        raise RenderError(f"it generates more than {MAX_APPLICATIONS:,} Applications")
