"""Changed documents, and parts of sources, whose content was not understood at all."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePath

from scrapeplan.features.diff.records import Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.inventory.index import PassedOver
from scrapeplan.inventory.resources import Ref
from scrapeplan.sources.non_inputs import is_no_input


def between(before: Side, after: Side) -> Iterator[Unknown]:
    yield from _changed_entries(before, after)
    known = {(part.object or part.location.file, part.reason) for part in before.inventory.unread}
    for part in after.inventory.unread:
        if (part.object or part.location.file, part.reason) not in known:
            yield Unknown.of_unread(part)


def _changed_entries(before: Side, after: Side) -> Iterator[Unknown]:
    old, new = _by_identity(before), _by_identity(after)
    for identity in sorted(old.keys() | new.keys(), key=str):
        was, now = old.get(identity, []), new.get(identity, [])
        digests = {entry.digest for entry in was} ^ {entry.digest for entry in now}
        for entry in (entry for entry in (*now, *was) if entry.digest in digests):
            if concern := _concern(entry, before, after):
                # A Rollout is listed only while its template is missing, and exists all the same.
                had, has = (
                    entry.object in s.revision.inputs.sources.objects for s in (before, after)
                )
                verb = (
                    "was added" if not (was or had) else "changed" if now or has else "was deleted"
                )
                reason = f"{entry.object or f'this {entry.what}'} {verb}, and {concern}"
                yield Unknown(reason, entry.origin.locate(), entry.object, is_in_base=not now)
                break


def _by_identity(side: Side) -> dict[Ref | str, list[PassedOver]]:
    """Groups the entries that are compared as a whole by their object, or else by their file."""
    entries = defaultdict[Ref | str, list[PassedOver]](list)
    for entry in side.revision.inputs.sources.passed_over:
        if entry.digest:
            entries[entry.object or side.revision.name_in_head(entry.origin.file)].append(entry)
    return entries


def _concern(entry: PassedOver, before: Side, after: Side) -> str | None:
    """Returns why a change to this entry may bear on scraping, or None if it cannot."""
    file = entry.origin.file
    jobs = [job for side in (before, after) for job in side.analysis.prediction.plain]
    if own := [job for job in jobs if job.written.location.file == file]:
        return next((gap for job in own for gap in job.gaps), None)
    if entry.concern or entry.object:
        return entry.concern
    is_taskfile = PurePath(file).name.lower().startswith("taskfile")
    return None if is_taskfile or is_no_input(file) else "it is no Kubernetes object"
