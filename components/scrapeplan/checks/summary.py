"""How much of the input the checks understood, so that "no findings" can be weighed."""

from typing import NamedTuple

from scrapeplan.inventory import kinds, operated, workloads
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Location, Ref


class Omission(NamedTuple):
    """A file or object that may bear on scraping, and that no check has looked into."""

    # An object's kind, or a word such as "kustomization".
    what: str
    object: Ref | None
    location: Location
    reason: str


class Summary(NamedTuple):
    workloads: int
    # Those in the files or the cluster, with Monitor specs. The plan's own are not counted.
    monitors: int
    passed_over: tuple[Omission, ...]


def of(inventory: Inventory, namespace: str | None) -> Summary:
    """Returns the summary of one namespace, or (None) of all. A file belongs to every one."""
    owners = {
        workloads.top_owner(each, inventory)
        for each in inventory.of_kind(*kinds.WORKLOADS, namespace=namespace)
    }
    monitors = inventory.of_kind(*kinds.ALL_MONITORS, "Monitor", namespace=namespace)
    unread = [
        Omission("source", e.object, e.location, e.reason.removeprefix(f"{e.object} is "))
        for e in inventory.unread
    ]
    told = {each.object for each in unread if each.object}
    # The namespace that a HelmRelease lives in says nothing of where it deploys, so all count.
    others = [
        Omission(each.what, each.object, each.origin.locate(), each.concern)
        for each in inventory.passed_over
        if each.concern and each.object not in told and not operated.has_stand_in(each, inventory)
    ]
    return Summary(len(owners), len(monitors), (*unread, *others))
