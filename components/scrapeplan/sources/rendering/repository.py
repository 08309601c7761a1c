"""The files that rendering may read. Every read goes through here, and none leaves the folder."""

import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from scrapeplan.inventory.resources import Json
from scrapeplan.parsing import documents
from scrapeplan.sources import files
from scrapeplan.sources.rendering.records import BrokenError, RenderError

MAX_FILE_BYTES = 64 * 2**20
MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")
# The folder under which the files of other git repositories appear. No file of this repository
# can have such a path.
FETCHED = ".git/fetched"

_URL = re.compile(r"(?:[a-z+]+://)?(?:[^@/]*@)?([^/:]*)(?::\d+(?=/))?[:/]*(.*?)(?:\.git)?/*")
_API_VERSION, _KIND = (
    re.compile(rf"""(?m)(^|[{{,"']) *{key}["']? *:""") for key in ("apiVersion", "kind")
)


class _PathInfo(NamedTuple):
    real: str
    # Zero if there is nothing at the path.
    mode: int


@dataclass(frozen=True, slots=True)
class FetchedTree:
    """The files of another git repository at one revision."""

    # The path under which they appear, a child of FETCHED.
    top: str
    # Where they are on disk.
    folder: Path
    submodules: frozenset[str]


@dataclass(frozen=True)
class Repository:
    """The files of a git repository, with a record of which were read.

    Paths are relative to `folder`, normalised and with slashes. The top is ".". A "view" is a copy
    of this object that shares its caches.
    """

    folder: Path
    # Returns the name under which reports show a path.
    name_of: Callable[[str], str] = str
    # The git remotes, as `url_key` gives them.
    remotes: frozenset[str] = frozenset()
    is_git: bool = True
    # Absolute paths of files elsewhere, which the user has named.
    outside: frozenset[str] = frozenset()
    # The content of each file that was read, by its real path. An entry that is put here beforehand
    # overrides the file on disk.
    contents: dict[str, bytes] = field(default_factory=dict)
    # The files of this repository that were read through this view.
    used: set[str] = field(default_factory=set)
    # For an artifact that Flux assembles: its only files, each with the path that it copies.
    copies: Mapping[str, str] | None = None
    # The content of those copies that were merged from several files.
    merges: Mapping[str, bytes] = field(default_factory=dict)
    # Where the paths of a Flux or Argo CD object start, if this is a view of a fetched tree.
    fetched_top: str | None = None
    _fetched: dict[str, FetchedTree] = field(default_factory=dict)
    # Caches of file system calls, shared by all views.
    _entries: dict[str, _PathInfo] = field(default_factory=dict)
    _links: dict[str, bool] = field(default_factory=dict)
    _listings: dict[str, list[str]] = field(default_factory=dict)

    def tracked(self) -> "Repository":
        """Returns a view that records anew, in its own `used`, which files are read."""
        return replace(self, used=set())

    def with_tree(self, tree: FetchedTree) -> "Repository":
        """Lets every view read a fetched tree, and returns a view that starts in it."""
        self._fetched[tree.top] = tree
        return replace(self, fetched_top=tree.top)

    def join(self, folder: str, reference: str) -> str:
        """Resolves a reference relative to `folder`. Raises if it leaves that repository."""
        path = posixpath.normpath(posixpath.join(folder, reference))
        is_above = path.startswith(("/", "../")) or path == ".."
        if is_above or "\0" in path or fetched_top(path) != fetched_top(folder):
            raise RenderError(f'"{reference}" lies outside the repository, so it is not read')
        return path

    def real(self, path: str) -> str:
        """Returns the path with links followed. Raises if they lead out, or into .git."""
        if (copies := self._copies_for(path)) is not None:
            return copies.get(path, path)
        return self._path_info(path).real

    def is_file(self, path: str) -> bool:
        if (copies := self._copies_for(path)) is not None:
            return path in copies
        return stat.S_ISREG(self._path_info(path).mode)

    def is_dir(self, path: str) -> bool:
        if self._copies_for(path) is not None:
            return path in self._copied_folders
        return stat.S_ISDIR(self._path_info(path).mode)

    def is_link(self, path: str) -> bool:
        if self._copies_for(path) is not None:
            return False
        if path not in self._links:
            self._links[path] = os.path.islink(self._on_disk(path))  # noqa: PTH114
        return self._links[path]

    def _copies_for(self, path: str) -> Mapping[str, str] | None:
        """Returns the Flux artifact's files, or None if the path is to be looked up on disk."""
        return None if self.copies is None or fetched_top(path) else self.copies

    def _on_disk(self, path: str) -> str:
        """Returns the file system path of a repository path."""
        if (top := fetched_top(path)) is None:
            return path if path in self.outside else f"{self.folder}/{path}"
        if top not in self._fetched:
            raise RenderError(f"{path} lies outside the repository, so it is not read")
        return f"{self._fetched[top].folder}{path.removeprefix(top)}"

    def _path_info(self, path: str) -> _PathInfo:
        """Returns a path's link target and file mode, cached."""
        if path not in self._entries:
            real = path if path in self.outside else self._follow_links(path)
            try:
                mode = os.stat(self._on_disk(path)).st_mode  # noqa: PTH116
            except OSError:
                mode = 0
            self._entries[path] = _PathInfo(real, mode)
        return self._entries[path]

    def _follow_links(self, path: str) -> str:
        """Returns the path with links followed. Raises unless it stays in its own repository."""
        top = fetched_top(path) or "."
        if path == top:
            return path
        inner = path if top == "." else path.removeprefix(f"{top}/")
        if self.is_link(path) or self.real(parent(path)) != parent(path):
            target = os.path.realpath(self._on_disk(path))
            inner = Path(os.path.relpath(target, self._on_disk(top))).as_posix()
        if {"..", ".git"} & set(inner.lower().split("/")):
            raise RenderError(
                f"{self.name_of(path)} leads outside the repository, so it is not read"
            )
        if top == ".":
            return inner
        if inner in self._fetched[top].submodules:
            raise RenderError(f"{inner} is a submodule of another repository, and is not fetched")
        return posixpath.normpath(f"{top}/{inner}")

    def children(self, folder: str) -> list[str]:
        """Returns the sorted paths of a folder's direct entries."""
        if self._copies_for(folder) is not None:
            return sorted(self._copied_folders.get(folder, ()))
        if folder not in self._listings:
            self._listings[folder] = self._list_on_disk(folder)
        return list(self._listings[folder])

    def _list_on_disk(self, folder: str) -> list[str]:
        try:
            names = [child.name for child in Path(self._on_disk(self.real(folder))).iterdir()]
        except OSError as error:
            raise RenderError(
                f"{self.name_of(folder)} cannot be read ({error.strerror})"
            ) from error
        return [self.join(folder, name) for name in sorted(names) if name != ".git"]

    def walk(self, folder: str, enters: Callable[[str], bool] = bool) -> Iterator[str]:
        """Yields the paths below a folder, without following links.

        A subfolder that `enters` rejects is yielded itself, in place of its content.
        """
        for child in self.children(folder):
            if not self.is_link(child) and self.is_dir(child) and enters(child):
                yield from self.walk(child, enters)
            else:
                yield child

    def read(self, path: str) -> bytes:
        """Returns a file's content, and records the file in `used`."""
        if not self.is_file(path):
            raise BrokenError(f"there is no file {self.name_of(path)}")
        real = self.real(path)
        if real not in self.contents:
            try:
                with Path(self._on_disk(real)).open("rb") as file:
                    if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                        raise RenderError(
                            f"{self.name_of(real)} is larger than {MAX_FILE_BYTES >> 20} MiB"
                        )
                    self.contents[real] = file.read()
            except OSError as error:
                problem = f"{self.name_of(real)} cannot be read ({error.strerror})"
                raise RenderError(problem) from error
        if not fetched_top(real):
            self.used.add(real)
        return self.merges.get(path, self.contents[real])

    def text(self, path: str) -> str:
        return files.decoded(self.read(path), "replace")

    def data(self, path: str) -> list[Any]:
        """Returns the documents of a YAML or JSON file. They are cached, so never change one."""
        try:
            return _parse_documents(self.read(path))
        except documents.DocumentError as error:
            problem = f"{self.name_of(self.real(path))}:{error.line}: {error.problem}"
            raise BrokenError(problem, self.real(path), error.line) from error

    def mapping(self, path: str) -> Json:
        """Returns the first document of a YAML file. Raises unless it is a mapping."""
        document: Any = next(iter(self.data(path)), {})
        if not isinstance(document, dict):
            raise BrokenError(f"{self.name_of(path)} is not a mapping", self.real(path))
        return document

    def has_objects(self, path: str) -> bool:
        """Whether this is a file that seems to hold Kubernetes objects."""
        if not (path.endswith(MANIFEST_SUFFIXES) and self.is_file(path)):
            return False
        text = self.text(path)
        return bool(_API_VERSION.search(text) and _KIND.search(text))

    @cached_property
    def _copied_folders(self) -> Mapping[str, set[str]]:
        """The direct entries of each folder of a Flux artifact."""
        folders: dict[str, set[str]] = {".": set()}
        for path in self.copies or ():
            while path != ".":
                folders.setdefault(parent(path), set()).add(path)
                path = parent(path)
        return folders


