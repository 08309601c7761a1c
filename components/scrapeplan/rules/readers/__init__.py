"""The readers that are not rules: autoscalers, analyses, SLOs, and the panels that Grafana has."""

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.readers import Reader
from scrapeplan.rules.readers import adapter, custom_resources
from scrapeplan.rules.readers.addresses import Addresses


def in_inventory(inventory: Inventory) -> list[Reader]:
    """Returns the autoscalers, analyses and SLOs, each with the servers that it asks."""
    addresses = Addresses(inventory)
    found = (*custom_resources.readers(inventory), *adapter.readers(inventory))
    return list(dict.fromkeys(map(addresses.with_servers, found)))
