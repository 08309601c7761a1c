"""The checks that the input does not allow."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from scrapeplan.checks.faults import Route
from scrapeplan.findings.wording import some
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref
from scrapeplan.inventory.scrapers import victoriametrics
from scrapeplan.targets.engine import Prediction

NO_SERVER = "the input has no Prometheus object"
SELECTION = "selection"


class NotChecked(NamedTuple):
    # A short name, such as "RBAC".
    name: str
    # A clause, with no capital or full stop.
    reason: str
    # The objects that the check could not judge.
    evidence: tuple[Ref, ...] = ()
    # False where the input lacks a whole kind, which says nothing of any one job.
    is_about_the_job: bool = True


def selection(prediction: Prediction) -> list[NotChecked]:
    """Returns an entry for each kind of server that had to be assumed."""
    reasons = {
        None: f"{NO_SERVER}, so every monitor counts as selected",
        victoriametrics.ASSUMED.ref: "the input has no VMAgent, so its monitors count as selected",
    }
    running = {each.server.ref if each.server else None for each in prediction.outcomes}
    return [NotChecked(SELECTION, why) for server, why in reasons.items() if server in running]


def unanswered(inventory: Inventory) -> list[NotChecked]:
    """Returns an entry if the cluster failed to list a kind of another scraper."""
    failed = some(kinds.KINDS[each].resource for each in inventory.unanswered)
    return [NotChecked("other scrapers", f"the cluster failed to list {failed}")] if failed else []


def merged(omissions: Iterable[NotChecked]) -> tuple[NotChecked, ...]:
    """Returns one entry for each check, with its reasons joined."""
    reasons = defaultdict[str, set[str]](set)
    for name, reason, *_ in omissions:
        reasons[name].add(reason)
    return tuple(NotChecked(name, some(reasons[name])) for name in sorted(reasons, key=str.lower))


def unseen_references(route: Route, inventory: Inventory) -> Iterator[NotChecked]:
    for kind, name in _references(route.pool.job.credentials, "Secret"):
        if inventory.get(ref := Ref(kind, route.monitor.ref.namespace, name)) is None:
            yield NotChecked(
                "Secrets", f"monitors refer to {kind}s that are not in the input", (ref,)
            )


def _references(value: object, kind: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        if "key" in value and value.get("name"):
            yield kind, str(value["name"])
        for field, inner in value.items():
            yield from _references(inner, "ConfigMap" if field == "configMap" else "Secret")
