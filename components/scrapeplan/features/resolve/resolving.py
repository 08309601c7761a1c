"""Answers a query with the resolver for its kind: Service, host or IP."""

from dataclasses import replace

from scrapeplan.features.resolve import hosts, ips, services
from scrapeplan.features.resolve.lookup import AddressLookup
from scrapeplan.features.resolve.queries import Query
from scrapeplan.features.resolve.records import Resolution
from scrapeplan.inventory.index import Inventory

_RESOLVERS = {"service": services.resolved, "host": hosts.resolved, "ip": ips.resolved}


def resolved(query: Query, inventory: Inventory) -> Resolution:
    answer = _RESOLVERS[query.kind](query, AddressLookup(inventory, query))
    if answer.status != "not-found" or query.kind != "ip" or not inventory.forbidden:
        return answer
    unread = ", ".join(sorted(inventory.forbidden))
    return replace(answer, message=f"{answer.message} The cluster did not let us read: {unread}.")
