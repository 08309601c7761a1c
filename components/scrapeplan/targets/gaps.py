"""What the input cannot tell. Each gap is a clause that can follow "not predicted: "."""

from collections.abc import Iterator

from scrapeplan.inventory import kinds, selectors, workloads
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.monitors import Monitor
from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.inventory.scrapers import OtherMonitor, OtherServer, victoriametrics
from scrapeplan.inventory.servers import Server
from scrapeplan.parsing import durations
from scrapeplan.targets import ingress_gaps, made_up
from scrapeplan.targets.kubernetes import custom_resources, stand_ins
from scrapeplan.targets.kubernetes.cluster import Cluster, Service, service_of
from scrapeplan.targets.operator.rejections import relabelings
from scrapeplan.targets.prometheus import label_index, meta_labels, versions
from scrapeplan.targets.prometheus.jobs import KubernetesDiscovery
from scrapeplan.targets.prometheus.pools import Pool
from scrapeplan.targets.prometheus.relabel import Rule

_API_SERVER = Ref("Service", "default", "kubernetes")
_API_SERVER_LABELS = {"component": "apiserver", "provider": "kubernetes"}
# Kubernetes and its add-ons fill this namespace, whatever the files put there.
_SYSTEM = "kube-system"
_INJECTED = {
    "Istio": meta_labels.of_fields(
        "pod", container_name="istio-proxy", container_port_name="http-envoy-prom"
    ),
    "Linkerd": meta_labels.of_fields(
        "pod", container_name="linkerd-proxy", container_port_name="linkerd-admin"
    ),
}


def of_configuration(server: Server | None) -> str | None:
    """Returns the fault, if any, that leaves the server on the configuration it had before."""
    if server is None or server.ref.kind in victoriametrics.SERVERS:
        return None
    if server.spec.get("scrapeInterval") == "":
        return f"{server.ref} gets no configuration: its scrapeInterval is empty"
    timeout = durations.milliseconds(server.timeout)
    interval = durations.milliseconds(server.interval)
    if timeout and interval and timeout > interval:
        return f"{server.ref} gets no configuration: its scrapeTimeout is above its scrapeInterval"
    classes = server.scrape_classes
    if sum(each.is_default for each in classes) > 1:
        return f"{server.ref} has several default scrape classes, so it gets no configuration"
    for each in classes:
        for fault in relabelings.faults(each, (), versions.of(server)):
            return f"{server.ref} gets no configuration: in class {each.name}, {fault.reason}"
    return None


def of_selection(server: Server, monitor: Monitor, inventory: Inventory) -> str | None:
    """Returns a gap if the monitor may be unselected only because its Namespace was not read."""
    if isinstance(server, OtherServer) and server.doubt:
        return server.doubt
    kind, namespace, _ = monitor.ref
    wanted = server.selectors.get(kind)
    if wanted is None or not selectors.matches(wanted, monitor.labels):
        return None
    if inventory.get(Ref("Namespace", "", namespace)):
        return None
    selector = server.namespace_selectors.get(kind, {})
    unmet = selectors.unmet(selector, inventory.namespace_labels(namespace))
    if unmet and all(each["key"] != "kubernetes.io/metadata.name" for each in unmet):
        return f"{server.ref} selects namespaces by label, and {namespace} is not in the input"
    return None


def of_monitor(monitor: Monitor, server: Server | None) -> Iterator[str]:
    """Yields a gap for each feature of the monitor or server that the engine does not model."""
    for field in monitor.sd_configs:
        yield f"only Prometheus knows what {field} discovers"
    for each in (monitor, server):
        yield from each.gaps if isinstance(each, OtherMonitor | OtherServer) else ()
    if server and server.shards_by_zone:
        yield f"{server.ref} shards by zone, and may leave out targets in other zones"


def of_pool(pool: Pool, selector: Json) -> Iterator[str]:
    """Yields the reasons why a pool may have other targets. `selector` is the monitor's."""
    inventory = pool.cluster.inventory
    for config in pool.job.discoveries:
        if isinstance(config, KubernetesDiscovery) and config.role == "ingress":
            yield from _unread(config, inventory)
            yield from ingress_gaps.of(pool, config)
        elif isinstance(config, KubernetesDiscovery):
            yield from _unread(config, inventory)
            yield from [*_unseen(pool, config, selector)] or _built_in(config, selector, inventory)
            for source in pool.sources:
                if isinstance(source, Service) and config.role != "service":
                    yield from _behind(source, config.role, pool.cluster)
    yield from filter(None, [made_beside(pool, selector)])
    yield from of_relabeling(pool)
    for rule in () if pool.targets else pool.dropped_stand_ins:
        yield from _injected(rule)


