"""NetworkPolicies, indexed so that a connection is held against the few rules that may allow it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Generic, TypeVar

from scrapeplan.checks import network_policy_rules as rules
from scrapeplan.checks.network_policy_rules import Answer, PodIdentity, Port
from scrapeplan.inventory import selectors
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.network_policies import Direction, NetworkPolicy, Peer, Rule
from scrapeplan.inventory.resources import Json, Labels, Ref
from scrapeplan.targets.kubernetes import stand_ins

# Labels that a server's pods have, with values that we do not know.
VARYING = stand_ins.PER_POD_LABELS | {"app.kubernetes.io/version", "operator.prometheus.io/shard"}

_Item = TypeVar("_Item")


class _BySelector(Generic[_Item]):
    """Items with a label selector, each filed under one requirement of it."""

    def __init__(self) -> None:
        self._items = defaultdict[tuple[str, str] | None, list[_Item]](list)

    def add(self, selector: Json | None, item: _Item) -> None:
        choices = (
            {(each["key"], value) for value in each.get("values", ())}
            for each in selectors.requirements(selector or {})
            if each["operator"] == "In" and each["key"] not in VARYING
        )
        # The labels with the fewest items so far keep every list short.
        labels = min(choices, key=lambda e: sum(len(self._items[k]) for k in e), default=[None])
        for label in labels:
            self._items[label].append(item)

    def candidates(self, labels: Labels | None) -> Iterator[_Item]:
        """Yields the items whose selectors may match these labels or, with None, any labels."""
        for label in self._items if labels is None else (None, *labels.items()):
            yield from self._items.get(label, ())


class _Peers:
    """The peers that some rules allow on one port. None stands for everyone."""

    def __init__(self) -> None:
        self.entries = _BySelector[Peer | None]()
        self._answers: dict[object, Answer] = {}

    def include(self, peer: PodIdentity | None, home: str, inventory: Inventory) -> Answer:
        key = peer and (peer.namespace, peer.ip, peer.unknown, *peer.labels.items())
        if key not in self._answers:
            self._answers[key] = rules.either(
                each is None or rules.matches(each, peer, home, inventory)
                for each in self.entries.candidates(peer.labels if peer else None)
            )
        return self._answers[key]


class Alike:
    """The policies of one namespace and direction that have the same `podSelector`."""

    def __init__(self, selector: Json | None) -> None:
        self.selector = selector
        # Sorted by identity.
        self.policies: list[NetworkPolicy] = []
        # By a port's number or name, with None for every port.
        self._by_port = defaultdict[int | str | None, _Peers](_Peers)
        self._by_range = defaultdict[range, _Peers](_Peers)

    def add(self, policy: NetworkPolicy, direction: Direction) -> None:
        self.policies.append(policy)
        for rule in policy.rules[direction]:
            for peers in self._on_ports_of(rule):
                for peer in rule.peers or [None]:
                    selector = peer.pod_selector if peer and not peer.ip_block else None
                    peers.entries.add(selector, peer)

    def admit(self, peer: PodIdentity | None, port: Port, inventory: Inventory) -> Answer:
        """Returns whether a rule allows the connection. `peer` is the other end, if it is known."""
        opened = [self._by_port.get(key) for key in (None, port.number, *port.names)]
        opened += (peers for numbers, peers in self._by_range.items() if port.number in numbers)
        home = self.policies[0].ref.namespace
        return rules.either(each.include(peer, home, inventory) for each in opened if each)

    @cached_property
    def refs(self) -> tuple[Ref, ...]:
        return tuple(each.ref for each in self.policies)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(map(str, self.refs))

    def _on_ports_of(self, rule: Rule) -> Iterator[_Peers]:
        for port in [each.port for each in rule.ports if each.is_tcp] if rule.ports else [None]:
            if not isinstance(port, range):
                yield self._by_port[port]
            else:
                yield (
                    self._by_port[port.start]
                    if port.stop == port.start + 1
                    else self._by_range[port]
                )


class Index:
    def __init__(self, policies: Iterable[NetworkPolicy]) -> None:
        self._by_pod = defaultdict[tuple[str, Direction], _BySelector[Alike]](_BySelector)
        known: dict[object, Alike] = {}
        for policy in policies:
            selector, namespace = policy.pod_selector, policy.ref.namespace
            for direction in policy.rules:
                if (key := (namespace, direction, repr(selector))) not in known:
                    known[key] = Alike(selector)
                    self._by_pod[namespace, direction].add(selector, known[key])
                known[key].add(policy, direction)

    def selecting(self, pod: PodIdentity, direction: Direction) -> dict[Alike, Answer]:
        """Returns the policies that select the pod (True), or that may (None)."""
        found = self._by_pod[pod.namespace, direction].candidates(pod.labels)
        answers = ((each, rules.fits(each.selector, pod)) for each in found)
        return {each: answer for each, answer in answers if answer is not False}
