"""The plan of the stack that Pulumi is running, with every reason to stop checked first."""

import json
import os
import signal
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pulumi
from pydantic import ValidationError

from scrapeplan.admission import Admission
from scrapeplan.components import checkpoints, diagnostics
from scrapeplan.errors import InputError, ScrapeplanError, listing
from scrapeplan.inventory import ownership
from scrapeplan.pipeline import analysis, garbage_collection, safety
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.records import Plan, StackState
from scrapeplan.reports import limits
from scrapeplan.settings import Settings
from scrapeplan.sources import reading
from scrapeplan.sources.pulumi import history, stacks, state
from scrapeplan.sources.reading import ReadOptions
from scrapeplan.sources.rendering.session import Session


def plan_stack() -> Plan:
    """Reads the stack's settings, sources, state and cluster, and plans its objects.

    Raises `pulumi.RunError`, which Pulumi prints without a traceback, if the run must stop.
    """
    _end_quietly_on_interrupt()
    try:
        with garbage_collection.gc_paused():
            return _checked_plan()
    except ScrapeplanError as error:
        message = f"{error}\nscrapeplan changed nothing in the cluster."
        raise pulumi.RunError(diagnostics.escaped(message)) from None


def _checked_plan() -> Plan:
    """Reads the running stack's inputs and plans. Raises if the plan is not safe to apply."""
    _refuse_inline_program()
    stack = stacks.read(pulumi.get_stack())
    config = pulumi.runtime.get_config_env()
    stacks.refuse_cluster_choice(config, lambda _: "An ESC environment or a --config-file")
    _refuse_other_config(stack)
    inputs, stack_state = _read_inputs_and_state(stack)
    if seen := os.environ.get(history.WATCHED_AFTER):
        history.require_latest(seen, _full_stack_name(), stack.root)
        inputs = replace(inputs, watched_at=time.time())
    inputs, plan = Admission().ask(inputs, stack_state)
    safety.require_safe(plan)
    for line in limits.not_checked_lines(inputs.refusals.not_checked):
        pulumi.log.info(line)
    _warn_of_leftovers(plan, inputs, stack.name)
    if advice := checkpoints.advice(plan):
        diagnostics.warn(advice)
    return replace(plan, findings=analysis.findings_on_ours(inputs, plan))


def _read_inputs_and_state(stack: stacks.StackFile) -> tuple[Inputs, StackState]:
    """Reads the sources and the cluster while Pulumi exports the stack's state."""
    with ThreadPoolExecutor(1) as meanwhile:
        export = meanwhile.submit(state.read, _full_stack_name(), stack.root)
        # Namespaces that have left the settings are read too: their objects are about to go.
        left = export.result().namespaces if stack.settings.namespaces else ()
        options = ReadOptions(stack.settings, stack.root, with_cluster=True, also_namespaces=left)
        # Pulumi already runs this repository's program, so it may run its commands.
        options = replace(options, session=Session(runs_commands=True), is_only_for_plan=True)
        return reading.read(options), export.result()


def _warn_of_leftovers(plan: Plan, inputs: Inputs, stack: str) -> None:
    """Warns of unwanted objects that this run cannot delete, since Pulumi's state lacks them."""
    headline = "These are no longer wanted, but stay, because the state does not have them:"
    left = safety.leftovers(plan, inputs, plan.state)
    generated = [
        *(str(live.ref) for live in left.objects),
        *(f"{service.ref} (our label)" for service in left.patched),
    ]
    if generated:
        fix = f"Remove them with: scrapeplan prune -s {stack} --yes"
        diagnostics.warn(f"{headline}\n{listing(generated)}\n{fix}")
    unstored = plan.refs("delete") - plan.state.objects
    hand_written = [
        str(live.ref)
        for live in plan.present
        if live.ref in unstored and ownership.is_hand_written(live)
        if inputs.settings.manages(live.ref.namespace)
    ]
    if hand_written:
        fix = "They are hand-written, so `prune` leaves them. Delete them with kubectl."
        diagnostics.warn(f"{headline}\n{listing(hand_written)}\n{fix}")


def _end_quietly_on_interrupt() -> None:
    """Lets SIGINT end the program with no traceback.

    Pulumi interrupts the program when a write fails, and a traceback would bury the reason.
    """
    # Only the main thread may do this, and Pulumi does not interrupt a program in another.
    with suppress(ValueError):
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)


def _full_stack_name() -> str:
    return f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"


def _refuse_inline_program() -> None:
    """Raises InputError inside an inline Automation API program.

    Such a program cannot see its workspace's KUBECONFIG, which the provider would write with.
    """
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    if "pulumi.automation._server" in callers:
        raise InputError(
            "plan_stack() cannot run in an inline Automation API program, which is not told its "
            "workspace's folder, backend or kubeconfig. Put the program in a project's "
            "__main__.py, and use automation.select_stack(NAME, work_dir=THAT_FOLDER)."
        )


def _refuse_other_config(stack: stacks.StackFile) -> None:
    """Raises InputError if Pulumi's config has scrapeplan settings that differ from the file's.

    The commands read only the stack file. If `up` saw more, `prune` would undo its work.
    """
    given = stacks.scrapeplan_config(pulumi.runtime.get_config_env())
    for key, text in given.items():
        if text.startswith(("[", "{")):
            with suppress(ValueError):
                given[key] = json.loads(text)
    with suppress(ValidationError):
        settings = Settings.model_validate(
            {"owner": stack.settings.owner} | _without_empty_values(given)
        )
        if settings == stack.settings:
            return
    raise InputError(
        f"Pulumi's configuration differs from {stack.file}. Keep every scrapeplan setting in "
        "that file, not in Pulumi.yaml, an ESC environment or a --config-file."
    )


def _without_empty_values(config: dict[str, object]) -> dict[str, object]:
    """Leaves out keys with no value, which Pulumi passes as empty strings."""
    return {key: value for key, value in config.items() if value != ""}
