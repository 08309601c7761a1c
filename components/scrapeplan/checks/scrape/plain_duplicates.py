"""A plain job scraping what a monitor, or another plain job, scrapes too."""

from collections import defaultdict
from collections.abc import Iterator

from scrapeplan.checks.scrape import duplicates
from scrapeplan.findings.records import Finding
from scrapeplan.findings.wording import some
from scrapeplan.inventory import sharing
from scrapeplan.inventory.resources import Ref
from scrapeplan.targets import plain_jobs
from scrapeplan.targets.engine import Prediction
from scrapeplan.targets.prometheus.scraping import Target


def findings(prediction: Prediction) -> Iterator[Finding]:
    """Yields a finding for each job and monitor that overlap, however many pods they share."""
    by_jobs = defaultdict[tuple[Ref, str], list[Target]](list)
    for target in (each for outcome in prediction.plain for each in outcome.pool.targets):
        by_jobs[_scraped(target)].append(target)
    overlaps = defaultdict[tuple[Ref, Ref], list[Target]](list)
    for target in prediction.targets if by_jobs else ():
        for other in by_jobs.get(_scraped(target), ()):
            is_new_pair = target.monitor.kind != plain_jobs.KIND or other.monitor < target.monitor
            # A job whose server is unknown may well write to the same storage.
            if is_new_pair and other.server in (None, target.server):
                second = sharing.stands_for(target.monitor, target.service)
                overlaps[other.monitor, second].append(target)
    places = {each.written.ref: each.written.location for each in prediction.plain}
    for (job, second), targets in overlaps.items():
        what = some(e.probed or f"{e.object} on :{e.port}{e.path}" for e in targets)
        message = f"{what} is scraped twice: by the job {job.name} and by {targets[0].pool}"
        fix = "Take it out of the job. `scrapeplan migrate` gives the rule, and the order of steps."
        about = targets[0].object if second.kind == plain_jobs.KIND else second
        yield duplicates.SCRAPED_TWICE.finding(about, message, fix, places[job])


def _scraped(target: Target) -> tuple[Ref, str]:
    return plain_jobs.behind(target), target.whole.url.partition("//")[2]
