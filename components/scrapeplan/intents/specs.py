"""The Monitor spec: its model, and the subjects that each spec names."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from scrapeplan.errors import InputError, suggestion
from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import annotation_values, probing
from scrapeplan.intents.addresses import AddressField
from scrapeplan.intents.endpoints import Endpoint, MonitorFields
from scrapeplan.intents.records import (
    Attach,
    Intent,
    ProbeIntent,
    RequestPlace,
    Subject,
    job_and_fixed_labels,
)
from scrapeplan.intents.values import LabelKey, LabelValue, Port, Rendered, TargetLabel, Word
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors, workloads
from scrapeplan.inventory.resources import Labels, Resource
from scrapeplan.parsing import validation
from scrapeplan.parsing.validation import Model, Text, refuse

NO_MATCH = Check("spec/no-match", "warning")


class Requirement(Model):
    key: LabelKey
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[LabelValue, ...] = ()

    @model_validator(mode="after")
    def _values_fit_the_operator(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise refuse(
                "does not fit the operator", "Give values for In and NotIn only.", "values"
            )
        return self


class Selector(Model):
    match_labels: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    match_expressions: tuple[Requirement, ...] = ()


class Choice(Model):
    """Subjects in the spec's namespace. A plain string is short for `name`."""

    name: Word | None = None
    selector: Selector | None = None

    @model_validator(mode="after")
    def _name_or_selector(self) -> Self:
        if (self.name is None) == (self.selector is None):
            raise refuse("needs a name or a selector", "Give one of the two.")
        return self


class EntryChoice(Choice):
    subset: dict[LabelKey, LabelValue] = Field(
        default_factory=dict, description="Scrape only the backends that have these labels."
    )


class SpecEndpoint(Endpoint):
    port: Port | None = Field(
        None,
        description="The pod's or machine's port number, or a port's name. "
        "Not needed if the spec has only addresses, each with its port.",
    )


def _expand_name_shorthand(value: Any) -> Any:
    """Returns a plain string as `{"name": ...}`, and a mapping or list unchanged."""
    return value if isinstance(value, dict | list) else {"name": value}


def _expand_workload_shorthand(value: Any) -> Any:
    """Returns a plain `kind/name` as a mapping. Refuses a name that has no kind."""
    value = _expand_name_shorthand(value)
    if isinstance(value, dict) and (name := value.get("name")) and "/" not in str(name):
        raise refuse(f'"{name}" has no kind', f"Write it as deployment/{name}, for example.")
    return value


_Workload = Annotated[
    Choice, BeforeValidator(_expand_workload_shorthand, json_schema_input_type=str | Choice)
]
_Service = Annotated[
    Choice, BeforeValidator(_expand_name_shorthand, json_schema_input_type=str | Choice)
]
_Entry = Annotated[
    EntryChoice, BeforeValidator(_expand_name_shorthand, json_schema_input_type=str | EntryChoice)
]
# The kinds that a spec names without their kind, and the fields that it does so in.
_FIELDS = {
    "Service": "services",
    "ServiceEntry": "serviceEntries",
    "WorkloadEntry": "workloadEntries",
}


class Scraping(MonitorFields):
    """How to scrape, whatever the subject."""

    endpoints: tuple[Endpoint, ...] = Field(min_length=1)
    job: Rendered | None = Field(
        None, min_length=1, description="The job label; by default, the subject's name."
    )
    labels: dict[TargetLabel, Text] | None = Field(None, description="Fixed labels for targets.")
    pod_target_labels: tuple[LabelKey, ...] | None = None

    def intent(self, subject: Subject, place: RequestPlace, attach: Attach | None = None) -> Intent:
        """Returns the intent to scrape a subject with these endpoints, job and labels."""
        labelling = job_and_fixed_labels(self.job or subject.ref.name, self.labels)
        scrapes = tuple(
            annotation_values.scrape_of(endpoint, labelling, place.inside("endpoints", i))
            for i, endpoint in enumerate(self.endpoints)
        )
        fields = self.given(*MonitorFields.model_fields, "pod_target_labels")
        return Intent(subject, scrapes, fields=fields, attach=attach)


