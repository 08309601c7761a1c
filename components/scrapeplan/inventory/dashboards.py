"""A Grafana dashboard, of which only the titles and the queries for Prometheus are kept."""

from typing import NamedTuple

from scrapeplan.inventory.readers import Reader
from scrapeplan.inventory.resources import Location


class Dashboard(NamedTuple):
    # For a dashboard that cannot be read, the name of its file, object or key.
    title: str
    location: Location
    panels: tuple[Reader, ...] = ()
    # Why the dashboard cannot be read; empty if it can.
    fault: str = ""
