"""A Grafana dashboard, of which only the titles and the queries for Prometheus are kept."""

from collections.abc import Callable
from typing import NamedTuple

from scrapeplan.inventory.readers import Reader
from scrapeplan.inventory.resources import Labels, Location, Ref


class DashboardFile(NamedTuple):
    """The key of a ConfigMap that holds a dashboard, with what Grafana's sidecar goes by."""

    config_map: Ref
    key: str
    labels: Labels
    # Only those that could name a folder.
    annotations: Labels


class Dashboard(NamedTuple):
    # For a dashboard that cannot be read, the name of its file, object or key.
    title: str
    # Finds its line, which is slow for a rendered object and rarely needed.
    locate: Callable[[], Location]
    panels: tuple[Reader, ...] = ()
    uid: str = ""
    # Why the dashboard cannot be read; empty if it can.
    fault: str = ""
    # None unless it is in a ConfigMap that no GrafanaDashboard names.
    file: DashboardFile | None = None

    @property
    def identity(self) -> tuple[str, str]:
        """The title and the uid, which together tell whether two dashboards are the same one.

        Neither does alone: teams choose the same titles, and a copied file keeps its uid.
        """
        return self.title, self.uid
