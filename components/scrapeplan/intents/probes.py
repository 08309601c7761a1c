"""Reads the requests for blackbox probes, from specs and from `prometheus.io/probe`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from scrapeplan.findings import catalog
from scrapeplan.intents import annotated, precedence, rules, specs
from scrapeplan.intents.annotation_values import BrokenAnnotationError
from scrapeplan.intents.records import Annotations, ProbeIntent, RequestPlace
from scrapeplan.intents.subjects import subjects_in
from scrapeplan.inventory import ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource, as_text, dig

# Jobs see the key only after Prometheus has sanitised it.
_KEY = "prometheus_io_probe"


def read(inventory: Inventory, reads_annotation: bool) -> list[ProbeIntent]:
    """Returns the requests, sorted by subject. A spec wins over the annotation."""
    requests = defaultdict[Ref, list[ProbeIntent]](list)
    for request in _requests_in_specs(inventory):
        requests[request.subject.ref].append(request)
    if reads_annotation:
        for service in inventory.of_kind("Service"):
            if annotated_request := _request_in_annotation(service):
                requests[service.ref].append(annotated_request)
    intents = {
        ref: _winning_request(rivals)
        for ref, rivals in requests.items()
        if not _is_ignored(rivals[0].subject)
    }
    for earlier in inventory.shadowed:
        if earlier.ref.kind != "Service":
            continue
        # Which definition wins must not decide whether, or how, a subject is probed.
        shadowed_request = _request_in_annotation(earlier) if reads_annotation else None
        if intent := intents.get(earlier.ref, shadowed_request):
            finding = precedence.defined_twice(catalog.AMBIGUOUS, earlier, inventory)
            intents[earlier.ref] = replace(intent, findings=(finding,))
    return [intents[ref] for ref in sorted(intents)]


def _requests_in_specs(inventory: Inventory) -> Iterator[ProbeIntent]:
    if any("probe" in spec.spec for spec in inventory.of_kind("Monitor")):
        results = specs.read(inventory, subjects_in(inventory))
        yield from (result for result in results if isinstance(result, ProbeIntent))


def _request_in_annotation(service: Resource) -> ProbeIntent | None:
    """Returns the request of a Service with `prometheus.io/probe: "true"`, or else None.

    Other values, such as `pushgateway`, are meant for other jobs.
    """
    path = ("metadata", "annotations")
    values = dig(service.body, *path)
    key = next(
        (
            name
            for name in sorted(values)
            if name.endswith("probe") and rules.sanitised(name) == _KEY
        ),
        "",
    )
    text = as_text(values.get(key))
    if text.strip().lower() != "true" or ownership.owner_of(service):
        return None
    annotations = Annotations(service.ref, values, RequestPlace(service, path))
    findings = annotations.unquoted(key)
    if text != "true":
        problem = f'"{text}" is read as "true", which annotation jobs do not do'
        findings.append(annotations.loose(key, problem, 'Write "true".'))
    return ProbeIntent(service, annotations.at(key), is_annotation=True, findings=tuple(findings))


def _is_ignored(subject: Resource) -> bool:
    try:
        return annotated.is_ignored(subject.ref, subject)
    except BrokenAnnotationError:
        return False  # The request for a scrape reports it, and holds the subject.


def _winning_request(requests: Sequence[ProbeIntent]) -> ProbeIntent:
    """Returns the first request, with a finding for each other request that it overrides."""
    first, findings = requests[0], list(requests[0].findings)
    subject = first.subject.ref
    for other in requests[1:]:
        if other.is_annotation:
            findings.append(
                precedence.overridden(subject, "prometheus.io/probe", other.place, first.place)
            )
        elif other != first:
            message = f"two specs ask for different probes; the other is at {first.place}"
            fix = "Make them agree, or give one its own `probe.targets`."
            findings.append(catalog.CONFLICT.finding(subject, message, fix, other.place.locate()))
    return replace(first, findings=tuple(findings))
