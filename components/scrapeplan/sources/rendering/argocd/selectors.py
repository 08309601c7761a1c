"""The label selectors of an ApplicationSet's generators."""

from pydantic import Field

from scrapeplan.inventory.resources import Json
from scrapeplan.sources.rendering.deployers.specs import Spec


class _Expression(Spec):
    key: str
    operator: str
    values: list[str] = Field(default_factory=list)


class _LabelSelector(Spec):
    match_labels: dict[str, str] = Field(default_factory=dict)
    match_expressions: list[_Expression] = Field(default_factory=list)


def label_selector(written: object) -> Json:
    """Returns a selector with all of its fields. Raises BrokenError for one of the wrong type."""
    return _LabelSelector.of(written or {}, "selector").model_dump(by_alias=True)
