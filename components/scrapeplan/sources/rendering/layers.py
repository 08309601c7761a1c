"""The inventories of a run's rendered sources, for one tree or for two that are compared."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from scrapeplan.errors import InputError
from scrapeplan.inventory.index import Inventory, Unread
from scrapeplan.settings import PulumiSource, Source
from scrapeplan.sources import trees
from scrapeplan.sources.rendering import comparing, inventories, listing, outputs
from scrapeplan.sources.rendering.discovery import changed_files
from scrapeplan.sources.rendering.discovery.pulumi_programs import Projects
from scrapeplan.sources.rendering.outputs import Output
from scrapeplan.sources.rendering.records import BrokenError
from scrapeplan.sources.rendering.repository import Repository
from scrapeplan.sources.rendering.session import Session
from scrapeplan.sources.trees import Tree

_MOST_REASONS = 5


def read(session: Session, source: Source, root: Path, tree: Tree) -> Inventory:
    """Renders one source in one tree, and tells the user of each part that failed."""
    output = outputs.of(session, source, root, tree)
    _require_usable(session, output)
    inventory = inventories.of(output)
    for unread in inventory.unread:
        session.say(f"{unread.location}: {unread.reason}.".removeprefix(": "))
    return inventory


def file_change_times(source: Source, root: Path) -> object:
    """Returns a value that differs once a file in the source's repository has changed."""
    start = Path(os.path.abspath(root / ("." if source.command else source.target)))  # noqa: PTH100
    repository, top = outputs.repository_at(Session(), start, trees.current())
    if top == Path(top.anchor):
        repository = Repository(start)
    paths = [repository.folder / file for file in listing.files_in(repository)]
    paths += [root / file for file in source.values]
    change_times = []
    for path in paths:
        with suppress(OSError):
            change_times.append((path, path.stat().st_ctime_ns))
    return change_times


def read_both_sides(
    session: Session, old: Sequence[Source], new: Sequence[Source], root: Path, base: Tree
) -> tuple[dict[int, Inventory], dict[int, Inventory]]:
    """Returns the inventory of each rendered source of the base and of the head, by its index."""
    working = Tree(base.top)
    comparing.trust_hosts_of(session, outputs.repository_at(session, Path.cwd(), base)[0])
    olds = {i: source for i, source in enumerate(old) if source.is_rendered}
    news = {i: source for i, source in enumerate(new) if source.is_rendered}
    before, after = dict[int, Inventory](), dict[int, Inventory]()
    for i, j in _pairs(olds, news):
        source = olds[i] if j is None and i is not None else news[j or 0]
        base_output = outputs.of(session, olds[i], root, base) if i is not None else None
        head_output = outputs.of(session, source, root, working) if j is not None else None
        if (
            head_output
            and head_output.is_missing
            and (base_output is None or base_output.is_missing)
        ):
            _require_usable(session, head_output)
        # A source that only one side has, or whose folder only one has, was added or deleted.
        if base_output is None or base_output.is_missing:
            base_output = outputs.empty(session, source, root, base)
        if head_output is None or head_output.is_missing:
            head_output = outputs.empty(session, source, root, working)
        base_inventory, head_inventory = comparing.comparable_inventories(
            session, base_output, head_output
        )
        if i is not None:
            before[i] = base_inventory
        # A removed source gets an index past the head's, so its unread parts are still reported.
        after[len(new) + len(after) if j is None else j] = head_inventory
    return before, after


def unread_changes(
    session: Session,
    sources: Sequence[Source],
    root: Path,
    base: Tree,
    changed: set[str],
    read_as_files: set[str],
) -> tuple[Unread, ...]:
    """Returns a record for each of the changed paths that may matter, and that no source reads."""
    sides = (base, Tree(base.top))
    rendered = (
        outputs.of(session, source, root, tree)
        for source in sources
        if source.is_rendered
        for tree in sides
    )
    used = read_as_files.union(*(output.repository.used for output in rendered))
    old, head = (outputs.repository_at(session, Path.cwd(), tree)[0] for tree in sides)
    projects = Projects(session.settings, old, head, changed)
    previewed = [
        source.model_copy(update={"pulumi": os.path.relpath(root / source.pulumi, base.top)})
        for source in sources
        if isinstance(source, PulumiSource)
    ]
    unread = changed_files.unaccounted(
        session.settings, old, head, changed, used, projects, previewed
    )
    return tuple(part._replace(holds_deletions=False) for part in unread)


def notes_on_untouched_parts(layers: Iterable[Inventory]) -> Iterator[str]:
    """Yields sentences on the parts that were not rendered, and that the change leaves alone."""
    parts = [part for inventory in layers for part in inventory.unread if not part.is_touched]
    yield from (f"Not touched by this change: {part.reason}." for part in parts[:_MOST_REASONS])
    if rest := [str(part.object or part.location) for part in parts[_MOST_REASONS:]]:
        yield f"Not rendered either, as `check` explains: {', '.join(dict.fromkeys(rest))}."


def _pairs(olds: dict[int, Source], news: dict[int, Source]) -> list[tuple[int | None, int | None]]:
    """Pairs equal sources, then those of one folder or chart, then those that are left."""
    pairs, olds, news = list[tuple[int | None, int | None]](), dict(olds), dict(news)
    for key in (Source.model_dump, lambda source: source.target, lambda _: None):
        for j, source in list(news.items()):
            i = next((i for i, old in olds.items() if key(old) == key(source)), None)
            if i is not None:
                pairs.append((i, j))
                del olds[i], news[j]
    return [*pairs, *((i, None) for i in olds), *((None, j) for j in news)]


def _require_usable(session: Session, output: Output) -> None:
    """Raises InputError if a source that a flag names is broken as a whole.

    A stack's source is reported as not rendered instead.
    """
    failures = output.rendering.unrendered
    is_whole = len(failures) == 1 and failures[0].about is None and not output.rendering.objects
    if is_whole and isinstance(failures[0].error, BrokenError) and session.is_strict:
        unread = inventories.as_unread(output, failures[0])
        raise InputError(f"{unread.location}: {unread.reason}. Correct it.".removeprefix(": "))
