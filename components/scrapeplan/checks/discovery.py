"""Finds checks by importing the modules of a layer, so that no list has to name them."""

import pkgutil
from importlib import import_module
from typing import TypeVar

_Value = TypeVar("_Value")


def declared_in(layer: str, wanted_type: type[_Value]) -> list[_Value]:
    """Returns the top-level values of one type in all the modules of a layer, such as "checks".

    The order is alphabetical by module, and then as written. Each value appears once.
    """
    package = import_module(f"scrapeplan.{layer}")
    values: list[_Value] = []
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        members = vars(import_module(module.name)).values()
        values += [member for member in members if isinstance(member, wanted_type)]
    return list(dict.fromkeys(values))
