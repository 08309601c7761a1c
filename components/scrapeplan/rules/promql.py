"""A PromQL expression, reduced to its selectors and to what it gives when some are empty."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import promql_parser
from promql_parser import AggregateExpr, BinaryExpr, Call, MatrixSelector, VectorSelector

from scrapeplan.parsing import regexes
from scrapeplan.rules import lexing
from scrapeplan.rules.selectors import NAME, Matcher, Selector

# Each may nest the tree one level deeper, and the parser overflows the stack on a deep one.
MAX_OPERATIONS = 1000

_OPERATION = re.compile(r"[-+*/%^<>(\[]|==|!=|(?<![a-z_])(?:and|or|unless|atan2)\b", re.IGNORECASE)
_LITERALS = (promql_parser.NumberLiteral, promql_parser.StringLiteral)

# "absent" means that it gives data only because an `absent()` in it has nothing to look at.
Result = Literal["data", "empty", "absent"]
# An operation and its number of operands, or "selector" and its place among the uses.
_Step = tuple[Literal["selector", "all", "any", "first", "absent", "always"], int]


class Passage(NamedTuple):
    """What the expression around a selector does with the labels of its series."""

    # Labels that it groups or joins by.
    needed: frozenset[str] = frozenset()
    # The only labels that reach the result, if it names them, and labels that do not.
    only: frozenset[str] | None = None
    without: frozenset[str] = frozenset()

    def keeps(self, label: str) -> bool:
        return label not in self.without and (self.only is None or label in self.only)


class Use(NamedTuple):
    selector: Selector
    passage: Passage


class Expression(NamedTuple):
    """An expression that cannot be read has no uses, and always gives data."""

    # From left to right.
    uses: tuple[Use, ...] = ()
    # Operands come before their operation.
    steps: tuple[_Step, ...] = ()
    # Labels that it writes itself, as `label_replace` does.
    written: frozenset[str] = frozenset()
    # Why Prometheus cannot parse it.
    fault: str = ""
    # What it uses that a server has only by a feature flag, each with that flag.
    features: tuple[tuple[str, str], ...] = ()

    @property
    def is_read(self) -> bool:
        return bool(self.steps)

    def may_give(self, label: str) -> bool:
        """Returns whether its results can have the label."""
        # `absent()` takes labels from its selector, and `info()` from another metric.
        is_open = not self.uses or self.features or ("absent", 1) in self.steps
        return bool(
            is_open or label in self.written or any(use.passage.keeps(label) for use in self.uses)
        )

    def result(self, empty: Sequence[bool]) -> Result:
        """Returns what it gives if these of its uses have no series."""
        stack: list[Result] = ["data"]
        for operation, number in self.steps:
            if operation == "selector":
                stack.append("empty" if empty[number] else "data")
            else:
                stack.append(_combined(operation, [stack.pop() for _ in range(number)]))
        return stack[-1]


def _combined(operation: str, operands: list[Result]) -> Result:
    match operation:
        case "first":
            return operands[0]
        case "absent":
            return "absent" if operands[0] == "empty" else "data"
        case "all" if "empty" in operands:
            return "empty"
        case "any" if set(operands) == {"empty"}:
            return "empty"
        case "all" | "any" if "absent" in operands:
            return "absent"
    return "data"


@lru_cache(maxsize=65_536)
def parse(text: str) -> Expression:
    """Returns the expression, or its fault as `parser.ParseExpr` would find one."""
    try:
        masked, values, metrics = lexing.masked(text)
    except ValueError as error:
        return Expression(fault=str(error))
    shape = _parsed(masked)
    uses = []
    for (metric, masks), passage in shape.uses:
        matchers = [Matcher(each.label, *values[int(each.value)]) for each in masks]
        if metric[:1] == "_":
            metric = metrics[int(metric[1:])]
        if fault := _fault(metric, matchers):
            return Expression(fault=fault)
        if not metric and (named := [m for m in matchers if m[:2] == (NAME, "=")]):
            metric = named[0].value
            matchers.remove(named[0])
        uses.append(Use(Selector(metric, tuple(matchers)), passage))
    return Expression(tuple(uses), *shape[1:])


def _fault(metric: str, matchers: Sequence[Matcher]) -> str | None:
    for each in matchers:
        if each.operator[-1] == "~" and (fault := regexes.fault(each.value)):
            return f"the regex of {each} is invalid: {fault}"
    if not metric and all(each.accepts("") for each in matchers):
        return "vector selector must contain at least one non-empty matcher"
    return None


@lru_cache(maxsize=65_536)
def _parsed(masked: str) -> Expression:
    features = lexing.features(masked)
    if len(masked) > MAX_OPERATIONS and len(_OPERATION.findall(masked)) > MAX_OPERATIONS:
        return Expression(features=features)
    try:
        return Expression(*_flattened(promql_parser.parse(masked)), features=features)
    except (ValueError, OverflowError) as error:
        # The library does not know all the experimental syntax.
        return Expression(features=features, fault="" if features else str(error))
    except BaseException as error:
        # The parser panics on a range such as [1e30], and that class cannot be imported.
        if type(error).__name__ != "PanicException":
            raise
        return Expression(features=features)


def _flattened(tree: Any) -> tuple[tuple[Use, ...], tuple[_Step, ...], frozenset[str]]:
    """The parser's own walk takes seconds on 200 terms joined by `or`."""
    uses: list[Use] = []
    steps: list[_Step] = []
    written: set[str] = set()
    pending = [(tree, Passage())]
    while pending:
        node, passage = pending.pop()
        if type(node) is MatrixSelector:
            node = node.vector_selector
        if type(node) is VectorSelector:
            steps.append(("selector", len(uses)))
            uses.append(Use(_selector(node), passage))
        else:
            step, operands = _operation(node, passage)
            steps.append(step)
            pending += reversed(operands)
            written.update(filter(passage.keeps, _written(node)))
    return tuple(uses), tuple(reversed(steps)), frozenset(written)


