"""When one scrape pool can stand for another, so that it need not be worked out again.

A pool follows from its job, the objects of the namespaces that it reads, and the cluster-wide
objects. Servers with the same settings give the same job.
"""

from collections import Counter
from collections.abc import Container
from dataclasses import replace

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operated import making
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.targets.kubernetes.cluster import ClusterView, Service
from scrapeplan.targets.prometheus.jobs import KubernetesDiscovery
from scrapeplan.targets.prometheus.pools import Pool


def changed_namespaces(old: Inventory, new: Inventory) -> set[str] | None:
    """Returns the namespaces in which the two differ, or None if that may bear on every one."""
    if any(
        getattr(old, field) != getattr(new, field)
        for field in ("listed", "scope", "forbidden", "unserved")
    ):
        return None
    refs = old.objects.keys() - new.objects.keys()
    refs.update(
        ref for ref, resource in new.objects.items() if not _is_same(old.get(ref), resource)
    )
    old_others, new_others = (Counter(map(_identity, _other_objects(side))) for side in (old, new))
    refs.update(ref for ref, _ in (old_others - new_others) + (new_others - old_others))
    namespaces = {ref.name if ref.kind == "Namespace" else ref.namespace for ref in refs}
    return None if "" in namespaces else namespaces


def _other_objects(inventory: Inventory) -> list[Resource]:
    """Returns what bears on targets beside the objects. Operators may make pods elsewhere."""
    made = (workload for operated in making.of(inventory) for _, workload in operated.workloads)
    return [*inventory.custom, *inventory.shadowed, *inventory.refused_in(None), *made]


def is_untouched(pool: Pool, changed: Container[str]) -> bool:
    """Returns whether the pool has targets, and reads nothing in the changed namespaces."""
    read = [pool.monitor.namespace]
    for config in pool.job.discoveries:
        if isinstance(config, KubernetesDiscovery):
            if config.namespaces is None:
                return False
            read += config.namespaces
            # Endpoints that someone wrote may point at pods anywhere.
            read += (
                backend.target.namespace
                for source in pool.sources
                if isinstance(source, Service) and config.role != "service"
                for group in pool.cluster.groups(source, config.role)
                for backend in group.backends
                if backend.target
            )
    return bool(pool.targets) and not any(namespace in changed for namespace in read)


def rebound(pool: Pool, server: Ref | None, cluster: ClusterView) -> Pool:
    """Returns a cached pool, pointed at another server and at another cluster's own objects."""
    targets, sources = pool.targets, pool.sources
    if server != pool.server:
        targets = tuple(replace(target, server=server) for target in targets)
    if cluster is not pool.cluster:
        sources = tuple(
            cluster.services[source.ref]
            if isinstance(source, Service)
            else cluster.pods[source.ref]
            for source in sources
        )
    return replace(pool, server=server, targets=targets, sources=sources, cluster=cluster)


def _is_same(old: Resource | None, new: Resource) -> bool:
    """Returns whether two versions of an object give the same targets."""
    # A workload in a file gets stand-ins for its pods, and one in a cluster does not.
    if old is None or (old.origin is None) != (new.origin is None):
        return False
    return old.body is new.body or old.body == new.body


def _identity(resource: Resource) -> tuple[Ref, str]:
    return resource.ref, repr(resource.body)
