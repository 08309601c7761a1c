"""A Service's ports, and the workloads behind it."""

from typing import NamedTuple

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import workloads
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


class WorkloadsByService:
    """Finds the workloads whose pod templates a Service selects, whatever pods exist now."""

    def __init__(self, inventory: Inventory) -> None:
        self._templates = Inventory.of(
            Resource(
                workload.ref._replace(kind="Pod", name=f"{workload.ref.kind}/{workload.ref.name}"),
                {"metadata": {"labels": workloads.pod_labels(workload)}, "workload": workload},
            )
            for workload in workloads.with_own_templates(inventory)
        )

    def of(self, service: Resource) -> list[Resource]:
        """Returns the workloads whose pod templates the Service selects."""
        if not (labels := service.spec.get("selector")):
            return []
        templates = self._templates.matching("Pod", {"matchLabels": labels}, service.ref.namespace)
        return [template.body["workload"] for template in templates]


def port_number_in(workload: Resource, port: int | str) -> int | None:
    """Returns the number that a port, given by number or by name, has in a workload's pods."""
    if isinstance(port, int):
        return port
    return next(
        (declared.number for declared in workloads.tcp_ports(workload) if declared.name == port),
        None,
    )


def target_port_for(port: int | str, service: Resource, behind: list[Resource]) -> int | str | None:
    """Returns the `targetPort` for a number that is the Service's own port, and not its pods'."""
    on_pods = {declared.number for workload in behind for declared in workloads.tcp_ports(workload)}
    if port in on_pods or any(exposed.target == port for exposed in tcp_ports(service)):
        return None
    for exposed in service.spec.get("ports", ()):
        target: int | str | None = exposed.get("targetPort")
        # A port's name means nothing without a workload that declares it.
        if exposed["port"] == port and target and (behind or isinstance(target, int)):
            return target
    return None
