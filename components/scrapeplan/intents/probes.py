"""One request to be probed for each subject: from a spec, or from `prometheus.io/probe`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from scrapeplan.findings import catalog
from scrapeplan.intents import annotated, precedence, rules, specs
from scrapeplan.intents.annotation_values import BrokenAnnotationError
from scrapeplan.intents.records import Annotations, Place, ProbeIntent
from scrapeplan.intents.subjects import subjects_in
from scrapeplan.inventory import ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource, as_text, dig

# Jobs see the key only after Prometheus has sanitised it.
_KEY = "prometheus_io_probe"


def read(inventory: Inventory, reads_annotation: bool) -> list[ProbeIntent]:
    """Returns the requests, sorted by subject. A spec wins over the annotation."""
    asked = defaultdict[Ref, list[ProbeIntent]](list)
    for each in _of_specs(inventory):
        asked[each.subject.ref].append(each)
    for service in inventory.of_kind("Service") if reads_annotation else ():
        if found := _of_annotation(service):
            asked[service.ref].append(found)
    intents = {ref: _first(each) for ref, each in asked.items() if not _is_ignored(each[0].subject)}
    for earlier in (each for each in inventory.shadowed if each.ref.kind == "Service"):
        # Which definition wins must not decide whether, or how, a subject is probed.
        lost = _of_annotation(earlier) if reads_annotation else None
        if found := intents.get(earlier.ref, lost):
            finding = precedence.defined_twice(catalog.AMBIGUOUS, earlier, inventory)
            intents[earlier.ref] = replace(found, findings=(finding,))
    return [intents[ref] for ref in sorted(intents)]


def _of_specs(inventory: Inventory) -> Iterator[ProbeIntent]:
    if any("probe" in each.spec for each in inventory.of_kind("Monitor")):
        found = specs.read(inventory, subjects_in(inventory))
        yield from (each for each in found if isinstance(each, ProbeIntent))


def _of_annotation(service: Resource) -> ProbeIntent | None:
    """Returns the Service's request. Other values, such as `pushgateway`, are for other jobs."""
    path = ("metadata", "annotations")
    values = dig(service.body, *path)
    key = next(
        (e for e in sorted(values) if e.endswith("probe") and rules.sanitised(e) == _KEY), ""
    )
    text = as_text(values.get(key))
    if text.strip().lower() != "true" or ownership.owner_of(service):
        return None
    annotations = Annotations(service.ref, values, Place(service, path))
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


def _first(asked: Sequence[ProbeIntent]) -> ProbeIntent:
    """Returns the request that counts, with findings on the others."""
    first, findings = asked[0], list(asked[0].findings)
    subject = first.subject.ref
    for other in asked[1:]:
        if other.is_annotation:
            findings.append(
                precedence.overridden(subject, "prometheus.io/probe", other.place, first.place)
            )
        elif other != first:
            message = f"two specs ask for different probes; the other is at {first.place}"
            fix = "Make them agree, or give one its own `probe.targets`."
            findings.append(catalog.CONFLICT.finding(subject, message, fix, other.place.locate()))
    return replace(first, findings=tuple(findings))
