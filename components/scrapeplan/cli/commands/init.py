import shlex
from pathlib import Path
from typing import Annotated

import typer

from scrapeplan.cli import options
from scrapeplan.errors import InputError
from scrapeplan.features.init import project, requirements, survey, writing
from scrapeplan.inventory import kinds
from scrapeplan.reports.text import printable

_NEXT = """
Next:
  cd {folder}
  python3 -m venv .venv && .venv/bin/pip install -r requirements.txt
  pulumi login              # or a bucket's URL, or --local
{stacks}
  pulumi up -s {first} --policy-pack policies

For CI, apply rbac.yaml to each cluster and create the GitHub environments.
scrapeplan's docs/ci.md lists what each needs."""


def init(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The root of your repository.")],
    stacks: Annotated[
        list[str] | None,
        typer.Option(
            "--stack",
            "-s",
            metavar="STACK",
            help="Repeatable, in the order of applying.  [default: dev, staging, prod]",
        ),
    ] = None,
    cluster: Annotated[
        bool,
        typer.Option(
            "--cluster",
            help="Pin the first stack to the cluster of the current kubeconfig context, and "
            "find the labels that its Prometheus selects on.",
        ),
    ] = False,
) -> None:
    """Write a Pulumi project with policies, workflows and RBAC. Overwrites nothing."""
    if not folder:
        raise InputError("DIR is empty. Give a folder, or . for this one.")
    stacks = stacks or ["dev", "staging", "prod"]
    project.check_stack_names(stacks)
    found = _survey() if cluster else None
    pins = requirements.pinned()
    files = project.files(project.project_name(Path(folder)), stacks, pins, found)
    written, notes = writing.write(Path(folder), files)
    for path in written:
        print("wrote", printable(str(path)))
    if not written:
        options.say("Every file is there already.")
    if found:
        notes += [f"The stack {stacks[0]} is pinned to the cluster {found.uid}.", *found.notes]
    for note in filter(None, [*notes, requirements.caveat(pins[0])]):
        options.say(printable(f"Note: {note}"))
    creations = "\n".join(f"  pulumi stack init {stack}" for stack in stacks)
    where = printable(shlex.quote(folder))
    options.say(_NEXT.format(folder=where, stacks=creations, first=stacks[0]))


def _survey() -> survey.Survey:
    from scrapeplan.sources.cluster import (
        api,
        listing,  # Slow to import, and only --cluster needs them.
    )

    server = api.Api()
    return survey.of(listing.read(server, None, kinds.SERVERS), listing.uid(server))
