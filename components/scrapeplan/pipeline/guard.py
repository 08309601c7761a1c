"""The deletion guard: losing many monitors at once is likely an accident.

Losses that come from the stack's files or settings stop the run. Losses that come from edits in the
cluster are held for their namespace, because one team's edits must not stop another team's run.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from scrapeplan.errors import listing
from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import some
from scrapeplan.intents import links, subjects
from scrapeplan.inventory import kinds, ownership, scrapers, sharing, stack_objects
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operator import selection
from scrapeplan.inventory.resources import Labels, Ref, Resource, dig
from scrapeplan.inventory.sharing import SubjectKey
from scrapeplan.parsing import durations
from scrapeplan.pipeline import finalizers
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.desired import skip_covered
from scrapeplan.plan.reconcile import reconciling
from scrapeplan.plan.records import Plan, PlannedChange
from scrapeplan.settings import DeletionGuard, Settings

GUARDED = Check("plan/guarded", "error")

_DELETED = " (deleted)"
_PROBED = " probed"
# In the state's record of recent losses, the prefix of a loss that a cluster edit caused.
_BY_CLUSTER_EDIT = "in the cluster: "
_ACCEPT = "pulumi config set --path scrapeplan:deletionGuard.accept"


@dataclass(frozen=True, slots=True)
class MonitorLoss:
    """A monitor that the plan deletes, hides from a Prometheus or detaches from its Services."""

    # Such as `servicemonitor/shop/web-metrics-752b78 (deleted)`.
    text: str
    subject: Ref
    # The changes that cause the loss.
    changes: tuple[PlannedChange, ...]
    # Whether an edit in the subject's namespace causes it, and not the stack's files or settings.
    is_cluster_edit: bool


def guard_deletions(plan: Plan, inputs: Inputs) -> Plan:
    """Returns the plan with the guard's verdict: its `stop`, its holds and its `losses`.

    Each subject counts as one monitor, shared or not. A watcher's run also counts the losses of
    the runs before it, or many small ones would slip past. With no cluster or no stack, nothing
    is written, so nothing is guarded.
    """
    cluster, limits = inputs.cluster, inputs.settings.deletion_guard
    if cluster is None or inputs.settings.owner is None:
        return replace(plan, losses=plan.state.losses)
    finder = LossFinder(plan, inputs, cluster)
    lost = finder.losses()
    monitor_count = finder.monitor_count() if lost else 0
    every_group = _judged_together(lost, max(monitor_count, len(lost)), limits)
    groups = [group for group in every_group if _digest_of(group) != limits.accept]
    is_accepted = sum(map(len, groups)) < len(lost)
    # Accepting a loss starts the window anew.
    remembered = {} if is_accepted else _earlier_losses(plan, inputs)
    going_ahead = list[MonitorLoss]()
    if groups:
        earlier = remembered.keys() - map(_state_key, lost)
        total = monitor_count + sum(text.endswith(_DELETED) for text in earlier)
        total = max(total, len(lost) + len(earlier))
        from_files = [loss for group in groups for loss in group if not loss.is_cluster_edit]
        from_cluster = [group for group in groups if group[0].is_cluster_edit]
        stop = _reason_to_stop(from_files, earlier, total, limits)
        other_losses = len(earlier) + (0 if stop else len(from_files))
        held, findings = _losses_to_hold(from_cluster, other_losses, total, limits)
        plan = replace(_with_held(plan, held, findings, cluster, inputs.settings), stop=stop)
        held_texts = {loss.text for loss in held}
        going_ahead = [loss for group in groups for loss in group if loss.text not in held_texts]
    if inputs.watched_at is None:
        return replace(plan, losses=plan.state.losses)
    new = dict.fromkeys(map(_state_key, going_ahead), inputs.watched_at)
    return replace(plan, losses=remembered | new)


def _judged_together(
    losses: Sequence[MonitorLoss], total: int, limits: DeletionGuard
) -> list[list[MonitorLoss]]:
    """Returns the groups of losses that are stopped, held or accepted as a whole.

    The losses from files and settings are one group, and so is each namespace that exceeds the
    limits alone. The other namespaces form one group. If they were let through a few at a time,
    repeated runs would delete all of their monitors.
    """
    by_namespace = defaultdict[str, list[MonitorLoss]](list)
    for loss in losses:
        if loss.is_cluster_edit:
            by_namespace[loss.subject.namespace].append(loss)
    from_files = [loss for loss in losses if not loss.is_cluster_edit]
    large, scattered = list[list[MonitorLoss]](), list[MonitorLoss]()
    for group in by_namespace.values():
        if is_within_limits(len(group), total, limits):
            scattered += group
        else:
            large.append(group)
    return [group for group in (from_files, *large, scattered) if group]


def _reason_to_stop(
    from_files: Sequence[MonitorLoss], earlier: Iterable[str], total: int, limits: DeletionGuard
) -> str | None:
    """Returns the error message if the files and settings lose too many monitors, or None."""
    before = sum(not text.startswith(_BY_CLUSTER_EDIT) for text in earlier)
    if not from_files or is_within_limits(len(from_files) + before, total, limits):
        return None
    also = f", after {before} that were lost in the last {limits.window}" if before else ""
    return (
        f"Stopped by the deletion guard: this run would lose {len(from_files)} of {total} monitors"
        f"{also}.\n{listing(loss.text for loss in from_files)}\n"
        "If the sources are right and this is what you want, accept exactly this set:\n"
        f"  {_ACCEPT} {_digest_of(from_files)}"
    )


def _losses_to_hold(
    groups: Iterable[list[MonitorLoss]], other_losses: int, total: int, limits: DeletionGuard
) -> tuple[list[MonitorLoss], list[Finding]]:
    """Returns the losses to hold, with a finding for each of their namespaces.

    The largest group is held first, then the next, until the rest is within the limits.
    """
    remaining = sorted(groups, key=len)
    count = other_losses + sum(map(len, remaining))
    held, findings = list[MonitorLoss](), list[Finding]()
    while remaining and not is_within_limits(count, total, limits):
        group = remaining.pop()
        held += group
        fix = f"Restore the requests, or accept exactly this set: {_ACCEPT} {_digest_of(group)}"
        for namespace in sorted({loss.subject.namespace for loss in group}):
            texts = [loss.text for loss in group if loss.subject.namespace == namespace]
            is_few = is_within_limits(len(texts), total, limits)
            also = f", on top of {count - len(texts)} other losses" if is_few else ""
            message = (
                f"held by the deletion guard: this namespace would lose {len(texts)} of the "
                f"stack's {total} monitors{also}: {some(texts)}"
            )
            findings.append(GUARDED.finding(Ref("Namespace", "", namespace), message, fix))
        count -= len(group)
    return held, findings


def _with_held(
    plan: Plan,
    held: list[MonitorLoss],
    findings: list[Finding],
    cluster: Inventory,
    settings: Settings,
) -> Plan:
    """Returns the plan with the changes behind these losses held, and the findings added."""
    if not held:
        return plan
    changes = (change for loss in held for change in loss.changes)
    return replace(
        reconciling.with_held(plan, changes, "deletion guard", cluster, settings),
        findings=(*plan.findings, *findings),
        held_subjects=plan.held_subjects | {loss.subject for loss in held},
    )


def is_within_limits(count: int, total: int, limits: DeletionGuard) -> bool:
    """Returns whether the guard lets `count` of `total` monitors go without being asked."""
    return count <= limits.max_count or 100 * count <= limits.max_percent * total


def acceptance_digest(lost: Mapping[str, Iterable[str]]) -> str:
    """Returns the value of `deletionGuard.accept` that accepts exactly these losses.

    `lost` has the versions of the objects concerned, by the text of the loss.
    """
    lines = (" ".join([text, *sorted(lost[text])]) for text in sorted(lost))
    exact = hashlib.sha256("\n".join(lines).encode()).hexdigest()[:12]
    # The prefix keeps `pulumi config set` from reading the value as a number.
    return f"lose-{len(lost)}-{exact}"


def by_monitor(objects: Iterable[Resource]) -> dict[SubjectKey, list[Resource]]:
    """Groups our objects by subject. A subject's Probe is a group of its own."""
    resources = list(objects)
    probes = sharing.by_subject(resource for resource in resources if resource.ref.kind == "Probe")
    others = sharing.by_subject(resource for resource in resources if resource.ref.kind != "Probe")
    return others | {(ns, mark + _PROBED): probe for (ns, mark), probe in probes.items()}


