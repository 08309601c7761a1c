"""The rules, panels and series that a change breaks, as JSON."""

from collections import defaultdict

from scrapeplan.features.diff.records import Cause, Report
from scrapeplan.inventory.resources import Json, Location
from scrapeplan.reports.text import ref_json
from scrapeplan.rules.impact.alerts import AffectedPanel, AffectedRule


def as_json(report: Report) -> Json:
    """Returns each affected rule and panel once, with every edit that affects it."""
    rules = defaultdict[tuple[AffectedRule, bool], list[Cause]](list)
    panels = defaultdict[tuple[AffectedPanel, bool], list[Cause]](list)
    for cost in report.costs:
        for alert in cost.alerts:
            rules[alert._replace(losses=()), cost.is_certain] += cost.causes
        for panel in cost.panels:
            panels[panel._replace(losses=()), cost.is_certain] += cost.causes
    dashboards = defaultdict[tuple[str, Location], list[Json]](list)
    for (panel, is_certain), causes in panels.items():
        fields = {"title": panel.title, "selector": panel.selector, "state": panel.state}
        dashboards[panel.dashboard, panel.location].append(
            fields | _causes_json(is_certain, causes)
        )
    return {
        "rules": [
            alert_json(alert) | {"state": alert.state} | _causes_json(is_certain, causes)
            for (alert, is_certain), causes in rules.items()
        ],
        "dashboards": [
            {"title": title, **location._asdict(), "panels": affected}
            for (title, location), affected in dashboards.items()
        ],
        "seriesLost": report.lost_series if report.has_series else None,
    }


def alert_json(alert: AffectedRule) -> Json:
    return {
        "name": alert.name,
        "type": alert.kind,
        "object": ref_json(alert.rule),
        "selector": alert.selector,
        "fires": alert.fires,
        **alert.location._asdict(),
    }


def _causes_json(is_certain: bool, causes: list[Cause]) -> Json:
    listed = [
        {"message": cause.text, **cause.location._asdict()} for cause in dict.fromkeys(causes)
    ]
    return {"certain": is_certain, "causes": listed}
