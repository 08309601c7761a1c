"""A PromQL expression, reduced to its selectors and to what it gives when some are empty."""

import re
from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import promql_parser
from promql_parser import (
    AggregateExpr,
    BinaryExpr,
    Call,
    MatrixSelector,
    ParenExpr,
    SubqueryExpr,
    VectorSelector,
)

from scrapeplan.parsing import regexes
from scrapeplan.rules.promql import lexing
from scrapeplan.rules.promql.selectors import NAME, Matcher, SeriesSelector

# Each operation may nest the tree one level deeper, and a deep tree overflows the parser's stack.
MAX_OPERATIONS = 1000

_OPERATION = re.compile(r"[-+*/%^<>(\[]|==|!=|(?<![a-z_])(?:and|or|unless|atan2)\b", re.IGNORECASE)
_LITERALS = (promql_parser.NumberLiteral, promql_parser.StringLiteral)
# The functions that compare the samples of a range with each other. With one sample, the first
# kind gives 0 and the second gives nothing.
_COUNT_STEPS = frozenset({"changes", "resets"})
_NEED_TWO_SAMPLES = _COUNT_STEPS | {
    *("delta", "deriv", "idelta", "increase", "irate", "predict_linear", "rate"),
    *("double_exponential_smoothing", "holt_winters"),
}
# The aggregations that pick some of their series, and leave the labels as they are.
KEEP_LABELS = ("topk", "bottomk", "limitk", "limit_ratio")
# The aggregations that give 0 if all their inputs are 0.
_KEEP_ZERO = ("sum", "avg", "min", "max")
_MILLISECOND = timedelta(milliseconds=1)

# "absent": the expression gives data only because an `absent()` in it finds no series.
Result = Literal["data", "empty", "absent"]
# An operation and its number of operands, or "selector" and its place among the uses.
_Step = tuple[Literal["selector", "all", "any", "first", "absent", "always"], int]


class LabelFlow(NamedTuple):
    """What the expression around a selector does with the labels of its series."""

    # The labels that the expression groups or joins by.
    needed: frozenset[str] = frozenset()
    # If not None, only these labels reach the result.
    only: frozenset[str] | None = None
    # These labels do not reach the result.
    without: frozenset[str] = frozenset()

    def keeps(self, label: str) -> bool:
        """Returns whether the label reaches the expression's result."""
        return label not in self.without and (self.only is None or label in self.only)


class SelectorUse(NamedTuple):
    """One occurrence of a selector in an expression."""

    selector: SeriesSelector
    flow: LabelFlow


class Window(NamedTuple):
    """The span of time in which a selector or a subquery looks for samples."""

    # 0 for an instant selector, which looks back as far as the server lets it.
    range_ms: int = 0
    # The function that reads the range.
    function: str = ""
    # Whether a comparison such as `> 2` drops that function's result if it is 0.
    drops_zero: bool = False
    # The subqueries around it, the outermost first, each with its step. The default step is 0.
    subqueries: tuple[tuple["Window", int], ...] = ()

    @property
    def samples_needed(self) -> int:
        return 2 if self.function in _NEED_TWO_SAMPLES else 1

    @property
    def gives_zero(self) -> bool:
        """Whether one sample too few leaves a result of 0, and not an empty one."""
        return self.function in _COUNT_STEPS and not self.drops_zero


class PromqlExpression(NamedTuple):
    """An expression that cannot be read has no uses, and always gives data."""

    # From left to right.
    uses: tuple[SelectorUse, ...] = ()
    # Operands come before their operation.
    steps: tuple[_Step, ...] = ()
    # The labels that the expression writes itself, as `label_replace` does.
    written: frozenset[str] = frozenset()
    # One for each of the uses.
    windows: tuple[Window, ...] = ()
    # Why Prometheus cannot parse the expression.
    fault: str = ""
    # The experimental syntax that the expression uses, each piece with its feature flag.
    features: tuple[tuple[str, str], ...] = ()

    @property
    def is_read(self) -> bool:
        """Whether the expression could be parsed."""
        return bool(self.steps)

    def may_give(self, label: str) -> bool:
        """Returns whether its results can have the label."""
        # `absent()` takes labels from its selector, and `info()` from another metric.
        is_open = not self.uses or self.features or ("absent", 1) in self.steps
        return bool(
            is_open or label in self.written or any(use.flow.keeps(label) for use in self.uses)
        )

    def result(self, empty: Sequence[bool]) -> Result:
        """Returns what the expression gives. `empty` says, for each use, if it has no series."""
        stack: list[Result] = ["data"]
        for operation, number in self.steps:
            if operation == "selector":
                stack.append("empty" if empty[number] else "data")
            else:
                stack.append(_combined(operation, [stack.pop() for _ in range(number)]))
        return stack[-1]


