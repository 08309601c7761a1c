"""The checks that the input does not allow."""

from typing import NamedTuple


class NotChecked(NamedTuple):
    # A short name, such as "RBAC".
    name: str
    # A clause, with no capital or full stop.
    reason: str
