"""A typed view of a NetworkPolicy.

A malformed one must not stop a run that is about monitors, so a value of the wrong type counts
as absent. A malformed selector is None, since what it was meant to select is unknown.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from scrapeplan.inventory import shapes
from scrapeplan.inventory.resources import (
    Json,
    Resource,
    as_mapping,
    as_mappings,
    as_text,
    as_texts,
    parsed_once,
)

Direction = Literal["ingress", "egress"]

_PEER_FIELDS: dict[Direction, str] = {"ingress": "from", "egress": "to"}


class PolicyPort(NamedTuple):
    is_tcp: bool
    # A range of numbers, the name of a container's port, or None for every port.
    port: range | str | None


class IPBlock(NamedTuple):
    cidr: str
    excepted: tuple[str, ...]


class Peer(NamedTuple):
    ip_block: IPBlock | None
    pod_selector: Json | None
    # Without a namespace selector, the peer is in the policy's own namespace.
    has_namespace_selector: bool
    namespace_selector: Json | None


class Rule(NamedTuple):
    """With no ports it allows every port, and with no peers every peer."""

    ports: tuple[PolicyPort, ...]
    peers: tuple[Peer, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class NetworkPolicy(Resource):
    pod_selector: Json | None
    # Has a key for each direction in which the policy isolates the pods that it selects.
    rules: Mapping[Direction, tuple[Rule, ...]]


@parsed_once
def of(resource: Resource) -> NetworkPolicy:
    """Returns the typed view. `policyTypes` defaults as in `SetDefaults_NetworkPolicy`."""
    spec = resource.spec
    implied = ("Ingress", "Egress") if spec.get("egress") else ("Ingress",)
    types = as_texts(spec.get("policyTypes")) or implied
    return NetworkPolicy(
        resource.ref,
        resource.body,
        resource.origin,
        pod_selector=shapes.as_selector(spec.get("podSelector")),
        rules={
            direction: tuple(_rule(each, peers) for each in as_mappings(spec.get(direction)))
            for direction, peers in _PEER_FIELDS.items()
            if direction.capitalize() in types
        },
    )


def _rule(fields: Json, peers: str) -> Rule:
    return Rule(
        tuple(map(_port, as_mappings(fields.get("ports")))),
        tuple(map(_peer, as_mappings(fields.get(peers)))),
    )


def _port(fields: Json) -> PolicyPort:
    is_tcp = (fields.get("protocol") or "TCP") == "TCP"
    first, last = fields.get("port"), fields.get("endPort")
    if isinstance(first, int):
        return PolicyPort(is_tcp, range(first, (last if isinstance(last, int) else first) + 1))
    return PolicyPort(is_tcp, None if first is None else as_text(first))


def _peer(fields: Json) -> Peer:
    block = as_mapping(fields.get("ipBlock"))
    addresses = IPBlock(as_text(block.get("cidr")), as_texts(block.get("except")))
    return Peer(
        ip_block=None if fields.get("ipBlock") is None else addresses,
        pod_selector=shapes.as_selector(fields.get("podSelector")),
        has_namespace_selector=fields.get("namespaceSelector") is not None,
        namespace_selector=shapes.as_selector(fields.get("namespaceSelector")),
    )
