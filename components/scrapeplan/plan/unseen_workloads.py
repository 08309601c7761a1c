"""Workloads whose request a run may not see. Their objects are held, and not deleted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import keys, precedence, specs
from scrapeplan.intents.records import Intent, Place
from scrapeplan.inventory import kinds, ownership, workloads
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.plan import drafts
from scrapeplan.plan.drafts import Draft
from scrapeplan.settings import Settings

UNSEEN = Check("plan/unseen", "warning")

_FLUX_LABELS = ("kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name")


def marked(draft: Draft, intent: Intent, inventory: Inventory) -> Draft:
    """Returns the draft, marked if only the right to list its workload's kind shows the request.

    Without the mark, a run that lacks that right would take the request to be gone.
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
    objects = tuple(drafts.with_annotations(each, mark) for each in draft.objects)
    if shared := draft.shared:
        shared = shared._replace(service=drafts.with_annotations(shared.service, mark))
    return replace(draft, objects=objects, shared=shared)


def _is_read_from(workload: Resource, request: Place) -> bool:
    """Returns whether a request rests on the workload's own annotations or labels."""
    if request.resource.ref.kind == "Monitor":
        return specs.needs_own_labels(request.resource, workload)
    return request.resource is workload and request.path[:1] == ("metadata",)


def held(
    wanted: Sequence[Draft],
    ours: Sequence[Resource],
    sources: Inventory,
    cluster: Inventory,
    settings: Settings,
) -> list[Draft]:
    """Returns the drafts, with each subject held that has objects and cannot be seen whole."""
    asked = {each.subject for each in wanted}
    served = {(e.ref.namespace, ownership.marked_subject(e)) for e in ours}
    unasked = (
        each
        for each in sources.of_kind(*kinds.CUSTOM_WORKLOADS, "DaemonSet", "StatefulSet")
        if workloads.is_custom(each) and each.origin and each.ref not in asked
        if (each.ref.namespace, ownership.subject_mark(each.ref)) in served
    )
    found = (*_forbidden(ours, sources), *(_incomplete(e, sources, cluster) for e in unasked))
    found += tuple(_left_by_flux(ours, sources, cluster, settings))
    unseen = {e.object: e for e in found if e and settings.manages(e.object.namespace)}
    others = (each for each in wanted if each.subject not in unseen)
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
        if (live.ref.namespace, ownership.subject_mark(live.ref)) in served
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


def _forbidden(ours: Sequence[Resource], sources: Inventory) -> Iterator[Finding]:
    """Yields the subjects that a run with wider rights has marked, unless a file has them now."""
    hidden = {kinds.KINDS[each].resource for each in sources.forbidden}
    for each in ours if hidden else ():
        if (resource := each.annotations.get(ownership.READ_FROM_ANNOTATION)) in hidden:
            spelling, _, name = ownership.marked_subject(each).partition("/")
            subject = Ref(kinds.spelled(spelling), each.ref.namespace, name)
            if not ((written := sources.get(subject)) and workloads.is_custom(written)):
                message = f"its request was read from {resource}, which this run may not list"
                fix = "Grant that right, as the role scrapeplan-read from `scrapeplan init` does."
                yield UNSEEN.finding(subject, message, fix)


def _incomplete(manifest: Resource, sources: Inventory, cluster: Inventory) -> Finding | None:
    """Returns why a manifest that asks for nothing does not show that its pods ask for nothing."""
    ref = manifest.ref
    if "Pod" not in sources.listed:
        if workloads.has_template(manifest):
            return None
        source = workloads.referenced_by(manifest) or "its pod template"
        message = f"what it asks for is unknown, since {source} is not in the input"
        fix = "Correct spec.workloadRef, or add what it names to the sources."
        return UNSEEN.finding(ref, message, fix, manifest.locate("spec", "workloadRef"))
    # If a template had the annotation, this change removes it. If none had, a webhook adds it.
    versions = (manifest, cluster.get(ref), sources.base.get(ref) if sources.base else None)
    if any(map(keys.are_on, filter(None, versions))):
        return None
    annotated = filter(keys.are_on, sources.of_kind("Pod", namespace=ref.namespace))
    if not any(workloads.custom_owner(pod, sources) is manifest for pod in annotated):
        return None
    message = "its running pods have scrape annotations that its manifest lacks"
    fix = 'Deploy the manifest. If a webhook adds them, write them or `scrapeplan/ignore: "true"`.'
    return UNSEEN.finding(ref, message, fix, manifest.locate("spec", "template"))
