"""An alert's labels: those that its expression keeps from the predicted series, and its rule's."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from scrapeplan.inventory.operator.alertmanagers import PLACEHOLDER
from scrapeplan.rules.alerting import result_labels
from scrapeplan.rules.alerting.label_sets import (
    OPTIONAL,
    PRESENT,
    LabelSet,
    LabelValue,
    Unseen,
    relabelled,
)
from scrapeplan.rules.evaluation import Evaluation
from scrapeplan.rules.loading.groups import PromqlRule
from scrapeplan.rules.promql.selectors import NAME, SeriesSelector
from scrapeplan.rules.series import recording_rules
from scrapeplan.rules.series.matching import REPORT_SERIES, Match
from scrapeplan.rules.series.relabeling import UnknownValue, Value
from scrapeplan.rules.series.scrapes import Scope, Scrape

# Behind a longer chain of recording rules, the labels count as unknown.
_MAX_DEPTH = 50
_LABEL_REFERENCE = re.compile(r"\{\{\s*(?:\$|\.)((?i:(?:external)?labels))\.(\w+)\s*\}\}")
_ANY_LABELS = LabelSet({}, OPTIONAL)

# The labels of a result that its reader looks at. None means all.
Needed = frozenset[str] | None


class Result(NamedTuple):
    """The results of an expression that come from one source, and so share their labels."""

    labels: LabelSet
    # None if no target in the input is known to give the series.
    scrape: Scrape | None = None
    # The recording rules between that scrape and the expression.
    recorders: tuple[PromqlRule, ...] = ()


class ResultFinder:
    """Follows expressions to the predicted series. `matched` are the labels that routes read."""

    def __init__(self, evaluation: Evaluation, matched: Collection[str]) -> None:
        self._evaluation, self._matched = evaluation, matched
        self._loading = evaluation.loading_with_slos
        self._known: dict[tuple[SeriesSelector, Scope, Needed], list[Result]] = {}
        self._depth = 0

    def of_rule(
        self, rule: PromqlRule, needed: Needed = None, reader: SeriesSelector | None = None
    ) -> list[Result]:
        """Returns a loaded rule's results, before it adds its own labels.

        The series are not looked up where the expression alone settles the `needed` labels. For a
        recording rule, `reader` is the selector that reads its series.
        """
        scope, narrowed = self._loading.scopes[rule.resource.ref], {}
        if reader:
            written = (use.selector for use in rule.expression.uses)
            narrowed = dict(zip(written, recording_rules.inputs_of(rule, reader), strict=True))
        # `label_replace` may read any label.
        needed = None if rule.expression.written else needed
        results = []
        for branch in result_labels.branches(rule.text):
            if branch.selector is None or branch.is_absent:
                given = _labels_of_absent(branch.selector) if branch.selector else {}
                results.append(Result(branch.apply(LabelSet(given))))
                continue
            selector = narrowed.get(branch.selector, branch.selector)
            settled = branch.apply(_narrowed_by(_ANY_LABELS, selector))
            if needed is not None and all(isinstance(settled.get(label), str) for label in needed):
                results.append(Result(settled))
                continue
            for labels, scrape, recorders in self._of_selector(selector, scope, needed):
                results.append(Result(branch.apply(labels), scrape, recorders))
        return results

    def _of_selector(self, selector: SeriesSelector, scope: Scope, needed: Needed) -> list[Result]:
        """Returns the series that a selector reads, from recording rules or else from scrapes."""
        key = selector, scope, needed
        if key in self._known or self._depth == _MAX_DEPTH:
            return self._known.get(key) or [Result(_ANY_LABELS)]
        # Stored first, so that a rule which reads its own result ends the recursion.
        self._known[key] = [Result(_narrowed_by(_ANY_LABELS, selector))]
        results: list[Result] = []
        if recorders := self._loading.recorders(selector, scope):
            self._depth += 1
            for rule in recorders:
                results += self._recorded(rule, selector, scope, needed)
            self._depth -= 1
        else:
            for match in self._evaluation.index.best(selector, scope):
                results.append(Result(self._scraped(match, selector), match.scrape))
        self._known[key] = results or self._known[key]
        return self._known[key]

    def _recorded(
        self, rule: PromqlRule, reader: SeriesSelector, scope: Scope, needed: Needed
    ) -> Iterable[Result]:
        """Returns the series of a recording rule that a reader in the scope may match."""
        loading, distinct = self._loading, dict[object, Result]()
        writes = loading.write_chains(loading.scopes[rule.resource.ref], scope)[0]
        for result in self.of_rule(rule, None if writes else needed, None if writes else reader):
            labels = result.labels.updated(rule.labels)
            for write in writes:
                labels = with_external(labels, dict(write.external_labels))
                labels = relabelled(labels, write.relabelings, self._matched).labels
            values = ((matcher, labels.get(matcher.label)) for matcher in reader.matchers)
            if all(
                matcher.label == NAME or not isinstance(value, str) or matcher.accepts(value)
                for matcher, value in values
            ):
                distinct[result.scrape, *labels.values.items()] = Result(
                    _narrowed_by(labels, reader), result.scrape, (*result.recorders, rule)
                )
        return distinct.values()

    def _scraped(self, match: Match, selector: SeriesSelector) -> LabelSet:
        """Returns the labels of the series that a scrape gives, after `metricRelabelings`."""
        values: dict[str, LabelValue] = {}
        for label in (*match.labels.values, *self._matched):
            value = match.labels.get(label)
            if isinstance(value, str):
                values[label] = value
            else:
                values[label] = OPTIONAL if value is UnknownValue.EXPORTER else PRESENT
        has_no_others = selector.metric in REPORT_SERIES and match.scrape.target
        return _narrowed_by(LabelSet(values, "" if has_no_others else OPTIONAL), selector)


def _labels_of_absent(selector: SeriesSelector) -> dict[str, LabelValue]:
    """Returns the labels that `absent()` gives: those with one `=` matcher and no later one."""
    values: dict[str, LabelValue] = {}
    for label, operator, value in selector.matchers:
        values[label] = value if operator == "=" and not values.get(label) else ""
    return values


def _narrowed_by(labels: LabelSet, selector: SeriesSelector) -> LabelSet:
    """Returns the labels, with what the selector's matchers tell of the unseen ones."""
    implied: dict[str, LabelValue] = {}
    for matcher in selector.matchers:
        if isinstance(implied.get(matcher.label, labels.get(matcher.label)), str):
            continue
        if (choices := matcher.choices) and len(choices) == 1:
            (implied[matcher.label],) = choices
        elif not matcher.accepts(""):
            implied[matcher.label] = PRESENT
    return labels.updated(implied) if implied else labels


