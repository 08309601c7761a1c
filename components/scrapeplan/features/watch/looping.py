"""The watcher's loop: it reconciles after a change, after a failure's pause, and periodically."""

import threading
import time
from collections.abc import Callable

from scrapeplan.errors import RemoteError, ScrapeplanError
from scrapeplan.features.watch import pacing
from scrapeplan.features.watch.reconciling import Reconciler
from scrapeplan.features.watch.records import LockedError

# Seconds between looks at the clock and the stack file.
TICK = 0.5
# Seconds between rounds when no event comes. A quota or a policy changes without one.
RESYNC = 60.0
# Seconds for which `--once` waits for another run's lock.
LOCK_PATIENCE = 1800.0
# A run can leave work for the next, as when it has taken a leftover into the state.
_MOST_RUNS_AT_ONCE = 3


class Watcher:
    """Decides when the reconciler plans and applies, and backs off after failures."""

    def __init__(self, reconciler: Reconciler, say: Callable[[str], None]) -> None:
        self._reconciler, self._say = reconciler, say
        self._changed, self._backoff = threading.Event(), pacing.Backoff()
        self._is_stopping = False
        self._problem: str | None = None

    def stop(self) -> None:
        """Ends the watch once the present run is over. A signal handler may call it."""
        self._is_stopping = True

    def once(self) -> None:
        """Makes the cluster match the plan, or raises. It waits for another run's lock."""
        deadline, runs = time.monotonic() + LOCK_PATIENCE, 0
        while runs < _MOST_RUNS_AT_ONCE and not self._is_stopping:
            planned = self._reconciler.plan()
            if not planned.due:
                return
            try:
                self._reconciler.apply(planned)
                runs += 1
            except LockedError as error:
                if time.monotonic() > deadline:
                    raise
                self._note_failure(error, None)
                self._sleep(self._backoff.wait(time.monotonic(), None))
        if self._is_stopping:
            raise RemoteError("Ended by a signal, and changes may be left. Run it again.")

    def forever(self, whole_every: float) -> None:
        """Reconciles until stopped, and runs on the whole stack every `whole_every` seconds."""
        self._reconciler.on_change = self._changed.set
        whole_at, round_at = time.monotonic() + pacing.with_jitter(whole_every), 0.0
        status, is_unreadable = self._reconciler.status, False
        while not self._is_stopping:
            status.heartbeat = now = time.monotonic()
            has_news = self._changed.is_set() or self._reconciler.needs_another_round
            if now < round_at and (is_unreadable or not has_news):
                if self._changed.is_set():
                    self._sleep(TICK)
                else:
                    self._changed.wait(TICK)
                continue
            self._changed.clear()
            attempt: object = None
            try:
                is_unreadable = True
                planned = self._reconciler.plan()
                is_unreadable, is_whole = False, now >= whole_at
                attempt = dict(planned.due), planned.plan.stop, is_whole
                if not (planned.due or is_whole):
                    self._note_success()
                    round_at = min(now + RESYNC, whole_at)
                    # In a busy cluster, planning gets at most half of the time.
                    self._sleep(max(time.monotonic() - now, TICK / 2))
                elif wait := self._backoff.wait(time.monotonic(), attempt):
                    round_at = time.monotonic() + min(wait, RESYNC)
                    self._sleep(min(wait, max(time.monotonic() - now, TICK / 2)))
                elif not self._is_stopping:
                    if is_whole:
                        # A whole run that keeps failing must leave room for the targeted ones.
                        whole_at = now + min(whole_every, pacing.LONGEST_PAUSE)
                    self._reconciler.apply(planned, is_whole)
                    if is_whole:
                        whole_at = time.monotonic() + pacing.with_jitter(whole_every)
                    self._note_success()
                    round_at = 0.0
            except ScrapeplanError as error:
                self._note_failure(error, attempt)
                round_at = time.monotonic() + self._backoff.wait(time.monotonic(), attempt)

    def _note_failure(self, error: ScrapeplanError, attempt: object) -> None:
        """Lengthens the backoff, and prints the error unless it is the same as the last."""
        is_transient = attempt is None or isinstance(error, LockedError)
        longest = pacing.SHORT_PAUSE if is_transient else pacing.LONGEST_PAUSE
        self._backoff.failed(time.monotonic(), attempt, longest)
        if str(error) != self._problem:
            self._problem = str(error)
            waiting = "Waiting for a lock that is not provably this watcher's. Pulumi says: "
            self._say(waiting + str(error) if isinstance(error, LockedError) else str(error))

    def _note_success(self) -> None:
        """Resets the backoff, and says so if this ends a problem that was reported."""
        self._backoff.reset()
        if self._problem:
            self._problem = None
            self._say("That is over, and the watcher goes on.")

    def _sleep(self, seconds: float) -> None:
        """Sleeps for this long, or until the watcher is told to stop."""
        deadline = time.monotonic() + seconds
        while not self._is_stopping and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, TICK))
