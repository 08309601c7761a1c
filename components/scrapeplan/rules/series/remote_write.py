"""Remote write between the servers of the input: who sends what to whom."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operator import external_labels, monitors, server_flags
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.rules.promql.selectors import SeriesSelector
from scrapeplan.rules.series import server_urls
from scrapeplan.rules.series.relabeling import PartialLabels, UnknownValue, Value
from scrapeplan.targets.operator import relabel_configs
from scrapeplan.targets.operator.rejections import relabelings
from scrapeplan.targets.prometheus import versions
from scrapeplan.targets.prometheus.relabel import RelabelRule

# Servers that all write to each other have too many chains to follow.
MAX_CHAINS = 32


class RemoteWrite(NamedTuple):
    """One item of a server's `remoteWrite`, without its URL and credentials."""

    sender: Ref
    position: int
    # None if the item is not followed: its URL leads outside the input, or it is invalid.
    receiver: Ref | None
    # Whether the receiver runs, and accepts remote write.
    is_accepted: bool = False
    external_labels: tuple[tuple[str, Value], ...] = ()
    relabelings: tuple[RelabelRule, ...] = ()


# The writes that a series passes in turn, from the server that scrapes or records it.
WriteChain = tuple[RemoteWrite, ...]


@dataclass(frozen=True)
class RemoteWrites:
    """The remote writes of all servers that run."""

    by_sender: Mapping[Ref, Sequence[RemoteWrite]] = field(default_factory=dict)
    # The servers that take samples from any sender, and those that have a `remoteRead`.
    open_servers: frozenset[Ref] = frozenset()
    remote_readers: frozenset[Ref] = frozenset()

    def chains(self, server: Ref | None) -> Sequence[WriteChain]:
        """Returns each chain of writes by which the server's series reach another server."""
        return self._chains.get(server, ())

    def may_reach(self, server: Ref | None, scope: Iterable[Ref]) -> bool:
        """Returns whether the server's series may get into the scope by a way not followed."""
        is_unseen = server is None or server.kind not in kinds.SERVERS or self.leaves_input(server)
        return any(
            ref in self.remote_readers or (is_unseen and ref in self.open_servers) for ref in scope
        )

    def leaves_input(self, server: Ref) -> bool:
        """Returns whether the server, or one that gets its series, has a write not followed."""
        chains = self.chains(server)
        holders = {server, *(chain[-1].receiver for chain in chains)}
        writes = (write for ref in filter(None, holders) for write in self.by_sender.get(ref, ()))
        return len(chains) >= MAX_CHAINS or any(write.receiver is None for write in writes)

    def is_relay(self, server: Ref | None) -> bool:
        """Returns whether the server is an agent that writes only to servers of the input."""
        if server is None or server.kind != "PrometheusAgent":
            return False
        return server in self.by_sender and not self.leaves_input(server)

    @cached_property
    def _chains(self) -> Mapping[Ref | None, Sequence[WriteChain]]:
        return {sender: self._chains_from(sender) for sender in self.by_sender}

    def _chains_from(self, origin: Ref) -> list[WriteChain]:
        """Returns the chains from a server, the shortest first. None passes a server twice."""
        chains: list[WriteChain] = [()]
        for chain in chains:
            passed = [origin, *filter(None, (write.receiver for write in chain))]
            for write in self.by_sender.get(passed[-1], ()):
                if write.is_accepted and write.receiver not in passed and len(chains) <= MAX_CHAINS:
                    chains.append((*chain, write))
        return chains[1:]


NO_WRITES = RemoteWrites()


def in_inventory(inventory: Inventory) -> RemoteWrites:
    """Returns the remote writes of every Prometheus and PrometheusAgent that runs."""
    running = list(filter(server_flags.runs, inventory.of_kind(*kinds.SERVERS)))
    senders = (server for server in running if server.spec.get("remoteWrite"))
    return RemoteWrites(
        {sender.ref: list(_writes_of(sender, inventory)) for sender in senders},
        frozenset(server.ref for server in running if server_flags.accepts_samples(server)),
        frozenset(server.ref for server in running if server.spec.get("remoteRead")),
    )


def send(labels: PartialLabels, chain: WriteChain, selector: SeriesSelector) -> RelabelRule | None:
    """Turns a series' labels into those at the chain's end. Returns the rule that drops it, if any.

    An external label yields to one that the series has. So where the exporter may give the label,
    it is taken to do so if the selector asks for another value than the external one.
    """
    for write in chain:
        for name, value in write.external_labels:
            present, wanted = labels.get(name), selector.on(name)
            fits = not isinstance(value, str) or all(matcher.accepts(value) for matcher in wanted)
            if present == "" or (present is UnknownValue.EXPORTER and fits):
                labels.values[name] = value
        if dropped_by := labels.run(write.relabelings):
            return dropped_by
    return None


def _writes_of(sender: Resource, inventory: Inventory) -> Iterator[RemoteWrite]:
    """Yields each item of the server's `remoteWrite`, with the server at its URL."""
    version = versions.parsed(sender.spec.get("version", ""))
    for position, item in enumerate(sender.spec["remoteWrite"]):
        configs = monitors.relabelings(item.get("writeRelabelConfigs", ()))
        url = item.get("url", "")
        receiver = server_urls.server_at(url, "/api/v1/write", sender.ref.namespace, inventory)
        if receiver is None or any(relabelings.faults_of_rules(configs, (), version)):
            yield RemoteWrite(sender.ref, position, None)
            continue
        is_accepted = server_flags.runs(receiver) and server_flags.accepts_remote_write(receiver)
        rules = tuple(relabel_configs.from_relabelings(configs, "remote-write"))
        yield RemoteWrite(
            sender.ref, position, receiver.ref, is_accepted, _external_labels(sender), rules
        )


def _external_labels(server: Resource) -> tuple[tuple[str, Value], ...]:
    """Returns the server's external labels, with the values that differ by pod as unknown."""
    # `$(SHARD)` and `${POD_NAME}` are filled in for each pod.
    labels: dict[str, Value] = {
        name: UnknownValue.RELABELING if "$" in value else value
        for name, value in external_labels.of(server).items()
    }
    labels[external_labels.replica_label(server)] = UnknownValue.RELABELING
    return tuple((name, labels[name]) for name in sorted(labels) if name)
