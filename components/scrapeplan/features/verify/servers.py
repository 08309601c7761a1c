"""Which Prometheus object, and which of its shards, a running Prometheus is."""

from collections.abc import Callable, Iterable, Sequence

from scrapeplan.errors import InputError, suggestion
from scrapeplan.features.verify.records import Verification
from scrapeplan.findings.wording import some
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.resources import Ref
from scrapeplan.sources.prometheus.client import Identity


def identify_server(
    url: str, servers: Sequence[Server], named: str | None, identity: Callable[[], Identity]
) -> tuple[Ref | None, int | None]:
    """Returns the Prometheus object and the shard at the URL. Either may be None.

    `identity` makes a request, so it is called only if there are several servers or shards.
    """
    names = [server.ref.qualified for server in servers]
    if named is not None:
        servers = [server for server in servers if named in (server.ref.qualified, str(server.ref))]
        if not servers:
            fix = suggestion(named, names)
            raise InputError(f"--server: the input has no Prometheus object {named}. {fix}")
    if len(servers) > 1:
        # The operator names the object in an external label, under a key that can be changed.
        values = identity().external_labels.values()
        servers = [server for server in servers if server.ref.qualified in values]
        if len(servers) != 1:
            raise InputError(
                f"{url} does not say which Prometheus object it is. "
                f"Give --server with one of {some(names)}."
            )
    if not servers:
        return None, None
    return servers[0].ref, (identity().shard or 0) if servers[0].shards > 1 else None


def unverified(servers: Sequence[Server], done: Iterable[Verification]) -> list[str]:
    """Returns the names of the servers and shards that were not verified."""
    seen, names = {(verification.server, verification.shard) for verification in done}, []
    for server in servers:
        shards = {shard for ref, shard in seen if ref == server.ref}
        if not shards:
            names.append(str(server.ref))
        elif None not in shards and len(shards) < server.shards:
            names.append(f"{server.shards - len(shards)} of the shards of {server.ref}")
    return names
