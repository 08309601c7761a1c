"""Compares the drafts with the cluster, and gives each object its action."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from scrapeplan.findings.records import Check, Finding, in_order
from scrapeplan.inventory import ownership, stack_objects
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Location, Ref, Resource, dig
from scrapeplan.plan.desired import drafts
from scrapeplan.plan.desired.drafts import Draft, LabelPatch
from scrapeplan.plan.reconcile import changes, handover, patches
from scrapeplan.plan.records import Plan, PlannedChange, Reason, StackState
from scrapeplan.settings import Settings

DEFERRED = Check("plan/deferred", "warning")
HELD = Check("plan/held", "warning")
NAME_TAKEN = Check("plan/name-taken", "error")
NO_CRD = Check("plan/no-crd", "error")
OWNED_ELSEWHERE = Check("plan/owned-elsewhere", "error")


@dataclass(frozen=True, slots=True)
class Deployed:
    """What a stack has in the cluster and in Pulumi's state when a run starts."""

    cluster: Inventory
    state: StackState
    ours: Sequence[Resource]
    # Other people's Services that carry a label patch of this stack.
    patched: Sequence[Resource]


def reconcile(
    wanted: Sequence[Draft], given_back: Collection[Ref], deployed: Deployed, settings: Settings
) -> Plan:
    """Returns the plan that takes the cluster to the drafts.

    `given_back` are the managed monitors that stay in the cluster and stop being ours.
    """
    cluster, owner = deployed.cluster, settings.owner or ownership.UNCLAIMED
    our_refs = {live.ref for live in deployed.ours}
    wanted = [check_writable(draft, our_refs, cluster, settings) for draft in wanted]
    objects, holds, findings = _objects_of(wanted, deployed.ours, owner)
    arranged = handover.arrange(objects, holds, our_refs, cluster, settings)
    holds |= dict.fromkeys(arranged.kept, "shared monitor still in use")
    label_patches, patch_findings = patches.merge_by_service(wanted, our_refs, cluster)

    object_changes = [
        _released_object(change, given_back, deployed.state, settings)
        for change in _object_changes(arranged, holds, deployed, owner)
    ]
    forgotten = _owned_by_others(object_changes, deployed)
    patch_changes = [
        _released_patch(change, forgotten, deployed.state, settings)
        for change in _patch_changes(label_patches, deployed)
    ]
    return Plan(
        owner,
        _in_order([*object_changes, *forgotten, *patch_changes]),
        in_order([*findings, *patch_findings]),
        deployed.state,
        held_subjects=frozenset(draft.subject for draft in wanted if draft.is_held),
    )


def with_held(
    plan: Plan,
    to_hold: Iterable[PlannedChange],
    reason: Reason,
    cluster: Inventory,
    settings: Settings,
) -> Plan:
    """Returns the plan with these changes held: each object stays as the cluster has it."""
    by_key = {(change.is_patch, change.ref): change for change in plan.changes}
    for change in to_hold:
        by_key[change.is_patch, change.ref] = changes.held(change, reason, plan.owner, plan.state)
    # A shared monitor that stays must still exclude the Services that have moved to another
    # monitor, or they are scraped twice.
    objects = {
        change.ref: change.planned
        for change in by_key.values()
        if change.planned and not change.is_patch
    }
    our_refs = {live.ref for live in plan.present}
    arranged = handover.arrange(objects, objects, our_refs, cluster, settings)
    for ref, planned in arranged.objects.items():
        change = by_key[False, ref]
        if change.action == "release":
            continue
        if planned is not objects.get(ref):
            rewritten = changes.with_planned(change, planned, plan.state)
            if change.action in ("hold", "delete"):
                rewritten = replace(rewritten, action="hold", reason=reason)
            change = rewritten
        prerequisites = arranged.prerequisites.get(ref, frozenset())
        by_key[False, ref] = replace(change, prerequisites=prerequisites)
    return replace(plan, changes=_in_order(by_key.values()))


def check_writable(draft: Draft, ours: set[Ref], cluster: Inventory, settings: Settings) -> Draft:
    """Returns the draft, or its subject deferred or held if the cluster has no place for it."""
    subject, namespace = draft.subject, draft.subject.namespace
    namespace_ref = Ref("Namespace", "", namespace)
    is_missing = cluster.lists("Namespace", namespace) and not cluster.get(namespace_ref)
    is_unusable = is_missing or stack_objects.is_terminating(namespace, cluster)
    if is_unusable and (draft.objects or draft.patches or draft.is_held):
        state = "does not exist" if is_missing else "is terminating"
        then = ", then run `pulumi up`" if settings.owner else ""  # Only a stack has an owner.
        fix = f"Create the namespace{then}; scrapeplan never creates one."
        finding = DEFERRED.finding(
            subject, f"deferred: the namespace {namespace} {state}", fix, _location_of(draft)
        )
        return Draft(subject, findings=(*draft.findings, finding))
    for planned in draft.objects:
        if planned.ref in ours:
            continue
        if why := _why_unwritable(planned, subject, cluster, settings):
            return drafts.held(subject, [*draft.findings, why])
    return draft


