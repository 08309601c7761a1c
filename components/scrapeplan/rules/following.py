"""Follows a selector through recording rules, down to the selectors that read scraped series."""

from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

from scrapeplan.rules.groups import Rule
from scrapeplan.rules.promql import Expression, Result
from scrapeplan.rules.selectors import NAME, Selector

Reason = TypeVar("Reason")

# A longer chain of recording rules is taken to give data.
_DEEPEST = 100


class Judgement(NamedTuple, Generic[Reason]):
    result: Result
    # Each selector of the expression that is empty, with the reasons at the end of its chain.
    empty: dict[Selector, tuple[Reason, ...]]

    @property
    def reasons(self) -> list[Reason]:
        return list(dict.fromkeys(each for found in self.empty.values() for each in found))


class Follower(Generic[Reason]):
    def __init__(
        self,
        recorders: Callable[[Selector], list[Rule]],
        why_empty: Callable[[Selector], tuple[Reason, ...]],
    ) -> None:
        """`why_empty` is asked about each selector that no rule records. It gives () for data."""
        self._recorders, self._why_empty = recorders, why_empty
        self._known: dict[Selector, tuple[Reason, ...]] = {}
        self._depth = 0

    def judge(self, expression: Expression) -> Judgement[Reason]:
        reasons = [self.why_empty(use.selector) for use in expression.uses]
        if not any(reasons):
            return Judgement("data", {})
        empty = {
            use.selector: why for use, why in zip(expression.uses, reasons, strict=True) if why
        }
        return Judgement(expression.result([bool(each) for each in reasons]), empty)

    def why_empty(self, selector: Selector) -> tuple[Reason, ...]:
        if (known := self._known.get(selector)) is not None:
            return known
        # A rule that reads its own result finds this.
        self._known[selector] = ()
        recorders = self._recorders(selector)
        if not recorders:
            self._known[selector] = self._why_empty(selector)
        elif self._depth < _DEEPEST:
            self._depth += 1
            self._known[selector] = self._of_recorded(selector, recorders)
            self._depth -= 1
        return self._known[selector]

    def _of_recorded(self, selector: Selector, recorders: list[Rule]) -> tuple[Reason, ...]:
        reasons: list[Reason] = []
        has_data = False
        for rule in recorders:
            inputs = list(inputs_of(rule, selector))
            found = [() if each.is_contradictory else self.why_empty(each) for each in inputs]
            empty = [bool(why) or e.is_contradictory for e, why in zip(inputs, found, strict=True)]
            has_data |= rule.expression.result(empty) != "empty"
            reasons += [each for why in found for each in why]
        return () if has_data else tuple(dict.fromkeys(reasons))


def inputs_of(recorder: Rule, reader: Selector) -> Iterator[Selector]:
    """Yields the recorder's selectors, each with the reader's matchers on labels that it hands on.

    So `job:errors:sum{job="web"}` leads to `errors{job="web"}`.
    """
    wanted = [e for e in reader.matchers if e.label != NAME and e.label not in recorder.labels]
    for selector, passage in recorder.expression.uses:
        yield selector.narrowed(each for each in wanted if passage.keeps(each.label))


def sources_of(
    label: str, selector: Selector, recorders: Callable[[Selector], list[Rule]]
) -> list[Selector]:
    """Returns the selectors of scraped series that hand a label on to this one.

    It returns none if a recording rule on the way sets the label itself.
    """
    found, pending, seen = [], [selector], {selector}
    while pending:
        reader = pending.pop()
        if not (rules := recorders(reader)):
            found.append(reader)
        for rule in rules:
            if label in rule.labels or label in rule.expression.written:
                return []
            for source, use in zip(inputs_of(rule, reader), rule.expression.uses, strict=True):
                if use.passage.keeps(label) and source not in seen:
                    seen.add(source)
                    pending.append(source)
    return found
