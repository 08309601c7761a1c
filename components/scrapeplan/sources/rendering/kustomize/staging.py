"""The copy that Kustomize runs on.

Kustomize reads any path or URL that a kustomization names. So each kustomization is rewritten
to name only files that were copied from the repository. Remote bases and files are fetched
and copied too, charts are rendered beforehand, and plugins are taken out and reported.
"""

import json
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.parsing import documents
from scrapeplan.sources import files
from scrapeplan.sources.rendering import secrets
from scrapeplan.sources.rendering.helm import helm_template
from scrapeplan.sources.rendering.kustomize import chart_generator, remote_bases
from scrapeplan.sources.rendering.kustomize.remote_bases import is_remote
from scrapeplan.sources.rendering.records import (
    BrokenError,
    Rendered,
    RenderError,
    Rendering,
    Unrendered,
    digest,
    json_bytes,
    mapping,
)
from scrapeplan.sources.rendering.remote import downloads, git_and_urls
from scrapeplan.sources.rendering.repository import Repository, fetched_top, objects_of
from scrapeplan.sources.rendering.session import Session

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
MAX_DEPTH = 30

_FOLDER_LISTS = ("resources", "bases", "components")
_PLUGIN_LISTS = ("generators", "transformers", "validators")
_CHART_FIELDS = ("helmcharts", "helmglobals", "helmchartinflationgenerator")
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
    """Returns the path of a folder's kustomization file, if it has one."""
    paths = (repository.join(folder, name) for name in FILE_NAMES)
    return next(filter(repository.is_file, paths), None)


