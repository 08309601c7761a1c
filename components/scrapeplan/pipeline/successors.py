"""Nothing that works is removed before its successor is in the cluster.

Files may promise a Service, a monitor or a label that nobody has applied yet. A scrape that would
survive the plan only by such a promise keeps the objects that serve it now.
"""

from collections.abc import Iterator, Sequence

from scrapeplan.findings.catalog import plan_checks
from scrapeplan.findings.records import Finding
from scrapeplan.inventory import kinds, ownership, sharing, workloads
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Location, Ref
from scrapeplan.inventory.sharing import SubjectKey
from scrapeplan.pipeline import coverage, forecast
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan import drafts, live_objects
from scrapeplan.plan.drafts import Draft
from scrapeplan.plan.records import Plan
from scrapeplan.targets.engine import predict
from scrapeplan.targets.prometheus.scraping import Target

# A workload, port and path, and who scrapes it. Every Prometheus counts as one.
_Scrape = tuple[Ref, int, str, tuple[Ref, ...]]


def held_back(
    wanted: Sequence[Draft], plan: Plan, asked: Plan, inputs: Inputs
) -> list[Draft] | None:
    """Returns the drafts with the subjects that must wait held, or None if none must.

    `asked` is the plan as it would be if the API server refused nothing.
    """
    waiting = dict(_waiting(plan, asked, inputs))
    if not waiting:
        return None
    by_subject = {_key(each.subject): each for each in wanted}
    for key, finding in waiting.items():
        said = by_subject[key].findings if key in by_subject else ()
        # The note that it is covered says that nothing is generated, which is no longer so.
        kept = (each for each in said if each.check != plan_checks.COVERED.id)
        by_subject[key] = drafts.held(finding.object, [*kept, finding])
    return list(by_subject.values())


def _waiting(plan: Plan, asked: Plan, inputs: Inputs) -> Iterator[tuple[SubjectKey, Finding]]:
    cluster = inputs.cluster
    if cluster is None or not (shrinking := _shrinking(plan, cluster)):
        return
    namespaces = {namespace for namespace, _ in shrinking}

    def targets(inventory: Inventory) -> dict[_Scrape, list[Target]]:
        found: dict[_Scrape, list[Target]] = {}
        for each in predict(inventory, only=lambda e: coverage.looks_in(e, namespaces)).targets:
            # A Deployment's monitor stays until the Rollout that it becomes has pods.
            other = (each.server,) if each.server and each.server.kind not in kinds.SERVERS else ()
            scrape = (workloads.as_deployment(each.object), each.port, each.path, other)
            found.setdefault(scrape, []).append(each)
        return found

    if not (promised := targets(forecast.applied(forecast.deployed(inputs), asked))):
        return
    # Workloads that cannot be read are taken to run as their files say.
    unread = cluster.forbidden.intersection(kinds.BUILT_IN_WORKLOADS)
    running = cluster.changed(inputs.sources.of_kind(*unread))
    now, after = targets(running), targets(forecast.applied(running, plan))
    admitted = (
        promised if plan is asked else targets(forecast.applied(forecast.deployed(inputs), plan))
    )
    for scrape in sorted(now.keys() & promised.keys() - after.keys()):
        for target in now[scrape]:
            if (key := _served_for(target, cluster)) in shrinking:
                yield key, _finding(key, promised[scrape][0], scrape not in admitted, inputs)


def _shrinking(plan: Plan, cluster: Inventory) -> set[SubjectKey]:
    """Returns the subjects that lose an object, a Service's label or a covered endpoint."""
    planned = {each.ref: each for each in plan.objects}
    found = {_key(each.object) for each in plan.findings if each.check == plan_checks.COVERED.id}
    served = set()
    for live in plan.present:
        served.add(key := ownership.subject_key(live))
        after = planned.get(live.ref)
        if after is None or (live.ref.kind == "Service" and after.labels != live.labels):
            found.add(key)
    patches = {each.service: each.labels for each in plan.patches}
    return found & served | {
        _key(monitor.ref)
        for service in plan.patched
        if patches.get(service.ref) != live_objects.patched_labels(service)
        for monitor in live_objects.relying_on_patch(service, cluster)
        if not ownership.is_generated(monitor)
    }


def _served_for(target: Target, cluster: Inventory) -> SubjectKey:
    """Returns the subject of the target's monitor. A hand-written monitor is its own."""
    monitor = cluster.objects[sharing.stands_for(target.monitor, target.service)]
    mark = ownership.marked_subject(monitor) if ownership.owner_of(monitor) else ""
    return (monitor.ref.namespace, mark) if mark else _key(monitor.ref)


def _finding(key: SubjectKey, successor: Target, is_refused: bool, inputs: Inputs) -> Finding:
    spelling, _, name = key[1].partition("/")
    subject = Ref(kinds.spelled(spelling), key[0], name)
    route = filter(None, (successor.monitor, successor.service, successor.object))
    written = next((each for each in map(inputs.sources.get, route) if each and each.origin), None)
    through = f" through {successor.service}" if successor.service else ""
    why = "that works only once the files are applied"
    fix = "Deploy those files, which `pulumi up` does not do."
    if is_refused:
        why, fix = "the API server would refuse that", f"Fix the finding {plan_checks.REFUSED.id}."
    return plan_checks.NOT_IN_CLUSTER.finding(
        subject,
        f"{successor.monitor} is to scrape {successor.object} on :{successor.port}{successor.path}"
        f"{through}, but {why}, so ours stays",
        f"{fix} The next run then removes ours.",
        written.locate() if written else Location(),
    )


def _key(subject: Ref) -> SubjectKey:
    return subject.namespace, ownership.subject_mark(subject)
