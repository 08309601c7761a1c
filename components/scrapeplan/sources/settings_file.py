"""Reads `.scrapeplan.yaml` from the root of the working tree or of a base."""

import os
from pathlib import Path

from pydantic import ValidationError

from scrapeplan.errors import InputError
from scrapeplan.inventory.resources import Origin
from scrapeplan.parsing import validation
from scrapeplan.repository_settings import FILE_NAME, RepositorySettings
from scrapeplan.sources import files, git, trees


def read() -> RepositorySettings:
    """Returns the working tree's settings, or the defaults if it has no settings file."""
    return in_folder(trees.working().top)


def in_base(base: str) -> RepositorySettings:
    """Returns the settings of a `--base`. A faulty file counts as none, so that it can be fixed."""
    try:
        if Path(base).exists():
            top = os.path.relpath(trees.working().top)
            return in_folder(Path(base, top)) if Path(base).is_dir() else read()
        commit, _ = trees.fork_point(base)
        return _parsed(files.decoded(git.file_at(commit, FILE_NAME), "replace"))
    except InputError:
        return RepositorySettings.model_construct()


def in_folder(folder: Path) -> RepositorySettings:
    """Returns the settings of the repository whose root is this folder."""
    path = folder / FILE_NAME
    # A link could lead out of the repository, and an error would then quote that file.
    if path.is_symlink():
        raise InputError(f"{FILE_NAME}: is a link. Put the file itself at the repository's root.")
    return _parsed(files.read_text(str(path)) if path.exists() else "")


def _parsed(text: str) -> RepositorySettings:
    """Validates the text of a settings file. Raises InputError with the line of each fault."""
    documents = files.parsed(text, FILE_NAME)
    if not documents:
        return RepositorySettings.model_construct()
    if len(documents) > 1 or not isinstance(documents[0].data, dict):
        line = documents[-1].first_line
        raise InputError(f"{FILE_NAME}:{line}: must be one YAML mapping. Correct it.")
    try:
        return RepositorySettings.model_validate(documents[0].data)
    except ValidationError as error:
        origin = Origin(FILE_NAME, documents[0].line_of)
        problems = (
            f"{origin.locate(*fault.path)}: {fault.message}. {fault.fix}"
            for fault in validation.faults(error)
        )
        raise InputError("\n".join(problems)) from error
