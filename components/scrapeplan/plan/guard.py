"""The deletion guard: a run that would lose many monitors at once is more likely an accident."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from scrapeplan.errors import UnsafeRunError, listing
from scrapeplan.intents import links
from scrapeplan.inventory import kinds, ownership, selection
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.plan import live_objects, reconciling
from scrapeplan.plan.records import Plan
from scrapeplan.settings import DeletionGuard

# A subject counts as one monitor. The Services that we keep for a hand-written one stand in for it.
_BySubject = dict[tuple[str, str], list[Resource]]


def deleted(plan: Plan, deletable: Collection[Ref], cluster: Inventory) -> list[str]:
    """The monitors that go if those of `deletable` that are not in the plan are deleted."""
    planned = _by_subject(plan.objects)
    return [
        f"{_monitor(objects).ref} (deleted)"
        for key, objects in _by_subject(plan.present).items()
        if key not in planned
        and any(each.ref in deletable for each in objects)
        and not reconciling.is_going(key[0], cluster)
    ]


def detached(plan: Plan, patched: Collection[Ref], cluster: Inventory) -> list[str]:
    """The hand-written monitors that lose a Service, if it is unlabelled as the plan says."""
    planned = {patch.service: patch.labels for patch in plan.patches}
    return sorted(
        {
            f"{monitor.ref} (detached from its Services)"
            for service in filter(None, map(cluster.get, patched))
            if links.LABEL not in planned.get(service.ref, ())
            and not reconciling.is_going(service.ref.namespace, cluster)
            for monitor in live_objects.relying_on_patch(service, cluster)
            if not ownership.owner_of(monitor)
        }
    )


def hidden(plan: Plan, cluster: Inventory) -> list[str]:
    """The monitors that a server selects now, and would not once the plan is applied."""
    planned = _by_subject(plan.objects)
    taken_over = (live for each in plan.objects if (live := cluster.get(each.ref)))
    return [
        loss
        for key, objects in _by_subject((*plan.present, *taken_over)).items()
        if key in planned and (loss := min(_hidden(objects, planned[key], cluster), default=None))
    ]


def _hidden(now: list[Resource], planned: list[Resource], cluster: Inventory) -> Iterator[str]:
    """An external subject may have several monitors, and servers select each kind apart."""
    successors = {each.ref: each for each in planned}
    for before in (each for each in now if each.ref.kind in kinds.MONITORS):
        after = successors.get(before.ref) or _monitor(planned)
        if server := _loses_sight(before, after, cluster):
            yield f"{before.ref} (hidden from {server})"


def enforce(lost: list[str], plan: Plan, guard: DeletionGuard) -> None:
    total = max(len(_by_subject(plan.present)), len(lost))
    if len(lost) <= guard.max_count or 100 * len(lost) <= guard.max_percent * total:
        return
    # The words in it keep `pulumi config set` from reading the digest as a number.
    exact = hashlib.sha256("\n".join(sorted(lost)).encode()).hexdigest()[:12]
    digest = f"lose-{len(lost)}-{exact}"
    if guard.accept != digest:
        raise UnsafeRunError(
            f"Stopped by the deletion guard: this run would lose {len(lost)} of {total} monitors.\n"
            f"{listing(sorted(lost))}\n"
            "If the sources are right and this is what you want, accept exactly this set:\n"
            f"  pulumi config set --path scrapeplan:deletionGuard.accept {digest}"
        )


def _by_subject(objects: Iterable[Resource]) -> _BySubject:
    grouped = defaultdict[tuple[str, str], list[Resource]](list)
    for each in objects:
        grouped[each.ref.namespace, ownership.marked_subject(each) or each.ref.name].append(each)
    return dict(grouped)


def _monitor(objects: list[Resource]) -> Resource:
    return min(objects, key=lambda each: (each.ref.kind not in kinds.MONITORS, each.ref))


def _loses_sight(before: Resource, after: Resource, cluster: Inventory) -> str | None:
    if cluster.forbidden.intersection(kinds.SERVERS):
        # With the servers out of sight, any label that goes may be the one they select on.
        lost = dict(before.labels.items() - after.labels.items()).keys() - {ownership.OWNER_LABEL}
        return f"any server that selects on {min(lost)}" if lost else None
    servers = selection.servers_selecting(before, cluster)
    return next((str(e.ref) for e in servers if not selection.selects(e, after, cluster)), None)