class MonitorSpec(Scraping):
    endpoints: tuple[SpecEndpoint, ...] = Field((), min_length=1)
    probe: probing.ProbeField = Field(None, description="Probe through the stack's `prober`.")
    workloads: tuple[_Workload, ...] = Field((), description="kind/name, or {selector: ...}.")
    services: tuple[_Service, ...] = Field((), description="A name, or {selector: ...}.")
    service_entries: tuple[_Entry, ...] = Field((), description="A name, or {selector: ...}.")
    workload_entries: tuple[_Service, ...] = Field((), description="A name, or {selector: ...}.")
    addresses: tuple[AddressField, ...] = Field(
        (), description="IPs and host names outside the cluster, each with or without a port."
    )
    attach: Attach | None = Field(None, description="How the monitor finds an existing Service.")

    @model_validator(mode="after")
    def _has_subjects(self) -> Self:
        if not self.endpoints and self.probe is None:
            raise refuse("missing", "Add it.", "endpoints")
        if self.probe:
            self.probe.require_subjects(self.choices, self.addresses, bool(self.endpoints))
        if self.endpoints and not self.addresses and not any(self.choices.values()):
            fix = "Add workloads, services, addresses, serviceEntries or workloadEntries."
            raise refuse("names nothing to scrape", fix)
        return self

    @model_validator(mode="after")
    def _has_ports(self) -> Self:
        portless = next((address for address in self.addresses if address.port is None), None)
        for i, endpoint in enumerate(self.endpoints):
            at = ("endpoints", i, "port")
            if endpoint.port is None and any(self.choices.values()):
                raise refuse("missing", "Add it.", *at)
            if portless and not isinstance(endpoint.port, int):
                problem = f"must be a number, since the address {portless} has no port"
                raise refuse(problem, "Give a port number here, or with each address.", *at)
        return self

    def probe_intent(self, subject: Resource, place: RequestPlace) -> ProbeIntent:
        """Returns the intent to probe a Service, or the spec's own targets, as `probe` says."""
        assert self.probe is not None
        # Beside a scrape, one `job` would mix the prober's `up` with the application's.
        job = {"job": self.job} if self.job and not self.endpoints else {}
        return ProbeIntent(
            subject,
            place.inside("probe"),
            fields=job | self.probe.given(),
            labels=self.labels or {},
            monitor_fields=self.given(*MonitorFields.model_fields),
            addresses=self.addresses if subject.ref.kind == "Monitor" else (),
        )

    @property
    def choices(self) -> dict[str, Sequence[Choice]]:
        """The names and selectors of the spec's subjects, by the field that lists them."""
        return {
            "workloads": self.workloads,
            "services": self.services,
            "serviceEntries": self.service_entries,
            "workloadEntries": self.workload_entries,
        }


class Metadata(Model):
    name: Word
    namespace: Word | None = None
    labels: dict[str, Text] | None = None
    annotations: dict[str, Text] | None = None


class Monitor(Model):
    """Asks scrapeplan to scrape objects in this namespace, or addresses outside the cluster."""

    api_version: Literal["scrapeplan/v1"]
    kind: Literal["Monitor"]
    metadata: Metadata
    spec: MonitorSpec


def parse(resource: Resource) -> MonitorSpec:
    """Returns a Monitor's validated spec. Raises InputError with the line of each fault."""
    try:
        return Monitor.model_validate(resource.body).spec
    except ValidationError as error:
        lines = (
            f"{resource.locate(*fault.path)}: {fault.message}. {fault.fix}"
            for fault in validation.faults(error)
        )
        raise InputError("\n".join(lines)) from error


