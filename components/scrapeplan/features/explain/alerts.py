"""Why an alert can fire, or why not: from the rule to its targets, and on to a receiver."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from scrapeplan.checks.rule import firing, loading, never_firing
from scrapeplan.errors import InputError, suggestion
from scrapeplan.features.explain import receiver_steps
from scrapeplan.features.explain.records import Result, RuleStep
from scrapeplan.findings.wording import counted, some
from scrapeplan.rules.alerting.delivery import Alerting
from scrapeplan.rules.dead_selectors import DeadSelectorJudge
from scrapeplan.rules.evaluation import Evaluation
from scrapeplan.rules.firing import Certainty
from scrapeplan.rules.loading.groups import PromqlRule, RuleKind
from scrapeplan.rules.misspelt_jobs import Home
from scrapeplan.rules.promql.selectors import SeriesSelector
from scrapeplan.rules.series import recording_rules
from scrapeplan.rules.series.scrapes import Scope
from scrapeplan.settings import Settings
from scrapeplan.targets.prometheus.scraping import Target

Verdict = Literal[
    "not-loaded", "never-fires", "always-absent", "reaches-nobody", "not-checked", "has-targets"
]
FAILURES: tuple[Verdict, ...] = ("not-loaded", "never-fires", "always-absent", "reaches-nobody")

_KINDS: dict[str, RuleKind] = {"alert": "alert", "record": "record"}
_WORST_FIRST = (*FAILURES, "not-checked", "has-targets")


class RuleName(NamedTuple):
    kind: RuleKind
    name: str


class RuleExplanation(NamedTuple):
    """The explanation of one rule: its steps from being loaded to the targets that it reads."""

    rule: PromqlRule
    verdict: Verdict
    summary: str
    steps: tuple[RuleStep, ...]


def parse_rule_name(text: str) -> RuleName | None:
    """Returns the kind and name in `alert/NAME` or `record/NAME`, or None for anything else."""
    kind, _, name = text.partition("/")
    return RuleName(_KINDS[kind.lower()], name) if kind.lower() in _KINDS and name else None


def explain(
    wanted: RuleName, namespace: str | None, evaluation: Evaluation, settings: Settings
) -> list[RuleExplanation]:
    """Explains each rule of that name, the worst first. Raises InputError if there is none."""
    kind, name = wanted
    of_kind = [
        rule
        for rule in evaluation.loading.rules
        if rule.kind == kind and namespace in (None, rule.resource.ref.namespace)
    ]
    rules = [rule for rule in of_kind if rule.name == name]
    if not rules:
        hint = suggestion(name, {rule.name for rule in of_kind})
        fix = hint if hint.startswith("Did") else "Check -f, -s, -n and --cluster."
        raise InputError(f"{kind}/{name} is in no PrometheusRule of the input. {fix}")
    judge = DeadSelectorJudge(evaluation, settings.external_jobs)
    alerting = Alerting(evaluation)
    walks = (_with_receivers(_explain_rule(rule, evaluation, judge), alerting) for rule in rules)
    return sorted(walks, key=lambda walk: _WORST_FIRST.index(walk.verdict))


def _explain_rule(
    rule: PromqlRule, evaluation: Evaluation, judge: DeadSelectorJudge
) -> RuleExplanation:
    ref, loading = rule.resource.ref, evaluation.loading
    steps = list(_loading_steps(rule, evaluation))
    if ref not in loading.scopes:
        failed = next(step for step in steps if step.result == "failed")
        selectors = dict.fromkeys(str(use.selector) for use in rule.expression.uses)
        steps += [RuleStep("selector", "not-reached", selector) for selector in selectors]
        return RuleExplanation(rule, "not-loaded", failed.detail, tuple(steps))
    scope, walker = loading.scopes[ref], _Walker(evaluation, judge, Home.of(rule.resource))
    for use in rule.expression.uses:
        steps += walker.steps(use.selector, scope, 0)
    judgement = judge.of_rule(rule, scope)
    faults = [f for f in evaluation.firing.of_rule(rule) if f.certainty is not Certainty.POSSIBLY]
    for fault in faults:
        result: Result = "failed" if fault.certainty is Certainty.ALWAYS else "unknown"
        steps.append(RuleStep("selector", result, firing.describe(fault), fix=firing.fix(fault)))
    verdict: Verdict
    if judgement.result != "data":
        verdict = "never-fires" if judgement.result == "empty" else "always-absent"
        summary = f"it asks for {never_firing.describe(judgement.reasons[0])}"
    elif certain := [fault for fault in faults if fault.certainty is Certainty.ALWAYS]:
        verdict = "never-fires" if certain[0].result == "empty" else "always-absent"
        summary = firing.describe(certain[0])
    elif judge.is_unchecked(rule, scope):
        verdict = "not-checked"
        summary = "the input does not tell where some of its series come from"
    else:
        verdict, summary = "has-targets", "it is loaded, and its selectors lead to targets"
        if judgement.empty:
            summary += ", except one that the expression does not need"
    return RuleExplanation(rule, verdict, summary, tuple(steps))


def _with_receivers(walk: RuleExplanation, alerting: Alerting) -> RuleExplanation:
    """Adds the steps from a loaded alerting rule to its receivers, and their verdict."""
    if walk.rule.kind != "alert" or walk.verdict == "not-loaded":
        return walk
    steps = tuple(receiver_steps.of_alert(walk.rule, alerting))
    walk = walk._replace(steps=walk.steps + steps)
    ends = [step for step in steps if step.name == "receiver"]
    if walk.verdict in FAILURES or not ends:
        return walk
    if all(step.result == "failed" for step in ends):
        return walk._replace(verdict="reaches-nobody", summary=ends[0].detail)
    return walk


def _loading_steps(rule: PromqlRule, evaluation: Evaluation) -> Iterator[RuleStep]:
    """Yields the steps "selected" and "valid" for the rule's PrometheusRule."""
    outcomes = evaluation.loading.outcomes[rule.resource.ref]
    fault = loading.why_not_loaded(rule.resource, outcomes, evaluation.inventory)
    selecting = [outcome for outcome in outcomes if outcome.status != "not-selected"]
    running = [
        outcome.server.ref
        for outcome in selecting
        if outcome.server and outcome.status != "stopped"
    ]
    if fault and not selecting:
        yield RuleStep("selected", "failed", fault.message, fix=fault.fix)
        yield RuleStep("valid", "not-reached", "")
        return
    if running:
        is_sure = any(outcome.status != "assumed" for outcome in selecting)
        yield RuleStep("selected", "ok" if is_sure else "unknown", f"by {some(running)}")
    elif stopped := [outcome.server.ref for outcome in selecting if outcome.server]:
        detail = f"by {some(stopped)}, which has no replicas or is in agent mode"
        yield RuleStep(
            "selected", "failed", detail, fix="Raise its spec.replicas, or remove that flag."
        )
    else:
        yield RuleStep("selected", "unknown", "the input has no Prometheus object")
    if fault:
        yield RuleStep("valid", "failed", fault.message, fix=fault.fix)
    else:
        yield RuleStep("valid", "ok", "the operator accepts the PrometheusRule")