class Stage:
    """Collects the files of one `kustomize build`, with each kustomization rewritten."""

    def __init__(
        self,
        session: Session,
        repository: Repository,
        build: Callable[[str], Rendering],
        capabilities: helm_template.Capabilities | None = None,
    ) -> None:
        self._capabilities = capabilities
        self._session, self._repository, self._build = session, repository, build
        self._added: set[str] = set()
        # The folders of the kustomizations that are being copied, outermost first.
        self._open: list[str] = []
        # For each open kustomization: its transformations, to fingerprint what is left out.
        self._effects: list[Any] = []
        self._kustomizations: dict[str, Json] = {}
        # The `replacements` and `vars` that were taken out, each with its kustomization.
        self._secret_copies: list[tuple[str | None, Json]] = []
        self.files: dict[str, bytes] = {}
        # The repository's path of each copy, and the chart's object in each file that has one.
        self.paths: dict[str, str] = {}
        self.inflated: dict[str, Rendered] = {}
        # Files other than resources, from the top kustomization down.
        self.inputs: dict[str, None] = {}
        self.unrendered: list[Unrendered] = []

    def add(self, folder: str, kustomization: Json | None = None) -> str:
        """Copies a kustomization with all that it needs, and returns its folder in the copy."""
        folder = self._add_folder(folder, kustomization)
        top = self._kustomizations[posixpath.normpath(f"{folder}/{FILE_NAMES[0]}")]
        top["buildMetadata"] = ["originAnnotations"]
        self._report_secret_copies()
        for path, rewritten in self._kustomizations.items():
            written = self._with_targets(rewritten, path) if self.unrendered else rewritten
            self.files[path] = json_bytes(written)
        return folder

    def secrets(self) -> set[str]:
        """Returns the values of the copied Secrets, which an error of Kustomize may quote."""
        values = set[str]()
        for path in self.paths:
            with suppress(RenderError):
                values |= secrets.values_of(objects_of(self._repository.data(path)))
        generators = (
            kustomization.get("secretGenerator") for kustomization in self._kustomizations.values()
        )
        words = re.findall(r'[^\s"=\[\]{},]+', json.dumps(list(filter(None, generators))))
        return values | {word for word in words if len(word) > 5 and word != "literals"}

    def explained(self, error: BrokenError) -> RenderError:
        """Returns a more exact error for a failed build, such as the line of invalid YAML."""
        for path, real in self.paths.items():
            if path.endswith((".yaml", ".yml")) and posixpath.basename(real) in str(error):
                try:
                    self._repository.data(path)
                except BrokenError as exact:
                    return exact
        # The build may have failed only because a plugin or a remote base was left out.
        if self.unrendered:
            return RenderError(f"{self.unrendered[0].error}; without it, {error}")
        return error

    def _add_folder(self, folder: str, given: Json | None = None) -> str:
        """Copies one kustomization, recursively. `given` replaces the folder's own file."""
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
            if not error.file or (fetched_top(error.file) and not fetched_top(copy)):
                if error.file:
                    error.line = None  # The line was one of the fetched file.
                error.file = self.paths.get(copy)
            raise
        self._open.pop()
        return folder

    def _rewritten(self, data: Json, folder: str, file: str | None) -> Json:
        """Returns a kustomization that names only local copies, and makes those copies."""
        special = (*_FOLDER_LISTS, *_PLUGIN_LISTS, *_CHART_FIELDS, "buildmetadata")
        taken = {key.casefold(): value for key, value in data.items() if key.casefold() in special}
        rest = {key: value for key, value in data.items() if key.casefold() not in special}
        known = set(self.inputs)
        written: Json = self._with_files(
            self._without_secret_copies(rest, folder, file), (), folder
        )
        shaping = [self._repository.contents[path] for path in self.inputs if path not in known]
        self._effects.append([rest, shaping])
        generated: list[str] = []
        for field in (*_FOLDER_LISTS, *_PLUGIN_LISTS):
            entries = taken.get(field) or []
            if not isinstance(entries, list):
                raise BrokenError(f"{field} must be a list")
            copy = (
                self._copy_resource if field in _FOLDER_LISTS else partial(self._plugins, generated)
            )
            kept: list[str] = []
            for entry in entries:
                kept += copy(as_text(entry), folder, file)
            if kept:
                written[field] = kept
        for chart, shared in chart_generator.charts_in(taken):
            generated += self._render_chart(chart, shared, data, folder, file)
        if generated:
            written["resources"] = [*written.get("resources", ()), *generated]
        self._effects.pop()
        return {"resources": []} | written

    def _copy_resource(self, entry: str, folder: str, file: str | None) -> Iterator[str]:
        """Copies one entry of `resources`, and yields its new path unless it is left out."""
        target = self._resolve(entry, folder, file)
        if isinstance(target, bytes):
            yield self._download(entry, target, folder)
        elif target is not None:
            path = (
                self._copy(target) if self._repository.is_file(target) else self._add_folder(target)
            )
            yield _relative(path, folder)

    def _resolve(self, entry: str, folder: str, file: str | None) -> str | bytes | None:
        """Returns an entry's path or its downloaded content, or None if it has to be left out."""
        if not is_remote(entry):
            return self._repository.join(folder, entry)
        try:
            if own_path := remote_bases.own_path(self._session, self._repository, entry):
                return own_path
            if not self._skips_fetch(entry):
                return remote_bases.fetch(self._session, self._repository, entry)
        except RenderError as error:
            self._leave_out(downloads.without_credentials(entry), error, file, entry)
        return None

    def _skips_fetch(self, url: str) -> bool:
        """Returns whether this is a dry run that leaves a URL unfetched, and records that."""
        dry_run = self._session.dry_run
        if dry_run is None or dry_run.fetches_charts:
            return False
        dry_run.lacks_chart = True
        dry_run.inputs.append(url.encode())
        return True

    def _plugins(
        self, generated: list[str], entry: str, folder: str, file: str | None
    ) -> Iterator[str]:
        """Yields the configuration of each built-in plugin, to stand inline.

        A chart generator is run here, and the files with its objects are added to `generated`.
        """
        name, configs = self._plugin_configs(entry, folder, file)
        for config in configs:
            kind = str(config.get("kind"))
            is_function = "config.k" in json.dumps(config.get("metadata")).replace(
                "config.kubernetes.io/local-config", ""
            )
            is_built_in = config.get("apiVersion") == "builtin" and not is_function
            if is_built_in and kind == "HelmChartInflationGenerator":
                generated += self._render_chart(config, config, {}, folder, file)
            elif is_built_in and "helm" not in kind.lower():
                kept = self._without_secret_copies(config, folder, file)
                yield _inline([self._with_files(kept, (), folder)])
            else:
                error = RenderError(f"{kind} is a Kustomize plugin, and none is run")
                self._leave_out(name, error, file, config)

    def _plugin_configs(self, entry: str, folder: str, file: str | None) -> tuple[str, list[Json]]:
        """Returns what a message calls an entry of `generators` or the like, and its objects."""
        repository = self._repository
        if "\n" in entry or entry.startswith("{"):
            return repository.name_of(file or folder), _parse_inline(entry)
        path = self._resolve(entry, folder, file)
        if not isinstance(path, str):
            return downloads.without_credentials(entry), remote_bases.objects_in(
                path
            ) if path else []
        if not repository.is_dir(path):
            configs = list(objects_of(repository.data(path)))
            self.inputs[repository.real(path)] = None
            return repository.name_of(path), configs
        if repository.real(path) in self._open:
            raise BrokenError(f"kustomizations form a cycle at {repository.name_of(path)}")
        # Staging the folder first finds a cycle that passes through the open kustomizations.
        inner = Stage(self._session, repository, self._build)
        inner._open = list(self._open)
        inner._add_folder(path)
        built = self._build(path)
        self.inputs |= dict.fromkeys(file for config in built.objects for file in config.files())
        self.unrendered += built.unrendered
        return repository.name_of(path), [config.body for config in built.objects]

    def _render_chart(
        self, chart: Json, shared: Json, data: Json, folder: str, file: str | None
    ) -> list[str]:
        """Renders one chart into staged files, and returns their names. A failure is recorded."""
        tracked, names = self._repository.tracked(), []
        try:
            objects = chart_generator.render_chart_entry(
                self._session, tracked, folder, chart, shared, data, self._capabilities
            )
        except RenderError as error:
            read = [tracked.contents[used] for used in sorted(tracked.used)]
            name = f"{tracked.name_of(folder)}#{chart.get('name')}"
            self._leave_out(name, error, file, [chart, read], tuple(sorted(tracked.used)))
            objects = []
        self._repository.used.update(tracked.used)
        for obj in objects:
            names.append(f".chart-{len(self.inflated)}.json")
            path = self._repository.join(folder, names[-1])
            self.inflated[path] = replace(obj, file=obj.file or file)
            self.files[path] = json_bytes(obj.body)
        return names

    def _leave_out(
        self,
        name: str,
        error: RenderError,
        file: str | None,
        what: Any,
        read: tuple[str, ...] = (),
    ) -> None:
        """Records an entry as not rendered. `what` goes into its fingerprint."""
        paths = (*([file] if file else ()), *read, *self.inputs)
        own = tuple(path for path in paths if not fetched_top(path))
        self.unrendered.append(Unrendered(name, error, digest(what, self._effects), files=own))

    def _with_files(self, value: Any, field: tuple[str, ...], folder: str) -> Any:
        """Copies each file that a kustomization's field names, and returns it with new paths."""
        if isinstance(value, dict):
            return {
                k: self._with_files(v, (*field, k.casefold()), folder) for k, v in value.items()
            }
        if isinstance(value, list):
            return [self._with_files(item, field, folder) for item in value]
        if field not in _FILE_FIELDS or value in ("", None):
            return value
        text = as_text(value)
        is_patch = field[-1] in ("patchesstrategicmerge", "paths")
        if is_patch and ("\n" in text or text.startswith("{")) and (patches := _parse_inline(text)):
            return _inline(patches)
        has_key = field[-1] == "files" and not is_remote(text)
        key, equals, reference = text.partition("=") if has_key and "=" in text else ("", "", text)
        if is_remote(reference):
            content = (
                b""
                if self._skips_fetch(reference)
                else git_and_urls.file_at(self._session, reference)
            )
            return f"{key}{equals}{self._download(reference, content, folder)}"
        path = self._copy(self._repository.join(folder, reference))
        self.inputs[self.paths[path]] = None
        return f"{key}{equals}{_relative(path, folder)}"

    def _download(self, url: str, content: bytes, folder: str) -> str:
        """Puts a downloaded file below a kustomization, and returns its path from there."""
        # A generator takes its key from the file's name.
        name = re.sub(r"[^\w.-]|^\.*$", "_", posixpath.basename(url.partition("?")[0])[-100:])
        path = self._repository.join(folder, f".downloads/{digest(url)[:16]}/{name}")
        self.files[path] = content
        return _relative(path, folder)

    def _without_secret_copies(self, config: Json, folder: str, file: str | None) -> Json:
        """Takes out each replacement or variable that copies a Secret's value to another object."""
        kept = dict(config)
        for key, entries in config.items():
            if key.casefold() not in ("replacements", "vars") or not isinstance(entries, list):
                continue
            kept[key] = []
            for entry in entries:
                rules, path = [entry], as_text(mapping(entry).get("path"))
                if path and not is_remote(path):
                    path = self._repository.join(folder, path)
                    self.inputs[self._repository.real(path)] = None
                    first: Any = next(iter(self._repository.data(path)), [])
                    rules = first if isinstance(first, list) else [first]
                copies = [rule for rule in rules if _copies_secret(rule)]
                self._secret_copies += [(file, rule) for rule in copies]
                kept[key] += [rule for rule in rules if rule not in copies] if copies else [entry]
        return kept

    def _report_secret_copies(self) -> None:
        """Records each removed replacement that copies a Secret's value as not rendered.

        Its fingerprint covers Secrets, generators' files and patches, which may change the value.
        """
        if not self._secret_copies:
            return
        sources = [
            self._repository.read(path)
            for path, real in self.paths.items()
            if real in self.inputs or re.search(rb"kind\W+Secret\b", self.files.get(path, b""))
        ]
        error = RenderError("it copies a Secret's value to another object, and those are not read")
        for file, rule in self._secret_copies:
            name = f"{self._repository.name_of(file or '.')}#Secret"
            self._leave_out(name, error, file, [rule, sources])

    def _copy(self, path: str) -> str:
        self.files[path], self.paths[path] = (
            self._repository.read(path),
            self._repository.real(path),
        )
        return path

    def _with_targets(self, kustomization: Json, path: str) -> Json:
        """Returns the kustomization with an explicit target on each patch.

        A patch with no target fails if its object was left out. One with a target does not.
        """
        patches, folder = list[Any](), posixpath.dirname(path)
        merges = kustomization.get("patchesStrategicMerge") or []
        given = kustomization.get("patches") or []
        if not (isinstance(merges, list) and isinstance(given, list)):
            return kustomization
        for entry in [
            *({"path" if _is_staged_path(merge) else "patch": merge} for merge in merges),
            *given,
        ]:
            if not isinstance(entry, dict) or entry.get("target"):
                patches.append(entry)
                continue
            file = self._repository.join(folder, entry["path"]) if entry.get("path") else None
            text = files.decoded(self.files[file], "replace") if file else str(entry.get("patch"))
            for patch in _parse_inline(text):
                target = {"kind": patch["kind"], "name": re.escape(Rendered(patch).ref.name)}
                patches.append({"patch": _inline([patch]), "target": target})
        return kustomization | {"patches": patches, "patchesStrategicMerge": []}


