"""What a running Prometheus says of itself, and how that compares with the prediction."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from scrapeplan.inventory.resources import Labels, Ref
from scrapeplan.targets.prometheus.scraping import Target

Status = Literal["missing", "extra", "different", "down", "pending", "up", "not-predicted"]
FAILURES: tuple[Status, ...] = ("missing", "extra", "different", "down")


class Active(NamedTuple):
    """A target that Prometheus has."""

    pool: str
    url: str
    labels: Labels
    health: str
    last_error: str


class Identity(NamedTuple):
    """What a Prometheus's configuration gives away about who it is."""

    external_labels: Labels
    shard: int | None


class Pair(NamedTuple):
    status: Status
    predicted: Target | None
    active: Active | None
    # A clause: why it is missing, what differs, or Prometheus's last error.
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Verification:
    """One running Prometheus. The worst pairs come first."""

    url: str
    server: Ref | None
    # None if the server has only one.
    shard: int | None
    pairs: tuple[Pair, ...]
