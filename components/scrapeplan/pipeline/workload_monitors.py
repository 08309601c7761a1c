"""The Service and the ServiceMonitor of a `WorkloadMonitor`, in someone's own Pulumi program."""

from dataclasses import replace

from pydantic import Field, ValidationError

from scrapeplan.findings import catalog
from scrapeplan.intents import precedence, rules
from scrapeplan.intents.conventions import CONVENTIONS
from scrapeplan.intents.endpoints import Endpoint
from scrapeplan.intents.records import Intent, RequestedScrape, RequestPlace, Subject
from scrapeplan.intents.specs import Scraping
from scrapeplan.inventory import kinds, ownership, shapes
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operator import monitors
from scrapeplan.inventory.resources import Json, Ref, Resource, dig, dotted
from scrapeplan.inventory.shape_checking import ShapeError
from scrapeplan.parsing import validation
from scrapeplan.plan import names
from scrapeplan.plan.desired import drafts, for_workloads
from scrapeplan.policy import privileges
from scrapeplan.policy.config import AnnotationPrivileges
from scrapeplan.settings import EndpointDefaults
from scrapeplan.targets.operator import bounds
from scrapeplan.targets.operator.rejections import rejection


class Arguments(Scraping):
    """WorkloadMonitor's `endpoints`, `job` and `labels`, with the fields of its `limits`."""

    endpoints: tuple[Endpoint, ...] = Field((), min_length=1)


class BadRequestError(Exception):
    """No monitor can be built. `summary` says why without quoting a value that may be secret."""

    def __init__(self, message: str, summary: str | None = None) -> None:
        super().__init__(message)
        self.summary = summary


def intent_of(ref: Ref, manifest: Json, arguments: Json, reads_annotations: bool) -> Intent:
    """Returns how to scrape a workload: as the arguments say, or else as its annotations do."""
    workload = _as_resource(ref, manifest)
    try:
        asked = (Arguments if reads_annotations else Scraping).model_validate(arguments)
    except ValidationError as error:
        faults = validation.faults(error)
        message = " ".join(f"{fault.message}. {fault.fix}" for fault in faults)
        raise BadRequestError(message, f"{dotted(faults[0].path)} is invalid") from None
    intent = asked.intent(Subject(workload.ref, (workload,)), RequestPlace(workload))
    if not reads_annotations:
        return intent
    fixed = ({"job": asked.job} if asked.job else {}) | dict(sorted((asked.labels or {}).items()))
    label_rules = [rules.set_label(name, value) for name, value in fixed.items()]
    # A stack's Service has another name. With its `service` label, the series are the stack's own.
    as_in_stack = rules.set_label("service", names.object_name(workload.ref))
    annotated = _annotated_intent(workload)
    scrapes = tuple(_with_rules(as_in_stack, scrape, label_rules) for scrape in annotated.scrapes)
    return replace(annotated, scrapes=scrapes, fields=intent.fields)


def build_objects(intent: Intent, name: str) -> tuple[Resource, Resource]:
    """Returns the Service and the ServiceMonitor. Raises if the operator would not accept them."""
    try:
        built = for_workloads.draft(intent, name, EndpointDefaults()).objects
    except drafts.UnbuildableError as error:
        finding = error.finding
        # Ports are never kept secret.
        is_on_port = finding.check == catalog.UNKNOWN_PORT.id
        summary = None if is_on_port else f"the request fails the check {finding.check}"
        raise BadRequestError(f"{finding.message}. {finding.fix}", summary) from None
    monitor = built[-1]
    if monitor.ref.kind != "ServiceMonitor":
        raise BadRequestError("no Service can select these pods. Give the workload matchLabels.")
    if excess := bounds.excess(monitors.of(monitor)):
        raise BadRequestError(f"{excess.reason}. {excess.fix}")
    if rejected := rejection(monitor, None, Inventory()):
        summary = f"the operator would reject {dotted(rejected.path)} of the monitor"
        raise BadRequestError(f"{rejected.consequence('it')}. {rejected.fix}", summary)
    return built[0], monitor


def is_from_component(resource: Resource, stack_owner: str | None = None) -> bool:
    """Returns whether a WorkloadMonitor has made this Service or monitor.

    It is generated for a workload, under a name that a stack would not give it.
    """
    if ownership.owner_of(resource) in (None, stack_owner):
        return False
    subject = ownership.subject_from_mark(*ownership.subject_key(resource))
    is_workload = subject.kind in kinds.BUILT_IN_WORKLOADS
    return is_workload and resource.ref.name != names.object_name(subject)


def _as_resource(ref: Ref, manifest: Json) -> Resource:
    """Returns the workload with no metadata but its annotations, so it is its own subject."""
    metadata = {"annotations": dig(manifest, "metadata", "annotations")}
    try:
        return Resource(ref, shapes.conform(manifest | {"metadata": metadata}, ref.kind))
    except ShapeError as error:
        field = f"workload.{dotted(error.path)}"
        raise BadRequestError(f"{field} {error}.", f"{field} is invalid") from None


def _annotated_intent(workload: Resource) -> Intent:
    """Returns what the workload's annotations ask for, with the privileges of a default stack."""
    conventions = [convention.name for convention in CONVENTIONS]
    intents, _ = precedence.read(Inventory.of([workload]), conventions)
    if not intents:
        raise BadRequestError(
            f"the {workload.ref.kind} {workload.ref.name} asks for no scrape. Give its pod "
            'template an annotation such as scrapeplan/endpoints: "[{port: metrics}]" or '
            'prometheus.io/scrape: "true", and no scrapeplan/ignore. Or pass `endpoints`.'
        )
    intent = privileges.confine_to_own_pods(intents[0], AnnotationPrivileges())
    if not intent.scrapes:
        # The usual fix names a stack's setting. Here, the arguments have every privilege.
        fixes = {privileges.NOT_ALLOWED.id: "Ask for that in `endpoints`."}
        faults = [fault for fault in intent.findings if fault.severity != "info"]
        message = " ".join(
            f"{fault.message}. {fixes.get(fault.check, fault.fix)}" for fault in faults
        )
        checks = ", ".join(sorted({fault.check for fault in faults}))
        raise BadRequestError(message, f"the workload's annotations fail the check {checks}")
    if intent.scrapes != intents[0].scrapes and not workload.ref.namespace:
        # The limits have added a rule that sets the label `namespace`.
        raise BadRequestError("workload.metadata.namespace: missing. Add it.")
    return intent


def _with_rules(first: Json, scrape: RequestedScrape, last: list[Json]) -> RequestedScrape:
    """Returns the scrape with these relabelings before and after those of its convention."""
    relabelings = [first, *scrape.labelling.get("relabelings", ()), *last]
    return replace(scrape, labelling=scrape.labelling | {"relabelings": relabelings})
