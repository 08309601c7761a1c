"""What a change does to the targets: the certain effects, and the losses that are in doubt."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from scrapeplan.features.diff.records import Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.inventory import selectors, workloads
from scrapeplan.inventory.resources import Json, Ref, Resource
from scrapeplan.targets import changes, gaps
from scrapeplan.targets.changes import Scraped, TargetChange
from scrapeplan.targets.engine import Outcome
from scrapeplan.targets.kubernetes import stand_ins
from scrapeplan.targets.prometheus.scraping import Target


class Effects(NamedTuple):
    changes: list[TargetChange]
    unknown: list[Unknown]
    # Every target that works after the change, or that may still work.
    remaining: list[Target]


def between(before: Side, after: Side) -> Effects:
    old, new = (Scraped(side.targets, side.analysis.prediction.cluster) for side in (before, after))
    found = [
        *changes.changes(old, new),
        *_pods_left_out(before, after),
        *_unlisted_losses(before, after),
    ]
    effects = Effects([], [], [*after.targets, *after.unlisted])
    doubts: dict[object, str | None] = {}
    for change in found:
        target, doubt = change.target, None
        if change.effect == "lost" and not after.analysis.obstacles.failure(target):
            # One monitor may lose thousands of targets behind one prober.
            if (key := (target.server, target.monitor, target.object)) not in doubts:
                doubts[key] = _doubt(target, before, after)
            doubt = doubts[key]
        if doubt:
            monitor = after.inventory.objects[change.target.monitor]
            reason = f"{monitor.ref} may have lost its targets: {doubt}"
            effects.unknown.append(Unknown(reason, monitor.locate(), monitor.ref))
            effects.remaining.append(change.target)
        else:
            effects.changes.append(change)
    return effects


def _doubt(target: Target, before: Side, after: Side) -> str | None:
    """Returns why a target that is no longer predicted might be scraped all the same."""
    workload = after.inventory.get(target.object)
    is_gone = after.inventory.was_deleted(target.object) or (
        workload and workloads.is_off(workload)
    )
    if is_gone or after.deleted_namespaces(target):
        return None
    outcome = after.outcome(target.monitor, target.server)
    if outcome is None and not (target.server and target.server.namespace):
        # The base has no object for the server that had the target, and the change has some.
        outcomes = after.analysis.prediction.outcomes_of(target.monitor)
        outcome = next((each for each in outcomes if each.status != "not-selected"), None)
        if outcomes and outcome is None:
            return "no server in the input selects it, and the base does not say which did"
    if outcome is None:
        return None
    if workload and not workloads.has_template(workload):
        return f"the pod template of {workload.ref} is not in the input"
    if outcome.gaps and not outcome.pools:
        return outcome.gaps[0]
    reaching = (
        pool for pool in outcome.pools if any(pod.owner == target.object for pod in pool.pods)
    )
    return next((gap for pool in reaching for gap in gaps.of_relabeling(pool)), None)


def _unlisted_losses(before: Side, after: Side) -> Iterator[TargetChange]:
    """Yields a loss for each job that cannot be listed, if none of its targets can remain."""
    running = defaultdict[Ref, list[Target]](list)
    for each in (*after.unlisted, *after.targets) if before.unlisted else ():
        running[each.monitor].append(each)
    # A monitor that was renamed or moved goes on under the same job.
    renamed = {
        each.labels.get("job")
        for monitor, targets in running.items()
        for each in targets
        if not before.analysis.prediction.outcomes_of(monitor) and monitor.namespace
    }
    ran = {(each.server, each.monitor) for each in (*before.unlisted, *before.targets)}
    lost: dict[object, Target] = {}
    for old in before.unlisted:
        is_gone = old.server not in after.inventory.objects
        kept = (
            new
            for new in running[old.monitor]
            # A server that is gone may have been renamed, but not into one that ran the job too.
            if (old.server == new.server or (is_gone and (new.server, new.monitor) not in ran))
            # The base shows which Service the job needs, and that no other fits.
            and (old.service is None or new.service is not None)
        )
        if not (any(kept) or old.labels["job"] in renamed or runs_on(old.monitor, before, after)):
            lost.setdefault((old.server, old.pool, old.service), old)
    return (TargetChange(each, None) for each in lost.values())


def runs_on(monitor: Ref, before: Side, after: Side) -> bool:
    """Returns whether a new monitor runs the very jobs of one that was renamed or moved."""

    def jobs(ref: Ref, side: Side) -> list[object]:
        own = (each for each in side.unlisted if each.monitor == ref)
        return [(each.server, replace(each.job, name="")) for each in own]

    if not after.inventory.was_deleted(monitor) or not (wanted := jobs(monitor, before)):
        return False
    added = {each.monitor for each in after.unlisted if not before.inventory.get(each.monitor)}
    return any(jobs(each, after) == wanted for each in added)


def _pods_left_out(before: Side, after: Side) -> Iterator[TargetChange]:
    """Yields a loss for each StatefulSet that is narrowed to some of its pods.

    One stand-in is predicted for it, and a selector that names that pod would seem to lose nothing.
    """
    old, new = (_of_stateful_sets(side) for side in (before, after))
    for key in sorted(old.keys() & new.keys(), key=str):
        was, now = (side.inventory.objects[key[0]] for side in (before, after))
        selected_now = _selected_pods(now, new[key], after)
        lost = _selected_pods(was, old[key], before) & stand_ins.stateful_pods(now).keys()
        if lost - selected_now:
            yield TargetChange(old[key][0], None)


def _of_stateful_sets(side: Side) -> dict[tuple[Ref, int, str, Ref | None], list[Target]]:
    found = defaultdict[tuple[Ref, int, str, Ref | None], list[Target]](list)
    for each in side.targets:
        if each.object.kind == "StatefulSet" and not each.url and side.inventory.get(each.object):
            found[each.object, each.port, each.path, each.server].append(each)
    return found


def _selected_pods(workload: Resource, targets: Sequence[Target], side: Side) -> set[str]:
    """Returns the names of the pods that the monitors of these targets select."""
    outcomes = filter(None, (side.outcome(each.monitor, each.server) for each in targets))
    wanted = [selector for outcome in outcomes for selector in _pod_selectors(outcome)] or [{}]
    return {
        name
        for name, labels in stand_ins.stateful_pods(workload).items()
        if any(selectors.matches(each, labels) for each in wanted)
    }


def _pod_selectors(outcome: Outcome) -> list[Json]:
    if outcome.monitor.kind.selects == "Pod":
        return [outcome.monitor.selector]
    services = (service for pool in outcome.pools for service in pool.services)
    return [{"matchLabels": e.spec["selector"]} for e in services if e.spec.get("selector")]
