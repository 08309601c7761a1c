"""The inventories of a base and of the working tree, made so that they can be compared.

A part that one side could not render keeps the other side's objects, since those are unknown
and not lost. Random values are made equal, and each difference is located at its edit.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from scrapeplan.inventory.index import Inventory, Unread
from scrapeplan.inventory.resources import FieldPath, Location, Ref
from scrapeplan.sources import progress
from scrapeplan.sources.rendering import inventories, listing
from scrapeplan.sources.rendering.blame.tracing import Tracer, changed_files
from scrapeplan.sources.rendering.deployers import applied_state, gitops
from scrapeplan.sources.rendering.helm import hooks
from scrapeplan.sources.rendering.kustomize import staging
from scrapeplan.sources.rendering.outputs import Output, chart_setting
from scrapeplan.sources.rendering.records import (
    AbsentError,
    BrokenError,
    Rendered,
    RenderError,
    Rendering,
    Unrendered,
    changed_paths,
    value_at,
    with_value,
)
from scrapeplan.sources.rendering.remote import downloads
from scrapeplan.sources.rendering.repository import MANIFEST_SUFFIXES, Repository
from scrapeplan.sources.rendering.session import Session


def trust_hosts_of(session: Session, base: Repository) -> None:
    """For a stranger's pull request, lets the session fetch from the hosts that the base names."""

    def urls_in_base() -> frozenset[str]:
        suffixes = (*MANIFEST_SUFFIXES, *staging.FILE_NAMES)
        paths = (path for path in listing.files_in(base) if path.endswith(suffixes))
        return downloads.urls_named_in(listing.text_of(base, path) for path in paths)

    if session.is_untrusted:
        session.trusted_urls = session.once("trusted URLs", urls_in_base)


def comparable_inventories(
    session: Session, base: Output, head: Output
) -> tuple[Inventory, Inventory]:
    """Returns the base's and the head's inventory of one source, ready to be compared."""
    if head.source.command is not None:
        _mark_all_files_used(base, head)
    old, new = (
        inventories.with_unusable_as_unrendered(base),
        inventories.with_unusable_as_unrendered(head),
    )
    olds = {obj.ref: obj for obj in old.objects}
    new.objects = hooks.after_upgrade(olds, new.objects)
    news = {obj.ref: obj for obj in new.objects}
    with progress.step("Finding the edited lines"):
        steady = without_randomness(olds, news)
        new.objects = [steady.get(obj, obj) for obj in new.objects]
        applied = applied_state.as_applied(session, head, old, new)
        old, new = applied.old, applied.new
        news = {obj.ref: obj for obj in new.objects}
        # `held` are the base's objects that the head keeps, and `lent` the other way round.
        held = _objects_of_failed_parts(olds, news, new, old) | applied.kept
        lent = _objects_of_failed_parts(news, olds, old, new)
        tracer = Tracer(base, head, olds | lent, news | held)

    def in_base(obj: Rendered, path: FieldPath) -> Location:
        locator = (head if lent.get(obj.ref) is obj else base).locator
        if not path and obj.ref not in news:
            # If a deployer's file was deleted, point at the deployer: the template is still there.
            for ancestor in reversed(obj.lineage()[1:]):
                if gitops.is_deployer(ancestor) and _is_deleted(head, ancestor.file):
                    return locator.location(locator.place(ancestor, path))
        return locator.location(locator.place(obj, path))

    def in_head(obj: Rendered, path: FieldPath) -> Location:
        if held.get(obj.ref) is obj:
            return in_base(obj, path)
        own = head.locator.place(obj, path)
        is_exact = own is not None and own.is_exact
        # A new object's fields each have a line of their own, whatever brought it in.
        edited = None if is_exact and obj.ref not in olds and path else tracer.edited(obj.ref, path)
        return head.locator.location(
            edited or (own if is_exact else tracer.main_edit_in_part_of(obj) or own)
        )

    def removed_at(obj: Rendered) -> Location | None:
        """Returns the location of the edit that removed an object, if that is known."""
        edited = None if obj.ref in news or obj.ref in held else tracer.edited(obj.ref, ())
        # For a deleted file, an edit elsewhere would be a guess.
        is_deleted = obj.file is not None and obj.file not in head.repository.contents
        if edited is None or (is_deleted and edited.file not in obj.files()):
            return None
        return head.locator.location(edited)

    unread = _unread_parts(base, head, old, new, olds, tracer)
    unread += applied.unread(head, tracer)
    # A part that the change does not touch is unread in the base as well.
    untouched = [part for part in unread if not part.is_touched]
    return (
        inventories.build_inventory(
            base, [*old.objects, *lent.values()], untouched, in_base, removed_at
        ),
        inventories.build_inventory(head, [*new.objects, *held.values()], unread, in_head),
    )


def _is_deleted(head: Output, file: str | None) -> bool:
    with suppress(RenderError):
        return file is not None and not head.repository.is_file(file)
    return False


