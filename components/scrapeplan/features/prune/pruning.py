"""Finds a stack's leftovers, and removes them while it holds the stack's lock."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from scrapeplan.admission import Admission
from scrapeplan.errors import RemoteError, UnsafeRunError, listing
from scrapeplan.inventory import ownership, stack_objects
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline import planning, safety
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.pipeline.safety import Leftovers
from scrapeplan.plan.reconcile import live_objects
from scrapeplan.plan.records import Plan, StackState
from scrapeplan.sources import reading
from scrapeplan.sources.pulumi import history, stacks, state
from scrapeplan.sources.reading import ReadOptions
from scrapeplan.sources.rendering.session import Session

if TYPE_CHECKING:
    from scrapeplan.sources.cluster.api import Api

# Calls a function while it holds the lock of the stack whose project is in the given folder.
Lock = Callable[[Path, Callable[[], None]], None]


class Removal(NamedTuple):
    action: Literal["delete", "unlabel"]
    ref: Ref


def prune(
    name: str, session: Session, report: Callable[[Removal], None], lock: Lock | None
) -> None:
    """Removes the stack's leftovers, and reports each. With no `lock`, it only reports them."""
    stack = stacks.read(name)
    if stack.has_environments:
        keys = state.config_keys(name, stack.root)
        stacks.refuse_cluster_choice(keys, lambda _: f"An ESC environment of {stack.file}")
    # Read the commits before the files, so that the files are never older than the commit.
    commits = history.commits_of(stack.root)
    inputs = reading.read(
        ReadOptions(
            stack.settings, stack.root, with_cluster=True, is_only_for_plan=True, session=session
        )
    )
    plan = plan_without_state(inputs, Admission().make_plan)
    # Pulumi is asked only if the cluster has something that these files do not want.
    has_candidates = bool(plan.refs("delete"))
    updates = history.read(name, stack.root) if has_candidates else []
    _require_newest(commits, updates)
    left = leftovers(plan, inputs, state.read(name, stack.root) if has_candidates else plan.state)

    def remove() -> None:
        assert inputs.cluster is not None
        if history.fingerprint(history.read(name, stack.root)) != history.fingerprint(updates):
            raise UnsafeRunError("Nothing is removed: another run has just ended. Run prune again.")
        _remove(left, inputs.cluster, reading.connect(), report)

    if lock is None:
        for live in left.objects:
            report(Removal("delete", live.ref))
        for service in left.patched:
            report(Removal("unlabel", service.ref))
    elif left.objects or left.patched:
        lock(stack.root, remove)


def plan_without_state(inputs: Inputs, make_plan: planning.Planner = planning.make_plan) -> Plan:
    """Plans as if Pulumi's state had every object of ours, so the guard counts leftovers too."""
    assert inputs.cluster is not None
    settings = inputs.settings
    implied = live_objects.implied_state(inputs.cluster, inputs.sources, settings)
    # Only Pulumi removes objects from a namespace that the stack has left, so those are not lost.
    within = (
        ref
        for ref in implied.objects
        if settings.manages(ref.namespace) or ref.namespace in settings.release
    )
    return make_plan(inputs, replace(implied, objects=frozenset(within)))


def leftovers(plan: Plan, inputs: Inputs, stack_state: StackState) -> Leftovers:
    """Returns what may be removed. Raises UnsafeRunError where `pulumi up` would stop too."""
    safety.require_safe(plan)
    safety.require_rendered(inputs)
    return safety.leftovers(plan, inputs, stack_state)


def _require_newest(commits: list[str], updates: list[history.Update]) -> None:
    """Raises UnsafeRunError if the stack was updated from a commit that is not in `commits`."""
    for update in updates:
        if update.kind == "update" and update.commit and update.commit not in commits:
            raise UnsafeRunError(
                f"Nothing is removed: the stack was last updated from the commit "
                f"{update.commit:.12}, which these files do not include. Run prune in a checkout "
                "of that commit or a later one, with its whole history."
            )


def _remove(
    left: Leftovers, cluster: Inventory, api: "Api", report: Callable[[Removal], None]
) -> None:
    """Removes each leftover that is unchanged since it was read. Raises if any has changed."""
    changed: list[Ref] = []
    for live in left.objects:
        if api.delete(live.ref, live.metadata):
            report(Removal("delete", live.ref))
        else:
            changed.append(live.ref)
    for service in left.patched:
        monitors = stack_objects.monitors_using_patch(service, cluster)
        is_needed = any(monitor.ref in changed for monitor in monitors)
        manager = ownership.PATCH_FIELD_MANAGER
        if not is_needed and api.withdraw(service.ref, service.metadata, manager):
            report(Removal("unlabel", service.ref))
        else:
            changed.append(service.ref)
    if changed:
        raise RemoteError(
            "These were left, because the cluster has changed since it was read:\n"
            f"{listing(map(str, changed))}\nRun prune again."
        )
