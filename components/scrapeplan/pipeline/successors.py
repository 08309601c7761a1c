"""Holds a subject's objects until what replaces them is in the cluster.

Files may promise a Service, a monitor or a label that nobody has applied yet. A scrape that would
survive the plan only by such a promise keeps the objects that serve it now. So does a scrape that
would move to a port which the running pods do not have yet, or to a renamed workload.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from scrapeplan.findings import catalog
from scrapeplan.findings.records import Finding
from scrapeplan.inventory import kinds, ownership, stack_objects
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.operated import making
from scrapeplan.inventory.operator import monitors
from scrapeplan.inventory.resources import Location, Ref, Resource
from scrapeplan.inventory.sharing import SubjectKey
from scrapeplan.pipeline import existing_scrapes, forecast, running_pods
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.desired.drafts import Draft
from scrapeplan.plan.desired.skip_covered import COVERED, held_despite_coverage
from scrapeplan.plan.reconcile import live_objects
from scrapeplan.plan.records import Plan
from scrapeplan.targets.engine import predict
from scrapeplan.targets.prometheus.scraping import Target

# A workload, port and path, and who scrapes it. Every Prometheus counts as one.
_Scrape = tuple[Ref, int, str, tuple[Ref, ...]]


def hold_until_replaced(
    wanted: Sequence[Draft], plan: Plan, asked: Plan, inputs: Inputs
) -> list[Draft] | None:
    """Returns the drafts with the subjects that must wait held, or None if none must.

    `asked` is the plan as it would be if the API server refused nothing.
    """
    waiting = dict(_waiting_subjects(plan, asked, inputs))
    if not waiting:
        return None
    by_subject = {ownership.key_of(draft.subject): draft for draft in wanted}
    for key, finding in waiting.items():
        by_subject[key] = held_despite_coverage(by_subject.get(key), finding)
    return list(by_subject.values())


def _waiting_subjects(
    plan: Plan, asked: Plan, inputs: Inputs
) -> Iterator[tuple[SubjectKey, Finding]]:
    """Yields each subject that would lose a scrape whose successor is not in the cluster yet."""
    cluster = inputs.cluster
    if cluster is None or not (shrinking := _shrinking_subjects(plan, cluster)):
        return
    namespaces = {namespace for namespace, _ in shrinking}

    def targets(inventory: Inventory) -> dict[_Scrape, list[Target]]:
        return _targets_by_scrape(inventory, namespaces)

    deployed = forecast.deployed(inputs)
    if not (promised := targets(forecast.applied(deployed, asked))):
        return
    # Workloads that cannot be read are taken to run as their files say.
    unread = cluster.forbidden.intersection(kinds.BUILT_IN_WORKLOADS)
    running = cluster.changed(inputs.sources.of_kind(*unread))
    before, after = targets(running), targets(forecast.applied(running, plan))
    admitted = promised if plan is asked else targets(forecast.applied(deployed, plan))
    by_workload = defaultdict[Ref, list[Target]](list)
    for scrape, promised_targets in promised.items():
        by_workload[scrape[0]] += promised_targets[:1]
    # Pods that only the table of operators predicts are no renamed workload. They are predicted
    # if Pods may not be listed, and then no run would ever see them arrive.
    made = {owner for operated in making.of(deployed) for owner, _ in operated.workloads}
    predicted = made - deployed.objects.keys()
    undeployed = {
        (scrape[0].namespace, *scrape[1:]): promised[scrape][0]
        for scrape in sorted(promised.keys() - after.keys())
        if not running.get(promised[scrape][0].object) and scrape[0] not in predicted
    }
    for scrape in sorted(before.keys() - after.keys()):
        for target in before[scrape]:
            if (key := existing_scrapes.subject_of(target, cluster)) not in shrinking:
                continue
            renamed = undeployed.get((target.object.namespace, *scrape[1:]))
            if scrape in promised:
                yield (
                    key,
                    _waiting_finding(key, promised[scrape][0], scrape not in admitted, inputs),
                )
            elif successor := _on_new_port(target, by_workload[scrape[0]], running, deployed):
                yield key, _waiting_finding(key, successor, False, inputs)
            elif renamed and not inputs.sources.get(target.object):
                # The files no longer have the workload, and may have it under a new name.
                yield key, _waiting_finding(key, renamed, False, inputs)


def _targets_by_scrape(inventory: Inventory, namespaces: set[str]) -> dict[_Scrape, list[Target]]:
    """Predicts the targets of the monitors that look in these namespaces, grouped by scrape."""
    prediction = predict(
        inventory, only=lambda monitor: existing_scrapes.looks_in(monitor, namespaces)
    )
    grouped: dict[_Scrape, list[Target]] = {}
    for target in prediction.targets:
        server = target.server
        other_scraper = (server,) if server and server.kind not in kinds.SERVERS else ()
        # A Deployment's monitor stays until the Rollout that it becomes has pods.
        workload = workloads.as_deployment(target.object)
        grouped.setdefault((workload, target.port, target.path, other_scraper), []).append(target)
    return grouped


def _on_new_port(
    lost: Target, promised: Sequence[Target], running: Inventory, deployed: Inventory
) -> Target | None:
    """Returns a promised target on a port that the workload's template has and the pod lacks."""
    pod, workload = running.get(lost.pod or lost.object), deployed.get(lost.object)
    if pod is None or workload is None or (lost.pod and not running_pods.is_running(pod)):
        return None
    new_ports = {port.number for port in workloads.tcp_ports(workload)}
    new_ports -= {port.number for port in workloads.tcp_ports(pod)}
    return next((target for target in promised if target.port in new_ports), None)


