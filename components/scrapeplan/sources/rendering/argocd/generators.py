"""An ApplicationSet's generators, each of which gives one set of parameters for an Application."""

import json
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

from pydantic import Field

from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.kubernetes.names import UNKNOWN
from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.parsing import documents
from scrapeplan.sources.rendering import listing
from scrapeplan.sources.rendering.argocd import (
    applications,
    clusters,
    globs,
    installation,
    templates,
)
from scrapeplan.sources.rendering.argocd.clusters import ArgoCluster
from scrapeplan.sources.rendering.argocd.selectors import label_selector
from scrapeplan.sources.rendering.deployers.context import DeployerContext
from scrapeplan.sources.rendering.deployers.specs import Spec
from scrapeplan.sources.rendering.records import (
    BrokenError,
    RenderError,
    mapping,
    merged,
    with_texts,
)
from scrapeplan.sources.rendering.repository import Repository

MAX_APPLICATIONS = 2000


class Certainty(IntEnum):
    """How sure it is that Argo CD generates a set. Only SURE and STAND_IN sets are rendered."""

    SURE = 0
    # It is for a stand-in cluster.
    STAND_IN = 1
    # A merge gives it to a cluster that it names, and that may not exist.
    OVERRIDE = 2
    # It stands for any number of sets, and lacks the parameters in which they differ.
    INCOMPLETE = 3


@dataclass(frozen=True, slots=True)
class Parameters:
    """One set of template parameters, which gives one Application."""

    # Nested for Go templates. Otherwise flat, with text values.
    values: Json
    # The files that they were read from.
    files: tuple[str, ...] = ()
    certainty: Certainty = Certainty.SURE


class _Path(Spec):
    path: str
    exclude: bool = False


class _Git(Spec):
    repo_url: str = Field(alias="repoURL")
    revision: str = ""
    directories: tuple[_Path, ...] = ()
    files: tuple[_Path, ...] = ()
    path_param_prefix: str = ""
    values: Json = Field(default_factory=dict)


class _List(Spec):
    elements: tuple[Json, ...] = ()
    elements_yaml: str = ""


class _Clusters(Spec):
    selector: Json = Field(default_factory=dict)
    values: Json = Field(default_factory=dict)
    flat_list: bool = False


class _Combined(Spec):
    generators: tuple[Json, ...]
    merge_keys: tuple[str, ...] = ()


