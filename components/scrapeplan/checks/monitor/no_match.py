"""Selectors that reach nothing: a monitor's, or that of the Service that it has found."""

from collections.abc import Sequence
from functools import cached_property

from scrapeplan.checks import closest_match
from scrapeplan.checks.closest_match import CandidateIndex, LabelledObject
from scrapeplan.checks.faults import Fault, Route, subject_of, where_to_edit
from scrapeplan.findings.records import Check
from scrapeplan.findings.wording import some
from scrapeplan.intents.rules import sanitised
from scrapeplan.inventory.kubernetes import selectors, workloads
from scrapeplan.inventory.resources import Json, Location, Resource
from scrapeplan.targets.kubernetes.cluster import ClusterView
from scrapeplan.targets.prometheus.jobs import KubernetesDiscovery
from scrapeplan.targets.prometheus.pools import Pool

NO_PODS = Check("monitor/no-pods", "error")
NO_SERVICE = Check("monitor/no-service", "error")
# The checks which say that a selector matches nothing.
IDS = (NO_SERVICE.id, NO_PODS.id)


class Selectables:
    """The Services and pod templates that a selector could have been meant for.

    Each index is built on first use, so a healthy inventory is never indexed.
    """

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster, self._inventory = cluster, cluster.inventory

    @cached_property
    def services(self) -> CandidateIndex:
        """The Services that somebody wrote, by their own labels."""
        written = (
            service for service in self._inventory.of_kind("Service") if not subject_of(service)
        )
        return CandidateIndex(LabelledObject(service, service.labels) for service in written)

    @cached_property
    def templates(self) -> CandidateIndex:
        """The workloads, by the labels of their pod templates."""
        written = workloads.with_own_templates(self._inventory)
        return CandidateIndex(
            LabelledObject(workload, workloads.pod_labels(workload))
            for workload in (*written, *self._cluster.operated_workloads(None))
        )


def namespaces_of(pool: Pool) -> Sequence[str] | None:
    """Returns the namespaces that the pool's discovery looks in, or None for all."""
    namespaces = (
        config.namespaces
        for config in pool.job.discoveries
        if isinstance(config, KubernetesDiscovery)
    )
    return next(namespaces, None)


def not_running(names: str) -> Fault:
    """Returns a fault with no finding, for workloads that are selected and have no running pod."""
    message = f"{names} is not running, so there is nothing to scrape for now"
    return Fault("pods", None, message, "Start it, or find out why it does not run.")


def how_to_look_in(namespace: str, route: Route) -> str:
    """Returns a fix that makes the route's monitor look in this namespace."""
    if route.server and route.server.ignores_namespace_selectors:
        return f"Move the monitor to {namespace}: {route.server.ref} has ignoreNamespaceSelectors."
    if route.monitor.ref.kind == "PodMonitoring":
        return f"Move the monitor to {namespace}, or make it a ClusterPodMonitoring."
    return f"Add {namespace} to spec.namespaceSelector.matchNames, or move the monitor."


def colliding_label_keys(route: Route, selectables: Selectables) -> Fault | None:
    """Returns the fault of a selector that matches nothing because two keys are one meta label.

    The operator turns a selector into relabelings, which see `a.b` and `a/b` alike as `a_b`.
    """
    monitor, selector = route.monitor, route.monitor.selector
    if route.pool.sources or monitor.uses_role_selector or not monitor.kind.selects:
        return None
    is_for_pods = monitor.kind.selects == "Pod"
    index = selectables.templates if is_for_pods else selectables.services
    matching = index.matching(selector, namespaces_of(route.pool))
    labels = matching[0].labels if matching else selectors.equalities(selector)
    for requirement in selectors.requirements(selector):
        key = requirement["key"]
        rivals = [
            other
            for other in sorted(labels)
            if sanitised(other) == sanitised(key) and labels[other] != labels.get(key)
        ]
        if rivals and requirement["operator"] != "Exists":
            message = (
                f"no {'pod' if is_for_pods else 'Service'} matches the monitor: Prometheus cannot "
                f"tell the label {key} from {rivals[0]}, since it reads both as {sanitised(key)}"
            )
            fix = "Select by another label, or set spec.selectorMechanism to RoleSelector."
            location = monitor.locate("spec", "selector")
            if is_for_pods:
                return Fault("pods", NO_PODS, message, fix, location)
            return Fault("service", NO_SERVICE, message, fix, location)
    return None