def monitors_among(objects: Iterable[Resource]) -> list[Resource]:
    return [resource for resource in objects if resource.ref.kind in kinds.MONITORS]


class LossFinder:
    """Finds the monitors that a plan loses, and the cause of each loss."""

    def __init__(self, plan: Plan, inputs: Inputs, cluster: Inventory) -> None:
        self._plan, self._cluster = plan, cluster
        self._sources, self._settings = inputs.sources, inputs.settings
        self._present, self._planned = by_monitor(plan.present), by_monitor(plan.objects)
        self._changes = {change.ref: change for change in plan.changes if not change.is_patch}
        self._is_cluster_a_source = any(source.cluster for source in self._settings.sources)

    def losses(self) -> list[MonitorLoss]:
        return sorted(
            [*self._deleted(), *self._hidden(), *self._detached()], key=lambda loss: loss.text
        )

    def monitor_count(self) -> int:
        """Returns how many monitors the stack has, leaving out those whose subject is gone."""
        return sum(
            any(self._is_in_reach(live.ref) for live in objects)
            and (key in self._planned or not self._is_gone(_subject_of(key)))
            for key, objects in self._present.items()
        )

    def _is_in_reach(self, ref: Ref) -> bool:
        """Returns whether the stack can delete the object: its state or its namespaces have it."""
        return ref in self._plan.state.objects or self._settings.manages(ref.namespace)

    def _is_deleted(self, ref: Ref) -> bool:
        """Returns whether Pulumi will delete the object in this run."""
        change = self._changes.get(ref)
        if change is None or finalizers.is_blocked_deletion(change):
            return False
        return change.action == "delete" and change.is_in_state

    def _deleted(self) -> Iterator[MonitorLoss]:
        """Yields the subjects that still exist, and that the plan leaves without a monitor."""
        for key, objects in self._present.items():
            after, subject = self._planned.get(key, []), _subject_of(key)
            if after and (monitors_among(after) or not monitors_among(objects)):
                continue
            deletions = tuple(
                self._changes[live.ref] for live in objects if self._is_deleted(live.ref)
            )
            if not deletions or stack_objects.is_terminating(subject.namespace, self._cluster):
                continue
            if not self._is_gone(subject):
                monitor = _main_object(objects)
                is_cluster_edit = self._is_withdrawn_in_cluster(subject, monitor)
                yield MonitorLoss(
                    _display_name(monitor, key) + _DELETED, subject, deletions, is_cluster_edit
                )

    def _hidden(self) -> Iterator[MonitorLoss]:
        """Yields the monitors that a server selects now, and would not once the plan is applied."""
        existing = (change.live for change in self._changes.values() if change.live)
        for key, objects in by_monitor(existing).items():
            planned = {
                monitor.ref: monitor for monitor in monitors_among(self._planned.get(key, []))
            }
            if not planned:
                continue
            # An external subject may have several monitors, and servers select each kind apart.
            for monitor in monitors_among(objects):
                successor = planned.get(monitor.ref) or planned[min(planned)]
                if loss := self._hidden_loss(key, monitor, successor):
                    yield loss
                    break

    def _hidden_loss(
        self, key: SubjectKey, monitor: Resource, successor: Resource
    ) -> MonitorLoss | None:
        """Returns a loss if a server that selects the monitor would not select its successor."""
        change = self._changes[monitor.ref]
        if not change.differs or not (server := _server_losing(monitor, successor, self._cluster)):
            return None
        # If all the labels that we wrote stay, the server selects on one that was added by hand.
        written = dig(change.before or {}, "metadata", "labels")
        is_cluster_edit = change.is_ours and not _dropped_labels(written, successor.labels)
        text = f"{_display_name(monitor, key)} (hidden from {server})"
        return MonitorLoss(text, _subject_of(key), (change,), is_cluster_edit)

    def _detached(self) -> Iterator[MonitorLoss]:
        """Yields the hand-written monitors that lose a Service when its label is taken away."""
        by_ref = defaultdict[Ref, list[PlannedChange]](list)
        for change in self._plan.changes:
            if not (change.is_patch and change.is_in_state and change.live):
                continue
            keeps_label = change.planned is not None and links.LABEL in change.planned.labels
            if keeps_label or stack_objects.is_terminating(change.ref.namespace, self._cluster):
                continue
            for monitor in stack_objects.monitors_using_patch(change.live, self._cluster):
                # A managed monitor that is deleted has been counted.
                if not ownership.is_generated(monitor) and not self._is_deleted(monitor.ref):
                    by_ref[monitor.ref].append(change)
        for ref, unlabellings in by_ref.items():
            is_cluster_edit = (
                self._is_read_from_cluster(ref)
                and "rancher" in self._settings.conventions
                and not self._changes.get(ref)
            )
            text = f"{ref} (detached from its Services)"
            yield MonitorLoss(text, ref, tuple(unlabellings), is_cluster_edit)

    def _is_gone(self, subject: Ref) -> bool:
        """Returns whether complete lists show the subject to be gone, as a finished Job is."""
        # The controller of some pods may be of a kind that a plan does not read, such as KEDA's
        # ScaledJob. It goes with its pods.
        is_read = subject.kind in kinds.KINDS and subject.kind not in kinds.ONLY_FOR_REPORTS
        proof = (subject.kind,) if is_read else kinds.BUILT_IN_WORKLOADS
        return (
            bool(subject.name)
            and all(self._cluster.lists(kind, subject.namespace) for kind in proof)
            and not (is_read and (self._cluster.get(subject) or self._sources.get(subject)))
            and ownership.key_of(subject) not in self._subjects_in_sight
        )

    def _is_withdrawn_in_cluster(self, subject: Ref, monitor: Resource) -> bool:
        """Returns whether a monitor is no longer wanted because of an edit in the cluster.

        Such an edit removes the scrape annotation, or adds a hand-written monitor for the pods.
        """
        settings = self._settings
        if ownership.is_hand_written(monitor) or subject.kind == "Monitor":
            return False
        if monitor.ref.kind == "Probe":
            reads_probes = settings.prober is not None and "prometheus.io" in settings.conventions
            return reads_probes and self._is_read_from_cluster(subject)
        if ownership.key_of(subject) in self._covered:
            return self._is_cluster_a_source
        # A convention that the stack has just switched off looks like a team's move to one that
        # was off already. Both count as the team's edit, so that neither stops the run.
        return self._is_read_from_cluster(subject)

    def _is_read_from_cluster(self, ref: Ref) -> bool:
        """Returns whether the stack takes this object from the cluster, and from no file."""
        in_sources = self._sources.get(ref)
        is_in_a_file = in_sources is not None and in_sources.origin is not None
        is_managed = self._settings.manages(ref.namespace)
        return self._is_cluster_a_source and is_managed and not is_in_a_file

    @cached_property
    def _subjects_in_sight(self) -> set[SubjectKey]:
        """The subjects that the cluster or the sources still have."""
        inventories = [self._cluster]
        if self._sources is not self._cluster:
            inventories.append(self._sources)
        return {
            ownership.key_of(subject.ref)
            for inventory in inventories
            for subject in subjects.subjects_in(inventory)
        }

    @cached_property
    def _covered(self) -> set[SubjectKey]:
        """The subjects that a hand-written monitor already scrapes."""
        findings = self._plan.findings
        return {
            ownership.key_of(note.object)
            for note in findings
            if note.check == skip_covered.COVERED.id
        }


