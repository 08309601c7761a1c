"""What a cluster's pods and endpoints become once manifests or a plan are applied to it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import Json, Ref, Resource, dig
from scrapeplan.targets.kubernetes import backends, rollouts, synthetic_pods
from scrapeplan.targets.kubernetes.cluster import service_of

_Changes = dict[Ref, Resource | None]
_ROLLOUT_HASH = kinds.CUSTOM_WORKLOADS["Rollout"].revision_label


def with_controller_updates(before: Inventory, after: Inventory) -> Inventory:
    """Returns `after`, with the pods and endpoints that it has from `before` brought up to date.

    Pods follow their new templates and keep their names and addresses. Endpoints that no longer
    hold are removed, so that the engine derives them from selectors.
    """
    changes = dict(_workload_changes(before, after)) | dict(
        _unlisted_workload_changes(before, after)
    )
    if narrowed := list(_services_pinned_to_revision(before, after, changes)):
        after = after.changed(narrowed)
    changes |= dict.fromkeys(_stale_endpoints(before, after, changes))
    if not changes:
        return after
    return after.changed(add=filter(None, changes.values()), remove=changes)


def without(live: Inventory, deleted: Collection[Ref]) -> Inventory:
    """Returns the cluster once these objects are deleted, with the pods that they control."""
    # A custom workload that was not listed is known only by the references to it.
    unlisted = {ref for ref in deleted if ref.kind in kinds.CUSTOM_WORKLOADS and not live.get(ref)}
    orphans = [
        workload.ref
        for workload in (live.of_kind(*kinds.BUILT_IN_WORKLOADS) if unlisted else ())
        if _custom_workload_ref(workload, live) in unlisted
    ]
    return with_controller_updates(live, live.changed(remove=(*deleted, *orphans)))


def _custom_workload_ref(resource: Resource, inventory: Inventory) -> Ref | None:
    """Returns the custom workload above a pod or a revision, under the kind that it is read as."""
    owner = workloads.controller(resource)
    if owner and owner.is_workload and (parent := inventory.get(owner.ref)):
        owner = workloads.controller(parent)
    return owner.ref._replace(kind=owner.custom_kind) if owner and owner.custom_kind else None


def _unlisted_workload_changes(
    before: Inventory, after: Inventory
) -> Iterator[tuple[Ref, Resource | None]]:
    """Yields the new state of the pods of custom workloads that only the files have.

    The cluster's version was not listed, so the old template is unknown. Whatever a pod has beyond
    the manifests counts as injected.
    """
    unlisted = {
        workload.ref._replace(kind=workload.body["kind"]): workload
        for workload in after.of_kind(*kinds.CUSTOM_WORKLOADS, "DaemonSet", "StatefulSet")
        if workloads.is_custom(workload)
        and workloads.has_template(workload)
        and not before.get(workload.ref)
    }
    if not unlisted:
        return
    for pod in before.of_kind("Pod"):
        if (ref := _custom_workload_ref(pod, before)) and (new := unlisted.get(ref)):
            versions = filter(None, (new, after.base.get(new.ref) if after.base else None))
            old = rollouts.restricted_to_manifests(pod.body, *map(workloads.template, versions))
            rolled = rollouts.after_rollout(pod, old, workloads.template(new))
            yield pod.ref, None if workloads.is_scaled_to_zero(new) else rolled


def _services_pinned_to_revision(
    before: Inventory, after: Inventory, changes: _Changes
) -> Iterator[Resource]:
    """Yields the changed Services with the revision hash that Argo has put in their selectors.

    Applying a manifest keeps that hash.
    """
    for old in before.of_kind("Service"):
        revision, new = dig(old.spec, "selector").get(_ROLLOUT_HASH), after.get(old.ref)
        if revision and new and new is not old and new.spec.get("selector"):
            pods = after.matching(
                "Pod", {"matchLabels": {_ROLLOUT_HASH: revision}}, old.ref.namespace
            )
            if any(changes.get(pod.ref, pod) for pod in pods):
                selector = {_ROLLOUT_HASH: revision} | new.spec["selector"]
                yield replace(new, body=new.body | {"spec": new.spec | {"selector": selector}})


def _workload_changes(before: Inventory, after: Inventory) -> Iterator[tuple[Ref, Resource | None]]:
    """Yields the new state of each object that a workload's change affects. None means deleted."""
    touched = [
        (old, new)
        for old in before.of_kind(*kinds.WORKLOADS)
        if (new := after.get(old.ref)) is not old
    ]
    if not touched:
        return
    owned = defaultdict[Ref, list[Resource]](list)
    for child in before.of_kind(*kinds.WORKLOADS):
        if workloads.controller(child) and after.get(child.ref) is child:
            owned[workloads.top_owner(child, before)].append(child)
    for old, new in touched:
        if new is None:
            yield from ((child.ref, None) for child in owned[old.ref])
        elif old.ref.kind == "Pod":
            yield old.ref, _reapplied(old, new)
        else:
            pods = [child for child in owned[old.ref] if child.ref.kind == "Pod"]
            yield from _rollout_changes(old, new, pods, before)


