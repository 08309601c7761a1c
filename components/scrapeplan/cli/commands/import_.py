from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from scrapeplan.cli import options
from scrapeplan.errors import InputError
from scrapeplan.features.importing import importing
from scrapeplan.features.importing.importing import ImportRequest, ImportStep
from scrapeplan.findings.wording import counted
from scrapeplan.inventory import ownership
from scrapeplan.reports import objects as object_reports
from scrapeplan.reports.text import printable

_DELETION_NOTE = (
    "Once the stack has taken a monitor over, deleting its file or running `pulumi destroy` "
    "deletes it from the cluster. To give one back instead, move its file to a source without "
    "`manage: true` and run `pulumi up`. To give all back, remove `manage` and run `pulumi up`."
)


def import_(
    stack: Annotated[
        str,
        typer.Option("--stack", "-s", metavar="STACK", help="The stack that is to manage them."),
    ],
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NS", help="Only this namespace.")
    ] = None,
    selector: Annotated[
        str | None,
        typer.Option(
            "--selector", "-l", metavar="LABELS", help="Only monitors with these labels, as `a=b`."
        ),
    ] = None,
    into: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder, if the stack manages more than one."),
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Also label them as free to take, in the cluster.")
    ] = False,
) -> None:
    """Write the cluster's hand-written monitors into the stack's managed folder."""
    if selector is not None and not selector.strip():
        raise InputError("--selector is empty, which would take every monitor. Give it a value.")
    request, done = ImportRequest(stack, into, namespace, selector or "", yes), Counter[str]()
    for step in importing.run(request, lambda body: object_reports.as_documents([body])):
        done[step.action] += 1
        print(printable(_describe_step(step)), flush=True)
    if not (filed := done["wrote"] + done["kept"]):
        options.say("There is no monitor to import.")
        return
    if yes:
        them = counted(filed, "monitor")
        options.say(f"Commit the files. The next `pulumi up` takes over {them} in place.")
    else:
        options.say("The cluster was not changed. Add --yes to let the stack take these over.")
    options.say(_DELETION_NOTE)


def _describe_step(step: ImportStep) -> str:
    action, about, detail = step
    if action in ("wrote", "kept"):
        return f"{action} {detail} for {about}"
    if action == "labelled":
        return f"labelled {about} with {ownership.OWNER_LABEL}={ownership.UNCLAIMED}"
    return f"warning: {about}: {detail}" if action == "warning" else f"{action} {about}: {detail}"
