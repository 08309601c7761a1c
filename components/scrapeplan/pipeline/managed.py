"""The hand-written monitors of sources with `manage: true`: applied, held, deleted or given back.

Such a monitor is its own subject. In the cluster it is annotated with its source, so a later run
can tell a deleted file from a source that is no longer managed.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from scrapeplan.checks import silencing
from scrapeplan.checks.input import refused
from scrapeplan.checks.monitor import unknown_fields
from scrapeplan.findings import catalog
from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import some
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operator import hand_written
from scrapeplan.inventory.resources import FieldPath, Json, Ref, Resource, dig, dotted
from scrapeplan.pipeline import vetting
from scrapeplan.pipeline.inputs import Inputs, ManagedSource
from scrapeplan.plan.desired import drafts
from scrapeplan.plan.desired.drafts import Draft
from scrapeplan.plan.reconcile import live_objects, reconciling
from scrapeplan.settings import Settings

FIELD_STAYS = Check("managed/field-stays", "warning")
FORBIDDEN = Check("managed/forbidden", "error")
GIVEN_BACK = Check("managed/given-back", "info")
NAME_TAKEN = Check("managed/name-taken", "error")
NOT_DELETED = Check("managed/not-deleted", "warning")
OTHER_NAMESPACE = Check("managed/other-namespace", "info")
UNLABELLED = Check("managed/unlabelled", "error")


@dataclass(frozen=True, slots=True)
class Decisions:
    """What a run does with the managed monitors."""

    drafts: tuple[Draft, ...] = ()
    # Monitors that stay in the cluster, and stop being ours.
    given_back: frozenset[Ref] = frozenset()
    # Monitors whose files are gone.
    deleted: frozenset[Ref] = frozenset()
    findings: tuple[Finding, ...] = ()


def decide(inputs: Inputs, deployed: reconciling.Deployed, known: Inventory) -> Decisions:
    """Returns what becomes of each monitor that is managed now, or is to be.

    `known` holds the sources and the servers.
    """
    settings, cluster, state = inputs.settings, deployed.cluster, deployed.state
    wanted, findings = _drafts_of_files(inputs.managed_monitors, deployed, known, settings)
    sources_by_path = {source.path: source for source in inputs.managed}
    given_back, deleted = set[Ref](), set[Ref]()
    for live in deployed.ours:
        ref, path = live.ref, live.annotations.get(ownership.SOURCE_ANNOTATION, "")
        if ref in wanted or not ownership.is_hand_written(live):
            continue
        if why := _why_given_back(ref, path, inputs):
            if ref in state.objects or settings.manages(ref.namespace):
                given_back.add(ref)
                findings.append(_given_back_finding(ref, why))
        elif doubt := _reason_not_to_delete(ref, sources_by_path[path], wanted, cluster):
            wanted[ref] = drafts.held(ref, [doubt])
        else:
            deleted.add(ref)
    return Decisions(
        tuple(wanted.values()), frozenset(given_back), frozenset(deleted), tuple(findings)
    )


def _drafts_of_files(
    monitors: Mapping[Ref, ManagedSource],
    deployed: reconciling.Deployed,
    known: Inventory,
    settings: Settings,
) -> tuple[dict[Ref, Draft], list[Finding]]:
    """Returns a draft for each managed monitor, and a note on those outside our namespaces."""
    cluster, our_refs = deployed.cluster, {live.ref for live in deployed.ours}
    wanted, findings = dict[Ref, Draft](), list[Finding]()
    for ref, source in monitors.items():
        written = source.inventory.objects[ref]
        if not settings.manages(ref.namespace):
            if ref.namespace not in settings.release:
                findings.append(_other_namespace_finding(written))
            continue
        faults = [
            *_file_faults(written, source.inventory, settings),
            *_cluster_obstacles(written, cluster),
        ]
        if faults:
            wanted[ref] = drafts.held(ref, faults)
            continue
        planned = hand_written.as_managed(written, source.path)
        staying = _leftover_field_findings(planned, cluster.get(ref), ref in deployed.state.objects)
        draft = vetting.vetted(Draft(ref, (planned,), findings=staying), known, cluster, settings)
        wanted[ref] = reconciling.check_writable(draft, our_refs, cluster, settings)
    return wanted, findings


def without_files(inputs: Inputs) -> Inventory:
    """Returns the sources without the managed monitors, to stand in for the cluster offline."""
    files = [
        ref
        for ref, source in inputs.managed_monitors.items()
        if inputs.sources.get(ref) is source.inventory.objects[ref]
    ]
    return inputs.sources.changed(remove=files) if files else inputs.sources


def once_applied(
    inventory: Inventory, decisions: Decisions, inputs: Inputs, cluster: Inventory
) -> Inventory:
    """Returns the inventory with each managed monitor as this run leaves it.

    These are the versions that may cover an annotation. So a scrape passes between a managed
    monitor and a generated one in one run, in either direction.
    """
    if not decisions.drafts and not decisions.deleted:
        return inventory
    after, absent = list[Resource](), {*decisions.deleted}
    for draft in decisions.drafts:
        if draft.objects and draft.subject not in inputs.refusals.reasons:
            after += draft.objects
        elif live := cluster.get(draft.subject):
            after.append(live)
        elif inputs.cluster:
            absent.add(draft.subject)
    decided = {draft.subject for draft in decisions.drafts}
    shadowed = tuple(duplicate for duplicate in inventory.shadowed if duplicate.ref not in decided)
    return replace(inventory.changed(after, absent), shadowed=shadowed)


def merge_with_generated(
    generated: Sequence[Draft], decisions: Decisions, cluster: Inventory
) -> list[Draft]:
    """Returns the generated and the managed drafts together, one for each subject.

    If a managed monitor has the name of a generated one, one of the two subjects is held.
    """
    if not decisions.drafts:
        return list(generated)
    by_subject = {draft.subject: draft for draft in generated}
    requesters = {planned.ref: draft.subject for draft in generated for planned in draft.objects}
    held_subjects = {
        ownership.key_of(subject): subject for subject, draft in by_subject.items() if draft.is_held
    }
    for draft in decisions.drafts:
        ref, live = draft.subject, cluster.get(draft.subject)
        is_generated = live is not None and ownership.is_generated(live)
        rival = requesters.get(ref)
        if rival is None and live and is_generated:
            rival = held_subjects.get(ownership.subject_key(live))
        if rival and rival != ref:
            finding = _name_taken_finding(draft, rival)
            # Whichever of the two the cluster has keeps the name.
            if live is None or is_generated:
                draft = drafts.held(ref, [*draft.findings, finding])
            else:
                findings = (*by_subject[rival].findings, replace(finding, object=rival))
                by_subject[rival] = drafts.held(rival, findings)
        # Rancher's annotations on a monitor ask for Services, which have it as their subject.
        if ref in by_subject:
            draft = _with_linked_services(draft, by_subject[ref])
        by_subject[ref] = draft
    return list(by_subject.values())


def _with_linked_services(monitor: Draft, services: Draft) -> Draft:
    """Returns one draft for a managed monitor and its Services. It is held if either is."""
    findings = (*monitor.findings, *services.findings)
    if monitor.is_held or services.is_held:
        return drafts.held(monitor.subject, findings)
    return replace(services, objects=(*monitor.objects, *services.objects), findings=findings)


def _file_faults(written: Resource, files: Inventory, settings: Settings) -> Iterator[Finding]:
    """Yields the reasons why kubectl would not apply this file as its author meant it."""
    ref = written.ref
    for other in (duplicate for duplicate in files.shadowed if duplicate.ref == ref):
        message = f"defined twice in one source, differently; the other is at {other.locate()}"
        fix = "Remove one. A managed source holds whole monitors, and no Kustomize patches."
        yield catalog.AMBIGUOUS.finding(ref, message, fix, written.locate())
    refusals = tuple(refusal for refusal in files.refusals if refusal.resource.ref == ref)
    alone = Inventory({ref: written}, refusals=refusals)
    yield from refused.findings(alone)
    # A newer operator may have such a field, so this check can be silenced.
    unknown = silencing.without_silenced(unknown_fields.findings(alone), alone, settings)
    yield from (finding for finding in unknown if finding.severity == "error")


def _cluster_obstacles(written: Resource, cluster: Inventory) -> Iterator[Finding]:
    """Yields a finding if we may not list the monitor's kind, or someone else has its name."""
    ref, live = written.ref, cluster.get(written.ref)
    if ref.kind in cluster.forbidden:
        message = f"not applied: the cluster does not let us list {kinds.KINDS[ref.kind].plural}"
        fix = "Grant the rights in the rbac.yaml that `scrapeplan init` writes."
        yield FORBIDDEN.finding(ref, message, fix, written.locate())
    elif live and (not ownership.owner_of(live) or ownership.is_copy(live)):
        message = "not applied: the cluster has a monitor of this name that nobody has handed over"
        fix = "Run `scrapeplan import -s STACK --yes`, or give this one another name."
        yield UNLABELLED.finding(ref, message, fix, written.locate())


