"""A stack's settings, sources and cluster, kept current while Pulumi runs."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from scrapeplan.errors import RemoteError, UnsafeRunError
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.sources import live_inputs, reading, trees
from scrapeplan.sources.pulumi import history, stacks, state
from scrapeplan.sources.reading import ReadOptions
from scrapeplan.sources.rendering.session import Session

if TYPE_CHECKING:
    from scrapeplan.sources.cluster.api import Api


class LiveStack:
    """A stack's live inputs, at one commit and stack file. If either changes, it is replaced."""

    def __init__(
        self,
        name: str,
        say: Callable[[str], None],
        on_change: Callable[[], None] | None,
        session: Session | None = None,
    ) -> None:
        """With no `on_change`, it needs no right to watch: the cluster is listed on demand."""
        self.stack = stack = stacks.read(name)
        if stack.has_environments:
            keys = state.config_keys(name, stack.root)
            stacks.refuse_cluster_choice(keys, lambda _: f"An ESC environment of {stack.file}")
        self._stack_file_bytes = self._read_stack_file()
        # Read the commits before the files, so that the files are never older than the commit.
        self.ancestry = history.commits_of(stack.root)
        self._server = reading.connect().server
        options = ReadOptions(
            stack.settings,
            stack.root,
            with_cluster=True,
            is_only_for_plan=True,
            session=(session or Session()).renewed(),
        )
        self._reader = (
            _WatchingReader(options, say, on_change) if on_change else _ListingReader(options)
        )

    def inputs(self) -> Inputs:
        """Returns the latest inputs. Raises RemoteError while the cluster cannot be read."""
        inputs = self._reader.latest()
        reading.require_objects(inputs.cluster, inputs.settings)
        return replace(inputs, watched_at=time.time())

    def connect(self) -> "Api":
        """Connects anew, as Pulumi's provider will. Raises if that leads to another cluster."""
        from scrapeplan.sources.cluster import listing

        api = reading.connect()
        if api.server != self._server:
            raise UnsafeRunError(
                f"Nothing is written: the kubeconfig now points to {api.server}, and the watcher "
                f"follows {self._server}. Switch it back."
            )
        listing.require_pinned(api, self.stack.settings.cluster_uid)
        return api

    def is_outdated(self) -> bool:
        """Returns whether the stack file has changed, or the thread that watches has ended."""
        return self._read_stack_file() != self._stack_file_bytes or not self._reader.is_alive()

    def has_new_commit(self) -> bool:
        return history.commits_of(self.stack.root, most=1)[:1] != self.ancestry[:1]

    def close(self) -> None:
        self._reader.close()

    def _read_stack_file(self) -> bytes | None:
        try:
            return self.stack.file.read_bytes()
        except OSError:
            return None


class _WatchingReader:
    """Keeps the inputs current from a background thread that watches the cluster and sources."""

    def __init__(
        self, options: ReadOptions, say: Callable[[str], None], on_change: Callable[[], None]
    ) -> None:
        self._feed = live_inputs.Feed(options, say)
        self._inputs: Inputs | None = None
        self._is_read = threading.Event()
        thread = threading.Thread(target=self._follow, args=[on_change], daemon=True)
        self.close, self.is_alive = self._feed.close, thread.is_alive
        thread.start()

    def latest(self) -> Inputs:
        """Returns the latest inputs. Raises RemoteError while the cluster cannot be read."""
        self._is_read.wait(live_inputs.POLL * 5)
        if self._inputs is None or not self._feed.is_current:
            raise RemoteError("Nothing is written until the cluster can be read.")
        return self._inputs

    def _follow(self, on_change: Callable[[], None]) -> None:
        """Stores each new set of inputs, and calls `on_change`. Runs in the background."""
        for inputs in self._feed:
            self._inputs = inputs
            self._is_read.set()
            on_change()


class _ListingReader:
    """Reads the sources once, and lists the cluster anew whenever it is asked for the inputs."""

    def __init__(self, options: ReadOptions) -> None:
        self._options, self._api = options, reading.connect()
        self._layers = [
            reading.read_source(source, options.root, trees.current(), options.session)
            for source in options.settings.sources
        ]

    def latest(self) -> Inputs:
        live = reading.read_cluster(self._options, self._api)
        return reading.overlaid(self._options.settings, self._layers, live)

    def is_alive(self) -> bool:
        return True

    def close(self) -> None:
        """Does nothing, since this reader has no thread or watch to stop."""
