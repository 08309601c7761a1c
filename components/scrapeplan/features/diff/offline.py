"""Adjusts a comparison that has only files, and no cluster, to read."""

from collections.abc import Sequence
from dataclasses import replace

from scrapeplan.checks.monitor import no_match, rejected
from scrapeplan.findings.records import Finding
from scrapeplan.findings.wording import some
from scrapeplan.intents import links, specs
from scrapeplan.inventory import ownership, sharing
from scrapeplan.inventory.resources import Resource, dig
from scrapeplan.pipeline.analysis import Analysis
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.desired import drafts, external_hosts
from scrapeplan.plan.desired.drafts import LabelPatch
from scrapeplan.plan.reconcile import live_objects
from scrapeplan.plan.records import Plan

# These checks report a missing object, which the cluster may well have.
_ABSENCE_CHECKS = frozenset(
    check.id
    for check in (
        external_hosts.NO_BACKEND,
        rejected.MISSING_SECRET,
        no_match.NO_PODS,
        no_match.NO_SERVICE,
        specs.NO_MATCH,
        links.RANCHER_NO_MATCH,
    )
)


def as_if_applied(plan: Plan, inputs: Inputs) -> Inputs:
    """Returns the inputs as if the base's plan had been applied, so a held subject keeps it."""
    patched = (
        _patched(service, patch)
        for patch in plan.patches
        if (service := inputs.sources.get(patch.service))
    )
    # Drop the objects' origins: they point to lines of the base, and would mislead.
    objects = (Resource(planned.ref, planned.body) for planned in plan.objects)
    return replace(inputs, sources=inputs.sources.changed([*objects, *patched]))


def provable_findings(
    findings: Sequence[Finding], base: Analysis, notes: list[str]
) -> tuple[Finding, ...]:
    """Returns the findings that the cluster could not disprove, and notes the others.

    A finding that something is missing stays if its object had a match in the base's files.
    """
    matched_in_base = {
        ref
        for target in base.prediction.targets
        for ref in (sharing.finding_object(target.monitor, target.service), target.object)
    }
    # No target names the spec that asked for it.
    unmatched = {finding.object for finding in base.findings if finding.check in _ABSENCE_CHECKS}
    matched_in_base |= {spec.ref for spec in base.inventory.of_kind("Monitor")} - unmatched
    doubted = {
        finding
        for finding in findings
        if finding.check in _ABSENCE_CHECKS and finding.object not in matched_in_base
    }
    note = (
        "Offline: the stack's cluster source is left out. Workloads, monitors and alerts that "
        "only the cluster has are unknown, and so are their targets."
    )
    names = sorted({str(finding.object) for finding in doubted})
    notes.append(f"{note} Nothing in the files matches {some(names)}." if names else note)
    return tuple(finding for finding in findings if finding not in doubted)


def _patched(service: Resource, patch: LabelPatch) -> Resource:
    """Returns the Service as the cluster has it once the patch is applied."""
    service = drafts.with_labels(service, patch.labels)
    mark = {live_objects.MANAGER_ANNOTATION: ownership.PATCH_FIELD_MANAGER}
    metadata = service.metadata | {"annotations": dig(service.metadata, "annotations") | mark}
    return replace(service, body=service.body | {"metadata": metadata})
