"""The record of a check that could not be made, because the input lacks what it needs."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from scrapeplan.findings.wording import some
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref
from scrapeplan.inventory.scrapers import victoriametrics
from scrapeplan.targets.engine import Prediction

NO_SERVER = "the input has no Prometheus object"
SELECTION = "selection"


class NotChecked(NamedTuple):
    """A check that could not be made, and why."""

    # A short name, such as "RBAC".
    name: str
    # A clause, with no capital or full stop.
    reason: str
    # The objects that the check could not judge.
    evidence: tuple[Ref, ...] = ()
    # False where the input lacks a whole kind, which casts no doubt on this job in particular.
    is_about_the_job: bool = True


def selection(prediction: Prediction) -> list[NotChecked]:
    """Returns an entry for each kind of server that is assumed, since the input has none."""
    reasons = {
        None: f"{NO_SERVER}, so every monitor counts as selected",
        victoriametrics.ASSUMED.ref: "the input has no VMAgent, so its monitors count as selected",
    }
    running = {outcome.server.ref if outcome.server else None for outcome in prediction.outcomes}
    return [NotChecked(SELECTION, why) for server, why in reasons.items() if server in running]


def unlisted_scraper_kinds(inventory: Inventory) -> list[NotChecked]:
    """Returns an entry if the cluster failed to list a kind of another scraper."""
    failed = some(kinds.KINDS[kind].resource for kind in inventory.unanswered)
    return [NotChecked("other scrapers", f"the cluster failed to list {failed}")] if failed else []


def merged(omissions: Iterable[NotChecked]) -> tuple[NotChecked, ...]:
    """Returns one entry for each check, sorted by name, with that check's reasons joined."""
    reasons = defaultdict[str, set[str]](set)
    for name, reason, *_ in omissions:
        reasons[name].add(reason)
    return tuple(NotChecked(name, some(reasons[name])) for name in sorted(reasons, key=str.lower))
