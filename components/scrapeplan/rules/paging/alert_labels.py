"""An alert's labels: those that its expression keeps from the predicted series, and its rule's."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from scrapeplan.rules.evaluation import Evaluation
from scrapeplan.rules.loading.groups import PromqlRule
from scrapeplan.rules.paging import result_labels
from scrapeplan.rules.paging.label_sets import OPTIONAL, PRESENT, LabelSet, LabelValue, Unseen
from scrapeplan.rules.promql.selectors import NAME, SeriesSelector
from scrapeplan.rules.series import recording_rules
from scrapeplan.rules.series.matching import REPORT_SERIES, Match
from scrapeplan.rules.series.relabeling import UnknownValue
from scrapeplan.rules.series.scrapes import Scope, Scrape

# Behind a longer chain of recording rules, the labels count as unknown.
_MAX_DEPTH = 50
_LABEL_REFERENCE = re.compile(r"\{\{\s*(?:\$|\.)((?i:(?:external)?labels))\.(\w+)\s*\}\}")


class Result(NamedTuple):
    """The results of an expression that come from one source, and so share their labels."""

    labels: LabelSet
    # None if no target in the input is known to give the series.
    scrape: Scrape | None = None
    # The recording rules between that scrape and the expression.
    recorders: tuple[PromqlRule, ...] = ()


class ResultFinder:
    """Follows expressions to the predicted series. `wanted` are the labels that routes match on."""

    def __init__(self, evaluation: Evaluation, wanted: Collection[str]) -> None:
        self._evaluation, self._wanted = evaluation, wanted
        self._known: dict[tuple[SeriesSelector, Scope], list[Result]] = {}
        self._depth = 0

    def of_rule(self, rule: PromqlRule, reader: SeriesSelector | None = None) -> Iterator[Result]:
        """Yields a loaded rule's results, before it adds its own labels.

        For a recording rule, `reader` is the selector that reads its series.
        """
        scope = self._evaluation.loading.scopes[rule.resource.ref]
        written = (use.selector for use in rule.expression.uses)
        inputs = recording_rules.inputs_of(rule, reader) if reader else ()
        narrowed = dict(zip(written, inputs, strict=False))
        for selector, steps, is_absent in result_labels.branches(rule.text):
            if selector is None or is_absent:
                results = [Result(LabelSet(_equalities(selector) if selector else {}))]
            else:
                results = self._of_selector(narrowed.get(selector, selector), scope)
            for labels, scrape, recorders in results:
                for step in steps:
                    labels = step(labels)
                yield Result(labels, scrape, recorders)

    def _of_selector(self, selector: SeriesSelector, scope: Scope) -> list[Result]:
        """Returns the series that a selector reads, from recording rules or else from scrapes."""
        if known := self._known.get((selector, scope)):
            return known
        # Stored first, so that a rule which reads its own result ends the recursion.
        unknown = [Result(_selected(LabelSet({}, OPTIONAL), selector))]
        self._known[selector, scope] = unknown
        if recorders := self._evaluation.loading.recorders(selector, scope):
            self._depth += 1
            recorders = recorders if self._depth < _MAX_DEPTH else []
            results = [result for rule in recorders for result in self._recorded(rule, selector)]
            self._depth -= 1
        else:
            matches = self._evaluation.index.best(selector, scope)
            results = [Result(self._scraped(match, selector), match.scrape) for match in matches]
        self._known[selector, scope] = results or unknown
        return results or unknown

    def _recorded(self, rule: PromqlRule, reader: SeriesSelector) -> Iterator[Result]:
        """Yields the series of a recording rule that the reader may match, one for each scrape."""
        by_scrape: dict[object, Result] = {}
        for result in self.of_rule(rule, reader):
            labels = result.labels.updated(rule.labels)
            values = ((matcher, labels.get(matcher.label)) for matcher in reader.matchers)
            if all(
                matcher.label == NAME or not isinstance(value, str) or matcher.accepts(value)
                for matcher, value in values
            ):
                by_scrape[result.scrape, *labels.values.items()] = Result(
                    _selected(labels, reader), result.scrape, (*result.recorders, rule)
                )
        yield from by_scrape.values()

    def _scraped(self, match: Match, selector: SeriesSelector) -> LabelSet:
        """Returns the labels of the series that a scrape gives, after `metricRelabelings`."""
        values: dict[str, LabelValue] = {}
        for label in (*match.labels.values, *self._wanted):
            value = match.labels.get(label)
            if isinstance(value, str):
                values[label] = value
            else:
                values[label] = OPTIONAL if value is UnknownValue.EXPORTER else PRESENT
        has_no_others = selector.metric in REPORT_SERIES and match.scrape.target
        return _selected(LabelSet(values, "" if has_no_others else OPTIONAL), selector)


def _equalities(selector: SeriesSelector) -> dict[str, LabelValue]:
    """Returns the labels that `absent()` gives: those with one `=` matcher and no later one."""
    values: dict[str, LabelValue] = {}
    for label, operator, value in selector.matchers:
        values[label] = value if operator == "=" and not values.get(label) else ""
    return values


def _selected(labels: LabelSet, selector: SeriesSelector) -> LabelSet:
    """Returns the labels, with what the selector's matchers tell of the unseen ones."""
    told: dict[str, LabelValue] = {}
    for matcher in selector.matchers:
        if isinstance(told.get(matcher.label, labels.get(matcher.label)), str):
            continue
        if (choices := matcher.choices) and len(choices) == 1:
            (told[matcher.label],) = choices
        elif not matcher.accepts(""):
            told[matcher.label] = PRESENT
    return labels.updated(told) if told else labels


def of_alert(rule: PromqlRule, result: LabelSet, external: Mapping[str, str]) -> LabelSet:
    """Returns the labels of the alert that a server sends for one result of a rule.

    An external label fills in for one that the alert lacks. The exporter is taken not to give it.
    """
    own = {label: _expanded(value, result, external) for label, value in rule.labels.items()}
    values = {**result.values, NAME: "", **own, "alertname": rule.name}
    for label, value in external.items():
        if values.get(label, result.others) in ("", OPTIONAL):
            values[label] = value
    return LabelSet(values, result.others)


def _expanded(template: str, result: LabelSet, external: Mapping[str, str]) -> LabelValue:
    """Returns a rule's label. A template is understood only if it does no more than copy labels."""
    if "{{" not in template:
        return template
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
