"""Which selector a PromQL expression takes its result's labels from, and what it does to them."""

from collections.abc import Callable, Collection, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import promql_parser
from promql_parser import AggregateExpr, BinaryExpr, Call, MatrixSelector, VectorSelector

from scrapeplan.parsing import regexes
from scrapeplan.rules.alerting.label_sets import OPTIONAL, PRESENT, LabelSet, relabelled
from scrapeplan.rules.promql import expressions, lexing
from scrapeplan.rules.promql.selectors import Matcher, SeriesSelector
from scrapeplan.targets.prometheus.relabel import RelabelRule

Step = Callable[[LabelSet], LabelSet]


class Branch(NamedTuple):
    """One source of an expression's results. Only `or` gives an expression more than one."""

    # None if the labels start empty, as those of `vector(1)` do.
    selector: SeriesSelector | None = None
    steps: tuple[Step, ...] = ()
    # True inside `absent()`, whose result has only the labels that its selector sets with `=`.
    is_absent: bool = False

    def apply(self, labels: LabelSet) -> LabelSet:
        """Returns the result's labels, given those of the selector's series."""
        for step in self.steps:
            labels = step(labels)
        return labels


_UNREADABLE = Branch(steps=(lambda _: LabelSet({}, OPTIONAL),))


def branches(query: str) -> Iterator[Branch]:
    """Yields the sources of the query's results. One that cannot be read may give any labels."""
    if not expressions.parse(query).is_read:
        yield _UNREADABLE
        return
    masked, values, metrics = lexing.masked(query)
    for branch in _branches_of_masked(masked):
        if branch.selector is None:
            yield branch
            continue
        metric, masks = branch.selector
        matchers = tuple(Matcher(mask.label, *values[int(mask.value)]) for mask in masks)
        metric = metrics[int(metric[1:])] if metric[:1] == "_" else metric
        yield Branch(SeriesSelector(metric, matchers), branch.steps, branch.is_absent)


@lru_cache(maxsize=65_536)
def _branches_of_masked(masked: str) -> list[Branch]:
    """Parses the text that `lexing.masked` gives. The result's selectors hold placeholders."""
    try:
        return _branches(promql_parser.parse(masked)) or [Branch()]
    except RecursionError:
        return [_UNREADABLE]


def _branches(node: Any) -> list[Branch]:
    """Returns the branches of a syntax node. A scalar or a string has none."""
    match node:
        case VectorSelector():
            masks = (Matcher(mask.name, "=", mask.value) for mask in node.matchers.matchers)
            return [Branch(SeriesSelector(node.name or "", tuple(masks)))]
        case MatrixSelector():
            return _branches(node.vector_selector)
        case promql_parser.NumberLiteral() | promql_parser.StringLiteral():
            return []
        case AggregateExpr():
            return _of_aggregation(node)
        case BinaryExpr():
            return _of_binary_operation(node)
        case Call():
            return _of_call(node)
    return _branches(node.expr)


def _of_aggregation(node: AggregateExpr) -> list[Branch]:
    operator, modifier, inner = str(node.op), node.modifier, _branches(node.expr)
    if operator in expressions.KEEP_LABELS:
        return inner
    is_without = modifier and modifier.type == promql_parser.AggModifierType.Without
    narrow = LabelSet.without if is_without else LabelSet.only
    grouped = _then(inner, partial(narrow, labels=modifier.labels if modifier else ()))
    is_counted = operator == "count_values"
    return _then(grouped, _set_unseen([getattr(node.param, "val", "")])) if is_counted else grouped


def _of_binary_operation(node: BinaryExpr) -> list[Branch]:
    """Models `resultMetric` and the set operators of Prometheus's engine."""
    operator, modifier = str(node.op), node.modifier
    left, right = _branches(node.lhs), _branches(node.rhs)
    if operator == "or" or not left or not right:
        return left + right
    if operator in ("and", "unless") or not (modifier and modifier.matching):
        return left
    if modifier.card == promql_parser.VectorMatchCardinality.OneToOne:
        is_on = modifier.matching.type == promql_parser.LabelModifierType.Include
        narrow = LabelSet.only if is_on else LabelSet.without
        return _then(left, partial(narrow, labels=modifier.matching.labels))
    is_right = modifier.card == promql_parser.VectorMatchCardinality.OneToMany
    return _then(right if is_right else left, _set_unseen(modifier.group_labels or ()))


def _of_call(node: Call) -> list[Branch]:
    name, arguments = node.func.name, node.args
    if name in ("scalar", "time", "pi"):
        return []
    if name in ("absent", "absent_over_time"):
        is_selector = isinstance(arguments[0], VectorSelector | MatrixSelector)
        return [_branches(arguments[0])[0]._replace(is_absent=True) if is_selector else Branch()]
    inner = next(filter(None, map(_branches, arguments)), [Branch()])
    texts = [getattr(argument, "val", "") for argument in arguments[1:]]
    match name, texts:
        case "label_replace", [label, replacement, source, regex]:
            return _then(
                inner, _write(RelabelRule("replace", (source,), regex, label, replacement))
            )
        case "label_join", [label, separator, *sources]:
            rule = RelabelRule("replace", tuple(sources), target_label=label, separator=separator)
            return _then(inner, _write(rule))
        case "histogram_quantile" | "histogram_fraction", _:
            return _then(inner, partial(LabelSet.without, labels=("le",)))
        case "info", _:
            return _then(inner, lambda labels: labels._replace(others=OPTIONAL))
    return inner


def _then(inner: list[Branch], step: Step) -> list[Branch]:
    """Returns the branches, each with one more step at its end."""
    return [branch._replace(steps=(*branch.steps, step)) for branch in inner]


def _set_unseen(names: Collection[str]) -> Step:
    """Returns a step that gives these labels values from other series, or from the samples."""
    return partial(LabelSet.updated, values=dict.fromkeys(names, PRESENT))


def _write(rule: RelabelRule) -> Step:
    """Returns a step that runs a `replace` rule. Prometheus fails a query with a bad regex."""
    if regexes.syntax_error(rule.regex):
        return _set_unseen([rule.target_label])
    return lambda labels: relabelled(labels, [rule]).labels