def _objects_of_failed_parts(
    having: Mapping[Ref, Rendered],
    lacking: Mapping[Ref, Rendered],
    side: Rendering,
    other: Rendering,
) -> dict[Ref, Rendered]:
    """Returns the objects in `having` that `lacking` lacks only because their part failed.

    `side` is the rendering behind `lacking`, and `other` the one behind `having`.
    """
    failed_alike = {(part.name, str(part.error)) for part in other.unrendered}
    parts = {
        part.parts[-1]
        for part in side.unrendered
        if (part.name, str(part.error)) not in failed_alike
    }
    # An ApplicationSet's stand-in cluster has given way to real ones, which have its objects now.
    parts |= {
        part.name
        for part in other.unrendered
        if part.entries is not None and part.about and part.about.ref in lacking
    } - {part.name for part in side.unrendered}
    return {
        ref: obj
        for ref, obj in having.items()
        if parts and ref not in lacking and not parts.isdisjoint((*obj.parts, str(ref)))
    }


def _unread_parts(
    base: Output,
    head: Output,
    old: Rendering,
    new: Rendering,
    olds: Mapping[Ref, Rendered],
    tracer: Tracer,
) -> list[Unread]:
    """Returns the parts that were not rendered, each marked with what the change does to it."""
    before = {(part.name, part.fingerprint) for part in old.unrendered}
    rendered = {name for ref, obj in olds.items() for name in (*obj.parts, str(ref))}
    rendered -= {part.name for part in old.unrendered if isinstance(part.error, BrokenError)}
    is_command = head.source.command is not None
    any_edit = is_command and changed_files(base, head, base.repository.used | head.repository.used)
    records = []

    def add(output: Output, part: Unrendered, is_touched: bool, is_broken: bool = False) -> None:
        if is_touched or not inventories.is_skipped(head, part):
            edited = tracer.behind(part) if is_touched else None
            unread = inventories.as_unread(head if edited else output, part, edited)
            is_skipped = inventories.is_skipped(head, part)
            if head.source.helm and _may_lack_values(part) and not is_broken:
                unread = unread._replace(setting=chart_setting(head.path))
            records.append(
                unread._replace(
                    is_touched=is_touched,
                    is_broken=is_broken,
                    holds_deletions=output is head and not is_skipped,
                )
            )

    for failure in new.unrendered:
        is_changed = (failure.name, failure.fingerprint) not in before
        is_touched = is_changed or (bool(any_edit) and failure.about is None)
        if failure.entries is not None:
            earlier = [part for part in old.unrendered if part.name == failure.name]
            lost = any(not (part.entries or set()) <= failure.entries for part in earlier)
            is_touched = bool(earlier) and (is_touched or lost)
        was_deleted = isinstance(failure.error, AbsentError) and failure.error.ref in olds
        is_fault = was_deleted or isinstance(failure.error, BrokenError)
        add(head, failure, is_touched, is_touched and is_fault and failure.parts[-1] in rendered)
    failed_in_head = {failure.name for failure in new.unrendered}
    failing = {failure.parts[-1] for failure in new.unrendered if failure.name == failure.parts[-1]}
    for failure in old.unrendered:
        if failure.name not in failed_in_head and failing.isdisjoint(failure.parts):
            add(base, replace(failure, error=RenderError(f"in the base, {failure.error}")), True)
    revisions = {failure.name: failure.fingerprint for failure in old.revisions}
    for failure in new.revisions:
        if revisions.get(failure.name, failure.fingerprint) != failure.fingerprint:
            add(head, failure, True)
            records[-1] = records[-1]._replace(holds_deletions=False)
    return records


def _may_lack_values(part: Unrendered) -> bool:
    """Returns whether Helm refused a chart of the repository that no deployer gives values to."""
    is_local = any(file.endswith("Chart.yaml") for file in part.files)
    return is_local and part.about is None and isinstance(part.error, BrokenError)


def without_randomness(
    olds: Mapping[Ref, Rendered], news: Mapping[Ref, Rendered]
) -> dict[Rendered, Rendered]:
    """Maps each head object with random fields to a copy that has the base's values there.

    A field is random if it differs when Helm renders the same chart twice.
    """
    replacements = {}
    gone = [obj for ref, obj in olds.items() if ref not in news]
    for ref, new in news.items():
        old = olds.get(ref) or next(
            (removed for removed in gone if _is_from_same_template(removed, new)), None
        )
        if new.again is None or old is None or old.body == new.body:
            continue
        with suppress(RenderError):
            first, second = new.again()
            body = new.body
            for path in changed_paths(first, second):
                if value_at(body, path) == value_at(first, path):
                    body = with_value(body, path, value_at(old.body, path))
            if body is not new.body:
                replacements[new] = replace(new, body=body)
    return replacements


def _is_from_same_template(old: Rendered, new: Rendered) -> bool:
    """Whether two objects may differ only by a random name."""
    return (old.parts, old.template, old.ref.kind) == (new.parts, new.template, new.ref.kind)


def _mark_all_files_used(*outputs: Output) -> None:
    """Marks every file but the docs as used, since a command may read any of them."""
    for repository in (output.repository for output in outputs):
        for path in listing.files_in(repository):
            if not path.endswith(listing.DOCS_SUFFIXES):
                listing.text_of(repository, path, is_used=True)
