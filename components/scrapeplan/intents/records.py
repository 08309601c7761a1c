"""The one record that every way of asking for a scrape comes down to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import rules
from scrapeplan.intents.addresses import Address
from scrapeplan.inventory.resources import FieldPath, Json, Labels, Location, Ref, Resource
from scrapeplan.parsing import validation

INVALID = Check("annotation/invalid", "error")
LOOSE = Check("annotation/loose", "warning")

Attach = Literal["name", "label"]
ChartJob = Literal["pods", "pods_slow", "services", "services_slow", "probes"]


@dataclass(frozen=True, slots=True)
class Place:
    """Where something was asked for."""

    resource: Resource
    path: FieldPath = ()

    def locate(self, *path: str | int) -> Location:
        return self.resource.locate(*self.path, *path)

    def inside(self, *path: str | int) -> "Place":
        return Place(self.resource, self.path + path)

    def __str__(self) -> str:
        return str(self.locate()) or str(self.resource.ref)


@dataclass(frozen=True, slots=True)
class Scrape:
    # The pod's port number, or a port's name. "" is a Service's one port, if it has no name.
    port: int | str
    # The operator's endpoint fields that were asked for.
    fields: Json
    # The endpoint fields that give the targets their convention's labels.
    labelling: Json
    place: Place = field(compare=False)
    # The labels that a ServiceEntry's backends need, to be scraped.
    subset: Labels = field(default_factory=dict)
    # For `prometheus.io/*`: which of the prometheus chart's jobs would have scraped it.
    chart_job: ChartJob | None = None

    @property
    def path(self) -> str:
        return str(self.fields.get("path", "/metrics"))


@dataclass(frozen=True, slots=True)
class Subject:
    ref: Ref
    # The Service or workload itself, or the workloads that a custom resource controls.
    members: tuple[Resource, ...]


@dataclass(frozen=True, slots=True)
class Intent:
    """How one subject is to be scraped."""

    subject: Subject
    scrapes: tuple[Scrape, ...]
    # The name of the annotation convention, or None for a spec.
    convention: str | None = None
    # The operator's fields that hold for the whole monitor.
    fields: Json = field(default_factory=dict)
    attach: Attach | None = None
    # Those that a spec lists, if that spec is the subject.
    addresses: tuple[Address, ...] = ()
    # Whether it is a Rollout's, and was asked of the Deployment that the Rollout refers to.
    is_inherited: bool = False
    # What is wrong with the request. If it could not be understood, there are no scrapes.
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True, slots=True)
class ProbeIntent:
    """How one Service, or one spec's own targets, are to be probed."""

    subject: Resource
    place: Place = field(compare=False)
    is_annotation: bool = False
    # Those of a spec's `probe`.
    fields: Json = field(default_factory=dict)
    labels: Labels = field(default_factory=dict)
    # The operator's fields that hold for the whole monitor.
    monitor_fields: Json = field(default_factory=dict)
    addresses: tuple[Address, ...] = ()
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True, slots=True)
class ParsedAnnotations:
    """What one convention asks of one object. With no scrapes, the request is broken."""

    place: Place
    scrapes: tuple[Scrape, ...] = ()
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True, slots=True)
class Annotations:
    """The annotations on one object or pod template, with the types that they were written in."""

    subject: Ref
    values: Mapping[str, object]
    place: Place

    def at(self, key: str) -> Place:
        return self.place.inside(key)

    def invalid(self, key: str, problem: str, fix: str) -> Finding:
        fix = validation.fix_for(self.values.get(key), fix)
        return INVALID.finding(self.subject, f"{key}: {problem}", fix, self.at(key).locate())

    def loose(self, key: str, problem: str, fix: str) -> Finding:
        return LOOSE.finding(self.subject, f"{key}: {problem}", fix, self.at(key).locate())

    def unquoted(self, key: str) -> list[Finding]:
        if isinstance(self.values[key], str):
            return []
        return [self.loose(key, "the value is not text, so kubectl refuses it", "Quote it.")]


@dataclass(frozen=True, slots=True)
class Convention:
    name: str
    # A regex for the annotation keys that it reads. `diff` looks for causes among them.
    keys: str
    # Returns None where the annotations do not ask for a scrape.
    read: Callable[[Annotations], ParsedAnnotations | None]
    # Every convention is read on pod templates.
    on_workloads: bool = False
    on_services: bool = False
    # Nobody wrote these annotations, so it is no news when a request overrides them.
    is_implied: bool = False
    on_entries: bool = False


def native_labelling(job: str, labels: Mapping[str, str] | None = None) -> Json:
    fixed = {"job": job} | dict(sorted((labels or {}).items()))
    return {"relabelings": [rules.set_label(name, value) for name, value in fixed.items()]}
