"""What a NetworkPolicy's rules admit. An answer of None means that the input cannot tell."""

import ipaddress
from collections.abc import Iterable
from typing import NamedTuple

from scrapeplan.inventory import selectors
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.network_policies import (
    IPBlock,
    Peer,
)
from scrapeplan.inventory.resources import Json, Labels, Ref

Answer = bool | None


class PodIdentity(NamedTuple):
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


def negated(answer: Answer) -> Answer:
    return None if answer is None else not answer


def fits(selector: Json | None, pod: PodIdentity) -> Answer:
    if selector is None:
        return None
    return both(
        None
        if each["key"] in pod.unknown
        else selectors.matches({"matchExpressions": [each]}, pod.labels)
        for each in selectors.requirements(selector)
    )


def matches(entry: Peer, peer: PodIdentity | None, home: str, inventory: Inventory) -> Answer:
    return both([entry.is_certain or None, _selects(entry, peer, home, inventory)])


def fits_namespace(selector: Json | None, name: str, inventory: Inventory) -> Answer:
    labels = inventory.namespace_labels(name)
    is_known = inventory.get(Ref("Namespace", "", name)) is not None
    wanted = {each["key"] for each in selectors.requirements(selector or {})}
    unknown = frozenset(() if is_known else wanted - labels.keys())
    return fits(selector, PodIdentity("", labels, unknown))


def _selects(entry: Peer, peer: PodIdentity | None, home: str, inventory: Inventory) -> Answer:
    if entry.ip_block:
        return _contains(entry.ip_block, peer.ip if peer else None)
    pods, spaces = entry.pod_selector, entry.namespace_selector
    has_spaces = entry.has_namespace_selector
    if peer is None:
        return True if has_spaces and not any((pods or {}).values()) and spaces == {} else None
    if not has_spaces:
        return both([peer.namespace == home, fits(pods, peer)])
    return both([fits_namespace(spaces, peer.namespace, inventory), fits(pods, peer)])


def _contains(block: IPBlock, ip: str | None) -> Answer:
    cidrs = [block.cidr, *block.excepted]
    try:
        allowed, *excepted = (ipaddress.ip_network(each, strict=False) for each in cidrs)
        if ip is None:
            return True if allowed.prefixlen == 0 and not excepted else None
        address = ipaddress.ip_address(ip)
    except ValueError:
        return None
    return address in allowed and not any(address in each for each in excepted)
