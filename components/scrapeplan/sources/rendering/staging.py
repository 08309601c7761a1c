"""The copy that Kustomize runs on.

Kustomize reads any path or URL that a kustomization names. So each kustomization is rewritten
to name only files that were copied from the repository. Plugins and remote bases are taken
out and reported, and `helmCharts` are rendered beforehand.
"""

import json
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.parsing import documents
from scrapeplan.sources.rendering import helm, inflating, secrets
from scrapeplan.sources.rendering.records import (
    BrokenError,
    Rendered,
    RenderError,
    Rendering,
    Unrendered,
    digest,
    dumped,
    mapping,
)
from scrapeplan.sources.rendering.repository import Repository, objects_of
from scrapeplan.sources.rendering.session import Session

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
MAX_DEPTH = 30

_REMOTE = re.compile(r"(?i)(git::)?([a-z][\w+]*://|[\w.-]+@[\w.-]+[:/]|github\.com[:/])")
_FOLDER_LISTS = ("resources", "bases", "components")
_PLUGIN_LISTS = ("generators", "transformers", "validators")
# Fields that name files, in a kustomization and in the configuration of a built-in plugin. Go
# matches keys in any case, so these are in lower case.
_FILE_FIELDS = {
    *(("crds",), ("configurations",), ("patchesstrategicmerge",), ("openapi", "path")),
    *((field, "path") for field in ("patches", "patchesjson6902", "replacements")),
    *(
        (*generator, field)
        for generator in (("configmapgenerator",), ("secretgenerator",), ())
        for field in ("files", "envs", "env")
    ),
    *(("path",), ("paths",), ("targetfilepath",)),
}


def kustomization_in(repository: Repository, folder: str) -> str | None:
    paths = (repository.join(folder, name) for name in FILE_NAMES)
    return next(filter(repository.is_file, paths), None)


def is_remote(reference: str) -> bool:
    return bool(_REMOTE.match(reference))


