"""Targets as JSON."""

from scrapeplan.inventory.resources import Json
from scrapeplan.reports.text import ref_json
from scrapeplan.targets.scraping import Target


def target_json(target: Target) -> Json:
    return {
        "pool": target.pool,
        "object": ref_json(target.object),
        "scheme": target.scheme,
        "port": target.port,
        "path": target.path,
        "url": target.url,
        "labels": dict(target.labels),
        "interval": target.interval,
        "timeout": target.timeout,
        "monitor": ref_json(target.monitor),
        "prometheus": ref_json(target.server) if target.server else None,
    }