@dataclass
class Expansion:
    """Runs the generators of one ApplicationSet, and collects what it could not find out."""

    context: DeployerContext
    engine: templates.Engine
    # Why a generator was not expanded, and that generator.
    failures: list[tuple[RenderError, Json]] = field(default_factory=list)
    # The names of the stand-in clusters, and the selectors that were taken to pick them.
    stand_ins: set[str] = field(default_factory=set)
    assumed_selectors: list[Json] = field(default_factory=list)
    # The revisions of this repository that git generators follow.
    revisions: set[str] = field(default_factory=set)

    def generate(self, generator: Json) -> list[Parameters]:
        """Returns the generator's sets, or one INCOMPLETE set if it cannot be expanded."""
        kind = next((key for key in generator if key != "selector"), None)
        if kind is None:
            return []
        try:
            sets = self._generate(kind, generator.get(kind))
        except BrokenError:
            raise
        except RenderError as error:
            self.failures.append((error, generator))
            return [Parameters({}, certainty=Certainty.INCOMPLETE)]
        selector = label_selector(generator.get("selector"))
        if any(parameters.certainty for parameters in sets) and selectors.requirements(selector):
            self.assumed_selectors.append(selector)
        return [
            parameters
            for parameters in sets
            if parameters.certainty == Certainty.INCOMPLETE
            or selectors.matches(selector, templates.flatten(parameters.values))
        ]

    def _generate(self, kind: str, spec: object) -> list[Parameters]:
        match kind:
            case "list":
                sets = self._list(_List.of(spec, kind))
            case "git":
                sets = list(self._git(_Git.of(spec, kind)))
            case "clusters":
                sets = self._clusters(_Clusters.of(spec or {}, kind))
            case "matrix":
                sets = self._matrix(_Combined.of(spec, kind))
            case "merge":
                sets = self._merge(_Combined.of(spec, kind))
            case _:
                raise RenderError(f"its {kind} generator needs more than this repository")
        _require_within_limit(sets)
        return sets

    def _parameters(
        self,
        values: Json,
        extra: Json | None = None,
        files: tuple[str, ...] = (),
        certainty: Certainty = Certainty.SURE,
    ) -> Parameters:
        """Returns a set, with the generator's `values` templates in `extra` filled and added."""
        if extra:
            fill = self.engine.fill_partly if certainty else self.engine.fill
            values = values | {"values": fill(extra, [values])[0]}
        return Parameters(
            values if self.engine.is_go else templates.flatten(values), files, certainty
        )

    def _list(self, spec: _List) -> list[Parameters]:
        if not self.engine.is_go:
            for element in spec.elements:
                _require_text_values(element)
        if UNKNOWN in spec.elements_yaml:
            return [Parameters({}, certainty=Certainty.INCOMPLETE)]
        more = _List.of({"elements": parse_yaml(spec.elements_yaml, "elementsYaml")}, "list")
        return [self._parameters(element) for element in (*spec.elements, *more.elements)]

    def _clusters(self, spec: _Clusters) -> list[Parameters]:
        """Returns a parameter set for each selected cluster, or for stand-ins if none is known."""
        selector = label_selector(spec.selector)
        known = clusters.known(self.context)
        if known and UNKNOWN not in json.dumps(selector):
            picked = [(cluster, Certainty.SURE) for cluster in clusters.select(known, selector)]
        else:
            stand_ins = [] if known else clusters.stand_ins(self.context, selector)
            self.stand_ins.update(cluster.name for cluster in stand_ins)
            self.assumed_selectors.append(selector)
            any_other = ArgoCluster(UNKNOWN, UNKNOWN, selectors.equalities(selector))
            picked = [(cluster, Certainty.STAND_IN) for cluster in stand_ins]
            picked.append((any_other, Certainty.INCOMPLETE))
        sets = [
            self._parameters(_cluster_values(cluster), spec.values, cluster.files, certainty)
            for cluster, certainty in picked
        ]
        if not spec.flat_list:
            return sets
        listed = [
            parameters.values for parameters in sets if parameters.certainty <= Certainty.STAND_IN
        ]
        files = tuple(file for parameters in sets for file in parameters.files)
        return [
            Parameters({"clusters": listed}, files, Certainty.SURE if known else Certainty.STAND_IN)
        ]

    def _matrix(self, spec: _Combined) -> list[Parameters]:
        """Returns each combination of the parameter sets of a matrix's two generators."""
        if len(spec.generators) != 2:
            raise BrokenError("a matrix needs exactly two generators")
        sets = []
        for outer in self.generate(spec.generators[0]):
            for inner in self.generate(self._interpolate(spec.generators[1], outer)):
                certainty = max(outer.certainty, inner.certainty)
                if not (self.engine.is_go or certainty):
                    _require_no_conflict(outer.values, inner.values)
                values = merged(inner.values, outer.values)
                sets.append(Parameters(values, outer.files + inner.files, certainty))
            _require_within_limit(sets)
        return sets

    def _interpolate(self, generator: Json, outer: Parameters) -> Json:
        """Fills a matrix's second generator from the first. Its `values` wait for its own turn."""
        fill = self.engine.fill_partly if outer.certainty else self.engine.fill
        (filled,) = fill(_without_values(generator), [outer.values])
        if outer.certainty == Certainty.INCOMPLETE and "git" in filled:
            filled["git"] |= {
                key: with_texts(filled["git"][key], lambda text: text.replace(UNKNOWN, "*"))
                for key in ("directories", "files")
                if key in mapping(filled, "git")
            }
        result: Json = _with_values(filled, generator)
        return result

    def _merge(self, spec: _Combined) -> list[Parameters]:
        """Returns the first generator's sets, overridden by later ones with equal merge keys."""
        if len(spec.generators) < 2 or not spec.merge_keys:
            raise BrokenError("a merge needs mergeKeys and at least two generators")
        sets, *others = (self.generate(generator) for generator in spec.generators)
        _by_merge_key(sets, spec.merge_keys)
        for overrides in others:
            sets = _overridden(sets, overrides, spec.merge_keys)
        return sets

    def _git(self, spec: _Git) -> Iterator[Parameters]:
        """Yields a parameter set for each matching folder, or each entry of a matching file."""
        repository = applications.open_repository(self.context, spec.repo_url, spec.revision)
        if self.context.is_ours(spec.repo_url):
            self.revisions.add(spec.revision)
        reads_files = not spec.directories
        for name, path in sorted(_matching_paths(self.context, repository, spec).items()):
            place = _path_values(name, reads_files, self.engine.is_go)
            place = {spec.path_param_prefix: place} if spec.path_param_prefix else place
            content: Any = next(iter(repository.data(path)), {}) if reads_files else {}
            files = (repository.real(path),) if reads_files else ()
            for entry in content if isinstance(content, list) else [content]:
                yield self._parameters(mapping(entry) | place, spec.values, files)


