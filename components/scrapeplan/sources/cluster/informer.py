"""An inventory of the cluster that watches keep current.

A watch that drops goes on from its last version. Any other trouble retires all the watches, and
everything is listed again before anything is shown. Otherwise kinds of different ages would be
mixed, and half a list or a server that is still starting would look like deletions.
"""

import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace

from scrapeplan.errors import RemoteError, ScrapeplanError
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Json
from scrapeplan.sources.cluster import listing
from scrapeplan.sources.cluster.api import Api, StatusError, Watch

# Seconds between two connections of one watch.
RESUME_PAUSE = 0.5
# Seconds before everything is listed again, as failures follow each other.
RETRY_PAUSES = (0.0, 1.0, 2.0, 5.0, 10.0)
# Seconds between looks at a kind that the cluster does not serve, or forbids.
ABSENT_PAUSE = 30.0
# Seconds for which a kind that we could read must stay unlistable before it counts as gone.
VANISHED_KIND_GRACE = 60.0

_EXPIRED = 410


class Informer:
    """Lists the cluster once, and then keeps the inventory current by watching it."""

    def __init__(
        self,
        api: Api,
        read: Callable[[], Inventory],
        say: Callable[[str], None],
        on_change: Callable[[], None],
    ) -> None:
        """`read` lists through `api`. `on_change` is called from other threads."""
        self._api, self._read, self._say, self._on_change = api, read, say, on_change
        self._failures, self._retry_at = 0, 0.0
        self._doubted_since: float | None = None
        self._problem: str | None = None
        self._is_closed = False
        self._watches = _Watches(api, read(), on_change)

    def inventory(self) -> Inventory | None:
        """Returns the current inventory, or None while the watches are down.

        If they are down and a retry is due, it lists the cluster again.
        """
        watches = self._watches
        if not watches.retired.is_set():
            return watches.inventory()
        if self._is_closed:
            return None
        if not self._retry_at:
            # Watches that fail at once, as without the right to watch, must not flood the server.
            self._failures = self._failures + 1 if watches.age < RETRY_PAUSES[-1] else 0
            self._schedule_retry(watches.problem)
        if time.monotonic() >= self._retry_at:
            try:
                return self._list_again(watches.inventory())
            except ScrapeplanError as error:
                self._failures += 1
                self._schedule_retry(error)
        return None

    def close(self) -> None:
        self._is_closed = True
        self._watches.retire()

    def _schedule_retry(self, problem: ScrapeplanError | None) -> None:
        """Sets when to list again, with backoff, and reports a problem that is new."""
        pause = RETRY_PAUSES[min(self._failures, len(RETRY_PAUSES) - 1)]
        self._retry_at = time.monotonic() + pause
        if problem and str(problem) != self._problem:
            self._problem = str(problem)
            self._say(f"The last answer stays until the cluster can be read. {problem}")

    def _list_again(self, last: Inventory) -> Inventory:
        """Lists the cluster and starts new watches. `last` is the inventory before the break."""
        self._api.versions = {}
        listed = self._read()
        self._distrust_vanished_kinds(
            [kind for kind in sorted(listed.unserved | listed.forbidden) if last.of_kind(kind)]
        )
        self._watches, self._retry_at = _Watches(self._api, listed, self._on_change), 0.0
        if self._is_closed:
            self._watches.retire()
        if self._problem:
            self._problem = None
            self._say("The cluster was read again.")
        return listed

    def _distrust_vanished_kinds(self, vanished: Collection[str]) -> None:
        """Raises RemoteError for the first DOUBT seconds in which these kinds cannot be listed.

        A server that is starting may not know its CRDs or its roles yet.
        """
        if vanished:
            self._doubted_since = self._doubted_since or time.monotonic()
            if time.monotonic() - self._doubted_since < VANISHED_KIND_GRACE:
                raise RemoteError(f"{self._api.server} no longer lists {', '.join(vanished)}.")
        self._doubted_since = None


class _Watches:
    """One thread for each list that an inventory was read from, until any of them fails."""

    def __init__(self, api: Api, listed: Inventory, on_change: Callable[[], None]) -> None:
        self.retired = threading.Event()
        # None if they were retired for an everyday reason.
        self.problem: RemoteError | None = None
        self._api, self._on_change = api, on_change
        self._snapshot, self._objects, self._is_changed = listed, dict(listed.objects), False
        self._open: set[Watch] = set()
        self._lock = threading.Lock()
        self._started = time.monotonic()
        absent = listed.unserved | listed.forbidden
        for (kind, namespace), version in list(api.versions.items()):
            if kind not in absent:
                self._start_thread(self._follow, kind, namespace, version)
        if absent:
            self._start_thread(self._wait_for_kinds, absent, listed.scope)

    @property
    def age(self) -> float:
        return time.monotonic() - self._started

    def inventory(self) -> Inventory:
        """Returns a snapshot, which is the very same object for as long as nothing changes."""
        with self._lock:
            if self._is_changed:
                self._snapshot = replace(self._snapshot, objects=dict(self._objects))
                self._is_changed = False
            return self._snapshot

    def retire(self, problem: RemoteError | None = None) -> None:
        """Stops all the watches for good, and keeps the first problem that caused it."""
        with self._lock:
            if not self.retired.is_set():
                self.problem = problem
                self.retired.set()
            for watch in self._open:
                watch.interrupt()
        self._on_change()

    def _start_thread(self, work: Callable[..., None], *arguments: object) -> None:
        """Runs `work` in a thread. When the thread ends, all the watches are retired."""

        def run() -> None:
            problem = None
            try:
                work(*arguments)
            except RemoteError as error:
                is_expired = isinstance(error, StatusError) and error.status == _EXPIRED
                problem = None if is_expired else error
            finally:
                # However a thread ends, its kind must not go stale unnoticed.
                self.retire(problem)

        threading.Thread(target=run, name="scrapeplan-watch", daemon=True).start()

    def _follow(self, kind: str, namespace: str | None, version: str) -> None:
        """Watches one kind and applies its events, reconnecting until the watches are retired."""
        while True:
            watch = self._api.watch(kind, namespace, version)
            with self._lock:
                self._open.add(watch)
                if self.retired.is_set():
                    watch.interrupt()
            for event in watch:
                version = self._apply(kind, event)
            with self._lock:
                self._open.remove(watch)
            if self.retired.wait(RESUME_PAUSE):
                return

    def _apply(self, kind: str, event: Json) -> str:
        """Applies a watch event to the objects, and returns its resourceVersion."""
        body = event["object"]
        if event["type"] == "ERROR":
            message = f"{self._api.server} ended the watch of {kind}: {body.get('message')}."
            raise StatusError(body.get("code", 500), message)
        if event["type"] != "BOOKMARK":
            identity = {"apiVersion": kinds.KINDS[kind].api_version, "kind": kind}
            resource = listing.as_resource(body | identity)
            with self._lock:
                if event["type"] == "DELETED":
                    self._objects.pop(resource.ref, None)
                else:
                    self._objects[resource.ref] = resource
                self._is_changed = True
            self._on_change()
        return str(body["metadata"]["resourceVersion"])

    def _wait_for_kinds(self, absent: Collection[str], scope: Collection[str] | None) -> None:
        """Returns once a CRD has been installed, or a right granted."""
        while not self.retired.wait(ABSENT_PAUSE):
            for kind in absent:
                with suppress(RemoteError):
                    for namespace in scope if scope and kinds.KINDS[kind].namespaced else [None]:
                        self._api.list(kind, namespace)
                    return
