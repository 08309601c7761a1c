"""Why an endpoint has no targets.

The possible causes are tried in order, so that only the first is reported and none of its
consequences.
"""

from collections.abc import Iterator
from itertools import chain, islice

from scrapeplan.checks.faults import Fault, Route, subject_of, where_to_edit
from scrapeplan.checks.input import refused
from scrapeplan.checks.interface import CheckContext, checker
from scrapeplan.checks.monitor import invalid_target, no_ingress, no_match, ports
from scrapeplan.checks.monitor.no_match import Selectables
from scrapeplan.checks.relabeling.relabelings import describe_relabeling
from scrapeplan.findings.records import Check
from scrapeplan.findings.wording import some
from scrapeplan.inventory import ownership
from scrapeplan.inventory.resources import dig
from scrapeplan.targets import gaps
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.prometheus.pools import Pool
from scrapeplan.targets.prometheus.relabel import RelabelRule

DROPPED = Check("monitor/all-dropped", "error")

# How many discovered targets are tried for an example of what a relabeling drops.
_MOST_TRACED = 200


def gaps_of_route(route: Route) -> list[str]:
    """Returns the gaps of this endpoint: what the input does not tell about it."""
    of_pool = gaps.of_pool(route.pool, route.monitor.selector)
    return sorted({*of_pool, *gaps.of_monitor(route.monitor, route.server)})


@checker(Route, stage="service")
def endpoint_without_targets(route: Route, context: CheckContext) -> Iterator[Fault]:
    """Yields the first cause that leaves the endpoint without targets, if it has none."""
    if route.pool.targets:
        return
    if fault := _first_cause(route, context.index(Selectables, context.cluster)):
        yield fault


def _first_cause(route: Route, selectables: Selectables) -> Fault | None:
    """Returns why the endpoint has no targets, or None if it may have some that we cannot see."""
    monitor, pool, rule = route.monitor, route.pool, route.pool.emptied_by
    if refusal := refused.refused_dependency(route):
        return refusal
    if collision := no_match.colliding_label_keys(route, selectables):
        return collision
    if gaps_of_route(route):
        # A wrong port name is still certain, unless a Service that we cannot see may have it.
        may_have_more = gaps.of_generated_services(pool, monitor.selector) or any(
            gaps.of_operated_pods(pool, monitor.selector)
        )
        if _has_service_in_every_namespace(pool) and not may_have_more:
            return ports.missing_service_port(route)
        return None
    if pool.invalid:
        return invalid_target.all_targets_invalid(route)
    if unmatched := no_ingress.no_matching_ingress(route):
        return unmatched
    is_relabelled = rule is not None and rule.step in ("relabeling", "scrape-class")
    if monitor.kind.selects:
        if not pool.sources and (subject_of(monitor) or not is_relabelled):
            if monitor.kind.selects == "Pod":
                return no_match.no_matching_pod(route, selectables)
            return no_match.no_matching_service(route, selectables)
        if pool.sources and (fault := _cause_before_relabelling(route, selectables)):
            return fault
        if not is_relabelled:
            return ports.missing_pod_port(route)
    return _dropped_by(route, rule) if rule else None


def is_running(pod: Pod) -> bool:
    """Returns whether the pod has an IP, and has neither ended nor begun to terminate."""
    phase = dig(pod.resource.body, "status").get("phase")
    is_over = phase in ("Succeeded", "Failed") or "deletionTimestamp" in pod.resource.metadata
    return bool(pod.ip) and not is_over


def _cause_before_relabelling(route: Route, selectables: Selectables) -> Fault | None:
    """Returns why the selected Services or pods offer nothing to scrape, if that is so."""
    pool, subject = route.pool, subject_of(route.monitor)
    has_endpoints = [
        service for service in pool.services if service.spec.get("type") != "ExternalName"
    ]
    if has_endpoints and (fault := ports.missing_service_port(route)):
        return fault
    pods = pool.pods
    # A canary or a Job may share a workload's labels. Its monitor drops their pods on purpose.
    is_for_workload = subject and not subject.startswith("service/")
    running = {ownership.subject_mark(pod.owner) for pod in pods if is_running(pod)}
    if pods and is_for_workload and subject not in running:
        return no_match.not_running(subject)
    if pods:
        return None if running else no_match.not_running(some(pod.owner for pod in pods))
    if pool.emptied_by:
        return None  # There were endpoints, though not pods.
    faults = [
        no_match.service_without_endpoints(route, service, selectables) for service in pool.services
    ]
    # One Service that merely waits for its pods shows that the monitor is sound.
    return min(faults, key=lambda fault: fault.check is not None, default=None)


def _dropped_by(route: Route, rule: RelabelRule) -> Fault:
    """Returns the fault of a relabeling that drops the last target, with a value that it saw."""
    pool = route.pool
    discovered = chain.from_iterable(pool.discovered(source.ref) for source in pool.sources)
    tried = islice(discovered if pool.sources else pool.discovered(), _MOST_TRACED)
    last_effects = (pool.trace(target).effects[-1] for target in tried)
    value = next(
        (effect.value for effect in last_effects if effect.dropped and effect.rule == rule), None
    )
    seen = "" if value is None else f' sees "{value}" and'
    rule_text = describe_relabeling(rule)
    message = f"relabelling leaves no target: the rule `{rule_text}`{seen} drops the last one"
    if rule.step == "scrape-class":
        fix = "Correct that rule in the Prometheus's scrapeClasses, or use another class."
        return Fault("relabel", DROPPED, message, fix, route.locate())
    also = ", or in the stack setting `endpointDefaults`" if subject_of(route.monitor) else ""
    place = where_to_edit(route.monitor)
    fix = f"Correct that rule in {place}{also}. A regex must match the whole value."
    location = route.locate("relabelings", rule.position or 0)
    return Fault("relabel", DROPPED, message, fix, location)


def _has_service_in_every_namespace(pool: Pool) -> bool:
    """Returns whether the pool names its namespaces, and has found a Service in each one."""
    wanted = no_match.namespaces_of(pool)
    return wanted is not None and {*wanted} <= {service.ref.namespace for service in pool.services}
