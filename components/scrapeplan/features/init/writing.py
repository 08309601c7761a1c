"""Putting a project's files into a folder that may hold others, and overwriting none."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from scrapeplan.errors import InputError, listing

# Most repositories have their own, and the project works with any.
_OPTIONAL = ".gitignore"


def write(folder: Path, files: Mapping[str, str]) -> tuple[list[Path], list[str]]:
    """Writes all the missing files, or none. Returns the new files, and notes for the user."""
    wanted = {folder / path: content for path, content in files.items()}
    missing = [path for path in wanted if not os.path.lexists(path)]
    differing = [
        path for path in wanted if path not in missing and not _has_content(path, wanted[path])
    ]
    if taken := [path for path in differing if path.name != _OPTIONAL]:
        raise InputError(
            f"Nothing was written, since these exist with other content:\n"
            f"{listing(map(str, taken))}\n"
            "Move them away, or run init in an empty folder and copy what you need."
        )
    _create({path: wanted[path] for path in missing})
    notes = [f"Kept {path}. See that it ignores .venv/ and __pycache__/." for path in differing]
    return missing, notes + _subfolder_note(folder.resolve(), files)


def _has_content(path: Path, content: str) -> bool:
    with suppress(OSError):
        return path.is_file() and path.read_bytes() == content.encode()
    return False


def _create(files: Mapping[Path, str]) -> None:
    """Creates all these files or, if any write fails, removes those that it has created."""
    created = []
    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                created.append(path)
                file.write(content.encode())
    except OSError as error:
        for created_path in created:
            created_path.unlink()
        raise InputError(
            f"{error.filename or path}: cannot be written ({error.strerror}), so no file was. "
            "Check the path and its rights."
        ) from error


def _subfolder_note(folder: Path, files: Collection[str]) -> list[str]:
    """Returns a note if the folder is inside a git repository and is not its root."""
    root = next((path for path in (folder, *folder.parents) if (path / ".git").exists()), folder)
    if root == folder:
        return []
    if any(path.startswith(".gitlab") for path in files):
        return [
            f"GitLab reads a pipeline's paths from the root of the repository, which is {root}. "
            f"Move the .gitlab files there, and start jobs with `cd {folder.relative_to(root)}`."
        ]
    return [
        f"GitHub runs workflows only from the root of a repository, which is {root}. Move "
        f".github there, and make {folder.relative_to(root)} the working-directory of its steps."
    ]
