"""One server scraping the same pod, port and path by two routes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from scrapeplan.checks import members
from scrapeplan.checks.faults import Route, editable, subject_of
from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import some
from scrapeplan.inventory.resources import Ref
from scrapeplan.targets.prometheus.scraping import Target

SCRAPED_TWICE = Check("scrape/duplicate", "warning")


class _Way(NamedTuple):
    # Generated monitors sort last, and the last one gets the finding: it is the easier to drop.
    is_generated: bool
    # For a generated one, its subject's own name, so that the layout does not change the order.
    name: str
    pool: str
    service: str

    def __str__(self) -> str:
        return f"{self.pool} through the Service {self.service}" if self.service else self.pool


def findings(routes: Iterable[Route]) -> Iterator[Finding]:
    """Yields a finding for each set of routes that overlap, however many pods they share."""
    ways = defaultdict[object, dict[_Way, tuple[Route, Target]]](dict)
    for route in routes:
        is_generated = bool(subject_of(route.monitor))
        name = members.about(route.monitor).name if is_generated else ""
        for target in route.pool.targets:
            service = target.service.qualified if target.service else ""
            way = _Way(is_generated, name, target.pool, service)
            ways[_scraped(target)][way] = (route, target)
    overlaps = defaultdict[tuple[_Way, ...], list[tuple[Route, Target]]](list)
    for found in ways.values():
        if len(found) > 1:
            overlaps[tuple(sorted(found))].append(found[max(found)])
    for overlap, cases in overlaps.items():
        yield _finding(overlap, cases[0][0], [target for _, target in cases])


def _scraped(target: Target) -> tuple[Ref | None, Ref | None, object]:
    if target.url:
        return target.server, target.pod, target.url.partition("//")[2]
    # A stand-in has no URL, so whatever could set its address or its query has to agree.
    rewrites = [
        rule._replace(position=None)
        for rule in target.job.rules
        if rule.target_label.startswith("__param_")
    ]
    query = repr((sorted(target.job.params.items()), rewrites))
    return target.server, target.object, (target.port, target.path, query)


def _finding(ways: tuple[_Way, ...], route: Route, targets: list[Target]) -> Finding:
    what = some(e.probed or f"{e.object} on :{e.port}{e.path}" for e in targets)
    times = "twice" if len(ways) == 2 else f"{len(ways)} times"
    by = f"{ways[0]} and by {some(ways[1:])}"
    message = f"{what} is scraped {times}, so sums over its series count it again: by {by}"
    if len({way.pool for way in ways}) == 1 and not isinstance(route.monitor, members.Member):
        fix = "Narrow the monitor's selector to one of these Services, with a label if need be."
    else:
        fix = f"Keep one route: remove this endpoint from {editable(route.monitor)}, or the other."
    return SCRAPED_TWICE.finding(members.about(route.monitor), message, fix, route.locate())
