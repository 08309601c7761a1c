"""Finds the object to explain, and the monitors that select it or nearly do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from scrapeplan.checks import closest_match
from scrapeplan.checks.closest_match import LabelledObject
from scrapeplan.checks.faults import subject_of
from scrapeplan.errors import InputError, suggestion
from scrapeplan.findings.wording import some
from scrapeplan.inventory import kinds, ownership, scrapers, sharing
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors, workloads
from scrapeplan.inventory.operator import monitors
from scrapeplan.inventory.operator.monitors import Monitor
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.targets.kubernetes.cluster import ClusterView
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.prometheus.pools import Pool
from scrapeplan.targets.prometheus.roles import DiscoveredTarget


@dataclass(frozen=True, slots=True)
class ExplainedObject:
    """A workload, pod or Service, with all that a monitor could select to reach it."""

    ref: Ref
    pods: Sequence[Pod]
    # Workloads or pods, with the labels of their pods.
    templates: Sequence[LabelledObject]
    services: Sequence[LabelledObject]
    # The subjects whose generated monitors would scrape it.
    subjects: frozenset[Ref]

    def selectable_by(self, monitor: Monitor) -> Sequence[LabelledObject]:
        """Returns what the monitor's selector is tested on: the object's pods or its Services."""
        return self.templates if monitor.kind.selects == "Pod" else self.services


def parse_ref(text: str, namespace: str | None = None) -> Ref:
    """Returns the object that KIND/NS/NAME names, or KIND/NAME in the given namespace.

    Given no namespace, the result has an empty one, and `resolved` then searches all namespaces.
    """
    parts = text.split("/")
    if len(parts) not in (2, 3) or not all(parts):
        fix = "Write it as in deploy/shop/checkout, or as in deploy/checkout."
        raise InputError(f'"{text}" is not KIND/NS/NAME. {fix}')
    if len(parts) == 2:
        return Ref(kinds.from_kubectl_spelling(parts[0]), namespace or "", parts[1])
    if namespace not in (None, parts[1]):
        raise InputError(f'"{text}" is in {parts[1]}, and -n says {namespace}. Give one of them.')
    return Ref(kinds.from_kubectl_spelling(parts[0]), parts[1], parts[2])


def resolved(asked: Ref, cluster: ClusterView) -> Ref:
    """Returns the object's ref as the input spells it. Raises InputError if it is not there.

    A custom resource counts as present if it owns a pod.
    """
    usable = (*kinds.ALL_MONITORS, *kinds.WORKLOADS, "Service", "Ingress", *kinds.EXTERNAL)
    known = {resource.ref for resource in cluster.inventory.of_kind(*usable)}
    known |= {pod.owner for pod in cluster.pods.values()}
    alike = sorted(ref for ref in known if ref.kind.lower() == asked.kind.lower())
    named = [ref for ref in alike if _is_asked_for(ref, asked)]
    namespaces = {ref.namespace for ref in named}
    if len(namespaces) > 1:
        raise InputError(f"{asked} is in several namespaces: {some(namespaces)}. Name one with -n.")
    if named:
        # Another scraper's converted copy of a monitor is explained through the original.
        original = scrapers.original_of(named[0], cluster.inventory)
        if original and original in known:
            return original
        return _runner_of(named[0], cluster.inventory)
    for custom in cluster.inventory.custom:
        if _is_asked_for(custom.ref, asked):
            problem = f"{asked} is a custom resource, and the input has none of its pods"
            raise InputError(f"{problem}. Add --cluster, and name one of its pods.")
    if not alike and asked.kind not in usable:
        raise InputError(
            f"{asked.kind} is no monitor, workload, Service, Ingress or pod. Name one of those."
        )
    near = [ref for ref in known if ref.name == asked.name] or alike
    fix = "Check -f, -s and --cluster."
    spellings = (str(ref if asked.namespace else ref._replace(namespace="")) for ref in near)
    if near and (hint := suggestion(str(asked), spellings)).startswith("Did"):
        fix = hint
    raise InputError(f"{asked} is not in the input. {fix}")


def _is_asked_for(ref: Ref, asked: Ref) -> bool:
    """Returns whether `asked` names the object, in any letter case of the kind."""
    is_same_kind = ref.kind.lower() == asked.kind.lower()
    return is_same_kind and ref.name == asked.name and asked.namespace in ("", ref.namespace)


def _runner_of(ref: Ref, inventory: Inventory) -> Ref:
    """Returns the Rollout that runs a scaled-down Deployment's template, or else the object."""
    workload = inventory.get(ref)
    rollouts = inventory.of_kind("Rollout", namespace=ref.namespace)
    referring = (rollout.ref for rollout in rollouts if workloads.template_source(rollout) == ref)
    return next(referring, ref) if workload and workloads.is_scaled_to_zero(workload) else ref


