"""Misspelt fields of a hand-written monitor. Helm's install drops them without a word."""

from collections.abc import Iterator
from difflib import get_close_matches

from scrapeplan.findings.catalog import monitor_checks
from scrapeplan.findings.records import Finding
from scrapeplan.intents.endpoints import Endpoint
from scrapeplan.inventory import kinds, monitors, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.monitors import Monitor
from scrapeplan.inventory.resources import FieldPath, dotted

_CLOSED = {
    "selector": ("matchLabels", "matchExpressions"),
    "namespaceSelector": ("any", "matchNames"),
}
_IN_ENDPOINTS = (
    *(str(f.alias) for f in Endpoint.model_fields.values()),
    "targetPort",
    "portNumber",
)


def findings(inventory: Inventory) -> Iterator[Finding]:
    for monitor in map(monitors.of, inventory.of_kind(*kinds.SELECTING_MONITORS)):
        if not ownership.owner_of(monitor):
            for path, fix in _misspelt(monitor):
                message = f"{dotted(path)} is no field of a {monitor.ref.kind}, so it has no effect"
                yield monitor_checks.UNKNOWN_FIELD.finding(
                    monitor.ref, message, fix, monitor.locate(*path)
                )


def _misspelt(monitor: Monitor) -> Iterator[tuple[FieldPath, str]]:
    for field, known in _CLOSED.items():
        for key in monitor.spec.get(field, ()):
            if key not in known:
                yield ("spec", field, key), f"Use {' or '.join(known)} under {field}."
    for endpoint in monitor.endpoints:
        # Near misses only: a newer operator may have fields that we do not know.
        for key in endpoint.fields.keys() - _IN_ENDPOINTS:
            for meant in get_close_matches(key, _IN_ENDPOINTS, n=1, cutoff=0.75):
                yield (*endpoint.path, key), f'Did you mean "{meant}"?'
