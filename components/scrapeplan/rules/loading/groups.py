"""The rules in a PrometheusRule object."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from scrapeplan.inventory.resources import FieldPath, Json, Labels, Location, Ref, Resource, as_text
from scrapeplan.rules.promql import expressions
from scrapeplan.rules.promql.expressions import PromqlExpression

RuleKind = Literal["alert", "record"]


@dataclass(frozen=True, slots=True, eq=False)
class PromqlRule:
    """An alerting or recording rule. `text` is its `expr` as written."""

    name: str
    kind: RuleKind
    resource: Resource
    path: FieldPath
    text: str
    expression: PromqlExpression
    # The labels that the rule sets on its results, including those of its group.
    labels: Labels
    # An alert's `for`, and the group's `interval`. Each is empty if it is not set.
    pending: str = ""
    interval: str = ""
    # For an alert that is made of an SLO: which one it is, such as "availability/page".
    variant: str = ""

    @property
    def object(self) -> Ref:
        """The PrometheusRule, under the name that it has in any other reader."""
        return self.resource.ref

    @property
    def location(self) -> Location:
        return self.resource.locate(*self.path, "expr")


def rules_of(resource: Resource) -> Iterator[PromqlRule]:
    """Yields the object's rules. It skips items of the wrong type, which `rejections` reports."""
    for i, group in _mappings(resource.spec, "groups"):
        shared = _labels(group)
        for j, rule in _mappings(group, "rules"):
            kind: RuleKind = "alert" if rule.get("alert") else "record"
            name, text = as_text(rule.get(kind)), as_text(rule.get("expr"))
            path = ("spec", "groups", i, "rules", j)
            expression, labels = expressions.parse(text), shared | _labels(rule)
            timing = as_text(rule.get("for")), as_text(group.get("interval"))
            yield PromqlRule(name, kind, resource, path, text, expression, labels, *timing)


def _mappings(parent: Json, field: str) -> list[tuple[int, Json]]:
    """Returns the items of a list field that are mappings, each with its index."""
    items = parent.get(field)
    numbered = enumerate(items if isinstance(items, list) else ())
    return [(i, item) for i, item in numbered if isinstance(item, dict)]


def _labels(parent: Json) -> dict[str, str]:
    labels: Any = parent.get("labels")
    return (
        {str(name): as_text(value) for name, value in labels.items()}
        if isinstance(labels, dict)
        else {}
    )
