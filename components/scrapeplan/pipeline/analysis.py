"""An inventory's targets and findings: what every report is made from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from scrapeplan.checks import (
    acceptance,
    examiner,
    mtls,
    plain_duplicates,
    silencing,
    unknown_fields,
    unscraped,
)
from scrapeplan.checks import policies as policy_findings
from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings.catalog.monitor_checks import NO_PORT
from scrapeplan.findings.catalog.plan_checks import UNKNOWN_PORT
from scrapeplan.findings.records import Finding, in_order
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.monitors import ENDPOINT_FIELDS
from scrapeplan.inventory.resources import Resource, dig
from scrapeplan.pipeline import forecast
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan import names
from scrapeplan.plan.records import Plan
from scrapeplan.settings import Settings
from scrapeplan.targets.engine import Prediction, predict
from scrapeplan.targets.plain_jobs import PlainJob


@dataclass(frozen=True, slots=True)
class Analysis:
    inventory: Inventory
    prediction: Prediction
    # The plan's and the checks', after severities and silencing, the worst first.
    findings: tuple[Finding, ...]
    not_checked: tuple[NotChecked, ...]


def analyse(inputs: Inputs, plan: Plan | None) -> Analysis:
    """The state once the plan is applied or, with no plan, as the inputs have it."""
    inventory = forecast.deployed(inputs)
    if plan is not None:
        inventory = forecast.applied(inventory, plan, inputs.settings)
    return analyse_inventory(inventory, inputs.settings, plan, inputs.jobs)


def analyse_inventory(
    inventory: Inventory,
    settings: Settings,
    plan: Plan | None = None,
    jobs: Sequence[PlainJob] = (),
) -> Analysis:
    """`plan` is the one that has been applied to the inventory, if any. Its findings are added."""
    prediction, planned = predict(inventory, jobs=jobs), plan.findings if plan else ()
    examined = examiner.examine(prediction)
    explained = {each.object for each in planned if each.severity != "info"}
    found = [
        *planned,
        *_not_explained_by(plan, examined.findings),
        *plain_duplicates.findings(prediction),
        *mtls.findings(prediction),
        *unscraped.findings(prediction, settings, explained),
        *acceptance.unconfigured(prediction.servers),
        *unknown_fields.findings(inventory),
        *silencing.misspelt(inventory),
        *policy_findings.in_inventory(inventory, settings),
    ]
    findings = _settled(found, inventory, settings)
    omitted = (*examined.not_checked, *mtls.not_checked(inventory))
    return Analysis(inventory, prediction, findings, omitted)


def findings_on_ours(inputs: Inputs, plan: Plan) -> tuple[Finding, ...]:
    """The plan's findings, and the checks' findings on the objects that it generates."""
    inventory = forecast.applied(forecast.deployed(inputs), plan, inputs.settings)
    ours = {each.ref for each in plan.objects}
    namespaces = {ref.namespace for ref in ours}
    # Other monitors matter only where they may scrape the same pods a second time.
    prediction = predict(inventory, only=lambda each: _looks_in(each, namespaces))
    examined = (*examiner.examine(prediction).findings, *mtls.findings(prediction))
    found = (each for each in examined if each.object in ours)
    return _settled([*plan.findings, *_not_explained_by(plan, found)], inventory, inputs.settings)


def _not_explained_by(plan: Plan | None, findings: Iterable[Finding]) -> list[Finding]:
    """A held monitor still asks for the port that is gone, which the plan has said already."""
    planned = plan.findings if plan else ()
    lost_port = (each.object for each in planned if each.check == UNKNOWN_PORT.id)
    monitors = {(ref.namespace, names.object_name(ref)) for ref in lost_port}
    return [
        each for each in findings if each.check != NO_PORT.id or each.object[1:] not in monitors
    ]


def _looks_in(monitor: Resource, namespaces: set[str]) -> bool:
    wanted = dig(monitor.spec, "namespaceSelector") if monitor.ref.kind in ENDPOINT_FIELDS else {}
    named = {monitor.ref.namespace, *wanted.get("matchNames", ())}
    return bool(namespaces) and bool(wanted.get("any") or named & namespaces)


def _settled(
    findings: Iterable[Finding], inventory: Inventory, settings: Settings
) -> tuple[Finding, ...]:
    return in_order(silencing.applied(findings, inventory, settings))
