"""A plain Prometheus scrape job: all that discovery and relabelling need to know."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from scrapeplan.inventory.resources import Json, Labels
from scrapeplan.targets.prometheus import versions
from scrapeplan.targets.prometheus.relabel import RelabelRule

Role = Literal["endpoints", "endpointslice", "ingress", "pod", "service"]

# Each shard of a server finds its own number in place of this.
SHARD = "$(SHARD)"


class KubernetesDiscovery(NamedTuple):
    role: Role
    # None means all.
    namespaces: tuple[str, ...] | None = None
    # A label selector that the API server applies: to pods under the pod role, and otherwise to
    # Services and to their Endpoints or slices.
    selector: Json | None = None
    attach_node: bool = False


class StaticGroup(NamedTuple):
    addresses: tuple[str, ...]
    labels: Labels


@dataclass(frozen=True, slots=True)
class Job:
    """Every default is filled in, from the server's global settings where it has them."""

    name: str
    discoveries: tuple[KubernetesDiscovery | StaticGroup, ...]
    rules: tuple[RelabelRule, ...]
    interval: str
    timeout: str
    scheme: str = "http"
    path: str = "/metrics"
    params: Mapping[str, Sequence[str]] = field(default_factory=dict)
    honor_labels: bool = False
    metric_rules: tuple[RelabelRule, ...] = ()
    # `authorization`, `tlsConfig` and the like, as a monitor spells them: references, no values.
    credentials: Json = field(default_factory=dict)
    # `sampleLimit`, `targetLimit` and the label limits that are in force.
    limits: Mapping[str, int] = field(default_factory=dict)
    shards: int = 1
    version: versions.Version = versions.CURRENT
