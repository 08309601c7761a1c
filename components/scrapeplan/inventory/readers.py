"""Whatever holds PromQL queries, besides a rule: a panel, an autoscaler, an analysis, an SLO."""

from typing import Literal, NamedTuple

from scrapeplan.inventory.resources import Location, Ref

ReaderKind = Literal["alert", "record", "panel", "autoscaler", "analysis", "objective"]


class Reader(NamedTuple):
    """A named set of queries. Nothing else of the object that holds them is kept."""

    name: str
    kind: ReaderKind
    # For a panel, the kind is "Dashboard" and the name is the dashboard's title.
    object: Ref
    location: Location
    # PromQL, with a Grafana variable in place of each value that a template fills in.
    queries: tuple[str, ...]
