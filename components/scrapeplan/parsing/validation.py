"""The pydantic base model for files that users write, and its errors in plain words."""

import re
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails, PydanticCustomError

from scrapeplan.errors import SPACE_FIX, TEMPLATE_FIX, suggestion
from scrapeplan.inventory.resources import FieldPath, Json, as_text, dotted

_TEMPLATE = re.compile(r"\{\{[^{}]*\}\}")
_EXPECTED = {
    "dict_type": "a mapping",
    "model_type": "a mapping",
    "list_type": "a list",
    "tuple_type": "a list",
    "string_type": "text",
}


class FieldFault(NamedTuple):
    """What is wrong with one field, and how to fix it."""

    path: FieldPath
    problem: str
    fix: str

    @property
    def message(self) -> str:
        return f"{dotted(self.path)}: {self.problem}" if self.path else self.problem


def refuse(problem: str, fix: str, *field: str | int) -> PydanticCustomError:
    """Returns an error for a validator to raise.

    The texts are passed as context, because pydantic would treat their braces as placeholders.
    """
    return PydanticCustomError("refused", "", {"problem": problem, "fix": fix, "field": field})


class Model(BaseModel):
    """A frozen model with camelCase fields. It refuses unknown fields and ignores nulls."""

    # Validators are built on first use, which keeps the command line quick to start.
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_fields_only(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data:
            if key not in known:
                raise refuse("unknown field", cls._instead_of(str(key), known), str(key))
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def _instead_of(cls, key: str, known: list[str]) -> str:
        """Returns the fix to suggest for an unknown field."""
        return suggestion(key, known)

    def given(self, *only: str) -> Json:
        """Returns the fields that are not None, in camelCase. `only` limits them by name."""
        include = set(only) or None
        return self.model_dump(mode="json", by_alias=True, exclude_none=True, include=include)


def _scalar_as_text(value: Any) -> Any:
    return as_text(value) if isinstance(value, bool | int | float) else value


# Text that may lack its quotes.
Text = Annotated[str, BeforeValidator(_scalar_as_text)]


def faults(error: ValidationError) -> list[FieldFault]:
    """Returns pydantic's errors in plain words, each with a fix."""
    all_faults = []
    for details in error.errors():
        fault = _fault(details)
        all_faults.append(fault._replace(fix=fix_for(details["input"], fault.fix)))
    # Pydantic also reports a list as too short if its only item is faulty. Keep only the item.
    parents = {fault.path[:length] for fault in all_faults for length in range(len(fault.path))}
    return [fault for fault in all_faults if fault.path not in parents]


def is_template(text: str) -> bool:
    """Returns whether the text has an unrendered `{{ … }}`."""
    return bool(_TEMPLATE.search(text))


def fix_for(value: Any, usual: str) -> str:
    """Returns `usual`, or a better fix if the value is a template or has a no-break space."""
    if isinstance(value, str) and is_template(value):
        return TEMPLATE_FIX
    if isinstance(value, str) and ":\xa0" in value:
        return SPACE_FIX
    return usual


def _fault(details: ErrorDetails) -> FieldFault:
    """Rewords one of pydantic's errors."""
    path = tuple(step for step in details["loc"] if step != "[key]")
    match details["type"]:
        case "refused":
            context = details["ctx"]
            return FieldFault(path + context["field"], context["problem"], context["fix"])
        case "missing":
            return FieldFault(path, "missing", "Add it.")
        case "too_short" | "string_too_short":
            return FieldFault(path, "empty", "Fill it in.")
        case kind if kind in _EXPECTED:
            return FieldFault(path, f"must be {_EXPECTED[kind]}", "Correct it.")
        case _:
            return FieldFault(path, details["msg"].replace("Input should", "must"), "Correct it.")