def of_relabeling(pool: Pool) -> Iterator[str]:
    """Yields the reasons why the pool's rules may keep other pods in the cluster than here."""
    for rule in made_up.deciding_rules(pool):
        yield (
            f"its `{rule.action}` rule on {', '.join(rule.source_labels)} picks pods by their "
            "names, addresses or nodes, which manifests do not have"
        )
    for config in pool.job.discoveries:
        if isinstance(config, KubernetesDiscovery):
            yield from _without_nodes(pool, config)


def made_beside(pool: Pool, selector: Json) -> str | None:
    """Returns a gap if the Services without the port may not be the ones that are meant.

    That takes a custom resource that the selector names, and no Service named as the monitor is.
    """
    services, wanted = pool.services, selectors.equalities(selector)
    if pool.targets or any(each.ref.name == pool.monitor.name for each in services):
        return None
    for namespace in sorted({each.ref.namespace for each in services}):
        custom = pool.cluster.inventory.custom_in(namespace)
        named = Inventory(custom=tuple(e for e in custom if e.ref.name in wanted.values()))
        if creator := custom_resources.possible_creator(selector, namespace, named):
            return f"{creator.ref} may create more Services that it selects"
    return None


def of_plain_pool(pool: Pool) -> Iterator[str]:
    """Returns the gaps of a plain job's pool.

    A plain job looks everywhere, so a namespace in which it finds nothing is no gap.
    """
    configs = (each for each in pool.job.discoveries if isinstance(each, KubernetesDiscovery))
    unseen = {gap for config in configs for gap in _unseen(pool, config, {})}
    return (gap for gap in of_pool(pool, {}) if gap not in unseen)


def _injected(rule: Rule) -> Iterator[str]:
    """Yields a gap if a rule that dropped a stand-in would keep a mesh's sidecar."""
    for mesh, labels in _INJECTED.items():
        reads_sidecar = not labels.keys().isdisjoint(rule.source_labels)
        if rule.action == "keep" and reads_sidecar and label_index.passes(rule, labels):
            yield f"it looks for the proxy that {mesh} injects, which manifests do not have"


def _unread(config: KubernetesDiscovery, inventory: Inventory) -> Iterator[str]:
    if config.role not in ("pod", "ingress") and "Service" in inventory.forbidden:
        yield "the cluster did not let us read Services"
    if inventory.scope is None:
        return
    if config.namespaces is None:
        yield "it looks in every namespace, and only some were read"
    for namespace in sorted(set(config.namespaces or ()) - inventory.scope):
        yield f"the namespace {namespace} was not read"


def _unseen(pool: Pool, config: KubernetesDiscovery, selector: Json) -> Iterator[str]:
    """Yields a gap for each namespace in which the job found nothing, though there may be more."""
    inventory, kind = pool.cluster.inventory, "Pod" if config.role == "pod" else "Service"
    reached = {each.ref.namespace for each in pool.sources}
    for namespace in [None] if config.namespaces is None else sorted(set(config.namespaces)):
        if namespace in reached or (reached and namespace is None):
            continue
        is_held = namespace not in (None, _SYSTEM) and _holds(inventory, namespace, "Service")
        if not is_held and kind not in inventory.listed:
            where = f"the namespace {namespace}" if namespace else "every namespace"
            hint = "" if reached else _match_elsewhere(pool.cluster, config, selector)
            yield f"the input does not hold the {kind}s of {where}{hint}"
        elif reached or any(_built_in(config, selector, inventory)):
            continue
        elif creator := custom_resources.possible_creator(selector, namespace, inventory):
            yield f"{creator.ref} may create the {kind}s that it selects"


def _match_elsewhere(cluster: Cluster, config: KubernetesDiscovery, selector: Json) -> str:
    """Returns a hint at a match in another namespace, or "". Files cannot prove it a mistake."""
    if config.namespaces is None or not selectors.equalities(selector):
        return ""
    ref = cluster.example("Pod" if config.role == "pod" else "Service", selector)
    if ref is None or ref.namespace in config.namespaces:
        return ""
    return f"; {ref} would match, but the monitor does not look in {ref.namespace}"


