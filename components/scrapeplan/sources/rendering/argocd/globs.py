"""The four kinds of glob in Argo CD. Each field uses another library, and they all differ."""

import fnmatch
import posixpath

from wcmatch import fnmatch as brace_fnmatch
from wcmatch import glob

from scrapeplan.sources.rendering.records import RenderError

# The most alternatives that the braces of one pattern may expand to.
_MAX_ALTERNATIVES = 1000


def matches_name(name: str, pattern: str) -> bool:
    """For `directory.include`, `exclude` and namespaces: `*` crosses slashes, and braces work."""
    flags = brace_fnmatch.BRACE | brace_fnmatch.DOTMATCH | brace_fnmatch.FORCEUNIX
    _require_few_alternatives(pattern)
    return brace_fnmatch.fnmatch(name, pattern, flags=flags)


def matches_directory(path: str, pattern: str) -> bool:
    """For the directory generator, as Go's path.Match: `**` is one level, and braces are text."""
    names, parts = path.split("/"), pattern.replace("[^", "[!").split("/")
    return len(names) == len(parts) and all(map(fnmatch.fnmatchcase, names, parts))


def matches_pathspec(path: str, pattern: str) -> bool:
    """For the file generator, as `git ls-files`: `*` crosses slashes, and a folder matches too."""
    pattern = posixpath.normpath(pattern)
    is_below = pattern == "." or path.startswith(f"{pattern}/")
    return is_below or fnmatch.fnmatchcase(path, pattern.replace("[^", "[!"))


def matches_doublestar(path: str, pattern: str) -> bool:
    """For `valueFiles` and the file generator's new globbing: only `**` crosses slashes."""
    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.FORCEUNIX
    _require_few_alternatives(pattern)
    return glob.globmatch(path, posixpath.normpath(pattern), flags=flags)


def fixed_folder(pattern: str) -> str:
    """Returns the folder below which all matches of a pattern lie."""
    end = min((pattern.index(mark) for mark in "*?[{" if mark in pattern), default=len(pattern))
    return posixpath.dirname(pattern[:end]) or "."


def _require_few_alternatives(pattern: str) -> None:
    alternatives = 1
    for group in pattern.split("{")[1:]:
        choices = group.partition("}")[0]
        # wcmatch would expand {1..9} as a shell does, which Argo CD does not.
        alternatives *= _MAX_ALTERNATIVES + 1 if ".." in choices else choices.count(",") + 1
    if alternatives > _MAX_ALTERNATIVES:
        raise RenderError(f"the braces in {pattern} stand for too many patterns")
