"""A Service's ports, and the workloads behind it."""

from typing import NamedTuple

from scrapeplan.inventory import workloads
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Resource


class ServicePort(NamedTuple):
    name: str
    # The pod's port: a number, or the name of a container's port.
    target: int | str


def tcp_ports(service: Resource) -> list[ServicePort]:
    return [
        ServicePort(port.get("name", ""), port.get("targetPort") or port["port"])
        for port in service.spec.get("ports", ())
        if port.get("protocol", "TCP") == "TCP"
    ]


class Backends:
    """Finds the workloads whose pod templates a Service selects, whatever pods exist now."""

    def __init__(self, inventory: Inventory) -> None:
        self._templates = Inventory.of(
            Resource(
                each.ref._replace(kind="Pod", name=f"{each.ref.kind}/{each.ref.name}"),
                {"metadata": {"labels": workloads.pod_labels(each)}, "workload": each},
            )
            for each in workloads.with_own_templates(inventory)
        )

    def of(self, service: Resource) -> list[Resource]:
        if not (labels := service.spec.get("selector")):
            return []
        found = self._templates.matching("Pod", {"matchLabels": labels}, service.ref.namespace)
        return [template.body["workload"] for template in found]


def number_in(workload: Resource, port: int | str) -> int | None:
    """Returns the number that a port, given by number or by name, has in a workload's pods."""
    if isinstance(port, int):
        return port
    return next((each.number for each in workloads.tcp_ports(workload) if each.name == port), None)


def target_meant_by(port: int | str, service: Resource, behind: list[Resource]) -> int | str | None:
    """Returns the `targetPort` for a number that is the Service's own port, and not its pods'."""
    on_pods = {declared.number for each in behind for declared in workloads.tcp_ports(each)}
    if port in on_pods or any(each.target == port for each in tcp_ports(service)):
        return None
    targets = (e.get("targetPort") for e in service.spec.get("ports", ()) if e["port"] == port)
    return next((each for each in targets if each and (behind or isinstance(each, int))), None)
