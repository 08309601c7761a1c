"""Gives a long-running command new inputs whenever the cluster or a file changes."""

import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from scrapeplan.errors import InputError
from scrapeplan.inventory.index import Inventory
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Source
from scrapeplan.sources import files, reading, trees
from scrapeplan.sources.reading import ReadOptions

# Seconds for the rest of a change to arrive: a pod and its endpoints come on different watches.
SETTLE = 0.25
# Seconds between looks at the files.
POLL = 1.0


class Feed:
    """Iterates over the inputs: once at the start, then after each change.

    Only the first reading can fail. Later errors go to `say`, and the last good inputs stay.
    """

    def __init__(self, options: ReadOptions, say: Callable[[str], None]) -> None:
        self._settings, self._say = options.settings, say
        self._wake_up, self._closed = threading.Event(), threading.Event()
        self._layers = [_WatchedSource(source, options) for source in options.settings.sources]
        self._informer = None
        # False from a break in the cluster's watches until inputs from a new list are yielded.
        self.is_current = True
        if options.reads_cluster:
            from scrapeplan.sources.cluster.informer import Informer

            api = reading.connect(options.choice)
            self._informer = Informer(
                api, partial(reading.read_cluster, options, api), say, self._wake_up.set
            )

    def __iter__(self) -> Iterator[Inputs]:
        live, is_changed = None, True
        while not self._closed.is_set():
            latest = self._informer and self._informer.inventory()
            if self._informer and latest is None:
                self.is_current = False
            elif latest and latest is not live:
                live, is_changed = latest, True
            for layer in self._layers:
                is_changed |= layer.refresh(self._say)
            if is_changed and (live or not self._informer):
                is_changed = False
                layers = [layer.inventory for layer in self._layers]
                yield reading.overlaid(self._settings, layers, live)
                self.is_current = self.is_current or latest is not None
            if self._wake_up.wait(POLL):
                self._closed.wait(SETTLE)
                self._wake_up.clear()

    def close(self) -> None:
        """Ends the iteration. Any thread may call it."""
        self._closed.set()
        self._wake_up.set()
        if self._informer:
            self._informer.close()


class _WatchedSource:
    """One source, read again when its files change. `inventory` is None for the cluster."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        """Reads the source once, and notes the state of its files so that a change will show."""
        self._source, self._root, self._session = source, options.root, options.session
        self._read_fingerprint = self._fingerprint = self._take_fingerprint()
        self._seen_at = time.monotonic()
        self.inventory = self._read()

    def refresh(self, say: Callable[[str], None]) -> bool:
        """Reads changed files again, and returns whether the inventory was replaced.

        It waits until they are the same in two polls, so it never reads a half-written file.
        """
        if time.monotonic() - self._seen_at < POLL:
            return False
        before, self._fingerprint, self._seen_at = (
            self._fingerprint,
            self._take_fingerprint(),
            time.monotonic(),
        )
        if self._fingerprint != before or self._fingerprint == self._read_fingerprint:
            return False
        self._read_fingerprint = self._fingerprint
        try:
            inventory = self._read()
            _refuse_emptied(self.inventory or Inventory(), inventory or Inventory())
        except InputError as error:
            say(f"The files count as they last were until they can be read. {error}")
            return False
        self.inventory = inventory
        return True

    def _read(self) -> Inventory | None:
        return reading.read_source(
            self._source, self._root, trees.current(), self._session.renewed()
        )

    def _take_fingerprint(self) -> object:
        """Returns a value that changes whenever one of the source's files does."""
        if self._source.is_rendered:
            from scrapeplan.sources.rendering import layers

            return layers.file_change_times(self._source, self._root)
        path = reading.path_of(self._source, self._root)
        # Standard input and pipes can be read only once.
        if self._source.cluster or path == files.STDIN:
            return None
        try:
            if Path(path).is_fifo():
                return None
            stats = ((file, Path(file).stat()) for file in files.find(path))
            return [(file, stat.st_ino, stat.st_size, stat.st_ctime_ns) for file, stat in stats]
        except (InputError, OSError) as error:
            return str(error)


def _refuse_emptied(before: Inventory, after: Inventory) -> None:
    """Raises InputError if a file that had objects is now empty, or a source is newly broken.

    `command > file` leaves the file empty while the command runs, and after it has failed.
    """
    for unread in after.unread:
        if unread not in before.unread and unread.is_broken:
            raise InputError(f"{unread.location}: {unread.reason}.")
    if not after.blank_files:
        return
    had_objects = {resource.locate().file for resource in before.objects.values()}
    for file in after.blank_files:
        if file in had_objects:
            raise InputError(f"{file}: the file is now empty. Write it again, or remove it.")
