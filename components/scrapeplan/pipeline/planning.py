"""Turns the inputs into a plan: drafts for each subject, and then a list of changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from scrapeplan.findings.records import Check, Finding, in_order
from scrapeplan.inventory import kinds, stack_objects
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.istio import injection
from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline import (
    existing_scrapes,
    finalizers,
    guard,
    managed,
    monitor_sharing,
    refusals,
    running_pods,
    successors,
    unrendered,
    vetting,
)
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.desired import drafting, for_probes, istio_visibility, monitor_labels
from scrapeplan.plan.desired.drafts import Draft
from scrapeplan.plan.reconcile import forbidden_kinds, live_objects, reconciling, unlisted_workloads
from scrapeplan.plan.records import Plan, StackState
from scrapeplan.settings import Settings

BLANK = Check("input/blank", "warning")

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
    plan = guard.guard_deletions(plan, inputs)
    plan = finalizers.with_blocked_deletions_held(plan, inputs.cluster, inputs.settings)
    findings = [
        *plan.findings,
        *request_findings,
        *layout_notes,
        *hand_written.findings,
        *istio_visibility.visibility_notes(plan.objects, context.known, inputs.settings),
        *_blank_file_findings(inputs.sources),
    ]
    return replace(plan, findings=in_order(findings), refused=frozenset(inputs.refusals.reasons))


def _context_of(inputs: Inputs, state: StackState | None) -> _Context:
    """Works out what the stack has deployed, and which servers and sidecars there are."""
    sources, settings = inputs.sources, inputs.settings
    # Offline, an export among the files stands in for the cluster.
    cluster = inputs.cluster or managed.without_files(inputs)
    state = state or live_objects.implied_state(cluster, sources, settings)
    earlier_owners = {state.owner, *state.former_owners}
    deployed = reconciling.Deployed(
        cluster,
        state,
        stack_objects.owned_by(cluster, settings.owner, earlier_owners, state.objects),
        stack_objects.patched_by(cluster, sources, settings.owner, settings.manages, state.patches),
    )
    injected = injection.with_injected_annotations(sources, cluster, settings.istio_injection)
    return _Context(inputs, deployed, _with_servers(injected, cluster))


def _decide_managed_monitors(context: _Context) -> managed.Decisions:
    """Returns what becomes of the hand-written monitors of sources with `manage: true`."""
    return managed.decide(context.inputs, context.deployed, context.known)


def _draft_requests(
    context: _Context, hand_written: managed.Decisions
) -> tuple[list[Draft], list[Finding]]:
    """Returns a draft for each subject that asks to be scraped, and the findings on no subject."""
    inputs, settings = context.inputs, context.settings
    known, cluster = context.known, context.cluster
    # Whether a request is covered depends on the managed monitors as this run leaves them.
    sources_after = managed.once_applied(known, hand_written, inputs, cluster)
    cluster_after = inputs.cluster and managed.once_applied(
        inputs.cluster, hand_written, inputs, cluster
    )
    get_coverage = partial(
        existing_scrapes.find_coverage, replace(inputs, cluster=cluster_after), sources_after
    )
    is_member = partial(monitor_sharing.keeps_shared_monitor, cluster, settings)
    pods = running_pods.in_cluster(inputs.cluster)
    scrapes, findings = drafting.draft_all(
        sources_after, settings, get_coverage, is_member, pods, inputs.left_to_components
    )
    with_probes = for_probes.add_probes(scrapes, known, cluster, settings)
    requested = unlisted_workloads.hold_unseen(
        with_probes, context.deployed.ours, known, cluster, settings
    )
    return requested, findings


def _lay_out(
    context: _Context, requested: Sequence[Draft], hand_written: managed.Decisions
) -> tuple[list[Draft], list[Finding]]:
    """Returns the drafts as they are to be written: labelled, vetted, and grouped if shared."""
    inputs, settings = context.inputs, context.settings
    known, cluster, ours = context.known, context.cluster, context.deployed.ours
    ranked = monitor_labels.ranked_servers(known, inputs.cluster or inputs.sources)
    labeller = monitor_labels.Labeller(settings.monitor_labels, ranked, known, cluster)
    labelled = (labeller.label_draft(draft) for draft in requested)
    vetted = [vetting.vetted(draft, known, cluster, settings) for draft in labelled]
    may_delete = not unrendered.parts_blocking_deletion(inputs)
    grouped, notes = monitor_sharing.apply_layout(
        vetted, ours, labeller, known, cluster, settings, may_delete
    )
    if settings.hide_from_istio:
        grouped = [istio_visibility.hide_services(draft) for draft in grouped]
    wanted = managed.merge_with_generated(grouped, hand_written, cluster)
    forbidden_kinds.require_listable(
        wanted, ours, context.deployed.state.objects, known, cluster, settings
    )
    return wanted, notes


def _reconcile(context: _Context, wanted: Sequence[Draft], hand_written: managed.Decisions) -> Plan:
    """Compares the drafts with the cluster, and returns the list of changes.

    A subject is held if the API server would refuse its write, or if its successor is missing. That
    can change a monitor or a patch that the subject shares, so the list is then made anew.
    """
    inputs = context.inputs

    def reconciled(wanted: Sequence[Draft]) -> Plan:
        given_back = hand_written.given_back
        return reconciling.reconcile(wanted, given_back, context.deployed, context.settings)

    plan = as_requested = reconciled(wanted)
    if inputs.refusals.reasons or inputs.refusals.quotas:
        wanted = refusals.hold_refused(wanted, as_requested, inputs.refusals, context.cluster)
        plan = reconciled(wanted)
    waiting = successors.hold_until_replaced(wanted, plan, as_requested, inputs)
    return reconciled(waiting) if waiting else plan


def _blank_file_findings(sources: Inventory) -> list[Finding]:
    message = "the file is empty, as when the step that writes it has failed"
    return [
        BLANK.finding(Ref("File", "", file), message, "Write it again, or remove it.")
        for file in sources.blank_files
    ]


def _with_servers(sources: Inventory, cluster: Inventory) -> Inventory:
    """Returns the sources with the cluster's Namespaces, and with the servers that they lack."""
    running = cluster.of_kind(*kinds.SERVERS, *kinds.OTHER_SERVERS)
    lacking = [server for server in running if not sources.get(server.ref)]
    added = [*lacking, *cluster.of_kind("Namespace")]
    if all(sources.get(resource.ref) is resource for resource in added):
        return sources
    return sources.changed(added)
