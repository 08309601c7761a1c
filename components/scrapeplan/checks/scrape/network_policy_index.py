"""NetworkPolicies, indexed so that a connection is compared with few of their rules."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Generic, TypeVar

from scrapeplan.checks.scrape import network_policy_rules as rules
from scrapeplan.checks.scrape.network_policy_rules import Answer, NamedPort, PodIdentity
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.kubernetes.network_policies import (
    Direction,
    NetworkPolicy,
    Peer,
    TrafficRule,
)
from scrapeplan.inventory.resources import Json, Labels, Ref
from scrapeplan.targets.kubernetes import synthetic_pods

# Labels that a server's pods have, with values that we do not know.
UNKNOWN_SERVER_LABELS = synthetic_pods.PER_POD_LABELS | {
    "app.kubernetes.io/version",
    "operator.prometheus.io/shard",
}

_Item = TypeVar("_Item")


class _BySelector(Generic[_Item]):
    """Items with a label selector, each filed under one requirement of its selector."""

    def __init__(self) -> None:
        self._items = defaultdict[tuple[str, str] | None, list[_Item]](list)

    def add(self, selector: Json | None, item: _Item) -> None:
        """Files the item under the values of one `In` requirement, or under None if it has none."""
        choices = (
            {(requirement["key"], value) for value in requirement.get("values", ())}
            for requirement in selectors.requirements(selector or {})
            if requirement["operator"] == "In" and requirement["key"] not in UNKNOWN_SERVER_LABELS
        )
        # Filing under the labels with the fewest items keeps every list short.
        labels = min(choices, key=self._items_under, default=[None])
        for label in labels:
            self._items[label].append(item)

    def _items_under(self, labels: Iterable[tuple[str, str]]) -> int:
        """Returns how many items are filed under these labels so far."""
        return sum(len(self._items[label]) for label in labels)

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
        """Returns whether an entry admits the peer. `home` is the policies' namespace."""
        key = peer and (peer.namespace, peer.ip, peer.unknown, *peer.labels.items())
        if key not in self._answers:
            self._answers[key] = rules.either(
                entry is None or rules.matches(entry, peer, home, inventory)
                for entry in self.entries.candidates(peer.labels if peer else None)
            )
        return self._answers[key]


class PolicyGroup:
    """The policies of one namespace and direction that differ only in their rules."""

    def __init__(self, first: NetworkPolicy) -> None:
        self.first = first
        # Sorted by kind, namespace and name.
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

    def select(self, pod: PodIdentity, inventory: Inventory) -> Answer:
        """Returns whether these policies apply to the pod."""
        answers = [rules.fits(self.first.pod_selector, pod), self.first.is_certain or None]
        if namespaces := self.first.namespace_selector:
            answers.append(rules.fits_namespace(namespaces, pod.namespace, inventory))
        return rules.both(answers)

    def admit(self, peer: PodIdentity | None, port: NamedPort, inventory: Inventory) -> Answer:
        """Returns whether a rule fits the connection. `peer` is the other end, if it is known."""
        opened = [self._by_port.get(key) for key in (None, port.number, *port.names)]
        opened += (peers for numbers, peers in self._by_range.items() if port.number in numbers)
        home = self.first.ref.namespace
        return rules.either(peers.include(peer, home, inventory) for peers in opened if peers)

    @cached_property
    def refs(self) -> tuple[Ref, ...]:
        return tuple(policy.ref for policy in self.policies)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(map(str, self.refs))

    @cached_property
    def unjudged(self) -> tuple[str, ...]:
        """The names of the policies that use more than selectors and ports."""
        return tuple(str(policy.ref) for policy in self.policies if not policy.is_judged)

    def _on_ports_of(self, rule: TrafficRule) -> Iterator[_Peers]:
        """Yields the set of allowed peers for each TCP port, or range of ports, of the rule."""
        ports = [entry.port for entry in rule.ports if entry.is_tcp] if rule.ports else [None]
        for port in ports:
            if not isinstance(port, range):
                yield self._by_port[port]
            elif port.stop == port.start + 1:
                yield self._by_port[port.start]
            else:
                yield self._by_range[port]


class PolicyIndex:
    """Groups of policies, by namespace, direction and pod selector."""

    def __init__(self, policies: Iterable[NetworkPolicy], inventory: Inventory) -> None:
        self._inventory = inventory
        self._by_pod = defaultdict[tuple[str, Direction], _BySelector[PolicyGroup]](_BySelector)
        known: dict[object, PolicyGroup] = {}
        for policy in policies:
            selector, namespace = policy.pod_selector, policy.ref.namespace
            selected = repr((selector, policy.namespace_selector, policy.is_certain))
            for direction in policy.rules:
                key = (namespace, direction, selected, policy.isolates, policy.denies)
                if key not in known:
                    known[key] = PolicyGroup(policy)
                    self._by_pod[namespace, direction].add(selector, known[key])
                known[key].add(policy, direction)

    def selecting(self, pod: PodIdentity, direction: Direction) -> dict[PolicyGroup, Answer]:
        """Returns the policies that select the pod (True), or that may (None)."""
        answers = (
            (group, group.select(pod, self._inventory))
            for namespace in (pod.namespace, "")
            for group in self._by_pod[namespace, direction].candidates(pod.labels)
        )
        return {group: answer for group, answer in answers if answer is not False}