def _combined(operation: str, operands: list[Result]) -> Result:
    """Returns an operation's result from its operands'. "all" and "any" say which need data."""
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
def parse(text: str) -> PromqlExpression:
    """Returns the expression, or its fault as `parser.ParseExpr` would find one."""
    try:
        masked, values, metrics = lexing.masked(text)
    except ValueError as error:
        return PromqlExpression(fault=str(error))
    shape = _parse_masked(masked)
    uses = []
    for (metric, masks), flow in shape.uses:
        matchers = [Matcher(mask.label, *values[int(mask.value)]) for mask in masks]
        if metric[:1] == "_":
            metric = metrics[int(metric[1:])]
        if fault := _selector_fault(metric, matchers):
            return PromqlExpression(fault=fault)
        if not metric and (
            named := [matcher for matcher in matchers if matcher[:2] == (NAME, "=")]
        ):
            metric = named[0].value
            matchers.remove(named[0])
        uses.append(SelectorUse(SeriesSelector(metric, tuple(matchers)), flow))
    return PromqlExpression(tuple(uses), *shape[1:])


def _selector_fault(metric: str, matchers: Sequence[Matcher]) -> str | None:
    """Returns why Prometheus would refuse the selector, or None."""
    for matcher in matchers:
        if matcher.operator[-1] == "~" and (fault := regexes.syntax_error(matcher.value)):
            return f"the regex of {matcher} is invalid: {fault}"
    if not metric and all(matcher.accepts("") for matcher in matchers):
        return "vector selector must contain at least one non-empty matcher"
    return None


@lru_cache(maxsize=65_536)
def _parse_masked(masked: str) -> PromqlExpression:
    """Parses the text that `lexing.masked` gives. The result's selectors hold placeholders."""
    features = lexing.features(masked)
    if len(masked) > MAX_OPERATIONS and len(_OPERATION.findall(masked)) > MAX_OPERATIONS:
        return PromqlExpression(features=features)
    try:
        return _flattened(promql_parser.parse(masked))._replace(features=features)
    except (ValueError, OverflowError) as error:
        # The library does not know all the experimental syntax.
        return PromqlExpression(features=features, fault="" if features else str(error))
    except BaseException as error:
        # The parser panics on a range such as [1e30], and that class cannot be imported.
        if type(error).__name__ != "PanicException":
            raise
        return PromqlExpression(features=features)


