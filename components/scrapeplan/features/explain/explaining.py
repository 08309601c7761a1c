"""Why one object is scraped, or why not."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from scrapeplan.checks.examiner import Examiner
from scrapeplan.checks.faults import Fault, subject_of
from scrapeplan.features.explain import lookup, monitor_steps, plain_job_steps
from scrapeplan.features.explain.records import ExplainedRoute, Explanation, Step, Verdict
from scrapeplan.findings.records import Finding
from scrapeplan.findings.wording import counted
from scrapeplan.intents import specs
from scrapeplan.intents.records import Intent, ProbeIntent
from scrapeplan.intents.subjects import subjects_in
from scrapeplan.inventory import kinds, ownership, selectors, service_entries, sharing
from scrapeplan.inventory.index import Inventory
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
        monitors, members, related = _probing(ref, prediction), {}, {ref}
    elif ref.kind in kinds.EXTERNAL:
        find = _subjects_of_spec if ref.kind == "Monitor" else _entries_selecting
        related = {ref, *find(ref, cluster.inventory)}
        marks = {ownership.subject_mark(each) for each in related}
        nearby = cluster.inventory.of_kind(*kinds.MONITORS, namespace=ref.namespace)
        members = _members(
            (e.ref for e in nearby), cluster.inventory, lambda e: subject_of(e) in marks
        )
        monitors = [e.ref for e in nearby if subject_of(e) in marks or e.ref in members]
    else:
        obj = lookup.on(ref, cluster)
        monitors = [each.ref for each in lookup.monitors_of(obj, cluster)]
        members = _members(monitors, cluster.inventory, partial(lookup.is_for, obj=obj))
        related = set(obj.subjects)
    examiner = Examiner(prediction)
    found = tuple(
        route
        for monitor in monitors
        for route in monitor_steps.of(
            prediction.outcomes_of(monitor), obj, members.get(monitor, ()), examiner, with_trace
        )
    )
    if ref.kind == "WorkloadEntry":
        found = _reaching(cluster.inventory.objects[ref], found)
    elif ref.kind == "Ingress":
        found = tuple(_of_ingress(ref, each) for each in found)
        found += tuple(plain_job_steps.of_ingress(prediction, ref))
    found += tuple(plain_job_steps.of(prediction, obj, with_trace)) if obj else ()
    probes = _generated_probes(ref, cluster.inventory) if ref.kind == "Service" else []
    for probe in probes:
        found += tuple(
            monitor_steps.of(prediction.outcomes_of(probe), None, (), examiner, with_trace)
        )
    told = {
        (route.monitor, fault.check.id) for route in found for fault in route.faults if fault.check
    }
    # A shared monitor's findings are on its members' Services.
    told |= {(each, check) for monitor, check in told for each in members.get(monitor, ())}
    related = related.union(monitors, probes, *members.values())
    others = tuple(e for e in findings if e.object in related and (e.object, e.check) not in told)
    if found:
        return Explanation(
            ref, *_verdict(found, is_whole=obj is None or bool(probes)), found, others
        )
    if ref.kind == "Ingress":
        fix = "Give it the labels that a Probe selects in spec.targets.ingress.selector."
        return Explanation(ref, "not-scraped", f"no Probe selects {ref}", (), others, fix)
    if causes := [each for each in others if each.severity != "info"]:
        return Explanation(ref, "not-scraped", causes[0].message, (), others)
    if unseen := [server for server, _ in prediction.unpredicted if server.kind in kinds.SERVERS]:
        summary = f"no monitor selects {ref}, but {unseen[0]} has jobs that are kept in a Secret"
        return Explanation(ref, "not-predicted", summary, (), others, _HOW_TO_ASK)
    return Explanation(ref, "not-scraped", f"no monitor selects {ref}", (), others, _HOW_TO_ASK)


def _generated_probes(service: Ref, inventory: Inventory) -> list[Ref]:
    nearby = inventory.of_kind("Probe", namespace=service.namespace)
    return [each.ref for each in nearby if ownership.probed_service(each) == service]


def _probing(ingress: Ref, prediction: Prediction) -> list[Ref]:
    """Returns the Probes that probe the Ingress or, if none does, those that select it."""
    if probing := {
        e.monitor for e in prediction.targets if e.object == ingress and e.monitor.kind == "Probe"
    }:
        return sorted(probing)
    labels = prediction.cluster.inventory.objects[ingress].labels
    every = (each.monitor for each in prediction.outcomes if each.monitor.probes_ingresses)
    nearby = (each for each in every if each.looks_in(ingress.namespace))
    return sorted({each.ref for each in nearby if selectors.matches(each.selector, labels)})


def _of_ingress(ingress: Ref, route: ExplainedRoute) -> ExplainedRoute:
    """Returns a Probe's route with only this Ingress's targets."""
    if not route.targets:
        return route
    own, faults = tuple(each for each in route.targets if each.object == ingress), route.faults
    step = Step("relabel", "ok", f"keeps {counted(len(own), 'target')}")
    if not own:
        step = Step("relabel", "failed", f"the Probe makes no target of {ingress}")
        fix = "Give it a rule with a host, or correct the Probe's relabelingConfigs."
        faults = (Fault("relabel", None, step.detail, fix),)
    steps = tuple(step if each.name == "relabel" else each for each in route.steps)
    return replace(route, steps=steps, faults=faults, targets=own)


def _members(
    monitors: Iterable[Ref], inventory: Inventory, is_asked_about: Callable[[Resource], bool]
) -> dict[Ref, set[Ref]]:
    """Returns the members' Services that are asked about, for each shared monitor that has any."""
    shared = (each for ref in monitors if sharing.is_shared(each := inventory.objects[ref]))
    return {
        monitor.ref: services
        for monitor in shared
        if (services := {e.ref for e in sharing.members(monitor, inventory) if is_asked_about(e)})
    }