@lru_cache(maxsize=4096)
def _parse_documents(content: bytes) -> list[Any]:
    text = files.decoded(content, "replace")
    return [document.data for document in documents.parse(text, last_key_wins=True)]


def fetched_top(path: str) -> str | None:
    """Returns the top folder of the fetched tree that a path lies in, or None for our own files."""
    return "/".join(path.split("/", 3)[:3]) if path.startswith(f"{FETCHED}/") else None


def parent(path: str) -> str:
    return posixpath.dirname(path) or "."


def join(folder: str, name: str) -> str:
    """Returns the path of a name in a folder, with `.` and `..` resolved."""
    return posixpath.normpath(posixpath.join(folder, name))


def folders_above(path: str) -> list[str]:
    """Returns the folders that a path lies in, from its own up to the top, which is "."."""
    folders = [parent(path)]
    # A values file outside the repository has an absolute path.
    while folders[-1] not in (".", "/"):
        folders.append(parent(folders[-1]))
    return folders


def is_within(path: str, folder: str) -> bool:
    return folder in (".", path) or path.startswith(f"{folder}/")


def url_key(url: str) -> str:
    """Returns the host and path of a git URL, which are the same over HTTPS and SSH."""
    match = _URL.fullmatch(url.strip().lower())
    return "/".join(match.groups()) if match else url


def objects_of(data: Any) -> Iterator[Json]:
    """Yields the Kubernetes objects in parsed documents, out of any List around them."""
    if isinstance(data, list):
        for item in data:
            yield from objects_of(item)
    elif isinstance(data, dict) and isinstance(data.get("kind"), str):
        if data["kind"].endswith("List") and "items" in data:
            yield from objects_of(data["items"])
        else:
            yield data
