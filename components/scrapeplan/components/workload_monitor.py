"""The component that monitors one workload of someone's own Pulumi program."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pulumi
from pydantic import Field, ValidationError

from scrapeplan.components import diagnostics, resources, workload_manifests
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
from scrapeplan.sources.pulumi import urns
from scrapeplan.targets.operator import bounds
from scrapeplan.targets.operator.rejections import rejection

# The provider marks an object whose name it has given a random suffix.
_AUTONAMED = "pulumi.com/autonamed"
# The fields of an endpoint that have no room for a secret.
_PLAIN_FIELDS = ("honorLabels", "interval", "scheme", "scrapeTimeout")
_HIDDEN = "The details are left out, since they may be secret."


class Arguments(Scraping):
    """WorkloadMonitor's `endpoints`, `job` and `labels`, with the fields of its `limits`."""

    endpoints: tuple[Endpoint, ...] = Field((), min_length=1)


class _BadRequestError(Exception):
    """No monitor can be built. `summary` says why without quoting a value that may be secret."""

    def __init__(self, message: str, summary: str | None = None) -> None:
        super().__init__(message)
        self.summary = summary


class WorkloadMonitor(pulumi.ComponentResource):
    """A headless Service and a ServiceMonitor for a workload. Any value may be an Output.

    :param workload: A Deployment, StatefulSet or other workload resource, or its manifest.
    :param endpoints: As in a Monitor spec, such as `[{"port": 9102, "path": "/metrics"}]`. By
        default, what the workload's annotations ask for.
    :param job: The targets' `job` label. By default, the workload's name, or the job that its
        annotations' convention gives. Give it if Pulumi makes that name up.
    :param labels: Fixed labels for the targets.
    :param limits: The operator's limits, such as `{"sampleLimit": 10000}`.
    :param monitor_labels: The labels that Prometheus selects monitors on.
    """

    #: The name of both objects.
    name: pulumi.Output[str]

    def __init__(
        self,
        resource_name: str,
        *,
        workload: workload_manifests.Workload,
        endpoints: pulumi.Input[Sequence[pulumi.Input[Mapping[str, Any]]]] | None = None,
        job: pulumi.Input[str] | None = None,
        labels: pulumi.Input[Mapping[str, pulumi.Input[str]]] | None = None,
        limits: pulumi.Input[Mapping[str, Any]] | None = None,
        monitor_labels: pulumi.Input[Mapping[str, pulumi.Input[str]]] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(urns.WORKLOAD_MONITOR_TYPE, resource_name, None, opts)
        self._logical_name = resource_name
        self._reads_annotations = endpoints is None
        # Names depend on the workload's identity alone. If they were unknown whenever a port is,
        # such a preview would show a replacement.
        identity = workload_manifests.identity(workload)
        subject = identity.apply(self._workload_ref)
        manifest = workload_manifests.manifest(workload, "metadata", "spec")
        arguments = pulumi.Output.all(
            limits or {}, {"endpoints": endpoints, "job": job, "labels": labels}
        ).apply(lambda known: {**known[0], **known[1]})
        # One secret in `env` makes the whole manifest secret, and must not hide the monitor.
        secrets = [arguments.is_secret(), self._reads_annotations and manifest.is_secret()]
        specs = pulumi.Output.all(
            identity, pulumi.Output.unsecret(manifest), arguments, secrets
        ).apply(lambda known: self._build_specs(known[0], known[1], known[2], any(known[3])))
        self.name = subject.apply(lambda ref: names.object_name(ref, resource_name))
        constant = drafts.headless_service({}, [])
        service = constant | {key: specs["Service"][key] for key in ("selector", "ports")}
        self._register_child("Service", subject, {ownership.MONITOR_LABEL: self.name}, service)
        self._register_child(
            "ServiceMonitor", subject, monitor_labels or {}, specs["ServiceMonitor"]
        )
        self.register_outputs({"name": self.name})

    def _register_child(
        self, kind: str, subject: pulumi.Output[Ref], labels: Any, spec: Any
    ) -> None:
        """Registers the component's Service or ServiceMonitor, with its name and owner label."""
        # An owner of its own, so that a stack's `prune` never takes these for leftovers.
        owner = names.owner(pulumi.get_project(), pulumi.get_stack(), self._logical_name)
        metadata = {
            "name": self.name,
            "namespace": subject.apply(lambda ref: ref.namespace or None),
            "labels": pulumi.Output.from_input(labels).apply(
                lambda known: {**known, ownership.OWNER_LABEL: owner}
            ),
            "annotations": {ownership.SUBJECT_ANNOTATION: subject.apply(ownership.subject_mark)},
        }
        is_marked = self._reads_annotations and kind == "ServiceMonitor"
        marks = ownership.FROM_ANNOTATIONS if is_marked else None
        fields = {"metadata": resources.for_provider(metadata, marks), "spec": spec}
        resources.register(self._logical_name, kind, fields, pulumi.ResourceOptions(parent=self))

    def _workload_ref(self, identity: Json) -> Ref:
        """Returns the workload's reference. Raises unless it is a named built-in workload."""
        if identity.get("kind") not in kinds.BUILT_IN_WORKLOADS or not identity["name"]:
            raise self._error(f"workload must be a named {', '.join(kinds.BUILT_IN_WORKLOADS)}.")
        return Ref(identity["kind"], identity["namespace"] or "", identity["name"])

    def _build_specs(
        self, identity: Json, manifest: Json, arguments: Json, has_secret: bool
    ) -> dict[str, Json]:
        """Returns the specs of the Service and the ServiceMonitor, by kind. Raises on bad input."""
        ref = self._workload_ref(identity)
        try:
            intent = _intent(_as_resource(ref, manifest), arguments, self._reads_annotations)
            service, monitor = _objects(intent, names.object_name(ref, self._logical_name))
        except _BadRequestError as error:
            is_hidden = has_secret and error.summary
            raise self._error(f"{error.summary}. {_HIDDEN}" if is_hidden else str(error)) from None
        for finding in intent.findings:
            summary = f"the workload's annotations fail the check {finding.check}. {_HIDDEN}"
            self._warn(summary if has_secret else f"{finding.message}. {finding.fix}")
        if not arguments["job"] and _has_generated_job(intent, manifest):
            self._warn(
                f'the targets get the generated name "{ref.name}" as their job, which changes '
                f'when the workload is replaced. Pass job="{self._logical_name}".'
            )
        spec = monitor.spec
        if has_secret and any(map(_has_free_text, intent.scrapes)):
            spec = spec | {"endpoints": pulumi.Output.secret(spec["endpoints"])}
        return {"Service": service.spec, "ServiceMonitor": spec}

    def _warn(self, message: str) -> None:
        pulumi.log.warn(self._attributed(message), self)

    def _error(self, message: str) -> Exception:
        """Returns an error that Pulumi prints with no traceback."""
        return pulumi.RunError(self._attributed(message))

    def _attributed(self, message: str) -> str:
        return diagnostics.escaped(f'WorkloadMonitor "{self._logical_name}": {message}')


def _as_resource(ref: Ref, manifest: Json) -> Resource:
    """Returns the workload with no metadata but its annotations, so it is its own subject."""
    metadata = {"annotations": dig(manifest, "metadata", "annotations")}
    try:
        return Resource(ref, shapes.conform(manifest | {"metadata": metadata}, ref.kind))
    except ShapeError as error:
        field = f"workload.{dotted(error.path)}"
        raise _BadRequestError(f"{field} {error}.", f"{field} is invalid") from None


def _intent(workload: Resource, arguments: Json, reads_annotations: bool) -> Intent:
    """Returns how to scrape the workload: as the arguments say, or else as its annotations do."""
    try:
        asked = (Arguments if reads_annotations else Scraping).model_validate(arguments)
    except ValidationError as error:
        faults = validation.faults(error)
        message = " ".join(f"{fault.message}. {fault.fix}" for fault in faults)
        raise _BadRequestError(message, f"{dotted(faults[0].path)} is invalid") from None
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


def _annotated_intent(workload: Resource) -> Intent:
    """Returns what the workload's annotations ask for, with the privileges of a default stack."""
    conventions = [convention.name for convention in CONVENTIONS]
    intents, _ = precedence.read(Inventory.of([workload]), conventions)
    if not intents:
        raise _BadRequestError(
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
        raise _BadRequestError(message, f"the workload's annotations fail the check {checks}")
    if intent.scrapes != intents[0].scrapes and not workload.ref.namespace:
        # The limits have added a rule that sets the label `namespace`.
        raise _BadRequestError("workload.metadata.namespace: missing. Add it.")
    return intent


def _with_rules(first: Json, scrape: RequestedScrape, last: list[Json]) -> RequestedScrape:
    """Returns the scrape with these relabelings before and after those of its convention."""
    relabelings = [first, *scrape.labelling.get("relabelings", ()), *last]
    return replace(scrape, labelling=scrape.labelling | {"relabelings": relabelings})


def _objects(intent: Intent, name: str) -> tuple[Resource, Resource]:
    """Returns the Service and the ServiceMonitor. Raises if the operator would not accept them."""
    try:
        built = for_workloads.draft(intent, name, EndpointDefaults()).objects
    except drafts.UnbuildableError as error:
        finding = error.finding
        # Ports are never kept secret.
        is_on_port = finding.check == catalog.UNKNOWN_PORT.id
        summary = None if is_on_port else f"the request fails the check {finding.check}"
        raise _BadRequestError(f"{finding.message}. {finding.fix}", summary) from None
    monitor = built[-1]
    if monitor.ref.kind != "ServiceMonitor":
        raise _BadRequestError("no Service can select these pods. Give the workload matchLabels.")
    if excess := bounds.excess(monitors.of(monitor)):
        raise _BadRequestError(f"{excess.reason}. {excess.fix}")
    if rejected := rejection(monitor, None, Inventory()):
        summary = f"the operator would reject {dotted(rejected.path)} of the monitor"
        raise _BadRequestError(f"{rejected.consequence('it')}. {rejected.fix}", summary)
    return built[0], monitor


def _has_generated_job(intent: Intent, manifest: Json) -> bool:
    """Returns whether the targets' `job` is a name that Pulumi or Kubernetes has made up."""
    metadata = manifest["metadata"]
    is_generated = _AUTONAMED in metadata.get("annotations", {}) or "generateName" in metadata
    rule = rules.set_label("job", intent.subject.ref.name)
    return is_generated and any(
        rule in scrape.labelling.get("relabelings", ()) for scrape in intent.scrapes
    )


def _has_free_text(scrape: RequestedScrape) -> bool:
    """Returns whether a scrape has a field that could hold a secret, such as a parameter."""
    return scrape.path != "/metrics" or bool(scrape.fields.keys() - {"path", *_PLAIN_FIELDS})
