"""What a subject's annotations ask for, and which of them wins."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from scrapeplan.errors import suggestion
from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import annotation_values
from scrapeplan.intents.annotation_values import BrokenAnnotationError
from scrapeplan.intents.conventions import native
from scrapeplan.intents.records import Annotations, Convention, ParsedAnnotations, Place
from scrapeplan.inventory import kinds, ownership, workloads
from scrapeplan.inventory.resources import Ref, Resource, dig

MISPLACED = Check("annotation/misplaced", "warning")

IGNORE_KEY = "scrapeplan/ignore"
SILENCE_KEY = "scrapeplan/silence"
_OUR_KEYS = (native.KEY, native.SUBSET_KEY, IGNORE_KEY, SILENCE_KEY)
# What we write on a managed monitor asks for nothing.
_MARKS = (ownership.APPLIED_AS_ANNOTATION, ownership.REPAIR_ANNOTATION, ownership.SOURCE_ANNOTATION)
# A regex for our own keys and their misspellings, since a misspelt one holds its subject.
KEYS = f"(?!(?:{'|'.join(_MARKS)})$)(?i:scrapeplan).*"
_LOOKS_OURS = re.compile(KEYS)


def has_annotations(member: Resource) -> bool:
    return any(dig(member.body, *path) for path in _paths(member.ref.kind))


def is_ignored(subject: Ref, member: Resource) -> bool:
    """Returns whether the member has `scrapeplan/ignore` switched on.

    Raises BrokenAnnotationError for one of our keys that is misspelt or has a bad value.
    """
    everywhere = list(_places(subject, member))
    for annotations in everywhere:
        if IGNORE_KEY in annotations.values and annotation_values.switch(annotations, IGNORE_KEY):
            return True
    for annotations in everywhere:
        for key in annotations.values:
            if _LOOKS_OURS.match(key) and key not in _OUR_KEYS:
                fix = suggestion(key, _OUR_KEYS)
                raise BrokenAnnotationError(annotations.invalid(key, "unknown annotation", fix))
    return False


def parsed(
    subject: Ref, member: Resource, conventions: Sequence[Convention]
) -> list[tuple[Convention, ParsedAnnotations]]:
    """Returns what each convention asks of this member of a subject, the winner first."""
    everywhere = list(_places(subject, member))
    placed, misplaced = [], []
    for convention in conventions:
        # No other tool reads its annotations on an entry, so there they ask for nothing.
        if member.ref.kind in kinds.EXTERNAL and not convention.on_entries:
            continue
        for annotations in everywhere:
            if found := asked(convention, annotations):
                if _belongs(convention, annotations):
                    placed.append((convention, found))
                elif not _is_overruled(found, convention, everywhere):
                    misplaced.append((convention, _misplaced(subject, member, found)))
    # Charts often put the same annotations in both places, which does no harm.
    return placed or misplaced[:1]


def _places(subject: Ref, member: Resource) -> Iterator[Annotations]:
    for path in _paths(member.ref.kind):
        if values := dig(member.body, *path):
            yield Annotations(subject, values, Place(member, path))


@cache
def _paths(kind: str) -> list[tuple[str, ...]]:
    template = workloads.template_path(kind) if kind != "Service" else ()
    # A CronJob's Job template has metadata too, and it is easily taken for the pod's.
    bases = dict.fromkeys([(), template[:-2], template])
    return [(*base, "metadata", "annotations") for base in bases]


def _belongs(convention: Convention, annotations: Annotations) -> bool:
    kind = annotations.place.resource.ref.kind
    if kind == "Service":
        return convention.on_services
    base = annotations.place.path[:-2]
    return base == workloads.template_path(kind) or (convention.on_workloads and not base)


def _is_overruled(
    found: ParsedAnnotations, convention: Convention, everywhere: list[Annotations]
) -> bool:
    """Returns whether the same key is also in the right place, where it has the last word."""
    key = found.place.path[-1]
    return any(key in each.values and _belongs(convention, each) for each in everywhere)


def asked(convention: Convention, annotations: Annotations) -> ParsedAnnotations | None:
    """Returns what one convention asks for. A broken request has findings and no scrapes."""
    try:
        return convention.read(annotations)
    except BrokenAnnotationError as error:
        return ParsedAnnotations(annotations.place, findings=error.findings)


def _misplaced(subject: Ref, member: Resource, found: ParsedAnnotations) -> ParsedAnnotations:
    kind = member.ref.kind
    template = "the pod template of its workload"
    if kind != "Service":
        template = ".".join((*workloads.template_path(kind), "metadata", "annotations"))
    finding: Finding = MISPLACED.finding(
        subject,
        f"the scrape annotation is on the {kind} and not on its pods, so it has no effect",
        f"Move it to {template}.",
        found.place.locate(),
    )
    return replace(found, scrapes=(), findings=(finding,))
