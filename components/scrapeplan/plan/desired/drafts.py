"""A draft: the objects that one subject needs, before they are compared with the cluster."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scrapeplan.findings.records import Finding
from scrapeplan.intents.records import RequestPlace
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.resources import FieldPath, Json, Labels, Location, Origin, Ref, Resource


class UnbuildableError(Exception):
    """An intent cannot be turned into objects. Its subject is held."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


@dataclass(frozen=True, slots=True)
class LabelPatch:
    """Labels to put on a Service that is not ours."""

    service: Ref
    labels: Labels


class Shared(NamedTuple):
    """A workload's objects as a member of a group."""

    service: Resource
    monitor: Resource


@dataclass(frozen=True, slots=True)
class Draft:
    subject: Ref
    objects: tuple[Resource, ...] = ()
    patches: tuple[LabelPatch, ...] = ()
    findings: tuple[Finding, ...] = ()
    # The subject's objects stay as the cluster has them. The findings say why.
    is_held: bool = False
    # What may take the place of `objects` under the shared layout.
    shared: Shared | None = None


def held(subject: Ref, findings: Iterable[Finding]) -> Draft:
    """Returns a draft that leaves the subject's objects as the cluster has them."""
    return Draft(subject, findings=tuple(findings), is_held=True)


def generated(
    ref: Ref,
    subject: Ref,
    labels: Labels,
    content: Json | list[Json],
    places: Sequence[RequestPlace],
) -> Resource:
    """Builds a generated object, marked with its subject.

    `content` is its spec, or the subsets of an Endpoints object. `places` has, for each endpoint,
    where it was asked for, so that findings can point there.
    """
    metadata = {
        "name": ref.name,
        "namespace": ref.namespace,
        "labels": dict(sorted(labels.items())),
        "annotations": {ownership.SUBJECT_ANNOTATION: ownership.subject_mark(subject)},
    }
    identity = {"apiVersion": kinds.KINDS[ref.kind].api_version, "kind": ref.kind}
    body = identity | {"metadata": metadata, kinds.content_field(ref.kind): content}
    return Resource(ref, body, _origin(places))


def with_labels(resource: Resource, labels: Labels) -> Resource:
    """Returns a copy of the object with these labels added."""
    return with_only_labels(resource, dict(sorted({**resource.labels, **labels}.items())))


def with_only_labels(resource: Resource, labels: Labels) -> Resource:
    """Returns a copy of the object with these labels in place of its own."""
    metadata = resource.metadata | {"labels": labels}
    return Resource(resource.ref, resource.body | {"metadata": metadata}, resource.origin)


def with_annotations(resource: Resource, annotations: Labels) -> Resource:
    merged = dict(sorted({**resource.annotations, **annotations}.items()))
    metadata = resource.metadata | {"annotations": merged}
    return Resource(resource.ref, resource.body | {"metadata": metadata}, resource.origin)


def with_spec(resource: Resource, fields: Json) -> Resource:
    """Returns a copy of the object with these fields of its spec replaced."""
    return Resource(resource.ref, resource.body | {"spec": resource.spec | fields}, resource.origin)


def headless_service(selector: Labels, ports: list[Json]) -> Json:
    """Returns the spec of a headless Service that selects pods, ready or not."""
    return {
        "clusterIP": "None",
        # A pod that is not ready is the one whose metrics are needed most.
        "publishNotReadyAddresses": True,
        "selector": dict(sorted(selector.items())),
        "ports": ports,
    }


def service_port(name: str, number: int, target: int | str) -> Json:
    return {"name": name, "port": number, "protocol": "TCP", "targetPort": target}


def _origin(places: Sequence[RequestPlace]) -> Origin | None:
    """Returns an origin that maps a generated object's fields to the lines that asked for them."""
    source = places[0].resource.origin if places else None
    if source is None:
        return None

    def location_of(path: FieldPath) -> Location:
        match path:
            case ("spec", field, int(index), *rest):
                if field in kinds.ENDPOINTS_FIELDS and index < len(places):
                    return places[index].locate(*rest[:1])
        return places[0].locate()

    def line_of(path: FieldPath) -> int:
        location = location_of(path)
        # Merged specs may lie in several files, and an origin has one.
        return (location if location.file == source.file else places[0].locate()).line or 1

    return Origin(source.file, line_of, location_of=location_of if source.location_of else None)
