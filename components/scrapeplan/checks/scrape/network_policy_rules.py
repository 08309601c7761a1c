"""What a NetworkPolicy's rules admit. An answer of None means that the input cannot tell."""

import ipaddress
from collections.abc import Iterable
from typing import NamedTuple

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.kubernetes.network_policies import IPBlock, Peer
from scrapeplan.inventory.resources import Json, Labels, Ref

Answer = bool | None


class PodIdentity(NamedTuple):
    """One end of a connection."""

    namespace: str
    labels: Labels
    # Labels that the pod has, with values that we do not know.
    unknown: frozenset[str] = frozenset()
    ip: str | None = None


class NamedPort(NamedTuple):
    number: int
    # The names that the listening pod gives the port.
    names: frozenset[str]


def either(answers: Iterable[Answer]) -> Answer:
    """Three-valued OR: True if any answer is, or else None if any is unknown."""
    seen = set(answers)
    if True in seen:
        return True
    return None if None in seen else False


def both(answers: Iterable[Answer]) -> Answer:
    """Three-valued AND: False if any answer is, or else None if any is unknown."""
    seen = set(answers)
    if False in seen:
        return False
    return None if None in seen else True


def negated(answer: Answer) -> Answer:
    return None if answer is None else not answer


def fits(selector: Json | None, pod: PodIdentity) -> Answer:
    """Returns whether a label selector matches the pod's labels."""
    if selector is None:
        return None
    return both(
        None
        if requirement["key"] in pod.unknown
        else selectors.matches({"matchExpressions": [requirement]}, pod.labels)
        for requirement in selectors.requirements(selector)
    )


def matches(entry: Peer, peer: PodIdentity | None, home: str, inventory: Inventory) -> Answer:
    """Returns whether a `from` or `to` entry admits the peer. `home` is the policy's namespace."""
    return both([entry.is_certain or None, _selects(entry, peer, home, inventory)])


def fits_namespace(selector: Json | None, name: str, inventory: Inventory) -> Answer:
    """Returns whether a namespace selector matches the namespace with this name."""
    labels = inventory.namespace_labels(name)
    is_known = inventory.get(Ref("Namespace", "", name)) is not None
    wanted = {requirement["key"] for requirement in selectors.requirements(selector or {})}
    unknown = frozenset(() if is_known else wanted - labels.keys())
    return fits(selector, PodIdentity("", labels, unknown))


def _selects(entry: Peer, peer: PodIdentity | None, home: str, inventory: Inventory) -> Answer:
    """Returns whether the entry's ipBlock or selectors match the peer, which is None if unknown."""
    if entry.ip_block:
        return _contains(entry.ip_block, peer.ip if peer else None)
    pods, namespaces = entry.pod_selector, entry.namespace_selector
    has_namespaces = entry.has_namespace_selector
    if peer is None:
        # An unknown pod is certain to be selected only by an entry that selects every pod.
        selects_all = has_namespaces and namespaces == {} and not any((pods or {}).values())
        return True if selects_all else None
    if not has_namespaces:
        return both([peer.namespace == home, fits(pods, peer)])
    return both([fits_namespace(namespaces, peer.namespace, inventory), fits(pods, peer)])


def _contains(block: IPBlock, ip: str | None) -> Answer:
    """Returns whether the IP is in the block and in none of its exceptions."""
    cidrs = [block.cidr, *block.excepted]
    try:
        allowed, *excepted = (ipaddress.ip_network(cidr, strict=False) for cidr in cidrs)
        if ip is None:
            return True if allowed.prefixlen == 0 and not excepted else None
        address = ipaddress.ip_address(ip)
    except ValueError:
        return None
    return address in allowed and not any(address in cidr for cidr in excepted)
