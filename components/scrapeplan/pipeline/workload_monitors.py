"""Recognises the objects of `WorkloadMonitor`, which someone's own Pulumi program deploys."""

from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Resource
from scrapeplan.inventory.sharing import SubjectKey
from scrapeplan.plan import names


def objects_in(inventory: Inventory, stack_owner: str | None) -> list[Resource]:
    """Returns the Services and ServiceMonitors that WorkloadMonitors have made.

    They are generated for a workload, under a name that a stack would not give them.
    """

    def is_from_component(resource: Resource) -> bool:
        if ownership.owner_of(resource) in (None, stack_owner):
            return False
        subject = ownership.subject_from_mark(*ownership.subject_key(resource))
        is_workload = subject.kind in kinds.BUILT_IN_WORKLOADS
        return is_workload and resource.ref.name != names.object_name(subject)

    return list(filter(is_from_component, inventory.of_kind("Service", "ServiceMonitor")))


def annotated_subject(monitor: Resource) -> SubjectKey | None:
    """Returns the workload whose annotations a WorkloadMonitor has made this monitor from."""
    is_marked = ownership.FROM_ANNOTATIONS.items() <= monitor.annotations.items()
    return ownership.subject_key(monitor) if is_marked else None
