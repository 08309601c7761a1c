"""Checks a value against a shape, and normalises it: drops nulls, and quotes bare scalars.

A shape is a type or tuple of types, `[shape]` for a list, or a dict of fields, where `"*"`
stands for every key and a trailing `!` marks a required field. Fields that are not named pass
through unchecked. A value that needs no change is not copied.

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
    """Returns a function that checks a value against the shape and returns it normalised.

    That function raises ShapeError for a value that does not fit.
    """
    if isinstance(shape, dict):
        return _for_any_keys(shape["*"]) if "*" in shape else _for_fields(shape)
    if isinstance(shape, list):
        return _for_items(shape[0])
    if shape is Text:
        return _scalar_as_text
    if shape is Protocol:
        return lambda value: (value or "TCP") if type(value) is str else _raise_wrong_type(str)
    allowed = shape if isinstance(shape, tuple) else (shape,)
    return lambda value: value if type(value) in allowed else _raise_wrong_type(*allowed)


def _for_fields(shape: Json) -> Conformer:
    """Returns the checker for a mapping with named fields."""
    required = [key.removesuffix("!") for key in shape if key[-1] == "!"]
    fields = {
        key.removesuffix("!"): (_plain_type(inner), conformer(inner))
        for key, inner in shape.items()
    }

    def run(mapping: Any) -> Json:
        if type(mapping) is not dict:
            _raise_wrong_type(dict)
        result: Json = mapping
        for key, value in mapping.items():
            if value is None:
                result = mapping.copy() if result is mapping else result
                del result[key]
            # A field is a pair: the type that needs no check, and the checker for any other.
            elif key in fields and type(value) is not (field := fields[key])[0]:
                try:
                    if (normalised := field[1](value)) is not value:
                        result = result | {key: normalised}
                except ShapeError as error:
                    raise _with_path_prefix(key, error) from None
        for key in required:
            if key not in result:
                raise ShapeError((), f'needs the field "{key}"')
        return result

    return run


def _plain_type(shape: Any) -> type | None:
    """Returns the type whose values fit the shape unchanged, so that they need no checker call."""
    if shape is Text:
        return str
    return shape if isinstance(shape, type) else None


def _for_any_keys(shape: Any) -> Conformer:
    """Returns the checker for a mapping whose values all have this shape."""
    inner, plain = conformer(shape), _plain_type(shape)
    return lambda mapping: _check_values(mapping, dict, plain, inner)


def _for_items(shape: Any) -> Conformer:
    """Returns the checker for a list whose items all have this shape."""
    inner, plain = conformer(shape), _plain_type(shape)
    return lambda items: _check_values(items, list, plain, inner)


def _check_values(container: Any, kind: type[Any], plain: type | None, inner: Conformer) -> Any:
    """Returns a mapping or a list with each of its values checked."""
    # Comparing `type(container)` directly would make mypy take `container` for an `object`.
    actual = type(container)
    if actual is not kind:
        _raise_wrong_type(kind)
    result = container
    for step, value in container.items() if kind is dict else enumerate(container):
        try:
            if type(value) is not plain and (normalised := inner(value)) is not value:
                result = container.copy() if result is container else result
                result[step] = normalised
        except ShapeError as error:
            raise _with_path_prefix(step, error) from None
    return result


def _scalar_as_text(value: Any) -> str:
    if type(value) is str:
        return value
    return _raise_wrong_type(str) if isinstance(value, dict | list) else as_text(value)


def _with_path_prefix(step: str | int, error: ShapeError) -> ShapeError:
    error.path = (step, *error.path)
    return error


def _raise_wrong_type(*allowed: type) -> NoReturn:
    raise ShapeError((), f"must be {' or '.join(_NAMES[allowed_type] for allowed_type in allowed)}")
