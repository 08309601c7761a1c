"""Scrapers other than Prometheus. One module reads each, onto the operator's monitors and servers.

A fault in one of their objects stops no run: scrapeplan neither writes them nor depends on them.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from scrapeplan.inventory import credentials, kinds, shapes
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import names
from scrapeplan.inventory.operator import monitors
from scrapeplan.inventory.operator.monitors import Monitor
from scrapeplan.inventory.resources import Json, Ref, Resource, dotted, parsed_once
from scrapeplan.inventory.scrapers import azure, google, opentelemetry, records, victoriametrics
from scrapeplan.inventory.scrapers.records import Defect, OtherMonitor, OtherServer
from scrapeplan.inventory.shape_checking import ShapeError

__all__ = ["OtherMonitor", "OtherServer"]

_CONFORMERS: dict[str, Callable[[Json], Json]] = {
    **dict.fromkeys(azure.MONITORS, azure.conformed),
    **dict.fromkeys(google.MONITORS, google.conformed),
    **dict.fromkeys(opentelemetry.SERVERS, opentelemetry.conformed),
    **dict.fromkeys(
        (*victoriametrics.MONITORS, *victoriametrics.SERVERS), victoriametrics.conformed
    ),
}
_MONITOR_READERS: dict[str, Callable[[Resource], OtherMonitor]] = {
    kind: reader.monitor for reader in (azure, google, victoriametrics) for kind in reader.MONITORS
}
_METADATA = ("labels", "name", "namespace", "ownerReferences", "uid")


def conform(body: Json) -> Json:
    """Returns a checked copy of an object of one of `kinds.OTHER_SCRAPERS`, less its credentials.

    The copy lists under `unread` the fields that were left out and bear on scraping. If the spec
    has the wrong shape, it is empty, and `malformed` has the path and the problem. `is_uncertain`
    says that a field which is read has a variable whose value is unknown.
    """
    kind = body["kind"]
    metadata = shapes.conform({"metadata": body.get("metadata") or {}}, kind)["metadata"]
    # kubectl keeps a copy of the whole object in an annotation.
    annotations = {k: v for k, v in metadata.get("annotations", {}).items() if "kubectl" not in k}
    kept = {field: metadata[field] for field in _METADATA if field in metadata}
    checked = {"apiVersion": body["apiVersion"], "kind": kind}
    checked["metadata"] = kept | {"annotations": annotations}
    try:
        checked["spec"] = credentials.hidden(_CONFORMERS[kind](body))
    except ShapeError as error:
        checked |= {"spec": {}, "malformed": [list(error.path), f"{dotted(error.path)} {error}"]}
    fields_read = [kept, body.get("spec")] if kind in _MONITOR_READERS else checked["spec"]
    checked["is_uncertain"] = names.UNKNOWN in json.dumps(fields_read)
    return checked | {"unread": sorted({field for field, _ in unread(body)})}


def unread(body: Json) -> list[tuple[str, object]]:
    """Returns the fields of a server's spec that bear on scraping and are not read, as written."""
    if body["kind"] in opentelemetry.SERVERS:
        return list(opentelemetry.unread(body))
    return list(victoriametrics.unread(body)) if body["kind"] in victoriametrics.SERVERS else []


def monitor_of(resource: Resource) -> Monitor:
    """Returns the typed view of an object of one of `kinds.ALL_MONITORS`."""
    return (
        _parse_monitor(resource) if resource.ref.kind in _MONITOR_READERS else monitors.of(resource)
    )


def monitors_in(inventory: Inventory) -> list[Monitor]:
    """Returns the monitors of the other scrapers' own kinds. A converted copy is left out."""
    return [
        monitor_of(resource)
        for resource in inventory.of_kind(*kinds.OTHER_MONITORS)
        if original_of(resource.ref, inventory) is None
    ]


def original_of(ref: Ref, inventory: Inventory) -> Ref | None:
    """Returns the monitor that the VictoriaMetrics operator has converted to this one, if any."""
    scrape = inventory.get(ref) if ref.kind in victoriametrics.MONITORS else None
    is_copy = scrape and victoriametrics.is_copy(scrape, inventory)
    return victoriametrics.original_of(scrape) if scrape and is_copy else None


