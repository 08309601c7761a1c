"""Every check: its stable id and default severity. Each module here has a page in docs/checks/."""

import pkgutil
from functools import cache
from importlib import import_module

from scrapeplan.findings.records import Check


@cache
def all_checks() -> dict[str, Check]:
    modules = (import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    found = (value for module in modules for value in vars(module).values())
    return {each.id: each for each in found if isinstance(each, Check)}