def _verdict(found: Sequence[ExplainedRoute], is_whole: bool) -> tuple[Verdict, str]:
    """Returns the verdict and its summary.

    Every route of a monitor or spec (`is_whole`) has to work. For a workload, pod or Service, one
    working monitor is enough, but a Probe does not make up for a scrape.
    """
    count = sum(len(route.targets) for route in found)
    working = {route.monitor for route in found if route.targets}
    failing = [r for r in found if r.faults and (is_whole or not count or r.monitor in working)]
    if failing and count:
        return "partly-scraped", f"{counted(count, 'target')}, but {failing[0].faults[0].message}"
    if count:
        return "predicted", counted(count, "target")
    if open_ended := [route for route in found if not route.faults]:
        return "not-predicted", open_ended[0].steps[-1].detail
    return "not-scraped", failing[0].faults[0].message.partition(": ")[0]


def _reaching(machine: Resource, found: Sequence[ExplainedRoute]) -> tuple[ExplainedRoute, ...]:
    """Returns the routes with only this WorkloadEntry's targets.

    A route that scrapes only other machines is left out.
    """
    hosts = {each.address for each in service_entries.alone(machine).found}
    return tuple(
        replace(route, targets=own)
        for route in found
        if (own := tuple(each for each in route.targets if each.host in hosts)) or not route.targets
    )


def _entries_selecting(ref: Ref, inventory: Inventory) -> list[Ref]:
    """Returns the ServiceEntries that have this WorkloadEntry as a backend."""
    entries = inventory.of_kind("ServiceEntry", namespace=ref.namespace)
    return [
        entry.ref
        for entry in (entries if ref.kind == "WorkloadEntry" else ())
        if any(each.behind == ref for each in service_entries.backends(entry, inventory).found)
    ]


def _subjects_of_spec(spec: Ref, inventory: Inventory) -> list[Ref]:
    return [
        each.subject.ref
        for each in specs.read(inventory, subjects_in(inventory))
        if (isinstance(each, Intent) and each.scrapes[0].place.resource.ref == spec)
        or (isinstance(each, ProbeIntent) and each.place.resource.ref == spec)
    ]
