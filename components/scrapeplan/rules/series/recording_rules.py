"""Follows a selector through recording rules, down to the selectors that read scraped series."""

from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

from scrapeplan.rules.loading.groups import PromqlRule
from scrapeplan.rules.promql.expressions import PromqlExpression, Result
from scrapeplan.rules.promql.selectors import NAME, SeriesSelector

Reason = TypeVar("Reason")

# A longer chain of recording rules is taken to give data.
_MAX_DEPTH = 100
# The labels that a recorded series is taken to have had before remote write added its own.
_SENDERS_LABELS = ("job", "namespace")


class Judgement(NamedTuple, Generic[Reason]):
    """What an expression gives, and which of its selectors have no series."""

    result: Result
    # Each selector of the expression that is empty, with the reasons at the end of its chain.
    empty: dict[SeriesSelector, tuple[Reason, ...]]

    @property
    def reasons(self) -> list[Reason]:
        return list(dict.fromkeys(reason for reasons in self.empty.values() for reason in reasons))


class Follower(Generic[Reason]):
    """Finds out which selectors are empty, by following recording rules down to scraped series."""

    def __init__(
        self,
        recorders: Callable[[SeriesSelector], list[PromqlRule]],
        why_empty: Callable[[SeriesSelector], tuple[Reason, ...]],
        on_sender: "Callable[[PromqlRule], Follower[Reason] | None]" = lambda _: None,
    ) -> None:
        """`why_empty` is called for each selector that no rule records. () means it has data.

        `on_sender` gives the follower for a rule whose series arrive by remote write, else None.
        """
        self._recorders, self._why_empty, self._on_sender = recorders, why_empty, on_sender
        self._known: dict[SeriesSelector, tuple[Reason, ...]] = {}
        self._depth = 0

    def judge(self, expression: PromqlExpression) -> Judgement[Reason]:
        """Returns what the expression gives, and which of its selectors are empty and why."""
        reasons = [self.why_empty(use.selector) for use in expression.uses]
        if not any(reasons):
            return Judgement("data", {})
        empty = {
            use.selector: why for use, why in zip(expression.uses, reasons, strict=True) if why
        }
        return Judgement(expression.result([bool(why) for why in reasons]), empty)

    def why_empty(self, selector: SeriesSelector) -> tuple[Reason, ...]:
        """Returns why the selector has no series, or () if it has some."""
        if (known := self._known.get(selector)) is not None:
            return known
        # Stored first, so that a rule which reads its own result ends the recursion.
        self._known[selector] = ()
        recorders = self._recorders(selector)
        if not recorders:
            self._known[selector] = self._why_empty(selector)
        elif self._depth < _MAX_DEPTH:
            self._depth += 1
            self._known[selector] = self._why_recorded_is_empty(selector, recorders)
            self._depth -= 1
        return self._known[selector]

    def _why_recorded_is_empty(
        self, selector: SeriesSelector, recorders: list[PromqlRule]
    ) -> tuple[Reason, ...]:
        """Returns why all the selector's recording rules give nothing, or () if one has data."""
        reasons: list[Reason] = []
        has_data = False
        for rule in recorders:
            empty, sender = [], self._on_sender(rule)
            for source in inputs_of(rule, selector, is_remote=sender is not None):
                why = () if source.is_contradictory else (sender or self).why_empty(source)
                empty.append(bool(why) or source.is_contradictory)
                reasons += why
            has_data |= rule.expression.result(empty) != "empty"
        return () if has_data else tuple(dict.fromkeys(reasons))


def inputs_of(
    recorder: PromqlRule, reader: SeriesSelector, is_remote: bool = False
) -> Iterator[SeriesSelector]:
    """Yields the recorder's selectors, each with the reader's matchers on labels that it hands on.

    So `job:errors:sum{job="web"}` leads to `errors{job="web"}`. `is_remote` says that the
    reader gets the recorder's series by remote write.
    """
    wanted = [
        matcher
        for matcher in reader.matchers
        if matcher.label != NAME and matcher.label not in recorder.labels
        if not is_remote or matcher.label in _SENDERS_LABELS
    ]
    for selector, flow in recorder.expression.uses:
        yield selector.narrowed(matcher for matcher in wanted if flow.keeps(matcher.label))


def sources_of(
    label: str, selector: SeriesSelector, recorders: Callable[[SeriesSelector], list[PromqlRule]]
) -> list[SeriesSelector]:
    """Returns the selectors of scraped series from which the selector's series get the label.

    It returns none if a recording rule on the way sets the label itself.
    """
    sources, pending, seen = [], [selector], {selector}
    while pending:
        reader = pending.pop()
        if not (rules := recorders(reader)):
            sources.append(reader)
        for rule in rules:
            if label in rule.labels or label in rule.expression.written:
                return []
            for source, use in zip(inputs_of(rule, reader), rule.expression.uses, strict=True):
                if use.flow.keeps(label) and source not in seen:
                    seen.add(source)
                    pending.append(source)
    return sources
