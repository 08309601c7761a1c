"""Turns the inputs into a plan: drafts for each subject, and then a list of changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from scrapeplan.checks.policy import violations as policy_findings
from scrapeplan.findings.records import Check, Finding, in_order
from scrapeplan.intents.bounds import too_large
from scrapeplan.inventory import istio, kinds, monitors, ownership, selection, servers
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.pipeline import (
    coverage,
    finalizers,
    grouping,
    guard,
    managed,
    refusals,
    running_pods,
    successors,
    unrendered,
)
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan import (
    drafting,
    drafts,
    for_probes,
    forbidden_kinds,
    live_objects,
    mesh,
    monitor_labels,
    reconciling,
    unseen_workloads,
    validity,
)
from scrapeplan.plan.drafts import Draft
from scrapeplan.plan.records import Plan, StackState
from scrapeplan.settings import Settings
from scrapeplan.targets.operator import bounds
from scrapeplan.targets.operator.rejections import rejection

BLANK = Check("input/blank", "warning")
WOULD_BE_REJECTED = Check("intent/rejected", "error")

# `make_plan`, or a function that also asks the API server what it would refuse.
Planner = Callable[[Inputs, StackState | None], Plan]


@dataclass(frozen=True, slots=True)
class _Context:
    """What every step of planning reads."""

    inputs: Inputs
    deployed: reconciling.Deployed
    # The sources, with their Istio sidecars and with the cluster's servers and Namespaces.
    known: Inventory

    @property
    def cluster(self) -> Inventory:
        return self.deployed.cluster

    @property
    def settings(self) -> Settings:
        return self.inputs.settings


def make_plan(inputs: Inputs, state: StackState | None = None) -> Plan:
    """Returns the list of changes that the inputs ask for, and whether it is safe to apply.

    `state` is the stack's Pulumi state. Without it, the state that the cluster implies counts.
    """
    context = _context_of(inputs, state)
    hand_written = _decide_managed_monitors(context)
    requested, request_findings = _draft_requests(context, hand_written)
    wanted, layout_notes = _lay_out(context, requested, hand_written)
    plan = _reconcile(context, wanted, hand_written)
    plan = unrendered.without_deletions(plan, inputs)
    plan = guard.applied_to(plan, inputs)
    plan = finalizers.with_blocked_deletions_held(plan, inputs)
    findings = [
        *plan.findings,
        *request_findings,
        *layout_notes,
        *hand_written.findings,
        *mesh.advice(plan.objects, context.known, inputs.settings),
        *_blank(inputs.sources),
    ]
    return replace(plan, findings=in_order(findings), refused=frozenset(inputs.refusals.reasons))


def _context_of(inputs: Inputs, state: StackState | None) -> _Context:
    settings = inputs.settings
    # Offline, an export among the files stands in for the cluster.
    cluster = inputs.cluster or managed.without_files(inputs)
    state = state or live_objects.implied_state(cluster, inputs.sources, settings)
    deployed = reconciling.Deployed(
        cluster,
        state,
        live_objects.ours(cluster, settings, state),
        live_objects.patched_by_us(cluster, inputs.sources, settings, state),
    )
    injected = istio.injected(inputs.sources, cluster, settings.istio_injection)
    return _Context(inputs, deployed, _with_servers(injected, cluster))


def _decide_managed_monitors(context: _Context) -> managed.Decisions:
    """Returns what becomes of the hand-written monitors of sources with `manage: true`."""
    deployed, vetted = context.deployed, partial(_vetted, context)
    return managed.decide(context.inputs, deployed.cluster, deployed.ours, deployed.state, vetted)


def _draft_requests(
    context: _Context, hand_written: managed.Decisions
) -> tuple[list[Draft], list[Finding]]:
    """Returns a draft for each subject that asks to be scraped, and the findings on no subject."""
    inputs, known, cluster, settings = (
        context.inputs,
        context.known,
        context.cluster,
        context.settings,
    )
    asking = managed.once_applied(known, hand_written, inputs, cluster)
    running = inputs.cluster and managed.once_applied(inputs.cluster, hand_written, inputs, cluster)
    covered = partial(coverage.of, replace(inputs, cluster=running), asking)
    is_member = partial(grouping.follows_cluster, cluster, settings)
    pods = running_pods.of(inputs.cluster)
    scrapes, findings = drafting.draft_all(asking, settings, covered, is_member, pods)
    with_probes = for_probes.added_to(scrapes, known, cluster, settings)
    requested = unseen_workloads.held(with_probes, context.deployed.ours, known, cluster, settings)
    return requested, findings


def _lay_out(
    context: _Context, requested: Sequence[Draft], hand_written: managed.Decisions
) -> tuple[list[Draft], list[Finding]]:
    """Returns the drafts as they are to be written: labelled, vetted, and grouped if they share."""
    inputs, known, cluster, settings = (
        context.inputs,
        context.known,
        context.cluster,
        context.settings,
    )
    ours = context.deployed.ours
    ranked = monitor_labels.ranked_servers(known, inputs.cluster or inputs.sources)
    labeller = partial(_labelled_monitor, ranked, known, cluster, settings)
    vetted = [_vetted(context, _labelled(draft, labeller, cluster)) for draft in requested]
    may_delete = not unrendered.holding(inputs)
    grouped, notes = grouping.laid_out(vetted, ours, labeller, known, cluster, settings, may_delete)
    if settings.hide_from_istio:
        grouped = [mesh.hidden(draft) for draft in grouped]
    wanted = managed.merged(grouped, hand_written, cluster)
    forbidden_kinds.refuse(wanted, ours, context.deployed.state.objects, known, cluster, settings)
    return wanted, notes


def _reconcile(context: _Context, wanted: Sequence[Draft], hand_written: managed.Decisions) -> Plan:
    """Returns the changes, with each subject held whose write is refused or successor is missing.

    Holding a subject can change a monitor or a patch that it shares, so the list is made anew.
    """
    inputs = context.inputs

    def reconciled(wanted: Sequence[Draft]) -> Plan:
        given_back = hand_written.given_back
        return reconciling.reconcile(wanted, given_back, context.deployed, context.settings)

    plan = as_requested = reconciled(wanted)
    if inputs.refusals.reasons or inputs.refusals.quotas:
        wanted = refusals.held(wanted, as_requested, inputs.refusals, context.cluster)
        plan = reconciled(wanted)
    waiting = successors.held_back(wanted, plan, as_requested, inputs)
    return reconciled(waiting) if waiting else plan


def _vetted(context: _Context, draft: Draft) -> Draft:
    """Returns the draft, or its subject held if it is invalid, rejected or against a policy."""
    valid = validity.admissible(draft)
    return _policed(_judged(valid, context.known, context.cluster), context.settings)


def _blank(sources: Inventory) -> list[Finding]:
    message = "the file is empty, as when the step that writes it has failed"
    return [
        BLANK.finding(Ref("File", "", file), message, "Write it again, or remove it.")
        for file in sources.blank_files
    ]


def _with_servers(sources: Inventory, cluster: Inventory) -> Inventory:
    """Returns the sources with the cluster's Namespaces, and with the servers that they lack."""
    running = cluster.of_kind(*kinds.SERVERS, *kinds.OTHER_SERVERS)
    lacking = [each for each in running if not sources.get(each.ref)]
    added = [*lacking, *cluster.of_kind("Namespace")]
    return sources.changed(added) if any(sources.get(e.ref) is not e for e in added) else sources


