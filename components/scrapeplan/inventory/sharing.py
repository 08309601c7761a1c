"""How a Service names the shared monitors that scrape it. Clusters store these marks.

A member's Service has the label `<monitor>.scrapeplan/monitor`, and annotations under the same
prefix for the monitor's relabelings to read. The label's value is the monitor that should scrape
the Service: this one or, once the Service has left it, its successor.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from scrapeplan.inventory import ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.resources import Json, Ref, Resource

NAME_PREFIX = "shared-"
NAME_DIGITS = 10
# The kind in a shared monitor's subject annotation. Its real subjects are those of its Services.
GROUP = "Group"

_NAME = re.compile(f"{NAME_PREFIX}[0-9a-f]{{{NAME_DIGITS}}}")
_DOMAIN = ".scrapeplan/"

# A namespace and a subject's mark, which is all that a generated object knows of its subject.
SubjectKey = tuple[str, str]


def key(monitor: str, name: str) -> str:
    """Returns the key of a Service's label or annotation that is meant for this shared monitor."""
    return f"{monitor}{_DOMAIN}{name}"


def label(monitor: str) -> str:
    """Returns the key of the label by which a Service joins this shared monitor."""
    return key(monitor, "monitor")


def endpoint_key(monitor: str, endpoint: int, name: str) -> str:
    """Returns the key of a Service's annotation for one endpoint of a shared monitor."""
    return key(monitor, f"{endpoint}.{name}")


def monitor_in_key(mark: str) -> str | None:
    """Returns the shared monitor that a label's or annotation's key is for, if any."""
    name, domain, _ = mark.partition(_DOMAIN)
    return name if domain and _NAME.fullmatch(name) else None


def selector(monitor: str, successors: Collection[str] = ()) -> Json:
    """Returns a shared monitor's selector, which excludes Services that moved to `successors`."""
    not_moved = {"key": label(monitor), "operator": "NotIn", "values": sorted(successors)}
    exists = {"key": label(monitor), "operator": "Exists"}
    return {"matchExpressions": [exists, not_moved] if successors else [exists]}


def is_shared(resource: Resource) -> bool:
    """Returns whether the object is a generated ServiceMonitor that several Services share."""
    kind, _, name = resource.ref
    is_named = kind == "ServiceMonitor" and bool(_NAME.fullmatch(name))
    return is_named and ownership.is_generated(resource)


def memberships(service: Resource) -> dict[Ref, Ref]:
    """Returns each shared monitor that the Service names, with the one that should scrape it."""
    namespace = service.ref.namespace
    return {
        Ref("ServiceMonitor", namespace, name): Ref("ServiceMonitor", namespace, value)
        for mark, value in service.labels.items()
        if (name := monitor_in_key(mark)) and mark == label(name)
    }


def selects(monitor: Resource, service: Resource) -> bool:
    return selectors.matches(monitor.spec.get("selector", {}), service.labels)


def monitors_of(service: Resource, inventory: Inventory) -> list[Resource]:
    """Returns the shared monitors that select the Service."""
    named = filter(None, map(inventory.get, sorted(memberships(service))))
    return [monitor for monitor in named if selects(monitor, service)]


def members(monitor: Resource, inventory: Inventory) -> list[Resource]:
    """Returns the generated Services that a shared monitor selects."""
    selected = inventory.matching(
        "Service", monitor.spec.get("selector", {}), monitor.ref.namespace
    )
    return [service for service in selected if ownership.owner_of(service)]


def finding_object(monitor: Ref, service: Ref | None) -> Ref:
    """Returns the object that a finding on a target is about: its monitor, or else its Service.

    The Service is used where the monitor is shared, since only the Service names the subject.
    """
    return service if service and _NAME.fullmatch(monitor.name) else monitor


def by_subject(objects: Iterable[Resource]) -> dict[SubjectKey, list[Resource]]:
    """Returns our objects by subject. A shared monitor is listed for each of its members."""
    inventory, grouped = Inventory.of(objects), defaultdict[SubjectKey, list[Resource]](list)
    for resource in inventory.objects.values():
        if not is_shared(resource):
            shared = monitors_of(resource, inventory) if resource.ref.kind == "Service" else []
            mark = ownership.subject_key(resource)[1] or resource.ref.name
            grouped[resource.ref.namespace, mark] += [resource, *shared]
    return dict(grouped)
