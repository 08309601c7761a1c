"""Why an alert can fire, or why not: from the rule through its selection to the targets."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from scrapeplan.checks import dead_rules, rule_loading
from scrapeplan.errors import InputError, suggestion
from scrapeplan.features.explain.records import Result
from scrapeplan.findings.wording import counted, some
from scrapeplan.rules import following
from scrapeplan.rules.dead import Judge
from scrapeplan.rules.evaluation import Evaluation
from scrapeplan.rules.groups import Kind, Rule
from scrapeplan.rules.near_misses import Home
from scrapeplan.rules.scrapes import Scope
from scrapeplan.rules.selectors import Selector
from scrapeplan.settings import Settings
from scrapeplan.targets.prometheus.scraping import Target

Verdict = Literal["not-loaded", "never-fires", "always-absent", "not-checked", "has-targets"]
FAILURES: tuple[Verdict, ...] = ("not-loaded", "never-fires", "always-absent")

_KINDS: dict[str, Kind] = {"alert": "alert", "record": "record"}
_WORST_FIRST = (*FAILURES, "not-checked", "has-targets")


class RuleName(NamedTuple):
    kind: Kind
    name: str


class RuleStep(NamedTuple):
    name: Literal["valid", "selected", "selector", "recorded"]
    result: Result
    detail: str
    # How many recording rules lie between it and the rule.
    depth: int = 0
    targets: tuple[Target, ...] = ()
    fix: str | None = None


class RuleWalk(NamedTuple):
    rule: Rule
    verdict: Verdict
    summary: str
    steps: tuple[RuleStep, ...]


def asked(text: str) -> RuleName | None:
    """Returns the kind and name in `alert/NAME` or `record/NAME`, or None for anything else."""
    kind, _, name = text.partition("/")
    return RuleName(_KINDS[kind.lower()], name) if kind.lower() in _KINDS and name else None


def explain(
    wanted: RuleName, namespace: str | None, evaluation: Evaluation, settings: Settings
) -> list[RuleWalk]:
    """Returns a walk for each rule of that name, the worst first. Raises InputError for none."""
    kind, name = wanted
    every = [
        each
        for each in evaluation.loading.rules
        if each.kind == kind and namespace in (None, each.resource.ref.namespace)
    ]
    rules = [each for each in every if each.name == name]
    if not rules:
        hint = suggestion(name, {each.name for each in every})
        fix = hint if hint.startswith("Did") else "Check -f, -s, -n and --cluster."
        raise InputError(f"{kind}/{name} is in no PrometheusRule of the input. {fix}")
    judge = Judge(evaluation, settings.external_jobs)
    walks = (_walk(each, evaluation, judge) for each in rules)
    return sorted(walks, key=lambda each: _WORST_FIRST.index(each.verdict))


def _walk(rule: Rule, evaluation: Evaluation, judge: Judge) -> RuleWalk:
    ref, loading = rule.resource.ref, evaluation.loading
    steps = list(_loading_steps(rule, evaluation))
    if ref not in loading.scopes:
        failed = next(each for each in steps if each.result == "failed")
        selectors = dict.fromkeys(str(use.selector) for use in rule.expression.uses)
        steps += [RuleStep("selector", "not-reached", each) for each in selectors]
        return RuleWalk(rule, "not-loaded", failed.detail, tuple(steps))
    scope, walker = loading.scopes[ref], _Walker(evaluation, judge, Home.of(rule.resource))
    for use in rule.expression.uses:
        steps += walker.steps(use.selector, scope, 0)
    judgement = judge.of_rule(rule, scope)
    verdict: Verdict
    if judgement.result != "data":
        verdict = "never-fires" if judgement.result == "empty" else "always-absent"
        summary = f"it asks for {dead_rules.describe(judgement.reasons[0])}"
    elif judge.is_unchecked(rule, scope):
        verdict, summary = (
            "not-checked",
            "the input does not tell where some of its series come from",
        )
    else:
        verdict, summary = "has-targets", "it is loaded, and its selectors lead to targets"
        summary += ", but for one that it can do without" if judgement.empty else ""
    return RuleWalk(rule, verdict, summary, tuple(steps))


def _loading_steps(rule: Rule, evaluation: Evaluation) -> Iterator[RuleStep]:
    outcomes = evaluation.loading.outcomes[rule.resource.ref]
    fault = rule_loading.fault(rule.resource, outcomes, evaluation.inventory)
    selecting = [each for each in outcomes if each.status != "not-selected"]
    running = [each.server.ref for each in selecting if each.server and each.status != "stopped"]
    if fault and not selecting:
        yield RuleStep("selected", "failed", fault.message, fix=fault.fix)
        yield RuleStep("valid", "not-reached", "")
        return
    if running:
        is_sure = any(each.status != "assumed" for each in selecting)
        yield RuleStep("selected", "ok" if is_sure else "unknown", f"by {some(running)}")
    elif stopped := [each.server.ref for each in selecting if each.server]:
        detail = f"by {some(stopped)}, which has no replicas"
        yield RuleStep("selected", "failed", detail, fix="Raise its spec.replicas.")
    else:
        yield RuleStep("selected", "unknown", "the input has no Prometheus object")
    if fault:
        yield RuleStep("valid", "failed", fault.message, fix=fault.fix)
    else:
        yield RuleStep("valid", "ok", "the operator accepts the PrometheusRule")


class _Walker:
    def __init__(self, evaluation: Evaluation, judge: Judge, home: Home) -> None:
        self._evaluation, self._judge, self._home = evaluation, judge, home
        self._seen: set[Selector] = set()

    def steps(self, start: Selector, scope: Scope, depth: int) -> Iterator[RuleStep]:
        """Yields each selector once, with the recording rules behind it."""
        pending = [(start, depth)]
        while pending:
            selector, depth = pending.pop()
            if selector in self._seen:
                continue
            self._seen.add(selector)
            recorders = self._evaluation.loading.recorders(selector, scope)
            if not recorders:
                yield self._scraped(selector, scope, depth)
                continue
            where = some(str(each.location) or each.resource.ref for each in recorders)
            yield RuleStep("recorded", "ok", f"{selector}, by the rule in {where}", depth)
            inputs = [e for rule in recorders for e in following.inputs_of(rule, selector)]
            pending += [(each, depth + 1) for each in reversed(inputs) if not each.is_contradictory]

    def _scraped(self, selector: Selector, scope: Scope, depth: int) -> RuleStep:
        answer = self._judge.of_selector(selector, scope, self._home)
        if answer:
            detail = f"{selector} asks for {dead_rules.describe(answer[0])}"
            fix = dead_rules.fix(answer[0], self._evaluation.inventory)
            return RuleStep("selector", "failed", detail, depth, fix=fix)
        if answer is None:
            detail = f"{selector}: no target in the input is known to give it"
            return RuleStep("selector", "unknown", detail, depth)
        found = [each.scrape for each in self._evaluation.index.best(selector, scope)]
        targets = tuple(each.target for each in found if each.target)
        detail = f"{selector}: {_counted(targets)} of {some(each.monitor for each in found)}"
        return RuleStep("selector", "ok", detail, depth, targets)


def _counted(targets: Sequence[Target]) -> str:
    return counted(len(targets), "target") if targets else "the targets, which cannot be listed,"
