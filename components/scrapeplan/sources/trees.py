"""The working tree and a base: where a path lies in each, and how reports name it."""

import filecmp
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from scrapeplan.errors import InputError
from scrapeplan.sources import files, git


@dataclass(frozen=True, slots=True)
class Tree:
    """One version of the files. Its methods take paths of the working tree, as users give them."""

    # The repository's root or, outside one, the current folder. Names are relative to it.
    top: Path
    # The folder that holds this tree's files, and the working tree's folder that it stands for.
    folder: Path | None = None
    stands_for: Path = Path()
    # Submodules whose files are not in `folder`.
    absent: tuple[Path, ...] = ()
    # What the reader of a report should know of this tree.
    notes: tuple[str, ...] = ()
    # Reports name its files as the user did, and not from `top`.
    keeps_names: bool = False
    # The base is the earlier version of a single file or folder, as in `-f new --base old`.
    is_counterpart: bool = False
    # The commit whose files it holds, if it is not a folder that the user gave.
    commit: str | None = None

    def holds(self, path: str | Path) -> bool:
        """Returns whether this tree covers the path. If not, the path is the same in both trees."""
        is_inside = _absolute(path).is_relative_to(self.stands_for)
        is_beside = self.stands_for == Path.cwd() != self.top and _absolute(path).is_relative_to(
            self.top
        )
        return str(path) != files.STDIN and (is_inside or is_beside)

    def find(self, path: str | Path) -> Path:
        """Returns where this tree keeps its version of a path. The file need not exist."""
        if self.folder is None:
            return Path(path)
        wanted = _absolute(path)
        return Path(os.path.normpath(self.folder / os.path.relpath(wanted, self.stands_for)))

    def require_submodules(self, path: str) -> None:
        """Raises InputError if the path needs a submodule whose commit is not fetched."""
        wanted = _absolute(path)
        for submodule in self.absent:
            is_needed = wanted.is_relative_to(submodule) or submodule.is_relative_to(wanted)
            if is_needed and (submodule / ".git").exists():
                raise InputError(
                    f"--base: the submodule {self.name(submodule)} lacks the base's commit. "
                    "Run `git fetch` in it, with --unshallow if it is shallow."
                )

    def name(self, path: str | Path) -> str:
        """Returns the name by which reports call this tree's version of a path."""
        if self.is_counterpart and self.holds(path):
            return Tree(self.top).name(self.find(path))
        is_renamed = not self.keeps_names and str(path) != files.STDIN
        if is_renamed and _absolute(path).is_relative_to(self.top):
            return _absolute(path).relative_to(self.top).as_posix()
        return files.display_name(str(path))

    def name_in_head(self, name: str) -> str:
        """Returns the working tree's name for the file that a report calls `name` in this one."""
        path = self.top / name
        if not (self.is_counterpart and self.folder and path.is_relative_to(self.folder)):
            return name
        return Tree(self.top).name(self.stands_for / path.relative_to(self.folder))

    def plain(self, message: str) -> str:
        """Returns a message with the base's temporary folder removed from its paths."""
        return message if self.is_counterpart else message.replace(f"{self.folder}{os.sep}", "")


def current() -> Tree:
    """Returns the working tree, with its files named as the user named them."""
    return Tree(Path.cwd(), keeps_names=True)


def working() -> Tree:
    """Returns the working tree, with its files named from the repository's root."""
    return Tree(git.root() or Path.cwd())


@contextmanager
def base(name: str, only_path: str | None = None) -> Iterator[Tree]:
    """Yields the tree that `--base` names: a commit of the repository, or a copy of this folder.

    If `only_path` is all that is read and the named folder lacks it, the named file or folder is
    taken as the earlier version of `only_path`.
    """
    top, path = working().top, Path(name)
    if name and path.exists():
        if git.find_commit(name) and path.is_dir():
            raise InputError(
                f'--base: "{name}" is both a folder and a commit. Write ./{name} or {name}~0.'
            )
        tree = Tree(top, path.resolve(), Path.cwd())
        if only_path and _is_counterpart(tree, only_path) and not git.find_commit(name):
            yield Tree(top, _absolute(path), _absolute(only_path), is_counterpart=True)
            return
        if path.is_dir():
            yield tree
            return
    commit, notes = fork_point(name)
    with tempfile.TemporaryDirectory(prefix="scrapeplan-base-") as scratch:
        folder = Path(scratch).resolve() / "tree"
        absent = tuple(git.export(top, commit, folder))
        yield Tree(top, folder, top, absent, notes, commit=commit)


def changed_paths(base: Tree) -> set[str]:
    """Returns the files, links and submodules that differ between a base and the working tree.

    The paths start at the repository's root. Those that git ignores are left out.
    """
    if base.commit:
        paths = git.changed_paths(base.top, base.commit)
        return {file for path in paths for file in _files_of_submodule(base, path) or [path]}
    assert base.folder is not None
    names = _differing_files(base.folder, base.stands_for)
    paths = {(base.stands_for / name).relative_to(base.top).as_posix() for name in names}
    ignored = git.ignored(base.top)
    return {path for path in paths if ignored.isdisjoint(map(str, (path, *Path(path).parents)))}


def _files_of_submodule(base: Tree, path: str) -> list[str]:
    """Returns the files that differ in a submodule, if both of its commits are at hand."""
    old, new = base.find(base.top / path), base.top / path
    if new in base.absent or old.is_symlink() or not (old.is_dir() and (new / ".git").exists()):
        return []
    return [f"{path}/{name}" for name in _differing_files(old, new)]


def _is_counterpart(base: Tree, path: str) -> bool:
    """Returns whether the base is the earlier version of this very file or folder."""
    assert base.folder is not None
    is_alike = Path(path).exists() and Path(path).is_dir() == base.folder.is_dir()
    # `old/../new` is `new` itself, and no counterpart of it.
    is_inside = base.holds(path) and base.find(path).resolve() != Path(path).resolve()
    return is_alike and not (is_inside and base.find(path).exists())


def fork_point(name: str) -> tuple[str, tuple[str, ...]]:
    """Returns the commit to compare with, and a note if that is not the merge base.

    A pull request is compared with the merge base, so a branch that is behind loses nothing.
    """
    named = git.commit(name)
    if fork := git.merge_base(named):
        return fork, ()
    note = (
        f"This clone has no commit that both HEAD and {name} descend from, so the two are compared "
        "as they are. If the clone is shallow, fetch more with `git fetch --unshallow`."
    )
    return named, (note,)


def _differing_files(old: Path, new: Path) -> set[str]:
    """Returns the files and links that only one of two folders has, or that differ."""

    def contents(folder: Path, skipped: Path) -> dict[str, Path]:
        paths = {}
        for parent, folders, names in os.walk(folder):
            here = Path(parent)
            links = [name for name in folders if (here / name).is_symlink()]
            folders[:] = [name for name in folders if name != ".git" and here / name != skipped]
            for name in (*names, *links):
                paths[(here / name).relative_to(folder).as_posix()] = here / name
        return paths

    def is_same(one: Path, other: Path) -> bool:
        if one.is_symlink() or other.is_symlink():
            return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
        return filecmp.cmp(one, other, shallow=False)

    before, after = contents(old, new), contents(new, old)
    shared = before.keys() & after.keys()
    edited = {path for path in shared if not is_same(before[path], after[path])}
    return edited | (before.keys() ^ after.keys())


def _absolute(path: str | Path) -> Path:
    """Makes a path absolute without following links, which may lead elsewhere in the base."""
    return Path(os.path.normpath(Path.cwd() / path))