class _Walker:
    """Makes the steps for one rule's selectors, following recording rules down to targets."""

    def __init__(self, evaluation: Evaluation, judge: DeadSelectorJudge, home: Home) -> None:
        self._evaluation, self._judge, self._home = evaluation, judge, home
        self._seen: set[SeriesSelector] = set()

    def steps(self, start: SeriesSelector, scope: Scope, depth: int) -> Iterator[RuleStep]:
        """Yields a step for the selector and for each behind its recording rules, none twice."""
        loading, pending = self._evaluation.loading, [(start, scope, depth)]
        while pending:
            selector, scope, depth = pending.pop()
            if selector in self._seen:
                continue
            self._seen.add(selector)
            recorders = loading.recorders(selector, scope)
            if not recorders:
                yield self._scraped_step(selector, scope, depth)
                continue
            where = some(str(rule.location) or rule.resource.ref for rule in recorders)
            yield RuleStep("recorded", "ok", f"{selector}, by the rule in {where}", depth)
            for rule in reversed(recorders):
                is_remote = loading.is_remote(rule, scope)
                own = loading.scopes[rule.resource.ref] if is_remote else scope
                inputs = reversed(list(recording_rules.inputs_of(rule, selector, is_remote)))
                pending += [
                    (source, own, depth + 1) for source in inputs if not source.is_contradictory
                ]

    def _scraped_step(self, selector: SeriesSelector, scope: Scope, depth: int) -> RuleStep:
        """Returns the step for a selector that no rule records: its targets, or why it has none."""
        answer = self._judge.of_selector(selector, scope, self._home)
        if answer:
            detail = f"{selector} asks for {never_firing.describe(answer[0])}"
            fix = never_firing.fix(answer[0], self._evaluation.inventory)
            return RuleStep("selector", "failed", detail, depth, fix=fix)
        if answer is None:
            detail = f"{selector}: no target in the input is known to give it"
            return RuleStep("selector", "unknown", detail, depth)
        scrapes = [match.scrape for match in self._evaluation.index.best(selector, scope)]
        targets = tuple(scrape.target for scrape in scrapes if scrape.target)
        monitors = some(scrape.monitor for scrape in scrapes)
        detail = f"{selector}: {_count_text(targets)} of {monitors}"
        return RuleStep("selector", "ok", detail, depth, targets)


def _count_text(targets: Sequence[Target]) -> str:
    return counted(len(targets), "target") if targets else "the targets, which cannot be listed,"
