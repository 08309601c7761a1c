"""The Services and pods that a job reaches, and the discovered targets that come from them."""

from collections.abc import Iterable, Iterator, Sequence

from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.targets.kubernetes.cluster import ClusterView, Service, service_of
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.prometheus import label_index, roles
from scrapeplan.targets.prometheus.jobs import Job, KubernetesDiscovery, StaticGroup
from scrapeplan.targets.prometheus.relabel import RelabelRule
from scrapeplan.targets.prometheus.roles import DiscoveredTarget

Source = Pod | Service


def filters(job: Job, config: KubernetesDiscovery) -> list[RelabelRule]:
    """Returns the job's rules that a pod or Service alone decides, whatever its ports."""
    if config.selector and config.role != "pod":
        return []  # The API server may show a Service's endpoints while it withholds its labels.
    return label_index.filters(job.rules, "pod" if config.role == "pod" else "service")


def sources(
    config: KubernetesDiscovery, rules: Sequence[RelabelRule], cluster: ClusterView
) -> Iterator[Source]:
    """Yields the pods (under the pod role) or the Services that pass these `filters`."""
    for namespace in [None] if config.namespaces is None else sorted(set(config.namespaces)):
        if config.selector and config.role == "pod":
            for pod in cluster.pods_matching(config.selector, namespace):
                if all(label_index.passes(rule, pod.meta_labels) for rule in rules):
                    yield pod
        elif config.selector:
            yield from _services_matching(config.role, config.selector, namespace, cluster)
        elif config.role == "pod":
            yield from cluster.pod_index(namespace).passing(rules)
        else:
            yield from cluster.service_index(namespace).passing(rules)


def discovered(
    job: Job, config: KubernetesDiscovery, reached: Iterable[Source], cluster: ClusterView
) -> Iterator[DiscoveredTarget]:
    """Yields the targets that the job discovers from these pods or Services, not relabelled."""
    discoverer = roles.DiscoveryContext(cluster, config, job.version)
    for source in reached:
        yield from roles.discovered(source, discoverer)


def ingress_targets(
    job: Job, config: KubernetesDiscovery, cluster: ClusterView
) -> Iterator[DiscoveredTarget]:
    """Yields the targets of the Ingresses that the job's selector reaches."""
    rules = [rule for rule in label_index.filters(job.rules, "ingress") if rule.step == "selector"]
    for namespace in [None] if config.namespaces is None else sorted(set(config.namespaces)):
        for ingress in cluster.ingress_index(namespace).passing(rules):
            for host, path_labels in ingress.targets:
                yield DiscoveredTarget(
                    host, (ingress.meta_labels, path_labels), ingress.resource.ref
                )


def static_targets(group: StaticGroup, owner: Ref) -> list[DiscoveredTarget]:
    labels = {name: value for name, value in group.labels.items() if value}
    return [DiscoveredTarget(address, (labels,), owner) for address in group.addresses]


def _services_matching(
    role: str, selector: Json, namespace: str | None, cluster: ClusterView
) -> list[Service]:
    """Returns the Services that a role selector reaches, by their labels or their endpoints'."""
    kinds = {"endpoints": ["Endpoints"], "endpointslice": ["EndpointSlice"]}.get(role, [])
    refs = {
        service_of(resource)
        for kind in ("Service", *kinds)
        for resource in cluster.inventory.matching(kind, selector, namespace)
    }
    return [cluster.services[ref] for ref in sorted(refs)]
