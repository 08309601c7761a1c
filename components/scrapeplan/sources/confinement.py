"""For an untrusted change: keeps the paths that the change controls inside the repository.

Those are the links in the repository, and the paths in its stack files. A path on the command
line is the job's own choice, and may lie anywhere.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from scrapeplan.errors import InputError

_REPOSITORY = ContextVar[Path | None]("repository", default=None)


@contextmanager
def to_repository(top: Path) -> Iterator[None]:
    """Inside the block, `check_links` and `check_setting` refuse paths that leave `top`."""
    token = _REPOSITORY.set(top.resolve())
    try:
        yield
    finally:
        _REPOSITORY.reset(token)


def check_links(path: str | Path) -> None:
    """Raises InputError if a path in the repository leads out of it, or into .git."""
    if (top := _REPOSITORY.get()) is None:
        return
    # The repository may itself be reached by a link, as /tmp is on macOS.
    folders = Path(os.path.normpath(Path.cwd() / path)).parents
    if any(_is_same(folder, top) for folder in folders) and not _is_inside(Path(path), top):
        raise InputError(
            f"{path}: leads outside the repository, and is not read for an untrusted change. "
            "Replace the link with the file itself."
        )


def check_setting(path: Path, settings_file: Path, location: object) -> None:
    """Raises InputError if a settings file in the repository names a path outside it."""
    top = _REPOSITORY.get()
    if top is None or not _is_inside(settings_file, top):
        return
    # After a link, `..` means one folder to the system and another to `normpath`.
    if not (_is_inside(path, top) and _is_inside(Path(os.path.normpath(path)), top)):
        raise InputError(
            f"{location}: names a path outside the repository, which is not read for an untrusted "
            "change. Move the files into the repository."
        )


def _is_same(folder: Path, top: Path) -> bool:
    with suppress(OSError, ValueError):
        return folder.samefile(top)
    return False


def _is_inside(path: Path, top: Path) -> bool:
    """Returns whether the path, with links resolved, is under `top` and outside .git."""
    try:
        real = Path(os.path.realpath(path))
    except ValueError:
        return False
    return real.is_relative_to(top) and ".git" not in map(str.lower, real.relative_to(top).parts)
