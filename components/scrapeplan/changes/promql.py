"""The rules of PrometheusRule objects, and the series that each one selects."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, Literal, NamedTuple

import promql_parser
from promql_parser import Call, MatchOp, MatrixSelector, VectorSelector

from scrapeplan.inventory.resources import FieldPath, Resource
from scrapeplan.targets import regexes


class Matcher(NamedTuple):
    label: str
    regex_or_text: str
    is_regex: bool
    is_negated: bool

    def accepts(self, value: str) -> bool:
        found = _test(self.regex_or_text)(value) if self.is_regex else value == self.regex_or_text
        return bool(found) != self.is_negated


class Selector(NamedTuple):
    text: str
    metric: str
    matchers: tuple[Matcher, ...]
    is_under_absent: bool


class Rule(NamedTuple):
    name: str
    kind: Literal["alert", "record"]
    resource: Resource
    path: FieldPath
    # None if the expression cannot be parsed.
    selectors: tuple[Selector, ...] | None


_test: Callable[[str], Callable[[str], object]] = cache(regexes.matcher)


def rules_of(resource: Resource) -> Iterator[Rule]:
    for i, group in _mappings(resource.body.get("spec"), "groups"):
        for j, rule in _mappings(group, "rules"):
            kind: Literal["alert", "record"] = "alert" if rule.get("alert") else "record"
            path = ("spec", "groups", i, "rules", j, "expr")
            yield Rule(str(rule.get(kind)), kind, resource, path, _selectors(str(rule.get("expr"))))


def _mappings(parent: Any, field: str) -> list[tuple[int, dict[str, Any]]]:
    items = parent.get(field) if isinstance(parent, dict) else None
    numbered = enumerate(items if isinstance(items, list) else ())
    return [(i, item) for i, item in numbered if isinstance(item, dict)]


def _selectors(expression: str) -> tuple[Selector, ...] | None:
    try:
        tree = promql_parser.parse(expression)
    except ValueError:
        return None
    found, absents = [], 0

    def enter(node: promql_parser.Expr) -> None:
        nonlocal absents
        absents += _is_absent(node)
        vector = node.vector_selector if isinstance(node, MatrixSelector) else node
        if isinstance(vector, VectorSelector):
            found.append(_selector(vector, absents > 0))

    def leave(node: promql_parser.Expr) -> None:
        nonlocal absents
        absents -= _is_absent(node)

    promql_parser.walk(tree, enter, leave)
    patterns = (m.regex_or_text for each in found for m in each.matchers if m.is_regex)
    return None if any(map(regexes.fault, patterns)) else tuple(found)


def _is_absent(node: promql_parser.Expr) -> bool:
    return isinstance(node, Call) and node.func.name in ("absent", "absent_over_time")


def _selector(vector: VectorSelector, is_under_absent: bool) -> Selector:
    matchers = [
        Matcher(
            each.name,
            each.value,
            is_regex=each.op in (MatchOp.Re, MatchOp.NotRe),
            is_negated=each.op in (MatchOp.NotEqual, MatchOp.NotRe),
        )
        for each in vector.matchers.matchers
    ]
    named = (m.regex_or_text for m in matchers if m.label == "__name__" and not m.is_negated)
    labels = tuple(each for each in matchers if each.label != "__name__")
    return Selector(str(vector), vector.name or next(named, ""), labels, is_under_absent)
