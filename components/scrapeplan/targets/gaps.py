"""Why a prediction may be incomplete.

Each such reason is called a gap, and is a clause that can follow "not predicted: ".
"""

from collections.abc import Iterator

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors, workloads
from scrapeplan.inventory.operator.monitors import Monitor
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.inventory.scrapers import OtherMonitor, OtherServer, victoriametrics
from scrapeplan.parsing import durations
from scrapeplan.targets import runtime_labels
from scrapeplan.targets.kubernetes import custom_resources, synthetic_pods
from scrapeplan.targets.kubernetes.cluster import ClusterView, Service, service_of
from scrapeplan.targets.operator.rejections import relabelings
from scrapeplan.targets.prometheus import discovery, label_index, meta_labels, versions
from scrapeplan.targets.prometheus.jobs import KubernetesDiscovery
from scrapeplan.targets.prometheus.pools import Pool
from scrapeplan.targets.prometheus.relabel import RelabelRule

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
    if sum(scrape_class.is_default for scrape_class in classes) > 1:
        return f"{server.ref} has several default scrape classes, so it gets no configuration"
    for scrape_class in classes:
        for fault in relabelings.faults(scrape_class, (), versions.of(server)):
            return (
                f"{server.ref} gets no configuration: in class {scrape_class.name}, {fault.reason}"
            )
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
    if unmet and all(requirement["key"] != "kubernetes.io/metadata.name" for requirement in unmet):
        return f"{server.ref} selects namespaces by label, and {namespace} is not in the input"
    return None


def of_monitor(monitor: Monitor, server: Server | None) -> Iterator[str]:
    """Yields a gap for each feature of the monitor or server that the engine does not model."""
    for field in monitor.sd_configs:
        yield f"only Prometheus knows what {field} discovers"
    for holder in (monitor, server):
        if isinstance(holder, OtherMonitor | OtherServer):
            yield from holder.gaps
    if server and server.shards_by_zone:
        yield f"{server.ref} shards by zone, and may leave out targets in other zones"


def of_pool(pool: Pool, selector: Json) -> Iterator[str]:
    """Yields the reasons why a pool may have other targets. `selector` is the monitor's."""
    inventory = pool.cluster.inventory
    for config in pool.job.discoveries:
        if not isinstance(config, KubernetesDiscovery):
            continue
        yield from _unread_gaps(config, inventory)
        if config.role == "ingress":
            yield from _ingress_gaps(pool, config)
            continue
        if namespace_gaps := list(_empty_namespace_gaps(pool, config, selector)):
            yield from namespace_gaps
        else:
            yield from _api_server_gaps(config, selector, inventory)
        for source in pool.sources:
            if isinstance(source, Service) and config.role != "service":
                yield from _service_backend_gaps(source, config.role, pool.cluster)
    if gap := of_generated_services(pool, selector):
        yield gap
    yield from of_operated_pods(pool, selector)
    yield from of_relabeling(pool)
    if not pool.targets:
        for rule in pool.dropped_stand_ins:
            yield from _injected_sidecar_gaps(rule)


def of_relabeling(pool: Pool) -> Iterator[str]:
    """Yields the reasons why the pool's rules may keep other pods in the cluster than here."""
    for rule in runtime_labels.rules_on_runtime_labels(pool):
        yield (
            f"its `{rule.action}` rule on {', '.join(rule.source_labels)} picks pods by their "
            "names, addresses or nodes, which manifests do not have"
        )
    if pool.monitor.kind in kinds.ALL_MONITORS:
        for rule, owner in runtime_labels.rules_on_unmodelled_labels(pool):
            yield f"its `{rule.action}` rule reads more of the pods of {owner} than is predicted"
    for config in pool.job.discoveries:
        if isinstance(config, KubernetesDiscovery):
            yield from _missing_node_gaps(pool, config)


def of_generated_services(pool: Pool, selector: Json) -> str | None:
    """Returns a gap if a pool has no targets, and a custom resource may create its real Services.

    The selector must name that custom resource, and no selected Service may have the monitor's
    name.
    """
    services, wanted = pool.services, selectors.equalities(selector)
    if pool.targets or any(service.ref.name == pool.monitor.name for service in services):
        return None
    for namespace in sorted({service.ref.namespace for service in services}):
        for creator in custom_resources.possible_custom_creators(
            "Service", selector, namespace, pool.cluster
        ):
            if creator.ref.name in wanted.values():
                return f"{creator.ref} may create more Services that it selects"
    return None


