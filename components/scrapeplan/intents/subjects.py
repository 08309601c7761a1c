"""Lists what can be scraped: workloads, custom resources, Services and external hosts."""

import re
from collections import defaultdict

from scrapeplan.intents import keys
from scrapeplan.intents.annotated import IGNORE_KEY
from scrapeplan.intents.conventions import CONVENTIONS
from scrapeplan.intents.records import Subject
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import Ref, Resource

# The kinds that hold the revisions of Argo's Rollout and OpenShift's DeploymentConfig.
_REVISIONS = ("ReplicaSet", "ReplicationController")
_ON_WORKLOADS = re.compile(
    "|".join(
        [IGNORE_KEY, *(convention.keys for convention in CONVENTIONS if convention.on_workloads)]
    )
)


def subjects_in(inventory: Inventory) -> list[Subject]:
    """Returns everything in the inventory that could get a monitor, sorted by reference."""
    members = defaultdict[Ref, list[Resource]](list)
    for workload in workloads.with_own_templates(inventory, prefer=_asks_outside_its_template):
        members[_subject_of(workload, inventory)].append(workload)
    for service in inventory.of_kind("Service"):
        if ownership.owner_of(service) is None:
            members[service.ref] = [service]
    for external in inventory.of_kind(*kinds.EXTERNAL):
        if external.ref.kind in kinds.ENTRIES or external.spec.get("addresses"):
            members[external.ref] = [external]
    return [Subject(ref, _without_old_revisions(members[ref])) for ref in sorted(members)]


def _subject_of(workload: Resource, inventory: Inventory) -> Ref:
    """Returns the ref of the workload's controller, or else its own, as its pods name it.

    An OpenKruise set thus shares the subject of the `apps` workload with the same name, if one
    monitor can serve both.
    """
    controller = workloads.controller(workload)
    ref = controller.ref if controller else workloads.as_written(workload.ref)
    own = workloads.custom_owner(workload, inventory) or workload
    namesake = inventory.get(ref) if workloads.is_custom(own) and own.ref != ref else None
    if namesake is None or workloads.selector(namesake) == workloads.selector(own):
        return ref
    return (
        ref
        if keys.has_scrape_annotation(workload) and not keys.has_scrape_annotation(namesake)
        else own.ref
    )


def _asks_outside_its_template(workload: Resource) -> bool:
    """Returns whether a custom workload has annotations of ours that its pods do not get."""
    return any(map(_ON_WORKLOADS.fullmatch, workload.annotations))


def _without_old_revisions(members: list[Resource]) -> tuple[Resource, ...]:
    """Returns the members, newest first, with only the newest of a custom resource's revisions."""
    if len(members) == 1:
        return (members[0],)
    newest_first = sorted(members, key=_recency, reverse=True)
    revisions = [member for member in newest_first if member.ref.kind in _REVISIONS]
    return tuple(
        member
        for member in newest_first
        if member.ref.kind not in _REVISIONS or member is revisions[0]
    )


def _recency(member: Resource) -> tuple[bool, str, Ref]:
    """Returns a sort key that is highest for the newest member that is not scaled to zero."""
    is_active = member.spec.get("replicas") != 0
    return (is_active, member.metadata.get("creationTimestamp", ""), member.ref)