def _built_in(config: KubernetesDiscovery, selector: Json, inventory: Inventory) -> Iterator[str]:
    """Yields a gap if the job wants the API server's Service, which every cluster has."""
    is_wanted = (
        config.role != "pod"
        and (config.namespaces is None or _API_SERVER.namespace in config.namespaces)
        and selectors.requirements(selector)
        and selectors.matches(selector, _API_SERVER_LABELS)
    )
    if is_wanted and "Service" not in inventory.listed and not inventory.get(_API_SERVER):
        yield f"the input does not hold {_API_SERVER}"


def _behind(service: Service, role: str, cluster: Cluster) -> Iterator[str]:
    inventory, (_, namespace, _) = cluster.inventory, service.ref
    name, groups = service.ref.qualified, cluster.groups(service, role)
    targets = [backend.target for group in groups for backend in group.backends]
    if "Pod" not in inventory.listed and any(
        each and each.kind == "Pod" and each not in cluster.pods for each in targets
    ):
        yield f"the pods behind the Service {name} are not in the input"
    if targets or not service.resource or service.resource.spec.get("type") == "ExternalName":
        return
    if not service.selector:
        kind = "Endpoints" if role == "endpoints" else "EndpointSlice"
        is_refused = any(service_of(e) == service.ref for e in inventory.refused_in(namespace))
        if not groups and not is_refused and not inventory.lists(kind, namespace):
            yield f"the Service {name} has no selector, and no {kind} for it is in the input"
    elif not cluster.selected_by(service):
        yield from _without_pods(service, cluster)


def _without_pods(service: Service, cluster: Cluster) -> Iterator[str]:
    inventory, namespace, name = cluster.inventory, service.ref.namespace, service.ref.qualified
    if creator := custom_resources.possible_creator(
        {"matchLabels": service.selector}, namespace, inventory
    ):
        yield f"{creator.ref} may create the pods of the Service {name}"
    elif "Pod" not in inventory.listed and not _holds(inventory, namespace):
        yield f"the input holds no workload of the namespace {namespace}"
    elif "Pod" not in inventory.listed and not _has_likely_workload(service, inventory):
        yield f"no workload in the input resembles what the Service {name} selects"
    elif per_pod := sorted(stand_ins.PER_POD_LABELS & service.selector.keys()):
        shared = {key: value for key, value in service.selector.items() if key not in per_pod}
        if any(p.is_stand_in for p in cluster.pods_matching({"matchLabels": shared}, namespace)):
            yield f"the Service {name} selects by {per_pod[0]}, which manifests do not have"


def _without_nodes(pool: Pool, config: KubernetesDiscovery) -> Iterator[str]:
    if not config.attach_node or not pool.sources or pool.cluster.inventory.of_kind("Node"):
        return
    texts = (text for rule in pool.job.rules for text in (rule.regex, *rule.source_labels))
    if any(made_up.NODE_LABELS in text for text in texts):
        yield "its relabelings read the labels of Nodes, which are not in the input"


def _has_likely_workload(service: Service, inventory: Inventory) -> bool:
    """Returns whether the input shows which workload the Service is for, if it selects none.

    Other workloads in the namespace do not show that the files hold them all.
    """
    _, namespace, name = service.ref
    before = inventory.base or Inventory()
    if (old := before.get(service.ref)) and (selected := old.spec.get("selector", {}).items()):
        earlier = before.of_kind(*kinds.WORKLOADS, namespace=namespace)
        if any(selected <= workloads.pod_labels(each).items() for each in earlier):
            return True
    refused = (each for each in inventory.refused_in(namespace) if each.ref.kind in kinds.WORKLOADS)
    for each in (*inventory.of_kind(*kinds.WORKLOADS, namespace=namespace), *refused):
        labels = workloads.pod_labels(each)
        if f"{name}-".startswith(f"{each.ref.name}-") or labels.items() & service.selector.items():
            return True
        if namespace != _SYSTEM and labels.keys() & service.selector.keys():
            return True
    return False


def _holds(inventory: Inventory, namespace: str | None, *other_kinds: str) -> bool:
    wanted = (*kinds.WORKLOADS, *other_kinds)
    return any(inventory.of_kind(kind, namespace=namespace) for kind in wanted) or any(
        each.ref.kind in wanted for each in inventory.refused_in(namespace)
    )
