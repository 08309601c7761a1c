"""One round: plan, and have Pulumi write what differs."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from scrapeplan.admission import Admission
from scrapeplan.errors import ScrapeplanError
from scrapeplan.features.watch import changes, pacing
from scrapeplan.features.watch.live_stack import LiveStack
from scrapeplan.features.watch.locks import OwnRuns
from scrapeplan.features.watch.records import LockedError, OutdatedError, Pulumi, Run, Status
from scrapeplan.findings.records import Finding
from scrapeplan.inventory.index import Inventory
from scrapeplan.pipeline import safety
from scrapeplan.plan.records import Plan, PlannedChange
from scrapeplan.sources.pulumi import history, state
from scrapeplan.sources.pulumi.urns import Urn
from scrapeplan.sources.rendering.session import Session

# Seconds for which the API server's answer about a write is believed.
_ANSWERS_LAST = 30.0
_DONE = {"create": "created", "update": "updated", "delete": "deleted"}


class Round(NamedTuple):
    """A plan, the cluster that it was made against, and its changes that still need a run."""

    cluster: Inventory
    plan: Plan
    due: Mapping[Urn, PlannedChange]


class Reconciler:
    """Plans a stack against the live cluster, and runs Pulumi on what differs."""

    def __init__(
        self,
        stack: str,
        pulumi: Pulumi,
        own_runs: OwnRuns,
        say: Callable[[str], None],
        say_finding: Callable[[Finding], None],
    ) -> None:
        self.status = Status(heartbeat=time.monotonic())
        # Called from another thread when the cluster or a source has changed. With None, nothing
        # is watched, and each round lists the cluster.
        self.on_change: Callable[[], None] | None = None
        # What rendering the stack's sources may do.
        self.session = Session()
        self._stack, self._pulumi, self._own_runs = stack, pulumi, own_runs
        self._say, self._say_finding = say, say_finding
        self._followed: LiveStack | None = None
        # Pulumi's state, read only once there is something to write, and the
        # `history.fingerprint` of the last update that it includes.
        self._checkpoint: state.Checkpoint | None = None
        self._mark: str | None = None
        self._admission: tuple[Admission, float] | None = None
        self._applied = pacing.RecentWrites()
        self._findings = frozenset[Finding]()
        self._failures = 0

    @property
    def needs_another_round(self) -> bool:
        """Whether another round is needed soon, even if no event comes."""
        followed = self._followed
        is_stale = followed is None or followed.is_outdated()
        return is_stale or self._applied.awaits_watch_events

    def plan(self) -> Round:
        """Plans against the latest inputs, and returns the due changes. Runs no Pulumi."""
        followed = self._followed
        if followed is None or followed.is_outdated():
            followed = self._read_again()
        inputs, now = followed.inputs(), time.monotonic()
        assert inputs.cluster is not None
        if self._admission is None or now > self._admission[1]:
            self._admission = Admission(followed.connect), now + _ANSWERS_LAST
        stored = self._checkpoint.state if self._checkpoint else None
        plan = self._admission[0].make_plan(inputs, stored)
        due = self._applied.others(changes.due(plan, inputs), inputs.cluster, now)
        self._report(plan, len(due))
        return Round(inputs.cluster, plan, due)

    def apply(self, planned: Round, is_whole: bool = False) -> None:
        """Runs Pulumi, unless its state shows that there is no need. Raises if it must not."""
        assert self._followed is not None
        root = self._followed.stack.root
        updates = history.read(self._stack, root)
        mark = history.fingerprint(updates)
        # A command or a chart may have given the other run something newer than we have.
        is_behind = self._mark not in (None, mark)
        is_stale = is_whole or is_behind or self._followed.has_new_commit()
        followed = self._read_again() if is_stale else self._followed
        if is_behind or self._checkpoint is None:
            self._checkpoint, is_stale = state.checkpoint(self._stack, root), True
        self._mark = mark
        planned = self.plan() if is_stale else planned
        if not (planned.due or is_whole):
            return
        with self._noting_blockers(planned.plan):
            require_newest_commit(followed.ancestry, updates)
            try:
                self._run(self._checked_run(planned, mark), planned, is_whole)
            except LockedError as error:
                if not self._own_runs.owns_every_lock(str(error)):
                    raise
                self._say("Removing the lock that a killed run of this watcher left.")
                self._pulumi.cancel()
                self._checkpoint = state.checkpoint(self._stack, root)
                planned = self.plan()
                self._run(self._checked_run(planned, mark), planned, is_whole)
        self._own_runs.forget_dead()
        # Read the new state now, so that the next change does not wait for it.
        updates = history.read(self._stack, root)
        if updates and updates[0].is_from_watch:
            self._mark = history.fingerprint(updates)
        self._checkpoint = state.checkpoint(self._stack, root)

    def close(self) -> None:
        if self._followed:
            self._followed.close()
        self._followed = None

    def _read_again(self) -> LiveStack:
        """Reads the stack file, sources and cluster anew, and follows those from now on."""
        self.close()
        self._admission = None
        self._followed = LiveStack(self._stack, self._say, self.on_change, self.session)
        return self._followed

    def _checked_run(self, planned: Round, mark: str) -> Run:
        """Returns the run for this plan. Raises if the deletion guard or `clusterUid` stops it."""
        assert self._followed is not None
        safety.require_safe(planned.plan)
        self._followed.connect()
        adds_losses = planned.plan.losses.items() - planned.plan.state.losses.items()
        return Run(self._followed.ancestry[0], mark, bool(adds_losses), on_write=self._print_write)

    def _run(self, run: Run, planned: Round, is_whole: bool) -> None:
        """Runs Pulumi on the due resources, or on the whole stack, and counts the result."""
        checkpoint, (cluster, plan, due) = self._checkpoint, planned
        assert checkpoint is not None
        # Pulumi deletes nothing after a failure, and gives up at the first. So every other try
        # leaves the deletes out and goes on, or one object that fails would starve the rest.
        writing = {urn: write for urn, write in due.items() if write.after is not None}
        if writing and self._failures % 2:
            due, run = writing, replace(run, continues_on_error=True)
        leftovers = {urn for urn, change in due.items() if not change.is_pulumi_step}
        # Only the program reads the namespaces that the stack has left.
        is_whole = is_whole or not all(cluster.lists("Service", urn.ref.namespace) for urn in due)
        targets = None if is_whole else changes.targets(due, checkpoint, plan)
        if targets is None and len(leftovers) == len(due) > 0 and not is_whole:
            # A whole run leaves these alone, so they are taken a part at a time.
            targets = changes.targets(sorted(due)[: changes.MOST_TARGETS], checkpoint, plan)
        if targets is not None and not targets:
            return
        extent = "whole" if targets is None else "targeted"
        try:
            if targets is None:
                self._pulumi.up(run)
            else:
                unasked = targets - due.keys() - changes.registered(plan)
                kept = leftovers | unasked
                self._pulumi.up_only(
                    run,
                    checkpoint,
                    targets,
                    lambda: self._plan_under_lock(run, plan, targets, kept),
                )
        except LockedError:
            raise
        except ScrapeplanError:
            self._checkpoint, self._failures = None, self._failures + 1
            self.status.runs[extent, "failed"] += 1
            raise
        finally:
            self._admission = None
        self._failures = 0
        self.status.runs[extent, "succeeded"] += 1
        written = {urn: write for urn, write in due.items() if urn not in leftovers}
        self._applied.add(written, cluster, time.monotonic())

    def _plan_under_lock(self, run: Run, plan: Plan, targets: set[Urn], kept: set[Urn]) -> Plan:
        """Returns the plan to register, now that Pulumi has started and holds the lock."""
        assert self._followed is not None
        history.require_latest(run.after, self._stack, self._followed.stack.root)
        if to_delete := targets - changes.registered(plan) - kept:
            # In the seconds since it was planned, an object may have become wanted again.
            latest = Admission(self._followed.connect).make_plan(
                self._followed.inputs(), plan.state
            )
            safety.require_safe(latest)
            kept = kept | (to_delete & changes.still_needed(latest, plan))
        return changes.with_deletions_held(plan, kept)

    @contextmanager
    def _noting_blockers(self, plan: Plan) -> Iterator[None]:
        """Records in the status what kept the block from writing, or else that it succeeded."""
        before, status = self.status.blocker, self.status
        try:
            yield
        except OutdatedError:
            status.blocker = "commit"
            raise
        except LockedError:
            status.blocker = "lock"
            raise
        except ScrapeplanError:
            status.blocker = "guard" if plan.stop else None
            status.guard_stops += bool(plan.stop) and before != "guard"
            raise
        status.last_success, status.blocker = time.time(), None

    def _report(self, plan: Plan, pending: int) -> None:
        """Prints the plan's new warnings and errors, and updates the counts in the status."""
        findings = [finding for finding in plan.findings if finding.severity != "info"]
        for finding in findings:
            if finding not in self._findings:
                self._say_finding(finding)
        self._findings = frozenset(findings)
        self.status.pending, self.status.held = pending, len(plan.held_subjects)
        if not pending:
            self.status.last_success, self.status.blocker = time.time(), None

    def _print_write(self, action: str, urn: Urn) -> None:
        if not urn.is_planned:
            self._say(f"{_DONE[action]} {urn.type} {urn.name}")
        elif urn.is_patch:
            self._say(f"{'unlabelled' if action == 'delete' else 'labelled'} {urn.ref}")
        else:
            self._say(f"{_DONE[action]} {urn.ref}")


def require_newest_commit(ours: Sequence[str], updates: Sequence[history.Update]) -> None:
    """Raises OutdatedError unless these updates all applied our commit or its ancestors.

    A watcher must not undo what CI has applied from a newer commit.
    """
    if not ours:
        raise OutdatedError(
            "Nothing is written: these files have no commit, so CI may have applied newer ones. "
            "Run in a git checkout, or put the output of `git rev-list HEAD` in "
            f"{history.ANCESTRY_FILE}."
        )
    for update in updates:
        if update.kind == "destroy":
            raise OutdatedError(
                "Nothing is written: the stack was destroyed. To bring it back, run `pulumi up`."
            )
        if update.kind == "update" and update.commit is None:
            raise OutdatedError(
                "Nothing is written: Pulumi's history has an update with no commit, so it may be "
                "newer than these files. Run `pulumi up` from a git checkout, as CI does."
            )
        if update.kind == "update" and update.commit not in ours:
            raise OutdatedError(
                f"Nothing is written: Pulumi's history has the commit {update.commit!s:.12}, which "
                f"is not {ours[0]:.12} or a known ancestor of it. Give the watcher the newer "
                "files, with their whole git history."
            )
