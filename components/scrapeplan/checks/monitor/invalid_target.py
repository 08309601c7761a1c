"""Targets whose address or labels Prometheus refuses, which only its log would show."""

from collections.abc import Iterator

from scrapeplan.checks.faults import Fault, Route, where_to_edit
from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.findings.records import Check, Finding

INVALID_TARGET = Check("monitor/invalid-target", "error")


@checker(WholeInput, runs_in_up=True)
def some_targets_invalid(whole: WholeInput, _context: CheckContext) -> Iterator[Finding]:
    """Yields a finding for each endpoint that has invalid targets beside its valid ones."""
    for route in whole.working_routes:
        if not route.pool.invalid:
            continue
        message = f"Prometheus cannot scrape one or more of the targets: {route.pool.invalid}"
        if static_configs := route.monitor.static_configs:
            location = route.monitor.locate(*static_configs[0].path[:2])
        else:
            location = route.locate("relabelings")
        yield INVALID_TARGET.finding(route.about, message, _fix(route), location)


def all_targets_invalid(route: Route) -> Fault:
    """Returns the fault of an endpoint that has no targets because every one is invalid."""
    message = f"Prometheus can scrape no target: {route.pool.invalid}"
    return Fault("relabel", INVALID_TARGET, message, _fix(route), route.locate("relabelings"))


def _fix(route: Route) -> str:
    return f"Correct the addresses or the relabelings in {where_to_edit(route.monitor)}."