def _labelled(draft: Draft, labeller: grouping.Labeller, cluster: Inventory) -> Draft:
    """Returns the draft with the labels on its monitors that a server selects them by."""
    objects, findings = [], list(draft.findings)
    for each in draft.objects:
        if each.ref.kind in kinds.MONITORS:
            monitor, said = labeller(each, live_objects.monitor_now(each.ref, cluster))
            objects.append(monitor)
            findings += said
        else:
            objects.append(each)
    return replace(draft, objects=tuple(objects), findings=tuple(findings))


def _labelled_monitor(
    ranked: list[Resource],
    known: Inventory,
    cluster: Inventory,
    settings: Settings,
    monitor: Resource,
    live: Resource | None,
) -> tuple[Resource, list[Finding]]:
    if settings.monitor_labels is not None:
        return drafts.with_labels(monitor, settings.monitor_labels), []
    labels, rivals = monitor_labels.wanted_by_servers(monitor, live, ranked, known)
    labels, waiting = monitor_labels.still_selected(labels, live, known, cluster)
    return drafts.with_labels(monitor, labels), rivals + waiting


def _judged(draft: Draft, known: Inventory, cluster: Inventory) -> Draft:
    """Returns the draft, or its subject held if the operator would reject one of its monitors.

    A server counts both as the files have it and as it runs now.
    """
    faults = [
        fault
        for each in draft.objects
        if each.ref.kind in kinds.MONITORS
        for server in _selecting(each, known, cluster) or (None,)
        if (fault := _rejected(draft, each, server, known))
    ]
    return drafts.held(draft.subject, [*draft.findings, *faults]) if faults else draft


def _selecting(monitor: Resource, known: Inventory, cluster: Inventory) -> list[Resource]:
    # Only a monitor that the cluster has can stop working.
    is_live = live_objects.monitor_now(monitor.ref, cluster)
    running = selection.servers_selecting(monitor, cluster) if is_live else []
    superseded = (each for each in running if known.get(each.ref) is not each)
    every = [*selection.servers_selecting(monitor, known), *superseded]
    # Servers with the same settings reject the same monitors.
    return list({servers.of(each).job_settings: each for each in reversed(every)}.values())


def _policed(draft: Draft, settings: Settings) -> Draft:
    """Returns the draft, or its subject held if it breaks a mandatory policy.

    Left in the plan, one subject's violation would make the policy pack stop every team's run.
    """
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
    if excess := bounds.excess(monitors.of(monitor)):
        return too_large(draft.subject, excess.reason, monitor.locate(*excess.path), excess.fix)
    found = rejection(monitor, server, known)
    # A Secret may well come from somewhere that we do not read. The checks speak of it.
    if found is None or found.missing_reference:
        return None
    message = found.consequence("its monitor")
    return WOULD_BE_REJECTED.finding(draft.subject, message, found.fix, monitor.locate(*found.path))
