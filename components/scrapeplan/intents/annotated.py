"""Reads the annotations of a subject's members, and notices those in the wrong place."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from scrapeplan.errors import suggestion
from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import annotation_values
from scrapeplan.intents.annotation_values import BrokenAnnotationError
from scrapeplan.intents.conventions import native
from scrapeplan.intents.records import Annotations, Convention, ParsedAnnotations, RequestPlace
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import Ref, Resource, dig

MISPLACED = Check("annotation/misplaced", "warning")

IGNORE_KEY = "scrapeplan/ignore"
SILENCE_KEY = "scrapeplan/silence"
_OUR_KEYS = (native.KEY, native.SUBSET_KEY, IGNORE_KEY, SILENCE_KEY)
# The annotations that scrapeplan itself writes on a managed monitor. They request nothing.
_MARKS = (ownership.APPLIED_AS_ANNOTATION, ownership.REPAIR_ANNOTATION, ownership.SOURCE_ANNOTATION)
# A regex for scrapeplan's keys and their misspellings, since a misspelt key holds its subject.
KEYS = f"(?!(?:{'|'.join(_MARKS)})$)(?i:scrapeplan).*"
_LOOKS_OURS = re.compile(KEYS)


def has_annotations(member: Resource) -> bool:
    """Returns whether the object or its pod template has any annotation at all."""
    return any(dig(member.body, *path) for path in _annotation_paths(member.ref.kind))


def is_ignored(subject: Ref, member: Resource) -> bool:
    """Returns whether the member has `scrapeplan/ignore` switched on.

    Raises BrokenAnnotationError for one of our keys that is misspelt or has a bad value.
    """
    everywhere = list(_annotation_maps(subject, member))
    for annotations in everywhere:
        if IGNORE_KEY in annotations.values and annotation_values.parse_boolean(
            annotations, IGNORE_KEY
        ):
            return True
    for annotations in everywhere:
        for key in annotations.values:
            if _LOOKS_OURS.match(key) and key not in _OUR_KEYS:
                fix = suggestion(key, _OUR_KEYS)
                raise BrokenAnnotationError(annotations.invalid(key, "unknown annotation", fix))
    return False


def read_member(
    subject: Ref, member: Resource, conventions: Sequence[Convention]
) -> list[tuple[Convention, ParsedAnnotations]]:
    """Returns what each convention asks of this member of a subject, the winner first."""
    everywhere = list(_annotation_maps(subject, member))
    placed, misplaced = [], []
    for convention in conventions:
        # Other tools ignore their annotations on a ServiceEntry or WorkloadEntry, so we do too.
        if member.ref.kind in kinds.EXTERNAL and not convention.on_entries:
            continue
        for annotations in everywhere:
            if request := read_convention(convention, annotations):
                if _is_well_placed(convention, annotations):
                    placed.append((convention, request))
                elif not _is_overruled(request, convention, everywhere):
                    misplaced.append((convention, _as_misplaced(subject, member, request)))
    # Charts often put the same annotations in both places, which does no harm.
    return placed or misplaced[:1]


def _annotation_maps(subject: Ref, member: Resource) -> Iterator[Annotations]:
    """Yields the annotations of the object itself, of its Job template and of its pod template."""
    for path in _annotation_paths(member.ref.kind):
        if values := dig(member.body, *path):
            yield Annotations(subject, values, RequestPlace(member, path))


@cache
def _annotation_paths(kind: str) -> list[tuple[str, ...]]:
    """Returns the field paths at which an object of this kind can have annotations."""
    template = workloads.template_path(kind) if kind != "Service" else ()
    # A CronJob's Job template has metadata too, and it is easily taken for the pod's.
    bases = dict.fromkeys([(), template[:-2], template])
    return [(*base, "metadata", "annotations") for base in bases]


def _is_well_placed(convention: Convention, annotations: Annotations) -> bool:
    """Returns whether the convention is read at the place where these annotations are."""
    kind = annotations.place.resource.ref.kind
    if kind == "Service":
        return convention.on_services
    base = annotations.place.path[:-2]
    return base == workloads.template_path(kind) or (convention.on_workloads and not base)


def _is_overruled(
    request: ParsedAnnotations, convention: Convention, everywhere: list[Annotations]
) -> bool:
    """Returns whether a misplaced annotation's key is also in the right place, where it wins."""
    key = request.place.path[-1]
    return any(
        key in annotations.values and _is_well_placed(convention, annotations)
        for annotations in everywhere
    )


def read_convention(convention: Convention, annotations: Annotations) -> ParsedAnnotations | None:
    """Returns what one convention asks for. A broken request has findings and no scrapes."""
    try:
        return convention.read(annotations)
    except BrokenAnnotationError as error:
        return ParsedAnnotations(annotations.place, findings=error.findings)


def _as_misplaced(subject: Ref, member: Resource, request: ParsedAnnotations) -> ParsedAnnotations:
    """Returns the request with no scrapes, and a finding that says where to move the annotation."""
    kind = member.ref.kind
    template = "the pod template of its workload"
    if kind != "Service":
        template = ".".join((*workloads.template_path(kind), "metadata", "annotations"))
    finding: Finding = MISPLACED.finding(
        subject,
        f"the scrape annotation is on the {kind} and not on its pods, so it has no effect",
        f"Move it to {template}.",
        request.place.locate(),
    )
    return replace(request, scrapes=(), findings=(finding,))
