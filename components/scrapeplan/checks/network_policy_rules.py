"""What a NetworkPolicy's rules admit. An answer of None means that the input cannot tell."""

import ipaddress
from collections.abc import Iterable
from typing import Literal, NamedTuple

from scrapeplan.checks import unshaped
from scrapeplan.inventory import selectors
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Json, Labels, Ref, Resource, as_text

Direction = Literal["ingress", "egress"]
Answer = bool | None


class Party(NamedTuple):
    """One end of a connection."""

    namespace: str
    labels: Labels
    # Labels that the pod has, with values that we do not know.
    unknown: frozenset[str] = frozenset()
    ip: str | None = None


class Port(NamedTuple):
    number: int
    # What the pod that listens calls it.
    names: frozenset[str]


def either(answers: Iterable[Answer]) -> Answer:
    seen = set(answers)
    return True if True in seen else None if None in seen else False


def both(answers: Iterable[Answer]) -> Answer:
    seen = set(answers)
    return False if False in seen else None if None in seen else True


def governs(policy: Resource, direction: Direction) -> bool:
    if types := unshaped.texts(policy.spec.get("policyTypes")):
        return direction.capitalize() in types
    return direction == "ingress" or bool(policy.spec.get("egress"))


def fits(selector: Json | None, party: Party) -> Answer:
    if selector is None:
        return None
    return both(
        None
        if each["key"] in party.unknown
        else selectors.matches({"matchExpressions": [each]}, party.labels)
        for each in selectors.requirements(selector)
    )


def admits(
    policy: Resource, direction: Direction, peer: Party | None, port: Port, inventory: Inventory
) -> Answer:
    """`peer` is the other end, or None if nothing is known of it."""
    answers = []
    for rule in unshaped.mappings(policy.spec.get(direction)):
        ports = unshaped.mappings(rule.get("ports"))
        if not ports or any(_opens(each, port) for each in ports):
            peers = unshaped.mappings(rule.get("from" if direction == "ingress" else "to"))
            named = (_names(each, peer, policy.ref.namespace, inventory) for each in peers)
            answers.append(either(named) if peers else True)
    return either(answers)


def _opens(entry: Json, port: Port) -> bool:
    first, last = entry.get("port"), entry.get("endPort")
    if (entry.get("protocol") or "TCP") != "TCP":
        return False
    if isinstance(first, int):
        return first <= port.number <= (last if isinstance(last, int) else first)
    return first is None or as_text(first) in port.names


def _names(entry: Json, peer: Party | None, home: str, inventory: Inventory) -> Answer:
    if entry.get("ipBlock") is not None:
        return _contains(unshaped.mapping(entry["ipBlock"]), peer.ip if peer else None)
    pods, spaces = (unshaped.selector(entry.get(f)) for f in ("podSelector", "namespaceSelector"))
    has_spaces = entry.get("namespaceSelector") is not None
    if peer is None:
        return True if has_spaces and not any((pods or {}).values()) and spaces == {} else None
    if not has_spaces:
        return both([peer.namespace == home, fits(pods, peer)])
    labels = inventory.namespace_labels(peer.namespace)
    is_known = inventory.get(Ref("Namespace", "", peer.namespace)) is not None
    wanted = {each["key"] for each in selectors.requirements(spaces or {})}
    unknown = frozenset(() if is_known else wanted - labels.keys())
    return both([fits(spaces, Party("", labels, unknown)), fits(pods, peer)])


def _contains(block: Json, ip: str | None) -> Answer:
    cidrs = [as_text(block.get("cidr")), *unshaped.texts(block.get("except"))]
    try:
        allowed, *excepted = (ipaddress.ip_network(each, strict=False) for each in cidrs)
        if ip is None:
            return True if allowed.prefixlen == 0 and not excepted else None
        address = ipaddress.ip_address(ip)
    except ValueError:
        return None
    return address in allowed and not any(address in each for each in excepted)
