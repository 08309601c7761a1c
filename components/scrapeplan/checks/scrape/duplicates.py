"""The same pod, port and path scraped twice: by two monitors, or by a plain scrape job too."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from scrapeplan.checks import members
from scrapeplan.checks.faults import Route, subject_of, where_to_edit
from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import some
from scrapeplan.inventory import sharing
from scrapeplan.inventory.resources import Ref
from scrapeplan.targets import plain_jobs
from scrapeplan.targets.prometheus.scraping import Target

SCRAPED_TWICE = Check("scrape/duplicate", "warning")


class _Way(NamedTuple):
    """One way to a target: a scrape pool, and the Service through which the pool finds it."""

    # Generated monitors sort last, and the last one gets the finding: it is the easier to drop.
    is_generated: bool
    # For a generated monitor, its subject's name, so that the layout does not change the order.
    name: str
    pool: str
    service: str

    def __str__(self) -> str:
        return f"{self.pool} through the Service {self.service}" if self.service else self.pool


@checker(WholeInput, runs_in_up=True)
def overlapping_monitors(whole: WholeInput, _context: CheckContext) -> Iterator[Finding]:
    """Yields a finding for each set of routes that overlap, however many pods they share."""
    ways = defaultdict[object, dict[_Way, tuple[Route, Target]]](dict)
    for route in whole.working_routes:
        is_generated = bool(subject_of(route.monitor))
        name = route.about.name if is_generated else ""
        for target in route.pool.targets:
            service = target.service.qualified if target.service else ""
            way = _Way(is_generated, name, target.pool, service)
            ways[_scrape_key(target)][way] = (route, target)
    overlaps = defaultdict[tuple[_Way, ...], list[tuple[Route, Target]]](list)
    for ways_to_target in ways.values():
        if len(ways_to_target) > 1:
            overlaps[tuple(sorted(ways_to_target))].append(ways_to_target[max(ways_to_target)])
    for overlap, cases in overlaps.items():
        yield _overlap_finding(overlap, cases[0][0], [target for _, target in cases])


@checker(WholeInput)
def overlapping_plain_jobs(_whole: WholeInput, context: CheckContext) -> Iterator[Finding]:
    """Yields a finding for each plain job that overlaps with a monitor or with another job."""
    prediction = context.prediction
    plain_targets = defaultdict[tuple[Ref, str], list[Target]](list)
    for outcome in prediction.plain:
        for target in outcome.pool.targets:
            plain_targets[_plain_scrape_key(target)].append(target)
    if not plain_targets:
        return
    overlaps = defaultdict[tuple[Ref, Ref], list[Target]](list)
    for target in prediction.targets:
        for other in plain_targets.get(_plain_scrape_key(target), ()):
            is_new_pair = target.monitor.kind != plain_jobs.KIND or other.monitor < target.monitor
            # A job whose server is unknown may well write to the same storage.
            if is_new_pair and other.server in (None, target.server):
                second = sharing.finding_object(target.monitor, target.service)
                overlaps[other.monitor, second].append(target)
    locations = {outcome.written.ref: outcome.written.location for outcome in prediction.plain}
    for (job, second), targets in overlaps.items():
        what = _targets_text(targets)
        message = f"{what} is scraped twice: by the job {job.name} and by {targets[0].pool}"
        fix = "Take it out of the job. `scrapeplan migrate` gives the rule, and the order of steps."
        about = targets[0].object if second.kind == plain_jobs.KIND else second
        yield SCRAPED_TWICE.finding(about, message, fix, locations[job])


def _plain_scrape_key(target: Target) -> tuple[Ref, str]:
    """Returns the scraped object, and the target's URL without its scheme."""
    return plain_jobs.scraped_object(target), target.whole.url.partition("//")[2]


def _targets_text(targets: Iterable[Target]) -> str:
    return some(t.probed or f"{t.object} on :{t.port}{t.path}" for t in targets)


def _scrape_key(target: Target) -> tuple[Ref | None, Ref | None, object]:
    """Returns a key that is the same for two targets if one server scrapes the same thing."""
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


def _overlap_finding(ways: tuple[_Way, ...], route: Route, targets: list[Target]) -> Finding:
    """Returns the finding, on `route`, for targets that are reached in all of these ways."""
    what = _targets_text(targets)
    times = "twice" if len(ways) == 2 else f"{len(ways)} times"
    by = f"{ways[0]} and by {some(ways[1:])}"
    message = f"{what} is scraped {times}, so sums over its series count it again: by {by}"
    if len({way.pool for way in ways}) == 1 and not isinstance(route.monitor, members.Member):
        fix = "Narrow the monitor's selector to one of these Services, with a label if need be."
    else:
        place = where_to_edit(route.monitor)
        fix = f"Keep one route: remove this endpoint from {place}, or the other."
    return SCRAPED_TWICE.finding(route.about, message, fix, route.locate())
