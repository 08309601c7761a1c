from typing import Annotated

import typer

from scrapeplan.cli import options
from scrapeplan.features.note import posting
from scrapeplan.sources import files


def note(
    paths: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Reports from --markdown-file.")
    ],
) -> None:
    """Post reports as one note on this GitLab pipeline's merge request, or update that note."""
    is_new = posting.post(posting.body([files.read_text(path) for path in paths]))
    options.say("Posted the note." if is_new else "Updated the note.")
