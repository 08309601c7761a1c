"""Every check's id, collected from the modules that declare them."""

from functools import cache

from scrapeplan.checks.discovery import declared_in
from scrapeplan.findings.records import Check

_LAYERS_WITH_CHECKS = ("findings", "intents", "policy", "plan", "checks", "pipeline")


@cache
def all_checks() -> dict[str, Check]:
    """Returns every check by its id. This imports whole layers, so call it only when needed."""
    return {check.id: check for layer in _LAYERS_WITH_CHECKS for check in declared_in(layer, Check)}