def _why_unwritable(
    planned: Resource, subject: Ref, cluster: Inventory, settings: Settings
) -> Finding | None:
    """Returns a finding if the cluster lacks the object's CRD, or someone else has its name."""
    ref, location = planned.ref, planned.locate
    if ref.kind in cluster.unserved:
        message = f"skipped: it needs a {ref.kind}, and the cluster lacks that CRD"
        fix = "Install the operator's CRDs."
        return NO_CRD.finding(subject, message, fix, location())
    live = cluster.get(ref)
    if live is None or settings.owner is None:
        return None
    if not (owner := ownership.owner_of(live)):
        message = f"skipped: it needs the name of {ref}, which has no {ownership.OWNER_LABEL} label"
        fix = (
            f"Rename or delete that object, or hand it over with: kubectl label --overwrite "
            f"-n {ref.namespace} {ref.kind.lower()} {ref.name} "
            f"{ownership.OWNER_LABEL}={ownership.UNCLAIMED}"
        )
        return NAME_TAKEN.finding(subject, message, fix, location())
    if owner not in (ownership.UNCLAIMED, settings.owner):
        message = f'skipped: {ref} belongs to the owner "{owner}"'
        fix = f"Leave the namespace to one stack, or set `release: [{ref.namespace}]` in that one."
        return OWNED_ELSEWHERE.finding(subject, message, fix, location())
    return None


def _objects_of(
    wanted: Sequence[Draft], ours: Sequence[Resource], owner: str
) -> tuple[dict[Ref, Resource], dict[Ref, Reason], list[Finding]]:
    """Returns the drafts' objects, those of them that are held, and the drafts' findings."""
    ours_by_subject = defaultdict[tuple[str, str], list[Resource]](list)
    for live in ours:
        ours_by_subject[ownership.subject_key(live)].append(live)
    objects, holds, findings = dict[Ref, Resource](), dict[Ref, Reason](), list[Finding]()
    for draft in wanted:
        findings += draft.findings
        objects |= {planned.ref: planned for planned in draft.objects}
        if not draft.is_held:
            continue
        key = ownership.key_of(draft.subject)
        for live in ours_by_subject[key]:
            objects[live.ref] = changes.as_in_cluster(live, owner)
            holds[live.ref] = "subject is held"
            findings.append(_held_finding(draft))
    return objects, holds, findings


def _object_changes(
    arranged: handover.Handover, holds: Mapping[Ref, Reason], deployed: Deployed, owner: str
) -> Iterator[PlannedChange]:
    """Yields a change for each object that is planned or ours."""
    our_refs = {live.ref for live in deployed.ours}
    for ref in arranged.objects.keys() | our_refs:
        if planned := arranged.objects.get(ref):
            planned = drafts.with_labels(planned, {ownership.OWNER_LABEL: owner})
        live = deployed.cluster.get(ref)
        change = changes.between(ref, live, planned, deployed.state, is_ours=ref in our_refs)
        if ref in holds:
            change = replace(change, action="hold", reason=holds[ref])
        if ref in arranged.prerequisites:
            change = replace(change, prerequisites=arranged.prerequisites[ref])
        yield change


def _patch_changes(wanted: Sequence[LabelPatch], deployed: Deployed) -> Iterator[PlannedChange]:
    """Yields a change for each Service that is to have our labels, or has them now."""
    planned = {
        patch.service: Resource(patch.service, changes.patch_body(patch.labels)) for patch in wanted
    }
    patched = {service.ref for service in deployed.patched}
    for ref in planned.keys() | patched:
        live = deployed.cluster.get(ref)
        yield changes.between(
            ref, live, planned.get(ref), deployed.state, is_ours=ref in patched, is_patch=True
        )


# Pulumi reads `retain_on_delete` from the old state. So a released object is registered with that
# option for one run, and only the next run leaves it out.


def _released_object(
    change: PlannedChange, given_back: Collection[Ref], state: StackState, settings: Settings
) -> PlannedChange:
    """Returns the change, or a release if the stack gives up the object or its namespace."""
    if change.is_ours and change.ref.namespace in settings.release:
        return changes.released(change, "namespace released", state)
    if change.is_ours and change.ref in given_back:
        return changes.released(change, "no longer managed", state)
    return change


def _owned_by_others(known: Sequence[PlannedChange], deployed: Deployed) -> list[PlannedChange]:
    """Returns a release for each object that the state has, and that is someone else's by now."""
    unaccounted = deployed.state.objects - {change.ref for change in known}
    still_there = filter(None, map(deployed.cluster.get, unaccounted))
    return [changes.forgotten(live, deployed.state) for live in still_there]


def _released_patch(
    change: PlannedChange, forgotten: Sequence[PlannedChange], state: StackState, settings: Settings
) -> PlannedChange:
    """Returns the change, or a release if it would take a label from a released monitor."""
    labels = dig(change.before or {}, "metadata", "labels")
    if change.action != "delete" or not change.is_in_state or not labels:
        return change
    if change.ref.namespace in settings.release:
        return changes.released(change, "namespace released", state)
    monitor = (change.ref.namespace, labels.get(ownership.MONITOR_LABEL))
    if any((other.ref.namespace, other.ref.name) == monitor for other in forgotten):
        return changes.released(change, "owned by another", state)
    return change


def _in_order(unsorted: Iterable[PlannedChange]) -> tuple[PlannedChange, ...]:
    return tuple(sorted(unsorted, key=lambda change: (change.is_patch, change.ref)))


def _held_finding(draft: Draft) -> Finding:
    message = "held: its objects stay as the cluster has them"
    fix = "Fix the other findings on it."
    return HELD.finding(draft.subject, message, fix, _location_of(draft))


def _location_of(draft: Draft) -> Location:
    """Returns the file and line of the draft's request, if its objects or findings tell."""
    if draft.objects:
        return draft.objects[0].locate()
    return draft.findings[0].location if draft.findings else Location()