def no_matching_service(route: Route, selectables: Selectables) -> Fault:
    """Returns the fault of a monitor whose selector matches no Service."""
    monitor, namespaces = route.monitor, namespaces_of(route.pool)
    selector, location = monitor.selector, monitor.locate("spec", "selector")
    closest = selectables.services.closest(selector, namespaces, monitor.ref.name)
    has_requirements = selectors.requirements(selector)
    fitting = selectables.templates.matching(selector, namespaces) if has_requirements else []
    # Staging and production share their labels, so a near miss in the monitor's own namespaces
    # explains more than a match in another.
    is_near = fitting or _has_same_name(closest, monitor)
    elsewhere = None if is_near else selectables.services.example(selector, monitor.ref.namespace)
    if subject := subject_of(monitor):
        why = f"it was generated for {subject}, and its Service is gone or has lost a label"
        fix = f"Run `pulumi up`, or remove {where_to_edit(monitor)}."
    elif closest and selectors.matches(selector, closest.labels):
        name = _qualified_name(closest)
        why = f"{name} has the labels that it wants, but discovery does not offer it"
        fix = f"Run `scrapeplan explain {closest.resource.ref}` to see where it is left out."
    elif elsewhere:
        why, fix = _in_other_namespace(elsewhere, route)
        location = monitor.locate("spec", "namespaceSelector")
    elif fitting:
        workload = fitting[0]
        why = (
            f"the selector ({closest_match.describe_selector(selector)}) "
            f"fits the pods of {workload.resource.ref}"
        )
        if closest and _selects(closest.resource, workload):
            wants, has = closest_match.wanted_and_actual(selector, closest.labels)
            why += f", but it is matched against Services, and {_qualified_name(closest)} has {has}"
            fix = f"Make the Service's own metadata.labels satisfy {wants}, or use a PodMonitor."
        else:
            why += ", but it is matched against Services"
            fix = "Give those pods a Service with these labels, or use a PodMonitor."
    elif closest:
        wants, has = closest_match.wanted_and_actual(selector, closest.labels)
        why = f"the selector wants {wants}; the closest, {_qualified_name(closest)}, has {has}"
        fix = f"Correct spec.selector, or the labels of the Service {_qualified_name(closest)}."
    else:
        why = f"there is no Service in {_namespaces_text(namespaces)}"
        fix = "Create one, or name the right namespace in spec.namespaceSelector."
    message = f"no Service matches the monitor: {why}"
    return Fault("service", NO_SERVICE, message, fix, location)


def no_matching_pod(route: Route, selectables: Selectables) -> Fault:
    """Returns the fault of a monitor whose selector matches no pod."""
    monitor, namespaces = route.monitor, namespaces_of(route.pool)
    selector, location = monitor.selector, monitor.locate("spec", "selector")
    if fitting := selectables.templates.matching(selector, namespaces):
        return not_running(some(workload.resource.ref for workload in fitting))
    is_near = _has_same_name(
        selectables.templates.closest(selector, namespaces, monitor.ref.name), monitor
    )
    elsewhere = None if is_near else selectables.templates.example(selector, monitor.ref.namespace)
    if subject := subject_of(monitor):
        why, fix = f"it was generated for {subject}, which is gone", "Run `pulumi up` to remove it."
    elif elsewhere:
        why, fix = _in_other_namespace(elsewhere, route)
        location = monitor.locate("spec", "namespaceSelector")
    else:
        why = _why_no_pods(selector, namespaces, monitor.ref.name, selectables)
        fix = "Correct spec.selector, or the labels of the pod template."
    return Fault("pods", NO_PODS, f"no pod matches the monitor: {why}", fix, location)


def service_without_endpoints(route: Route, service: Resource, selectables: Selectables) -> Fault:
    """Returns the fault of a Service that the monitor has found, and that has no endpoints."""
    name, selector = service.ref.qualified, {"matchLabels": service.spec.get("selector", {})}
    if service.spec.get("type") == "ExternalName":
        message = f"the Service {name} is of type ExternalName, which has no endpoints to scrape"
        fix = f"Scrape {service.spec.get('externalName', 'its host')} with a ScrapeConfig instead."
        location = route.monitor.locate("spec", "selector")
        return Fault("service", NO_SERVICE, message, fix, location)
    location = service.locate("spec", "selector")
    location = route.monitor.locate() if location == Location() else location
    if not selector["matchLabels"]:
        message = f"the Service {name} has no selector, and discovery finds no endpoints for it"
        fix = "Give it a selector, or endpoints of the kind that serviceDiscoveryRole names."
        return Fault("pods", NO_PODS, message, fix, location)
    if fitting := selectables.templates.matching(selector, [service.ref.namespace]):
        return not_running(some(workload.resource.ref for workload in fitting))
    why = _why_no_pods(selector, [service.ref.namespace], service.ref.name, selectables)
    fix = "Correct the Service's spec.selector, or the labels of the pod template."
    if subject := subject_of(service):
        fix = f"Run `pulumi up`, so that the Service follows {subject}, or goes with it."
    return Fault("pods", NO_PODS, f"the Service {name} selects no pods: {why}", fix, location)


def _why_no_pods(
    selector: Json, namespaces: Sequence[str] | None, name: str, selectables: Selectables
) -> str:
    """Returns why the selector matches no pod template, naming the closest workload."""
    closest = selectables.templates.closest(selector, namespaces, name)
    if closest is None:
        return f"there is no workload in {_namespaces_text(namespaces)}"
    wants, has = closest_match.wanted_and_actual(selector, closest.labels)
    return f"the selector wants {wants}; the closest, {closest.resource.ref}, has {has}"


def _has_same_name(closest: LabelledObject | None, monitor: Resource) -> bool:
    return closest is not None and closest.resource.ref.name == monitor.ref.name


def _in_other_namespace(match: LabelledObject, route: Route) -> tuple[str, str]:
    """Returns the reason and the fix for a match in a namespace that the monitor ignores."""
    ref = match.resource.ref
    watched = _namespaces_text(namespaces_of(route.pool))
    why = f"it looks in {watched}, and {ref} is in {ref.namespace}"
    return why, how_to_look_in(ref.namespace, route)


def _selects(service: Resource, workload: LabelledObject) -> bool:
    """Returns whether the Service's selector matches the workload's pods."""
    wanted = service.spec.get("selector")
    return bool(wanted) and selectors.matches({"matchLabels": wanted}, workload.labels)


def _qualified_name(item: LabelledObject) -> str:
    return item.resource.ref.qualified


def _namespaces_text(namespaces: Sequence[str] | None) -> str:
    return "any namespace" if namespaces is None else some(namespaces)