def _copies_secret(rule: Any) -> bool:
    """Returns whether a replacement or a variable takes a Secret's value out of Secrets."""
    source = mapping(rule, "source") or mapping(rule, "objref")
    reference = mapping(rule, "fieldref")
    field = as_text(
        source.get("fieldPath") or reference.get("fieldpath") or reference.get("fieldPath")
    )
    is_secret = source.get("kind") == "Secret" and field.startswith("data")
    targets = mapping(rule).get("targets")
    kinds = (
        [mapping(target, "select").get("kind") for target in targets]
        if isinstance(targets, list)
        else [None]
    )
    return (is_secret or field.startswith("stringData")) and any(kind != "Secret" for kind in kinds)


def _relative(path: str, folder: str) -> str:
    """Returns a path relative to a folder. It starts with "./", so it is no URL or inline YAML."""
    return f"./{posixpath.relpath(f'/{path}', f'/{folder}')}"


def _inline(objects: list[Json]) -> str:
    """Returns objects as inline YAML, with slashes escaped.

    Kustomize tries text that it cannot parse as a path, which without a slash leads nowhere.
    """
    return "\n---\n".join(json_bytes(body).decode() for body in objects).replace("/", "\\u002f")


def _is_staged_path(entry: Any) -> bool:
    return str(entry).startswith("./")


def _parse_inline(text: str) -> list[Json]:
    try:
        return list(
            objects_of([document.data for document in documents.parse(text, last_key_wins=True)])
        )
    except documents.DocumentError as error:
        raise BrokenError(f"an inline patch or plugin is {error.problem}") from error
