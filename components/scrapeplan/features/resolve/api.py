"""`resolve` and `subscribe`: the public way from a URL, a host or an IP to addresses."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Self

from scrapeplan.features.resolve import hosts, ips, queries, records, services
from scrapeplan.features.resolve.lookup import AddressLookup
from scrapeplan.features.resolve.queries import DOMAIN, Query
from scrapeplan.features.resolve.records import Change, Resolution
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.pipeline import forecast
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Settings, Source
from scrapeplan.sources import reading
from scrapeplan.sources.live_inputs import Feed
from scrapeplan.sources.reading import KindsToList, ReadOptions

_ALWAYS = ("EndpointSlice", "Pod", "Service")
_ISTIO = ("ServiceEntry", "WorkloadEntry")
_RESOLVERS = {"service": services.resolved, "host": hosts.resolved, "ip": ips.resolved}


class Subscription:
    """An iterator that waits for each `Change`. Close it, or use it in a `with` statement."""

    def __init__(self, query: Query, options: ReadOptions, say: Callable[[str], None]) -> None:
        """Not public: call `subscribe`."""
        self._feed = Feed(options, say)
        self._changes = records.changes(answer(query, inputs) for inputs in self._feed)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Change:
        return next(self._changes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops the watches and ends the iteration. Any thread may call it."""
        self._feed.close()


def resolve(
    target: str,
    *,
    namespace: str | None = None,
    labels: Mapping[str, str] | None = None,
    files: Sequence[str | os.PathLike[str]] = (),
    cluster_domain: str = DOMAIN,
    trust_domain: str = DOMAIN,
) -> Resolution:
    """The ready addresses of a `kubernetes://` URL or a ServiceEntry's host, or an IP's owners.

    It reads the cluster of the current kubeconfig context or, if given, `files` instead. A target
    that does not exist is a status. Bad input and an unreadable cluster raise `ScrapeplanError`.
    """
    query = queries.parse(target, namespace, labels, cluster_domain, trust_domain)
    return answer(query, reading.read(_options(query, files)))


def subscribe(
    target: str,
    *,
    namespace: str | None = None,
    labels: Mapping[str, str] | None = None,
    files: Sequence[str | os.PathLike[str]] = (),
    cluster_domain: str = DOMAIN,
    trust_domain: str = DOMAIN,
) -> Subscription:
    """Like `resolve`, but yields the current addresses and then every change to them.

    Only this call raises. A later failure is logged as a warning by the logger `scrapeplan`, and
    removes no address.
    """
    query = queries.parse(target, namespace, labels, cluster_domain, trust_domain)
    return Subscription(query, _options(query, files), logging.getLogger("scrapeplan").warning)


def lists(query: Query) -> KindsToList:
    """Returns the kinds to list from the cluster for this query.

    Workloads are optional: they only name a pod's owner, and no address depends on them.
    """
    namespaces = [query.namespace] if query.namespace else None
    required = (*_ALWAYS, *(_ISTIO if query.kind == "host" else ()))
    optional = (*kinds.BUILT_IN_WORKLOADS, *(("Node", *_ISTIO) if query.kind == "ip" else ()))
    return KindsToList(required, optional, namespaces)


def answer(query: Query, inputs: Inputs) -> Resolution:
    """Returns the query's addresses among the objects that the inputs deploy."""
    return resolve_in(query, forecast.deployed(inputs))


def resolve_in(query: Query, inventory: Inventory) -> Resolution:
    """Returns the addresses of the query's Service, host or IP in the inventory."""
    resolution = _RESOLVERS[query.kind](query, AddressLookup(inventory, query))
    if resolution.status != "not-found" or query.kind != "ip" or not inventory.forbidden:
        return resolution
    unread = ", ".join(sorted(inventory.forbidden))
    return replace(
        resolution, message=f"{resolution.message} The cluster did not let us read: {unread}."
    )


def _options(query: Query, files: Sequence[str | os.PathLike[str]]) -> ReadOptions:
    """Returns the options that read the files or, if there are none, the cluster."""
    # A single path is a sequence too. Taken letter by letter, its "/" would be read as a source.
    paths = [files] if isinstance(files, str | os.PathLike) else files
    sources = tuple(Source.model_construct(path=os.fspath(path)) for path in paths)
    return ReadOptions(
        Settings.model_construct(sources=sources or (Source(cluster=True),)), lists=lists(query)
    )