def parse_yaml(text: Any, field: str) -> Any:
    """Returns the first document of a field that holds YAML as text."""
    try:
        parsed = documents.parse(as_text(text), last_key_wins=True)
    except documents.DocumentError as error:
        raise BrokenError(f"{field} is {error.problem}") from error
    return parsed[0].data if parsed else None


def _require_text_values(element: Json) -> None:
    """Raises for a list element with a value that is not text, which needs Go templates."""
    for name, value in (mapping(element, "values") | element).items():
        if not isinstance(value, dict if name == "values" else str):
            raise BrokenError(f"{name} in a list element must be text, or goTemplate on")


def _cluster_values(cluster: ArgoCluster) -> Json:
    metadata = {"labels": dict(cluster.labels), "annotations": dict(cluster.annotations)}
    return {
        "name": cluster.name,
        "nameNormalized": templates.normalize(cluster.name),
        "server": cluster.server,
        "project": cluster.project,
        "metadata": metadata,
    }


def _without_values(generator: Any) -> Any:
    """Returns a generator without the `values` templates of its own and of nested generators."""
    result = {}
    for kind, spec in mapping(generator).items():
        result[kind] = dict(spec) if isinstance(spec, dict) else spec
        if isinstance(mapping(spec).get("values"), dict):
            del result[kind]["values"]
    return result


def _with_values(filled: Json, original: Json) -> Json:
    """Puts back the `values` templates that `_without_values` took out."""
    own_values = {kind: mapping(spec, "values") for kind, spec in original.items()}
    return merged(
        filled, {kind: {"values": values} for kind, values in own_values.items() if values}
    )


def _require_no_conflict(outer: Json, inner: Json) -> None:
    for name in sorted(outer.keys() & inner.keys()):
        if outer[name] != inner[name]:
            raise BrokenError(f"both generators of its matrix give {name}, with different values")


def _merge_key(parameters: Parameters, keys: tuple[str, ...]) -> str:
    return json.dumps([parameters.values.get(key) for key in keys], sort_keys=True)


def _by_merge_key(sets: list[Parameters], keys: tuple[str, ...]) -> dict[str, Parameters]:
    """Indexes the renderable sets by their merge keys. Raises for a certain duplicate."""
    by_key: dict[str, Parameters] = {}
    for parameters in sets:
        if parameters.certainty <= Certainty.STAND_IN:
            first = by_key.setdefault(_merge_key(parameters, keys), parameters)
            if first is not parameters and not parameters.certainty:
                raise BrokenError(
                    f"a generator of its merge gives the same {', '.join(keys)} twice"
                )
    return by_key


