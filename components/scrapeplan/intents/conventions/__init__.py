"""The annotation conventions. For one subject, the first that asks for a scrape wins."""

from importlib import import_module

from scrapeplan.intents.records import Convention

_MODULES = (
    "native",
    "rancher",
    "prometheus_io",
    "grafana",
    "istio",
)

CONVENTIONS: tuple[Convention, ...] = tuple(
    import_module(f"{__name__}.{name}").CONVENTION for name in _MODULES
)
