"""Everything that one run reads."""

import os
from collections.abc import Collection, Sequence
from functools import reduce
from pathlib import Path

from scrapeplan.errors import InputError, RemoteError
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Settings, Source
from scrapeplan.sources import files, manifests


def read(
    settings: Settings,
    root: Path = Path(),
    with_cluster: bool = False,
    also_namespaces: Collection[str] = (),
) -> Inputs:
    """The cluster is read if it is a source, or if `with_cluster` says so."""
    # Files first: a mistake in them should not wait for the network.
    layers = [None if source.cluster else read_files(source, root) for source in settings.sources]
    live = read_cluster(settings, also_namespaces) if with_cluster or None in layers else None
    return overlaid(settings, layers, live)


def require_objects(live: Inventory | None, settings: Settings) -> None:
    if live and any(source.cluster and not source.allow_empty for source in settings.sources):
        _refuse_empty(live, settings.namespaces)


def overlaid(
    settings: Settings, layers: Sequence[Inventory | None], live: Inventory | None
) -> Inputs:
    """`layers` has an inventory for each source, and None where that is the cluster."""
    sources = reduce(Inventory.overlay, (layer or live or Inventory() for layer in layers))
    return Inputs(settings, sources, live)


def path_of(source: Source, root: Path) -> str:
    path = source.path or ""
    return path if path == files.STDIN else os.path.normpath(root / path)


def read_files(source: Source, root: Path) -> Inventory:
    return manifests.read(path_of(source, root), source.default_namespace, source.allow_empty)


def read_cluster(settings: Settings, also_namespaces: Collection[str]) -> Inventory:
    # The client takes a second to import, which offline commands should not pay.
    from scrapeplan.sources.cluster import api, listing

    server = api.Api()
    listing.require_pinned(server, settings.cluster_uid)
    required = {*ownership.GENERATED_KINDS}
    if any(source.cluster for source in settings.sources):
        required |= {*kinds.WORKLOADS}
    if settings.monitor_labels is None:
        required |= {*kinds.SERVERS}
    scope = settings.namespaces and {*settings.namespaces, *settings.release, *also_namespaces}
    live = listing.read(server, scope, required)
    if "ServiceMonitor" in live.unserved:
        raise RemoteError(
            f"{server.server} has no ServiceMonitor CRD. Install prometheus-operator or its "
            "CRDs first, or check the kubeconfig's context."
        )
    require_objects(live, settings)
    return live


def _refuse_empty(live: Inventory, namespaces: Sequence[str] | None) -> None:
    for each in live.of_kind(*kinds.WORKLOADS, *kinds.ENTRIES, "Service"):
        if not ownership.owner_of(each) and (not namespaces or each.ref.namespace in namespaces):
            return
    where = f" in {', '.join(namespaces)}" if namespaces else ""
    raise InputError(
        f"The cluster has no workload or Service{where}. Check the kubeconfig's context and the "
        "setting `namespaces`, or give this source `allowEmpty: true`."
    )
