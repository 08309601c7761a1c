"""The working tree and a base: where a path lies in each, and what a report calls it."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from scrapeplan.errors import InputError
from scrapeplan.sources import files, git


@dataclass(frozen=True, slots=True)
class Tree:
    """Paths are given as in the working tree, relative to the current folder."""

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
    # It is the earlier version of one path, and its files have names of their own.
    is_counterpart: bool = False

    def holds(self, path: str | Path) -> bool:
        """Whether the path has a counterpart here. If not, it is the same in both trees."""
        is_inside = _absolute(path).is_relative_to(self.stands_for)
        is_beside = self.stands_for == Path.cwd() != self.top and _absolute(path).is_relative_to(
            self.top
        )
        return str(path) != files.STDIN and (is_inside or is_beside)

    def find(self, path: str | Path) -> Path:
        if self.folder is None:
            return Path(path)
        wanted = _absolute(path)
        return Path(os.path.normpath(self.folder / os.path.relpath(wanted, self.stands_for)))

    def require_whole(self, path: str) -> None:
        wanted = _absolute(path)
        for each in self.absent:
            is_needed = wanted.is_relative_to(each) or each.is_relative_to(wanted)
            if is_needed and (each / ".git").exists():
                raise InputError(
                    f"--base: the submodule {self.name(each)} lacks the base's commit. "
                    "Run `git fetch` in it, with --unshallow if it is shallow."
                )

    def name(self, path: str | Path) -> str:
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
        """The message without the temporary folder."""
        return message if self.is_counterpart else message.replace(f"{self.folder}{os.sep}", "")


def current() -> Tree:
    """Returns the working tree, with its files named as the user named them."""
    return Tree(Path.cwd(), keeps_names=True)


def working() -> Tree:
    """Returns the working tree, with its files named from the repository's root."""
    return Tree(git.root() or Path.cwd())


@contextmanager
def base(name: str, only_path: str | None = None) -> Iterator[Tree]:
    """Yields the base. A commit stands for the repository, and a folder for the current folder.

    If `only_path` is all that is read and the folder lacks it, the file or folder stands for that.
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
    commit = git.commit(name)
    with tempfile.TemporaryDirectory(prefix="scrapeplan-base-") as scratch:
        folder = Path(scratch).resolve() / "tree"
        absent = tuple(git.export(top, commit, folder))
        yield Tree(top, folder, top, absent, _if_behind(commit))


def _is_counterpart(base: Tree, path: str) -> bool:
    """Returns whether the base is the earlier version of this very file or folder."""
    assert base.folder is not None
    is_alike = Path(path).exists() and Path(path).is_dir() == base.folder.is_dir()
    # `old/../new` is `new` itself, and no counterpart of it.
    is_inside = base.holds(path) and base.find(path).resolve() != Path(path).resolve()
    return is_alike and not (is_inside and base.find(path).exists())


def _if_behind(commit: str) -> tuple[str, ...]:
    """There is no answer, and so no note, where a shallow clone lacks the common history."""
    asked = subprocess.run(["git", "merge-base", commit, "HEAD"], capture_output=True, text=True)
    if (fork := asked.stdout.strip()) in ("", commit):
        return ()
    return (
        "The base has commits that this branch lacks, so what they added shows as lost. "
        f"For this branch's own changes, give `--base {fork[:12]}`.",
    )


def _absolute(path: str | Path) -> Path:
    """Links are not followed, since one may lead elsewhere in the base."""
    return Path(os.path.normpath(Path.cwd() / path))