def explained_object(ref: Ref, cluster: ClusterView) -> ExplainedObject:
    """Returns the object with its pods and the Services that select them."""
    inventory, resource = cluster.inventory, cluster.inventory.get(ref)
    if ref.kind == "Service":
        pods = list(cluster.selected_by(cluster.services[ref]))
    else:
        pods = [pod for pod in cluster.pods_matching({}, ref.namespace) if _belongs(pod, ref)]
    templates = [
        LabelledObject(inventory.get(pod.owner) or pod.resource, pod.resource.labels)
        for pod in pods
    ]
    if resource and not pods and ref.kind != "Service":
        templates = [LabelledObject(resource, workloads.pod_labels(resource))]
    services = [
        LabelledObject(service, service.labels)
        for service in inventory.of_kind("Service", namespace=ref.namespace)
        if (service.ref == ref if ref.kind == "Service" else _selects_any(service, templates))
    ]
    subjects = {ref, *(pod.owner for pod in pods), *(service.resource.ref for service in services)}
    subjects.update(cluster.subject_behind(service.resource.ref) for service in services)
    return ExplainedObject(ref, pods, templates, services, frozenset(subjects))


def monitors_of(obj: ExplainedObject, cluster: ClusterView) -> Sequence[Resource]:
    """Returns the monitors that select the object or, if none does, the closest one."""
    every = list(map(monitors.of, cluster.inventory.of_kind(*kinds.SELECTING_MONITORS)))
    every += scrapers.monitors_in(cluster.inventory)
    if selecting := [monitor for monitor in every if _selects_through(monitor, obj, cluster)]:
        return selecting
    misses = []
    for monitor in every:
        if not subject_of(monitor) and (distances := _near_miss(monitor, obj)):
            misses.append((not monitor.looks_in(obj.ref.namespace), distances[0], monitor.ref))
    return [cluster.inventory.objects[min(misses)[-1]]] if misses else []


def _selects_through(monitor: Monitor, obj: ExplainedObject, cluster: ClusterView) -> bool:
    """Returns whether the monitor selects the object or, if shared, has a member for it."""
    if sharing.is_shared(monitor):
        return any(is_for(service, obj) for service in sharing.members(monitor, cluster.inventory))
    return selects(monitor, obj)


def is_for(generated: Resource, obj: ExplainedObject) -> bool:
    """Returns whether a monitor or Service was generated to scrape the object."""
    marks = map(ownership.subject_mark, obj.subjects)
    is_own = Ref("Service", *generated.ref[1:]) == obj.ref
    return generated.ref.namespace == obj.ref.namespace and (
        is_own or subject_of(generated) in marks
    )


def selects(monitor: Monitor, obj: ExplainedObject) -> bool:
    """Returns whether the monitor selects the object's pods or Services, or was made for it."""
    if not monitor.looks_in(obj.ref.namespace):
        return False
    selector = monitor.selector
    if subject_of(monitor):
        return is_for(monitor, obj)
    return any(selectors.matches(selector, item.labels) for item in obj.selectable_by(monitor))


