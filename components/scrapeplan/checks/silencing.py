"""Applies the setting `checks`, and the annotation that silences checks for one object."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache

from scrapeplan.findings.records import Finding
from scrapeplan.intents import specs
from scrapeplan.intents.annotated import SILENCE_KEY
from scrapeplan.intents.records import Intent, ProbeIntent, RequestPlace
from scrapeplan.intents.subjects import subjects_in
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import Ref, as_text, dig
from scrapeplan.settings import Settings

# A namespace and a subject mark, which is all that a generated object knows of its subject.
_Key = tuple[str, str]


def without_silenced(
    findings: Iterable[Finding], inventory: Inventory, settings: Settings
) -> list[Finding]:
    """Returns the findings that are not silenced, with the severities that the settings give."""
    findings = list(findings)
    silenced = _silenced_checks(inventory) if findings else {}
    kept = []
    for finding in findings:
        severity = settings.checks.get(finding.check, finding.severity)
        keys = _keys_with_subject(finding.object, inventory)
        is_silenced = any(finding.check in silenced.get(key, ()) for key in keys)
        if severity != "ignore" and not is_silenced:
            kept.append(replace(finding, severity=severity))
    return kept


def _silenced_checks(inventory: Inventory) -> Mapping[_Key, set[str]]:
    """Returns the ids silenced for each object. A Monitor spec passes its ids to its subjects."""
    silenced = defaultdict[_Key, set[str]](set)
    for name, place in ids_in_annotations(inventory):
        silenced[_key(place.resource.ref)].add(name)
        controller = workloads.controller(place.resource)
        if controller and not controller.is_workload:
            silenced[_key(controller.ref)].add(name)
    if any(_key(spec.ref) in silenced for spec in inventory.of_kind("Monitor")):
        for intent in specs.read(inventory, subjects_in(inventory)):
            if isinstance(intent, Intent):
                spec = intent.scrapes[0].place.resource.ref
                silenced[_key(intent.subject.ref)] |= silenced[_key(spec)]
            elif isinstance(intent, ProbeIntent):
                silenced[_key(intent.subject.ref)] |= silenced[_key(intent.place.resource.ref)]
    return silenced


def ids_in_annotations(inventory: Inventory) -> Iterator[tuple[str, RequestPlace]]:
    """Yields each check id in the silence annotation of an object or a pod template."""
    for resource in (*inventory.objects.values(), *inventory.custom):
        for path in _annotation_paths(resource.ref.kind):
            if (value := dig(resource.body, *path).get(SILENCE_KEY)) is not None:
                for name in filter(None, map(str.strip, as_text(value).split(","))):
                    yield name, RequestPlace(resource, (*path, SILENCE_KEY))


@cache
def _annotation_paths(kind: str) -> list[tuple[str, ...]]:
    """Returns where this kind has annotations: in its metadata, and in any pod template."""
    template = workloads.template_path(kind) if kind in kinds.WORKLOADS else ()
    return [(*base, "metadata", "annotations") for base in dict.fromkeys([(), template])]


def _keys_with_subject(about: Ref, inventory: Inventory) -> list[_Key]:
    """Returns the key of the object and, if it was generated, the key of its subject."""
    resource = inventory.get(about)
    subject = ownership.marked_subject(resource) if resource else ""
    return [_key(about), (about.namespace, subject)] if subject else [_key(about)]


def _key(ref: Ref) -> _Key:
    return ref.namespace, ownership.subject_mark(ref)
