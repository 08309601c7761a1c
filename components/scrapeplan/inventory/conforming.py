"""Turns a shape into a function that checks a value and gives a tidy copy.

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


def conformer(shape: Any) -> Conformer:
    """Returns a function that gives a checked copy of a value, or raises ShapeError."""
    if isinstance(shape, dict):
        return _for_any_keys(shape["*"]) if "*" in shape else _for_fields(shape)
    if isinstance(shape, list):
        return _for_items(shape[0])
    if shape is Text:
        return _text
    allowed = shape if isinstance(shape, tuple) else (shape,)
    return lambda value: value if type(value) in allowed else _refuse(*allowed)


def _for_fields(shape: Json) -> Conformer:
    fields = [(key.removesuffix("!"), key[-1] == "!", conformer(shape[key])) for key in shape]

    def run(mapping: Any) -> Json:
        if type(mapping) is not dict:
            _refuse(dict)
        result = {key: value for key, value in mapping.items() if value is not None}
        for key, is_required, inner in fields:
            if key in result:
                result[key] = _at(key, inner, result[key])
            elif is_required:
                raise ShapeError((), f'needs the field "{key}"')
        return result

    return run


def _for_any_keys(shape: Any) -> Conformer:
    inner = conformer(shape)
    return lambda mapping: (
        {key: _at(key, inner, value) for key, value in mapping.items()}
        if type(mapping) is dict
        else _refuse(dict)
    )


def _for_items(shape: Any) -> Conformer:
    inner = conformer(shape)
    return lambda items: (
        [_at(i, inner, item) for i, item in enumerate(items)]
        if type(items) is list
        else _refuse(list)
    )


def _text(value: Any) -> str:
    if type(value) is str:
        return value
    return _refuse(str) if isinstance(value, dict | list) else as_text(value)


def _at(step: str | int, inner: Conformer, value: Any) -> Any:
    try:
        return inner(value)
    except ShapeError as error:
        error.path = (step, *error.path)
        raise


def _refuse(*allowed: type) -> NoReturn:
    raise ShapeError((), f"must be {' or '.join(_NAMES[each] for each in allowed)}")