def of_operated_pods(pool: Pool, selector: Json) -> Iterator[str]:
    """Yields a gap if the pool picks an operator's pods by what the table does not model."""
    if not pool.cluster.operated:
        return
    terms = custom_resources.terms_of(selector)
    terms |= {f"port={rule.regex}" for rule in pool.job.rules if rule.step == "port"}
    if pool.targets:
        # A stand-in passes a test for the absence of a label that real pods may have.
        negative = [term for term in selectors.requirements(selector) if "Not" in term["operator"]]
        terms = custom_resources.terms_of({"matchExpressions": negative})
    if not terms:
        return
    by_ref = pool.cluster.operated_by_ref
    makers = [(pod.operated, "Pod") for pod in pool.pods]
    makers += [(by_ref.get(service.ref), "Service") for service in pool.services]
    for operated, kind in makers:
        if operated and custom_resources.may_have_more(operated, kind, terms, pool.cluster):
            yield f"{operated.ref} may create other {kind}s, labels or ports than are predicted"


def of_plain_pool(pool: Pool) -> Iterator[str]:
    """Returns the gaps of a plain job's pool.

    A plain job looks everywhere, so a namespace in which it finds nothing is no gap.
    """
    configs = (config for config in pool.job.discoveries if isinstance(config, KubernetesDiscovery))
    unseen = {gap for config in configs for gap in _empty_namespace_gaps(pool, config, {})}
    return (gap for gap in of_pool(pool, {}) if gap not in unseen)


def _injected_sidecar_gaps(rule: RelabelRule) -> Iterator[str]:
    """Yields a gap if a rule that dropped a stand-in would keep a mesh's sidecar."""
    for mesh, labels in _INJECTED.items():
        reads_sidecar = not labels.keys().isdisjoint(rule.source_labels)
        if rule.action == "keep" and reads_sidecar and label_index.passes(rule, labels):
            yield f"it looks for the proxy that {mesh} injects, which manifests do not have"


def _unread_gaps(config: KubernetesDiscovery, inventory: Inventory) -> Iterator[str]:
    """Yields a gap for each kind or namespace that the job needs and that was not read."""
    if config.role not in ("pod", "ingress") and "Service" in inventory.forbidden:
        yield "the cluster did not let us read Services"
    if inventory.scope is None:
        return
    if config.namespaces is None:
        yield "it looks in every namespace, and only some were read"
    for namespace in sorted(set(config.namespaces or ()) - inventory.scope):
        yield f"the namespace {namespace} was not read"


def _empty_namespace_gaps(pool: Pool, config: KubernetesDiscovery, selector: Json) -> Iterator[str]:
    """Yields a gap for each namespace in which the job found nothing, though there may be more."""
    inventory, kind = pool.cluster.inventory, "Pod" if config.role == "pod" else "Service"
    reached = {source.ref.namespace for source in pool.sources}
    for namespace in [None] if config.namespaces is None else sorted(set(config.namespaces)):
        if namespace in reached or (reached and namespace is None):
            continue
        is_held = namespace not in (None, _SYSTEM) and _has_workloads(
            pool.cluster, namespace, "Service"
        )
        if not is_held and kind not in inventory.listed:
            where = f"the namespace {namespace}" if namespace else "every namespace"
            hint = "" if reached else _match_elsewhere(pool.cluster, config, selector)
            yield f"the input does not hold the {kind}s of {where}{hint}"
        elif reached or any(_api_server_gaps(config, selector, inventory)):
            continue
        elif creator := custom_resources.possible_creator(kind, selector, namespace, pool.cluster):
            yield f"{creator.ref} may create the {kind}s that it selects"


def _match_elsewhere(cluster: ClusterView, config: KubernetesDiscovery, selector: Json) -> str:
    """Returns a hint at a match in another namespace, or "". Files cannot prove it a mistake."""
    if config.namespaces is None or not selectors.equalities(selector):
        return ""
    ref = cluster.example("Pod" if config.role == "pod" else "Service", selector)
    if ref is None or ref.namespace in config.namespaces:
        return ""
    return f"; {ref} would match, but the monitor does not look in {ref.namespace}"


def _api_server_gaps(
    config: KubernetesDiscovery, selector: Json, inventory: Inventory
) -> Iterator[str]:
    """Yields a gap if the job wants the API server's Service, which every cluster has."""
    is_wanted = (
        config.role != "pod"
        and (config.namespaces is None or _API_SERVER.namespace in config.namespaces)
        and selectors.requirements(selector)
        and selectors.matches(selector, _API_SERVER_LABELS)
    )
    if is_wanted and "Service" not in inventory.listed and not inventory.get(_API_SERVER):
        yield f"the input does not hold {_API_SERVER}"


