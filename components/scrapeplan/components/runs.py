"""The runs of `pulumi up` that `watch` and `prune` make, through the Automation API.

Pulumi deletes whatever a program does not register, unless the run has `--target`. So the only
program that registers a part of a plan is the one inside `up_only`. It lives in this process, no
project's `__main__.py` can reach it, and it takes its part from the very set that is targeted.
"""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pulumi
from pulumi import automation
from pulumi.automation import errors, events

from scrapeplan.components import workspace
from scrapeplan.components.stack_monitors import StackMonitors
from scrapeplan.errors import RemoteError, ScrapeplanError
from scrapeplan.features.watch.changes import urn_of
from scrapeplan.features.watch.locks import OwnRuns
from scrapeplan.features.watch.records import LockedError, Run
from scrapeplan.plan.records import Plan
from scrapeplan.sources.pulumi import history, urns
from scrapeplan.sources.pulumi.state import Checkpoint
from scrapeplan.sources.pulumi.urns import Urn

# Seconds before a run is interrupted: in any case, and once the watcher has been told to end.
TIMEOUT = 3600.0
GRACE = 20.0
# Seconds between that interrupt, on which Pulumi saves its state and unlocks, and a kill.
_LAST_CHANCE = 60.0
# A `--target` that matches nothing. Pulumi refuses a literal URN that its state lacks.
_NO_RESOURCE = "urn:pulumi*:none::none::none:none:none::none"


class PulumiRunner:
    """Runs Pulumi on one stack, for `watch` and `prune`."""

    def __init__(self, stack: str, root: Path, own: OwnRuns, policy_packs: Sequence[Path] = ()):
        self._name, self._root, self._own = stack, root.resolve(), own
        self._packs = [str(pack.resolve()) for pack in policy_packs]
        self._end_by = float("inf")

    def interrupt_after_grace(self) -> None:
        """Gives the present run a little longer, and then interrupts it."""
        self._end_by = min(self._end_by, time.monotonic() + GRACE)

    def up(self, run: Run) -> None:
        """Runs `pulumi up` on the whole stack, with the project's own program."""
        self._apply(run, {history.WATCHED_AFTER: run.after})

    def up_only(
        self, run: Run, checkpoint: Checkpoint, targets: Collection[Urn], plan: Callable[[], Plan]
    ) -> None:
        """Runs `pulumi up --target` on these objects. `plan` is called once the lock is held."""
        part, component = frozenset(targets), checkpoint.component
        # The SDK reads an empty list of targets as everything, and a targeted parent or provider
        # takes its children along.
        if not part or component is None or not all(_is_single_object(urn) for urn in part):
            raise ValueError("A targeted run needs a stack that has run, and some of its objects.")
        stopped: list[ScrapeplanError] = []

        def program() -> None:
            try:
                whole = plan()
                if checkpoint.has_outputs:
                    self._export_outputs_again()
            except ScrapeplanError as error:
                stopped.append(error)
                raise pulumi.RunError("scrapeplan stopped the run.") from None
            StackMonitors(urns.parse(component).name, _narrowed(whole, part))

        try:
            self._apply(
                run,
                {},
                program=program,
                target=[urns.target_pattern(component, urn) for urn in sorted(part)],
                continue_on_error=run.continues_on_error,
            )
        except RemoteError:
            if stopped:
                raise stopped[0] from None
            raise

    def while_locked(self, work: Callable[[], None]) -> None:
        """Calls `work` while it holds the stack's lock. Raises LockedError if another run has it.

        Pulumi has no command that only locks, so this is an update that targets no resource.
        """
        stopped: list[ScrapeplanError] = []

        def program() -> None:
            self._export_outputs_again()
            try:
                work()
            except ScrapeplanError as error:
                stopped.append(error)

        self._up(history.PRUNE_MESSAGE, {}, lambda *_: None, program=program, target=[_NO_RESOURCE])
        if stopped:
            raise stopped[0]

    def cancel(self) -> None:
        """Runs `pulumi cancel`, which removes every lock of the stack."""
        try:
            self._stack({}).cancel()
        except automation.CommandError as error:
            raise RemoteError(f"`pulumi cancel` failed: {workspace.failure((), error)}") from error

    def _export_outputs_again(self) -> None:
        """Keeps the stack's outputs, which even a targeted run replaces."""
        try:
            outputs = self._stack({}).workspace.stack_outputs(self._name)
        except automation.CommandError as error:
            reason = workspace.failure((), error)
            raise RemoteError(f"The stack's outputs cannot be read: {reason}") from error
        for name, output in outputs.items():
            pulumi.export(
                name, pulumi.Output.secret(output.value) if output.secret else output.value
            )

    def _apply(self, run: Run, env: Mapping[str, str], **options: Any) -> None:
        """Runs `pulumi up` with the run's commit in its message, and checkpoints if needed."""
        saving = {"PULUMI_SKIP_CHECKPOINTS": "false"} if run.needs_checkpoints else {}
        self._up(history.message(run.commit), {**env, **saving}, run.on_write, **options)

    def _up(
        self,
        message: str,
        env: Mapping[str, str],
        on_write: Callable[[str, Urn], None],
        **options: Any,
    ) -> None:
        """Runs `pulumi up --refresh`, and calls `on_write` for each resource that it writes."""
        diagnostics: list[events.EngineEvent] = []

        def on_event(event: events.EngineEvent) -> None:
            if event.diagnostic_event:
                diagnostics.append(event)
            elif event.res_outputs_event:
                step = event.res_outputs_event.metadata
                action, urn = workspace.ACTIONS.get(step.op.value), urns.parse(step.urn)
                if action and not urn.is_scaffolding:
                    on_write(action, urn)

        try:
            self._stack(env).up(
                message=message,
                refresh=True,
                color="never",
                show_secrets=False,
                suppress_outputs=True,
                policy_packs=self._packs or None,
                on_event=on_event,
                **options,
            )
        except automation.ConcurrentUpdateError as error:
            raise LockedError(workspace.failure((), error).removeprefix("error: ")) from error
        except automation.CommandError as error:
            raise RemoteError(
                f"`pulumi up` failed: {workspace.failure(diagnostics, error)}"
            ) from error
        except OSError as error:
            raise RemoteError(f"`pulumi up` cannot be run: {error}") from error

    def _stack(self, env: Mapping[str, str]) -> automation.Stack:
        """Returns the Automation API's handle on the stack, with these environment variables."""
        place = workspace.Workspace(str(self._root), env_vars=env, pulumi_command=self._command)
        return _Stack.select(self._name, place)

    @cached_property
    def _command(self) -> "_Command":
        try:
            return _Command(self._own, lambda: self._end_by)
        except (automation.InvalidVersionError, OSError, subprocess.SubprocessError) as error:
            raise RemoteError(f"`pulumi` cannot be run: {error}") from error