def _flattened(tree: Any) -> PromqlExpression:
    """Returns a syntax tree's selectors, their windows, its steps, and the labels that it writes.

    The parser's own walk is not used, since it takes seconds on 200 terms joined by `or`.
    """
    uses: list[SelectorUse] = []
    steps: list[_Step] = []
    written: set[str] = set()
    windows: list[Window] = []
    pending = [(tree, LabelFlow(), Window())]
    while pending:
        node, flow, window = pending.pop()
        if type(node) is MatrixSelector:
            window = window._replace(range_ms=node.range // _MILLISECOND)
            node = node.vector_selector
        if type(node) is VectorSelector:
            steps.append(("selector", len(uses)))
            uses.append(SelectorUse(_selector(node), flow))
            windows.append(window)
        else:
            step, operands = _operation(node, flow)
            steps.append(step)
            inner_window = _window_inside(node, window)
            pending += ((operand, inner, inner_window) for operand, inner in reversed(operands))
            written.update(filter(flow.keeps, _labels_written(node)))
    return PromqlExpression(tuple(uses), tuple(reversed(steps)), frozenset(written), tuple(windows))


def _window_inside(node: Any, outer: Window) -> Window:
    """Returns what a node and those around it decide about the windows of its operands."""
    subqueries = outer.subqueries
    if type(node) is Call:
        name = node.func.name
        return Window(0, name, outer.drops_zero and name in _COUNT_STEPS, subqueries)
    if type(node) is SubqueryExpr and node.range:
        own = outer._replace(range_ms=node.range // _MILLISECOND)
        step_ms = node.step // _MILLISECOND if node.step else 0
        return Window(subqueries=(*subqueries, (own, step_ms)))
    if type(node) is BinaryExpr:
        is_filter = str(node.op) == ">" and not (node.modifier and node.modifier.return_bool)
        is_at_least_zero = isinstance(node.rhs, promql_parser.NumberLiteral) and node.rhs.val >= 0
        return Window(0, "", is_filter and is_at_least_zero, subqueries)
    is_sum = type(node) is AggregateExpr and str(node.op) in _KEEP_ZERO
    return outer if is_sum or type(node) is ParenExpr else Window(subqueries=subqueries)


def _labels_written(node: Any) -> set[str]:
    if type(node) is Call and node.func.name in ("label_replace", "label_join"):
        return {getattr(node.args[1], "val", "")}
    if type(node) is AggregateExpr and str(node.op) == "count_values":
        return {getattr(node.param, "val", "")}
    return set()


def _selector(node: VectorSelector) -> SeriesSelector:
    matchers = node.matchers
    if matchers.or_matchers:
        raise ValueError('unexpected "or" in label matching')
    return SeriesSelector(
        node.name or "",
        tuple(Matcher(matcher.name, "=", matcher.value) for matcher in matchers.matchers),
    )


def _operation(node: Any, flow: LabelFlow) -> tuple[_Step, list[tuple[Any, LabelFlow]]]:
    """Returns the step for a syntax node, and its operands with what becomes of their labels."""
    if type(node) is BinaryExpr:
        return _binary_operation(node, flow)
    if type(node) is Call:
        return _call_operation(node, flow)
    if type(node) is AggregateExpr:
        operands = [(node.expr, _flow_through_aggregation(node, flow))]
        if (param := node.param) is not None and not isinstance(param, _LITERALS):
            operands.append((param, LabelFlow(only=frozenset())))
        return ("first", len(operands)), operands
    if isinstance(node, _LITERALS):
        return ("always", 0), []
    return ("first", 1), [(node.expr, flow)]


def _flow_through_aggregation(node: AggregateExpr, outer: LabelFlow) -> LabelFlow:
    """Returns what becomes of labels inside an aggregation, given what does outside it."""
    operator, modifier = str(node.op), node.modifier
    if operator in KEEP_LABELS:
        return outer
    labels = frozenset(modifier.labels if modifier else ())
    if modifier and modifier.type == promql_parser.AggModifierType.Without:
        return LabelFlow(outer.needed - labels, outer.only, outer.without | labels)
    return LabelFlow(labels, labels if outer.only is None else labels & outer.only, outer.without)


def _call_operation(node: Call, outer: LabelFlow) -> tuple[_Step, list[tuple[Any, LabelFlow]]]:
    """Returns the step for a function call, and its arguments that give series."""
    name, arguments = node.func.name, node.args
    needed, only, without = outer
    if name in ("absent", "absent_over_time"):
        return ("absent", 1), [(arguments[0], LabelFlow(only=frozenset()))]
    if written := _labels_written(node):
        outer = LabelFlow(needed - written, only, without | written)
    elif name == "histogram_quantile":
        outer = LabelFlow(needed | {"le"}, only, without | {"le"})
    elif name in ("scalar", "vector"):
        return ("always", 1), [(arguments[0], LabelFlow(only=frozenset()))]
    # The second argument of info() only filters the labels that it adds.
    series = arguments[:1] if name == "info" else arguments
    operands = [(argument, outer) for argument in series if not isinstance(argument, _LITERALS)]
    return ("all", len(operands)), operands


def _binary_operation(
    node: BinaryExpr, outer: LabelFlow
) -> tuple[_Step, list[tuple[Any, LabelFlow]]]:
    """Returns the step for a binary operator, and its sides with what becomes of their labels."""
    operator, modifier, sides = str(node.op), node.modifier, (node.lhs, node.rhs)
    series = [side for side in sides if not isinstance(side, _LITERALS)]
    if len(series) < 2:
        return ("all", len(series)), [(side, outer) for side in series]
    fill = modifier and modifier.fill_values
    if operator == "or" or (fill and (fill.lhs, fill.rhs) != (None, None)):
        return ("any", 2), [(side, outer) for side in sides]
    matching = modifier and modifier.matching
    listed = frozenset(matching.labels if matching else ())
    copied = frozenset((modifier and modifier.group_labels) or ())
    many_side = LabelFlow(outer.needed - copied, outer.only, outer.without | copied)
    if matching and matching.type == promql_parser.LabelModifierType.Include:
        many_side = many_side._replace(needed=many_side.needed | listed)
        shared = listed | copied
        one_side = LabelFlow(
            shared, shared if outer.only is None else shared & outer.only, outer.without
        )
    else:
        one_side = LabelFlow(outer.needed - listed | copied, outer.only, outer.without | listed)
    is_right = modifier and modifier.card == promql_parser.VectorMatchCardinality.OneToMany
    operands = list(
        zip(sides, (one_side, many_side) if is_right else (many_side, one_side), strict=True)
    )
    return ("first" if operator == "unless" else "all", 2), operands
