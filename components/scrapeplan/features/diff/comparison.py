"""Two revisions, or one and the cluster, become a report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from scrapeplan.errors import InputError, UnsafeRunError
from scrapeplan.features.diff import (
    blindness,
    effects,
    findings,
    objects,
    offline,
)
from scrapeplan.features.diff.accounting import (
    prediction_gaps,
    proven_harm,
    remainder,
    unread_parts,
)
from scrapeplan.features.diff.causes import Explainer
from scrapeplan.features.diff.records import Impact, ObjectChange, Report, Unknown, in_object_order
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings import wording
from scrapeplan.findings.wording import counted
from scrapeplan.inventory import ownership
from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline import forecast, planning
from scrapeplan.pipeline.analysis import analyse
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.records import Plan, StackState
from scrapeplan.sources.prometheus.client import Prometheus
from scrapeplan.sources.revisions import Revision, Revisions
from scrapeplan.targets.changes import Effect, TargetChange


def compare(
    revisions: Revisions,
    state: StackState | None = None,
    current: bool = False,
    running: Sequence[Prometheus] = (),
) -> Report:
    """Returns what the change does or, with no base, what `pulumi up` would do.

    With `state`, the stack's Pulumi state, the objects are always those that `up` writes.
    `current` leaves our plan out of both sides. `running` are asked for today's series.
    """
    if revisions.base is None:
        return _with_the_cluster(revisions.head, state, running)
    notes, unknown = list(revisions.notes), [_unusable(e) for e in revisions.base_problems]
    before = _base(revisions.base, current, unknown)
    sources = replace(revisions.head.inputs.sources, base=before.inventory)
    inputs = replace(revisions.head.inputs, sources=sources)
    plan = None if current else _plan(inputs, before, state)
    after = Side(revisions.head, plan or before.plan, analyse(inputs, plan, before.analysis))

    changed = [] if current else _generated(before, after, state, notes)
    changed += objects.hand_written(before, after)
    found = after.analysis.findings
    if revisions.leaves_out_cluster:
        found = offline.provable(found, before.analysis, notes)
        unknown += prediction_gaps.of_left_out_cluster(before, after)
    unknown += prediction_gaps.of_annotations(before, after, has_plan=not current)
    new, older = findings.new_and_older(before, after, found)
    harm = proven_harm.between(before, after)
    report = Report(
        unknown=(*unknown, *unread_parts.between(before, after), *harm.unknown),
        objects=in_object_order(changed),
        new_findings=(*new, *harm.findings),
        older_findings=older,
        stop=revisions.stop or after.plan.stop,
        notes=tuple(notes),
    )
    return _with_effects(report, before, after, running)


def _with_the_cluster(
    head: Revision, state: StackState | None, running: Sequence[Prometheus]
) -> Report:
    plan = planning.make_plan(head.inputs, state)
    after = Side(head, plan, analyse(head.inputs, plan))
    pending = objects.pending(plan, head.inputs)
    # With nothing to write, the cluster stays as it is.
    now = after.analysis
    if pending:
        now = analyse(forecast.before_up(head.inputs), None, after.analysis, is_base=True)
    report = Report(
        unknown=tuple(map(Unknown.of_unread, head.inputs.sources.unread)),
        objects=in_object_order(pending),
        older_findings=after.analysis.findings,
        stop=plan.stop,
    )
    return _with_effects(report, Side(head, Plan(plan.owner), now), after, running)


def _base(base: Revision, current: bool, unknown: list[Unknown]) -> Side:
    """Returns the base's side. A broken base must not stop the change that mends it."""
    inputs, nothing = base.inputs, Plan(base.inputs.settings.owner or ownership.UNCLAIMED)
    try:
        plan = planning.make_plan(inputs) if base.has_plan and not current else nothing
        return Side(base, plan, analyse(inputs, None if current else plan, is_base=True))
    except (InputError, UnsafeRunError) as error:
        unknown.append(_unusable(str(error)))
    # Only specs can be broken at this point. Hand-written monitors are still compared.
    sources = inputs.sources.changed(remove=(e.ref for e in inputs.sources.of_kind("Monitor")))
    return Side(base, nothing, analyse(replace(inputs, sources=sources), nothing, is_base=True))