class _Stack(automation.Stack):
    def outputs(self) -> automation.OutputMap:
        """Returns no outputs. `up` asks for them, which would load the whole state twice more."""
        return {}


class _Command(automation.PulumiCommand):
    """Starts Pulumi so that we know its process, which the SDK's own way does not tell."""

    def __init__(self, own: OwnRuns, end_by: Callable[[], float]) -> None:
        super().__init__()
        self._own, self._end_by = own, end_by

    def run(
        self, args: list[str], cwd: str, additional_env: Mapping[str, str], *_: Any, **__: Any
    ) -> automation.CommandResult:
        """Runs the Pulumi CLI in a process group of its own, and records its process id."""
        # A last check before Pulumi starts, whatever the SDK has made of our arguments.
        if any(argument.startswith("--client") for argument in args) and "--target" not in args:
            raise ValueError("Without --target, this run would delete all that it leaves out.")
        # Files, because a pipe would kill Pulumi, with its lock held, if we died first.
        with (
            self._own.recording() as record,
            tempfile.TemporaryFile("w+", errors="replace") as stdout,
            tempfile.TemporaryFile("w+", errors="replace") as stderr,
        ):
            process = subprocess.Popen(
                [self.command, "--non-interactive", *args],
                cwd=cwd,
                env={**os.environ, **additional_env, "PULUMI_AUTOMATION_API": "true"},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[record.descriptor],
                # Ctrl-C is for the watcher, which decides when to pass it on.
                process_group=0,
            )
            record.started(process.pid)
            code = self._wait(process)
            if code >= 0:
                record.ended()
            stdout.seek(0)
            stderr.seek(0)
            killed = f"it was ended by signal {-code}" if code < 0 else ""
            result = automation.CommandResult(stdout.read(), stderr.read() + killed, code)
        if code:
            raise errors.create_command_error(result)
        return result

    def _wait(self, process: "subprocess.Popen[bytes]") -> int:
        """Returns the process's exit code. At the deadline it is interrupted, and later killed."""
        timeout_at = time.monotonic() + TIMEOUT
        while time.monotonic() < min(timeout_at, self._end_by()):
            with suppress(subprocess.TimeoutExpired):
                return process.wait(0.5)
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            return process.wait(_LAST_CHANCE)
        process.kill()
        return process.wait()


def _is_single_object(urn: Urn) -> bool:
    """Returns whether the URN names exactly one planned object or patch, with no wildcard."""
    return urn.is_planned and urn == urns.planned(urn.ref, urn.is_patch) and "*" not in urn.name


def _narrowed(plan: Plan, part: Collection[Urn]) -> Plan:
    """Returns the plan that registers the targeted part alone.

    The other entries stay in the list with nothing to register, since the component's outputs
    name the owners of all our objects.
    """
    changes = (
        change if urn_of(change) in part else replace(change, planned=None)
        for change in plan.changes
    )
    return replace(plan, changes=tuple(changes), findings=())
