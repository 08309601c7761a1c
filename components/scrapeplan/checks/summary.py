"""How much of the input the checks understood, so that "no findings" can be weighed."""

from typing import NamedTuple

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.operated import making
from scrapeplan.inventory.operator import stateful_sets
from scrapeplan.inventory.resources import Location, Ref


class Omission(NamedTuple):
    """A file or object that may bear on scraping, and that no check has looked into."""

    # An object's kind, or a word such as "kustomization".
    what: str
    object: Ref | None
    location: Location
    reason: str


class Summary(NamedTuple):
    """What `check` read, and what it could not look into."""

    workloads: int
    # The monitors and Monitor specs in the files or the cluster, and not those in the plan.
    monitors: int
    passed_over: tuple[Omission, ...]


def summarise(inventory: Inventory, namespace: str | None) -> Summary:
    """Counts what was read in one namespace, or in all if it is None, and lists what was not."""
    owners = {
        workloads.top_owner(workload, inventory)
        for workload in inventory.of_kind(*kinds.WORKLOADS, namespace=namespace)
    }
    operated = making.of(inventory)
    owners |= {
        made.ref for made in operated if made.workloads and namespace in (None, made.namespace)
    }
    monitors = inventory.of_kind(*kinds.ALL_MONITORS, "Monitor", namespace=namespace)
    # Omissions are listed whatever the namespace. A file has none, and the namespace that a
    # HelmRelease lives in says nothing of where it deploys.
    omissions = []
    for part in inventory.unread:
        reason = part.reason.removeprefix(f"{part.object} is ")
        omissions.append(Omission("source", part.object, part.location, reason))
    listed = {omission.object for omission in omissions if omission.object}
    listed |= {custom.ref for made in operated for custom in made.inputs}
    for item in inventory.passed_over:
        if (
            item.concern
            and item.object not in listed
            and not stateful_sets.has_stand_in(item, inventory)
        ):
            omissions.append(Omission(item.what, item.object, item.origin.locate(), item.concern))
    return Summary(len(owners), len(monitors), tuple(omissions))