class Stage:
    def __init__(
        self,
        session: Session,
        repository: Repository,
        build: Callable[[str], Rendering],
        capabilities: helm.Capabilities | None = None,
    ) -> None:
        self._capabilities = capabilities
        self._session, self._repository, self._build = session, repository, build
        self._added: set[str] = set()
        self._open: list[str] = []
        # For each open kustomization: all that it does to its resources.
        self._effects: list[Any] = []
        self._kustomizations: dict[str, Json] = {}
        self.files: dict[str, bytes] = {}
        # The repository's path of each copy, and the chart's object in each file that has one.
        self.paths: dict[str, str] = {}
        self.inflated: dict[str, Rendered] = {}
        # Files other than resources, from the top kustomization down.
        self.inputs: dict[str, None] = {}
        self.unrendered: list[Unrendered] = []

    def add(self, folder: str, kustomization: Json | None = None) -> str:
        """Copies a kustomization with all that it needs, and returns its folder in the copy."""
        folder = self._add(folder, kustomization)
        top = self._kustomizations[posixpath.normpath(f"{folder}/{FILE_NAMES[0]}")]
        top["buildMetadata"] = ["originAnnotations"]
        for path, each in self._kustomizations.items():
            written = self._with_targets(each, path) if self.unrendered else each
            self.files[path] = dumped(written)
        return folder

    def secrets(self) -> set[str]:
        """Returns the values of the copied Secrets, which an error of Kustomize may quote."""
        found = set[str]()
        for path in self.paths:
            with suppress(RenderError):
                found |= secrets.values_of(objects_of(self._repository.data(path)))
        generators = (each.get("secretGenerator") for each in self._kustomizations.values())
        words = re.findall(r'[^\s"=\[\]{},]+', json.dumps(list(filter(None, generators))))
        return found | {each for each in words if len(each) > 5 and each != "literals"}

    def explained(self, error: BrokenError) -> RenderError:
        """Returns the failure with its file and line, if a file is simply not YAML."""
        for path, real in self.paths.items():
            if path.endswith((".yaml", ".yml")) and posixpath.basename(real) in str(error):
                try:
                    self._repository.data(path)
                except BrokenError as exact:
                    return exact
        # It may have failed for want of what was taken out.
        return RenderError(str(error)) if self.unrendered else error

    def _add(self, folder: str, given: Json | None = None) -> str:
        repository = self._repository
        folder = folder if repository.copies is not None else repository.real(folder)
        if folder in self._open:
            names = map(repository.name_of, (*self._open[self._open.index(folder) :], folder))
            raise BrokenError(f"kustomizations form a cycle: {' -> '.join(names)}")
        if len(self._open) >= MAX_DEPTH:
            raise RenderError(f"kustomizations are nested more than {MAX_DEPTH} deep")
        if folder in self._added:
            return folder
        self._added.add(folder)
        file, copy = kustomization_in(repository, folder), repository.join(folder, FILE_NAMES[0])
        if given is None and file is None:
            what = "kustomization.yaml in" if repository.is_dir(folder) else "file or folder"
            raise BrokenError(f"there is no {what} {repository.name_of(folder)}")
        if file:
            self.paths[copy] = repository.real(file)
            self.inputs[repository.real(file)] = None
        data = repository.mapping(str(file)) if given is None else given
        self._open.append(folder)
        try:
            self._kustomizations[copy] = self._rewritten(data, folder, self.paths.get(copy))
        except RenderError as error:
            error.file = error.file or self.paths.get(copy)
            raise
        self._open.pop()
        return folder

    def _rewritten(self, data: Json, folder: str, file: str | None) -> Json:
        special = (*_FOLDER_LISTS, *_PLUGIN_LISTS, "helmcharts", "helmglobals", "buildmetadata")
        taken = {key.casefold(): value for key, value in data.items() if key.casefold() in special}
        rest = {key: value for key, value in data.items() if key.casefold() not in special}
        if any(key.casefold() == "helmchartinflationgenerator" for key in rest):
            raise RenderError("helmChartInflationGenerator is not rendered. Use helmCharts")
        known = set(self.inputs)
        written: Json = self._with_files(rest, (), folder)
        shaping = [self._repository.contents[each] for each in self.inputs if each not in known]
        self._effects.append([rest, shaping])
        for field in (*_FOLDER_LISTS, *_PLUGIN_LISTS):
            entries = taken.get(field) or []
            if not isinstance(entries, list):
                raise BrokenError(f"{field} must be a list")
            copy = self._resource if field in _FOLDER_LISTS else self._plugins
            if kept := [e for entry in entries for e in copy(as_text(entry), folder, file)]:
                written[field] = kept
        listed = taken.get("helmcharts")
        for chart in listed if isinstance(listed, list) else ():
            names = self._chart(mapping(chart), mapping(taken, "helmglobals"), data, folder, file)
            written["resources"] = [*written.get("resources", ()), *names]
        self._effects.pop()
        return {"resources": []} | written

    def _resource(self, entry: str, folder: str, file: str | None) -> Iterator[str]:
        if is_remote(entry):
            name = re.sub(r"(?<=://)[^/]*@", "", entry)
            self._leave_out(name, RenderError("it is in another repository"), file, entry)
            return
        path = self._repository.join(folder, entry)
        path = self._copy(path) if self._repository.is_file(path) else self._add(path)
        yield _relative(path, folder)

    def _plugins(self, entry: str, folder: str, file: str | None) -> Iterator[str]:
        """Yields the configuration of each built-in plugin, to stand inline."""
        repository, name = self._repository, entry
        if is_remote(entry):
            yield from self._resource(entry, folder, file)
            return
        if "\n" in entry or entry.startswith("{"):
            configs, name = _parsed(entry), repository.name_of(file or folder)
        elif repository.is_dir(path := repository.join(folder, entry)):
            if repository.real(path) in self._open:
                raise BrokenError(f"kustomizations form a cycle at {repository.name_of(path)}")
            inner = Stage(self._session, repository, self._build)
            inner._open = list(self._open)
            inner._add(path)
            built = self._build(path)
            configs = [each.body for each in built.objects]
            self.inputs |= dict.fromkeys(file for each in built.objects for file in each.files())
            self.unrendered += built.unrendered
        else:
            configs, name = list(objects_of(repository.data(path))), repository.name_of(path)
            self.inputs[repository.real(path)] = None
        for config in configs:
            kind = str(config.get("kind"))
            is_function = "config.k" in json.dumps(config.get("metadata")).replace(
                "config.kubernetes.io/local-config", ""
            )
            if config.get("apiVersion") != "builtin" or is_function or "helm" in kind.lower():
                error = RenderError(f"{kind} is a Kustomize plugin, and none is run")
                self._leave_out(name, error, file, config)
            else:
                yield _inline([self._with_files(config, (), folder)])

    def _chart(
        self, chart: Json, shared: Json, data: Json, folder: str, file: str | None
    ) -> list[str]:
        tracked, names = self._repository.tracked(), []
        try:
            found = inflating.inflated(
                self._session, tracked, folder, chart, shared, data, self._capabilities
            )
        except RenderError as error:
            read = [tracked.contents[each] for each in sorted(tracked.used)]
            name = f"{tracked.name_of(folder)}#{chart.get('name')}"
            self._leave_out(name, error, file, [chart, read], tuple(sorted(tracked.used)))
            found = []
        self._repository.used.update(tracked.used)
        for each in found:
            names.append(f".chart-{len(self.inflated)}.json")
            path = self._repository.join(folder, names[-1])
            self.inflated[path] = replace(each, file=each.file or file)
            self.files[path] = dumped(each.body)
        return names

    def _leave_out(
        self,
        name: str,
        error: RenderError,
        file: str | None,
        what: Any,
        files: tuple[str, ...] = (),
    ) -> None:
        files = (*([file] if file else ()), *files, *self.inputs)
        self.unrendered.append(Unrendered(name, error, digest(what, self._effects), files=files))

    def _with_files(self, value: Any, field: tuple[str, ...], folder: str) -> Any:
        """Returns the value, after copying each file that it names."""
        if isinstance(value, dict):
            return {
                k: self._with_files(v, (*field, k.casefold()), folder) for k, v in value.items()
            }
        if isinstance(value, list):
            return [self._with_files(each, field, folder) for each in value]
        if field not in _FILE_FIELDS or value in ("", None):
            return value
        text = as_text(value)
        is_patch = field[-1] in ("patchesstrategicmerge", "paths")
        if is_patch and ("\n" in text or text.startswith("{")) and (patches := _parsed(text)):
            return _inline(patches)
        key, equals, reference = text.rpartition("=") if field[-1] == "files" else ("", "", text)
        if is_remote(reference):
            raise RenderError(f"it reads a URL in {'.'.join(field)}")
        path = self._copy(self._repository.join(folder, reference))
        self.inputs[self.paths[path]] = None
        if field[0] in ("secretgenerator", "files", "envs", "env"):
            self._repository.secret_files.add(self.paths[path])
        return f"{key}{equals}{_relative(path, folder)}"

    def _copy(self, path: str) -> str:
        self.files[path], self.paths[path] = (
            self._repository.read(path),
            self._repository.real(path),
        )
        return path

    def _with_targets(self, kustomization: Json, path: str) -> Json:
        """A patch with no target fails if its object was left out. One with a target does not."""
        patches, folder = list[Any](), posixpath.dirname(path)
        merges = kustomization.get("patchesStrategicMerge") or []
        given = kustomization.get("patches") or []
        if not (isinstance(merges, list) and isinstance(given, list)):
            return kustomization
        for each in [*({"path" if _is_copy(e) else "patch": e} for e in merges), *given]:
            if not isinstance(each, dict) or each.get("target"):
                patches.append(each)
                continue
            file = self._repository.join(folder, each["path"]) if each.get("path") else None
            for patch in _parsed(self._repository.text(file) if file else str(each.get("patch"))):
                target = {"kind": patch["kind"], "name": re.escape(Rendered(patch).ref.name)}
                patches.append({"patch": _inline([patch]), "target": target})
        return kustomization | {"patches": patches, "patchesStrategicMerge": []}


def _relative(path: str, folder: str) -> str:
    """With "./" in front, no name can pass for a URL or for inline YAML."""
    return f"./{posixpath.relpath(path, folder)}"


def _inline(objects: list[Json]) -> str:
    """Kustomize tries text that it cannot use as a path. With no slash, that leads nowhere."""
    return "\n---\n".join(dumped(each).decode() for each in objects).replace("/", "\\u002f")


def _is_copy(entry: Any) -> bool:
    return str(entry).startswith("./")


def _parsed(text: str) -> list[Json]:
    try:
        return list(objects_of([each.data for each in documents.parse(text, last_key_wins=True)]))
    except documents.DocumentError as error:
        raise BrokenError(f"an inline patch or plugin is {error.problem}") from error
