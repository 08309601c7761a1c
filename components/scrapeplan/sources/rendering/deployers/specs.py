"""Typed views of other projects' objects, with only the fields that rendering reads."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from scrapeplan.inventory.resources import dotted
from scrapeplan.sources.rendering.records import BrokenError


class Spec(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, frozen=True, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data

    @classmethod
    def of(cls, data: Any, field: str = "spec") -> Self:
        """Validates the data. Raises BrokenError with the path of the first wrong field."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            first = error.errors()[0]
            problem = "is missing" if first["type"] == "missing" else "has the wrong type or value"
            raise BrokenError(f"{dotted((field, *first['loc']))} {problem}") from None


class InlinePatch(Spec):
    """An inline patch. It has no `path`, so that it cannot make Kustomize read a file."""

    patch: str = ""
    target: dict[str, Any] | None = None
    options: dict[str, bool] | None = None

    def written(self) -> dict[str, Any]:
        """Returns the patch as an entry of a kustomization's `patches`."""
        return self.model_dump(exclude_none=True)
