"""When one scrape pool can stand for another, so that it need not be worked out again.

A pool follows from its job, the objects of the namespaces that it reads, and the cluster-wide
objects. Servers with the same settings give the same job.
"""

from collections import Counter
from collections.abc import Container
from dataclasses import replace

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.targets.kubernetes.cluster import Cluster, Service
from scrapeplan.targets.prometheus.jobs import KubernetesDiscovery
from scrapeplan.targets.prometheus.pools import Pool


def changed_namespaces(old: Inventory, new: Inventory) -> set[str] | None:
    """Returns the namespaces in which the two differ, or None if that may bear on every one."""
    if any(
        getattr(old, e) != getattr(new, e) for e in ("listed", "scope", "forbidden", "unserved")
    ):
        return None
    refs = old.objects.keys() - new.objects.keys()
    refs.update(ref for ref, each in new.objects.items() if not _is_same(old.get(ref), each))
    was, now = (
        Counter(map(_identity, (*e.custom, *e.shadowed, *e.refused_in(None)))) for e in (old, new)
    )
    refs.update(ref for ref, _ in (was - now) + (now - was))
    found = {ref.name if ref.kind == "Namespace" else ref.namespace for ref in refs}
    return None if "" in found else found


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
    return bool(pool.targets) and not any(each in changed for each in read)


def moved(pool: Pool, server: Ref | None, cluster: Cluster) -> Pool:
    """Returns the pool as this server has it in this cluster, which has its own origins."""
    targets, sources = pool.targets, pool.sources
    if server != pool.server:
        targets = tuple(replace(each, server=server) for each in targets)
    if cluster is not pool.cluster:
        sources = tuple(
            cluster.services[e.ref] if isinstance(e, Service) else cluster.pods[e.ref]
            for e in sources
        )
    return replace(pool, server=server, targets=targets, sources=sources, cluster=cluster)


def _is_same(old: Resource | None, new: Resource) -> bool:
    # A workload in a file gets stand-ins for its pods, and one in a cluster does not.
    if old is None or (old.origin is None) != (new.origin is None):
        return False
    return old.body is new.body or old.body == new.body


def _identity(resource: Resource) -> tuple[Ref, str]:
    return resource.ref, repr(resource.body)
