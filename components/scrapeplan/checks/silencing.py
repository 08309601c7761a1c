"""The stack's severities, and the annotation that silences checks for one object."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache

from scrapeplan.errors import suggestion
from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import specs
from scrapeplan.intents.annotated import SILENCE_KEY
from scrapeplan.intents.records import Intent, Place, ProbeIntent
from scrapeplan.intents.subjects import subjects_in
from scrapeplan.inventory import kinds, ownership, workloads
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource, as_text, dig
from scrapeplan.settings import Settings

UNKNOWN_SILENCE = Check("annotation/unknown-check", "warning")

# A namespace and a subject mark, which is all that a generated object knows of its subject.
_Key = tuple[str, str]


def applied(findings: Iterable[Finding], inventory: Inventory, settings: Settings) -> list[Finding]:
    """Returns the findings that are not silenced, with the severities that the settings give."""
    found = list(findings)
    silenced, kept = _silenced(inventory) if found else {}, []
    for finding in found:
        severity = settings.checks.get(finding.check, finding.severity)
        keys = _keys(finding.object, inventory)
        if severity != "ignore" and not any(finding.check in silenced.get(k, ()) for k in keys):
            kept.append(replace(finding, severity=severity))
    return kept


def misspelt(inventory: Inventory, all_checks: Callable[[], Collection[str]]) -> Iterator[Finding]:
    for name, place in _named(inventory):
        if name not in all_checks() and not _is_a_copy(each := place.resource):
            message = f'{SILENCE_KEY}: "{name}" is not a check, so it silences nothing'
            fix = suggestion(name, all_checks())
            yield UNKNOWN_SILENCE.finding(each.ref, message, fix, place.locate())


def _silenced(inventory: Inventory) -> Mapping[_Key, set[str]]:
    silenced = defaultdict[_Key, set[str]](set)
    for name, place in _named(inventory):
        silenced[_key(place.resource.ref)].add(name)
        if (controller := workloads.controller(place.resource)) and not controller.is_workload:
            silenced[_key(controller.ref)].add(name)
    if any(_key(spec.ref) in silenced for spec in inventory.of_kind("Monitor")):
        for found in specs.read(inventory, subjects_in(inventory)):
            if isinstance(found, Intent):
                spec = found.scrapes[0].place.resource.ref
                silenced[_key(found.subject.ref)] |= silenced[_key(spec)]
            elif isinstance(found, ProbeIntent):
                silenced[_key(found.subject.ref)] |= silenced[_key(found.place.resource.ref)]
    return silenced


def _named(inventory: Inventory) -> Iterator[tuple[str, Place]]:
    """Yields each check that an object or a pod template silences."""
    for each in (*inventory.objects.values(), *inventory.custom):
        for path in _annotation_paths(each.ref.kind):
            if (value := dig(each.body, *path).get(SILENCE_KEY)) is not None:
                for name in filter(None, map(str.strip, as_text(value).split(","))):
                    yield name, Place(each, (*path, SILENCE_KEY))


@cache
def _annotation_paths(kind: str) -> list[tuple[str, ...]]:
    template = workloads.template_path(kind) if kind in kinds.WORKLOADS else ()
    return [(*base, "metadata", "annotations") for base in dict.fromkeys([(), template])]


def _is_a_copy(resource: Resource) -> bool:
    """Returns whether a workload controls the object, and so has handed its annotations down."""
    controller = workloads.controller(resource)
    return controller is not None and controller.is_workload


def _keys(about: Ref, inventory: Inventory) -> list[_Key]:
    found = inventory.get(about)
    subject = ownership.marked_subject(found) if found else ""
    return [_key(about), *([(about.namespace, subject)] if subject else [])]


def _key(ref: Ref) -> _Key:
    return ref.namespace, ownership.subject_mark(ref)
