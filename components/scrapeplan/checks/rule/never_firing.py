"""Rules that can never fire: one finding for each wrong value or relabeling, not for each rule."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from scrapeplan.checks import silencing
from scrapeplan.checks.interface import CheckContext, Result, WholeInput, checker
from scrapeplan.checks.relabeling import relabelings
from scrapeplan.checks.relabeling.relabelings import describe_relabeling
from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import counted, some
from scrapeplan.inventory.index import Inventory
from scrapeplan.rules.dead_selectors import DeadSelector, DeadSelectorJudge
from scrapeplan.rules.evaluation import Evaluation
from scrapeplan.rules.loading.groups import PromqlRule
from scrapeplan.rules.promql.expressions import Result as RuleResult
from scrapeplan.rules.promql.selectors import Matcher, quoted
from scrapeplan.rules.series import exporters
from scrapeplan.rules.series.matching import Match
from scrapeplan.rules.series.relabeling import UnknownValue
from scrapeplan.rules.series.scrapes import Scope
from scrapeplan.settings import Settings

DROPPED_METRIC = Check("rule/dropped-metric", "warning")
NO_TARGET = Check("rule/no-target", "warning")
OVERRIDDEN = Check("relabeling/overridden-label", "warning")

CHECKS = frozenset({DROPPED_METRIC.id, NO_TARGET.id, OVERRIDDEN.id})
NOT_CHECKED = "rule targets"


class _Hit(NamedTuple):
    """One dead selector of one rule."""

    rule: PromqlRule
    # What the rule returns, given its dead selector. With "data" it still has results, but it
    # groups or joins by a label that holds the target's value and not the exporter's.
    result: RuleResult
    dead: DeadSelector


@checker(WholeInput, is_slow=True)
def rules_that_never_fire(whole: WholeInput, context: CheckContext) -> Iterator[Result]:
    """Yields a finding for each mistake that leaves rules without the series that they read."""
    evaluation, loaded = whole.rules, whole.rules.loading.loaded
    # One finding may stand for the rules of several objects, so all are judged or none.
    if not any(whole.is_wanted(rule.resource.ref) for rule, _ in loaded):
        return
    judge = DeadSelectorJudge(evaluation, whole.settings.external_jobs, whole.live_series)
    hits_by_cause = defaultdict[Hashable, list[_Hit]](list)
    unchecked = 0
    for rule, scope in loaded:
        judgement = judge.of_rule(rule, scope)
        dead_selectors: Iterable[DeadSelector] = judgement.reasons
        if judgement.result == "data":
            unchecked += judge.is_unchecked(rule, scope)
            dead_selectors = _overridden(rule, scope, evaluation)
        for dead in dead_selectors:
            hits_by_cause[_cause_key(dead)].append(_Hit(rule, judgement.result, dead))
    all_hits = [hit for hits in hits_by_cause.values() for hit in hits]
    reported = _not_silenced(all_hits, context.inventory, whole.settings)
    for hits in hits_by_cause.values():
        kept = [hit for hit in hits if hit in reported]
        if kept and (finding := _finding(kept, context.inventory)):
            yield finding
    if unchecked:
        share = f"{unchecked} of {counted(len(loaded), 'rule')}"
        reason = f"{share} read series that no target in the input is known to give"
        yield NotChecked(NOT_CHECKED, reason)


def describe(dead: DeadSelector) -> str:
    """Returns what is wrong with a selector, as a clause that follows "asks for"."""
    kind, metric, matcher, scrape, actual, rule = dead
    if scrape is None:
        return f"{matcher}, which no target has"
    if rule:
        wanted = f"{metric}{{{matcher}}}" if matcher else metric or "metrics"
        is_unsent = rule.step == "remote-write"
        fate = f"does not reach {scrape.store}" if is_unsent else f"{scrape.monitor} does not store"
        return f"{wanted}, which {fate}: {describe_relabeling(rule)}"
    assert matcher is not None
    if kind == "elsewhere":
        return f"{matcher}, which {scrape.server} scrapes, and no server that loads the rule"
    if matcher.label == "job":
        return f"{matcher}; the job is {actual}"
    has = f"{matcher.label}={quoted(actual)}" if actual else f"no label {matcher.label}"
    return f"{matcher}; the targets of the job {scrape.labels.get('job')} have {has}"


def fix(dead: DeadSelector, inventory: Inventory) -> str:
    """Returns a sentence that says how to make a dead selector match again."""
    kind, metric, matcher, scrape, actual, rule = dead
    external = " If the job comes from outside the input, list it in the setting `externalJobs`."
    if scrape is None:
        return f"Correct the job, or add a monitor for it.{external}"
    if rule or matcher is None:
        where = relabelings.locate_metric_relabeling(scrape, rule, inventory) if rule else None
        place = f" in {where}" if where and where.file else ""
        field = relabelings.WRITES if rule and rule.step == "remote-write" else relabelings.METRICS
        return f"Change that item of {field}{place}, or the rules."
    if kind == "elsewhere":
        return f"Have one server select both the rule and {scrape.monitor}."
    right = Matcher(matcher.label, "=", actual)
    if actual.endswith("-..."):
        right = Matcher(matcher.label, "=~", actual.removesuffix("..") + "*")
    if kind == "overridden":
        honor = f"Set `honorLabels: true` in {scrape.monitor}, or read exported_{matcher.label}."
        is_sure = matcher.label in exporters.own_labels(metric)
        return honor if is_sure else f"{honor} If the target's label is meant, write {right}."
    if not actual:
        return f"Remove the matcher, or give the targets that label in {scrape.monitor}."
    correction = f"Write {right}, or set the label in {scrape.monitor}."
    return correction + external if right.label == "job" else correction


def _cause_key(dead: DeadSelector) -> Hashable:
    """Returns a key that is the same for all the dead selectors that one edit would mend."""
    if dead.scrape and dead.relabeling and dead.relabeling.step == "remote-write":
        return dead.scrape.write_chain, dead.relabeling
    if dead.scrape and dead.relabeling:
        return dead.scrape.job.name, dead.relabeling
    if dead.scrape and dead.kind == "overridden":
        return dead.scrape.job.name
    return dead.kind, dead.matcher


def _overridden(rule: PromqlRule, scope: Scope, evaluation: Evaluation) -> Iterator[DeadSelector]:
    """Yields each label that the rule groups or joins by, where the target's value hides it."""
    for selector, passage in rule.expression.uses:
        labels = exporters.own_labels(selector.metric) & passage.needed
        matches = evaluation.index.best(selector, scope) if labels else []
        if not matches:
            continue
        for label in sorted(labels):
            if all(_hides(match, label, selector.metric) for match in matches):
                matcher = Matcher(label, "!=", "")
                yield DeadSelector("overridden", selector.metric, matcher, matches[0].scrape)


