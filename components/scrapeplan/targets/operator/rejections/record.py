"""One fault of a monitor."""

from dataclasses import dataclass

from scrapeplan.inventory.resources import FieldPath, Ref


@dataclass(frozen=True, slots=True)
class Rejection:
    """Why a monitor is rejected, and where.

    `reason` is a clause, with no capital or full stop. `fix` is a sentence.
    """

    reason: str
    fix: str
    path: FieldPath
    # The Secret or ConfigMap that is missing or lacks a key, where the monitor itself is sound.
    missing_reference: Ref | None = None
    # The operator accepts the monitor, and it then breaks Prometheus's whole configuration.
    is_unloadable: bool = False

    def consequence(self, monitor: str) -> str:
        """Returns a clause on what would happen, and why. `monitor` is how to refer to it."""
        if self.is_unloadable:
            return f"{monitor} would break Prometheus's configuration for every team: {self.reason}"
        return f"the operator would reject {monitor}: {self.reason}"
