"""Rules that can never fire: one finding for each wrong value or relabeling, not for each rule."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from scrapeplan.checks import silencing
from scrapeplan.checks.relabeling import relabelings
from scrapeplan.checks.relabeling.relabelings import spelled
from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import counted, some
from scrapeplan.inventory.index import Inventory
from scrapeplan.rules import exporters
from scrapeplan.rules.dead import Dead, Judge
from scrapeplan.rules.evaluation import Evaluation
from scrapeplan.rules.groups import Rule
from scrapeplan.rules.matching import Match
from scrapeplan.rules.promql import Result
from scrapeplan.rules.relabeling import Unknown
from scrapeplan.rules.scrapes import Scope
from scrapeplan.rules.selectors import Matcher, quoted
from scrapeplan.rules.series import Series
from scrapeplan.settings import Settings

DROPPED_METRIC = Check("rule/dropped-metric", "warning")
NO_TARGET = Check("rule/no-target", "warning")
OVERRIDDEN = Check("relabeling/overridden-label", "warning")

CHECKS = frozenset(each.id for each in (DROPPED_METRIC, NO_TARGET, OVERRIDDEN))
NOT_CHECKED = "rule targets"


class _Hit(NamedTuple):
    rule: Rule
    # "data" is a rule that goes on, by a label that does not mean what it takes it to.
    result: Result
    dead: Dead


def examine(
    evaluation: Evaluation, settings: Settings, today: Series | None = None
) -> tuple[list[Finding], list[NotChecked]]:
    loaded, inventory = evaluation.loading.loaded, evaluation.inventory
    if not loaded:
        return [], []
    judge = Judge(evaluation, settings.external_jobs, today)
    hits, unchecked = defaultdict[Hashable, list[_Hit]](list), 0
    for rule, scope in loaded:
        judgement = judge.of_rule(rule, scope)
        for dead in judgement.reasons if judgement.result != "data" else ():
            hits[_fault(dead)].append(_Hit(rule, judgement.result, dead))
        if judgement.result == "data":
            unchecked += judge.is_unchecked(rule, scope)
            for dead in _overridden(rule, scope, evaluation):
                hits[_fault(dead)].append(_Hit(rule, "data", dead))
    heard = _not_silenced([each for found in hits.values() for each in found], inventory, settings)
    kept = ([each for each in found if each in heard] for found in hits.values())
    findings = [finding for each in kept if each and (finding := _finding(each, inventory))]
    share = f"{unchecked} of {counted(len(loaded), 'rule')}"
    reason = f"{share} read series that no target in the input is known to give"
    return findings, [NotChecked(NOT_CHECKED, reason)] if unchecked else []


def describe(dead: Dead) -> str:
    """Returns what is wrong with a selector, as a clause that follows "asks for"."""
    kind, metric, matcher, scrape, found, rule = dead
    if scrape is None:
        return f"{matcher}, which no target has"
    if rule:
        wanted = f"{metric}{{{matcher}}}" if matcher else metric or "metrics"
        return f"{wanted}, which {scrape.monitor} does not store: {spelled(rule)}"
    assert matcher is not None
    if kind == "elsewhere":
        return f"{matcher}, which {scrape.server} scrapes, and no server that loads the rule"
    if matcher.label == "job":
        return f"{matcher}; the job is {found}"
    has = f"{matcher.label}={quoted(found)}" if found else f"no label {matcher.label}"
    return f"{matcher}; the targets of the job {scrape.labels.get('job')} have {has}"


def fix(dead: Dead, inventory: Inventory) -> str:
    kind, metric, matcher, scrape, found, rule = dead
    external = " If the job comes from outside the input, list it in the setting `externalJobs`."
    if scrape is None:
        return f"Correct the job, or add a monitor for it.{external}"
    if rule or matcher is None:
        where = relabelings.locate(scrape, rule, inventory) if rule else None
        place = f" in {where}" if where and where.file else ""
        return f"Change that item of metricRelabelings{place}, or the rules."
    if kind == "elsewhere":
        return f"Have one server select both the rule and {scrape.monitor}."
    right = Matcher(matcher.label, "=", found)
    if found.endswith("-..."):
        right = Matcher(matcher.label, "=~", found.removesuffix("..") + "*")
    if kind == "overridden":
        honor = f"Set `honorLabels: true` in {scrape.monitor}, or read exported_{matcher.label}."
        is_sure = matcher.label in exporters.own_labels(metric)
        return honor if is_sure else f"{honor} If the target's label is meant, write {right}."
    if not found:
        return f"Remove the matcher, or give the targets that label in {scrape.monitor}."
    return (
        f"Write {right}, or set the label in {scrape.monitor}.{external * (right.label == 'job')}"
    )


def _fault(dead: Dead) -> Hashable:
    """Returns what the rules that one edit would mend have in common."""
    if dead.scrape and dead.relabeling:
        return dead.scrape.job.name, dead.relabeling
    if dead.scrape and dead.kind == "overridden":
        return dead.scrape.job.name
    return dead.kind, dead.matcher


def _overridden(rule: Rule, scope: Scope, evaluation: Evaluation) -> Iterator[Dead]:
    """Yields each label that the rule groups or joins by, where the target's value hides it."""
    for selector, passage in rule.expression.uses:
        labels = exporters.own_labels(selector.metric) & passage.needed
        found = evaluation.index.best(selector, scope) if labels else []
        for label in sorted(labels) if found else ():
            if all(_hides(each, label, selector.metric) for each in found):
                yield Dead("overridden", selector.metric, Matcher(label, "!=", ""), found[0].scrape)


