"""Turns a shape into a function that checks a value and tidies it. What is tidy is not copied.

A shape is a type or tuple of types, `[shape]` for a list, or a dict of fields, where `"*"`
stands for every key and a trailing `!` marks a required field. Fields that are not named pass
through unchecked.

No library does this job as well. msgspec drops the fields that are not named, and refuses a label
that lacks its quotes. pydantic reorders every mapping, and building its validators costs each run
some sixty times what checking kube-prometheus costs here.
"""

from collections.abc import Callable
from typing import Any, NoReturn

from scrapeplan.inventory.resources import FieldPath, Json, as_text

Conformer = Callable[[Any], Any]

_NAMES = {
    int: "a whole number",
    str: "text",
    bool: "true or false",
    dict: "a mapping",
    list: "a list",
}


class ShapeError(ValueError):
    def __init__(self, path: FieldPath, problem: str) -> None:
        super().__init__(problem)
        self.path = path


class Text:
    """A string, or a scalar that lacks its quotes."""


class Protocol:
    """A port's protocol. The API server takes an empty one for TCP."""


def conformer(shape: Any) -> Conformer:
    """Returns a function that gives a value back checked, or raises ShapeError."""
    if isinstance(shape, dict):
        return _for_any_keys(shape["*"]) if "*" in shape else _for_fields(shape)
    if isinstance(shape, list):
        return _for_items(shape[0])
    if shape is Text:
        return _text
    if shape is Protocol:
        return lambda value: (value or "TCP") if type(value) is str else _refuse(str)
    allowed = shape if isinstance(shape, tuple) else (shape,)
    return lambda value: value if type(value) in allowed else _refuse(*allowed)


def _for_fields(shape: Json) -> Conformer:
    required = [key.removesuffix("!") for key in shape if key[-1] == "!"]
    fields = {
        key.removesuffix("!"): (_plain_type(inner), conformer(inner))
        for key, inner in shape.items()
    }

    def run(mapping: Any) -> Json:
        if type(mapping) is not dict:
            _refuse(dict)
        result: Json = mapping
        for key, value in mapping.items():
            if value is None:
                result = mapping.copy() if result is mapping else result
                del result[key]
            elif key in fields and type(value) is not (field := fields[key])[0]:
                try:
                    if (tidy := field[1](value)) is not value:
                        result = result | {key: tidy}
                except ShapeError as error:
                    raise _below(key, error) from None
        for key in required:
            if key not in result:
                raise ShapeError((), f'needs the field "{key}"')
        return result

    return run


def _plain_type(shape: Any) -> type | None:
    """Returns the type whose values fit this shape as they are, which saves a call for each."""
    return str if shape is Text else shape if isinstance(shape, type) else None


def _for_any_keys(shape: Any) -> Conformer:
    inner, plain = conformer(shape), _plain_type(shape)
    return lambda mapping: _each(mapping, dict, plain, inner)


def _for_items(shape: Any) -> Conformer:
    inner, plain = conformer(shape), _plain_type(shape)
    return lambda items: _each(items, list, plain, inner)


def _each(holder: Any, kind: type[Any], plain: type | None, inner: Conformer) -> Any:
    """Returns a mapping or a list with each of its values checked."""
    found = type(holder)  # Compared directly, it would make mypy take `holder` for an `object`.
    if found is not kind:
        _refuse(kind)
    result = holder
    for step, value in holder.items() if kind is dict else enumerate(holder):
        try:
            if type(value) is not plain and (tidy := inner(value)) is not value:
                result = holder.copy() if result is holder else result
                result[step] = tidy
        except ShapeError as error:
            raise _below(step, error) from None
    return result


def _text(value: Any) -> str:
    if type(value) is str:
        return value
    return _refuse(str) if isinstance(value, dict | list) else as_text(value)


def _below(step: str | int, error: ShapeError) -> ShapeError:
    error.path = (step, *error.path)
    return error


def _refuse(*allowed: type) -> NoReturn:
    raise ShapeError((), f"must be {' or '.join(_NAMES[each] for each in allowed)}")
