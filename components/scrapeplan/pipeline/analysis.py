"""An inventory's targets and findings: what every report is made from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from scrapeplan.checks import examiner, silencing, skipped
from scrapeplan.checks.annotation import not_scraped
from scrapeplan.checks.input import refused
from scrapeplan.checks.istio import strict_mtls
from scrapeplan.checks.monitor import (
    no_targets,
    not_selected,
    ports,
    rejected,
    unknown_fields,
    unused_endpoints,
)
from scrapeplan.checks.obstacles import Obstacles
from scrapeplan.checks.policy import violations as policy_findings
from scrapeplan.checks.relabeling import relabelings
from scrapeplan.checks.rule import loading, never_firing
from scrapeplan.checks.scrape import duplicates, listeners, network_policy, plain_duplicates
from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings import catalog
from scrapeplan.findings.records import Finding, in_order
from scrapeplan.inventory import ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline import coverage, forecast, planning, unrendered
from scrapeplan.pipeline.check_ids import all_checks
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan import for_services, names
from scrapeplan.plan.coverage import COVERED
from scrapeplan.plan.records import Plan
from scrapeplan.rules.evaluation import Evaluation
from scrapeplan.rules.series import Series
from scrapeplan.settings import Settings
from scrapeplan.targets.engine import Prediction, predict
from scrapeplan.targets.plain_jobs import PlainJob

# A held monitor still asks for the port that is gone. One that is kept until its successor is in
# the cluster would scrape twice only after that. A Service's port number is not one that the pods
# should declare or open.
# An endpoint for the pods of an earlier template has no target once those are gone.
_CONSEQUENCES = {
    catalog.UNKNOWN_PORT.id: (ports.NO_PORT.id,),
    catalog.NOT_IN_CLUSTER.id: (duplicates.SCRAPED_TWICE.id, no_targets.DROPPED.id),
    for_services.SERVICE_PORT.id: (network_policy.BLOCKED.id, listeners.UNDECLARED_PORT.id),
}


@dataclass(frozen=True, slots=True)
class Analysis:
    inventory: Inventory
    prediction: Prediction
    # The plan's and the checks', after severities and silencing, the worst first.
    findings: tuple[Finding, ...]
    not_checked: tuple[NotChecked, ...]
    rules: Evaluation
    obstacles: Obstacles


def analyse(
    inputs: Inputs, plan: Plan | None, earlier: Analysis | None = None, is_base: bool = False
) -> Analysis:
    """Returns the targets and findings once the plan is applied or, with none, as things are.

    `earlier` is the analysis of similar inputs, which saves time. So does `is_base`, which leaves
    some findings to `findings_of_base`.
    """
    inventory = forecast.deployed(inputs) if plan is None else _after(inputs, plan)
    found = analyse_inventory(inventory, inputs.settings, plan, inputs.jobs, earlier, is_base)
    return replace(found, not_checked=(*found.not_checked, *inputs.refusals.not_checked))


def analyse_inventory(
    inventory: Inventory,
    settings: Settings,
    plan: Plan | None = None,
    jobs: Sequence[PlainJob] = (),
    earlier: Analysis | None = None,
    is_base: bool = False,
) -> Analysis:
    """`plan` is the one that has been applied to the inventory, if any. Its findings are added."""
    prediction = predict(inventory, jobs=jobs, earlier=earlier.prediction if earlier else None)
    planned = plan.findings if plan else ()
    examined = examiner.examine(prediction)
    # The plan has already said why these have no monitor of ours.
    explained = {e.object for e in planned if e.severity != "info" or e.check == COVERED.id}
    rules = Evaluation(prediction)
    found = [
        *planned,
        *unrendered.broken(inventory),
        *(() if is_base else _on_endpoints(prediction, plan)),
        *loading.findings(rules.loading, inventory),
        *_not_explained_by(plan, examined.findings),
        *refused.findings(inventory),
        *unused_endpoints.findings(prediction),
        *plain_duplicates.findings(prediction),
        *not_scraped.findings(prediction, settings, explained),
        *not_selected.unconfigured(prediction.servers),
        *unknown_fields.findings(inventory),
        *silencing.misspelt(inventory, all_checks),
        *policy_findings.in_inventory(inventory, settings),
    ]
    findings = _settled(found, inventory, settings)
    omitted = (*examined.not_checked, *strict_mtls.not_checked(inventory))
    omitted += skipped.merged(loading.not_checked(rules.loading, inventory))
    obstacles = examined.obstacles.only(silencing.applied(examined.findings, inventory, settings))
    analysis = Analysis(inventory, prediction, findings, omitted, rules, obstacles)
    return with_dead_rules(analysis, settings)


def findings_of_base(
    base: Analysis, plan: Plan, settings: Settings, later: Iterable[Finding]
) -> list[Finding]:
    """Returns enough of the base's findings to tell which of the later ones are new."""
    named = {each.object[1:] for each in later}
    found = _on_endpoints(base.prediction, plan, lambda ref: ref[1:] in named)
    return [*base.findings, *silencing.applied(found, base.inventory, settings)]


