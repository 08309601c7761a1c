"""All of a repository's files."""

import itertools
import posixpath
import re
from contextlib import suppress

from scrapeplan.sources import git
from scrapeplan.sources.rendering.records import RenderError, Unrendered, digest
from scrapeplan.sources.rendering.repository import Repository, is_within

# Outside git, the current folder may be anything.
MAX_FILES = 200_000
_NOT_OURS = ("node_modules", "vendor", "__pycache__", "site-packages")
DOCS_SUFFIXES = (".md", ".rst", ".png", ".svg")
_SUBMODULE = re.compile(r'(?m)^\s*path *= *"?(.*?)/?"?\s*$')


def files_in(repository: Repository) -> list[str]:
    """Returns the paths that are not ignored by git, nor in a hidden or a dependency's folder."""

    def enters(folder: str) -> bool:
        name = posixpath.basename(folder)
        return not (name.startswith(".") or name in _NOT_OURS)

    ignored = git.ignored(repository.folder) if (repository.folder / ".git").exists() else set()
    files: list[str] = []
    with suppress(RenderError):
        paths = repository.walk(".", lambda folder: enters(folder) and folder not in ignored)
        files += (path for path in itertools.islice(paths, MAX_FILES) if path not in ignored)
    return files


def text_of(repository: Repository, path: str, is_used: bool = False) -> str:
    """Returns a file's text, which is empty if it may not or cannot be read."""
    with suppress(RenderError):
        return (repository if is_used else repository.tracked()).text(path)
    return ""


def missing_submodules(repository: Repository, folder: str) -> list[Unrendered]:
    """Returns the submodules in a folder that are not checked out, and so look empty."""
    error, missing = RenderError("it is a git submodule that is not checked out"), []
    for path in _SUBMODULE.findall(text_of(repository, ".gitmodules")):
        with suppress(RenderError):
            path = repository.join(".", path)
            if is_within(path, folder) and not repository.children(path):
                missing.append(Unrendered(repository.name_of(path), error, digest(path)))
    return missing
