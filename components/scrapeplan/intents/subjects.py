"""What can be scraped: workloads that stand alone, custom resources' workloads, Services, and
what lies outside the cluster."""

import re
from collections import defaultdict

from scrapeplan.intents import keys
from scrapeplan.intents.annotated import IGNORE_KEY
from scrapeplan.intents.conventions import CONVENTIONS
from scrapeplan.intents.records import Subject
from scrapeplan.inventory import kinds, ownership, workloads
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource

# As under Argo's Rollout and OpenShift's DeploymentConfig.
_REVISIONS = ("ReplicaSet", "ReplicationController")
_ON_WORKLOADS = re.compile("|".join([IGNORE_KEY, *(e.keys for e in CONVENTIONS if e.on_workloads)]))


def subjects_in(inventory: Inventory) -> list[Subject]:
    members = defaultdict[Ref, list[Resource]](list)
    for workload in workloads.with_own_templates(inventory, prefer=_asks_outside_its_template):
        members[_subject_of(workload, inventory)].append(workload)
    for service in inventory.of_kind("Service"):
        if ownership.owner_of(service) is None:
            members[service.ref] = [service]
    for each in inventory.of_kind(*kinds.EXTERNAL):
        if each.ref.kind in kinds.ENTRIES or each.spec.get("addresses"):
            members[each.ref] = [each]
    return [Subject(ref, _current(members[ref])) for ref in sorted(members)]


def _subject_of(workload: Resource, inventory: Inventory) -> Ref:
    """Returns the workload's controller or else itself, under the kind that its pods give it.

    So an OpenKruise set shares the subject of a namesake in `apps`, if one monitor can serve.
    """
    controller = workloads.controller(workload)
    ref = controller.ref if controller else workloads.as_written(workload.ref)
    own = workloads.custom_owner(workload, inventory) or workload
    namesake = inventory.get(ref) if workloads.is_custom(own) and own.ref != ref else None
    if namesake is None or workloads.selector(namesake) == workloads.selector(own):
        return ref
    return ref if keys.are_on(workload) and not keys.are_on(namesake) else own.ref


def _asks_outside_its_template(workload: Resource) -> bool:
    """Returns whether a custom workload has annotations of ours that its pods do not get."""
    return any(map(_ON_WORKLOADS.fullmatch, workload.annotations))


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
