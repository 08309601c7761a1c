"""What a change does to the targets: the certain effects, and the losses that are in doubt."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from scrapeplan.features.diff.records import Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.inventory.kubernetes import selectors, workloads
from scrapeplan.inventory.resources import Json, Ref, Resource
from scrapeplan.targets import changes, gaps
from scrapeplan.targets.changes import ScrapedSide, TargetChange
from scrapeplan.targets.engine import MonitorOutcome
from scrapeplan.targets.kubernetes import custom_resources, synthetic_pods
from scrapeplan.targets.prometheus.scraping import Target


class Effects(NamedTuple):
    changes: list[TargetChange]
    unknown: list[Unknown]
    # Every target that works after the change, or that may still work.
    remaining: list[Target]


def between(before: Side, after: Side) -> Effects:
    """Compares the working targets of both sides. A loss in doubt becomes an unknown."""
    old, new = (
        ScrapedSide(side.targets, side.analysis.prediction.cluster) for side in (before, after)
    )
    target_changes = [
        *changes.changes(old, new),
        *_narrowed_stateful_sets(before, after),
        *_unlisted_losses(before, after),
    ]
    effects = Effects([], [], [*after.targets, *after.unlisted])
    doubts: dict[object, str | None] = {}
    for change in target_changes:
        target, doubt = change.target, None
        if change.effect == "lost" and not after.analysis.obstacles.failure(target):
            # One monitor may lose thousands of targets behind one prober.
            if (key := (target.server, target.monitor, target.object)) not in doubts:
                doubts[key] = _why_maybe_scraped(target, before, after)
            doubt = doubts[key]
        if doubt:
            monitor = after.inventory.objects[change.target.monitor]
            reason = f"{monitor.ref} may have lost its targets: {doubt}"
            effects.unknown.append(Unknown(reason, monitor.locate(), monitor.ref))
            effects.remaining.append(change.target)
        else:
            effects.changes.append(change)
    return effects


def _why_maybe_scraped(target: Target, before: Side, after: Side) -> str | None:
    """Returns why a target that is no longer predicted might be scraped all the same."""
    workload = after.inventory.get(target.object)
    is_gone = after.inventory.was_deleted(target.object) or (
        workload and workloads.is_scaled_to_zero(workload)
    )
    if is_gone or after.deleted_namespaces(target):
        return None
    outcome = after.outcome(target.monitor, target.server)
    if outcome is None and not (target.server and target.server.namespace):
        # The base has no object for the server that had the target, and the change has some.
        outcomes = after.analysis.prediction.outcomes_of(target.monitor)
        outcome = next((other for other in outcomes if other.status != "not-selected"), None)
        if outcomes and outcome is None:
            return "no server in the input selects it, and the base does not say which did"
    if outcome is None:
        return None
    if workload and not workloads.has_template(workload):
        return f"the pod template of {workload.ref} is not in the input"
    if outcome.gaps and (not outcome.pools or _may_keep_operated_pods(target, before, after)):
        return outcome.gaps[0]
    reaching = (
        pool for pool in outcome.pools if any(pod.owner == target.object for pod in pool.pods)
    )
    return next((gap for pool in reaching for gap in gaps.of_relabeling(pool)), None)


def _may_keep_operated_pods(target: Target, before: Side, after: Side) -> bool:
    """Returns whether a custom resource stays, and the table cannot tell that its target goes."""
    operated = before.analysis.prediction.cluster.operated_by_ref.get(target.object)
    outcome = after.outcome(target.monitor, target.server)
    remaining = (custom.ref for custom in after.inventory.custom)
    if operated is None or outcome is None or operated.ref not in remaining:
        return False
    cluster, selector = after.analysis.prediction.cluster, outcome.monitor.selector
    if (current := cluster.operated_by_ref.get(operated.ref)) is None:
        return True
    services = (service for pool in outcome.pools for service in pool.services)
    wanted = [(outcome.monitor.kind.selects or "Pod", selector)]
    wanted += [("Pod", {"matchLabels": service.spec.get("selector", {})}) for service in services]
    return any(
        gap for pool in outcome.pools for gap in gaps.of_operated_pods(pool, selector)
    ) or any(
        custom_resources.may_have_more(current, kind, custom_resources.terms_of(labels), cluster)
        for kind, labels in wanted
    )


def _unlisted_losses(before: Side, after: Side) -> Iterator[TargetChange]:
    """Yields a loss for each job whose targets cannot be listed, if none of them can remain."""
    if not before.unlisted:
        return
    new_targets = defaultdict[Ref, list[Target]](list)
    for target in (*after.unlisted, *after.targets):
        new_targets[target.monitor].append(target)
    # A monitor that was renamed or moved keeps its job label.
    jobs_of_new_monitors = {
        target.labels.get("job")
        for monitor, targets in new_targets.items()
        for target in targets
        if not before.analysis.prediction.outcomes_of(monitor) and monitor.namespace
    }
    old_pairs = {(target.server, target.monitor) for target in (*before.unlisted, *before.targets)}

    def continues(old: Target, new: Target) -> bool:
        # A server that is gone may have been renamed, but not into one that ran the job too.
        is_same_server = old.server == new.server or (
            old.server not in after.inventory.objects and (new.server, new.monitor) not in old_pairs
        )
        # The base shows which Service the job needs, and that no other fits.
        return is_same_server and (old.service is None or new.service is not None)

    lost: dict[object, Target] = {}
    for old in before.unlisted:
        if not (
            any(continues(old, new) for new in new_targets[old.monitor])
            or old.labels["job"] in jobs_of_new_monitors
            or was_renamed(old.monitor, before, after)
        ):
            lost.setdefault((old.server, old.pool, old.service), old)
    yield from (TargetChange(target, None) for target in lost.values())


def was_renamed(monitor: Ref, before: Side, after: Side) -> bool:
    """Returns whether a deleted monitor was only renamed or moved: a new one has the same jobs."""

    def jobs(ref: Ref, side: Side) -> list[object]:
        own = (target for target in side.unlisted if target.monitor == ref)
        return [(target.server, replace(target.job, name="")) for target in own]

    if not after.inventory.was_deleted(monitor) or not (wanted := jobs(monitor, before)):
        return False
    added = {
        target.monitor for target in after.unlisted if not before.inventory.get(target.monitor)
    }
    return any(jobs(added_monitor, after) == wanted for added_monitor in added)


def _narrowed_stateful_sets(before: Side, after: Side) -> Iterator[TargetChange]:
    """Yields a loss for each StatefulSet of which fewer pods are selected than before.

    One stand-in pod is predicted, so a selector that names that pod would seem to lose nothing.
    """
    old, new = (_stateful_set_targets(side) for side in (before, after))
    for key in sorted(old.keys() & new.keys(), key=str):
        old_workload, new_workload = (side.inventory.objects[key[0]] for side in (before, after))
        still_selected = _selected_pods(new_workload, new[key], after)
        selected_before = (
            _selected_pods(old_workload, old[key], before)
            & synthetic_pods.stateful_pods(new_workload).keys()
        )
        if selected_before - still_selected:
            yield TargetChange(old[key][0], None)


def _stateful_set_targets(side: Side) -> dict[tuple[Ref, int, str, Ref | None], list[Target]]:
    """Returns the targets of StatefulSets, by workload, port, path and server."""
    grouped = defaultdict[tuple[Ref, int, str, Ref | None], list[Target]](list)
    for target in side.targets:
        if (
            target.object.kind == "StatefulSet"
            and not target.url
            and side.inventory.get(target.object)
        ):
            grouped[target.object, target.port, target.path, target.server].append(target)
    return grouped


def _selected_pods(workload: Resource, targets: Sequence[Target], side: Side) -> set[str]:
    """Returns the names of the pods that the monitors of these targets select."""
    outcomes = filter(None, (side.outcome(target.monitor, target.server) for target in targets))
    wanted = [selector for outcome in outcomes for selector in _pod_selectors(outcome)] or [{}]
    return {
        name
        for name, labels in synthetic_pods.stateful_pods(workload).items()
        if any(selectors.matches(selector, labels) for selector in wanted)
    }


def _pod_selectors(outcome: MonitorOutcome) -> list[Json]:
    """Returns the label selectors by which a monitor, or its Services, pick pods."""
    if outcome.monitor.kind.selects == "Pod":
        return [outcome.monitor.selector]
    services = (service for pool in outcome.pools for service in pool.services)
    return [
        {"matchLabels": service.spec["selector"]}
        for service in services
        if service.spec.get("selector")
    ]
