"""A query's answer."""

from dataclasses import replace

from scrapeplan.features.resolve import hosts, ips, services
from scrapeplan.features.resolve.places import Places
from scrapeplan.features.resolve.queries import Query
from scrapeplan.features.resolve.records import Resolution
from scrapeplan.inventory.index import Inventory

_RESOLVERS = {"service": services.resolved, "host": hosts.resolved, "ip": ips.resolved}


def resolved(query: Query, inventory: Inventory) -> Resolution:
    answer = _RESOLVERS[query.kind](query, Places(inventory, query))
    if answer.status != "not-found" or query.kind != "ip" or not inventory.forbidden:
        return answer
    unread = ", ".join(sorted(inventory.forbidden))
    return replace(answer, message=f"{answer.message} The cluster did not let us read: {unread}.")
