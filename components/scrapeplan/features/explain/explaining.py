"""Why one object is scraped, or why not."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from scrapeplan.checks.examiner import Examiner
from scrapeplan.checks.faults import Fault, subject_of
from scrapeplan.features.explain import lookup, monitor_steps, plain_job_steps
from scrapeplan.features.explain.records import ExplainedRoute, ExplainedStep, Explanation, Verdict
from scrapeplan.findings.records import Finding
from scrapeplan.findings.wording import counted
from scrapeplan.intents import specs
from scrapeplan.intents.records import Intent, ProbeIntent
from scrapeplan.intents.subjects import subjects_in
from scrapeplan.inventory import kinds, ownership, sharing
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.istio import service_entries
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.targets.engine import Prediction

_HOW_TO_ASK = (
    'Annotate it with `scrapeplan/endpoints: "[{port: PORT}]"`, name it in a Monitor spec, '
    "or check that it has no `scrapeplan/ignore`."
)


def explain(
    asked: Ref, prediction: Prediction, findings: Sequence[Finding], with_trace: bool = False
) -> Explanation:
    """Returns why the object is scraped or not. Raises InputError if the input lacks it."""
    cluster, obj = prediction.cluster, None
    ref = lookup.resolved(asked, cluster)
    if ref.kind in kinds.ALL_MONITORS:
        monitors, related = [ref], {ref}
        members = _members([ref], cluster.inventory, lambda _: True)
    elif ref.kind == "Ingress":
        monitors, members, related = _probes_of_ingress(ref, prediction), {}, {ref}
    elif ref.kind in kinds.EXTERNAL:
        find = _subjects_of_spec if ref.kind == "Monitor" else _entries_selecting
        related = {ref, *find(ref, cluster.inventory)}
        marks = {ownership.subject_mark(subject) for subject in related}
        nearby = cluster.inventory.of_kind(*kinds.MONITORS, namespace=ref.namespace)
        members = _members(
            (monitor.ref for monitor in nearby),
            cluster.inventory,
            lambda service: subject_of(service) in marks,
        )
        monitors = [
            monitor.ref
            for monitor in nearby
            if subject_of(monitor) in marks or monitor.ref in members
        ]
    else:
        obj = lookup.explained_object(ref, cluster)
        monitors = [monitor.ref for monitor in lookup.monitors_of(obj, cluster)]
        members = _members(monitors, cluster.inventory, partial(lookup.is_for, obj=obj))
        related = set(obj.subjects)
    examiner = Examiner(prediction)
    routes = tuple(
        route
        for monitor in monitors
        for route in monitor_steps.routes_of(
            prediction.outcomes_of(monitor), obj, members.get(monitor, ()), examiner, with_trace
        )
    )
    if ref.kind == "WorkloadEntry":
        routes = _narrowed_to_machine(cluster.inventory.objects[ref], routes)
    elif ref.kind == "Ingress":
        routes = tuple(_narrowed_to_ingress(ref, route) for route in routes)
        routes += tuple(plain_job_steps.of_ingress(prediction, ref))
    if obj:
        routes += tuple(plain_job_steps.routes_of(prediction, obj, with_trace))
    probes = _generated_probes(ref, cluster.inventory) if ref.kind == "Service" else []
    for probe in probes:
        routes += tuple(
            monitor_steps.routes_of(prediction.outcomes_of(probe), None, (), examiner, with_trace)
        )
    # The findings that the routes already show, which are not listed a second time.
    shown = {
        (route.monitor, fault.check.id) for route in routes for fault in route.faults if fault.check
    }
    # A shared monitor's findings are on its members' Services.
    shown |= {(service, check) for monitor, check in shown for service in members.get(monitor, ())}
    related = related.union(monitors, probes, *members.values())
    others = tuple(
        finding
        for finding in findings
        if finding.object in related and (finding.object, finding.check) not in shown
    )
    if routes:
        return Explanation(
            ref, *_verdict(routes, is_whole=obj is None or bool(probes)), routes, others
        )
    if ref.kind == "Ingress":
        fix = "Give it the labels that a Probe selects in spec.targets.ingress.selector."
        return Explanation(ref, "not-scraped", f"no Probe selects {ref}", (), others, fix)
    if causes := [finding for finding in others if finding.severity != "info"]:
        return Explanation(ref, "not-scraped", causes[0].message, (), others)
    if unseen := [server for server, _ in prediction.unpredicted if server.kind in kinds.SERVERS]:
        summary = f"no monitor selects {ref}, but {unseen[0]} has jobs that are kept in a Secret"
        return Explanation(ref, "not-predicted", summary, (), others, _HOW_TO_ASK)
    return Explanation(ref, "not-scraped", f"no monitor selects {ref}", (), others, _HOW_TO_ASK)


def _generated_probes(service: Ref, inventory: Inventory) -> list[Ref]:
    """Returns the Probes that were generated for the Service."""
    nearby = inventory.of_kind("Probe", namespace=service.namespace)
    return [probe.ref for probe in nearby if ownership.probed_service(probe) == service]


def _probes_of_ingress(ingress: Ref, prediction: Prediction) -> list[Ref]:
    """Returns the Probes that probe the Ingress or, if none does, those that select it."""
    probing = {
        target.monitor
        for target in prediction.targets
        if target.object == ingress and target.monitor.kind == "Probe"
    }
    if probing:
        return sorted(probing)
    labels = prediction.cluster.inventory.objects[ingress].labels
    probes = (
        outcome.monitor for outcome in prediction.outcomes if outcome.monitor.probes_ingresses
    )
    nearby = (probe for probe in probes if probe.looks_in(ingress.namespace))
    return sorted({probe.ref for probe in nearby if selectors.matches(probe.selector, labels)})


def _narrowed_to_ingress(ingress: Ref, route: ExplainedRoute) -> ExplainedRoute:
    """Returns a Probe's route with only this Ingress's targets."""
    if not route.targets:
        return route
    own = tuple(target for target in route.targets if target.object == ingress)
    faults = route.faults
    step = ExplainedStep("relabel", "ok", f"keeps {counted(len(own), 'target')}")
    if not own:
        step = ExplainedStep("relabel", "failed", f"the Probe makes no target of {ingress}")
        fix = "Give it a rule with a host, or correct the Probe's relabelingConfigs."
        faults = (Fault("relabel", None, step.detail, fix),)
    steps = tuple(step if old.name == "relabel" else old for old in route.steps)
    return replace(route, steps=steps, faults=faults, targets=own)


def _members(
    monitors: Iterable[Ref], inventory: Inventory, is_asked_about: Callable[[Resource], bool]
) -> dict[Ref, set[Ref]]:
    """Returns the members' Services that are asked about, for each shared monitor that has any."""
    members = {}
    for ref in monitors:
        monitor = inventory.objects[ref]
        if not sharing.is_shared(monitor):
            continue
        services = filter(is_asked_about, sharing.members(monitor, inventory))
        if refs := {service.ref for service in services}:
            members[monitor.ref] = refs
    return members


