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


class Protocol:
    """A port's protocol. The API server takes an empty one for TCP."""


def conformer(shape: Any) -> Conformer:
    """Returns a function that gives a checked copy of a value, or raises ShapeError."""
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
    fields = [
        (key.removesuffix("!"), key[-1] == "!", _plain_type(inner), conformer(inner))
        for key, inner in shape.items()
    ]

    def run(mapping: Any) -> Json:
        if type(mapping) is not dict:
            _refuse(dict)
        result = mapping.copy()
        if None in mapping.values():
            result = {key: value for key, value in mapping.items() if value is not None}
        for key, is_required, plain, inner in fields:
            if key not in result:
                if is_required:
                    raise ShapeError((), f'needs the field "{key}"')
            elif type(result[key]) is not plain:
                result[key] = _at(key, inner, result[key])
        return result

    return run


def _plain_type(shape: Any) -> type | None:
    """Returns the type whose values fit this shape as they are, which saves a call for each."""
    return str if shape is Text else shape if isinstance(shape, type) else None


def _for_any_keys(shape: Any) -> Conformer:
    inner, plain = conformer(shape), _plain_type(shape)
    return lambda mapping: (
        {k: v if type(v) is plain else _at(k, inner, v) for k, v in mapping.items()}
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
