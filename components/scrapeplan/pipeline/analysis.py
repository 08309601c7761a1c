"""An inventory's targets and findings: what every report is made from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from scrapeplan.checks import examiner, silencing
from scrapeplan.checks.input import refused
from scrapeplan.checks.interface import CheckContext, WholeInput
from scrapeplan.checks.monitor import (
    no_targets,
    ports,
    rejected,
)
from scrapeplan.checks.obstacles import Obstacles
from scrapeplan.checks.rule import never_firing
from scrapeplan.checks.scrape import duplicates, listeners, network_policy
from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings import catalog
from scrapeplan.findings.records import Finding, in_order
from scrapeplan.inventory import ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.pipeline import existing_scrapes, forecast, unrendered, vetting
from scrapeplan.pipeline.check_ids import all_checks
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan import names
from scrapeplan.plan.desired import for_services
from scrapeplan.plan.records import Plan
from scrapeplan.rules.evaluation import Evaluation
from scrapeplan.rules.series.observed import Series
from scrapeplan.settings import Settings
from scrapeplan.targets.engine import Prediction, predict
from scrapeplan.targets.plain_jobs import PlainJob

# For a finding of the plan on a subject: the findings on its monitor that would only repeat it.
_CONSEQUENCES = {
    # A held monitor still asks for the port that is gone.
    catalog.UNKNOWN_PORT.id: (ports.NO_PORT.id,),
    # A monitor that is kept until its successor is in the cluster would scrape twice only after
    # that. An endpoint for the pods of an earlier template has no target once those are gone.
    catalog.NOT_IN_CLUSTER.id: (duplicates.SCRAPED_TWICE.id, no_targets.DROPPED.id),
    # A Service's port number is not one that the pods should declare or open.
    for_services.SERVICE_PORT.id: (network_policy.BLOCKED.id, listeners.UNDECLARED_PORT.id),
}


@dataclass(frozen=True, slots=True)
class Analysis:
    """The predicted targets of an inventory, and all that the checks say about them."""

    inventory: Inventory
    prediction: Prediction
    # The findings of the plan and of the checks, after severities and silencing, the worst first.
    findings: tuple[Finding, ...]
    not_checked: tuple[NotChecked, ...]
    rules: Evaluation
    obstacles: Obstacles


def analyse(
    inputs: Inputs, plan: Plan | None, earlier: Analysis | None = None, is_base: bool = False
) -> Analysis:
    """Returns the targets and findings once the plan is applied or, with none, as things are.

    `earlier` is the analysis of similar inputs, whose scrape pools are reused. `is_base` skips the
    slow checks on the base of a diff, and leaves them to `findings_of_base`.
    """
    inventory = forecast.deployed(inputs) if plan is None else _after(inputs, plan)
    analysis = analyse_inventory(inventory, inputs.settings, plan, inputs.jobs, earlier, is_base)
    return replace(analysis, not_checked=(*analysis.not_checked, *inputs.refusals.not_checked))


def analyse_inventory(
    inventory: Inventory,
    settings: Settings,
    plan: Plan | None = None,
    jobs: Sequence[PlainJob] = (),
    earlier: Analysis | None = None,
    is_base: bool = False,
) -> Analysis:
    """Predicts the inventory's targets, and runs the checks.

    `plan` is the plan that has been applied to the inventory, if any. Its findings are included.
    """
    prediction = predict(inventory, jobs=jobs, earlier=earlier.prediction if earlier else None)
    whole = _whole_input(Evaluation(prediction), settings, plan)
    examined = examiner.examine(prediction, whole, lambda check: not (is_base and check.is_slow))
    findings = [
        *whole.plan_findings,
        *unrendered.broken_source_findings(inventory),
        *examined.findings,
    ]
    reported = in_order(silencing.without_silenced(findings, inventory, settings))
    reported_faults = silencing.without_silenced(examined.obstacles.findings(), inventory, settings)
    obstacles = examined.obstacles.only(reported_faults)
    return Analysis(inventory, prediction, reported, examined.not_checked, whole.rules, obstacles)


def findings_of_base(
    base: Analysis, plan: Plan, settings: Settings, later: Iterable[Finding]
) -> list[Finding]:
    """Returns enough of the base's findings to tell which of the `later` findings are new.

    The slow checks run here, and only on objects with the namespace and name of a later finding.
    """
    named = {finding.object[1:] for finding in later}
    whole = _whole_input(base.rules, settings, plan)
    whole = replace(whole, is_wanted=lambda ref: ref[1:] in named)
    examined = examiner.examine(base.prediction, whole, lambda check: check.is_slow)
    return [
        *base.findings,
        *silencing.without_silenced(examined.findings, base.inventory, settings),
    ]


def with_dead_rules(
    analysis: Analysis, settings: Settings, today: Series | None = None
) -> Analysis:
    """Returns the analysis with the rules that never fire judged again, by `today`'s series."""
    whole = WholeInput(settings, analysis.rules, all_checks, live_series=today)
    context = CheckContext(analysis.prediction)
    results = list(never_firing.rules_that_never_fire.run(whole, context))
    judged = (result for result in results if isinstance(result, Finding))
    findings = [old for old in analysis.findings if old.check not in never_firing.CHECKS]
    findings += silencing.without_silenced(judged, analysis.inventory, settings)
    not_checked = [old for old in analysis.not_checked if old.name != never_firing.NOT_CHECKED]
    not_checked += (result for result in results if isinstance(result, NotChecked))
    return replace(analysis, findings=in_order(findings), not_checked=tuple(not_checked))