def _leftover_field_findings(
    planned: Resource, live: Resource | None, is_stored: bool
) -> tuple[Finding, ...]:
    """Returns findings on the fields that the file lacks, and that another field manager keeps."""
    findings = []
    for entry in live.metadata.get("managedFields", ()) if live else ():
        manager, is_kubectl = entry.get("manager"), hand_written.is_kubectl(entry)
        if manager == ownership.FIELD_MANAGER or (is_kubectl and is_stored):
            continue
        owned = dig(entry, "fieldsV1", "f:spec")
        if paths := list(_undeclared_paths(live_objects.as_stored(planned.spec), owned, ("spec",))):
            fields = some(map(dotted, paths))
            message = f"the file lacks {fields}, which stays because {manager} has set it"
            fix = "Run `pulumi up` once more." if is_kubectl else "Remove it with `kubectl edit`."
            findings.append(FIELD_STAYS.finding(planned.ref, message, fix, planned.locate("spec")))
    return tuple(findings)


def _undeclared_paths(declared: Json, owned: Json, path: FieldPath) -> Iterator[FieldPath]:
    """Yields the paths that `owned`, a tree from `managedFields`, has and `declared` lacks."""
    for name in (key.removeprefix("f:") for key in owned if key.startswith("f:")):
        if name not in declared:
            yield (*path, name)
        elif isinstance(declared[name], dict):
            yield from _undeclared_paths(declared[name], owned[f"f:{name}"], (*path, name))


