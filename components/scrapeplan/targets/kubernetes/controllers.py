"""What a cluster's pods and endpoints become once manifests or a plan are applied to it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from scrapeplan.inventory import kinds, workloads
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Json, Ref, Resource, dig
from scrapeplan.targets.kubernetes import backends, rollouts, stand_ins
from scrapeplan.targets.kubernetes.cluster import service_of

_Changes = dict[Ref, Resource | None]


def rebuilt(before: Inventory, after: Inventory) -> Inventory:
    """Returns `after`, with the pods and endpoints that it has from `before` brought up to date.

    Pods follow their new templates and keep their names and addresses. Endpoints that no longer
    hold are removed, so that the engine derives them from selectors.
    """
    changes = dict(_workload_changes(before, after))
    changes |= dict.fromkeys(_stale_endpoints(before, after, changes))
    if not changes:
        return after
    return after.changed(add=filter(None, changes.values()), remove=changes)


def _workload_changes(before: Inventory, after: Inventory) -> Iterator[tuple[Ref, Resource | None]]:
    touched = [
        (old, new)
        for old in before.of_kind(*kinds.WORKLOADS)
        if (new := after.get(old.ref)) is not old
    ]
    owned = defaultdict[Ref, list[Resource]](list)
    for each in before.of_kind(*kinds.WORKLOADS) if touched else ():
        if workloads.controller(each) and after.get(each.ref) is each:
            owned[workloads.top_owner(each, before)].append(each)
    for old, new in touched:
        if new is None:
            yield from ((each.ref, None) for each in owned[old.ref])
        elif old.ref.kind == "Pod":
            yield old.ref, _reapplied(old, new)
        else:
            pods = [each for each in owned[old.ref] if each.ref.kind == "Pod"]
            yield from _rolled_out(old, new, pods, before)


def _reapplied(old: Resource, new: Resource) -> Resource:
    """Returns a running Pod with its manifest applied. What that omits counts as injected."""
    if stand_ins.has_status(new) or not stand_ins.has_status(old):
        return new
    known = rollouts.restricted(old.body, new.body)
    return replace(rollouts.rolled(old, known, new.body), origin=new.origin)


def _rolled_out(
    old: Resource, new: Resource, pods: Sequence[Resource], before: Inventory
) -> Iterator[tuple[Ref, Resource | None]]:
    was_off, is_off = old.spec.get("replicas") == 0, new.spec.get("replicas") == 0
    was_idle = not pods and stand_ins.has_only_known_pods(old, before)
    if (was_idle and (is_off or not was_off)) or (pods and is_off and not was_off):
        yield new.ref, replace(new, body=new.body | {stand_ins.IDLE: True})
        yield from ((pod.ref, None) for pod in pods)
        return
    old_template, new_template = workloads.template(old), workloads.template(new)
    if rollouts.differs(old_template, new_template):
        yield from ((pod.ref, rollouts.rolled(pod, old_template, new_template)) for pod in pods)


def _stale_endpoints(before: Inventory, after: Inventory, changes: _Changes) -> Iterator[Ref]:
    inherited = [
        each for each in after.of_kind("Endpoints", "EndpointSlice") if before.get(each.ref) is each
    ]
    moved = _moved_pods(before, after, changes) if inherited else []
    is_stale: dict[Ref, bool] = {}
    for each in inherited:
        ref = service_of(each)
        old, new = before.get(ref), after.get(ref)
        if old and old.spec.get("selector"):
            if ref not in is_stale:
                is_stale[ref] = not new or _routing(old) != _routing(new) or _selects(new, moved)
            if is_stale[ref]:
                yield each.ref
        elif (old and not new) or (new and new.spec.get("selector")):
            yield each.ref
        elif backends.is_mirror(each):
            original = Ref("Endpoints", ref.namespace, ref.name)
            if before.get(original) != after.get(original):
                yield each.ref


def _moved_pods(before: Inventory, after: Inventory, changes: _Changes) -> list[Inventory]:
    """Returns the pods that change, go or come: as they were, and as they will be."""
    refs = {ref for ref in changes if ref.kind == "Pod"} | {
        pod.ref
        for one, other in ((before, after), (after, before))
        for pod in one.of_kind("Pod")
        if other.get(pod.ref) is not pod
    }
    were = filter(None, map(before.get, refs))
    will_be = filter(None, (changes.get(ref, after.get(ref)) for ref in refs))
    return [Inventory.of(were), Inventory.of(will_be)] if refs else []


def _selects(service: Resource, pods: Sequence[Inventory]) -> bool:
    selector = {"matchLabels": dig(service.spec, "selector")}
    return any(each.matching("Pod", selector, service.ref.namespace) for each in pods)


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
