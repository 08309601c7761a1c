"""A PromQL selector, such as `up{job="web"}`, and its matchers."""

import json
import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Literal, NamedTuple

from scrapeplan.parsing import regexes

NAME = "__name__"

Operator = Literal["=", "!=", "=~", "!~"]

_METRIC_NAME = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*")
_LABEL_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")
# No real label has this value, so a regex that accepts it accepts anything.
_ARBITRARY = "\x01"

_regex_matcher: Callable[[str], Callable[[str], object]] = cache(regexes.matcher)


class Matcher(NamedTuple):
    label: str
    operator: Operator
    value: str

    def __str__(self) -> str:
        return f"{label_text(self.label)}{self.operator}{quoted(self.value)}"

    def accepts(self, value: str) -> bool:
        is_match = (
            _regex_matcher(self.value)(value) if self.operator[-1] == "~" else value == self.value
        )
        return bool(is_match) != (self.operator[0] == "!")

    @property
    def is_negative(self) -> bool:
        return self.operator[0] == "!"

    @property
    def positive(self) -> "Matcher":
        """The matcher with `=` in place of `!=`, and `=~` in place of `!~`."""
        return self._replace(operator="=~" if "~" in self.operator else "=")

    @property
    def choices(self) -> frozenset[str] | None:
        """Every value that it accepts, if those can be listed."""
        if self.operator == "=":
            return frozenset({self.value})
        return regexes.literals(self.value) if self.operator == "=~" else None

    @property
    def is_specific(self) -> bool:
        """Whether it names values, as `job="web"` does and `job!=""` does not."""
        if self.operator == "=":
            return bool(self.value)
        return self.operator == "=~" and not (self.accepts("") or self.accepts(_ARBITRARY))


class SeriesSelector(NamedTuple):
    # Empty if the selector has no name, or matches names by a regex.
    metric: str
    matchers: tuple[Matcher, ...] = ()

    def __str__(self) -> str:
        if is_metric_name(self.metric):
            return self.metric + (_braced(self.matchers) if self.matchers else "")
        named = [Matcher(NAME, "=", self.metric)] if self.metric else []
        return _braced([*named, *self.matchers])

    def on(self, label: str) -> list[Matcher]:
        """Returns the selector's matchers on this label."""
        return [matcher for matcher in self.matchers if matcher.label == label]

    @property
    def job(self) -> Matcher | None:
        """The matcher that names its jobs, if it has one."""
        return next(
            (
                matcher
                for matcher in self.matchers
                if matcher.label == "job" and matcher.is_specific
            ),
            None,
        )

    def accepts_name(self, name: str) -> bool:
        return self.metric in ("", name) and all(matcher.accepts(name) for matcher in self.on(NAME))

    def narrowed(self, more: Iterable[Matcher]) -> "SeriesSelector":
        """Returns the selector with these matchers added."""
        return SeriesSelector(self.metric, tuple(dict.fromkeys((*self.matchers, *more))))

    @property
    def names(self) -> frozenset[str] | None:
        """Every metric that it reads, if those can be listed."""
        if self.metric:
            return frozenset({self.metric})
        listed = next((matcher.choices for matcher in self.on(NAME) if matcher.choices), None)
        return listed and frozenset(filter(self.accepts_name, listed))

    @property
    def is_contradictory(self) -> bool:
        """Whether two matchers exclude each other, as `a="1"` and `a="2"` do."""
        return any(
            not other.accepts(matcher.value)
            for matcher in self.matchers
            if matcher.operator == "="
            for other in self.on(matcher.label)
        )


def is_metric_name(name: str) -> bool:
    """Returns whether Prometheus 2 takes it for a metric's name. Prometheus 3 takes any text."""
    return bool(_METRIC_NAME.fullmatch(name))


def label_text(label: str) -> str:
    """Returns a label's name as PromQL writes it."""
    return label if _LABEL_NAME.fullmatch(label) else quoted(label)


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _braced(matchers: Iterable[Matcher]) -> str:
    return "{" + ",".join(map(str, matchers)) + "}"
