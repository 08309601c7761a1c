"""Compares two revisions, or a revision with the cluster, and builds the report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from scrapeplan.errors import InputError, UnsafeRunError
from scrapeplan.features.diff import (
    blindness,
    effects,
    findings,
    firing,
    objects,
    offline,
    rerouting,
)
from scrapeplan.features.diff.accounting import (
    prediction_gaps,
    proven_harm,
    remainder,
    unread_parts,
)
from scrapeplan.features.diff.causes import Explainer
from scrapeplan.features.diff.records import (
    NO_SERVER_NOTE,
    Impact,
    ObjectChange,
    Report,
    Unknown,
    in_object_order,
)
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

    With `state`, the stack's Pulumi state, the reported objects are always those that `up` writes.
    `current` leaves scrapeplan's generated objects out of both sides. `running` are Prometheus
    servers to query for their current series.
    """
    if revisions.base is None:
        return _compare_with_cluster(revisions.head, state, running)
    notes, unknown = (
        list(revisions.notes),
        [_unusable_base(problem) for problem in revisions.base_problems],
    )
    before = _base_side(revisions.base, current, unknown)
    sources = replace(revisions.head.inputs.sources, base=before.inventory)
    inputs = replace(revisions.head.inputs, sources=sources)
    plan = None if current else _plan_after_base(inputs, before, state)
    after = Side(revisions.head, plan or before.plan, analyse(inputs, plan, before.analysis))

    changed = [] if current else _generated_changes(before, after, state, notes)
    changed += objects.hand_written(before, after)
    head_findings = after.analysis.findings
    if revisions.leaves_out_cluster:
        head_findings = offline.provable_findings(head_findings, before.analysis, notes)
        unknown += prediction_gaps.of_left_out_cluster(before, after)
    unknown += prediction_gaps.of_annotations(before, after, has_plan=not current)
    new, older = findings.new_and_older(before, after, head_findings)
    obstacles = after.analysis.obstacles.with_unproved(new)
    after = replace(after, analysis=replace(after.analysis, obstacles=obstacles))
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


def _compare_with_cluster(
    head: Revision, state: StackState | None, running: Sequence[Prometheus]
) -> Report:
    """Returns what `pulumi up` would change in the cluster."""
    plan = planning.make_plan(head.inputs, state)
    after = Side(head, plan, analyse(head.inputs, plan))
    pending = objects.pending(plan, head.inputs)
    # With nothing to write, the cluster stays as it is.
    live = after.analysis
    if pending:
        live = analyse(
            forecast.with_live_managed_monitors(head.inputs), None, after.analysis, is_base=True
        )
    report = Report(
        unknown=tuple(map(Unknown.of_unread, head.inputs.sources.unread)),
        objects=in_object_order(pending),
        older_findings=after.analysis.findings,
        stop=plan.stop,
    )
    return _with_effects(report, Side(head, Plan(plan.owner), live), after, running)


def _base_side(base: Revision, current: bool, unknown: list[Unknown]) -> Side:
    """Plans and analyses the base. If that fails, appends to `unknown` and leaves the specs out.

    A broken base must not stop the change that mends it.
    """
    inputs, empty_plan = base.inputs, Plan(base.inputs.settings.owner or ownership.UNCLAIMED)
    try:
        plan = planning.make_plan(inputs) if base.has_plan and not current else empty_plan
        return Side(base, plan, analyse(inputs, None if current else plan, is_base=True))
    except (InputError, UnsafeRunError) as error:
        unknown.append(_unusable_base(str(error)))
    # Only specs can be broken at this point. Hand-written monitors are still compared.
    sources = inputs.sources.changed(
        remove=(spec.ref for spec in inputs.sources.of_kind("Monitor"))
    )
    return Side(
        base, empty_plan, analyse(replace(inputs, sources=sources), empty_plan, is_base=True)
    )


def _unusable_base(problem: str) -> Unknown:
    reason = "the base cannot be used, so losses may be unseen and findings count as new"
    return Unknown(f"{reason}: {problem.removesuffix('.')}")