def read(
    inventory: Inventory, subjects: Sequence[Subject]
) -> Iterator[Intent | ProbeIntent | Finding]:
    """Yields an intent for each spec and subject, and findings. A broken spec raises InputError."""
    for earlier in inventory.shadowed:
        if earlier.ref.kind == "Monitor":
            where = f"{inventory.objects[earlier.ref].locate()}: the spec {earlier.ref.qualified}"
            raise InputError(f"{where} is also defined at {earlier.locate()}. Rename one of them.")
    if not inventory.of_kind("Monitor"):
        return
    # For each namespace and field of a spec, the subjects by the name that a spec gives them.
    candidates = defaultdict[tuple[str, str], dict[str, Subject]](dict)
    for subject in subjects:
        kind, namespace, name = subject.ref
        if field := _FIELDS.get(subject.members[0].ref.kind):
            candidates[namespace, field][name] = subject
        elif subject.members[0].ref.kind != "Monitor":
            candidates[namespace, "workloads"][_canonical_name(f"{kind}/{name}")] = subject
    for resource in inventory.of_kind("Monitor"):
        spec, place = parse(resource), RequestPlace(resource, ("spec",))
        if spec.probe and (spec.addresses or spec.probe.targets):
            yield spec.probe_intent(resource, place)
        if spec.addresses and spec.endpoints:
            own = spec.intent(Subject(resource.ref, (resource,)), place)
            yield replace(own, addresses=spec.addresses)
        for field, choices in spec.choices.items():
            in_namespace = candidates[resource.ref.namespace, field]
            for i, choice in enumerate(choices):
                chosen = _selected_subjects(choice, in_namespace, inventory)
                for subject in chosen:
                    if spec.endpoints:
                        yield _with_subset(spec.intent(subject, place, spec.attach), choice)
                    if spec.probe and field == "services" and not spec.probe.targets:
                        yield spec.probe_intent(subject.members[0], place)
                if not chosen:
                    yield _no_match(choice, in_namespace, place.inside(field, i))


def _with_subset(intent: Intent, choice: Choice) -> Intent:
    """Returns the intent limited to the backends in the choice's `subset`, if it has that field."""
    if not isinstance(choice, EntryChoice):
        return intent
    return replace(
        intent, scrapes=tuple(replace(scrape, subset=choice.subset) for scrape in intent.scrapes)
    )


def _canonical_name(name: str) -> str:
    """Returns `kind/name` with the kind in full and lower case. A Service has its name alone."""
    kind, _, name = name.strip().rpartition("/")
    return f"{kinds.from_kubectl_spelling(kind or 'service').lower()}/{name}".removeprefix(
        "service/"
    )


def _selected_subjects(
    choice: Choice, candidates: dict[str, Subject], inventory: Inventory
) -> list[Subject]:
    """Returns the candidates that a spec's name or selector picks, with only matching members."""
    if choice.selector is None:
        named = candidates.get(_canonical_name(choice.name or ""))
        return [named] if named else []
    selector = choice.selector.given()

    def is_selected(member: Resource) -> bool:
        # A running Rollout is read through its ReplicaSets, which lack the Rollout's own labels.
        carriers = filter(None, (member, workloads.custom_owner(member, inventory)))
        return any(selectors.matches(selector, _selectable_labels(carrier)) for carrier in carriers)

    narrowed = (
        Subject(subject.ref, tuple(filter(is_selected, subject.members)))
        for subject in candidates.values()
    )
    return [subject for subject in narrowed if subject.members]


def needs_own_labels(spec: Resource, workload: Resource) -> bool:
    """Returns whether a spec selects a workload by labels that its pods do not have."""
    choices = parse(spec).workloads
    given = [choice.selector.given() for choice in choices if choice.selector is not None]
    return any(
        selectors.matches(selector, _selectable_labels(workload))
        and not selectors.matches(selector, workloads.pod_labels(workload))
        for selector in given
    )


def _selectable_labels(member: Resource) -> Labels:
    """Returns an object's labels with those of its pods, as many label only the pod template."""
    is_entry = member.ref.kind == "WorkloadEntry"
    inner = member.spec.get("labels", {}) if is_entry else workloads.pod_labels(member)
    return {**inner, **member.labels}


def _no_match(choice: Choice, candidates: dict[str, Subject], place: RequestPlace) -> Finding:
    """Returns the finding that a spec's name or selector matches nothing, with the likely fix."""
    spec = place.resource.ref
    fix = "Check metadata.namespace, and that the sources include what the spec names."
    if choice.selector is not None:
        wanted = selectors.requirements(choice.selector.given())
        what = f"the selector {','.join(map(selectors.describe, wanted)) or '{}'}"
    else:
        what = f'"{choice.name}"'
        if (hint := suggestion(_canonical_name(choice.name or ""), candidates)).endswith("?"):
            fix = hint
        for name, subject in candidates.items():
            members = (
                _canonical_name(f"{member.ref.kind}/{member.ref.name}")
                for member in subject.members
            )
            if _canonical_name(choice.name or "") in members:
                fix = f"A custom resource controls it. Name that, {name}, or use a selector."
    message = f"{what} matches none of the {place.path[1]} in the namespace {spec.namespace}"
    return NO_MATCH.finding(spec, message, fix, place.locate())