def narrowed(pool: Pool, obj: ExplainedObject, monitor: Monitor) -> Pool:
    """Returns the part of the pool that belongs to the object."""
    pods = {pod.ref for pod in obj.pods}
    services = {service.resource.ref for service in obj.services}
    # A Service is scraped too if a monitor reaches its pods by another way.
    is_direct = obj.ref.kind == "Service" and obj.ref in {source.ref for source in pool.sources}
    stand_ins = {pod.owner for pod in obj.pods if pod.is_stand_in}
    if is_direct:
        targets = [target for target in pool.targets if target.service == obj.ref]
    else:
        targets = [
            target
            for target in pool.targets
            if target.pod in pods or (target.url is None and target.object in stand_ins)
        ]
    if is_direct or monitor.kind.selects == "Pod":
        sources = [
            source for source in pool.sources if source.ref in pods or source.ref in services
        ]
    else:
        sources = [
            source for source in pool.sources if source.ref in services or subject_of(monitor)
        ]
    part = replace(pool, targets=tuple(targets), sources=tuple(sources))
    if targets or not pool.targets:
        return part
    traces = [pool.trace(address) for address in discovered(part, obj)]
    furthest = max(traces, key=lambda trace: len(trace.effects), default=None)
    is_dropped = furthest is not None and furthest.effects[-1].dropped
    rule = furthest.effects[-1].rule if furthest and is_dropped else None
    return replace(part, emptied_by=rule, invalid=furthest.invalid if furthest else None)


def discovered(pool: Pool, obj: ExplainedObject | None) -> list[DiscoveredTarget]:
    """Returns the pool's discovered addresses before relabelling, or only those of `obj`."""
    if obj is None:
        addresses = [address for source in pool.sources for address in pool.discovered(source.ref)]
        return addresses or list(pool.discovered())
    pods = {pod.ref for pod in obj.pods}
    sources = [source.ref for source in pool.sources] or sorted({*pods, *obj.subjects})
    addresses = [address for source in sources for address in pool.discovered(source)]
    return [address for address in addresses if address.pod is None or address.pod.ref in pods]


def _near_miss(monitor: Monitor, obj: ExplainedObject) -> tuple[closest_match.Distance, ...]:
    """Returns the selector's distances from the object's Services and pods, closest first.

    The result is empty unless the monitor seems meant for the object, by name or by labels.
    """
    selector, name = monitor.selector, monitor.ref.name
    wanted, items = selectors.equalities(selector), [*obj.services, *obj.templates]
    if monitor.looks_in(obj.ref.namespace):
        is_namesake = name in {subject.name for subject in obj.subjects}
        is_close = any(
            len(selectors.unmet(selector, item.labels)) <= 1
            and (is_namesake or _resembles(wanted, item))
            for item in items
        )
        is_near = is_namesake or is_close
    else:
        is_near = bool(wanted) and any(selectors.matches(selector, item.labels) for item in items)
    if not is_near:
        return ()
    return tuple(sorted(closest_match.distance(selector, item, name) for item in items))


def _resembles(wanted: dict[str, str], item: LabelledObject) -> bool:
    """Returns whether each wanted value is like the item's name or one of its label values.

    Values are alike if one contains the other, as `checkout-svc` does `checkout`.
    """
    values = [item.resource.ref.name, *filter(None, item.labels.values())]
    return bool(wanted) and all(
        any(value in other or other in value for other in values) for value in wanted.values()
    )


def _belongs(pod: Pod, ref: Ref) -> bool:
    """Returns whether `ref` is the pod itself, its controller or its topmost owner."""
    controller = workloads.controller(pod.resource)
    return ref in (pod.ref, pod.owner, controller and controller.ref)


def _selects_any(service: Resource, templates: Sequence[LabelledObject]) -> bool:
    wanted = service.spec.get("selector")
    return bool(wanted) and any(
        selectors.matches({"matchLabels": wanted}, template.labels) for template in templates
    )
