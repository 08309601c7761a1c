"""Changed documents, and parts of sources, whose content was not understood at all."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePath

from scrapeplan.features.diff.records import Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.inventory.index import UnmodelledDocument
from scrapeplan.inventory.resources import Ref
from scrapeplan.sources.non_inputs import is_no_input


def between(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields the changed documents that were not understood, and the newly unreadable parts."""
    yield from _changed_entries(before, after)
    known = {(part.object or part.location.file, part.reason) for part in before.inventory.unread}
    for part in after.inventory.unread:
        if (part.object or part.location.file, part.reason) not in known:
            yield Unknown.of_unread(part)


def _changed_entries(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields one Unknown for each skipped object or file whose change may bear on scraping."""
    old, new = _by_identity(before), _by_identity(after)
    for identity in sorted(old.keys() | new.keys(), key=str):
        old_entries, new_entries = old.get(identity, []), new.get(identity, [])
        differing = {entry.digest for entry in old_entries} ^ {
            entry.digest for entry in new_entries
        }
        for entry in (*new_entries, *old_entries):
            if entry.digest not in differing or not (concern := _concern(entry, before, after)):
                continue
            # A Rollout is listed only while its template is missing, and exists all the same.
            if not old_entries and entry.object not in before.revision.inputs.sources.objects:
                verb = "was added"
            elif new_entries or entry.object in after.revision.inputs.sources.objects:
                verb = "changed"
            else:
                verb = "was deleted"
            reason = f"{entry.object or f'this {entry.what}'} {verb}, and {concern}"
            yield Unknown(reason, entry.origin.locate(), entry.object, is_in_base=not new_entries)
            break


def _by_identity(side: Side) -> dict[Ref | str, list[UnmodelledDocument]]:
    """Groups the entries that are compared as a whole by their object, or else by their file."""
    entries = defaultdict[Ref | str, list[UnmodelledDocument]](list)
    for entry in side.revision.inputs.sources.passed_over:
        if entry.digest:
            entries[entry.object or side.revision.name_in_head(entry.origin.file)].append(entry)
    return entries


def _concern(entry: UnmodelledDocument, before: Side, after: Side) -> str | None:
    """Returns why a change to this entry may bear on scraping, or None if it cannot."""
    file = entry.origin.file
    jobs = [job for side in (before, after) for job in side.analysis.prediction.plain]
    if own := [job for job in jobs if job.written.location.file == file]:
        return next((gap for job in own for gap in job.gaps), None)
    if entry.concern or entry.object:
        return entry.concern
    is_taskfile = PurePath(file).name.lower().startswith("taskfile")
    return None if is_taskfile or is_no_input(file) else "it is no Kubernetes object"
