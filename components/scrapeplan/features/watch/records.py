"""The watcher's records: a Pulumi run, the interface that makes it, and the watcher's status."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Literal, Protocol

from scrapeplan.errors import RemoteError, UnsafeRunError
from scrapeplan.plan.records import Plan
from scrapeplan.sources.pulumi.state import Checkpoint
from scrapeplan.sources.pulumi.urns import Urn

Blocker = Literal["commit", "guard", "lock"]


class LockedError(RemoteError):
    """Another run has the stack's lock. The message is Pulumi's, and names the locks."""


class OutdatedError(UnsafeRunError):
    """The watcher's files may be older than those that were applied last."""


@dataclass(frozen=True, slots=True)
class Run:
    """What one `pulumi up` of the watcher needs to know."""

    # The commit of the files.
    commit: str
    # The `history.fingerprint` that it was planned after.
    after: str
    # The run removes monitors, so the guard's record must be saved before they are deleted.
    needs_checkpoints: bool
    # A failed write does not end the run. Such a run must have nothing to delete.
    continues_on_error: bool = False
    # Called for each write that Pulumi has made, with "create", "update" or "delete".
    on_write: Callable[[str, Urn], None] = lambda *_: None


class Pulumi(Protocol):
    """The runs raise LockedError, or RemoteError if they fail."""

    def up(self, run: Run) -> None:
        """Runs the project's own program on the whole stack."""

    def up_only(
        self, run: Run, checkpoint: Checkpoint, targets: Collection[Urn], plan: Callable[[], Plan]
    ) -> None:
        """Makes the targets match the plan, which is asked for once the lock is held."""

    def cancel(self) -> None:
        """Removes every lock of the stack."""


@dataclass(slots=True)
class Status:
    """Written by the watcher, and read by its HTTP server."""

    # When the cluster was last found to match the plan, or made to. Seconds since 1970.
    last_success: float = 0.0
    pending: int = 0
    held: int = 0
    guard_stops: int = 0
    blocker: Blocker | None = None
    # By extent ("targeted" or "whole") and result ("succeeded" or "failed").
    runs: Counter[tuple[str, str]] = field(default_factory=Counter)
    # When the loop last came round, on the monotonic clock.
    heartbeat: float = 0.0