def _service_backend_gaps(service: Service, role: str, cluster: ClusterView) -> Iterator[str]:
    """Yields a gap if the input lacks the pods or endpoints behind a Service."""
    inventory, (_, namespace, _) = cluster.inventory, service.ref
    name, groups = service.ref.qualified, cluster.groups(service, role)
    targets = [backend.target for group in groups for backend in group.backends]
    if "Pod" not in inventory.listed and any(
        target and target.kind == "Pod" and target not in cluster.pods for target in targets
    ):
        yield f"the pods behind the Service {name} are not in the input"
    if targets or not service.resource or service.resource.spec.get("type") == "ExternalName":
        return
    if not service.selector:
        kind = "Endpoints" if role == "endpoints" else "EndpointSlice"
        is_refused = any(
            service_of(refused) == service.ref for refused in inventory.refused_in(namespace)
        )
        if not groups and not is_refused and not inventory.lists(kind, namespace):
            yield f"the Service {name} has no selector, and no {kind} for it is in the input"
    elif not cluster.selected_by(service):
        yield from _podless_service_gaps(service, cluster)


def _podless_service_gaps(service: Service, cluster: ClusterView) -> Iterator[str]:
    """Yields a gap if a Service selects no pod in the input, and may select some in a cluster."""
    inventory, namespace, name = cluster.inventory, service.ref.namespace, service.ref.qualified
    if creator := custom_resources.possible_creator(
        "Pod", {"matchLabels": service.selector}, namespace, cluster
    ):
        yield f"{creator.ref} may create the pods of the Service {name}"
    elif "Pod" not in inventory.listed and not _has_workloads(cluster, namespace):
        yield f"the input holds no workload of the namespace {namespace}"
    elif "Pod" not in inventory.listed and not _has_likely_workload(service, cluster):
        yield f"no workload in the input resembles what the Service {name} selects"
    elif per_pod := sorted(synthetic_pods.PER_POD_LABELS & service.selector.keys()):
        shared = {key: value for key, value in service.selector.items() if key not in per_pod}
        if any(
            pod.is_stand_in for pod in cluster.pods_matching({"matchLabels": shared}, namespace)
        ):
            yield f"the Service {name} selects by {per_pod[0]}, which manifests do not have"


def _missing_node_gaps(pool: Pool, config: KubernetesDiscovery) -> Iterator[str]:
    """Yields a gap if the relabelings read Node labels, and the input has no Nodes."""
    if not config.attach_node or not pool.sources or pool.cluster.inventory.of_kind("Node"):
        return
    texts = (text for rule in pool.job.rules for text in (rule.regex, *rule.source_labels))
    if any(runtime_labels.NODE_LABELS in text for text in texts):
        yield "its relabelings read the labels of Nodes, which are not in the input"


def _has_likely_workload(service: Service, cluster: ClusterView) -> bool:
    """Returns whether the input shows which workload the Service is for, if it selects none.

    Other workloads in the namespace do not show that the files hold them all.
    """
    inventory, (_, namespace, name) = cluster.inventory, service.ref
    before = inventory.base or Inventory()
    if (old := before.get(service.ref)) and (selected := old.spec.get("selector", {}).items()):
        earlier = before.of_kind(*kinds.WORKLOADS, namespace=namespace)
        if any(selected <= workloads.pod_labels(workload).items() for workload in earlier):
            return True
    refused = (
        workload
        for workload in inventory.refused_in(namespace)
        if workload.ref.kind in kinds.WORKLOADS
    )
    written = inventory.of_kind(*kinds.WORKLOADS, namespace=namespace)
    for workload in (*written, *refused, *cluster.operated_workloads(namespace)):
        labels = workloads.pod_labels(workload)
        if (
            f"{name}-".startswith(f"{workload.ref.name}-")
            or labels.items() & service.selector.items()
        ):
            return True
        if namespace != _SYSTEM and labels.keys() & service.selector.keys():
            return True
    return False


def _has_workloads(cluster: ClusterView, namespace: str | None, *other_kinds: str) -> bool:
    """Returns whether the input has a workload, or an object of `other_kinds`, in the namespace."""
    inventory, wanted = cluster.inventory, (*kinds.WORKLOADS, *other_kinds)
    if cluster.operated_workloads(namespace):
        return True
    return any(inventory.of_kind(kind, namespace=namespace) for kind in wanted) or any(
        refused.ref.kind in wanted for refused in inventory.refused_in(namespace)
    )


def _ingress_gaps(pool: Pool, config: KubernetesDiscovery) -> Iterator[str]:
    """Yields the reasons why a pool that discovers Ingresses may have other targets."""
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
    sides = [pool.cluster, *([ClusterView(inventory.base)] if inventory.base else ())]
    return any(next(discovery.ingress_targets(pool.job, narrowed, side), None) for side in sides)
