"""Holds the subjects whose writes the API server would refuse, so that the rest is applied."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings import catalog
from scrapeplan.findings.records import Finding
from scrapeplan.inventory import kinds, ownership, sharing, stack_objects
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.resources import Location, Ref
from scrapeplan.plan.desired import skip_covered
from scrapeplan.plan.desired.drafts import Draft
from scrapeplan.plan.reconcile import changes
from scrapeplan.plan.records import Plan, PlannedChange

_FIX = "Change the request, or ask the cluster's administrators about that policy, quota or CRD."


class _Write(NamedTuple):
    """An object that is written for a subject."""

    subject: Ref
    ref: Ref
    # Where the object was asked for.
    location: Location


class Quota(NamedTuple):
    """One limit of a ResourceQuota."""

    namespace: str
    name: str
    # As the quota spells it, such as `count/services`.
    resource: str
    hard: int
    used: int


@dataclass(frozen=True, slots=True)
class Refusals:
    """What a cluster has answered about the writes of a plan."""

    # The server's reason, for each object or patched Service that it would not let us write.
    reasons: Mapping[Ref, str] = field(default_factory=dict)
    quotas: frozenset[Quota] = frozenset()
    # What the credentials did not let us ask.
    not_checked: tuple[NotChecked, ...] = ()


def quota_resources(kind: str) -> tuple[str, ...]:
    """Returns the names under which a ResourceQuota counts the objects of a kind."""
    known = kinds.KINDS[kind]
    counted = f"count/{known.plural}.{kinds.group_of(known.api_version)}".removesuffix(".")
    return (counted, known.plural) if kind == "Service" else (counted,)


def hold_refused(
    wanted: Sequence[Draft], plan: Plan, refusals: Refusals, cluster: Inventory
) -> list[Draft]:
    """Returns the drafts with the refused subjects held. `plan` was made with none held."""
    by_subject = {draft.subject: draft for draft in wanted}

    def hold(finding: Finding) -> None:
        subject = finding.object
        by_subject[subject] = skip_covered.held_despite_coverage(by_subject.get(subject), finding)

    reasons = refusals.reasons
    refused = [write for write in _writes(wanted, plan, cluster) if write.ref in reasons]
    for change in plan.changes:
        if change.ref in reasons and change.live and sharing.is_shared(change.live):
            members = [write for write in refused if write.ref == change.ref]
            refused = [write for write in refused if write.ref != change.ref]
            refused += _writes_to_shared_monitor(change, members, plan)
    for subject, ref, location in refused:
        hold(_refused_finding(subject, ref, reasons[ref], location))
    for finding in list(_over_quota(list(by_subject.values()), plan, refusals.quotas, cluster)):
        hold(finding)
    return list(by_subject.values())


def _writes(wanted: Sequence[Draft], plan: Plan, cluster: Inventory) -> Iterator[_Write]:
    """Yields every object and patched Service that the plan may write, with its subject."""
    requested = set[Ref]()
    for draft in wanted:
        locations = {planned.ref: planned.locate() for planned in draft.objects}
        locations |= {patch.service: Location() for patch in draft.patches}
        requested |= locations.keys()
        for ref, location in locations.items():
            yield _Write(draft.subject, ref, location)
    for (namespace, mark), objects in sharing.by_subject(plan.present).items():
        subject = ownership.subject_from_mark(namespace, mark)
        for live in objects:
            if subject.name and live.ref not in requested:
                yield _Write(subject, live.ref, Location())
    for service in plan.patched:
        if service.ref in requested:
            continue
        for monitor in stack_objects.monitors_using_patch(service, cluster):
            subject = service.ref if ownership.is_generated(monitor) else monitor.ref
            yield _Write(subject, service.ref, Location())


def _writes_to_shared_monitor(
    change: PlannedChange, members: Sequence[_Write], plan: Plan
) -> list[_Write]:
    """Returns the subjects that need a change to an existing shared monitor, or else its group.

    A new selector is needed by the Services that it drops or adds, and not by those that stay.
    """
    ref, writes = change.ref, list(members)
    if change.before and change.after:
        old_selector = change.before["spec"].get("selector", {})
        new_selector = change.after["spec"].get("selector", {})
        other_fields = change.after | {"spec": change.after["spec"] | {"selector": old_selector}}
        if not changes.bodies_differ(change.before, other_fields):
            writes = []
        for planned in plan.objects:
            if planned.ref.kind != "Service" or planned.ref.namespace != ref.namespace:
                continue
            was_selected = selectors.matches(old_selector, planned.labels)
            if was_selected != selectors.matches(new_selector, planned.labels):
                mark = ownership.marked_subject(planned)
                subject = ownership.subject_from_mark(ref.namespace, mark)
                writes.append(_Write(subject, ref, planned.locate()))
    by_subject = {write.subject: write for write in writes}
    return list(by_subject.values()) or [_Write(ref._replace(kind=sharing.GROUP), ref, Location())]


def _over_quota(
    wanted: Sequence[Draft], plan: Plan, quotas: frozenset[Quota], cluster: Inventory
) -> Iterator[Finding]:
    """Yields a finding for each subject whose new objects, taken together, exceed a quota.

    What the plan deletes makes no room, because Pulumi deletes last.
    """
    limits = defaultdict[tuple[str, str], list[Quota]](list)
    for quota in sorted(quotas):
        limits[quota.namespace, quota.resource].append(quota)
    uncounted = {planned.ref for planned in plan.objects if not cluster.get(planned.ref)}
    taken = Counter[Quota]()
    # A subject that has objects goes first: it may be waiting for their successors.
    served = sharing.by_subject(plan.present)

    def rank(draft: Draft) -> tuple[bool, Ref]:
        key = ownership.key_of(draft.subject)
        return key not in served, draft.subject

    for draft in sorted(wanted, key=rank):
        new = [planned for planned in draft.objects if planned.ref in uncounted]
        uses = [
            (quota, planned)
            for planned in new
            for resource in quota_resources(planned.ref.kind)
            for quota in limits[planned.ref.namespace, resource]
        ]
        needs = Counter(quota for quota, _ in uses)
        for quota, planned in uses:
            used = quota.used + taken[quota]
            if used + needs[quota] > quota.hard:
                reason = (
                    f"exceeded quota: {quota.name}, requested: {quota.resource}={needs[quota]}, "
                    f"used: {quota.resource}={used}, limited: {quota.resource}={quota.hard}"
                )
                yield _refused_finding(draft.subject, planned.ref, reason, planned.locate())
                break
        else:
            taken += needs
            uncounted -= {planned.ref for planned in new}


def _refused_finding(subject: Ref, ref: Ref, reason: str, location: Location) -> Finding:
    message = f"the API server would refuse the write to {ref}: {reason}"
    return catalog.REFUSED.finding(subject, message, _FIX, location)
