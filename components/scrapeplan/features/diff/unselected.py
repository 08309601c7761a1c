"""Monitors that no collector or VMAgent selects, and that a Prometheus elsewhere may."""

from collections.abc import Iterator

from scrapeplan.features.diff.records import Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.inventory import kinds, scrapers
from scrapeplan.targets import changes, engine
from scrapeplan.targets.changes import Scraped


def losses(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields each such monitor that would lose a target, were it selected."""
    old = before.analysis.prediction
    if old.servers or not old.other_servers or "Prometheus" in before.inventory.listed:
        return
    unselected = {
        each.ref
        for each in before.inventory.of_kind(*kinds.MONITORS)
        if all(outcome.status == "not-selected" for outcome in old.outcomes_of(each.ref))
    }
    if not unselected:
        return
    was = engine.predict(scrapers.left_out(before.inventory), lambda each: each.ref in unselected)
    now = engine.predict(scrapers.left_out(after.inventory))
    found = changes.changes(*(Scraped(each.targets, each.cluster) for each in (was, now)))
    scraped = {(each.object, each.port, each.path) for each in after.targets}
    for target in (each.target for each in found if each.effect == "lost"):
        if (target.object, target.port, target.path) not in scraped:
            kept = after.inventory.get(target.monitor)
            location = (kept or before.inventory.objects[target.monitor]).locate()
            reason = (
                f"{target.monitor} no longer reaches {target.object}, "
                "and a Prometheus that is not in the input may select it"
            )
            yield Unknown(reason, location, target.monitor, not kept)