def _unusable(problem: str) -> Unknown:
    reason = "the base cannot be used, so losses may be unseen and findings count as new"
    return Unknown(f"{reason}: {problem.removesuffix('.')}")


def _plan(inputs: Inputs, before: Side, state: StackState | None) -> Plan:
    if state is not None:
        return planning.make_plan(inputs, state)
    # The state is taken to hold what the base wrote, so that a new owner or scope is followed.
    base = before.plan
    written = base.present if inputs.cluster else base.objects
    patched = (
        [each.ref for each in base.patched] if inputs.cluster else [e.service for e in base.patches]
    )
    state = StackState(frozenset(each.ref for each in written), frozenset(patched), base.owner)
    return planning.make_plan(inputs if inputs.cluster else offline.after(base, inputs), state)


def _generated(
    before: Side, after: Side, state: StackState | None, notes: list[str]
) -> list[ObjectChange]:
    planned = objects.between_plans(before, after)
    if after.revision.inputs.cluster:
        pending = objects.pending(after.plan, after.revision.inputs)
        if earlier := len({each.ref for each in pending} - {each.ref for each in planned}):
            notes.append(
                f"`pulumi up` also writes {counted(earlier, 'object')} that this change "
                "does not touch. Leave out --base to see what that does to the targets."
            )
        planned = planned if state is None else pending
    return planned


def _with_effects(
    report: Report, before: Side, after: Side, running: Sequence[Prometheus]
) -> Report:
    """Returns the report with what becomes of the targets, and of the alerts that read them."""
    found = effects.between(before, after)
    grouped = defaultdict[tuple[Effect, Ref], list[TargetChange]](list)
    for change in found.changes:
        grouped[change.effect, change.target.object].append(change)
    explainer = Explainer(before, after, report.new_findings)
    report = replace(report, impacts=tuple(map(explainer.impact, grouped.values())))
    report = blindness.added_to(report, (before, after), found, explainer, running)
    left = remainder.of(before, after, found.changes)
    report = replace(
        report,
        impacts=tuple(sorted(report.impacts, key=_impact_order)),
        unknown=remainder.once_each((*report.unknown, *found.unknown, *left.unknown)),
        unjudged_programs=left.unjudged_programs,
        not_checked=after.analysis.not_checked,
    )
    return replace(report, notes=(*report.notes, *_assumptions(report, before, after)))


def _assumptions(report: Report, before: Side, after: Side) -> Iterator[str]:
    old, new = before.analysis.prediction, after.analysis.prediction
    outcomes = (*old.outcomes, *new.outcomes)
    is_for_others = bool(outcomes) and all(each.server for each in outcomes)
    if old.assumes_selection and new.assumes_selection and not is_for_others:
        yield "There is no Prometheus object in the input, so every monitor counts as selected."
    if unknown := sorted({str(ref) for ref, _ in new.unpredicted}):
        yield f"Not fully predicted: {wording.some(unknown)}."
    if "PrometheusRule" in after.inventory.forbidden:
        yield "PrometheusRules cannot be read, so affected alerts may be missing."
    if before.revision is not after.revision and _rests_on_the_plan(report, before, after):
        yield (
            "This counts on the monitors that scrapeplan generates and `pulumi up` applies. "
            "If you do not use those, give `--current`."
        )


def _rests_on_the_plan(report: Report, before: Side, after: Side) -> bool:
    touched = {each.target.monitor for impact in report.impacts for each in impact.changes}
    touched.update(each.ref for each in report.objects)
    planned = (each for side in (before, after) for each in side.plan.objects)
    return any(each.ref in touched and ownership.is_generated(each) for each in planned)


def _impact_order(impact: Impact) -> tuple[object, ...]:
    """Returns a sort key. Impacts with alerts come first, so that a cut report still has them."""
    kind, namespace, name = impact.object
    return get_args(Effect).index(impact.effect), not impact.alerts, namespace, name, kind