def _shrinking_subjects(plan: Plan, cluster: Inventory) -> set[SubjectKey]:
    """Returns the subjects that lose an object, or one of whose objects may select less."""
    planned = {resource.ref: resource for resource in plan.objects}
    covered = (note.object for note in plan.findings if note.check == COVERED.id)
    shrinking = set(map(ownership.key_of, covered))
    served = set()
    for live in plan.present:
        key = ownership.subject_key(live)
        served.add(key)
        after = planned.get(live.ref)
        if after is None or _selection(after) != _selection(live):
            shrinking.add(key)
    shrinking &= served
    # A hand-written monitor may select less if our label on one of its Services changes.
    patches = {patch.service: patch.labels for patch in plan.patches}
    for service in plan.patched:
        if patches.get(service.ref) == stack_objects.patched_labels(service):
            continue
        for monitor in stack_objects.monitors_using_patch(service, cluster):
            if not ownership.is_generated(monitor):
                shrinking.add(ownership.key_of(monitor.ref))
    return shrinking


def _selection(resource: Resource) -> object:
    """Returns the part of a generated object that decides which pods and ports are scraped."""
    if resource.ref.kind == "Service":
        ports = live_objects.as_stored(resource.spec.get("ports"), "ports")
        return resource.labels, resource.spec.get("selector"), ports
    if resource.ref.kind in kinds.SELECTING_MONITORS and ownership.is_generated(resource):
        monitor = monitors.of(resource)
        return monitor.selector, [(end.port, end.relabelings) for end in monitor.endpoints]
    return None


def _waiting_finding(
    key: SubjectKey, successor: Target, is_refused: bool, inputs: Inputs
) -> Finding:
    """Returns the warning that a subject's monitor stays until `successor` is scraped."""
    subject = ownership.subject_from_mark(*key)
    route = filter(None, (successor.monitor, successor.service, successor.object))
    in_sources = filter(None, map(inputs.sources.get, route))
    written = next((resource for resource in in_sources if resource.origin), None)
    through = f" through {successor.service}" if successor.service else ""
    why = "that works only once the files are applied"
    fix = "Deploy those files, which `pulumi up` does not do."
    if is_refused:
        why, fix = "the API server would refuse that", f"Fix the finding {catalog.REFUSED.id}."
    return catalog.NOT_IN_CLUSTER.finding(
        subject,
        f"{successor.monitor} is to scrape {successor.object} on :{successor.port}{successor.path}"
        f"{through}, but {why}, so ours stays",
        f"{fix} The next run then removes ours.",
        written.locate() if written else Location(),
    )
