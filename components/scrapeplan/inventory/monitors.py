"""What ServiceMonitors, PodMonitors and ScrapeConfigs have in common, under different names."""

from typing import NamedTuple

from scrapeplan.inventory.resources import FieldPath, Json, Resource

ENDPOINT_FIELDS = {"ServiceMonitor": "endpoints", "PodMonitor": "podMetricsEndpoints"}


class Endpoint(NamedTuple):
    """The part of a monitor that becomes one scrape job. In a ScrapeConfig, that is the spec."""

    fields: Json
    path: FieldPath
    pool: str
    interval_field: str = "interval"
    path_field: str = "path"


def endpoints(monitor: Resource) -> list[Endpoint]:
    kind = monitor.ref.kind
    pool = f"{kind[0].lower()}{kind[1:]}/{monitor.ref.qualified}"
    if kind == "ScrapeConfig":
        return [Endpoint(monitor.spec, ("spec",), pool, "scrapeInterval", "metricsPath")]
    if kind not in ENDPOINT_FIELDS:
        return []
    field = ENDPOINT_FIELDS[kind]
    return [
        Endpoint(each, ("spec", field, i), f"{pool}/{i}")
        for i, each in enumerate(monitor.spec.get(field, ()))
    ]


def default_interval(server: Resource | None) -> str:
    """The interval of endpoints that set none. The CRD fills it in where the server sets none."""
    return (server.spec.get("scrapeInterval") if server else None) or "30s"
