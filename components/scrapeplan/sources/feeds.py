"""The inputs of a command that keeps running, again whenever the cluster or a file changes."""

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
    """Gives the inputs, and then each new state of them. Only the first reading can fail."""

    def __init__(self, options: ReadOptions, say: Callable[[str], None]) -> None:
        self._settings, self._say = options.settings, say
        self._stirred, self._closed = threading.Event(), threading.Event()
        self._layers = [_Layer(source, options) for source in options.settings.sources]
        self._informer = None
        # False from a break in the cluster's watches until its new list has been given.
        self.is_current = True
        if options.reads_cluster:
            from scrapeplan.sources.cluster.informer import Informer

            api = reading.connect(options.choice)
            self._informer = Informer(
                api, partial(reading.read_cluster, options, api), say, self._stirred.set
            )

    def __iter__(self) -> Iterator[Inputs]:
        live, is_changed = None, True
        while not self._closed.is_set():
            now = self._informer and self._informer.inventory()
            if self._informer and now is None:
                self.is_current = False
            elif now and now is not live:
                live, is_changed = now, True
            for layer in self._layers:
                is_changed |= layer.refresh(self._say)
            if is_changed and (live or not self._informer):
                is_changed = False
                layers = [layer.inventory for layer in self._layers]
                yield reading.overlaid(self._settings, layers, live)
                self.is_current = self.is_current or now is not None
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

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self._source, self._root, self._session = source, options.root, options.session
        self._read_as = self._seen_as = self._state()
        self._seen_at = time.monotonic()
        self.inventory = self._read()

    def refresh(self, say: Callable[[str], None]) -> bool:
        """Reads files once they have stopped changing, so never one that is half written."""
        if time.monotonic() - self._seen_at < POLL:
            return False
        before, self._seen_as, self._seen_at = self._seen_as, self._state(), time.monotonic()
        if self._seen_as != before or self._seen_as == self._read_as:
            return False
        self._read_as = self._seen_as
        try:
            found = self._read()
            _refuse_emptied(self.inventory or Inventory(), found or Inventory())
        except InputError as error:
            say(f"The files count as they last were until they can be read. {error}")
            return False
        self.inventory = found
        return True

    def _read(self) -> Inventory | None:
        return reading.read_source(
            self._source, self._root, trees.current(), self._session.renewed()
        )

    def _state(self) -> object:
        if self._source.is_rendered:
            from scrapeplan.sources.rendering import layers

            return layers.state(self._source, self._root)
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
    if lost := [each for each in after.unread if each not in before.unread and each.is_broken]:
        raise InputError(f"{lost[0].location}: {lost[0].reason}.")
    filled = {each.locate().file for each in before.objects.values()} if after.blank_files else ()
    for file in after.blank_files:
        if file in filled:
            raise InputError(f"{file}: the file is now empty. Write it again, or remove it.")
