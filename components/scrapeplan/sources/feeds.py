"""The inputs of `resolve` and `sd`: once, or again whenever the cluster or a file changes."""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from scrapeplan.errors import InputError
from scrapeplan.inventory.index import Inventory
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Settings, Source
from scrapeplan.sources import files, reading

if TYPE_CHECKING:
    from scrapeplan.sources.cluster.api import Api

# Seconds for the rest of a change to arrive: a pod and its endpoints come on different watches.
SETTLE = 0.25
# Seconds between looks at the files.
POLL = 1.0


@dataclass(frozen=True, slots=True)
class Needs:
    """What to read of a cluster. A required kind may be unserved, but not forbidden."""

    required: Collection[str]
    optional: Collection[str] = ()
    # None means all.
    namespaces: Collection[str] | None = None


@dataclass(frozen=True, slots=True)
class Order:
    """What to read. The cluster is read if it is a source, or if `with_cluster` says so."""

    settings: Settings
    needs: Needs
    root: Path = Path()
    with_cluster: bool = False

    @property
    def reads_cluster(self) -> bool:
        return self.with_cluster or any(source.cluster for source in self.settings.sources)


def read(order: Order) -> Inputs:
    layers = [_Layer(source, order.root).inventory for source in order.settings.sources]
    live = _listed(_connected(), order) if order.reads_cluster else None
    return reading.overlaid(order.settings, layers, live)


class Feed:
    """Gives the inputs, and then each new state of them. Only the first reading can fail."""

    def __init__(self, order: Order, say: Callable[[str], None]) -> None:
        self._settings, self._say = order.settings, say
        self._stirred, self._closed = threading.Event(), threading.Event()
        self._layers = [_Layer(source, order.root) for source in order.settings.sources]
        self._informer = None
        if order.reads_cluster:
            from scrapeplan.sources.cluster.informer import Informer

            api = _connected()
            self._informer = Informer(api, partial(_listed, api, order), say, self._stirred.set)

    def __iter__(self) -> Iterator[Inputs]:
        live, is_changed = None, True
        while not self._closed.is_set():
            if self._informer and (now := self._informer.inventory()) and now is not live:
                live, is_changed = now, True
            for layer in self._layers:
                is_changed |= layer.refresh(self._say)
            if is_changed and (live or not self._informer):
                is_changed = False
                layers = [layer.inventory for layer in self._layers]
                yield reading.overlaid(self._settings, layers, live)
            if self._stirred.wait(POLL):
                self._closed.wait(SETTLE)
                self._stirred.clear()

    def close(self) -> None:
        """Ends the iteration. Any thread may call it."""
        self._closed.set()
        self._stirred.set()
        if self._informer:
            self._informer.close()


class _Layer:
    """One source. The inventory is None if that is the cluster."""

    def __init__(self, source: Source, root: Path) -> None:
        self._source, self._root = source, root
        self._read_as = self._seen_as = self._state()
        self._seen_at = time.monotonic()
        self.inventory = None if source.cluster else reading.read_files(source, root)

    def refresh(self, say: Callable[[str], None]) -> bool:
        """Reads files once they have stopped changing, so never one that is half written."""
        if time.monotonic() - self._seen_at < POLL:
            return False
        before, self._seen_as, self._seen_at = self._seen_as, self._state(), time.monotonic()
        if self._seen_as != before or self._seen_as == self._read_as:
            return False
        self._read_as = self._seen_as
        try:
            found = reading.read_files(self._source, self._root)
            _refuse_emptied(self.inventory or Inventory(), found)
        except InputError as error:
            say(f"The files count as they last were until they can be read. {error}")
            return False
        self.inventory = found
        return True

    def _state(self) -> object:
        path = reading.path_of(self._source, self._root)
        # Standard input and pipes can be read only once.
        if self._source.cluster or path == files.STDIN:
            return None
        try:
            if Path(path).is_fifo():
                return None
            found = ((file, Path(file).stat()) for file in files.find(path))
            return [(file, stat.st_ino, stat.st_size, stat.st_ctime_ns) for file, stat in found]
        except (InputError, OSError) as error:
            return str(error)


def _refuse_emptied(before: Inventory, after: Inventory) -> None:
    """`command > file` leaves the file empty while the command runs, and after it has failed."""
    filled = {each.locate().file for each in before.objects.values()} if after.blank_files else ()
    for file in after.blank_files:
        if file in filled:
            raise InputError(f"{file}: the file is now empty. Write it again, or remove it.")


def _connected() -> "Api":
    # The client takes a second to import, which offline commands should not pay.
    from scrapeplan.sources.cluster.api import Api

    return Api()


def _listed(api: "Api", order: Order) -> Inventory:
    from scrapeplan.sources.cluster import listing

    needs = order.needs
    listing.require_pinned(api, order.settings.cluster_uid)
    return listing.read(api, needs.namespaces, needs.required, {*needs.required, *needs.optional})
