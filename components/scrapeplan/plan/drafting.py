"""From an inventory to a draft for each subject that the stack manages."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from scrapeplan.findings.records import Finding
from scrapeplan.intents import links, precedence, unpredicted
from scrapeplan.intents.records import Intent, native_labelling
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.inventory.services import Backends
from scrapeplan.plan import (
    annotation_jobs,
    coverage,
    drafts,
    for_external,
    for_links,
    for_services,
    for_workloads,
    names,
    unseen_workloads,
)
from scrapeplan.plan.coverage import Coverage
from scrapeplan.plan.drafts import Draft, UnbuildableError
from scrapeplan.plan.outgoing_pods import RunningPods
from scrapeplan.policy import privileges
from scrapeplan.settings import Settings


def draft_all(
    inventory: Inventory,
    settings: Settings,
    covered: Callable[[Sequence[Resource], set[str]], Coverage],
    is_member: Callable[[Ref], bool],
    running: RunningPods,
) -> tuple[list[Draft], list[Finding]]:
    """Returns the drafts, and the findings that belong to none.

    `covered` is asked only if it matters. It is given the Services that this plan makes or
    relabels for hand-written monitors, and the namespaces that have annotations. `is_member` picks
    subjects that need a shared form whatever the layout. `running` are the cluster's pods.
    """
    intents, findings = precedence.read(inventory, settings.conventions)
    findings += unpredicted.findings(inventory, settings.conventions)
    linked = [
        _for_link(link)
        for link in (links.read(inventory) if "rancher" in settings.conventions else ())
        if settings.manages(link.monitor.ref.namespace)
    ]
    backends = cache(lambda: Backends(inventory))
    annotated = {each.subject.ref.namespace for each in intents if each.convention}
    scraped = cache(
        lambda: covered(for_links.services_after(linked, inventory, settings), annotated)
    )
    requested = [
        _for_intent(intent, inventory, settings, backends, scraped, is_member, running)
        for intent in intents
        if settings.manages(intent.subject.ref.namespace)
    ]
    return requested + linked, [e for e in findings if settings.manages(e.object.namespace)]


def _for_intent(
    intent: Intent,
    inventory: Inventory,
    settings: Settings,
    backends: Callable[[], Backends],
    covered: Callable[[], Coverage],
    is_member: Callable[[Ref], bool],
    running: RunningPods,
) -> Draft:
    intent = privileges.confined(intent, settings.annotation_privileges)
    subject, findings = intent.subject.ref, list(intent.findings)
    if not intent.scrapes:
        return drafts.held(subject, findings)
    members = intent.subject.members
    is_service = members[0].ref.kind == "Service"
    is_external = members[0].ref.kind in kinds.EXTERNAL
    scraped = backends().of(members[0]) if is_service else list(members)
    if intent.convention and settings.skip_covered and not is_external and covered().promised:
        intent, on_other_monitors = coverage.without_covered(intent, scraped, covered())
        findings += on_other_monitors
        if not intent.scrapes:
            return Draft(subject, findings=tuple(findings))
    intent = annotation_jobs.tuned(intent, settings.annotation_jobs)
    if intent.convention and settings.labels == "native":
        intent = _with_native_labels(intent)
    defaults = settings.endpoint_defaults
    try:
        if is_service:
            draft = for_services.draft(intent, scraped, intent.attach or settings.attach, defaults)
        elif is_external:
            draft = for_external.draft(intent, inventory, backends(), defaults)
        else:
            may_share = settings.layout == "shared" or is_member(subject)
            name = names.object_name(subject)
            draft = for_workloads.draft(intent, name, defaults, may_share, running)
            draft = unseen_workloads.marked(draft, intent, inventory)
    except UnbuildableError as error:
        return drafts.held(subject, [*findings, error.finding])
    return replace(draft, findings=(*findings, *draft.findings)) if findings else draft


def _for_link(link: links.Link) -> Draft:
    try:
        return for_links.draft(link)
    except UnbuildableError as error:
        return drafts.held(link.monitor.ref, [*link.findings, error.finding])


def _with_native_labels(intent: Intent) -> Intent:
    labelling = native_labelling(intent.subject.ref.name)
    scrapes = (replace(each, labelling=labelling, chart_job=None) for each in intent.scrapes)
    return replace(intent, scrapes=tuple(scrapes))