def _reapplied(old: Resource, new: Resource) -> Resource:
    """Returns a running Pod with its manifest applied.

    What the manifest omits counts as injected.
    """
    if synthetic_pods.has_status(new) or not synthetic_pods.has_status(old):
        return new
    known = rollouts.restricted_to_manifests(old.body, new.body)
    return replace(rollouts.after_rollout(old, known, new.body), origin=new.origin)


def _rollout_changes(
    old: Resource, new: Resource, pods: Sequence[Resource], before: Inventory
) -> Iterator[tuple[Ref, Resource | None]]:
    """Yields the new state of a changed workload and its pods. None means that a pod is deleted."""
    was_off, is_off = old.spec.get("replicas") == 0, new.spec.get("replicas") == 0
    was_idle = not pods and synthetic_pods.has_only_known_pods(old, before)
    if (was_idle and (is_off or not was_off)) or (pods and is_off and not was_off):
        yield new.ref, replace(new, body=new.body | {synthetic_pods.IDLE: True})
        yield from ((pod.ref, None) for pod in pods)
        return
    old_template, new_template = workloads.template(old), workloads.template(new)
    if workloads.has_template(new) and rollouts.differs(old_template, new_template):
        yield from (
            (pod.ref, rollouts.after_rollout(pod, old_template, new_template)) for pod in pods
        )


def _stale_endpoints(before: Inventory, after: Inventory, changes: _Changes) -> Iterator[Ref]:
    """Yields the cluster's Endpoints and slices that the change makes out of date."""
    inherited = [
        endpoints
        for endpoints in after.of_kind("Endpoints", "EndpointSlice")
        if before.get(endpoints.ref) is endpoints
    ]
    moved = _moved_pods(before, after, changes) if inherited else []
    is_stale: dict[Ref, bool] = {}
    for endpoints in inherited:
        ref = service_of(endpoints)
        old, new = before.get(ref), after.get(ref)
        if old and old.spec.get("selector"):
            if ref not in is_stale:
                is_stale[ref] = (
                    not new or _routing(old) != _routing(new) or _selects_any(new, moved)
                )
            if is_stale[ref]:
                yield endpoints.ref
        elif (old and not new) or (new and new.spec.get("selector")):
            yield endpoints.ref
        elif backends.is_mirror(endpoints):
            original = Ref("Endpoints", ref.namespace, ref.name)
            if before.get(original) != after.get(original):
                yield endpoints.ref


def _moved_pods(before: Inventory, after: Inventory, changes: _Changes) -> list[Inventory]:
    """Returns the pods that change, go or come: as they were, and as they will be."""
    refs = {ref for ref in changes if ref.kind == "Pod"} | {
        pod.ref
        for side, other in ((before, after), (after, before))
        for pod in side.of_kind("Pod")
        if other.get(pod.ref) is not pod
    }
    were = filter(None, map(before.get, refs))
    will_be = filter(None, (changes.get(ref, after.get(ref)) for ref in refs))
    return [Inventory.of(were), Inventory.of(will_be)] if refs else []


def _selects_any(service: Resource, pods: Sequence[Inventory]) -> bool:
    selector = {"matchLabels": dig(service.spec, "selector")}
    return any(side.matching("Pod", selector, service.ref.namespace) for side in pods)


def _routing(service: Resource) -> Json:
    """Returns the fields that decide a Service's endpoints, with the API server's defaults."""
    spec = service.spec
    ports = {
        (
            port.get("name", ""),
            port.get("targetPort") or port["port"],
            port.get("protocol", "TCP"),
            port.get("appProtocol"),
        )
        for port in spec.get("ports", ())
    }
    return {
        "labels": service.labels,
        "selector": spec.get("selector"),
        "ports": ports,
        "external": spec.get("type") == "ExternalName",
        "unready": spec.get("publishNotReadyAddresses", False),
    }
