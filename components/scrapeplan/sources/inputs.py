"""Everything that one run reads."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from scrapeplan.errors import InputError, RemoteError, UnsafeRunError
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.settings import Settings, Source
from scrapeplan.sources import files, manifests
from scrapeplan.targets.plain_jobs import PlainJob


@dataclass(frozen=True, slots=True)
class Inputs:
    settings: Settings
    # The sources, laid over each other in order. Intents come from here alone.
    sources: Inventory
    # None if the run is offline.
    cluster: Inventory | None = None
    # Plain Prometheus jobs that also run. The plan never depends on them.
    jobs: tuple[PlainJob, ...] = ()


def read(
    settings: Settings,
    root: Path = Path(),
    with_cluster: bool = False,
    also_namespaces: Collection[str] = (),
) -> Inputs:
    """The cluster is read if it is a source, or if `with_cluster` says so."""
    # Files first: a mistake in them should not wait for the network.
    layers = [None if source.cluster else _files(source, root) for source in settings.sources]
    live = None
    if with_cluster or None in layers:
        live = _cluster(settings, also_namespaces)
    if live and any(source.cluster and not source.allow_empty for source in settings.sources):
        _refuse_empty(live, settings.namespaces)
    sources = reduce(Inventory.overlay, (layer or live or Inventory() for layer in layers))
    return Inputs(settings, sources, live)


def _files(source: Source, root: Path) -> Inventory:
    path = source.path or ""
    path = path if path == files.STDIN else os.path.normpath(root / path)
    return manifests.read(path, source.default_namespace, source.allow_empty)


def _cluster(settings: Settings, also_namespaces: Collection[str]) -> Inventory:
    # The client takes a second to import, which offline commands should not pay.
    from scrapeplan.sources import api, cluster

    server = api.Api()
    if settings.cluster_uid and (found := cluster.uid(server)) != settings.cluster_uid:
        raise UnsafeRunError(
            f"Stopped: this stack is pinned to the cluster {settings.cluster_uid}, but "
            f"{server.server} is the cluster {found}.\n"
            "Switch the kubeconfig's context. Only if the stack is meant to move, run:\n"
            f"  pulumi config set scrapeplan:clusterUid {found}"
        )
    required = {*ownership.GENERATED_KINDS}
    if any(source.cluster for source in settings.sources):
        required |= {*kinds.WORKLOADS}
    if settings.monitor_labels is None:
        required |= {*kinds.SERVERS}
    scope = settings.namespaces and {*settings.namespaces, *settings.release, *also_namespaces}
    live = cluster.read(server, scope, required)
    if "ServiceMonitor" in live.unserved:
        raise RemoteError(
            f"{server.server} has no ServiceMonitor CRD. Install prometheus-operator or its "
            "CRDs first, or check the kubeconfig's context."
        )
    return live


def _refuse_empty(live: Inventory, namespaces: Sequence[str] | None) -> None:
    for each in live.of_kind(*kinds.WORKLOADS, "Service"):
        if not ownership.owner_of(each) and (not namespaces or each.ref.namespace in namespaces):
            return
    where = f" in {', '.join(namespaces)}" if namespaces else ""
    raise InputError(
        f"The cluster has no workload or Service{where}. Check the kubeconfig's context and the "
        "setting `namespaces`, or give this source `allowEmpty: true`."
    )
