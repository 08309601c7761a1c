"""One fault of a monitor."""

from dataclasses import dataclass

from scrapeplan.inventory.resources import FieldPath


@dataclass(frozen=True, slots=True)
class Rejection:
    """`reason` is a clause, with no capital or full stop. `fix` is a sentence."""

    reason: str
    fix: str
    path: FieldPath
    # A Secret, a ConfigMap or one of their keys is missing, and the monitor itself is sound.
    missing_reference: bool = False
