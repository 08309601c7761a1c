"""One fault of a monitor."""

from dataclasses import dataclass

from scrapeplan.inventory.resources import FieldPath, Ref


@dataclass(frozen=True, slots=True)
class Rejection:
    """`reason` is a clause, with no capital or full stop. `fix` is a sentence."""

    reason: str
    fix: str
    path: FieldPath
    # The Secret or ConfigMap that is missing or lacks a key, where the monitor itself is sound.
    missing_reference: Ref | None = None
