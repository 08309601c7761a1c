"""When Pulumi may run next. Times are seconds on the monotonic clock."""

import random
from collections.abc import Mapping

from scrapeplan.inventory.index import Inventory
from scrapeplan.plan.records import PlannedChange
from scrapeplan.sources.pulumi.urns import Urn

FIRST_PAUSE = 2.0
LONGEST_PAUSE = 300.0
# The most that a new change, or a run that found the stack locked, has to wait.
SHORT_PAUSE = 10.0
# How long the informers may take to show what a run has written.
ECHO = 5.0


class Backoff:
    """The pause doubles with each failure, but a change that has not been tried waits less."""

    def __init__(self) -> None:
        self._pause, self._failed_at = 0.0, 0.0
        self._tried: object = None

    def wait(self, now: float, attempt: object) -> float:
        """Returns the seconds until this attempt may be made."""
        pause = self._pause if attempt == self._tried else min(self._pause, SHORT_PAUSE)
        return max(self._failed_at + pause - now, 0.0)

    def failed(self, now: float, attempt: object, longest: float = LONGEST_PAUSE) -> None:
        """Records a failed attempt, and doubles the pause up to `longest`."""
        self._pause = min(max(2 * self._pause, FIRST_PAUSE), longest)
        self._failed_at, self._tried = now, attempt

    def reset(self) -> None:
        self._pause = 0.0


class RecentWrites:
    """The writes of runs that succeeded, for as long as the cluster does not show them.

    That is a moment, as a rule. But where a mutating webhook alters our object, it differs from
    the plan for good, and applying it again changes nothing.
    """

    def __init__(self) -> None:
        self._writes: dict[Urn, tuple[object, float]] = {}

    def add(self, written: Mapping[Urn, PlannedChange], cluster: Inventory, now: float) -> None:
        """Remembers writes: an update until its object changes, and others for a few seconds."""
        for urn, write in written.items():
            is_lasting = write.verb == "update"
            self._writes[urn] = (
                _write_and_version(write, cluster),
                float("inf") if is_lasting else now + ECHO,
            )

    def others(
        self, due: Mapping[Urn, PlannedChange], cluster: Inventory, now: float
    ) -> dict[Urn, PlannedChange]:
        """Returns the due writes that have not yet been made to this version of their object."""
        self._writes = {
            urn: (identity, until)
            for urn, (identity, until) in self._writes.items()
            if urn in due and now < until and identity == _write_and_version(due[urn], cluster)
        }
        return {urn: write for urn, write in due.items() if urn not in self._writes}

    @property
    def awaits_watch_events(self) -> bool:
        """Whether a recent create or delete may not yet be visible in the watched cluster."""
        return any(until < float("inf") for _, until in self._writes.values())


def with_jitter(seconds: float) -> float:
    """Returns the seconds less a random tenth at most, so that watchers do not stay in step."""
    return seconds * random.uniform(0.9, 1.0)


def _write_and_version(write: PlannedChange, cluster: Inventory) -> object:
    """Returns what a write sends, with the live object's resourceVersion, to detect a repeat."""
    live = cluster.get(write.ref)
    return write.after, live and live.metadata.get("resourceVersion")