def _verdict(routes: Sequence[ExplainedRoute], is_whole: bool) -> tuple[Verdict, str]:
    """Returns the verdict and its summary.

    Every route of a monitor or spec (`is_whole`) has to work. For a workload, pod or Service, one
    working monitor is enough, but a Probe does not make up for a scrape.
    """
    count = sum(len(route.targets) for route in routes)
    working = {route.monitor for route in routes if route.targets}
    failing = [
        route
        for route in routes
        if route.faults and (is_whole or not count or route.monitor in working)
    ]
    if failing and count:
        return "partly-scraped", f"{counted(count, 'target')}, but {failing[0].faults[0].message}"
    if count:
        return "predicted", counted(count, "target")
    if open_ended := [route for route in routes if not route.faults]:
        return "not-predicted", open_ended[0].steps[-1].detail
    return "not-scraped", failing[0].faults[0].message.partition(": ")[0]


def _narrowed_to_machine(
    machine: Resource, routes: Sequence[ExplainedRoute]
) -> tuple[ExplainedRoute, ...]:
    """Returns the routes with only this WorkloadEntry's targets.

    A route that scrapes only other machines is left out.
    """
    hosts = {backend.address for backend in service_entries.workload_entry_backends(machine).found}
    narrowed = []
    for route in routes:
        own = tuple(target for target in route.targets if target.host in hosts)
        if own or not route.targets:
            narrowed.append(replace(route, targets=own))
    return tuple(narrowed)


def _entries_selecting(ref: Ref, inventory: Inventory) -> list[Ref]:
    """Returns the ServiceEntries that have this WorkloadEntry as a backend."""
    if ref.kind != "WorkloadEntry":
        return []
    entries = inventory.of_kind("ServiceEntry", namespace=ref.namespace)
    return [
        entry.ref
        for entry in entries
        if any(
            backend.behind == ref for backend in service_entries.backends(entry, inventory).found
        )
    ]


def _subjects_of_spec(spec: Ref, inventory: Inventory) -> list[Ref]:
    """Returns the subjects for which a Monitor spec asks for a scrape or a probe."""
    return [
        intent.subject.ref
        for intent in specs.read(inventory, subjects_in(inventory))
        if (isinstance(intent, Intent) and intent.scrapes[0].place.resource.ref == spec)
        or (isinstance(intent, ProbeIntent) and intent.place.resource.ref == spec)
    ]