def _overridden(
    bases: list[Parameters], overrides: list[Parameters], keys: tuple[str, ...]
) -> list[Parameters]:
    """Returns the base sets of a merge, each with the override that has its merge keys."""
    by_key, sets = _by_merge_key(overrides, keys), []

    def combined(base: Parameters, override: Parameters, least: Certainty) -> Parameters:
        values, files = merged(base.values, override.values), override.files + base.files
        return Parameters(values, files, max(least, override.certainty))

    for base in bases:
        if base.certainty == Certainty.INCOMPLETE:
            sets.append(base)
            sets += (combined(base, override, Certainty.OVERRIDE) for override in overrides)
            continue
        override = by_key.get(_merge_key(base, keys))
        sets.append(combined(base, override, base.certainty) if override else base)
        # An override that is not known may replace any parameter but the keys.
        if any(other.certainty == Certainty.INCOMPLETE and not other.values for other in overrides):
            known = {key: base.values[key] for key in keys if key in base.values}
            sets.append(replace(base, values=known, certainty=Certainty.INCOMPLETE))
    _require_within_limit(sets)
    return sets


def _matching_paths(context: DeployerContext, repository: Repository, spec: _Git) -> dict[str, str]:
    """Returns the folders or files that a git generator picks, by their name in the repository."""
    settings = installation.of(context)
    rules = spec.directories or spec.files
    if spec.directories:
        matches = globs.matches_directory
    else:
        matches = (
            globs.matches_doublestar if settings.has_new_file_globbing else globs.matches_pathspec
        )
    paths = {}
    for start in {globs.fixed_folder(rule.path) for rule in rules if not rule.exclude}:
        folder = context.path(repository, start)
        for submodule in listing.missing_submodules(repository, folder):
            context.doubts.append(
                RenderError(f"the git submodule {submodule.name} is not checked out")
            )
        if not repository.is_dir(folder):
            continue
        below = (
            _folders_below(repository, folder, settings.lists_hidden_folders)
            if spec.directories
            else repository.walk(folder)
        )
        for path in below:
            name = posixpath.relpath(path, context.top_of(repository))
            matching = [rule for rule in rules if matches(name, rule.path)]
            if matching and not any(rule.exclude for rule in matching):
                paths[name] = path
    return paths


def _folders_below(repository: Repository, folder: str, includes_hidden: bool) -> Iterator[str]:
    """Yields the subfolders that git has, which are those with a file somewhere in them."""

    def enters(path: str) -> bool:
        return includes_hidden or not posixpath.basename(path).startswith(".")

    seen = {folder}
    for path in repository.walk(folder, enters):
        while (path := posixpath.dirname(path) or ".") not in seen:
            seen.add(path)
            yield path


def _path_values(name: str, is_file: bool, is_go: bool) -> Json:
    """Returns the `path` parameters, such as `path.basename`, that a git generator gives."""
    folder, file = posixpath.split(name) if is_file else (name, "")
    folder = folder or "."
    names = {"basename": posixpath.basename(folder)} | ({"filename": file} if is_file else {})
    names |= {f"{key}Normalized": templates.normalize(value) for key, value in names.items()}
    if is_go:
        return {"path": names | {"path": folder, "segments": folder.split("/")}}
    segments = {f"path[{i}]": step for i, step in enumerate(folder.split("/"))}
    return {"path": folder} | segments | {f"path.{key}": value for key, value in names.items()}


def _require_within_limit(sets: list[Parameters]) -> None:
    if len(sets) > MAX_APPLICATIONS:
        raise RenderError(f"it generates more than {MAX_APPLICATIONS:,} Applications")
