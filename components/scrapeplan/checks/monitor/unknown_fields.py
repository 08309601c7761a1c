"""Misspelt and misplaced fields of a hand-written monitor. Helm drops them without a word."""

from collections.abc import Iterator
from difflib import get_close_matches

from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.monitor_fields import LEVELS, Level, Levels
from scrapeplan.inventory.resources import FieldPath, Json, dotted

UNKNOWN_FIELD = Check("monitor/unknown-field", "error")

# These will never have other fields.
_CLOSED = {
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


def findings(inventory: Inventory) -> Iterator[Finding]:
    # Azure's kinds have the fields of their namesakes.
    schemas = {e.name: e.written or e.name for e in kinds.OTHER_MONITOR_KINDS.values() if e.written}
    for monitor in inventory.of_kind(*LEVELS, *schemas):
        kind = schemas.get(monitor.ref.kind, monitor.ref.kind)
        if not ownership.is_generated(monitor):
            for path, fix in _unknown(monitor.body, (), LEVELS[kind]):
                message = f"{dotted(path)} is no field of a {kind}, so it has no effect"
                yield UNKNOWN_FIELD.finding(monitor.ref, message, fix, monitor.locate(*path))


def _unknown(value: object, path: FieldPath, levels: Levels) -> Iterator[tuple[FieldPath, str]]:
    level = tuple(step for step in path if isinstance(step, str))
    if level not in levels:
        return
    if isinstance(value, list):
        for i, item in enumerate(value):
            yield from _unknown(item, (*path, i), levels)
    fields: Json = value if isinstance(value, dict) else {}
    for key, inner in fields.items():
        if key in levels[level]:
            yield from _unknown(inner, (*path, key), levels)
        # A field that is empty would have no effect anywhere.
        elif inner not in (None, "", [], {}) and (fix := _fix(key, level, levels)):
            yield (*path, key), fix


def _fix(key: str, level: Level, levels: Levels) -> str | None:
    """Returns None for a field that resembles none of ours: a newer operator may have it."""
    known = levels[level]
    if homes := [each for each, fields in levels.items() if each and key in fields]:
        return f"Move it to {dotted(max(homes, key=lambda each: _shared(each, level)))}."
    if level in _CLOSED:
        return f"Use {_CLOSED[level]} under {level[-1]}."
    if key in _METADATA and level in ((), ("spec",)):
        return "Move it to metadata."
    meant = [name for names in _SYNONYMS if key in names for name in names & known]
    if not meant and not key.endswith("SDConfigs"):
        meant = get_close_matches(key, sorted(known), n=1, cutoff=0.75)
    return f'Did you mean "{meant[0]}"?' if meant else None


def _shared(one: Level, other: Level) -> int:
    return sum(a == b for a, b in zip(one, other, strict=False))
