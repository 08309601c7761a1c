"""Faults in a monitor's selector, scrape class, static labels and timing."""

import re
from collections.abc import Iterator

from scrapeplan.inventory.kinds import MonitorKind
from scrapeplan.inventory.kubernetes import names
from scrapeplan.inventory.operator.monitors import Monitor, MonitorEndpoint
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.resources import FieldPath
from scrapeplan.parsing import durations
from scrapeplan.targets.operator.rejections.record import Rejection
from scrapeplan.targets.prometheus import versions

_LABEL_FIX = "Use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end."
_CRD_DURATION = re.compile("".join(f"([0-9]+{unit})?" for unit in (*"ywdhms", "ms")))
_TAKES_VALUES = {"In": True, "NotIn": True, "Exists": False, "DoesNotExist": False}


def faults(monitor: Monitor, server: Server | None) -> Iterator[Rejection]:
    """Yields the faults in the fields that hold for the whole monitor.

    Models `validateMonitorSelectorMechanism`, `validateScrapeClass` and `validateStaticConfig`.
    """
    version = versions.of(server)
    if monitor.kind.selects:
        yield from _selector_faults(monitor)
    if monitor.uses_role_selector and version < versions.ROLE_SELECTORS:
        reason = "RoleSelector needs Prometheus 2.17 or later"
        yield Rejection(reason, "Remove selectorMechanism.", ("spec", "selectorMechanism"))
    if server and (name := monitor.scrape_class):
        known = sorted(scrape_class.name for scrape_class in server.scrape_classes)
        if name not in known:
            reason = f'{server.ref} has no scrape class "{name}"'
            fix = f"Use one of {', '.join(known)}." if known else "Remove scrapeClass."
            yield Rejection(reason, fix, ("spec", "scrapeClass"))
    for group in monitor.static_configs:
        for label in sorted(group.labels):
            if not versions.is_label_name(label, version):
                reason = f'"{label}" is not a valid label name for this version of Prometheus'
                path = (*group.path, "labels", label)
                yield Rejection(reason, "Use only letters, digits and `_`.", path)


def timing_faults(
    endpoint: MonitorEndpoint, kind: MonitorKind, server: Server | None
) -> Iterator[Rejection]:
    """Yields bad durations, and the faults that `validateScrapeIntervalAndTimeout` finds."""
    own, timeout = endpoint.interval, endpoint.timeout
    for field, text in ((kind.interval_field, own), ("scrapeTimeout", timeout)):
        if text and durations.milliseconds(text) is None:
            reason = f'{field} "{text}" is not a duration'
            fix = "Write whole numbers with units, as in 30s or 1m30s."
            # The CRD takes a duration that overflows, and the operator parses an interval only to
            # compare it with a timeout.
            is_unnoticed = not timeout and bool(_CRD_DURATION.fullmatch(text))
            yield Rejection(reason, fix, (*endpoint.path, field), is_unloadable=is_unnoticed)
    interval = own or (server.interval if server else "")
    timeout_ms, interval_ms = durations.milliseconds(timeout), durations.milliseconds(interval)
    if timeout_ms is not None and interval_ms is not None and timeout_ms > interval_ms:
        whose = "the" if own else "Prometheus's"
        reason = f"scrapeTimeout {timeout} is longer than {whose} interval of {interval}"
        fix = f"Lower scrapeTimeout to {interval}, or set a longer {kind.interval_field}."
        yield Rejection(reason, fix, (*endpoint.path, "scrapeTimeout"))


def _selector_faults(monitor: Monitor) -> Iterator[Rejection]:
    selector, path = monitor.selector, ("spec", "selector")
    if not monitor.has_selector:
        yield Rejection("it has no selector", "Add one; `selector: {}` selects everything.", path)
        return
    for key, value in sorted(selector.get("matchLabels", {}).items()):
        yield from _label_faults(key, [value], (*path, "matchLabels", key))
    for i, expression in enumerate(selector.get("matchExpressions", ())):
        at = (*path, "matchExpressions", i)
        operator, values = expression["operator"], expression.get("values", [])
        if operator not in _TAKES_VALUES:
            fix = f"Use one of {', '.join(_TAKES_VALUES)}."
            yield Rejection(f'"{operator}" is not a selector operator', fix, (*at, "operator"))
        elif _TAKES_VALUES[operator] and not values:
            yield Rejection(f"the operator {operator} needs values", "Add them, or use Exists.", at)
        elif values and not _TAKES_VALUES[operator]:
            reason = f"the operator {operator} takes no values"
            yield Rejection(reason, "Remove them, or use In.", (*at, "values"))
        yield from _label_faults(expression["key"], values, at)


def _label_faults(key: str, values: list[str], path: FieldPath) -> Iterator[Rejection]:
    if not names.LABEL_KEY.fullmatch(key):
        yield Rejection(f'"{key}" in the selector is not a label key', _LABEL_FIX, path)
    for value in values:
        if not names.LABEL_VALUE.fullmatch(value):
            yield Rejection(f'"{value}" in the selector is not a label value', _LABEL_FIX, path)
