"""Why one object is scraped, or why not."""

from collections.abc import Sequence
from dataclasses import replace

from scrapeplan.checks.examiner import Examiner
from scrapeplan.checks.faults import subject_of
from scrapeplan.features.explain import focus as focusing
from scrapeplan.features.explain import plain_walks, walks
from scrapeplan.features.explain.records import Explanation, Verdict, Walk
from scrapeplan.findings.records import Finding
from scrapeplan.findings.wording import counted
from scrapeplan.intents import specs
from scrapeplan.intents.records import Intent
from scrapeplan.intents.subjects import subjects_in
from scrapeplan.inventory import kinds, ownership, service_entries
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
    """Raises InputError if the input has no such object."""
    cluster, focus = prediction.cluster, None
    ref = focusing.resolved(asked, cluster)
    if ref.kind in kinds.MONITORS:
        monitors, related = [ref], {ref}
    elif ref.kind in kinds.EXTERNAL:
        find = _subjects_of_spec if ref.kind == "Monitor" else _entries_selecting
        related = {ref, *find(ref, cluster.inventory)}
        marks = {ownership.subject_mark(each) for each in related}
        nearby = cluster.inventory.of_kind(*kinds.MONITORS, namespace=ref.namespace)
        monitors = [each.ref for each in nearby if subject_of(each) in marks]
    else:
        focus = focusing.on(ref, cluster)
        monitors = [each.ref for each in focusing.monitors_of(focus, cluster)]
        related = set(focus.subjects)
    examiner = Examiner(prediction)
    found = tuple(
        walk
        for monitor in monitors
        for walk in walks.of(prediction.outcomes_of(monitor), focus, examiner, with_trace)
    )
    if ref.kind == "WorkloadEntry":
        found = _reaching(cluster.inventory.objects[ref], found)
    found += tuple(plain_walks.of(prediction, focus, with_trace)) if focus else ()
    told = {
        (walk.monitor, fault.check.id) for walk in found for fault in walk.faults if fault.check
    }
    related |= {*monitors}
    others = tuple(e for e in findings if e.object in related and (e.object, e.check) not in told)
    if found:
        return Explanation(ref, *_verdict(found, is_whole=focus is None), found, others)
    if causes := [each for each in others if each.severity != "info"]:
        return Explanation(ref, "not-scraped", causes[0].message, (), others)
    if unseen := [server for server, _ in prediction.unpredicted if server.kind in kinds.SERVERS]:
        summary = f"no monitor selects {ref}, but {unseen[0]} has jobs that are kept in a Secret"
        return Explanation(ref, "not-predicted", summary, (), others, _HOW_TO_ASK)
    return Explanation(ref, "not-scraped", f"no monitor selects {ref}", (), others, _HOW_TO_ASK)


def _verdict(found: Sequence[Walk], is_whole: bool) -> tuple[Verdict, str]:
    """All of a monitor has to work, while one working monitor is enough for a workload."""
    count = sum(len(walk.targets) for walk in found)
    working = {walk.monitor for walk in found if walk.targets}
    failing = [w for w in found if w.faults and (is_whole or not count or w.monitor in working)]
    if failing and count:
        return "partly-scraped", f"{counted(count, 'target')}, but {failing[0].faults[0].message}"
    if count:
        return "predicted", counted(count, "target")
    if open_ended := [walk for walk in found if not walk.faults]:
        return "not-predicted", open_ended[0].steps[-1].detail
    return "not-scraped", failing[0].faults[0].message.partition(": ")[0]


def _reaching(machine: Resource, found: Sequence[Walk]) -> tuple[Walk, ...]:
    """Each walk with this machine's targets alone. One that only scrapes others is left out."""
    hosts = {each.address for each in service_entries.alone(machine).found}
    return tuple(
        replace(walk, targets=own)
        for walk in found
        if (own := tuple(each for each in walk.targets if each.host in hosts)) or not walk.targets
    )


def _entries_selecting(ref: Ref, inventory: Inventory) -> list[Ref]:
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
        if isinstance(each, Intent) and each.scrapes[0].place.resource.ref == spec
    ]
