"""Changed files, and parts of sources, that may bear on scraping and that were not understood."""

from collections import defaultdict
from collections.abc import Iterator

from scrapeplan.features.diff import edits
from scrapeplan.features.diff.records import Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.inventory import operated
from scrapeplan.inventory.index import PassedOver
from scrapeplan.inventory.resources import Ref


def between(before: Side, after: Side) -> Iterator[Unknown]:
    yield from _passed_over(before, after)
    yield from _shadowed(before, after)
    known = {(each.object or each.location.file, each.reason) for each in before.inventory.unread}
    for each in after.inventory.unread:
        if (each.object or each.location.file, each.reason) not in known:
            yield Unknown.of_unread(each)


def _passed_over(before: Side, after: Side) -> Iterator[Unknown]:
    old, new = _by_identity(before), _by_identity(after)
    for key in sorted(old.keys() | new.keys(), key=str):
        was, now = old.get(key, []), new.get(key, [])
        digests = {each.digest for each in was} ^ {each.digest for each in now}
        differing = ((e, _concern(e, before, after)) for e in (*now, *was) if e.digest in digests)
        entry, concern = next((each for each in differing if each[1]), (None, None))
        if entry is not None:
            verb = _verb(entry, bool(was), bool(now), before, after)
            subject = entry.object or f"this {entry.what}"
            reason = f"{subject} {verb}, and {concern}"
            yield Unknown(reason, entry.origin.locate(), entry.object, entry in was and not now)


def _verb(entry: PassedOver, was: bool, now: bool, before: Side, after: Side) -> str:
    """A Rollout is passed over only while its template is missing, and exists all the same."""
    had, has = (entry.object in side.revision.inputs.sources.objects for side in (before, after))
    if (was or had) and (now or has):
        return "changed"
    return "was added" if now else "was deleted"


def _by_identity(side: Side) -> dict[Ref | str, list[PassedOver]]:
    found = defaultdict[Ref | str, list[PassedOver]](list)
    for each in side.revision.inputs.sources.passed_over:
        found[each.object or side.revision.name_in_head(each.origin.file)].append(each)
    return found


def _concern(entry: PassedOver, before: Side, after: Side) -> str | None:
    if operated.has_stand_in(entry, after.inventory):
        return None
    jobs = [each for side in (before, after) for each in side.analysis.prediction.plain]
    if own := [each for each in jobs if each.written.location.file == entry.origin.file]:
        return next((gap for each in own for gap in each.gaps), None)
    # A SealedSecret or an ExternalSecret has the name of the Secret that it stands for.
    for server in after.analysis.prediction.servers:
        holder = (server.ref.namespace, server.additional_configs_secret)
        if entry.object and "Secret" in entry.what and entry.object[1:] == holder:
            return entry.concern or f"it holds the additionalScrapeConfigs of {server.ref}"
    return entry.concern


def _shadowed(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields the edits to a definition that lost to another, as a Kustomize patch's base does."""
    old = {each.ref: each for each in before.revision.inputs.sources.shadowed}
    for now in after.revision.inputs.sources.shadowed:
        if now.ref.kind == "Ingress" and not _reads_ingresses(after):
            continue
        for edit in edits.between(old.get(now.ref, now), now)[:1]:
            reason = (
                f"{now.ref} changed, and it is defined again, as by a patch that was not applied"
            )
            yield Unknown(reason, edit.cause.location, now.ref)


def _reads_ingresses(side: Side) -> bool:
    found = side.analysis.prediction
    pools = [*(p for each in found.outcomes for p in each.pools), *(e.pool for e in found.plain)]
    return any(each.reads_ingresses for each in pools)
