"""Misspelt and misplaced fields of a hand-written monitor. Helm drops them without a word."""

from collections.abc import Iterator
from difflib import get_close_matches

from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operator.monitor_fields import LEVELS, Level, Levels
from scrapeplan.inventory.resources import FieldPath, Json, dotted

UNKNOWN_FIELD = Check("monitor/unknown-field", "error")

# These parts of a spec will never get other fields, so any other field in them is a mistake.
_CLOSED_LEVELS = {
    ("spec", "selector"): "matchLabels or matchExpressions",
    ("spec", "namespaceSelector"): "any or matchNames",
}
_METADATA = ("annotations", "labels", "name", "namespace")
# The same field, as another kind of monitor or Prometheus's own file names it.
_SYNONYMS = (
    {"interval", "scrapeInterval"},
    {"path", "metricsPath"},
    {"endpoints", "podMetricsEndpoints"},
    {"relabelings", "relabelConfigs", "relabel_configs"},
    {"metricRelabelings", "metricRelabelConfigs", "metric_relabel_configs"},
    {"scrapeTimeout", "timeout"},
)


@checker(WholeInput)
def unknown_monitor_fields(_whole: WholeInput, context: CheckContext) -> Iterator[Finding]:
    return findings(context.inventory)


def findings(inventory: Inventory) -> Iterator[Finding]:
    """Yields a finding for each misspelt or misplaced field of a hand-written monitor."""
    # Azure's monitors have the same fields as the operator's kinds of the same name.
    schemas = {
        kind.name: kind.written for kind in kinds.OTHER_MONITOR_KINDS.values() if kind.written
    }
    for monitor in inventory.of_kind(*LEVELS, *schemas):
        kind = schemas.get(monitor.ref.kind, monitor.ref.kind)
        if not ownership.is_generated(monitor):
            for path, fix in _unknown_fields(monitor.body, (), LEVELS[kind]):
                message = f"{dotted(path)} is no field of a {kind}, so it has no effect"
                yield UNKNOWN_FIELD.finding(monitor.ref, message, fix, monitor.locate(*path))


def _unknown_fields(
    value: object, path: FieldPath, levels: Levels
) -> Iterator[tuple[FieldPath, str]]:
    """Yields the path and the fix of each field below `value` that the schema lacks."""
    level = tuple(step for step in path if isinstance(step, str))
    if level not in levels:
        return
    if isinstance(value, list):
        for i, item in enumerate(value):
            yield from _unknown_fields(item, (*path, i), levels)
    fields: Json = value if isinstance(value, dict) else {}
    for key, inner in fields.items():
        if key in levels[level]:
            yield from _unknown_fields(inner, (*path, key), levels)
        # A field that is empty would have no effect anywhere.
        elif inner not in (None, "", [], {}) and (fix := _fix_for_field(key, level, levels)):
            yield (*path, key), fix


def _fix_for_field(key: str, level: Level, levels: Levels) -> str | None:
    """Says where an unknown field belongs, or what it should be called.

    Returns None for a field that resembles no known one, since a newer operator may have it.
    """
    known = levels[level]
    if homes := [home for home, fields in levels.items() if home and key in fields]:
        return f"Move it to {dotted(max(homes, key=lambda home: _common_steps(home, level)))}."
    if level in _CLOSED_LEVELS:
        return f"Use {_CLOSED_LEVELS[level]} under {level[-1]}."
    if key in _METADATA and level in ((), ("spec",)):
        return "Move it to metadata."
    meant = [name for names in _SYNONYMS if key in names for name in names & known]
    if not meant and not key.endswith("SDConfigs"):
        meant = get_close_matches(key, sorted(known), n=1, cutoff=0.75)
    return f'Did you mean "{meant[0]}"?' if meant else None


def _common_steps(one: Level, other: Level) -> int:
    """Returns at how many positions two field paths have the same name."""
    return sum(a == b for a, b in zip(one, other, strict=False))
