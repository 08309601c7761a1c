"""Which monitors a Prometheus or PrometheusAgent object selects.

An absent selector and an empty one differ: no monitor selector selects nothing, and no
namespace selector selects the server's own namespace, while `{}` selects everything.
"""

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.operator import servers
from scrapeplan.inventory.resources import Json, Resource


def label_selector(server: Resource, kind: str) -> Json | None:
    """Returns the server's selector for this kind of monitor, or None if it has none."""
    return servers.of(server).selectors.get(kind)


def watches(server: Resource, kind: str, namespace: str, inventory: Inventory) -> bool:
    """Returns whether the server looks for monitors of this kind in this namespace."""
    selector = servers.of(server).namespace_selectors.get(kind)
    if selector is None:
        return namespace == server.ref.namespace
    return not selector or selectors.matches(selector, inventory.namespace_labels(namespace))


def selects(server: Resource, monitor: Resource, inventory: Inventory) -> bool:
    """Returns whether the monitor's labels and namespace both suit the server.

    Models the operator's `selectObjects`.
    """
    selector = label_selector(server, monitor.ref.kind)
    return (
        selector is not None
        and selectors.matches(selector, monitor.labels)
        and watches(server, monitor.ref.kind, monitor.ref.namespace, inventory)
    )


def servers_selecting(monitor: Resource, inventory: Inventory) -> list[Resource]:
    return [
        server
        for server in inventory.of_kind(*kinds.SERVERS)
        if selects(server, monitor, inventory)
    ]