def _why_given_back(ref: Ref, path: str, inputs: Inputs) -> str | None:
    """Returns why a managed monitor is given back, or None if its file was simply deleted."""
    if not inputs.settings.manages(ref.namespace):
        return f"the stack no longer has the namespace {ref.namespace}"
    if not path:
        return f"no managed file has it, and its annotation {ownership.SOURCE_ANNOTATION} is gone"
    if all(source.path != path for source in inputs.managed):
        return f"its source, {path}, is no longer managed"
    return "it is now in a source that is not managed" if ref in inputs.unmanaged else None


def _reason_not_to_delete(
    ref: Ref, source: ManagedSource, wanted: dict[Ref, Draft], cluster: Inventory
) -> Finding | None:
    """Returns a finding if the monitor may be missing from its source by accident."""
    files, finding = source.inventory, NOT_DELETED.finding
    for unknown in files.passed_over:
        if unknown.object == ref:
            fix = f"Write `apiVersion: {kinds.KINDS[ref.kind].api_version}`, or remove it."
            message = "not deleted: its file has another API group"
            return finding(ref, message, fix, unknown.origin.locate("apiVersion"))
    for candidate in files.of_kind(ref.kind):
        # It may have been renamed, or its file may have lost the line with its namespace.
        is_alike = candidate.spec.get("selector") == cluster.objects[ref].spec.get("selector")
        is_renamed = candidate.ref.namespace == ref.namespace and is_alike
        is_moved = candidate.ref == ref._replace(namespace=source.default_namespace)
        is_applied = candidate.ref in wanted and wanted[candidate.ref].objects
        if (is_renamed or is_moved) and not is_applied and not cluster.get(candidate.ref):
            message = f"not deleted: it may have become {candidate.ref}, which is not applied"
            return finding(
                ref, message, "Fix the findings on that one.", candidate.locate("metadata")
            )
    if files.blank_files:
        message = f"not deleted: it may have been in {some(files.blank_files)}, which is empty"
        return finding(ref, message, "Write that file again, or remove it.")
    return None


def _other_namespace_finding(written: Resource) -> Finding:
    message = f"not applied: {written.ref.namespace} is not one of the stack's namespaces"
    fix = "Correct metadata.namespace, or add it to the setting `namespaces`."
    location = written.locate("metadata", "namespace")
    return OTHER_NAMESPACE.finding(written.ref, message, fix, location)


def _given_back_finding(ref: Ref, why: str) -> Finding:
    message = f"given back, and not deleted, because {why}"
    fix = "If nobody needs it, delete it with kubectl."
    return GIVEN_BACK.finding(ref, message, fix)


def _name_taken_finding(draft: Draft, rival: Ref) -> Finding:
    message = f"the managed {draft.subject} has the name of the monitor that {rival} needs"
    location = draft.objects[0].locate("metadata", "name") if draft.objects else None
    finding = NAME_TAKEN.finding(draft.subject, message, "Rename the managed one.")
    return replace(finding, location=location or finding.location)
