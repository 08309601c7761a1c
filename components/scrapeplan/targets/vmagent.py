"""What vmagent makes of a monitor, where it is more lenient than Prometheus."""

from typing import Any

from scrapeplan.inventory.operator.monitors import Monitor, MonitorEndpoint, RelabelConfig
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.scrapers import OtherMonitor, records
from scrapeplan.parsing import durations


def as_read(monitor: Monitor, agent: Server) -> OtherMonitor:
    """Returns the monitor without what the converter drops, and with the timeouts in force."""
    gaps = [
        f'only VictoriaMetrics may read the duration "{text}"'
        for endpoint in monitor.endpoints
        for text in (endpoint.interval, endpoint.timeout)
        if text and durations.milliseconds(text) is None
    ]
    view = records.values_of(monitor)
    changes: dict[str, Any] = {
        "endpoints": tuple(_with_capped_timeout(endpoint, agent) for endpoint in monitor.endpoints),
        "limits": {name: limit for name, limit in monitor.limits.items() if name == "sampleLimit"},
        "scrape_class": "",
        "uses_role_selector": False,
        "gaps": (*view.get("gaps", ()), *gaps),
    }
    return OtherMonitor(**view | changes)


def _with_capped_timeout(endpoint: MonitorEndpoint, agent: Server) -> MonitorEndpoint:
    """Returns the endpoint as vmagent reads it, with a timeout no longer than the interval.

    Models `getScrapeWorkConfig`.
    """
    interval = endpoint.interval if durations.milliseconds(endpoint.interval) else ""
    longest = durations.milliseconds(interval or agent.interval) or 0
    timeout = min(durations.milliseconds(endpoint.timeout) or 0, longest)
    return endpoint._replace(
        interval=interval,
        timeout=durations.spelled(timeout) if timeout else "",
        relabelings=tuple(map(_without_ignored_fields, endpoint.relabelings)),
        metric_relabelings=tuple(map(_without_ignored_fields, endpoint.metric_relabelings)),
    )


def _without_ignored_fields(rule: RelabelConfig) -> RelabelConfig:
    """Returns the rule without the fields that its action ignores, which Prometheus refuses."""
    action = rule.action.lower()
    if action in ("labeldrop", "labelkeep"):
        return RelabelConfig(action, regex=rule.regex)
    if action in ("dropequal", "keepequal", "lowercase", "uppercase"):
        separator = rule.separator if action.endswith("case") else ";"
        return RelabelConfig(action, rule.source_labels, "(.*)", rule.target_label, "$1", separator)
    return rule
