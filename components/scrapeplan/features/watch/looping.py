"""When to have a round: after a change, after a pause that follows a failure, and on the hour."""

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
    def __init__(self, reconciler: Reconciler, say: Callable[[str], None]) -> None:
        self._reconciler, self._say = reconciler, say
        self._stirred, self._backoff = threading.Event(), pacing.Backoff()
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
                self._failed(error, None)
                self._sleep(self._backoff.wait(time.monotonic(), None))
        if self._is_stopping:
            raise RemoteError("Ended by a signal, and changes may be left. Run it again.")

    def forever(self, whole_every: float) -> None:
        self._reconciler.on_change = self._stirred.set
        whole_at, round_at = time.monotonic() + pacing.about(whole_every), 0.0
        status, is_unreadable = self._reconciler.status, False
        while not self._is_stopping:
            status.heartbeat = now = time.monotonic()
            is_stirred = self._stirred.is_set() or self._reconciler.is_unsettled
            if now < round_at and (is_unreadable or not is_stirred):
                self._sleep(TICK) if self._stirred.is_set() else self._stirred.wait(TICK)
                continue
            self._stirred.clear()
            attempt: object = None
            try:
                is_unreadable = True
                planned = self._reconciler.plan()
                is_unreadable, is_whole = False, now >= whole_at
                attempt = dict(planned.due), planned.plan.stop, is_whole
                if not (planned.due or is_whole):
                    self._recovered()
                    round_at = min(now + RESYNC, whole_at)
                    # In a busy cluster, planning gets at most half of the time.
                    self._sleep(max(time.monotonic() - now, TICK / 2))
                elif wait := self._backoff.wait(time.monotonic(), attempt):
                    round_at = time.monotonic() + min(wait, RESYNC)
                    self._sleep(min(wait, max(time.monotonic() - now, TICK / 2)))
                elif not self._is_stopping:
                    # A whole run that keeps failing must leave room for the targeted ones.
                    whole_at = (
                        now + min(whole_every, pacing.LONGEST_PAUSE) if is_whole else whole_at
                    )
                    self._reconciler.apply(planned, is_whole)
                    whole_at = (
                        time.monotonic() + pacing.about(whole_every) if is_whole else whole_at
                    )
                    self._recovered()
                    round_at = 0.0
            except ScrapeplanError as error:
                self._failed(error, attempt)
                round_at = time.monotonic() + self._backoff.wait(time.monotonic(), attempt)

    def _failed(self, error: ScrapeplanError, attempt: object) -> None:
        is_passing = attempt is None or isinstance(error, LockedError)
        longest = pacing.SHORT_PAUSE if is_passing else pacing.LONGEST_PAUSE
        self._backoff.failed(time.monotonic(), attempt, longest)
        if str(error) != self._problem:
            self._problem = str(error)
            waiting = "Waiting for a lock that is not provably this watcher's. Pulumi says: "
            self._say(waiting + str(error) if isinstance(error, LockedError) else str(error))

    def _recovered(self) -> None:
        self._backoff.reset()
        if self._problem:
            self._problem = None
            self._say("That is over, and the watcher goes on.")

    def _sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._is_stopping and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, TICK))
