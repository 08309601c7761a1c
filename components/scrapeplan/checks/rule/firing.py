"""Rules that have their targets, and still cannot fire, or fire when they should not."""

from collections.abc import Iterator
from dataclasses import replace

from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import some
from scrapeplan.parsing.durations import spelled
from scrapeplan.rules.firing import Certainty, FiringFault
from scrapeplan.rules.loading.groups import PromqlRule
from scrapeplan.rules.promql.selectors import quoted
from scrapeplan.rules.series import number_labels
from scrapeplan.rules.series.scrapes import Scrape

SHORT_RANGE = Check("rule/short-range", "error")
STALE_SERIES = Check("rule/stale-series", "error")
NUMBER_FORMAT = Check("rule/number-format", "error")
SHARDED = Check("rule/sharded", "warning")

_CHECK_OF_KIND = {
    "range": SHORT_RANGE,
    "lookback": STALE_SERIES,
    "number": NUMBER_FORMAT,
    "shards": SHARDED,
}
CHECKS = frozenset(check.id for check in _CHECK_OF_KIND.values())


@checker(WholeInput, is_slow=True)
def rules_that_misfire(whole: WholeInput, _context: CheckContext) -> Iterator[Finding]:
    """Yields a finding for each fault of a rule whose series are known to have those sources."""
    for rule, _ in whole.rules.loading.loaded:
        if whole.is_wanted(rule.resource.ref):
            for fault in whole.rules.firing.of_rule(rule):
                if fault.certainty is not Certainty.POSSIBLY:
                    yield finding(rule, fault)


def finding(rule: PromqlRule, fault: FiringFault) -> Finding:
    """Returns a rule's fault as a finding. Only an alert that is sure to fail is an error."""
    message = f"{quoted(rule.name)} {_effect(rule, fault)}: {describe(fault)}"
    reported = _CHECK_OF_KIND[fault.kind].finding(
        rule.resource.ref, message, fix(fault), rule.location
    )
    is_error = fault.certainty is Certainty.ALWAYS and rule.kind == "alert"
    return reported if is_error else replace(reported, severity="warning")


def describe(fault: FiringFault) -> str:
    """Returns why the selector lacks data, as a clause."""
    window, metric = fault.window, fault.selector.metric or "its series"
    via = f" in {fault.recorders[-1].name}" if fault.recorders else ""
    if fault.kind == "shards":
        return f"each shard evaluates {metric}{via} on its own share of the targets"
    if misspelt := fault.kind == "number" and number_labels.misspelling(fault.selector):
        return (
            f"Prometheus 3 stores {quoted(misspelt.stored)}, which {misspelt.matcher}{via} misses"
        )
    scrapes = [source for source in fault.sources if isinstance(source, Scrape)]
    source = "a rule records" if fault.sources else "a subquery evaluates"
    if scrapes:
        source = f"{some(scrape.monitor for scrape in scrapes)} scrapes"
    frequency = f"{source} {metric} every {spelled(fault.interval_ms)}"
    if fault.kind == "lookback":
        return f"{frequency}, and a sample{via} is seen for only {spelled(fault.present_ms)}"
    samples = "two samples" if window.samples_needed == 2 else "a sample"
    often = "does not always hold" if fault.present_ms else "never holds"
    needs = f"{samples} for {window.function}()"
    return f"{frequency}, so the range [{spelled(window.range_ms)}]{via} {often} {needs}"


def fix(fault: FiringFault) -> str:
    """Returns a sentence that says how to give the selector its data."""
    if fault.kind == "shards":
        return "Evaluate it where all shards' series meet: in a ThanosRuler, or after remote write."
    if misspelt := fault.kind == "number" and number_labels.misspelling(fault.selector):
        verb = "exclude" if misspelt.is_excluded else "match"
        return f"Make {misspelt.matcher.label} {verb} {quoted(misspelt.stored)}."
    if fault.kind == "lookback":
        wrapped = f"last_over_time(...[{spelled(2 * fault.interval_ms)}])"
        return f"Shorten the interval to {spelled(fault.present_ms)} or less, or read {wrapped}."
    # Twice the least that works leaves room for a late or failed scrape.
    advised = spelled(2 * fault.window.samples_needed * fault.interval_ms)
    setting = "interval" if fault.sources else "subquery's step"
    return f"Widen the range to [{advised}], or shorten the {setting}."


def _effect(rule: PromqlRule, fault: FiringFault) -> str:
    """Returns what the fault does to the rule, as a predicate."""
    misspelt = number_labels.misspelling(fault.selector) if fault.kind == "number" else None
    if misspelt and misspelt.is_excluded:
        return "reads series that it means to exclude"
    if fault.certainty is Certainty.ALWAYS:
        if fault.result == "absent":
            return "always finds its series absent"
        if fault.present_ms:
            return f"can never fire, since its data does not last for {rule.pending}"
        return "can never fire" if rule.kind == "alert" else "records nothing"
    if fault.result == "absent":
        return "may find its series absent while all is well"
    if fault.kind == "shards":
        return "combines only a part of its series"
    return "has gaps in its data" if fault.present_ms else "lacks some or all of its data"
