"""Workloads whose request a run may not see. Their objects are held, and not deleted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import keys, precedence, specs
from scrapeplan.intents.records import Intent, RequestPlace
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import Resource
from scrapeplan.plan.desired import drafts
from scrapeplan.plan.desired.drafts import Draft
from scrapeplan.settings import Settings

UNSEEN = Check("plan/unseen", "warning")

_FLUX_LABELS = ("kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name")


def mark_source_kind(draft: Draft, intent: Intent, inventory: Inventory) -> Draft:
    """Returns the draft, annotated with the custom kind that its request was read from, if any.

    Without the annotation, a run that may not list that kind would take the request to be gone.
    """
    workload = inventory.get(draft.subject)
    if workload is None or not workloads.is_custom(workload):
        return draft
    kind = kinds.KINDS[workload.body["kind"]]
    # A Rollout has an origin too if it takes its template from a file.
    is_live = workload.origin is None or "resourceVersion" in workload.metadata
    is_on_itself = any(_is_read_from(workload, scrape.place) for scrape in intent.scrapes)
    if not (kind.name in inventory.listed and is_live and (is_on_itself or intent.is_inherited)):
        return draft
    mark = {ownership.READ_FROM_ANNOTATION: kind.resource}
    objects = tuple(drafts.with_annotations(planned, mark) for planned in draft.objects)
    if shared := draft.shared:
        shared = shared._replace(service=drafts.with_annotations(shared.service, mark))
    return replace(draft, objects=objects, shared=shared)


def _is_read_from(workload: Resource, request: RequestPlace) -> bool:
    """Returns whether a request rests on the workload's own annotations or labels."""
    if request.resource.ref.kind == "Monitor":
        return specs.needs_own_labels(request.resource, workload)
    return request.resource is workload and request.path[:1] == ("metadata",)


def hold_unseen(
    wanted: Sequence[Draft],
    ours: Sequence[Resource],
    sources: Inventory,
    cluster: Inventory,
    settings: Settings,
) -> list[Draft]:
    """Returns the drafts, with each subject held that has objects and cannot be seen whole."""
    requested = {draft.subject for draft in wanted}
    served = {(live.ref.namespace, ownership.marked_subject(live)) for live in ours}
    findings = list(_unlistable_findings(ours, sources))
    for workload in sources.of_kind(*kinds.CUSTOM_WORKLOADS, "DaemonSet", "StatefulSet"):
        if not (workloads.is_custom(workload) and workload.origin):
            continue
        if workload.ref in requested or ownership.key_of(workload.ref) not in served:
            continue
        if finding := _incomplete_manifest_finding(workload, sources, cluster):
            findings.append(finding)
    findings += _left_by_flux(ours, sources, cluster, settings)
    unseen = {
        finding.object: finding
        for finding in findings
        if settings.manages(finding.object.namespace)
    }
    others = (draft for draft in wanted if draft.subject not in unseen)
    return [*others, *(drafts.held(subject, [why]) for subject, why in unseen.items())]


def _left_by_flux(
    ours: Sequence[Resource], sources: Inventory, cluster: Inventory, settings: Settings
) -> Iterator[Finding]:
    """Yields the subjects that have left the files, and that Flux may leave running.

    `diff` reports no loss for those, so `pulumi up` must not delete their monitors. A deployer
    that has left the files too no longer says whether it prunes, so its subjects wait as well.
    """
    if not sources.pruners:
        return
    served = set(map(ownership.subject_key, ours))
    orphans = {
        live.ref: live
        for live in cluster.of_kind(*kinds.WORKLOADS, "Service")
        if ownership.key_of(live.ref) in served
        and not (sources.get(live.ref) or sources.was_deleted(live.ref))
        and any(label in live.labels for label in _FLUX_LABELS)
        and not any(prunes(live.body) for prunes in sources.pruners)
    }
    if not orphans:
        return
    with_orphans = sources.changed(add=orphans.values())
    intents, _ = precedence.read(with_orphans, settings.conventions, only=orphans.__contains__)
    message = "it is no longer in the files, but Flux has not deleted it from the cluster"
    fix = "Delete it from the cluster, or put it back in the files."
    for intent in intents:
        if intent.subject.ref in orphans:
            yield UNSEEN.finding(intent.subject.ref, message, fix)


def _unlistable_findings(ours: Sequence[Resource], sources: Inventory) -> Iterator[Finding]:
    """Yields a finding for each subject whose request was read from a kind that we may not list.

    A subject that a file has now is left out.
    """
    forbidden = {kinds.KINDS[kind].resource for kind in sources.forbidden}
    if not forbidden:
        return
    for live in ours:
        resource = live.annotations.get(ownership.READ_FROM_ANNOTATION)
        if resource not in forbidden:
            continue
        subject = ownership.subject_from_mark(live.ref.namespace, ownership.marked_subject(live))
        written = sources.get(subject)
        if not (written and workloads.is_custom(written)):
            message = f"its request was read from {resource}, which this run may not list"
            fix = "Grant that right, as the role scrapeplan-read from `scrapeplan init` does."
            yield UNSEEN.finding(subject, message, fix)


def _incomplete_manifest_finding(
    manifest: Resource, sources: Inventory, cluster: Inventory
) -> Finding | None:
    """Returns a finding if a manifest asks for no scrape, and its pods may still ask for one."""
    ref = manifest.ref
    if "Pod" not in sources.listed:
        if workloads.has_template(manifest):
            return None
        source = workloads.template_source(manifest) or "its pod template"
        message = f"what it asks for is unknown, since {source} is not in the input"
        fix = "Correct spec.workloadRef, or add what it names to the sources."
        return UNSEEN.finding(ref, message, fix, manifest.locate("spec", "workloadRef"))
    # If a template had the annotation, this change removes it. If none had, a webhook adds it.
    versions = (manifest, cluster.get(ref), sources.base.get(ref) if sources.base else None)
    if any(map(keys.has_scrape_annotation, filter(None, versions))):
        return None
    annotated = filter(keys.has_scrape_annotation, sources.of_kind("Pod", namespace=ref.namespace))
    if not any(workloads.custom_owner(pod, sources) is manifest for pod in annotated):
        return None
    message = "its running pods have scrape annotations that its manifest lacks"
    fix = 'Deploy the manifest. If a webhook adds them, write them or `scrapeplan/ignore: "true"`.'
    return UNSEEN.finding(ref, message, fix, manifest.locate("spec", "template"))
