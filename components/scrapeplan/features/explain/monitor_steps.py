"""The steps of one monitor, judged by the same checks that `check` runs."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import get_args

from scrapeplan.checks import closest_match, faults, members
from scrapeplan.checks.examiner import Examiner
from scrapeplan.checks.faults import Fault, Route, Stage, subject_of
from scrapeplan.checks.monitor import no_match, no_targets, ports
from scrapeplan.checks.skipped import NO_SERVER, NotChecked
from scrapeplan.features.explain import lookup
from scrapeplan.features.explain.lookup import ExplainedObject
from scrapeplan.features.explain.records import ExplainedRoute, ExplainedStep
from scrapeplan.findings.wording import counted, some
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.operator.monitors import Monitor
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.resources import Ref
from scrapeplan.inventory.scrapers import OtherServer, google, victoriametrics
from scrapeplan.targets.engine import MonitorOutcome
from scrapeplan.targets.prometheus.scraping import Trace

_ORDER: tuple[Stage, ...] = get_args(Stage)
_STAGE_OF_OMISSION: dict[str, Stage] = {"RBAC": "access", "NetworkPolicy": "network"}
# The steps of discovery, by the kind that the monitor selects.
_DISCOVERY: dict[str | None, tuple[Stage, ...]] = {
    "Service": ("access", "service", "pods", "port"),
    "Pod": ("access", "pods", "port"),
}


def routes_of(
    outcomes: Sequence[MonitorOutcome],
    obj: ExplainedObject | None,
    services: Collection[Ref],
    examiner: Examiner,
    with_trace: bool,
) -> Iterator[ExplainedRoute]:
    """Yields the routes of one monitor, whose `outcomes` are one for each server.

    Servers that do not select the monitor are left out, but one is kept if none selects it. Of a
    shared monitor, only the members with these `services` are shown.
    """
    chosen = [outcome for outcome in outcomes if outcome.status != "not-selected"] or outcomes[:1]
    if services:
        parts = (
            part
            for outcome in chosen
            for part in members.split_by_member(outcome, examiner.inventory)
        )
        chosen = [part for part in parts if members.reported_object(part.monitor) in services]
    for outcome in chosen:
        if (fault := examiner.of_monitor(outcome)) or not outcome.pools:
            yield _without_pools(outcome, fault)
        for route in faults.routes(outcome):
            explained, seen = _of_route(route, obj, examiner)
            yield replace(explained, trace=_furthest_trace(seen, obj)) if with_trace else explained


def _without_pools(outcome: MonitorOutcome, fault: Fault | None) -> ExplainedRoute:
    """Returns the route of a monitor that gives no scrape pool, such as a rejected one."""
    monitor = outcome.monitor
    server = outcome.server if outcome.status != "not-selected" else None
    # The operator judges only the monitors that a server selects.
    passed: dict[Stage, str] = {"monitor": f"{monitor.ref.qualified} is in the input"}
    if fault and fault.stage != "selected":
        passed["selected"] = _selection_text(monitor, server)
    steps: tuple[ExplainedStep, ...]
    if fault:
        steps = _steps(_stages(monitor), passed, {}, [fault])
    else:
        steps = (
            ExplainedStep("monitor", "ok", passed["monitor"]),
            ExplainedStep("targets", "unknown", "; ".join(outcome.gaps)),
        )
    failures = (fault,) if fault else ()
    return ExplainedRoute(monitor.ref, server.ref if server else None, None, steps, failures)


def _of_route(
    route: Route, obj: ExplainedObject | None, examiner: Examiner
) -> tuple[ExplainedRoute, Route]:
    """Explains a route. It also returns the route as explained, which may be narrowed to `obj`."""
    monitor, whole = route.monitor, route
    if obj:
        route = replace(route, pool=lookup.narrowed(route.pool, obj, monitor))
    # If the monitor reaches nothing at all, show that cause, whichever object is asked about.
    may_reach = whole.pool.targets or (
        obj and not _watches_namespace(whole, obj) and no_targets.gaps_of_route(whole)
    )
    is_missed = obj and may_reach and not route.pool.sources
    route = route if route.pool.sources or route.pool.targets or is_missed else whole
    obstacles = examiner.of_route(route)
    failures = [obstacle for obstacle in obstacles if isinstance(obstacle, Fault)]
    if obj and is_missed:
        failures = [_why_missed(route, obj)]
    elif obj and route.pool.targets:
        # targetLimit counts the whole pool, and not only this object's targets.
        limits = (
            fault
            for fault in examiner.of_route(whole)
            if isinstance(fault, Fault) and fault.stage == "limit"
        )
        failures = [*(fault for fault in failures if fault.stage != "limit"), *limits]
    elif obj and obj.pods and not any(map(no_targets.is_running, obj.pods)):
        failures = [fault for fault in failures if fault.stage == "access"]
        failures.append(no_match.not_running(str(obj.ref)))
    failures.sort(key=lambda fault: _ORDER.index(fault.stage))
    doubts: dict[Stage, str] = {
        _STAGE_OF_OMISSION[obstacle.name]: f"not checked: {obstacle.reason}"
        for obstacle in obstacles
        if isinstance(obstacle, NotChecked) and obstacle.name in _STAGE_OF_OMISSION
    }
    if route.server is None or route.server is victoriametrics.ASSUMED:
        doubts["selected"] = _selection_text(monitor, route.server)
    stages = _stages(monitor, has_limit="targetLimit" in route.pool.job.limits)
    unknowns = [] if failures else no_targets.gaps_of_route(route)
    if unknowns and not route.pool.targets:
        known: set[Stage] = {"monitor", "selected", "access"}
        stages = [
            stage
            for stage in stages
            if stage in known or (stage == "service" and route.pool.services)
        ]
    steps = _steps(stages, _success_texts(route, obj), doubts, failures)
    if unknowns:
        steps += (ExplainedStep("targets", "unknown", "; ".join(unknowns)),)
    targets, server = () if failures else route.pool.targets, route.pool.server
    return ExplainedRoute(
        monitor.ref, server, route.pool.job.name, steps, tuple(failures), targets
    ), route


def _stages(monitor: Monitor, has_limit: bool = False) -> list[Stage]:
    """Returns the stages that apply to this kind of monitor, in order."""
    discovery = _DISCOVERY.get(monitor.kind.selects, ())
    wanted = {"monitor", "selected", *discovery, "relabel"}
    if monitor.probes_ingresses:
        wanted |= {"access", "ingress"}
    if discovery:
        wanted.add("network")
    return [stage for stage in _ORDER if stage in wanted or (stage == "limit" and has_limit)]


def _steps(
    stages: Sequence[Stage],
    passed: dict[Stage, str],
    doubts: dict[Stage, str],
    failures: Sequence[Fault],
) -> tuple[ExplainedStep, ...]:
    """Returns a step for each stage. Those after the first failure count as not reached.

    `passed` and `doubts` hold the text for a stage that passes, or that could not be checked.
    """
    failed = {fault.stage: _detail(fault) for fault in failures}
    end = min(map(_ORDER.index, failed), default=len(_ORDER))
    steps = []
    for stage in sorted({*stages, *failed}, key=_ORDER.index):
        if stage in failed:
            steps.append(ExplainedStep(stage, "failed", failed[stage]))
        elif _ORDER.index(stage) > end or stage not in passed:
            steps.append(ExplainedStep(stage, "not-reached", "not reached"))
        elif stage in doubts:
            steps.append(ExplainedStep(stage, "unknown", doubts[stage]))
        else:
            steps.append(ExplainedStep(stage, "ok", passed[stage]))
    return tuple(steps)


def _detail(fault: Fault) -> str:
    """Returns the fault's message, without its opening where the step's name implies that."""
    is_implied = fault.stage in ("selected", "ingress", "service")
    return (is_implied and fault.message.partition(": ")[2]) or fault.message


def _success_texts(route: Route, obj: ExplainedObject | None) -> dict[Stage, str]:
    """Returns, for each step, the text to show if it passes."""
    monitor, pool, subject = route.monitor, route.pool, subject_of(route.monitor)
    whence = f", generated for {subject}," if subject else ""
    name = monitor.ref if monitor.ref.kind in kinds.OTHER_MONITORS else monitor.ref.qualified
    namespaces = no_match.namespaces_of(pool)
    behind = obj.pods if obj else pool.pods
    running = list(filter(no_targets.is_running, behind)) or behind
    pods = f"{counted(len(running), 'pod')} of {some(pod.owner for pod in running)}"
    if all(pod.is_stand_in for pod in running):
        pods = f"the pods of {some(pod.owner for pod in running)}, going by the manifests"
    is_external = ownership.external_subject(monitor)
    written = f"the addresses of {subject}" if is_external else "written by hand"
    numbers = some(target.port for target in pool.targets)
    field, value = ports.port_field(route) or ("", "")
    port = f"{field}: {value}" if field else "the endpoint names no port"
    if not field and monitor.ref.kind in google.MONITORS:
        port = "a port by its number"
    access = f"RBAC lets it read {some(namespaces) if namespaces else 'every namespace'}"
    if isinstance(route.server, OtherServer) and route.server.has_own_rights:
        access = "its own operator grants it"
    ingresses = ""
    if monitor.probes_ingresses:
        ingresses = some(address.object.qualified for address in pool.discovered())
    return {
        "monitor": f"{name}{whence} is accepted by the operator",
        "selected": _selection_text(monitor, route.server),
        "access": access,
        "ingress": ingresses,
        "service": some(service.ref.qualified for service in pool.services),
        "pods": pods if running else f"none; the endpoints are {written}",
        "port": f"{port}, which comes to {numbers}" if numbers else port,
        "relabel": f"keeps {counted(len(pool.targets), 'target')}",
        "limit": f"within the targetLimit of {pool.job.limits.get('targetLimit')}",
        "network": "no NetworkPolicy is in the way",
    }


def _selection_text(monitor: Monitor, server: Server | None) -> str:
    """Returns the text that says which server selects the monitor, or that one is assumed."""
    if server is None:
        return f"assumed: {NO_SERVER}"
    if server is victoriametrics.ASSUMED:
        return "assumed: the input has no VMAgent"
    wants = closest_match.describe_selector(server.selectors.get(monitor.ref.kind, {}))
    who = server.ref if isinstance(server, OtherServer) else server.ref.qualified
    return f"by {who} (which selects {wants})"


def _watches_namespace(route: Route, obj: ExplainedObject) -> bool:
    """Returns whether the route discovers targets in the object's namespace."""
    namespaces = no_match.namespaces_of(route.pool)
    return namespaces is None or obj.ref.namespace in namespaces


