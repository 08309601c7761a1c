"""A query's answer."""

from dataclasses import replace

from scrapeplan.inventory.index import Inventory
from scrapeplan.resolution import hosts, ips, services
from scrapeplan.resolution.places import Places
from scrapeplan.resolution.queries import Query
from scrapeplan.resolution.records import Resolution

_RESOLVERS = {"service": services.resolved, "host": hosts.resolved, "ip": ips.resolved}


def resolved(query: Query, inventory: Inventory) -> Resolution:
    answer = _RESOLVERS[query.kind](query, Places(inventory, query))
    if answer.status != "not-found" or query.kind != "ip" or not inventory.forbidden:
        return answer
    unread = ", ".join(sorted(inventory.forbidden))
    return replace(answer, message=f"{answer.message} The cluster did not let us read: {unread}.")