def servers_in(inventory: Inventory) -> list[OtherServer]:
    """Returns the collectors, allocators and VMAgents that may select monitors, by identity."""
    servers = []
    for resource in inventory.of_kind(*kinds.OTHER_SERVERS):
        server = _parse_server(resource)
        if server is None or opentelemetry.collector_of(resource) in inventory.objects:
            continue
        if resource.ref.kind in victoriametrics.SERVERS and not victoriametrics.converts(inventory):
            native = {k: v for k, v in server.selectors.items() if k in victoriametrics.MONITORS}
            server = replace(server, reads=tuple(victoriametrics.MONITORS), selectors=native)
        servers.append(server)
    return servers


def have_replaced_prometheus(inventory: Inventory) -> bool:
    """Returns whether other scrapers read ServiceMonitors, so that no Prometheus is assumed."""
    is_hidden = not inventory.forbidden.isdisjoint(kinds.SERVERS)
    return not is_hidden and any(
        "ServiceMonitor" in server.reads for server in servers_in(inventory)
    )


def may_be_missing(cluster: Inventory) -> bool:
    """Returns whether the cluster failed to list its collectors, allocators or VMAgents."""
    return not cluster.unanswered.isdisjoint(kinds.OTHER_SERVERS)


def servers_with_monitors(inventory: Inventory) -> Iterator[tuple[OtherServer, Monitor]]:
    """Yields each other scraper with each monitor of a kind that it reads."""
    running, native_monitors = servers_in(inventory), monitors_in(inventory)
    # Assume a VMAgent only if neither revision has one: a VMAgent that the change deletes must not
    # be replaced by an assumed one.
    earlier = servers_in(inventory.base) if inventory.base else []
    if all(server.ref.kind not in victoriametrics.SERVERS for server in (*running, *earlier)):
        running.append(victoriametrics.ASSUMED)
    # The converter's copy has the name of its original, so a written VMServiceScrape of that name
    # keeps the copy from being made.
    taken = {
        victoriametrics.original_of(monitor)
        for monitor in native_monitors
        if monitor.ref.kind in victoriametrics.MONITORS
    }
    for server in (*running, azure.SERVER, google.SERVER):
        for monitor in _monitors_of_kinds(server.reads, native_monitors, inventory):
            if server.ref.kind not in victoriametrics.SERVERS or monitor.ref not in taken:
                yield server, monitor


def without_other_scrapers(inventory: Inventory) -> Inventory:
    """Returns the inventory without the objects of other scrapers."""
    others = [resource.ref for resource in inventory.of_kind(*kinds.OTHER_SCRAPERS)]
    return inventory.changed(remove=others) if others else inventory


def _monitors_of_kinds(
    wanted: Sequence[str], native_monitors: list[Monitor], inventory: Inventory
) -> list[Monitor]:
    """Returns the monitors of these kinds: the operator's first, and then the other scrapers'."""
    operators = inventory.of_kind(*(kind for kind in wanted if kind in kinds.MONITORS))
    return [
        *map(monitors.of, operators),
        *(monitor for monitor in native_monitors if monitor.ref.kind in wanted),
    ]


@parsed_once
def _parse_monitor(resource: Resource) -> OtherMonitor:
    view = _MONITOR_READERS[resource.ref.kind](resource)
    if malformed := resource.body.get("malformed"):
        view = replace(view, defect=Defect(malformed[1], "Correct it.", tuple(malformed[0])))
    return replace(view, doubt=_unknown_variable_doubt(resource))


@parsed_once
def _parse_server(resource: Resource) -> OtherServer | None:
    """Returns the view of a collector, allocator or VMAgent, or None if it reads no monitor."""
    is_agent = resource.ref.kind in victoriametrics.SERVERS
    view = (victoriametrics.server if is_agent else opentelemetry.server)(resource)
    if malformed := resource.body.get("malformed"):
        reads = view.reads if view else kinds.MONITORS
        doubt = f"in {resource.ref}, {malformed[1]}"
        return records.server_like({}, resource, reads=reads, doubt=doubt)
    if view is None:
        return None
    jobs = view.jobs_field if is_agent else next(iter(resource.body["unread"]), "")
    return replace(view, jobs_field=jobs, doubt=_unknown_variable_doubt(resource))


def _unknown_variable_doubt(resource: Resource) -> str:
    """Returns a clause saying that the object has an unresolved variable, or "" if it has none."""
    is_uncertain = resource.body["is_uncertain"]
    return f"{resource.ref} has a variable whose value is unknown" if is_uncertain else ""
