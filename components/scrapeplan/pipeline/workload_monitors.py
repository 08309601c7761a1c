"""Recognises the objects of `WorkloadMonitor`, which someone's own Pulumi program deploys."""

from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.resources import Resource
from scrapeplan.plan import names


def is_from_component(resource: Resource, stack_owner: str | None = None) -> bool:
    """Returns whether a WorkloadMonitor has made this Service or monitor.

    It is generated for a workload, under a name that a stack would not give it.
    """
    if ownership.owner_of(resource) in (None, stack_owner):
        return False
    subject = ownership.subject_from_mark(*ownership.subject_key(resource))
    is_workload = subject.kind in kinds.BUILT_IN_WORKLOADS
    return is_workload and resource.ref.name != names.object_name(subject)