def _server_losing(monitor: Resource, successor: Resource, cluster: Inventory) -> str | None:
    """Names a server that selects the monitor, and would not select its successor."""
    if cluster.forbidden.intersection(kinds.SERVERS):
        # The role may not list Prometheus objects, so any dropped label may be in their selectors.
        dropped = _dropped_labels(monitor.labels, successor.labels)
        return f"any server that selects on {min(dropped)}" if dropped else None
    for server in (*selection.servers_selecting(monitor, cluster), *scrapers.servers_in(cluster)):
        selects_now = selection.selects(server, monitor, cluster)
        if selects_now and not selection.selects(server, successor, cluster):
            return str(server.ref)
    return None


def _dropped_labels(before: Labels, after: Labels) -> set[str]:
    """Returns the labels that are removed or changed, other than the owner label."""
    return {name for name, _ in before.items() - after.items()} - {ownership.OWNER_LABEL}


def _earlier_losses(plan: Plan, inputs: Inputs) -> dict[str, float]:
    """Returns a watcher's losses within the window, less the monitors that have come back."""
    if inputs.watched_at is None or not plan.state.losses:
        return {}
    window = (durations.milliseconds(inputs.settings.deletion_guard.window) or 0) / 1000
    back = {
        _display_name(_main_object(objects), key) + _DELETED
        for key, objects in by_monitor(plan.present).items()
    }
    return {
        text: when
        for text, when in plan.state.losses.items()
        if inputs.watched_at - when < window and text.removeprefix(_BY_CLUSTER_EDIT) not in back
    }


