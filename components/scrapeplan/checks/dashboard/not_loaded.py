"""Dashboards in ConfigMaps that Grafana's sidecar does not select, or overwrites."""

from collections.abc import Iterator

from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import some
from scrapeplan.rules.readers.sidecar import Grafana

NOT_LOADED = Check("dashboard/not-loaded", "warning")


@checker(WholeInput)
def dashboards_that_are_not_loaded(_: WholeInput, context: CheckContext) -> Iterator[Finding]:
    """Yields one finding for each obstacle, with all the dashboards that it keeps from Grafana."""
    for (reason, fix), dashboards, config_map, location in Grafana(context.inventory).unloaded():
        titles = some(f'"{dashboard.title}"' for dashboard in dashboards)
        yield NOT_LOADED.finding(
            config_map, f"{titles} may not reach Grafana: {reason}", fix, location
        )
