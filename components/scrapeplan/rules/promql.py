"""The rules of PrometheusRule objects, and the series that each one selects."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, Literal, NamedTuple

import promql_parser
from promql_parser import Call, MatchOp, VectorSelector

from scrapeplan.inventory.resources import FieldPath, Resource
from scrapeplan.targets.prometheus import regexes

# Each may nest the tree one level deeper, and the parser overflows the stack on a deep one.
MAX_OPERATIONS = 1000

_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?|`[^`]*`?|#[^\r\n]*""", re.DOTALL)
_OPERATION = re.compile(r"[-+*/%^<>(\[]|==|!=|(?<![a-z_])(?:and|or|unless|atan2)\b", re.IGNORECASE)
_CHILDREN = ("param", "expr", "lhs", "rhs", "vector_selector")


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
    if len(_OPERATION.findall(_QUOTED.sub("", expression))) > MAX_OPERATIONS:
        return None
    try:
        found = tuple(_below(promql_parser.parse(expression)))
    except (ValueError, OverflowError):
        return None
    except BaseException as error:
        # The parser panics on a range such as [1e30], and that class cannot be imported.
        if type(error).__name__ != "PanicException":
            raise
        return None
    patterns = (m.regex_or_text for each in found for m in each.matchers if m.is_regex)
    return None if any(map(regexes.fault, patterns)) else found


def _below(tree: promql_parser.Expr) -> Iterator[Selector]:
    """From left to right. The parser's own walk takes seconds on 200 terms joined by `or`."""
    pending = [(tree, False)]
    while pending:
        node, is_under_absent = pending.pop()
        if isinstance(node, VectorSelector):
            yield _selector(node, is_under_absent)
        children = [*getattr(node, "args", ()), *(getattr(node, e, None) for e in _CHILDREN)]
        is_under_absent |= _is_absent(node)
        pending += [(each, is_under_absent) for each in reversed(children) if each is not None]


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
