"""All the pods of an inventory, real and stand-in, each with the workload that it belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.operated.making import Operated
from scrapeplan.inventory.resources import Labels, Ref, Resource, dig
from scrapeplan.targets.kubernetes import synthetic_pods
from scrapeplan.targets.prometheus import meta_labels


@dataclass(frozen=True)
class Pod:
    resource: Resource
    owner: Ref
    # For a stand-in, a second pod in which every synthetic value differs. None for a real pod.
    twin: Resource | None = None
    # For a stand-in from the table of operators, which knows only some of its labels and ports.
    operated: Operated | None = field(default=None, compare=False, repr=False)

    @property
    def ref(self) -> Ref:
        return self.resource.ref

    @property
    def is_stand_in(self) -> bool:
        return self.twin is not None

    @property
    def ip(self) -> str:
        return str(dig(self.resource.body, "status").get("podIP", ""))

    @cached_property
    def meta_labels(self) -> Labels:
        return meta_labels.of_pod(self.resource)


def of(inventory: Inventory, operated: Sequence[Operated]) -> dict[Ref, Pod]:
    """Returns the inventory's real pods, and a stand-in for each workload that has none."""
    owners: dict[object, Ref] = {}
    pods = {}
    for pod in filter(synthetic_pods.has_status, inventory.of_kind("Pod")):
        controller = workloads.controller(pod) or pod.ref
        if controller not in owners:
            owners[controller] = workloads.top_owner(pod, inventory)
        pods[pod.ref] = Pod(pod, owners[controller])
    for pod, twin, owner, maker in synthetic_pods.needed(inventory, {*owners.values()}, operated):
        pods.setdefault(pod.ref, Pod(pod, owner, twin, maker))
    return pods
