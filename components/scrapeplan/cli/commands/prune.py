from collections.abc import Callable
from pathlib import Path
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
    removals: list[pruning.Removal] = []

    def report(removal: pruning.Removal) -> None:
        removals.append(removal)
        print(_DONE[removal.action] if yes else f"would {removal.action}", removal.ref, flush=True)

    def lock(root: Path, work: Callable[[], None]) -> None:
        # Slow to import, and most runs have nothing to remove.
        from scrapeplan.components.runs import PulumiRunner
        from scrapeplan.features.watch.locks import OwnRuns

        PulumiRunner(stack, root, OwnRuns(root, stack)).while_locked(work)

    session = Session() if permissions is None else permissions.session
    pruning.prune(stack, session, report, lock if yes else None)
    if not removals:
        options.say("There is nothing to prune.")
    elif not yes:
        options.say("Nothing was changed. Add --yes to remove these.")
