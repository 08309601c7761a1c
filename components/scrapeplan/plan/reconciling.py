"""Drafts, weighed against what the cluster holds, become the plan."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from scrapeplan.errors import UnsafeRunError, listing
from scrapeplan.findings.catalog import plan_checks
from scrapeplan.findings.records import Finding, in_order
from scrapeplan.inventory import ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Location, Ref, Resource
from scrapeplan.plan import drafts, handover, live_objects, patches
from scrapeplan.plan.drafts import Draft
from scrapeplan.plan.records import Plan
from scrapeplan.settings import Settings


def reconcile(
    wanted: Sequence[Draft], ours: Sequence[Resource], cluster: Inventory, settings: Settings
) -> Plan:
    """`ours` are the objects in the cluster that are this stack's."""
    ours_by_subject = defaultdict[tuple[str, str], list[Resource]](list)
    for each in ours:
        ours_by_subject[ownership.subject_key(each)].append(each)
    our_refs = {each.ref for each in ours}
    weighed = [admitted(draft, our_refs, cluster, settings) for draft in wanted]
    if settings.owner:
        _refuse_unowned((each.ref for draft in weighed for each in draft.objects), cluster)
    owner = settings.owner or ownership.UNCLAIMED
    objects: dict[Ref, Resource] = {}
    held, findings = set(), []
    for draft in weighed:
        key = (draft.subject.namespace, ownership.subject_mark(draft.subject))
        kept = (
            [live_objects.as_planned(live) for live in ours_by_subject[key]]
            if draft.is_held
            else []
        )
        held |= {each.ref for each in kept}
        findings += [*draft.findings, *([_held(draft)] if kept else [])]
        for each in (*draft.objects, *kept):
            objects[each.ref] = each
    arranged = handover.arranged(objects, held, our_refs, cluster, settings)
    owned = {ownership.OWNER_LABEL: owner}
    objects = {ref: drafts.with_labels(each, owned) for ref, each in arranged.objects.items()}
    label_patches, patch_findings = patches.merged(weighed, our_refs, cluster)
    marks = (
        (ref, live_objects.repair_mark(objects[ref], live))
        for ref in objects
        if (live := cluster.get(ref))
    )
    return Plan(
        owner,
        objects=tuple(objects[ref] for ref in sorted(objects)),
        patches=tuple(label_patches),
        findings=in_order([*findings, *patch_findings]),
        present=tuple(ours),
        held=frozenset(held | arranged.kept),
        held_subjects=frozenset(draft.subject for draft in weighed if draft.is_held),
        prerequisites=arranged.prerequisites,
        repairs={ref: mark for ref, mark in marks if mark},
    )


def admitted(draft: Draft, ours: set[Ref], cluster: Inventory, settings: Settings) -> Draft:
    """Returns the draft, or its subject deferred or held if the cluster has no place for it."""
    subject, namespace = draft.subject, draft.subject.namespace
    is_missing = cluster.lists("Namespace", namespace) and not cluster.get(
        Ref("Namespace", "", namespace)
    )
    if (is_missing or live_objects.is_going(namespace, cluster)) and (
        draft.objects or draft.patches or draft.is_held
    ):
        state = "does not exist" if is_missing else "is terminating"
        then = ", then run `pulumi up`" if settings.owner else ""  # Only a stack has an owner.
        fix = f"Create the namespace{then}; scrapeplan never creates one."
        finding = plan_checks.DEFERRED.finding(
            subject, f"deferred: the namespace {namespace} {state}", fix, _where(draft)
        )
        return Draft(subject, findings=(*draft.findings, finding))
    for each in draft.objects:
        if each.ref.kind in cluster.unserved:
            message = f"skipped: it needs a {each.ref.kind}, and the cluster lacks that CRD"
            finding = plan_checks.NO_CRD.finding(
                subject, message, "Install the operator's CRDs.", each.locate()
            )
            return drafts.held(subject, [*draft.findings, finding])
        live = cluster.get(each.ref)
        other = (
            ownership.owner_of(live) if live and settings.owner and live.ref not in ours else None
        )
        if other and other != ownership.UNCLAIMED:
            message = f'skipped: {each.ref} belongs to the owner "{other}"'
            fix = f"Leave the namespace to one stack, or set `release: [{namespace}]` in that one."
            finding = plan_checks.OWNED_ELSEWHERE.finding(subject, message, fix, each.locate())
            return drafts.held(subject, [*draft.findings, finding])
    return draft


def _refuse_unowned(planned: Iterable[Ref], cluster: Inventory) -> None:
    taken = sorted(
        ref for ref in set(planned) if (live := cluster.get(ref)) and not ownership.owner_of(live)
    )
    if not taken:
        return
    first = taken[0]
    target = f"-n {first.namespace} {first.kind.lower()} {first.name}"
    raise UnsafeRunError(
        f"Stopped: objects with no {ownership.OWNER_LABEL} label have names that the plan needs:\n"
        f"{listing(map(str, taken))}\n"
        "Delete or rename them, or hand each one over, as in:\n"
        f"  kubectl label --overwrite {target} {ownership.OWNER_LABEL}={ownership.UNCLAIMED}"
    )


def _held(draft: Draft) -> Finding:
    message = "held: its objects stay as the cluster has them"
    return plan_checks.HELD.finding(
        draft.subject, message, "Fix the other findings on it.", _where(draft)
    )


def _where(draft: Draft) -> Location:
    places = [*(each.locate() for each in draft.objects), *(f.location for f in draft.findings)]
    return places[0] if places else Location()
