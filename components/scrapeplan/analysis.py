"""An inventory's targets and findings: what every report is made from."""

from collections.abc import Iterable
from dataclasses import dataclass

from scrapeplan import forecast
from scrapeplan.checks import silencing
from scrapeplan.checks.omissions import NotChecked
from scrapeplan.findings import Finding, in_order
from scrapeplan.inventory.index import Inventory
from scrapeplan.plan.records import Plan
from scrapeplan.settings import Settings
from scrapeplan.sources.inputs import Inputs
from scrapeplan.targets.engine import Prediction, predict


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
    return analyse_inventory(inventory, inputs.settings, plan)


def analyse_inventory(
    inventory: Inventory, settings: Settings, plan: Plan | None = None
) -> Analysis:
    """`plan` is the one that has been applied to the inventory, if any. Its findings are added."""
    found = [*(plan.findings if plan else ()), *silencing.misspelt(inventory)]
    return Analysis(inventory, predict(inventory), _settled(found, inventory, settings), ())


def findings_on_ours(inputs: Inputs, plan: Plan) -> tuple[Finding, ...]:
    """The plan's findings, and the checks' findings on the objects that it generates."""
    inventory = forecast.applied(forecast.deployed(inputs), plan, inputs.settings)
    return _settled(plan.findings, inventory, inputs.settings)


def _settled(
    findings: Iterable[Finding], inventory: Inventory, settings: Settings
) -> tuple[Finding, ...]:
    return in_order(silencing.applied(findings, inventory, settings))