def of_alert(rule: PromqlRule, result: LabelSet, external: Mapping[str, str]) -> LabelSet:
    """Returns the labels of the alert that a server sends for one result of a rule."""
    own = {
        label: _expanded(value, result, external)
        for label, value in rule.labels.items()
        if not copies_itself(label, value)
    }
    return with_external(result.updated({NAME: "", **own, "alertname": rule.name}), external)


def with_external(labels: LabelSet, external: Mapping[str, Value]) -> LabelSet:
    """Fills in a server's external labels. No exporter is taken to give one of them too."""
    missing = {
        label: _as_deployed(value) if isinstance(value, str) else PRESENT
        for label, value in external.items()
        if labels.get(label) in ("", OPTIONAL)
    }
    return labels.updated(missing)


def _as_deployed(value: str) -> LabelValue:
    """Returns a label's value, which is unseen if a deployer or a pod fills a variable into it."""
    return Unseen(value) if PLACEHOLDER.search(value) or "$(" in value else value


def copies_itself(label: str, template: str) -> bool:
    """Returns whether a rule's label does nothing, as `team: "{{ $labels.team }}"` does."""
    reference = _LABEL_REFERENCE.fullmatch(template)
    return reference is not None and (reference[1].lower(), reference[2]) == ("labels", label)


def is_templated(rule: PromqlRule) -> bool:
    """Returns whether any of the rule's labels is a template."""
    return "{{" in "".join(rule.labels.values())


def _expanded(template: str, result: LabelSet, external: Mapping[str, str]) -> LabelValue:
    """Returns a rule's label. A template is understood only if it does no more than copy labels."""
    if "{{" not in template:
        return _as_deployed(template)
    # Text, then the kind and the name of a label, then text again, and so on.
    pieces = _LABEL_REFERENCE.split(template)
    texts = pieces[::3]
    copied = [
        result.get(label) if kind.lower() == "labels" else external.get(label, "")
        for kind, label in zip(pieces[1::3], pieces[2::3], strict=True)
    ]
    known = [value for value in copied if isinstance(value, str)]
    if len(known) < len(copied) or "{{" in "".join(texts):
        return Unseen((template, *copied))
    return "".join(text + value for text, value in zip(texts, [*known, ""], strict=True))