def with_dead_rules(
    analysis: Analysis, settings: Settings, today: Series | None = None
) -> Analysis:
    """Returns the analysis with the rules that can never fire, judged anew by today's series."""
    found, omitted = never_firing.examine(analysis.rules, settings, today)
    others = [each for each in analysis.findings if each.check not in never_firing.CHECKS]
    omitted[:0] = (each for each in analysis.not_checked if each.name != never_firing.NOT_CHECKED)
    findings = in_order([*others, *silencing.applied(found, analysis.inventory, settings)])
    return replace(analysis, findings=findings, not_checked=tuple(omitted))


def findings_on_ours(inputs: Inputs, plan: Plan) -> tuple[Finding, ...]:
    """Returns the plan's findings, and the checks' findings that bear on what it generates."""
    inventory = _after(inputs, plan)
    ours = {each.ref for each in plan.objects}
    namespaces = {ref.namespace for ref in ours}
    # Other monitors matter only where they may scrape the same pods a second time.
    prediction = predict(inventory, only=lambda each: coverage.looks_in(each, namespaces))
    examined = (
        *examiner.examine(prediction).findings,
        *listeners.findings(prediction),
    )
    found = [each for each in examined if each.object in ours]
    found += (each for each in refused.findings(inventory) if each.object.namespace in namespaces)
    return _settled([*plan.findings, *_not_explained_by(plan, found)], inventory, inputs.settings)


def _after(inputs: Inputs, plan: Plan) -> Inventory:
    return forecast.applied(forecast.deployed(forecast.before_up(inputs)), plan)


def _on_endpoints(
    prediction: Prediction, plan: Plan | None, only: Callable[[Ref], bool] = bool
) -> list[Finding]:
    """Returns the findings that take long, and on which no target depends."""
    unexplained = _not_explained_by(plan, listeners.findings(prediction, only))
    return [*relabelings.findings(prediction, only), *unexplained]


def _not_explained_by(plan: Plan | None, findings: Iterable[Finding]) -> list[Finding]:
    """Returns the findings, less those that follow from what the plan has said of a subject."""
    consequences = {
        (check, each.object.namespace, names.object_name(each.object))
        for each in (plan.findings if plan else ())
        for check in _CONSEQUENCES.get(each.check, ())
    }
    # A managed monitor is its own subject.
    consequences |= {
        (check.id, *each.object[1:])
        for check in (rejected.REJECTED, rejected.UNLOADABLE)
        for each in (plan.findings if plan else ())
        if each.check == planning.WOULD_BE_REJECTED.id
        and each.object.kind in ownership.MANAGED_KINDS
    }
    return [each for each in findings if (each.check, *each.object[1:]) not in consequences]


def _settled(
    findings: Iterable[Finding], inventory: Inventory, settings: Settings
) -> tuple[Finding, ...]:
    return in_order(silencing.applied(findings, inventory, settings))