def _hides(found: Match, label: str, metric: str) -> bool:
    is_exporter = found.scrape.exporter == exporters.of_metric(metric)
    return is_exporter and found.labels.get(label) not in ("", Unknown.EXPORTER, Unknown.RELABELING)


def _not_silenced(hits: Sequence[_Hit], inventory: Inventory, settings: Settings) -> set[_Hit]:
    """A finding names one PrometheusRule, whose annotation must not silence the others."""
    probes = {e: _check(e.dead).finding(e.rule.resource.ref, "", "") for e in hits}
    heard = {
        (e.check, e.object) for e in silencing.applied({*probes.values()}, inventory, settings)
    }
    return {hit for hit, probe in probes.items() if (probe.check, probe.object) in heard}


def _check(dead: Dead) -> Check:
    by_kind = {"relabelled": DROPPED_METRIC, "overridden": OVERRIDDEN}
    return by_kind.get(dead.kind, NO_TARGET)


def _finding(hits: Sequence[_Hit], inventory: Inventory) -> Finding | None:
    # The rule that holds the wrong value comes before those that read its results.
    rule, _, dead = min(hits, key=lambda each: not _reads(each.rule, each.dead.metric))
    # Charts drop metrics on purpose, and keep recording rules that nothing then reads.
    if dead.relabeling and all(each.rule.kind == "record" for each in hits):
        return None
    problem = f"asks for {describe(dead)}"
    if dead.kind == "overridden" and dead.scrape:
        labels = some(each.dead.matcher.label for each in hits if each.dead.matcher)
        problem = problem if dead.found else f"needs the exporter's own {labels}"
        problem += f"; {dead.scrape.monitor} puts the target's {labels} in place of the exporter's"
    message = f"{problem}, {_cost(hits)}"
    return _check(dead).finding(rule.resource.ref, message, fix(dead, inventory), rule.location)


def _reads(rule: Rule, metric: str) -> bool:
    return any(use.selector.metric == metric for use in rule.expression.uses)


def _cost(hits: Sequence[_Hit]) -> str:
    """Returns a clause such as "so 3 rules can never fire: A, B, C"."""
    effects = {
        "empty": "can never fire",
        "absent": "will always find it absent",
        "data": "cannot tell the objects apart",
    }
    clauses = []
    for result, effect in effects.items():
        rules = {each.rule for each in hits if each.result == result}
        alerts = {each.name for each in rules if each.kind == "alert"}
        if rules:
            names = some(alerts or {each.name for each in rules})
            clauses.append(f"{counted(len(rules), 'rule')} {effect} ({names})")
    return f"so {' and '.join(clauses)}"
