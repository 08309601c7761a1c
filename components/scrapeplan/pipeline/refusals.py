"""What the API server would refuse costs only its subject, which is held."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings import catalog
from scrapeplan.findings.records import Finding
from scrapeplan.inventory import kinds, ownership, selectors, sharing, stack_objects
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Location, Ref
from scrapeplan.plan import changes, coverage
from scrapeplan.plan.drafts import Draft
from scrapeplan.plan.records import Plan, PlannedChange

_FIX = "Change the request, or ask the cluster's administrators about that policy, quota or CRD."

# A subject, an object that is written for it, and where that was asked for.
_Concern = tuple[Ref, Ref, Location]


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


def held(
    wanted: Sequence[Draft], plan: Plan, refusals: Refusals, cluster: Inventory
) -> list[Draft]:
    """Returns the drafts with the refused subjects held. `plan` was made with none held."""
    by_subject = {each.subject: each for each in wanted}

    def hold(subject: Ref, finding: Finding) -> None:
        by_subject[subject] = coverage.held_despite_coverage(by_subject.get(subject), finding)

    reasons = refusals.reasons
    concerned = [each for each in _concerned(wanted, plan, cluster) if each[1] in reasons]
    for write in plan.changes:
        if write.ref in reasons and write.live and sharing.is_shared(write.live):
            members = [each for each in concerned if each[1] == write.ref]
            concerned = [each for each in concerned if each[1] != write.ref]
            concerned += _concerned_by_shared(write, members, plan, cluster)
    for subject, ref, location in concerned:
        hold(subject, _finding(subject, ref, reasons[ref], location))
    for finding in list(_over_quota(list(by_subject.values()), plan, refusals.quotas, cluster)):
        hold(finding.object, finding)
    return list(by_subject.values())


def _concerned(wanted: Sequence[Draft], plan: Plan, cluster: Inventory) -> Iterator[_Concern]:
    """Yields each subject with each object that is written for it, and where that was asked."""
    asked = set[Ref]()
    for draft in wanted:
        places = {each.ref: each.locate() for each in draft.objects}
        places |= {patch.service: Location() for patch in draft.patches}
        asked |= places.keys()
        yield from ((draft.subject, ref, place) for ref, place in places.items())
    for (namespace, mark), objects in sharing.by_subject(plan.present).items():
        if (subject := ownership.subject_from_mark(namespace, mark)).name:
            yield from ((subject, e.ref, Location()) for e in objects if e.ref not in asked)
    for service in (each for each in plan.patched if each.ref not in asked):
        for monitor in stack_objects.monitors_using_patch(service, cluster):
            subject = service.ref if ownership.is_generated(monitor) else monitor.ref
            yield subject, service.ref, Location()


def _concerned_by_shared(
    write: PlannedChange, members: Sequence[_Concern], plan: Plan, cluster: Inventory
) -> list[_Concern]:
    """Returns whom a write to an existing shared monitor is for, or else the group itself.

    A new selector is for the Services that it lets go or takes back, not for those that stay.
    """
    ref, found = write.ref, list(members)
    if write.before and write.after:
        now, then = (each["spec"].get("selector", {}) for each in (write.before, write.after))
        rest = write.after | {"spec": write.after["spec"] | {"selector": now}}
        found = found if changes.bodies_differ(write.before, rest) else []
        found += [
            (
                ownership.subject_from_mark(ref.namespace, ownership.marked_subject(each)),
                ref,
                each.locate(),
            )
            for each in plan.objects
            if each.ref.kind == "Service" and each.ref.namespace == ref.namespace
            if selectors.matches(now, each.labels) != selectors.matches(then, each.labels)
        ]
    once_each = list({each[0]: each for each in found}.values())
    return once_each or [(ref._replace(kind=sharing.GROUP), ref, Location())]


def _over_quota(
    wanted: Sequence[Draft], plan: Plan, quotas: frozenset[Quota], cluster: Inventory
) -> Iterator[Finding]:
    """Yields a finding for each subject that no longer fits. It gets all its objects or none.

    What the plan deletes makes no room, because Pulumi deletes last.
    """
    limits = defaultdict[tuple[str, str], list[Quota]](list)
    for quota in sorted(quotas):
        limits[quota.namespace, quota.resource].append(quota)
    uncounted = {each.ref for each in plan.objects if not cluster.get(each.ref)}
    taken = Counter[Quota]()
    # A subject that has objects goes first: it may be waiting for their successors.
    served = sharing.by_subject(plan.present)

    def rank(draft: Draft) -> tuple[bool, Ref]:
        key = ownership.key_of(draft.subject)
        return key not in served, draft.subject

    for draft in sorted(wanted, key=rank):
        new = [each for each in draft.objects if each.ref in uncounted]
        uses = [
            (quota, each)
            for each in new
            for resource in quota_resources(each.ref.kind)
            for quota in limits[each.ref.namespace, resource]
        ]
        needs = Counter(quota for quota, _ in uses)
        for quota, each in uses:
            if (used := quota.used + taken[quota]) + needs[quota] > quota.hard:
                reason = (
                    f"exceeded quota: {quota.name}, requested: {quota.resource}={needs[quota]}, "
                    f"used: {quota.resource}={used}, limited: {quota.resource}={quota.hard}"
                )
                yield _finding(draft.subject, each.ref, reason, each.locate())
                break
        else:
            taken += needs
            uncounted -= {each.ref for each in new}


def _finding(subject: Ref, ref: Ref, reason: str, location: Location) -> Finding:
    message = f"the API server would refuse the write to {ref}: {reason}"
    return catalog.REFUSED.finding(subject, message, _FIX, location)
