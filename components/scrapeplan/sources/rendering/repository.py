"""The files that rendering may read. Every read goes through here, and none leaves the folder."""

import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from scrapeplan.inventory.resources import Json
from scrapeplan.parsing import documents
from scrapeplan.sources import files
from scrapeplan.sources.rendering.records import BrokenError, RenderError

MAX_FILE_BYTES = 64 * 2**20
MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")

_URL = re.compile(r"(?:[a-z+]+://)?(?:[^@/]*@)?([^/:]*)(?::\d+(?=/))?[:/]*(.*?)(?:\.git)?/*")
_API_VERSION, _KIND = (
    re.compile(rf"""(?m)(^|[{{,"']) *{key}["']? *:""") for key in ("apiVersion", "kind")
)


class _Entry(NamedTuple):
    real: str
    # Zero if there is nothing at the path.
    mode: int


@dataclass(frozen=True)
class Repository:
    """Paths are relative to `folder`, normalised and with slashes. The top is "."."""

    folder: Path
    # What a report calls a path.
    name_of: Callable[[str], str] = str
    # The git remotes, as `url_key` gives them.
    remotes: frozenset[str] = frozenset()
    is_git: bool = True
    # Absolute paths of files elsewhere, which the user has named.
    outside: frozenset[str] = frozenset()
    # Each file that was read, by its real path. What is put here beforehand takes a file's place.
    contents: dict[str, bytes] = field(default_factory=dict)
    # The files that were read through this view.
    used: set[str] = field(default_factory=set)
    # The files that a secretGenerator reads.
    secret_files: set[str] = field(default_factory=set)
    # For an artifact that Flux assembles: its only files, each with the path that it copies.
    copies: Mapping[str, str] | None = None
    # The content of those copies that were merged from several files.
    merges: Mapping[str, bytes] = field(default_factory=dict)
    _entries: dict[str, _Entry] = field(default_factory=dict)

    def tracked(self) -> "Repository":
        """Returns a view whose `used` starts empty."""
        return replace(self, used=set())

    def join(self, folder: str, reference: str) -> str:
        """Returns the path that a file in `folder` means. Raises if it leaves the repository."""
        path = posixpath.normpath(posixpath.join(folder, reference))
        if path.startswith(("/", "../")) or path == ".." or "\0" in path:
            raise RenderError(f'"{reference}" lies outside the repository, so it is not read')
        return path

    def real(self, path: str) -> str:
        """Returns the path with links followed. Raises if they lead out, or into .git."""
        if self.copies is not None:
            return self.copies.get(path, path)
        return self._entry(path).real

    def is_file(self, path: str) -> bool:
        return (
            path in self.copies if self.copies is not None else stat.S_ISREG(self._entry(path).mode)
        )

    def is_dir(self, path: str) -> bool:
        if self.copies is not None:
            return path in self._copied_folders
        return stat.S_ISDIR(self._entry(path).mode)

    def _entry(self, path: str) -> _Entry:
        if path not in self._entries:
            whole, found = f"{self.folder}/{path}", path
            if path in self.outside:
                whole = path
            elif path != "." and (self.is_link(path) or self.real(parent(path)) != parent(path)):
                found = Path(os.path.relpath(os.path.realpath(whole), self.folder)).as_posix()
            if {"..", ".git"} & set(found.lower().split("/")):
                raise RenderError(
                    f"{self.name_of(path)} leads outside the repository, so it is not read"
                )
            try:
                self._entries[path] = _Entry(found, os.stat(whole).st_mode)  # noqa: PTH116
            except OSError:
                self._entries[path] = _Entry(found, 0)
        return self._entries[path]

    def is_link(self, path: str) -> bool:
        return self.copies is None and os.path.islink(f"{self.folder}/{path}")  # noqa: PTH114

    def children(self, folder: str) -> list[str]:
        if self.copies is not None:
            return sorted(self._copied_folders.get(folder, ()))
        try:
            names = [each.name for each in (self.folder / self.real(folder)).iterdir()]
        except OSError as error:
            raise RenderError(
                f"{self.name_of(folder)} cannot be read ({error.strerror})"
            ) from error
        return [self.join(folder, name) for name in sorted(names) if name != ".git"]

    def walk(self, folder: str, enters: Callable[[str], bool] = bool) -> Iterator[str]:
        """Yields what lies below a folder, but for the subfolders that `enters` accepts, whose
        content takes their place. A link is yielded and not followed."""
        for child in self.children(folder):
            if not self.is_link(child) and self.is_dir(child) and enters(child):
                yield from self.walk(child, enters)
            else:
                yield child

    def read(self, path: str) -> bytes:
        if not self.is_file(path):
            raise BrokenError(f"there is no file {self.name_of(path)}")
        real = self.real(path)
        if real not in self.contents:
            try:
                with (self.folder / real).open("rb") as file:
                    if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                        raise RenderError(
                            f"{self.name_of(real)} is larger than {MAX_FILE_BYTES >> 20} MiB"
                        )
                    self.contents[real] = file.read()
            except OSError as error:
                problem = f"{self.name_of(real)} cannot be read ({error.strerror})"
                raise RenderError(problem) from error
        self.used.add(real)
        return self.merges.get(path, self.contents[real])

    def text(self, path: str) -> str:
        return files.decoded(self.read(path), "replace")

    def data(self, path: str) -> list[Any]:
        """Returns the documents of a YAML or JSON file."""
        try:
            return [each.data for each in documents.parse(self.text(path), last_key_wins=True)]
        except documents.DocumentError as error:
            problem = f"{self.name_of(self.real(path))}:{error.line}: {error.problem}"
            raise BrokenError(problem, self.real(path), error.line) from error

    def mapping(self, path: str) -> Json:
        found: Any = next(iter(self.data(path)), {})
        if not isinstance(found, dict):
            raise BrokenError(f"{self.name_of(path)} is not a mapping", self.real(path))
        return found

    def has_objects(self, path: str) -> bool:
        """Whether this is a file that seems to hold Kubernetes objects."""
        if not (path.endswith(MANIFEST_SUFFIXES) and self.is_file(path)):
            return False
        text = self.text(path)
        return bool(_API_VERSION.search(text) and _KIND.search(text))

    @cached_property
    def _copied_folders(self) -> Mapping[str, set[str]]:
        folders: dict[str, set[str]] = {".": set()}
        for path in self.copies or ():
            while path != ".":
                folders.setdefault(parent(path), set()).add(path)
                path = parent(path)
        return folders


def parent(path: str) -> str:
    return posixpath.dirname(path) or "."


def is_within(path: str, folder: str) -> bool:
    return folder in (".", path) or path.startswith(f"{folder}/")


def url_key(url: str) -> str:
    """Returns the host and path of a git URL, which are the same over HTTPS and SSH."""
    found = _URL.fullmatch(url.strip().lower())
    return "/".join(found.groups()) if found else url


def objects_of(data: Any) -> Iterator[Json]:
    """Yields the Kubernetes objects in parsed documents, out of any List around them."""
    if isinstance(data, list):
        for each in data:
            yield from objects_of(each)
    elif isinstance(data, dict) and isinstance(data.get("kind"), str):
        if data["kind"].endswith("List") and "items" in data:
            yield from objects_of(data["items"])
        else:
            yield data
