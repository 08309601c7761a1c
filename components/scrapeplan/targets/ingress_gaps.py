"""What the input cannot tell about a job that discovers Ingresses. See `gaps` for the rest."""

from collections.abc import Iterator

from scrapeplan.targets.kubernetes.cluster import Cluster
from scrapeplan.targets.prometheus import discovery
from scrapeplan.targets.prometheus.jobs import KubernetesDiscovery
from scrapeplan.targets.prometheus.pools import Pool


def of(pool: Pool, config: KubernetesDiscovery) -> Iterator[str]:
    """Yields the reasons why the pool may have other targets."""
    inventory = pool.cluster.inventory
    if "Ingress" in inventory.forbidden:
        yield "the cluster did not let us read Ingresses"
        return
    twice = {ingress.ref for ingress in inventory.shadowed}
    for namespace in [None] if config.namespaces is None else sorted(set(config.namespaces)):
        if "Ingress" not in inventory.listed and not _input_has_ingresses(pool, config, namespace):
            where = f"the namespace {namespace}" if namespace else "every namespace"
            yield f"the input does not hold the Ingresses of {where}"
        for ingress in pool.cluster.ingresses(namespace):
            if ingress.has_unknown_value:
                yield f"a value in {ingress.resource.ref} is unknown"
            elif ingress.resource.ref in twice:
                yield f"{ingress.resource.ref} is defined twice, differently"


def _input_has_ingresses(pool: Pool, config: KubernetesDiscovery, namespace: str | None) -> bool:
    """Returns whether the input seems to hold a namespace's Ingresses (with None, those of all).

    The base of a change counts too, so that only a target makes a gap come or go.
    """
    inventory = pool.cluster.inventory
    narrowed = config._replace(namespaces=(namespace,) if namespace else None)
    if namespace and (inventory.base or inventory).of_kind("Ingress", namespace=namespace):
        return True
    sides = [pool.cluster, *([Cluster(inventory.base)] if inventory.base else ())]
    return any(next(discovery.ingress_targets(pool.job, narrowed, side), None) for side in sides)
