"""What can be scraped: workloads that stand alone, custom resources' workloads, Services, and
what lies outside the cluster."""

from collections import defaultdict

from scrapeplan.intents.records import Subject
from scrapeplan.inventory import kinds, ownership, workloads
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource

# As under Argo's Rollout and OpenShift's DeploymentConfig.
_REVISIONS = ("ReplicaSet", "ReplicationController")


def subjects_in(inventory: Inventory) -> list[Subject]:
    members = defaultdict[Ref, list[Resource]](list)
    for workload in inventory.of_kind(*kinds.WORKLOADS):
        controller = workloads.controller(workload)
        if controller is None:
            members[workload.ref].append(workload)
        elif not controller.is_workload:
            members[controller.ref].append(workload)
    for service in inventory.of_kind("Service"):
        if ownership.owner_of(service) is None:
            members[service.ref] = [service]
    for each in inventory.of_kind(*kinds.EXTERNAL):
        if each.ref.kind in kinds.ENTRIES or each.spec.get("addresses"):
            members[each.ref] = [each]
    return [Subject(ref, _current(members[ref])) for ref in sorted(members)]


def _current(members: list[Resource]) -> tuple[Resource, ...]:
    """Returns the members, newest first, with only the newest of a custom resource's revisions."""
    if len(members) == 1:
        return (members[0],)
    newest_first = sorted(members, key=_age, reverse=True)
    revisions = [each for each in newest_first if each.ref.kind in _REVISIONS]
    return tuple(
        each for each in newest_first if each.ref.kind not in _REVISIONS or each is revisions[0]
    )


def _age(member: Resource) -> tuple[bool, str, Ref]:
    is_active = member.spec.get("replicas") != 0
    return (is_active, member.metadata.get("creationTimestamp", ""), member.ref)