def _state_key(loss: MonitorLoss) -> str:
    """Returns the key under which the state remembers a watcher's loss."""
    return _BY_CLUSTER_EDIT + loss.text if loss.is_cluster_edit else loss.text


def _digest_of(losses: Collection[MonitorLoss]) -> str:
    """Returns the value of `deletionGuard.accept` that accepts this group of losses."""
    return acceptance_digest({loss.text: map(_version_of, loss.changes) for loss in losses})


def _version_of(change: PlannedChange) -> str:
    """Returns the live object's UID and version, so that an acceptance works only once.

    The object never has this text again after the change is made.
    """
    assert change.live is not None
    uid = change.live.metadata.get("uid", "")
    if change.action == "delete" and not change.is_patch:
        return str(uid)
    return f"{uid}@{change.live.metadata.get('resourceVersion', '')}"


def _subject_of(key: SubjectKey) -> Ref:
    """Returns the subject behind a key of `by_monitor`."""
    namespace, mark = key
    return ownership.subject_from_mark(namespace, mark.removesuffix(_PROBED))


def _display_name(monitor: Resource, key: SubjectKey) -> str:
    """Returns the monitor's name for messages. A shared monitor is named with the subject."""
    return f"{monitor.ref} for {key[1]}" if sharing.is_shared(monitor) else str(monitor.ref)


def _main_object(objects: list[Resource]) -> Resource:
    """Returns a subject's first monitor or, if it has none, its first object."""
    return min(monitors_among(objects) or objects, key=lambda resource: resource.ref)
