"""What the checks on relabelings share: finding the items, and writing them as text."""

import json
import re
from collections.abc import Iterator, Sequence

from scrapeplan.checks import faults
from scrapeplan.checks.faults import Route
from scrapeplan.checks.interface import CheckContext, WholeInput
from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory import scrapers
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Location
from scrapeplan.rules.series import partial_regexes
from scrapeplan.rules.series.scrapes import Scrape
from scrapeplan.targets.prometheus.relabel import RelabelRule

TARGETS, METRICS, WRITES = "relabelings", "metricRelabelings", "writeRelabelConfigs"
# YAML reads these as a boolean or null unless they are quoted.
_YAML_KEYWORDS = ("true", "false", "yes", "no", "on", "off", "null", "y", "n")


def relabelled_routes(whole: WholeInput, context: CheckContext) -> Iterator[Route]:
    """Yields the routes of the wanted monitors that have relabelings in the operator's schema."""
    for outcome in context.prediction.distinct:
        monitor = outcome.monitor
        if not monitor.kind.has_operator_schema or not whole.is_wanted(monitor.ref):
            continue
        for route in faults.routes(outcome):
            if route.endpoint.relabelings or route.endpoint.metric_relabelings:
                yield route


def rules_by_field(route: Route) -> tuple[tuple[str, Sequence[RelabelRule]], ...]:
    """Returns the job's target rules and its metric rules, each with its field in a monitor."""
    return (TARGETS, route.pool.job.rules), (METRICS, route.pool.job.metric_rules)


def locate_metric_relabeling(scrape: Scrape, rule: RelabelRule, inventory: Inventory) -> Location:
    """Returns where an item of a scrape's metric or write relabelings is written."""
    for write in scrape.write_chain:
        if rule in write.relabelings:
            sender = inventory.objects[write.sender]
            return sender.locate("spec", "remoteWrite", write.position, WRITES, rule.position or 0)
    monitor = inventory.get(scrape.monitor)
    if rule.step == "scrape-class" and scrape.server:
        return inventory.objects[scrape.server].locate("spec", "scrapeClasses")
    endpoints = scrapers.monitor_of(monitor).endpoints if monitor else ()
    path = next((endpoint.path for endpoint in endpoints if endpoint.pool == scrape.job.name), ())
    return monitor.locate(*path, METRICS, rule.position or 0) if monitor else Location()


def describe_relabeling(rule: RelabelRule) -> str:
    """Returns a relabeling as one line of a message, without the fields that it does not use."""
    sources = f" [{', '.join(rule.source_labels)}]" if rule.source_labels else ""
    regex = "" if rule.regex == "(.*)" else f" /{rule.regex}/"
    target = f" -> {rule.target_label}" if rule.target_label else ""
    return f"{rule.action}{sources}{regex}{target}"


def may_write(rule: RelabelRule, label: str) -> bool:
    """Returns whether the relabeling could set this label."""
    if rule.action == "labelmap":
        is_hidden = label.startswith("__") or not label.isidentifier()
        is_open = partial_regexes.has_own_text(rule.replacement) or not is_hidden
        return is_open and partial_regexes.may_expand_to(rule.replacement, label)
    is_filter = rule.action.endswith("equal")
    return not is_filter and partial_regexes.may_expand_to(rule.target_label, label)


def as_yaml(rule: RelabelRule) -> str:
    """Returns the rule in YAML's flow style, without the fields that have their defaults."""
    usual = RelabelRule()
    fields = {
        "action": rule.action != usual.action and rule.action,
        "sourceLabels": rule.source_labels and f"[{', '.join(rule.source_labels)}]",
        "separator": rule.separator != usual.separator and yaml_scalar(rule.separator),
        "regex": rule.regex != usual.regex and yaml_scalar(rule.regex),
        "modulus": rule.modulus,
        "targetLabel": rule.target_label and yaml_scalar(rule.target_label),
        "replacement": rule.replacement != usual.replacement and yaml_scalar(rule.replacement),
    }
    return "{" + ", ".join(f"{name}: {value}" for name, value in fields.items() if value) + "}"


def yaml_scalar(text: str) -> str:
    """Returns the text as a YAML scalar, quoted unless it is a plain word."""
    is_plain = re.fullmatch(r"[A-Za-z_]\w*", text) and text.lower() not in _YAML_KEYWORDS
    return text if is_plain else json.dumps(text, ensure_ascii=False)


def finding_on(
    check: Check, route: Route, field: str, rule: RelabelRule, message: str, fix: str
) -> Finding:
    """Returns a finding at this item of the endpoint's `relabelings` or `metricRelabelings`."""
    if faults.subject_of(route.monitor):
        fix += f" The monitor comes from {faults.where_to_edit(route.monitor)}."
    return check.finding(route.monitor.ref, message, fix, route.locate(field, rule.position or 0))
