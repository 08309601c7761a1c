"""Holds a subject whose draft the API server, the operator or a policy would reject."""

from dataclasses import replace

from scrapeplan.checks.policy import violations as policy_findings
from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents.bounds import too_large
from scrapeplan.inventory import kinds, ownership, stack_objects
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operator import monitors, selection, servers
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.plan.desired import drafts, validity
from scrapeplan.plan.desired.drafts import Draft
from scrapeplan.settings import Settings
from scrapeplan.targets.operator import bounds
from scrapeplan.targets.operator.rejections import rejection

WOULD_BE_REJECTED = Check("intent/rejected", "error")


def vetted(draft: Draft, known: Inventory, cluster: Inventory, settings: Settings) -> Draft:
    """Returns the draft, or its subject held if it is invalid, rejected or against a policy."""
    draft = validity.hold_if_invalid(draft)
    draft = _held_if_operator_rejects(draft, known, cluster)
    return _checked_against_policies(draft, settings)


def _held_if_operator_rejects(draft: Draft, known: Inventory, cluster: Inventory) -> Draft:
    """Returns the draft, or its subject held if the operator would reject one of its monitors."""
    faults = []
    for planned in draft.objects:
        if planned.ref.kind not in kinds.MONITORS:
            continue
        for server in _servers_to_ask(planned, known, cluster) or (None,):
            if fault := _rejection_finding(draft.subject, planned, server, known):
                faults.append(fault)
    return drafts.held(draft.subject, [*draft.findings, *faults]) if faults else draft


def _servers_to_ask(monitor: Resource, known: Inventory, cluster: Inventory) -> list[Resource]:
    """Returns the servers that select the monitor, as the files have them and as they run now."""
    # Only a monitor that the cluster has can stop working on a running server.
    is_live = stack_objects.serving_monitor(monitor.ref, cluster)
    running = selection.servers_selecting(monitor, cluster) if is_live else []
    superseded = (server for server in running if known.get(server.ref) is not server)
    selecting = [*selection.servers_selecting(monitor, known), *superseded]
    # Servers with the same settings reject the same monitors, so the first stands for all.
    by_settings = {servers.of(server).job_settings: server for server in reversed(selecting)}
    return list(by_settings.values())


def _rejection_finding(
    subject: Ref, monitor: Resource, server: Resource | None, known: Inventory
) -> Finding | None:
    """Returns a finding if the monitor is too large, or the operator would reject it."""
    if excess := bounds.excess(monitors.of(monitor)):
        return too_large(subject, excess.reason, monitor.locate(*excess.path), excess.fix)
    fault = rejection(monitor, server, known)
    # A missing Secret may come from a source that we do not read. The checks report it.
    if fault is None or fault.missing_reference:
        return None
    message = fault.consequence("its monitor")
    return WOULD_BE_REJECTED.finding(subject, message, fault.fix, monitor.locate(*fault.path))


def _checked_against_policies(draft: Draft, settings: Settings) -> Draft:
    """Returns the draft with its policy violations. A mandatory policy holds the subject.

    Left in the plan, one subject's violation would make the policy pack stop every team's run.
    """
    if settings.policies is None:
        return draft
    owner_label = {ownership.OWNER_LABEL: settings.owner or ownership.UNCLAIMED}
    violations = list[Finding]()
    for planned in draft.objects:
        as_written = drafts.with_labels(planned, owner_label)
        violations += policy_findings.in_object(as_written, draft.subject, settings.policies)
    if any(finding.severity == "error" for finding in violations):
        return drafts.held(draft.subject, [*draft.findings, *violations])
    return replace(draft, findings=(*draft.findings, *violations))
