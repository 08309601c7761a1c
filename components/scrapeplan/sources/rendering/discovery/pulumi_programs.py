"""The Pulumi and cdk8s programs of a repository that make Kubernetes objects, and their files."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

from scrapeplan.inventory.resources import Json
from scrapeplan.repository_settings import RepositorySettings
from scrapeplan.settings import PulumiSource
from scrapeplan.sources import non_inputs
from scrapeplan.sources.rendering import listing
from scrapeplan.sources.rendering.discovery.imports import CODE_SUFFIXES, ImportGraph
from scrapeplan.sources.rendering.records import RenderError
from scrapeplan.sources.rendering.repository import Repository, folders_above, parent

_PROJECT_FILES = ("Pulumi.yaml", "Pulumi.yml", "cdk8s.yaml")
_STACK_FILE = re.compile(r"Pulumi\.(.+)\.ya?ml")
# The files that pin a program's dependencies, by the suffixes of its code.
_DEPENDENCY_FILES = {
    (".py",): ("pyproject.toml", "requirements.txt", "uv.lock", "poetry.lock"),
    (".ts", ".js", ".mjs"): ("package.json", "package-lock.json", "yarn.lock", "pnpm-lock.yaml"),
    (".go",): ("go.mod", "go.sum"),
}
_PROGRAM_FILES = re.compile(
    r"Pulumi(\..+)?\.ya?ml|(Main|cdk8s)\.yaml|requirements.*\.txt|.*\.[cf]sproj|"
    + "|".join(re.escape(name) for names in _DEPENDENCY_FILES.values() for name in names)
)
# Elsewhere such a file is some tool's settings, but a program that names one reads it.
_DATA_SUFFIXES = (".toml", ".ini", ".cfg", ".properties", ".csv", ".txt", ".json")
_WORD_OF_PATH = re.compile(r"""["'`/]([\w.-]+)(?=["'`/])""")
# A suffix after a placeholder or a wildcard, or in quotes of its own.
_BARE_SUFFIX = re.compile(r"""(?:[}*"'`]|%s)(\.\w+)["'`]""")
_IMPORTS_KUBERNETES = re.compile(
    r"""(?m)^\s*(import|from|(global )?using|open|const|let|var|\}|\w* *")[^\n]*"""
    r"([pP]ulumi[_/.-][kK]ubernetes|\bcdk8s)"
    r"|^\s*from scrapeplan\b|\b[sS]crapeplan[.:][\w:]*WorkloadMonitor\b"
    # A YAML program's resource, and the provider's settings in a stack's file.
    r"""|^\s*type: *["']?kubernetes:|^ +kubernetes:\w+:"""
)
_TEST = re.compile(r"(.*/)?(test_[^/]*\.py|conftest\.py|.*(_test\.(py|go)|\.(test|spec)\.[jt]s))")
_PRODUCTION = re.compile(r"(?i)(^|[_.-])(prod|production|prd)($|[_.-])")


@dataclass(frozen=True, eq=False)
class Project:
    """A program that makes Kubernetes objects. Paths start at the repository's root."""

    folder: str
    # Its code, settings and dependencies, and what the code imports or names.
    files: frozenset[str]
    # The stack that each of its stack files belongs to.
    stack_files: dict[str, str]
    # The content of its Pulumi.yaml. None if `--pulumi` is not how it is reviewed: it is for
    # cdk8s, it was deleted, or it is our own.
    pulumi_yaml: Json | None
    # It is the project that `scrapeplan init` writes, which `-s` reviews.
    is_ours: bool

    @property
    def likeliest_stack(self) -> str | None:
        """The stack with the shortest name, of those that are named like production if any is."""
        names = self.stack_files.values()
        return min(
            names, key=lambda name: (not _PRODUCTION.search(name), len(name), name), default=None
        )


class Projects:
    """Tells which programs a file is part of, on either side of a change."""

    def __init__(
        self,
        settings: RepositorySettings,
        base: Repository,
        head: Repository,
        changed: Collection[str] = (),
    ) -> None:
        self._settings, self._head, self._changed = settings, head.tracked(), changed

        @cache
        def text_of(path: str) -> str:
            sides = (base, head) if path in changed else (head,)
            return "\n".join(listing.text_of(side, path) for side in sides)

        self._text_of = text_of

    @cached_property
    def by_folder(self) -> dict[str, Project]:
        """The programs, but for those that the settings ignore."""
        return {project.folder: project for project in self._find()}

    def reading(self, path: str) -> list[Project]:
        """Returns the programs that a file is part of.

        Code for Kubernetes that no program is seen to import may be part of any of them.
        """
        projects = list(self.by_folder.values())
        readers = [project for project in projects if path in project.files]
        # Our own project at the root holds all code in its folder, and imports none of it.
        readers = [project for project in readers if not project.is_ours] or readers
        return readers or (projects if self.is_kubernetes_code(path) else [])

    def is_kubernetes_code(self, path: str) -> bool:
        """Returns whether a file uses Pulumi's or cdk8s's Kubernetes library, and is no test."""
        is_code = is_code_or_settings(path) and not _TEST.fullmatch(path)
        return is_code and bool(_IMPORTS_KUBERNETES.search(self._text_of(path)))

    def goes_into(self, path: str, source: PulumiSource) -> bool:
        """Returns whether a file goes into a stack, whose folder starts at the root."""
        project = self.by_folder.get(source.pulumi)
        if project is None or project not in self.reading(path):
            return False
        own_stack = project.stack_files.get(path)
        return not (own_stack and source.stack) or own_stack == source.stack.rpartition("/")[2]

    def _find(self) -> Iterator[Project]:
        files = {*listing.files_in(self._head), *self._changed}
        project_files = {
            parent(path): path
            for path in sorted(files)
            if posixpath.basename(path) in _PROJECT_FILES
        }
        if not project_files:
            return
        own_files = defaultdict[str, list[str]](list)
        for path in files:
            folder = next((above for above in folders_above(path) if above in project_files), None)
            if folder and _belongs_by_place(path, folder):
                own_files[folder].append(path)
        graph = ImportGraph(files, self._text_of)
        for folder, project_file in project_files.items():
            starts = [
                *own_files[folder],
                *_dependency_files(project_file, own_files[folder], files),
            ]
            reached = {
                path
                for path in graph.reachable_from(starts)
                if _may_be_input(path, folder) or path.endswith(_DATA_SUFFIXES)
            }
            reached.update(self._data_at_computed_paths(folder, reached, files))
            is_wanted = folder in self._settings.pulumi or any(
                map(self.is_kubernetes_code, reached)
            )
            if is_wanted and not self._settings.ignores(project_file):
                yield self._project(project_file, reached, own_files[folder])

    def _data_at_computed_paths(
        self, folder: str, code: Collection[str], files: Collection[str]
    ) -> Iterator[str]:
        """Yields the data files in a project's folder that its code may open by a computed path.

        The code of `open(f"config/{stack}.toml")` still has the folder's name and the suffix.
        That of `here / "config" / "app.toml"` has the folder's name and the file's.
        """
        text = "\n".join(self._text_of(path) for path in code if path.endswith(CODE_SUFFIXES))
        words, suffixes = set(_WORD_OF_PATH.findall(text)), tuple(_BARE_SUFFIX.findall(text))
        for path in files:
            name = posixpath.basename(path)
            if path.endswith(_DATA_SUFFIXES) and folder in folders_above(path):
                is_near = parent(path) == folder or posixpath.basename(parent(path)) in words
                if is_near and (name in words or name.endswith(suffixes)):
                    yield path

    def _project(self, project_file: str, files: set[str], own_files: list[str]) -> Project:
        named = ((path, _STACK_FILE.fullmatch(posixpath.basename(path))) for path in own_files)
        stack_files = {path: match[1] for path, match in named if match}
        main = self._text_of(posixpath.join(posixpath.dirname(project_file), "__main__.py"))
        is_ours, pulumi_yaml = "StackMonitors" in main and "pulumi_kubernetes" not in main, None
        if not (is_ours or project_file.endswith("cdk8s.yaml")):
            with suppress(RenderError):
                pulumi_yaml = self._head.mapping(project_file)
        return Project(parent(project_file), frozenset(files), stack_files, pulumi_yaml, is_ours)


def is_code_or_settings(path: str) -> bool:
    """Returns whether a file is of a kind that only a program reads, unlike values or manifests."""
    return path.endswith(CODE_SUFFIXES) or bool(_PROGRAM_FILES.fullmatch(posixpath.basename(path)))


def _belongs_by_place(path: str, project: str) -> bool:
    """Returns whether a file in a project's folder is the project's, whether or not code names it.

    A project at the root shares its folder with all that other tools deploy.
    """
    belongs = is_code_or_settings(path) if project == "." else _may_be_input(path, project)
    return belongs and not _TEST.fullmatch(path)


def _dependency_files(project_file: str, own_files: list[str], files: set[str]) -> Iterator[str]:
    """Yields the nearest files that pin a program's dependencies, which may lie above it."""
    for suffixes, names in _DEPENDENCY_FILES.items():
        if any(path.endswith(suffixes) for path in own_files):
            by_folder = (
                files.intersection(posixpath.normpath(f"{folder}/{name}") for name in names)
                for folder in folders_above(project_file)
            )
            yield from next(filter(None, by_folder), ())


def _may_be_input(path: str, project: str) -> bool:
    """Judges a file by its path within the project, which may itself lie in `site/` or `docs/`."""
    return is_code_or_settings(path) or not non_inputs.is_no_input(path.removeprefix(f"{project}/"))
