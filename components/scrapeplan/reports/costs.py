"""The readers and series that a change breaks, as JSON."""

from collections import defaultdict

from scrapeplan.features.diff.records import Cause, Report
from scrapeplan.inventory.resources import Json, Location
from scrapeplan.reports.text import ref_json
from scrapeplan.rules.impact.alerts import AffectedReader


def as_json(report: Report) -> Json:
    """Returns each affected reader once, with every edit that affects it."""
    causes_by_reader = defaultdict[tuple[AffectedReader, bool], list[Cause]](list)
    for cost in report.costs:
        for reader in cost.readers:
            causes_by_reader[reader._replace(losses=()), cost.is_certain] += cost.causes
    # Scripts take an entry of `rules` for a loss, so an alert that only moves is listed apart.
    rules, rerouted = list[Json](), list[Json]()
    dashboards = defaultdict[tuple[str, Location], list[Json]](list)
    for (reader, is_certain), causes in causes_by_reader.items():
        harm = {"state": reader.state} | _causes_json(is_certain, causes)
        if reader.kind == "panel":
            panel = {"title": reader.name, "selector": reader.selector}
            dashboards[reader.object.name, reader.location].append(panel | harm)
        else:
            receivers = {"before": reader.went_to, "after": reader.goes_to}
            routing = {"receivers": receivers if reader.went_to or reader.goes_to else None}
            listed = rerouted if reader.state == "rerouted" else rules
            listed.append(alert_json(reader) | harm | routing)
    return {
        "rules": rules,
        "rerouted": rerouted,
        "dashboards": [
            {"title": title, **location._asdict(), "panels": affected}
            for (title, location), affected in dashboards.items()
        ],
        "seriesLost": report.lost_series if report.has_series else None,
    }


def alert_json(alert: AffectedReader) -> Json:
    return {
        "name": alert.name,
        "type": alert.kind,
        "object": ref_json(alert.object),
        "selector": alert.selector,
        "fires": alert.fires,
        **alert.location._asdict(),
    }


def _causes_json(is_certain: bool, causes: list[Cause]) -> Json:
    listed = [
        {"message": cause.text, **cause.location._asdict()} for cause in dict.fromkeys(causes)
    ]
    return {"certain": is_certain, "causes": listed}
