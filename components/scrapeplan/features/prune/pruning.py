"""Finds a stack's leftovers, and removes those that have not changed since."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, NamedTuple

from scrapeplan.errors import RemoteError, listing
from scrapeplan.inventory import ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline import planning, safety
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.pipeline.safety import Leftovers
from scrapeplan.plan import live_objects
from scrapeplan.sources import reading
from scrapeplan.sources.cluster.admission import Admission
from scrapeplan.sources.pulumi import stacks, state
from scrapeplan.sources.reading import ReadOptions
from scrapeplan.sources.rendering.session import Session

if TYPE_CHECKING:
    from scrapeplan.sources.cluster.api import Api


class Removal(NamedTuple):
    action: Literal["delete", "unlabel"]
    ref: Ref


def prune(name: str, is_dry_run: bool, session: Session) -> Iterator[Removal]:
    """Yields each removal once it is done or, in a dry run, without doing it."""
    stack = stacks.read(name)
    if stack.has_environments:
        keys = state.config_keys(name, stack.root)
        stacks.refuse_cluster_choice(keys, lambda _: f"An ESC environment of {stack.file}")
    inputs = reading.read(
        ReadOptions(stack.settings, stack.root, with_cluster=True, session=session)
    )
    assert inputs.cluster is not None
    found = leftovers(inputs, Admission().make_plan)
    if is_dry_run:
        yield from (Removal("delete", each.ref) for each in found.objects)
        yield from (Removal("unlabel", each.ref) for each in found.patched)
    elif found.objects or found.patched:
        yield from _remove(found, inputs.cluster, reading.connect())


def leftovers(inputs: Inputs, make_plan: planning.Planner = planning.make_plan) -> Leftovers:
    """Returns what may go. Raises UnsafeRunError where `pulumi up` would stop too."""
    assert inputs.cluster is not None
    settings = inputs.settings
    implied = live_objects.implied_state(inputs.cluster, inputs.sources, settings)
    # Only Pulumi removes objects from a namespace that the stack has left, so those are not lost.
    within = (
        ref
        for ref in implied.objects
        if settings.manages(ref.namespace) or ref.namespace in settings.release
    )
    plan = make_plan(inputs, replace(implied, objects=frozenset(within)))
    safety.require_safe(plan)
    safety.require_rendered(inputs)
    return safety.leftovers(plan, inputs)


def _remove(found: Leftovers, cluster: Inventory, api: "Api") -> Iterator[Removal]:
    left: list[Ref] = []
    for each in found.objects:
        if api.delete(each.ref, each.metadata):
            yield Removal("delete", each.ref)
        else:
            left.append(each.ref)
    for each in found.patched:
        is_needed = any(e.ref in left for e in live_objects.relying_on_patch(each, cluster))
        if not is_needed and api.withdraw(each.ref, each.metadata, ownership.PATCH_FIELD_MANAGER):
            yield Removal("unlabel", each.ref)
        else:
            left.append(each.ref)
    if left:
        raise RemoteError(
            "These were left, because the cluster has changed since it was read:\n"
            f"{listing(map(str, left))}\nRun prune again."
        )
