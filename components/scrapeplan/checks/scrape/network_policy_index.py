"""NetworkPolicies, indexed so that a connection is held against the few rules that may allow it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Generic, TypeVar

from scrapeplan.checks.scrape import network_policy_rules as rules
from scrapeplan.checks.scrape.network_policy_rules import Answer, PodIdentity, Port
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
    """The policies of one namespace and direction that differ only in their rules."""

    def __init__(self, first: NetworkPolicy) -> None:
        self.first = first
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

    def select(self, pod: PodIdentity, inventory: Inventory) -> Answer:
        answers = [rules.fits(self.first.pod_selector, pod), self.first.is_certain or None]
        if spaces := self.first.namespace_selector:
            answers.append(rules.fits_namespace(spaces, pod.namespace, inventory))
        return rules.both(answers)

    def admit(self, peer: PodIdentity | None, port: Port, inventory: Inventory) -> Answer:
        """Returns whether a rule fits the connection. `peer` is the other end, if it is known."""
        opened = [self._by_port.get(key) for key in (None, port.number, *port.names)]
        opened += (peers for numbers, peers in self._by_range.items() if port.number in numbers)
        home = self.first.ref.namespace
        return rules.either(each.include(peer, home, inventory) for each in opened if each)

    @cached_property
    def refs(self) -> tuple[Ref, ...]:
        return tuple(each.ref for each in self.policies)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(map(str, self.refs))

    @cached_property
    def unjudged(self) -> tuple[str, ...]:
        """Returns the names of those that go by more than selectors and ports."""
        return tuple(str(each.ref) for each in self.policies if not each.is_judged)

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
    def __init__(self, policies: Iterable[NetworkPolicy], inventory: Inventory) -> None:
        self._inventory = inventory
        self._by_pod = defaultdict[tuple[str, Direction], _BySelector[Alike]](_BySelector)
        known: dict[object, Alike] = {}
        for policy in policies:
            selector, namespace = policy.pod_selector, policy.ref.namespace
            selected = repr((selector, policy.namespace_selector, policy.is_certain))
            for direction in policy.rules:
                key = (namespace, direction, selected, policy.isolates, policy.denies)
                if key not in known:
                    known[key] = Alike(policy)
                    self._by_pod[namespace, direction].add(selector, known[key])
                known[key].add(policy, direction)

    def selecting(self, pod: PodIdentity, direction: Direction) -> dict[Alike, Answer]:
        """Returns the policies that select the pod (True), or that may (None)."""
        answers = (
            (each, each.select(pod, self._inventory))
            for namespace in (pod.namespace, "")
            for each in self._by_pod[namespace, direction].candidates(pod.labels)
        )
        return {each: answer for each, answer in answers if answer is not False}
