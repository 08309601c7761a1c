"""Comparing with no cluster at hand."""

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
from scrapeplan.plan import drafts, external_hosts, live_objects
from scrapeplan.plan.drafts import Patch
from scrapeplan.plan.records import Plan

# These say that something is absent, and the cluster may well have it.
_ABSENCES = frozenset(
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


def after(plan: Plan, inputs: Inputs) -> Inputs:
    """The inputs with the base's plan as what the cluster has, which a held subject keeps."""
    patched = (
        _patched(service, patch)
        for patch in plan.patches
        if (service := inputs.sources.get(patch.service))
    )
    # The lines that asked for them are the base's, and would mislead.
    objects = (Resource(each.ref, each.body) for each in plan.objects)
    return replace(inputs, sources=inputs.sources.changed([*objects, *patched]))


def provable(findings: Sequence[Finding], base: Analysis, notes: list[str]) -> tuple[Finding, ...]:
    """Leaves out those that the cluster could disprove, unless the base's files were enough."""
    worked = {
        ref
        for each in base.prediction.targets
        for ref in (sharing.stands_for(each.monitor, each.service), each.object)
    }
    # No target names the spec that asked for it.
    unmatched = {each.object for each in base.findings if each.check in _ABSENCES}
    worked |= {each.ref for each in base.inventory.of_kind("Monitor")} - unmatched
    doubted = {each for each in findings if each.check in _ABSENCES and each.object not in worked}
    note = (
        "Offline: the stack's cluster source is left out. Workloads, monitors and alerts that "
        "only the cluster has are unknown, and so are their targets."
    )
    names = sorted({str(each.object) for each in doubted})
    notes.append(f"{note} Nothing in the files matches {some(names)}." if names else note)
    return tuple(each for each in findings if each not in doubted)


def _patched(service: Resource, patch: Patch) -> Resource:
    service = drafts.with_labels(service, patch.labels)
    mark = {live_objects.MANAGER_ANNOTATION: ownership.PATCH_FIELD_MANAGER}
    metadata = service.metadata | {"annotations": dig(service.metadata, "annotations") | mark}
    return replace(service, body=service.body | {"metadata": metadata})
