"""Violations as findings: errors where a rule is mandatory, and warnings where it is advisory."""

from collections.abc import Iterator
from dataclasses import replace

from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.findings.records import Finding
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.policy.config import Policies
from scrapeplan.policy.rules import RULES
from scrapeplan.settings import Settings


@checker(WholeInput)
def policy_violations(whole: WholeInput, context: CheckContext) -> Iterator[Finding]:
    return in_inventory(context.inventory, whole.settings)


def in_inventory(inventory: Inventory, settings: Settings) -> Iterator[Finding]:
    """Yields the violations of all objects but the stack's own, which the plan reports."""
    if settings.policies is None:
        return
    ours = settings.owner or ownership.UNCLAIMED
    for resource in inventory.of_kind(*kinds.MONITORS, "Service"):
        if settings.manages(resource.ref.namespace) and ownership.owner_of(resource) != ours:
            yield from in_object(resource, resource.ref, settings.policies)


def in_object(resource: Resource, about: Ref, policies: Policies) -> Iterator[Finding]:
    """Yields a finding on `about` for each violation of an enabled rule by the resource."""
    for name, rule in RULES.items():
        if (level := policies.level(name)) == "disabled":
            continue
        for path, message, fix in rule.violations(resource, policies):
            finding = rule.check.finding(about, message, fix, resource.locate(*path))
            yield replace(finding, severity="error") if level == "mandatory" else finding
