"""Inputs become a plan. The planner is handed what it needs of the target engine from here."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from scrapeplan.checks import policies as policy_findings
from scrapeplan.findings.catalog import plan_checks
from scrapeplan.findings.records import Finding, in_order
from scrapeplan.intents import links
from scrapeplan.inventory import istio, kinds, ownership, selection
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan import (
    drafting,
    drafts,
    forbidden_kinds,
    live_objects,
    monitor_labels,
    reconciling,
    releasing,
    validity,
)
from scrapeplan.plan.coverage import Covered
from scrapeplan.plan.drafts import Draft
from scrapeplan.plan.records import Plan, StackState
from scrapeplan.settings import Settings
from scrapeplan.targets.coverage import covered
from scrapeplan.targets.operator.rejections import rejection


def make_plan(inputs: Inputs, state: StackState | None = None) -> Plan:
    """`state` is the stack's Pulumi state, where it is at hand."""
    settings, state = inputs.settings, state or StackState()
    # Offline, an export among the files stands in for the cluster.
    cluster = inputs.cluster or inputs.sources
    injected = istio.injected(inputs.sources, cluster, settings.istio_injection)
    known = _with_servers(injected, cluster)
    wanted, findings = drafting.draft_all(known, settings, partial(_covered, known))
    servers = monitor_labels.ranked_servers(known, cluster)
    wanted = [_labelled(draft, servers, known, cluster, settings) for draft in wanted]
    wanted = [_judged(validity.admissible(draft), known) for draft in wanted]
    wanted = [_policed(draft, settings) for draft in wanted]
    ours = _ours(cluster, settings, state)
    forbidden_kinds.refuse(wanted, ours, state.objects, known, cluster, settings)
    plan = reconciling.reconcile(wanted, ours, cluster, settings)
    plan = releasing.let_go(plan, cluster, state, settings)
    return replace(plan, findings=in_order([*plan.findings, *findings, *_blank(inputs.sources)]))


def _blank(sources: Inventory) -> list[Finding]:
    message = "the file is empty, as when the step that writes it has failed"
    return [
        plan_checks.BLANK.finding(Ref("File", "", file), message, "Write it again, or remove it.")
        for file in sources.blank_files
    ]


def _with_servers(sources: Inventory, cluster: Inventory) -> Inventory:
    """Whatever the sources, the cluster says which servers there are and what they watch."""
    servers = [each for each in cluster.of_kind(*kinds.SERVERS) if not sources.get(each.ref)]
    added = [*servers, *cluster.of_kind("Namespace")]
    return sources.changed(added) if any(sources.get(e.ref) is not e for e in added) else sources


def _ours(cluster: Inventory, settings: Settings, state: StackState) -> list[Resource]:
    """Includes what the stack wrote under its last owner, and namespaces that it has left."""
    owner = settings.owner or ownership.UNCLAIMED
    return [
        each
        for each in live_objects.owned_by({owner, state.owner, *state.former_owners}, cluster)
        if each.ref in state.objects or ownership.owner_of(each) == owner
    ]


def _covered(known: Inventory, linked: Sequence[Resource]) -> Covered:
    """What the last run generated must not count, or one run would undo the other."""
    generated = [ref for ref, each in known.objects.items() if ownership.owner_of(each)]
    meshed = istio.with_proxies(known.changed(linked, generated))
    return covered(meshed, ignore=links.is_left_by_rancher)


def _labelled(
    draft: Draft, servers: list[Resource], known: Inventory, cluster: Inventory, settings: Settings
) -> Draft:
    objects, findings = [], list(draft.findings)
    for each in draft.objects:
        if each.ref.kind not in kinds.MONITORS:
            objects.append(each)
        elif settings.monitor_labels is not None:
            objects.append(drafts.with_labels(each, settings.monitor_labels))
        else:
            live = cluster.get(each.ref)
            labels, rivals = monitor_labels.wanted_by_servers(each, live, servers, known)
            objects.append(drafts.with_labels(each, labels))
            findings += rivals
    return replace(draft, objects=tuple(objects), findings=tuple(findings))


def _judged(draft: Draft, known: Inventory) -> Draft:
    """A monitor that the operator would reject must not replace one that works."""
    faults = [
        fault
        for each in draft.objects
        if each.ref.kind in kinds.MONITORS
        for server in selection.servers_selecting(each, known) or (None,)
        if (fault := _rejected(draft, each, server, known))
    ]
    return drafts.held(draft.subject, [*draft.findings, *faults]) if faults else draft


def _policed(draft: Draft, settings: Settings) -> Draft:
    """Left in the plan, one subject's violation would make the pack stop every team's run."""
    if settings.policies is None:
        return draft
    owner = {ownership.OWNER_LABEL: settings.owner or ownership.UNCLAIMED}
    found = [
        finding
        for each in draft.objects
        for finding in policy_findings.in_object(
            drafts.with_labels(each, owner), draft.subject, settings.policies
        )
    ]
    if any(finding.severity == "error" for finding in found):
        return drafts.held(draft.subject, [*draft.findings, *found])
    return replace(draft, findings=(*draft.findings, *found))


def _rejected(
    draft: Draft, monitor: Resource, server: Resource | None, known: Inventory
) -> Finding | None:
    found = rejection(monitor, server, known)
    # A Secret may well come from somewhere that we do not read. The checks speak of it.
    if found is None or found.missing_reference:
        return None
    message = f"the operator would reject its monitor: {found.reason}"
    return plan_checks.WOULD_BE_REJECTED.finding(
        draft.subject, message, found.fix, monitor.locate(*found.path)
    )