def _why_missed(route: Route, obj: ExplainedObject) -> Fault:
    """Returns the fault of a monitor that finds other targets, but not this object."""
    monitor, items = route.monitor, obj.selectable_by(route.monitor)
    is_for_pods, selector = monitor.kind.selects == "Pod", monitor.selector
    closest = min(items, key=lambda item: closest_match.distance(selector, item, ""), default=None)
    location, namespace = monitor.locate("spec", "selector"), obj.ref.namespace
    if not _watches_namespace(route, obj):
        why = f"it does not look in the namespace {namespace}"
        fix = no_match.how_to_look_in(namespace, route)
        location = monitor.locate("spec", "namespaceSelector")
    elif closest is None:
        why, fix = "no Service selects its pods", "Give it a Service that the monitor selects."
    elif (difference := closest_match.wanted_and_actual(selector, closest.labels))[0]:
        why = f"the selector wants {difference[0]}; {closest.resource.ref} has {difference[1]}"
        fix = f"Correct spec.selector, or the labels of {closest.resource.ref}."
    else:
        why = "a keep rule among its relabelings excludes it"
        fix = f"Correct that rule in {faults.where_to_edit(monitor)}; --relabelings shows which."
        location = route.locate("relabelings")
    check = no_match.NO_PODS if is_for_pods else no_match.NO_SERVICE
    message = f"the monitor does not scrape {obj.ref}: {why}"
    return Fault("pods" if is_for_pods else "service", check, message, fix, location)


def _furthest_trace(route: Route, obj: ExplainedObject | None) -> Trace | None:
    """Returns the relabelling trace of the address that passes the most rules."""
    traces = map(route.pool.trace, lookup.discovered(route.pool, obj))
    return max(
        traces, key=lambda trace: (len(trace.effects), not trace.effects[-1].dropped), default=None
    )
