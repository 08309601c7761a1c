"""A typed view of a NetworkPolicy.

A malformed one must not stop a run that is about monitors, so a value of the wrong type counts
as absent. A malformed selector is None, since what it was meant to select is unknown.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from scrapeplan.inventory import shapes
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import (
    FieldPath,
    Json,
    Resource,
    as_mapping,
    as_mappings,
    as_text,
    as_texts,
    parsed_once,
)

Direction = Literal["ingress", "egress"]

PEER_FIELDS: dict[Direction, str] = {"ingress": "from", "egress": "to"}
CALICO_KINDS = ("CalicoNetworkPolicy", "GlobalNetworkPolicy")
# Policy kinds of other API groups that can overrule a NetworkPolicy. Those with a prefix are
# cluster-wide.
_UNJUDGED = re.compile("(Admin|BaselineAdmin|Cluster|Global)?NetworkPolicy")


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
    # False if the rule asks for more than these selectors, so that a match is only a possible one.
    is_certain: bool = True


ANYONE = Peer(None, {}, True, {})
SOMEONE = ANYONE._replace(is_certain=False)


class TrafficRule(NamedTuple):
    """An ingress or egress rule. With no ports it allows every port; with no peers, every peer."""

    ports: tuple[PolicyPort, ...]
    peers: tuple[Peer, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class NetworkPolicy(Resource):
    pod_selector: Json | None
    # Has a key for each direction in which the policy isolates the pods that it selects.
    rules: Mapping[Direction, tuple[TrafficRule, ...]]
    # The remaining fields are for Cilium's and Calico's policies. A policy without a namespace
    # selects pods in all namespaces.
    namespace_selector: Json = field(default_factory=dict)
    # False if the policy may not apply to the pods that the selectors match.
    is_certain: bool = True
    # Whether the policy blocks traffic that no policy allows. None if that is unknown.
    isolates: bool | None = True
    # Whether the rules deny traffic. A deny wins over every allow.
    denies: bool = False
    # Where the policy's spec is in the object.
    path: FieldPath = ("spec",)

    @property
    def is_judged(self) -> bool:
        """Returns whether the policy's effect is fully known from its selectors and ports."""
        peers = (peer for rules in self.rules.values() for rule in rules for peer in rule.peers)
        return (
            self.is_certain and self.isolates is not None and all(peer.is_certain for peer in peers)
        )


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
            direction: tuple(_rule(rule, peer_field) for rule in as_mappings(spec.get(direction)))
            for direction, peer_field in PEER_FIELDS.items()
            if direction.capitalize() in types
        },
    )


def unmodelled_policies(inventory: Inventory) -> Iterator[NetworkPolicy]:
    """Yields unmodelled policies, such as Calico's, as if they may allow or deny anything."""
    refs = [policy.ref for policy in inventory.of_kind(*CALICO_KINDS)]
    for document in inventory.passed_over:
        if document.object and (kind := _UNJUDGED.fullmatch(document.object.kind)):
            refs.append(document.object._replace(namespace="") if kind[1] else document.object)
    rules = dict.fromkeys(PEER_FIELDS, (TrafficRule((), ()),))
    for ref in sorted(set(refs)):
        policy = NetworkPolicy(ref, {}, pod_selector={}, rules=rules, is_certain=False)
        yield from (policy, replace(policy, denies=True))


def _rule(fields: Json, peer_field: str) -> TrafficRule:
    return TrafficRule(
        tuple(map(_port, as_mappings(fields.get("ports")))),
        tuple(map(_peer, as_mappings(fields.get(peer_field)))),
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
