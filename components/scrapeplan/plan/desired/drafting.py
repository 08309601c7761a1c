"""From an inventory to a draft for each subject that the stack manages."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache

from scrapeplan.findings.records import Finding
from scrapeplan.intents import links, precedence, unpredicted
from scrapeplan.intents.conventions import prometheus_io
from scrapeplan.intents.records import Intent, RequestedScrape, job_and_fixed_labels
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes.services import WorkloadsByService
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.inventory.sharing import SubjectKey
from scrapeplan.plan import names
from scrapeplan.plan.desired import (
    drafts,
    for_external,
    for_links,
    for_services,
    for_workloads,
    skip_covered,
)
from scrapeplan.plan.desired.drafts import Draft, UnbuildableError
from scrapeplan.plan.desired.outgoing_pods import RunningPods
from scrapeplan.plan.desired.skip_covered import Coverage
from scrapeplan.plan.reconcile import unlisted_workloads
from scrapeplan.policy import privileges
from scrapeplan.settings import AnnotationJobs, Settings


def draft_all(
    inventory: Inventory,
    settings: Settings,
    covered: Callable[[Sequence[Resource], set[str]], Coverage],
    is_member: Callable[[Ref], bool],
    running: RunningPods,
    left_to_components: Collection[SubjectKey],
) -> tuple[list[Draft], list[Finding]]:
    """Returns the drafts, and the findings that belong to none.

    `covered` is asked only if it matters. It is given the Services that this plan makes or
    relabels for hand-written monitors, and the namespaces that have annotations. `is_member` picks
    subjects that need a shared form whatever the layout. `running` are the cluster's pods. The
    subjects in `left_to_components` have a WorkloadMonitor, so their annotations get no draft.
    """
    intents, findings = precedence.read(inventory, settings.conventions)
    findings += unpredicted.findings(inventory, settings.conventions)
    rancher_links = links.read(inventory) if "rancher" in settings.conventions else ()
    linked = [
        _for_link(link) for link in rancher_links if settings.manages(link.monitor.ref.namespace)
    ]
    backends = cache(lambda: WorkloadsByService(inventory))
    annotated = {intent.subject.ref.namespace for intent in intents if intent.convention}
    scraped = cache(
        lambda: covered(for_links.services_after(linked, inventory, settings), annotated)
    )
    requested = [
        _for_intent(intent, inventory, settings, backends, scraped, is_member, running)
        for intent in intents
        if settings.manages(intent.subject.ref.namespace)
        and not (intent.convention and ownership.key_of(intent.subject.ref) in left_to_components)
    ]
    return requested + linked, [
        finding for finding in findings if settings.manages(finding.object.namespace)
    ]


def _for_intent(
    intent: Intent,
    inventory: Inventory,
    settings: Settings,
    backends: Callable[[], WorkloadsByService],
    covered: Callable[[], Coverage],
    is_member: Callable[[Ref], bool],
    running: RunningPods,
) -> Draft:
    """Returns the draft for one subject's request, without the scrapes that are covered."""
    intent = privileges.confine_to_own_pods(intent, settings.annotation_privileges)
    subject, findings = intent.subject.ref, list(intent.findings)
    if not intent.scrapes:
        return drafts.held(subject, findings)
    members = intent.subject.members
    is_service = members[0].ref.kind == "Service"
    is_external = members[0].ref.kind in kinds.EXTERNAL
    scraped = backends().of(members[0]) if is_service else list(members)
    # A workload is left to its own WorkloadMonitor even with `skipCovered: false`.
    may_be_covered = not is_external and (settings.skip_covered or not is_service)
    if intent.convention and may_be_covered and covered().promised:
        intent, on_other_monitors = skip_covered.without_covered(intent, scraped, covered())
        findings += on_other_monitors
        if not intent.scrapes:
            return Draft(subject, findings=tuple(findings))
    intent = _with_annotation_jobs(intent, settings.annotation_jobs)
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
            draft = unlisted_workloads.mark_source_kind(draft, intent, inventory)
    except UnbuildableError as error:
        return drafts.held(subject, [*findings, error.finding])
    return replace(draft, findings=(*findings, *draft.findings)) if findings else draft


def _for_link(link: links.Link) -> Draft:
    """Returns the draft for a hand-written monitor that has Rancher's annotations."""
    try:
        return for_links.draft(link)
    except UnbuildableError as error:
        return drafts.held(link.monitor.ref, [*link.findings, error.finding])


def _with_native_labels(intent: Intent) -> Intent:
    """Returns the intent with scrapeplan's own target labels, in place of its convention's."""
    labelling = job_and_fixed_labels(intent.subject.ref.name)
    scrapes = (replace(scrape, labelling=labelling, chart_job=None) for scrape in intent.scrapes)
    return replace(intent, scrapes=tuple(scrapes))


def _with_annotation_jobs(intent: Intent, jobs: AnnotationJobs) -> Intent:
    """Applies the setting `annotationJobs`, so `prometheus.io/*` is scraped as it was before."""
    if not jobs.model_fields_set:
        return intent
    return replace(intent, scrapes=tuple(_tuned_scrape(scrape, jobs) for scrape in intent.scrapes))


def _tuned_scrape(scrape: RequestedScrape, jobs: AnnotationJobs) -> RequestedScrape:
    """Returns the scrape with the fields and relabelings that the setting gives to its job."""
    if scrape.chart_job is None or (tuning := getattr(jobs, scrape.chart_job)) is None:
        return scrape
    fields, labelling = tuning.given(), scrape.labelling
    if (own := fields.pop("relabelings", None)) is not None:
        labelling = prometheus_io.labelling(scrape.chart_job, own)
    # The slow jobs' timeout may not fit another interval.
    outdated = ("scrapeTimeout",) if "interval" in fields else ()
    kept = {key: value for key, value in scrape.fields.items() if key not in outdated}
    return replace(scrape, fields=kept | fields, labelling=labelling)
