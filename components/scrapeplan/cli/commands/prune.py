from typing import Annotated

import typer

from scrapeplan.cli import options
from scrapeplan.errors import InputError, RemoteError, listing
from scrapeplan.inventory import ownership
from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline import planning
from scrapeplan.plan import live_objects, pruning
from scrapeplan.sources import reading
from scrapeplan.sources.pulumi import stacks


def prune(
    stack: Annotated[
        str,
        typer.Option("--stack", "-s", metavar="STACK", help="The stack whose leftovers to remove."),
    ],
    yes: Annotated[
        bool, typer.Option("--yes", help="Remove them. Without this, only list them.")
    ] = False,
    paths: Annotated[list[str] | None, typer.Option("--filename", "-f", hidden=True)] = None,
) -> None:
    """Remove objects that carry the stack's owner label but are no longer wanted."""
    from scrapeplan.sources.cluster.api import Api  # Slow to import, and `--help` does not need it.

    if paths:
        raise InputError(
            "prune does not take -f: whatever those files left out would be deleted. "
            "It uses the stack's own sources."
        )
    found = stacks.read(stack)
    read = reading.read(found.settings, found.root, with_cluster=True)
    assert read.cluster is not None
    leftovers = pruning.leftovers(planning.make_plan(read), read.cluster, found.settings)
    if not leftovers.objects and not leftovers.patched:
        options.say("There is nothing to prune.")
        return
    api = Api() if yes else None
    left: list[Ref] = []
    for each in leftovers.objects:
        if api and not api.delete(each.ref, each.metadata):
            left.append(each.ref)
        else:
            print("deleted" if api else "would delete", each.ref, flush=True)
    for each in leftovers.patched:
        is_needed = any(e.ref in left for e in live_objects.relying_on_patch(each, read.cluster))
        if api and (
            is_needed or not api.withdraw(each.ref, each.metadata, ownership.PATCH_FIELD_MANAGER)
        ):
            left.append(each.ref)
        else:
            print("unlabelled" if api else "would unlabel", each.ref, flush=True)
    if left:
        raise RemoteError(
            "These were left, because the cluster has changed since it was read:\n"
            f"{listing(map(str, left))}\nRun prune again."
        )
    if not yes:
        options.say("Nothing was changed. Add --yes to remove these.")
