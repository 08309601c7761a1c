"""Why an endpoint has no targets: the first cause, and none of its consequences."""

from itertools import chain, islice

from scrapeplan.checks.faults import Fault, Route, editable, subject_of
from scrapeplan.checks.input import refused
from scrapeplan.checks.monitor import missing_label, no_ingress, no_match, ports
from scrapeplan.checks.monitor.no_match import Selectables
from scrapeplan.checks.relabeling.relabelings import spelled
from scrapeplan.findings.records import Check
from scrapeplan.findings.wording import some
from scrapeplan.inventory import ownership
from scrapeplan.inventory.monitors import Monitor
from scrapeplan.inventory.resources import dig
from scrapeplan.targets import gaps
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.prometheus.pools import Pool
from scrapeplan.targets.prometheus.relabel import Rule

DROPPED = Check("monitor/all-dropped", "error")

# How many discovered targets are tried for an example of what a rule drops.
_MOST_TRACED = 200


def without_endpoints(monitor: Monitor) -> Fault | None:
    field = monitor.kind.endpoints_field
    if field is None or monitor.endpoints:
        return None
    message, fix = f"the monitor has no {field}", f"List a port under spec.{field}."
    return Fault("port", ports.NO_PORT, message, fix, monitor.locate("spec", field))


def unknowns(route: Route) -> list[str]:
    """Returns the gaps of this endpoint: what the input does not tell about it."""
    found = gaps.of_pool(route.pool, route.monitor.selector)
    return sorted({*found, *gaps.of_monitor(route.monitor, route.server)})


def cause(route: Route, selectables: Selectables) -> Fault | None:
    """Returns why the endpoint has no targets. None if it has some, or may have unseen ones."""
    pool, rule = route.pool, route.pool.emptied_by
    if pool.targets:
        return None
    if refusal := refused.cause(route):
        return refusal
    if collision := no_match.shared_meta_label(route, selectables):
        return collision
    if unknowns(route):
        is_sure = _has_seen_every_namespace(pool) and not gaps.made_beside(
            pool, route.monitor.selector
        )
        return ports.unknown_to_services(route) if is_sure else None
    if pool.invalid:
        message = f"Prometheus can scrape no target: {pool.invalid}"
        fix = f"Correct the addresses or the relabelings in {editable(route.monitor)}."
        location = route.locate("relabelings")
        return Fault("relabel", missing_label.INVALID_TARGET, message, fix, location)
    if unmatched := no_ingress.cause(route):
        return unmatched
    is_relabelled = rule is not None and rule.step in ("relabeling", "scrape-class")
    if route.monitor.kind.selects:
        if not pool.sources and (subject_of(route.monitor) or not is_relabelled):
            is_for_pods = route.monitor.kind.selects == "Pod"
            return (no_match.no_matching_pod if is_for_pods else no_match.no_service)(
                route, selectables
            )
        if pool.sources and (fault := _before_relabelling(route, selectables)):
            return fault
        if not is_relabelled:
            return ports.unknown_to_pods(route)
    return _dropped(route, rule) if rule else None


def is_running(pod: Pod) -> bool:
    phase = dig(pod.resource.body, "status").get("phase")
    is_over = phase in ("Succeeded", "Failed") or "deletionTimestamp" in pod.resource.metadata
    return bool(pod.ip) and not is_over


def _before_relabelling(route: Route, selectables: Selectables) -> Fault | None:
    pool, subject = route.pool, subject_of(route.monitor)
    has_endpoints = [each for each in pool.services if each.spec.get("type") != "ExternalName"]
    if has_endpoints and (fault := ports.unknown_to_services(route)):
        return fault
    pods = pool.pods
    # A canary or a Job may share a workload's labels. Its monitor drops their pods on purpose.
    is_for_workload = subject and not subject.startswith("service/")
    running = {ownership.subject_mark(pod.owner) for pod in pods if is_running(pod)}
    if pods and is_for_workload and subject not in running:
        return no_match.idle(subject)
    if pods:
        return None if running else no_match.idle(some(p.owner for p in pods))
    if pool.emptied_by:
        return None  # There were endpoints, though not pods.
    faults = [no_match.nothing_behind(route, service, selectables) for service in pool.services]
    # One Service that merely waits for its pods shows that the monitor is sound.
    return min(faults, key=lambda each: each.check is not None, default=None)


def _dropped(route: Route, rule: Rule) -> Fault:
    pool = route.pool
    discovered = chain.from_iterable(pool.discovered(each.ref) for each in pool.sources)
    tried = islice(discovered if pool.sources else pool.discovered(), _MOST_TRACED)
    last_effects = (pool.trace(each).effects[-1] for each in tried)
    value = next((e.value for e in last_effects if e.dropped and e.rule == rule), None)
    seen = "" if value is None else f' sees "{value}" and'
    message = f"relabelling leaves no target: the rule `{spelled(rule)}`{seen} drops the last one"
    if rule.step == "scrape-class":
        fix = "Correct that rule in the Prometheus's scrapeClasses, or use another class."
        return Fault("relabel", DROPPED, message, fix, route.locate())
    also = ", or in the stack setting `endpointDefaults`" if subject_of(route.monitor) else ""
    fix = (
        f"Correct that rule in {editable(route.monitor)}{also}. A regex must match the whole value."
    )
    location = route.locate("relabelings", rule.position or 0)
    return Fault("relabel", DROPPED, message, fix, location)


def _has_seen_every_namespace(pool: Pool) -> bool:
    wanted = no_match.namespaces_of(pool)
    return wanted is not None and {*wanted} <= {each.ref.namespace for each in pool.services}
