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
from scrapeplan.sources.rendering import (
    applying,
    downloads,
    gitops,
    hooks,
    inventories,
    listing,
    staging,
)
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
from scrapeplan.sources.rendering.repository import MANIFEST_SUFFIXES, Repository
from scrapeplan.sources.rendering.session import Session
from scrapeplan.sources.rendering.tracing import Tracer, changed_files


def trust_hosts_of(session: Session, base: Repository) -> None:
    """For a stranger's pull request, lets the session fetch from the hosts that the base names."""

    def named() -> frozenset[str]:
        suffixes = (*MANIFEST_SUFFIXES, *staging.FILE_NAMES)
        paths = (path for path in listing.files_in(base) if path.endswith(suffixes))
        return downloads.urls_named_in(listing.text_of(base, path) for path in paths)

    if session.is_untrusted:
        session.trusted_urls = session.once("trusted URLs", named)


def both(session: Session, base: Output, head: Output) -> tuple[Inventory, Inventory]:
    if head.source.command is not None:
        _read_everything(base, head)
    old, new = inventories.checked(base), inventories.checked(head)
    olds = {found.ref: found for found in old.objects}
    new.objects = hooks.after_upgrade(olds, new.objects)
    news = {found.ref: found for found in new.objects}
    with progress.step("Finding the edited lines"):
        steadied = _without_randomness(olds, news)
        new.objects = [steadied.get(each, each) for each in new.objects]
        applied = applying.as_applied(session, head, old, new)
        old, new = applied.old, applied.new
        news = {each.ref: each for each in new.objects}
        held, lent = _held(olds, news, new, old) | applied.kept, _held(news, olds, old, new)
        tracer = Tracer(base, head, olds | lent, news | held)

    def in_base(each: Rendered, path: FieldPath) -> Location:
        locator = (head if lent.get(each.ref) is each else base).locator
        # A template that stays is not what was deleted. The object that asked for it is.
        askers = () if path or each.ref in news else reversed(each.lineage()[1:])
        gone = next((e for e in askers if gitops.leads_on(e) and _is_deleted(head, e.file)), each)
        return locator.location(locator.place(gone, path))

    def in_head(each: Rendered, path: FieldPath) -> Location:
        if held.get(each.ref) is each:
            return in_base(each, path)
        own = head.locator.place(each, path)
        is_exact = own is not None and own.is_exact
        # A new object's fields each have a line of their own, whatever brought it in.
        edited = (
            None if is_exact and each.ref not in olds and path else tracer.edited(each.ref, path)
        )
        return head.locator.location(
            edited or (own if is_exact else tracer.in_part_of(each) or own)
        )

    def removed_at(each: Rendered) -> Location | None:
        edited = None if each.ref in news or each.ref in held else tracer.edited(each.ref, ())
        # For a deleted file, an edit elsewhere would be a guess.
        is_deleted = each.file is not None and each.file not in head.repository.contents
        if edited is None or (is_deleted and edited.file not in each.files()):
            return None
        return head.locator.location(edited)

    unread = _unread(base, head, old, new, olds, tracer)
    unread += applied.unread(head, tracer)
    # What both sides lack alike is no news.
    untouched = [each for each in unread if not each.is_touched]
    return (
        inventories.built(base, [*old.objects, *lent.values()], untouched, in_base, removed_at),
        inventories.built(head, [*new.objects, *held.values()], unread, in_head),
    )


def _is_deleted(head: Output, file: str | None) -> bool:
    with suppress(RenderError):
        return file is not None and not head.repository.is_file(file)
    return False


def _held(
    having: Mapping[Ref, Rendered],
    lacking: Mapping[Ref, Rendered],
    side: Rendering,
    other: Rendering,
) -> dict[Ref, Rendered]:
    """Returns the objects that a side lacks only because it could not render their part."""
    same = {(each.name, str(each.error)) for each in other.unrendered}
    parts = {each.parts[-1] for each in side.unrendered if (each.name, str(each.error)) not in same}
    # An ApplicationSet's stand-in cluster has given way to real ones, which have its objects now.
    parts |= {
        part.name
        for part in other.unrendered
        if part.entries is not None and part.about and part.about.ref in lacking
    } - {part.name for part in side.unrendered}
    return {
        ref: each
        for ref, each in having.items()
        if parts and ref not in lacking and not parts.isdisjoint((*each.parts, str(ref)))
    }


