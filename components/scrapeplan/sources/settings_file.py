"""Reads `.scrapeplan.yaml` from the root of the working tree or of a base."""

from pydantic import ValidationError

from scrapeplan.errors import InputError
from scrapeplan.inventory.resources import Origin
from scrapeplan.parsing import validation
from scrapeplan.repository_settings import FILE_NAME, RepositorySettings
from scrapeplan.sources import files, trees


def read(tree: trees.Tree | None = None) -> RepositorySettings:
    """Returns a tree's settings, or the defaults if it has no settings file.

    The tree is the working tree unless another is given. Raises InputError for a faulty file.
    """
    tree = tree or trees.working()
    path = tree.find(tree.top / FILE_NAME)
    # A link could lead out of the repository, and an error would then quote that file.
    if path.is_symlink():
        raise InputError(f"{FILE_NAME}: is a link. Put the file itself at the repository's root.")
    documents = files.parsed(files.read_text(str(path)), FILE_NAME) if path.exists() else []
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