def _plan_after_base(inputs: Inputs, before: Side, state: StackState | None) -> Plan:
    """Plans the head revision. Without a Pulumi state, assumes that the base was applied."""
    if state is not None:
        return planning.make_plan(inputs, state)
    # With the base's objects in the state, the plan follows a change of owner or scope.
    base = before.plan
    if inputs.cluster:
        written = frozenset(resource.ref for resource in base.present)
        patched = frozenset(service.ref for service in base.patched)
    else:
        written = frozenset(resource.ref for resource in base.objects)
        patched = frozenset(patch.service for patch in base.patches)
        inputs = offline.as_if_applied(base, inputs)
    return planning.make_plan(inputs, StackState(written, patched, base.owner))


def _generated_changes(
    before: Side, after: Side, state: StackState | None, notes: list[str]
) -> list[ObjectChange]:
    """Returns the changes to what scrapeplan writes, and notes any other pending writes."""
    planned = objects.between_plans(before, after)
    if after.revision.inputs.cluster:
        pending = objects.pending(after.plan, after.revision.inputs)
        if unrelated := len(
            {change.ref for change in pending} - {change.ref for change in planned}
        ):
            notes.append(
                f"`pulumi up` also writes {counted(unrelated, 'object')} that this change "
                "does not touch. Leave out --base to see what that does to the targets."
            )
        planned = planned if state is None else pending
    return planned


def _with_effects(
    report: Report, before: Side, after: Side, running: Sequence[Prometheus]
) -> Report:
    """Returns the report with what becomes of the targets, and of the alerts that read them."""
    target_effects = effects.between(before, after)
    grouped = defaultdict[tuple[Effect, Ref], list[TargetChange]](list)
    for change in target_effects.changes:
        grouped[change.effect, change.target.object].append(change)
    explainer = Explainer(before, after, report.new_findings)
    report = replace(report, impacts=tuple(map(explainer.impact, grouped.values())))
    report = blindness.with_costs(report, (before, after), target_effects, explainer, running)
    report = firing.with_new_faults(report, before, after)
    report = rerouting.with_reroutings(report, before, after)
    unjudged = remainder.of(before, after, target_effects.changes)
    report = replace(
        report,
        impacts=tuple(sorted(report.impacts, key=_impact_order)),
        unknown=remainder.first_per_object(
            (*report.unknown, *target_effects.unknown, *unjudged.unknown)
        ),
        unjudged_programs=unjudged.unjudged_programs,
        not_checked=after.analysis.not_checked,
    )
    return replace(report, notes=(*report.notes, *_assumptions(report, before, after)))


def _assumptions(report: Report, before: Side, after: Side) -> Iterator[str]:
    """Yields the notes on what the comparison assumed or could not see."""
    old, new = before.analysis.prediction, after.analysis.prediction
    outcomes = (*old.outcomes, *new.outcomes)
    all_have_a_server = bool(outcomes) and all(outcome.server for outcome in outcomes)
    if old.assumes_selection and new.assumes_selection and not all_have_a_server:
        yield NO_SERVER_NOTE
    if unknown := sorted({str(ref) for ref, _ in new.unpredicted}):
        yield f"Not fully predicted: {wording.some(unknown)}."
    if "PrometheusRule" in after.inventory.forbidden:
        yield "PrometheusRules cannot be read, so affected alerts may be missing."
    if before.revision is not after.revision and _involves_generated_objects(report, before, after):
        yield (
            "This counts on the monitors that scrapeplan generates and `pulumi up` applies. "
            "If you do not use those, give `--current`."
        )


def _involves_generated_objects(report: Report, before: Side, after: Side) -> bool:
    """Returns whether a reported object, or a changed target's monitor, is a generated one."""
    touched = {change.target.monitor for impact in report.impacts for change in impact.changes}
    touched.update(change.ref for change in report.objects)
    planned = (resource for side in (before, after) for resource in side.plan.objects)
    return any(resource.ref in touched and ownership.is_generated(resource) for resource in planned)


def _impact_order(impact: Impact) -> tuple[object, ...]:
    """Returns a sort key. Impacts with alerts come first, so that a cut report still has them."""
    kind, namespace, name = impact.object
    return get_args(Effect).index(impact.effect), not impact.alerts, namespace, name, kind