def _unread(
    base: Output,
    head: Output,
    old: Rendering,
    new: Rendering,
    olds: Mapping[Ref, Rendered],
    tracer: Tracer,
) -> list[Unread]:
    """Returns the parts that were not rendered, each marked with what the change does to it."""
    before = {(each.name, each.fingerprint) for each in old.unrendered}
    rendered = {part for ref, each in olds.items() for part in (*each.parts, str(ref))}
    rendered -= {each.name for each in old.unrendered if isinstance(each.error, BrokenError)}
    is_command = head.source.command is not None
    any_edit = is_command and changed_files(base, head, base.repository.used | head.repository.used)
    found = []

    def add(output: Output, part: Unrendered, is_touched: bool, is_broken: bool = False) -> None:
        if is_touched or not inventories.is_skipped(head, part):
            edited = tracer.behind(part) if is_touched else None
            unread = inventories.as_unread(head if edited else output, part, edited)
            is_skipped = inventories.is_skipped(head, part)
            if head.source.helm and _may_lack_values(part) and not is_broken:
                unread = unread._replace(setting=chart_setting(head.path))
            found.append(
                unread._replace(
                    is_touched=is_touched,
                    is_broken=is_broken,
                    holds_deletions=output is head and not is_skipped,
                )
            )

    for each in new.unrendered:
        is_touched = (bool(any_edit) and each.about is None) or (
            each.name,
            each.fingerprint,
        ) not in before
        if each.entries is not None:
            earlier = [part for part in old.unrendered if part.name == each.name]
            lost = any(not (part.entries or set()) <= each.entries for part in earlier)
            is_touched = bool(earlier) and (is_touched or lost)
        was_deleted = isinstance(each.error, AbsentError) and each.error.ref in olds
        is_fault = was_deleted or isinstance(each.error, BrokenError)
        add(head, each, is_touched, is_touched and is_fault and each.parts[-1] in rendered)
    now = {each.name for each in new.unrendered}
    failing = {each.parts[-1] for each in new.unrendered if each.name == each.parts[-1]}
    for each in old.unrendered:
        if each.name not in now and failing.isdisjoint(each.parts):
            add(base, replace(each, error=RenderError(f"in the base, {each.error}")), True)
    revisions = {each.name: each.fingerprint for each in old.revisions}
    for each in new.revisions:
        if revisions.get(each.name, each.fingerprint) != each.fingerprint:
            add(head, each, True)
            found[-1] = found[-1]._replace(holds_deletions=False)
    return found


def _may_lack_values(part: Unrendered) -> bool:
    """Returns whether Helm refused a chart of the repository that no deployer gives values to."""
    is_local = any(file.endswith("Chart.yaml") for file in part.files)
    return is_local and part.about is None and isinstance(part.error, BrokenError)


def _without_randomness(
    olds: Mapping[Ref, Rendered], news: Mapping[Ref, Rendered]
) -> dict[Rendered, Rendered]:
    """Returns what to use for each object that differs from itself when it is rendered twice."""
    found = {}
    gone = [each for ref, each in olds.items() if ref not in news]
    for ref, new in news.items():
        old = olds.get(ref) or next((e for e in gone if _is_twin(e, new)), None)
        if new.again is None or old is None or old.body == new.body:
            continue
        with suppress(RenderError):
            first, second = new.again()
            body = new.body
            for path in changed_paths(first, second):
                if value_at(body, path) == value_at(first, path):
                    body = with_value(body, path, value_at(old.body, path))
            if body is not new.body:
                found[new] = replace(new, body=body)
    return found


def _is_twin(old: Rendered, new: Rendered) -> bool:
    """Whether two objects may differ only by a random name."""
    return (old.parts, old.template, old.ref.kind) == (new.parts, new.template, new.ref.kind)


def _read_everything(*outputs: Output) -> None:
    """A command may read any file, so an edit to any but the docs touches it."""
    for repository in (each.repository for each in outputs):
        for path in listing.files_in(repository):
            if not path.endswith(listing.DOCS_SUFFIXES):
                listing.text_of(repository, path, is_used=True)
