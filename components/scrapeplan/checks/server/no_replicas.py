"""A Prometheus, or another scraper, that is scaled to zero."""

from collections.abc import Iterator

from scrapeplan.checks.faults import Fault
from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.findings.records import Check
from scrapeplan.inventory.scrapers import OtherServer

NO_REPLICAS = Check("server/no-replicas", "warning")


@checker(WholeInput, runs_in_up=True)
def servers_without_replicas(_whole: WholeInput, context: CheckContext) -> Iterator[Fault]:
    for server in (*context.prediction.servers, *context.prediction.other_servers):
        field = server.replicas_field if isinstance(server, OtherServer) else "replicas"
        if server.spec.get(field) == 0:
            message = f"{server.ref} has no replicas, so it scrapes nothing"
            fix, location = f"Set spec.{field} to 1 or more.", server.locate("spec", field)
            yield Fault("server", NO_REPLICAS, message, fix, location, about=server.ref)
