"""Why the operator would reject a monitor, or Prometheus refuse to load it.

One fault costs the whole monitor.
"""

from collections.abc import Iterator

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operator import monitors, openshift, servers
from scrapeplan.inventory.operator.monitors import Monitor
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.resources import Resource, as_mappings
from scrapeplan.inventory.scrapers import OtherMonitor, victoriametrics
from scrapeplan.targets.operator.rejections import (
    connections,
    probes,
    references,
    relabelings,
    settings,
    unloadable,
)
from scrapeplan.targets.operator.rejections.record import Rejection
from scrapeplan.targets.prometheus import versions

__all__ = ["Rejection", "rejection"]


def rejection(monitor: Resource, server: Resource | None, inventory: Inventory) -> Rejection | None:
    """Returns the monitor's first fault, or None if it is accepted and Prometheus loads it.

    Models `checkServiceMonitor` and its likes for the other kinds. With no server, only
    what any current server would object to counts.
    """
    faults = _faults(monitors.of(monitor), servers.of(server) if server else None, inventory)
    # A monitor that the operator rejects never reaches Prometheus. Missing Secrets come last, so
    # that a caller that ignores them has seen every other fault.
    return min(
        faults, key=lambda fault: (bool(fault.missing_reference), fault.is_unloadable), default=None
    )


def _faults(monitor: Monitor, server: Server | None, inventory: Inventory) -> Iterator[Rejection]:
    """Yields every reason for the operator to reject the monitor, or Prometheus to refuse it."""
    if isinstance(monitor, OtherMonitor) and monitor.defect:
        yield Rejection(*monitor.defect)
    # The other scrapers have their own rules for credentials, TLS and proxies.
    is_strict = monitor.kind.has_operator_schema and not (
        server and server.ref.kind in victoriametrics.SERVERS
    )
    yield from settings.faults(monitor, server)
    if monitor.kind.has_prober:
        yield from probes.faults(monitor, versions.of(server))
    for field in monitor.sd_configs:
        for i, discovery in enumerate(as_mappings(monitor.spec[field])):
            yield from connections.authorization_type_faults(discovery, ("spec", field, i))
    # Of a server that is not in the input, only OpenShift's is known to deny files.
    denier = server or openshift.server_of(monitor, inventory)
    for endpoint in monitor.endpoints:
        yield from settings.timing_faults(endpoint, monitor.kind, server)
        if is_strict:
            yield from connections.faults(endpoint, monitor.kind, denier)
        yield from relabelings.faults(endpoint, endpoint.path, versions.of(server))
        if isinstance(monitor, OtherMonitor):
            yield from relabelings.protected_label_faults(endpoint, monitor.protected_labels)
        yield from references.faults(endpoint, monitor.ref.namespace, inventory)
    if is_strict:
        yield from unloadable.faults(monitor, server or servers.DEFAULT)
        return
    # Any other scraper loses only this monitor to a regex that it cannot compile.
    yield from unloadable.selector_faults(monitor)
    for endpoint in monitor.endpoints:
        yield from unloadable.port_faults(endpoint)
