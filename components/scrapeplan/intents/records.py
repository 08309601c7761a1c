"""The records that specs and all annotation conventions are parsed into."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import rules
from scrapeplan.intents.addresses import SpecAddress
from scrapeplan.inventory.resources import FieldPath, Json, Labels, Location, Ref, Resource
from scrapeplan.parsing import validation

INVALID = Check("annotation/invalid", "error")
LOOSE = Check("annotation/loose", "warning")

Attach = Literal["name", "label"]
ChartJob = Literal["pods", "pods_slow", "services", "services_slow", "probes"]


@dataclass(frozen=True, slots=True)
class RequestPlace:
    """The object, and the field in it, where a scrape or probe was requested."""

    resource: Resource
    path: FieldPath = ()

    def locate(self, *path: str | int) -> Location:
        """Returns the file and line of this field, or of a field below it."""
        return self.resource.locate(*self.path, *path)

    def inside(self, *path: str | int) -> "RequestPlace":
        """Returns the place of a field below this one."""
        return RequestPlace(self.resource, self.path + path)

    def __str__(self) -> str:
        return str(self.locate()) or str(self.resource.ref)


@dataclass(frozen=True, slots=True)
class RequestedScrape:
    """One port of a subject to scrape, and how."""

    # The pod's port number, or a port's name. "" is a Service's one port, if it has no name.
    port: int | str
    # The operator's endpoint fields that were asked for.
    fields: Json
    # The endpoint fields that give the targets their convention's labels.
    labelling: Json
    place: RequestPlace = field(compare=False)
    # The labels that a ServiceEntry's backends need, to be scraped.
    subset: Labels = field(default_factory=dict)
    # For `prometheus.io/*`: which of the prometheus chart's jobs would have scraped it.
    chart_job: ChartJob | None = None

    @property
    def path(self) -> str:
        return str(self.fields.get("path", "/metrics"))


@dataclass(frozen=True, slots=True)
class Subject:
    """The thing that one monitor scrapes: a workload, custom resource, Service or external host."""

    ref: Ref
    # The Service or workload itself, or the workloads that a custom resource controls.
    members: tuple[Resource, ...]


@dataclass(frozen=True, slots=True)
class Intent:
    """How one subject is to be scraped."""

    subject: Subject
    scrapes: tuple[RequestedScrape, ...]
    # The name of the annotation convention, or None for a spec.
    convention: str | None = None
    # The operator's fields that hold for the whole monitor.
    fields: Json = field(default_factory=dict)
    attach: Attach | None = None
    # The spec's `addresses`, if the subject is the spec itself.
    addresses: tuple[SpecAddress, ...] = ()
    # True for a Rollout's intent that comes from the Deployment in its `workloadRef`.
    is_inherited: bool = False
    # What is wrong with the request. If it could not be understood, there are no scrapes.
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True, slots=True)
class ProbeIntent:
    """How one Service, or one spec's own targets, are to be probed."""

    subject: Resource
    place: RequestPlace = field(compare=False)
    is_annotation: bool = False
    # The fields under `probe` in a spec.
    fields: Json = field(default_factory=dict)
    labels: Labels = field(default_factory=dict)
    # The operator's fields that hold for the whole monitor.
    monitor_fields: Json = field(default_factory=dict)
    addresses: tuple[SpecAddress, ...] = ()
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True, slots=True)
class ParsedAnnotations:
    """What one convention asks of one object. With no scrapes, the request is broken."""

    place: RequestPlace
    scrapes: tuple[RequestedScrape, ...] = ()
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True, slots=True)
class Annotations:
    """The annotations on one object or pod template, with the types that they were written in."""

    subject: Ref
    values: Mapping[str, object]
    place: RequestPlace

    def at(self, key: str) -> RequestPlace:
        """Returns the place of the annotation with this key."""
        return self.place.inside(key)

    def invalid(self, key: str, problem: str, fix: str) -> Finding:
        """Returns the error finding for an annotation whose value cannot be used."""
        fix = validation.fix_for(self.values.get(key), fix)
        return INVALID.finding(self.subject, f"{key}: {problem}", fix, self.at(key).locate())

    def loose(self, key: str, problem: str, fix: str) -> Finding:
        """Returns the warning for a value that scrapeplan understands but other tools would not."""
        return LOOSE.finding(self.subject, f"{key}: {problem}", fix, self.at(key).locate())

    def unquoted(self, key: str) -> list[Finding]:
        """Returns a warning if the annotation's value is not a YAML string, or else nothing."""
        if isinstance(self.values[key], str):
            return []
        return [self.loose(key, "the value is not text, so kubectl refuses it", "Quote it.")]


@dataclass(frozen=True, slots=True)
class Convention:
    """A family of scrape annotations, such as `prometheus.io/*`, and where it may be written."""

    name: str
    # A regex for the annotation keys that it reads. `diff` looks for causes among them.
    keys: str
    # Returns None where the annotations do not ask for a scrape.
    read: Callable[[Annotations], ParsedAnnotations | None]
    # Every convention is read on pod templates.
    on_workloads: bool = False
    on_services: bool = False
    # True if a tool adds these annotations, so overriding them needs no finding.
    is_implied: bool = False
    on_entries: bool = False


def job_and_fixed_labels(job: str, labels: Mapping[str, str] | None = None) -> Json:
    """Returns the endpoint fields that set `job` and the given fixed labels on every target."""
    fixed = {"job": job} | dict(sorted((labels or {}).items()))
    return {"relabelings": [rules.set_label(name, value) for name, value in fixed.items()]}
