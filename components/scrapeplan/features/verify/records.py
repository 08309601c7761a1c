"""What a running Prometheus says of itself, and how that compares with the prediction."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from scrapeplan.inventory.resources import Ref
from scrapeplan.sources.prometheus.client import ActiveTarget
from scrapeplan.targets.prometheus.scraping import Target

Status = Literal["missing", "extra", "different", "down", "pending", "up", "not-predicted"]
FAILURES: tuple[Status, ...] = ("missing", "extra", "different", "down")


class VerifiedTarget(NamedTuple):
    """A predicted target and the active one that matches it. Either may be absent."""

    status: Status
    predicted: Target | None
    active: ActiveTarget | None
    # A clause: why the target is missing, what differs, or Prometheus's last error.
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Verification:
    """The comparison with one running Prometheus. The worst pairs come first."""

    url: str
    server: Ref | None
    # None if the server has only one shard.
    shard: int | None
    pairs: tuple[VerifiedTarget, ...]
