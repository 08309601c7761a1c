"""The inventories of a run's rendered sources, for one tree or for two that are compared."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from scrapeplan.errors import InputError
from scrapeplan.inventory.index import Inventory, Unread
from scrapeplan.settings import Source
from scrapeplan.sources import trees
from scrapeplan.sources.rendering import changed_files, comparing, inventories, listing, outputs
from scrapeplan.sources.rendering.outputs import Output
from scrapeplan.sources.rendering.records import BrokenError
from scrapeplan.sources.rendering.repository import Repository
from scrapeplan.sources.rendering.session import Session
from scrapeplan.sources.trees import Tree

_MOST_REASONS = 5


def read(session: Session, source: Source, root: Path, tree: Tree) -> Inventory:
    output = outputs.of(session, source, root, tree)
    _require_usable(session, output)
    inventory = inventories.of(output)
    for each in inventory.unread:
        session.say(f"{each.location}: {each.reason}.".removeprefix(": "))
    return inventory


def state(source: Source, root: Path) -> object:
    """Returns a value that differs once a file in the source's repository has changed."""
    start = Path(os.path.abspath(root / ("." if source.command else source.target)))  # noqa: PTH100
    repository, top = outputs.repository_at(Session(), start, trees.current())
    if top == Path(top.anchor):
        repository = Repository(start)
    found = []
    for path in (
        *(repository.folder / e for e in listing.files_in(repository)),
        *(root / e for e in source.values),
    ):
        with suppress(OSError):
            found.append((path, path.stat().st_ctime_ns))
    return found


def compared(
    session: Session, old: Sequence[Source], new: Sequence[Source], root: Path, base: Tree
) -> tuple[dict[int, Inventory], dict[int, Inventory]]:
    """Returns the inventory of each rendered source of the base and of the head, by its index."""
    working = Tree(base.top)
    comparing.trust_hosts_of(session, outputs.repository_at(session, Path.cwd(), base)[0])
    olds, news = ({i: e for i, e in enumerate(side) if e.is_rendered} for side in (old, new))
    before, after = dict[int, Inventory](), dict[int, Inventory]()
    for i, j in _pairs(olds, news):
        source = olds[i] if j is None and i is not None else news[j or 0]
        was = outputs.of(session, olds[i], root, base) if i is not None else None
        now = outputs.of(session, source, root, working) if j is not None else None
        if now and now.is_missing and (was is None or was.is_missing):
            _require_usable(session, now)
        # A source that only one side has, or whose folder only one has, was added or deleted.
        was, now = (
            outputs.empty(session, source, root, tree) if each is None or each.is_missing else each
            for each, tree in ((was, base), (now, working))
        )
        one, other = comparing.both(session, was, now)
        before |= {} if i is None else {i: one}
        # What is unknown of a source that is gone has to be said all the same.
        after[len(new) + len(after) if j is None else j] = other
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
        outputs.of(session, e, root, tree) for e in sources if e.is_rendered for tree in sides
    )
    used = read_as_files.union(*(output.repository.used for output in rendered))
    old, head = (outputs.repository_at(session, Path.cwd(), tree)[0] for tree in sides)
    unread = changed_files.unaccounted(session.settings, old, head, changed, used)
    return tuple(part._replace(holds_deletions=False) for part in unread)


def untouched(layers: Iterable[Inventory]) -> Iterator[str]:
    """Yields sentences on the parts that were not rendered, and that the change leaves alone."""
    parts = [each for inventory in layers for each in inventory.unread if not each.is_touched]
    yield from (f"Not touched by this change: {each.reason}." for each in parts[:_MOST_REASONS])
    if rest := [str(each.object or each.location) for each in parts[_MOST_REASONS:]]:
        yield f"Not rendered either, as `check` explains: {', '.join(dict.fromkeys(rest))}."


def _pairs(olds: dict[int, Source], news: dict[int, Source]) -> list[tuple[int | None, int | None]]:
    """Pairs equal sources, then those of one folder or chart, then those that are left."""
    pairs, olds, news = list[tuple[int | None, int | None]](), dict(olds), dict(news)
    for key in (Source.model_dump, lambda each: each.target, lambda _: None):
        for j, source in list(news.items()):
            if (i := next((i for i, e in olds.items() if key(e) == key(source)), None)) is not None:
                pairs.append((i, j))
                del olds[i], news[j]
    return [*pairs, *((i, None) for i in olds), *((None, j) for j in news)]


def _require_usable(session: Session, output: Output) -> None:
    """A source that a flag names is bad input if none of it renders. A stack's is reported."""
    failures = output.rendering.unrendered
    is_whole = len(failures) == 1 and failures[0].about is None and not output.rendering.objects
    if is_whole and isinstance(failures[0].error, BrokenError) and session.is_strict:
        unread = inventories.as_unread(output, failures[0])
        raise InputError(f"{unread.location}: {unread.reason}. Correct it.".removeprefix(": "))
