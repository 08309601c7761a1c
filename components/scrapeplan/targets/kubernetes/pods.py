"""All the pods of an inventory, real and stand-in, each with the workload that it belongs to."""

from dataclasses import dataclass
from functools import cached_property

from scrapeplan.inventory import workloads
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Labels, Ref, Resource, dig
from scrapeplan.targets.kubernetes import stand_ins
from scrapeplan.targets.prometheus import meta_labels


@dataclass(frozen=True)
class Pod:
    resource: Resource
    owner: Ref
    # Only a stand-in has one.
    twin: Resource | None = None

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


def of(inventory: Inventory) -> dict[Ref, Pod]:
    owners: dict[object, Ref] = {}
    pods = {}
    for pod in filter(stand_ins.has_status, inventory.of_kind("Pod")):
        siblings = workloads.controller(pod) or pod.ref
        if siblings not in owners:
            owners[siblings] = workloads.top_owner(pod, inventory)
        pods[pod.ref] = Pod(pod, owners[siblings])
    for each in stand_ins.needed(inventory, with_pods=set(owners.values())):
        pods.setdefault(each.pod.ref, Pod(each.pod, each.owner, each.twin))
    return pods