def _hides(match: Match, label: str, metric: str) -> bool:
    """Returns whether the target sets a label that the metric's own exporter sets too."""
    is_exporter = match.scrape.exporter == exporters.of_metric(metric)
    return is_exporter and match.labels.get(label) not in (
        "",
        UnknownValue.EXPORTER,
        UnknownValue.RELABELING,
    )


def _not_silenced(hits: Sequence[_Hit], inventory: Inventory, settings: Settings) -> set[_Hit]:
    """Returns the hits whose own PrometheusRule does not silence their check.

    A finding names only one PrometheusRule, whose annotation must not silence the others.
    """
    blank_findings = {
        hit: check_for(hit.dead).finding(hit.rule.resource.ref, "", "") for hit in hits
    }
    reported = silencing.without_silenced({*blank_findings.values()}, inventory, settings)
    keys = {(finding.check, finding.object) for finding in reported}
    return {hit for hit, blank in blank_findings.items() if (blank.check, blank.object) in keys}


def check_for(dead: DeadSelector) -> Check:
    """Returns the check that reports this kind of dead selector."""
    by_kind = {"relabelled": DROPPED_METRIC, "overridden": OVERRIDDEN}
    return by_kind.get(dead.kind, NO_TARGET)


def _finding(hits: Sequence[_Hit], inventory: Inventory) -> Finding | None:
    """Returns one finding for hits that share a cause, or None if they are harmless."""
    # The rule that holds the wrong value comes before those that read its results.
    rule, _, dead = min(hits, key=lambda hit: not _reads_metric(hit.rule, hit.dead.metric))
    # Charts drop metrics on purpose, and keep recording rules that nothing then reads.
    if dead.relabeling and all(hit.rule.kind == "record" for hit in hits):
        return None
    problem = f"asks for {describe(dead)}"
    if dead.kind == "overridden" and dead.scrape:
        labels = some(hit.dead.matcher.label for hit in hits if hit.dead.matcher)
        problem = problem if dead.found else f"needs the exporter's own {labels}"
        problem += f"; {dead.scrape.monitor} puts the target's {labels} in place of the exporter's"
    message = f"{problem}, {_consequences(hits)}"
    return check_for(dead).finding(rule.resource.ref, message, fix(dead, inventory), rule.location)


def _reads_metric(rule: PromqlRule, metric: str) -> bool:
    return any(use.selector.metric == metric for use in rule.expression.uses)


def _consequences(hits: Sequence[_Hit]) -> str:
    """Returns a clause such as "so 3 rules can never fire: A, B, C"."""
    effects = {
        "empty": "can never fire",
        "absent": "will always find it absent",
        "data": "cannot tell the objects apart",
    }
    clauses = []
    for result, effect in effects.items():
        rules = {hit.rule for hit in hits if hit.result == result}
        alerts = {rule.name for rule in rules if rule.kind == "alert"}
        if rules:
            names = some(alerts or {rule.name for rule in rules})
            clauses.append(f"{counted(len(rules), 'rule')} {effect} ({names})")
    return f"so {' and '.join(clauses)}"
