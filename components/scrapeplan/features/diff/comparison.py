"""Two revisions, or one and the cluster, become a report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from scrapeplan.errors import InputError, UnsafeRunError
from scrapeplan.features.diff import findings, objects, offline
from scrapeplan.features.diff.causes import Explainer
from scrapeplan.features.diff.records import Impact, ObjectChange, Report, in_object_order
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings import wording
from scrapeplan.findings.records import Finding
from scrapeplan.findings.wording import counted
from scrapeplan.inventory import ownership
from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline import planning
from scrapeplan.pipeline.analysis import analyse
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.records import Plan, StackState
from scrapeplan.rules import alerts
from scrapeplan.sources.revisions import Revision, Revisions, unusable_base
from scrapeplan.targets import changes
from scrapeplan.targets.changes import Effect, TargetChange


def compare(revisions: Revisions, state: StackState | None = None) -> Report:
    """With `state`, the stack's Pulumi state, the objects are always those that `up` writes."""
    inputs, notes = revisions.head.inputs, list(revisions.notes)
    before = _base(revisions.base, notes) if revisions.base else None
    plan = _plan(inputs, before, state)
    after = Side(revisions.head, plan, analyse(inputs, plan))
    if before is None:
        changed = objects.pending(plan, inputs)
        # With nothing to write, the cluster stays as it is.
        now = analyse(inputs, None) if changed else after.analysis
        before = Side(revisions.head, Plan(plan.owner), now)
        new, older = tuple[Finding, ...](), after.analysis.findings
    else:
        changed = _objects(before, after, state, notes)
        found = after.analysis.findings
        if revisions.leaves_out_cluster:
            found = offline.provable(found, before.analysis, notes)
        new, older = findings.split(before.analysis.findings, found)
    impacts = _impacts(before, after, new, notes)
    return Report(
        impacts=impacts,
        objects=in_object_order(changed),
        new_findings=new,
        older_findings=older,
        stop=revisions.stop or plan.stop,
        notes=(*notes, *_assumptions(before, after)),
        not_checked=after.analysis.not_checked,
    )


def _base(base: Revision, notes: list[str]) -> Side:
    """A broken base must not stop the change that mends it."""
    inputs, nothing = base.inputs, Plan(base.inputs.settings.owner or ownership.UNCLAIMED)
    try:
        plan = planning.make_plan(inputs) if base.has_plan else nothing
        return Side(base, plan, analyse(inputs, plan))
    except (InputError, UnsafeRunError) as error:
        notes.append(unusable_base(str(error)))
    # Only specs can be broken at this point. Hand-written monitors are still compared.
    sources = inputs.sources.changed(remove=(e.ref for e in inputs.sources.of_kind("Monitor")))
    return Side(base, nothing, analyse(replace(inputs, sources=sources), nothing))


def _plan(inputs: Inputs, before: Side | None, state: StackState | None) -> Plan:
    if before is None or state is not None:
        return planning.make_plan(inputs, state)
    # The state is taken to hold what the base wrote, so that a new owner or scope is followed.
    base = before.plan
    written = base.present if inputs.cluster else base.objects
    patched = (
        [each.ref for each in base.patched] if inputs.cluster else [e.service for e in base.patches]
    )
    state = StackState(frozenset(each.ref for each in written), frozenset(patched), base.owner)
    return planning.make_plan(inputs if inputs.cluster else offline.after(base, inputs), state)


def _objects(
    before: Side, after: Side, state: StackState | None, notes: list[str]
) -> list[ObjectChange]:
    planned = objects.between_plans(before.plan, after.plan)
    if after.revision.inputs.cluster:
        pending = objects.pending(after.plan, after.revision.inputs)
        if earlier := len({each.ref for each in pending} - {each.ref for each in planned}):
            notes.append(
                f"`pulumi up` also writes {counted(earlier, 'object')} that this change "
                "does not touch. Leave out --base to see what that does to the targets."
            )
        planned = planned if state is None else pending
    return planned + objects.hand_written(before.analysis.inventory, after.analysis.inventory)


def _impacts(
    before: Side, after: Side, new_findings: Sequence[Finding], notes: list[str]
) -> tuple[Impact, ...]:
    old, new = before.analysis.prediction, after.analysis.prediction
    if old.servers and not new.servers:
        # Here the lack of a Prometheus is no gap in the input: the last one was deleted.
        new = replace(new, outcomes=())
    paired = changes.changes(old, new)
    affected = alerts.affected(paired, new.targets, after.analysis.inventory)
    if affected.unread:
        notes.append(f"Rules whose PromQL cannot be read: {wording.some(affected.unread)}.")
    grouped = defaultdict[tuple[Effect, Ref], list[TargetChange]](list)
    for change in paired:
        grouped[change.effect, change.target.object].append(change)
    explainer = Explainer(before, after, new_findings)
    impacts = (
        Impact(
            *key,
            changes=tuple(found),
            causes=explainer.causes(found),
            fix=explainer.fix(found) if key[0] == "lost" else None,
            alerts=affected.alerts.get(key, ()),
        )
        for key, found in grouped.items()
    )
    return tuple(sorted(impacts, key=_impact_order))


def _assumptions(before: Side, after: Side) -> Iterator[str]:
    old, new = before.analysis.prediction, after.analysis.prediction
    if old.assumes_selection and new.assumes_selection:
        yield "There is no Prometheus object in the input, so every monitor counts as selected."
    if unknown := sorted({str(ref) for ref, _ in new.unpredicted}):
        yield f"Not fully predicted: {wording.some(unknown)}."
    if "PrometheusRule" in after.analysis.inventory.forbidden:
        yield "PrometheusRules cannot be read, so affected alerts may be missing."


def _impact_order(impact: Impact) -> tuple[object, ...]:
    """Those that take an alert with them come first, so a report that is cut short has them."""
    kind, namespace, name = impact.object
    return get_args(Effect).index(impact.effect), not impact.alerts, namespace, name, kind
