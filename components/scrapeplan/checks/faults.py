"""The steps from a monitor to its targets, and the fault that ends them.

`check` reports a fault as a finding, and `explain` shows it as the step that failed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from scrapeplan.checks import members
from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory import ownership
from scrapeplan.inventory.operator.monitors import Monitor, MonitorEndpoint
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.resources import Location, Ref, Resource
from scrapeplan.targets.engine import MonitorOutcome
from scrapeplan.targets.prometheus.pools import Pool
from scrapeplan.targets.prometheus.scraping import Target

# In the order in which they must succeed.
Stage = Literal[
    "server",
    "monitor",
    "selected",
    "access",
    "ingress",
    "service",
    "pods",
    "port",
    "relabel",
    "limit",
    "network",
]


class Fault(NamedTuple):
    """The reason why some targets are not discovered, or cannot be scraped."""

    stage: Stage
    # None where nothing is broken, as with a workload that is scaled to zero.
    check: Check | None
    message: str
    fix: str
    location: Location = Location()
    # The targets that are discovered, and whose scrapes are certain to fail.
    failing: Sequence[Target] = ()
    # The objects that cause the fault, other than the server, monitor, Service and workload.
    evidence: tuple[Ref, ...] = ()
    # The object that the finding names. Only a check on the whole input has to set it.
    about: Ref | None = None
    # Whether only a running pod could prove it. `failing` then counts only in `diff`, and only
    # if the change brings the fault. It is for checks on the whole input.
    is_unproved: bool = False

    def findings(self, about: Ref) -> list[Finding]:
        """Returns the fault as a finding on `about`, or nothing if the fault has no check."""
        if self.check is None:
            return []
        return [self.check.finding(about, self.message, self.fix, self.location)]


@dataclass(frozen=True, slots=True)
class Route:
    """One endpoint of a monitor, under one server."""

    server: Server | None
    monitor: Monitor
    endpoint: MonitorEndpoint
    pool: Pool
    # Whether the input leaves some of the monitor's targets unknown.
    has_gaps: bool = False

    @property
    def about(self) -> Ref:
        """The object that findings on this route name."""
        return members.reported_object(self.monitor)

    def locate(self, *path: str | int) -> Location:
        """Returns where a field is written, given its path in a ServiceMonitor's endpoint."""
        if path[:1] == ("relabelings",):
            path = (*self.endpoint.relabelings_path, *path[1:])
        return self.monitor.locate(*self.endpoint.path, *path)


def routes(outcome: MonitorOutcome) -> list[Route]:
    """Returns a route for each endpoint, or none if the monitor got no scrape pools."""
    pairs = zip(outcome.monitor.endpoints, outcome.pools, strict=False)
    has_gaps = bool(outcome.gaps)
    return [
        Route(outcome.server, outcome.monitor, endpoint, pool, has_gaps) for endpoint, pool in pairs
    ]


def subject_of(resource: Resource) -> str:
    """Returns `kind/name` of what an object was generated for, or "" if somebody wrote it."""
    return ownership.marked_subject(resource) if ownership.owner_of(resource) else ""


def where_to_edit(monitor: Resource) -> str:
    """Returns what a fix should tell people to edit: the monitor, or what it was generated from."""
    subject = subject_of(monitor)
    return f"the annotation or Monitor spec for {subject}" if subject else "the monitor"
