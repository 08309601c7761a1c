from typing import Annotated

import typer

from scrapeplan.cli import options
from scrapeplan.errors import InputError
from scrapeplan.features.prune import pruning
from scrapeplan.sources.rendering.session import Session

_DONE = {"delete": "deleted", "unlabel": "unlabelled"}


def prune(
    stack: Annotated[
        str,
        typer.Option("--stack", "-s", metavar="STACK", help="The stack whose leftovers to remove."),
    ],
    yes: Annotated[
        bool, typer.Option("--yes", help="Remove them. Without this, only list them.")
    ] = False,
    paths: Annotated[list[str] | None, typer.Option("--filename", "-f", hidden=True)] = None,
    permissions: options.Permissions = None,
) -> None:
    """Remove objects that carry the stack's owner label but are no longer wanted."""
    if paths:
        raise InputError(
            "prune does not take -f: whatever those files left out would be deleted. "
            "It uses the stack's own sources."
        )
    is_clean, session = True, Session() if permissions is None else permissions.session
    for action, ref in pruning.prune(stack, not yes, session):
        is_clean = False
        print(_DONE[action] if yes else f"would {action}", ref, flush=True)
    if is_clean:
        options.say("There is nothing to prune.")
    elif not yes:
        options.say("Nothing was changed. Add --yes to remove these.")
