"""Violations as findings: errors where a rule is mandatory, and warnings where it is advisory."""

from collections.abc import Iterator
from dataclasses import replace

from scrapeplan.findings.records import Finding
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.policy.config import Policies
from scrapeplan.policy.rules import RULES
from scrapeplan.settings import Settings


def in_inventory(inventory: Inventory, settings: Settings) -> Iterator[Finding]:
    """Yields the violations of all objects but the stack's own, which the plan reports."""
    if settings.policies is None:
        return
    ours = settings.owner or ownership.UNCLAIMED
    for each in inventory.of_kind(*kinds.MONITORS, "Service"):
        if settings.manages(each.ref.namespace) and ownership.owner_of(each) != ours:
            yield from in_object(each, each.ref, settings.policies)


def in_object(resource: Resource, about: Ref, policies: Policies) -> Iterator[Finding]:
    for name, rule in RULES.items():
        if (level := policies.level(name)) == "disabled":
            continue
        for path, message, fix in rule.violations(resource, policies):
            finding = rule.check.finding(about, message, fix, resource.locate(*path))
            yield replace(finding, severity="error") if level == "mandatory" else finding