def _written(node: Any) -> set[str]:
    if type(node) is Call and node.func.name in ("label_replace", "label_join"):
        return {getattr(node.args[1], "val", "")}
    if type(node) is AggregateExpr and str(node.op) == "count_values":
        return {getattr(node.param, "val", "")}
    return set()


def _selector(node: VectorSelector) -> Selector:
    matchers = node.matchers
    if matchers.or_matchers:
        raise ValueError('unexpected "or" in label matching')
    return Selector(
        node.name or "", tuple(Matcher(e.name, "=", e.value) for e in matchers.matchers)
    )


def _operation(node: Any, passage: Passage) -> tuple[_Step, list[tuple[Any, Passage]]]:
    if type(node) is BinaryExpr:
        return _binary(node, passage)
    if type(node) is Call:
        return _call(node, passage)
    if type(node) is AggregateExpr:
        operands = [(node.expr, _aggregated(node, passage))]
        if (param := node.param) is not None and not isinstance(param, _LITERALS):
            operands.append((param, Passage(only=frozenset())))
        return ("first", len(operands)), operands
    if isinstance(node, _LITERALS):
        return ("always", 0), []
    return ("first", 1), [(node.expr, passage)]


def _aggregated(node: AggregateExpr, outer: Passage) -> Passage:
    operator, modifier = str(node.op), node.modifier
    if operator in ("topk", "bottomk", "limitk", "limit_ratio"):
        return outer
    labels = frozenset(modifier.labels if modifier else ())
    if modifier and modifier.type == promql_parser.AggModifierType.Without:
        return Passage(outer.needed - labels, outer.only, outer.without | labels)
    return Passage(labels, labels if outer.only is None else labels & outer.only, outer.without)


def _call(node: Call, outer: Passage) -> tuple[_Step, list[tuple[Any, Passage]]]:
    name, arguments = node.func.name, node.args
    needed, only, without = outer
    if name in ("absent", "absent_over_time"):
        return ("absent", 1), [(arguments[0], Passage(only=frozenset()))]
    if written := _written(node):
        outer = Passage(needed - written, only, without | written)
    elif name == "histogram_quantile":
        outer = Passage(needed | {"le"}, only, without | {"le"})
    elif name in ("scalar", "vector"):
        return ("always", 1), [(arguments[0], Passage(only=frozenset()))]
    # The second argument of info() only filters the labels that it adds.
    series = arguments[:1] if name == "info" else arguments
    operands = [(each, outer) for each in series if not isinstance(each, _LITERALS)]
    return ("all", len(operands)), operands


def _binary(node: BinaryExpr, outer: Passage) -> tuple[_Step, list[tuple[Any, Passage]]]:
    operator, modifier, sides = str(node.op), node.modifier, (node.lhs, node.rhs)
    if len(series := [each for each in sides if not isinstance(each, _LITERALS)]) < 2:
        return ("all", len(series)), [(each, outer) for each in series]
    fill = modifier and modifier.fill_values
    if operator == "or" or (fill and (fill.lhs, fill.rhs) != (None, None)):
        return ("any", 2), [(each, outer) for each in sides]
    matching = modifier and modifier.matching
    listed = frozenset(matching.labels if matching else ())
    copied = frozenset((modifier and modifier.group_labels) or ())
    many = Passage(outer.needed - copied, outer.only, outer.without | copied)
    if matching and matching.type == promql_parser.LabelModifierType.Include:
        many = many._replace(needed=many.needed | listed)
        shared = listed | copied
        one = Passage(shared, shared if outer.only is None else shared & outer.only, outer.without)
    else:
        one = Passage(outer.needed - listed | copied, outer.only, outer.without | listed)
    is_right = modifier and modifier.card == promql_parser.VectorMatchCardinality.OneToMany
    operands = list(zip(sides, (one, many) if is_right else (many, one), strict=True))
    return ("first" if operator == "unless" else "all", 2), operands