def findings_on_ours(inputs: Inputs, plan: Plan) -> tuple[Finding, ...]:
    """Returns the findings that `pulumi up` shows: the plan's, and those on what it generates."""
    inventory = _after(inputs, plan)
    ours = {planned.ref for planned in plan.objects}
    namespaces = {ref.namespace for ref in ours}
    # Other monitors matter only where they may scrape the same pods a second time.
    prediction = predict(
        inventory, only=lambda monitor: existing_scrapes.looks_in(monitor, namespaces)
    )
    whole = _whole_input(Evaluation(prediction), inputs.settings, plan)
    findings = list(plan.findings)
    for finding in examiner.examine(prediction, whole, lambda check: check.runs_in_up).findings:
        # A refused object in one of our namespaces may be what a generated monitor lacks.
        is_refusal = finding.check == refused.REFUSED.id and finding.object.namespace in namespaces
        if finding.object in ours or is_refusal:
            findings.append(finding)
    return in_order(silencing.without_silenced(findings, inventory, inputs.settings))


def _after(inputs: Inputs, plan: Plan) -> Inventory:
    """Returns the inventory as it will be once the sources are deployed and the plan is applied."""
    return forecast.applied(forecast.deployed(forecast.with_live_managed_monitors(inputs)), plan)


def _whole_input(rules: Evaluation, settings: Settings, plan: Plan | None) -> WholeInput:
    """Returns the subject for the checks that run once on the whole input."""
    plan_findings = plan.findings if plan else ()
    consequences = _consequences(plan_findings)

    def follows_from_plan(finding: Finding) -> bool:
        return (finding.check, finding.object.namespace, finding.object.name) in consequences

    return WholeInput(settings, rules, all_checks, plan_findings, follows_from_plan)


def _consequences(plan_findings: Iterable[Finding]) -> set[tuple[str, str, str]]:
    """Returns the check id, namespace and name of each finding that would repeat the plan's."""
    consequences = set()
    for finding in plan_findings:
        subject = finding.object
        for check_id in _CONSEQUENCES.get(finding.check, ()):
            consequences.add((check_id, subject.namespace, names.object_name(subject)))
        # A managed monitor is its own subject.
        is_managed = subject.kind in ownership.MANAGED_KINDS
        if is_managed and finding.check == vetting.WOULD_BE_REJECTED.id:
            for check in (rejected.REJECTED, rejected.UNLOADABLE):
                consequences.add((check.id, subject.namespace, subject.name))
    return consequences
