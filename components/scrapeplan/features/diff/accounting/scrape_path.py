"""Gives each changed object its role on the scrape path: from a pod's metrics to an alert."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property
from itertools import chain

from scrapeplan.features.diff.accounting import references
from scrapeplan.features.diff.accounting.changes import (
    DATA_KINDS,
    ChangedObject,
    OutlineKey,
    Outlines,
)
from scrapeplan.features.diff.accounting.references import Providers, Reference
from scrapeplan.features.diff.sides import Side
from scrapeplan.inventory import cilium, kinds
from scrapeplan.inventory.kubernetes import network_policies, workloads
from scrapeplan.inventory.outlines import ABOUT_METRICS, digest
from scrapeplan.inventory.resources import (
    Json,
    Ref,
    Resource,
    as_mapping,
    as_mappings,
    as_text,
    dig,
)
from scrapeplan.rules.promql.selectors import Matcher
from scrapeplan.targets.engine import MonitorOutcome
from scrapeplan.targets.kubernetes import custom_resources
from scrapeplan.targets.prometheus.jobs import KubernetesDiscovery
from scrapeplan.targets.prometheus.scraping import Target


class Role(Enum):
    """What an object does on the scrape path. It picks the section of the table of fields."""

    MONITOR = auto()
    SERVER = auto()
    # A collector, a target allocator or a VMAgent.
    OTHER_SERVER = auto()
    RULE = auto()
    ALERTMANAGER = auto()
    ALERTMANAGER_CONFIG = auto()
    SERVICE = auto()
    # A Service to which a server sends alerts or samples.
    RECEIVING_SERVICE = auto()
    # A scraped workload, or one that runs the operator, a scraper or an Alertmanager.
    WORKLOAD = auto()
    NAMESPACE = auto()
    INGRESS = auto()
    RBAC = auto()
    # A modelled kind of which the prediction reads the whole content, such as a NetworkPolicy.
    WHOLLY_READ = auto()
    # A Secret or ConfigMap that a monitor, a server or an Alertmanager uses.
    USED_DATA = auto()
    # What makes one of those, such as an ExternalSecret, a Certificate or its Issuer.
    DATA_MAKER = auto()
    CRD = auto()
    # A policy of a mesh or a network plugin that is not modelled.
    TRAFFIC_POLICY = auto()
    # A monitor, rule, route or server of a kind that is not modelled.
    UNMODELLED_MONITORING = auto()
    # A custom resource whose pods the table of operators predicts, and which are scraped.
    OPERATED = auto()
    # A custom resource that may make pods which a monitor selects.
    POD_MAKER = auto()
    # Any other custom resource. Its operator may make a monitor for it.
    CUSTOM = auto()
    OFF_PATH = auto()


_ROLE_OF_KIND = {
    **dict.fromkeys(kinds.ALL_MONITORS, Role.MONITOR),
    **dict.fromkeys((*kinds.SERVERS, *kinds.RULERS), Role.SERVER),
    **dict.fromkeys(kinds.OTHER_SERVERS, Role.OTHER_SERVER),
    **dict.fromkeys(kinds.WORKLOADS, Role.WORKLOAD),
    **dict.fromkeys(("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"), Role.RBAC),
    **dict.fromkeys(DATA_KINDS, Role.USED_DATA),
    "ServiceAccount": Role.RBAC,
    "PrometheusRule": Role.RULE,
    "Service": Role.SERVICE,
    "Namespace": Role.NAMESPACE,
    "Ingress": Role.INGRESS,
}
# The next three patterns match `GROUP/KIND`.
_TRAFFIC_POLICIES = re.compile(
    r".*/\w*(NetworkPolicy|AuthorizationPolicy|NetworkSet|CIDRGroup|EgressFirewall)"
    r"|(policy\.linkerd\.io|security\.istio\.io|access\.smi-spec\.io|kuma\.io)/.*"
    r"|networking\.istio\.io/(Sidecar|EnvoyFilter)|vpcresources\.k8s\.aws/SecurityGroupPolicy"
    r"|consul\.hashicorp\.com/(ServiceIntentions|ServiceDefaults|ProxyDefaults|Mesh)"
)
_MONITORING = re.compile(
    r"(\w*monitoring\.[\w.]+|operator\.victoriametrics\.com)/(?!VLogs|VL[A-Z]|VT|PodLogs|Logs).*"
    r"|.*/\w*(Scrape|Monitoring|Monitor|Probe|ScrapeConfig)"
)
_MESH_WIDE = re.compile(r".*/(\w*Cluster|Global|\w*Admin|Mesh|Proxy|CiliumCIDR).*")
_MESH_NAMESPACES = ("istio-system", "kuma-system", "linkerd")
_MONITORING_IMAGES = re.compile(
    r"(^|/)(prometheus-operator|victoriametrics/operator|target-allocator|prometheus|alertmanager"
    r"|vmagent|vmalert|(?P<agent>alloy|grafana/agent|grafana-agent|opentelemetry-collector[\w-]*))"
    r"([:@]|$)"
)


def role_of_kind(kind: str) -> Role:
    """Returns the role that an object of a modelled kind has, if it is on the path."""
    return _ROLE_OF_KIND.get(kind, Role.WHOLLY_READ)


def monitoring_containers(workload: Resource) -> dict[str, bool]:
    """Returns the containers that run an operator, a scraper or an Alertmanager, by name.

    The value is True for an agent such as Alloy, which may be collecting only logs or traces.
    """
    containers = dig(workloads.template(workload), "spec").get("containers", ())
    images = {
        container.get("name", ""): _MONITORING_IMAGES.search(container.get("image", ""))
        for container in containers
    }
    return {name: bool(image["agent"]) for name, image in images.items() if image}


def suggested_makers(outcome: MonitorOutcome, custom: Iterable[Resource]) -> list[Resource]:
    """Returns the custom resources whose pods or Services a monitor seems to be meant for."""
    wanted = _selectors(outcome)
    groups = ((resource, kinds.group_of(resource.body["apiVersion"])) for resource in custom)
    return [
        resource
        for resource, group in groups
        if custom_resources.may_make_pods(group, resource.ref.kind)
        and custom_resources.is_suggested_by(wanted, group, resource.ref)
    ]


class Scrapes:
    """What works on one side, by the objects that it depends on."""

    def __init__(self, side: Side) -> None:
        self.side = side
        self.outlines = Outlines(side.inventory)

    @cached_property
    def providers(self) -> Providers:
        return Providers(self.outlines)

    @cached_property
    def targets(self) -> Mapping[Ref, Sequence[Target]]:
        """Maps a workload, Service, monitor or server to its targets.

        One that takes part only in a job that is not fully predicted has an empty list.
        """
        by_object = defaultdict[Ref | None, list[Target]](list)
        for target in (*self.side.targets, *self.side.unlisted):
            for ref in {target.object, target.service, target.monitor, target.server}:
                by_object[ref].append(target)
        for outcome in self.partly_predicted:
            by_object.setdefault(outcome.monitor.ref, [])
            for pool in outcome.pools:
                for ref in (
                    *(service.ref for service in pool.services),
                    *(pod.owner for pod in pool.pods),
                ):
                    by_object.setdefault(ref, [])
        return {ref: targets for ref, targets in by_object.items() if ref}

    @cached_property
    def partly_predicted(self) -> list[MonitorOutcome]:
        return [outcome for outcome in self.side.analysis.prediction.outcomes if outcome.gaps]

    @cached_property
    def rule_namespaces(self) -> Mapping[Matcher | None, set[str]]:
        """Maps each job matcher, or None for a selector with none, to its rules' namespaces."""
        namespaces = defaultdict[Matcher | None, set[str]](set)
        for rule in self.side.analysis.rules.loading.rules:
            for use in rule.expression.uses:
                namespaces[use.selector.job].add(rule.resource.ref.namespace)
        return namespaces

    @cached_property
    def searched_namespaces(self) -> set[str] | None:
        """Returns the namespaces in which any job looks for targets, or None for all."""
        searched = set[str]()
        for outcome in self.side.analysis.prediction.distinct:
            if (namespaces := _searched_by(outcome)) is None:
                return None
            searched |= namespaces
        return searched

    def may_make_unlisted_pods(self, key: OutlineKey) -> bool:
        """Returns whether a monitor with unlisted targets may be for this custom resource.

        It may if its selectors suggest the resource, or suggest none of those in the namespace.
        """
        neighbours = self.side.inventory.custom_in(key.ref.namespace)
        for outcome in self.partly_predicted:
            searched = _searched_by(outcome)
            if searched is not None and key.ref.namespace not in searched:
                continue
            if custom_resources.is_suggested_by(_selectors(outcome), key.group, key.ref):
                return True
            if searched and not outcome.targets and not suggested_makers(outcome, neighbours):
                return True
        return False

    @cached_property
    def receiving_services(self) -> set[Ref]:
        """Returns the Services that servers name as their Alertmanager or in a remote URL."""
        services = set()
        for server in self.side.inventory.of_kind(*kinds.SERVERS, *kinds.RULERS):
            home = server.ref.namespace
            for named in as_mappings(as_mapping(server.spec.get("alerting")).get("alertmanagers")):
                namespace = as_text(named.get("namespace")) or home
                services.add(Ref("Service", namespace, as_text(named.get("name"))))
            urls = [remote.get("url") for remote in as_mappings(server.spec.get("remoteWrite"))]
            urls += map(server.spec.get, ("alertmanagersUrl", "queryEndpoints"))
            for name, namespace in re.findall(r"//([\w-]+)(?:\.([\w-]+))?", as_text(urls)):
                services.add(Ref("Service", namespace or home, name))
        return services

    def data_references(self) -> Iterator[tuple[Ref, Reference]]:
        """Yields each monitor, server and Alertmanager with each Secret or ConfigMap it names."""
        inventory = self.side.inventory
        monitors = (
            monitor
            for monitor in inventory.of_kind(*kinds.ALL_MONITORS)
            if monitor.ref in self.targets
        )
        users = [*monitors, *inventory.of_kind(*{*kinds.SERVERS, *kinds.RULERS})]
        for key in self.outlines.entries:
            if _MONITORING.fullmatch(f"{key.group}/{key.ref.kind}"):
                users += filter(None, [self.outlines.get(key)])
        for user in users:
            kind, namespace, name = user.ref
            for reference in references.in_fields(user.body.get("spec"), namespace):
                yield user.ref, reference
            if kind == "Alertmanager" and "configSecret" not in user.spec:
                yield user.ref, Reference("Secret", namespace, digest(f"alertmanager-{name}"))
        yield from self._references_to_metrics_settings()

    def _references_to_metrics_settings(self) -> Iterator[tuple[Ref, Reference]]:
        """Yields each scraped custom resource with the ConfigMaps and Secrets for its metrics."""
        for operated in self.side.analysis.prediction.cluster.operated:
            if not any(owner in self.targets for owner, _ in operated.workloads):
                continue
            for custom in operated.inputs:
                key = OutlineKey(kinds.group_of(custom.body["apiVersion"]), custom.ref)
                outline = self.outlines.get(key)
                for field, value in _about_metrics(outline.body.get("spec") if outline else None):
                    for reference in references.in_fields(value, key.ref.namespace, field):
                        yield custom.ref, reference


class ScrapePath:
    """The two sides of a change, and the role of each changed object in them."""

    def __init__(self, before: Side, after: Side) -> None:
        self.before, self.after = Scrapes(before), Scrapes(after)

    def role(self, change: ChangedObject) -> Role:
        """Returns a changed object's role, or OFF_PATH if no remaining scrape depends on it."""
        if change.outlined_group is not None:
            return self._role_of_outline(OutlineKey(change.outlined_group, change.ref))
        kind, role = change.ref.kind, role_of_kind(change.ref.kind)
        if kind in network_policies.CALICO_KINDS:
            return self._role_of_policy(f"/{kind}", change.ref.namespace)
        if kind in cilium.KINDS and any(map(cilium.selects_nodes, _versions(change))):
            return Role.TRAFFIC_POLICY
        if change.before and change.before.ref in self.after.receiving_services:
            return Role.RECEIVING_SERVICE
        if role is Role.WORKLOAD and change.before and monitoring_containers(change.before):
            return role
        if role is Role.MONITOR and change.after is None:
            return role
        if role in (Role.MONITOR, Role.SERVICE, Role.WORKLOAD) and not self.stays_scraped(change):
            return Role.OFF_PATH
        return role

    def stays_scraped(self, change: ChangedObject) -> bool:
        """Returns whether the object has targets on both sides. If not, the prediction says why."""
        old, new = change.before, change.after
        return bool(
            old and new and old.ref in self.before.targets and new.ref in self.after.targets
        )

    def target_pairs(self, change: ChangedObject) -> list[tuple[Target, Target]]:
        """Returns both versions of each target that the object has before and after the change."""
        if change.before is None or change.after is None:
            return []
        old = _by_endpoint(self.before.targets.get(change.before.ref, ()))
        new = _by_endpoint(self.after.targets.get(change.after.ref, ()))
        return [pair for key in old for pair in zip(old[key], new.get(key, ()), strict=False)]

    @cached_property
    def users(self) -> Mapping[OutlineKey, Sequence[tuple[Ref, Reference]]]:
        """Maps a Secret, a ConfigMap or a maker of one to those that need it after the change."""
        needed = defaultdict[Ref, list[Reference]](list)
        for user, reference in self.after.data_references():
            needed[user].append(reference)
        users = defaultdict[OutlineKey, list[tuple[Ref, Reference]]](list)
        for user, own in needed.items():
            for side in (self.before, self.after):
                for key, reference in side.providers.behind(own):
                    users[key].append((user, reference))
        return users

    def _role_of_outline(self, key: OutlineKey) -> Role:
        """Returns the role of a Secret, a ConfigMap or an object of a kind that is not modelled."""
        kind, type_name = key.ref.kind, f"{key.group}/{key.ref.kind}"
        if kind == "CustomResourceDefinition":
            return Role.CRD if self._defines_a_kind_on_the_path(key.ref.name) else Role.OFF_PATH
        if kind in kinds.OTHER_SERVERS:
            servers = self.before.side.analysis.prediction.other_servers
            return (
                Role.OTHER_SERVER
                if key.ref in (server.ref for server in servers)
                else Role.OFF_PATH
            )
        if type_name == "monitoring.coreos.com/Alertmanager":
            return Role.ALERTMANAGER
        if type_name == "monitoring.coreos.com/AlertmanagerConfig":
            return Role.ALERTMANAGER_CONFIG
        if _TRAFFIC_POLICIES.fullmatch(type_name):
            return self._role_of_policy(type_name, key.ref.namespace)
        if _MONITORING.fullmatch(type_name):
            return Role.UNMODELLED_MONITORING
        if key in self.users:
            return Role.USED_DATA if kind in DATA_KINDS else Role.DATA_MAKER
        if self._has_scraped_pods(key) and not self.before.may_make_unlisted_pods(key):
            return Role.OPERATED
        is_custom = kinds.is_custom(f"{key.group}/") or kind == "Gateway"
        if not (is_custom and custom_resources.may_make_pods(key.group, kind)):
            return Role.OFF_PATH
        return Role.POD_MAKER if self._may_make_scraped_pods(key) else Role.CUSTOM

    def _has_scraped_pods(self, key: OutlineKey) -> bool:
        """Returns whether either side has a target that the table of operators makes of it."""
        return any(
            owner in side.targets
            for side in (self.before, self.after)
            for operated in side.side.analysis.prediction.cluster.operated
            if any(custom.ref == key.ref for custom in operated.inputs)
            for owner, _ in operated.workloads
        )

    def _may_make_scraped_pods(self, key: OutlineKey) -> bool:
        """Returns whether a custom resource may create pods where some job looks for targets."""
        resource, searched = self.before.outlines.get(key), self.before.searched_namespaces
        if resource is None or (searched is not None and key.ref.namespace not in searched):
            return False
        if '"containers":' in as_text(resource.body) or self.before.may_make_unlisted_pods(key):
            return True
        # A written monitor for an operator's pods may also select those of a pool or a bridge.
        cluster = self.before.side.analysis.prediction.cluster
        return any(
            target.monitor not in cluster.operated_by_ref
            for operated in cluster.operated
            if custom_resources.may_add_pods_to(operated, key.group, key.ref, cluster)
            for owner, _ in operated.workloads
            for target in self.before.targets.get(owner, ())
        )

    def _role_of_policy(self, type_name: str, namespace: str) -> Role:
        """Puts a policy on the path if it is mesh-wide, or in a namespace that scrapes involve."""
        is_wide = namespace in ("", *_MESH_NAMESPACES) or _MESH_WIDE.fullmatch(type_name)
        searched = self.after.searched_namespaces
        scrape_namespaces = {ref.namespace for ref in self.after.targets}
        is_near = searched is None or namespace in searched | scrape_namespaces
        return Role.TRAFFIC_POLICY if is_wide or is_near else Role.OFF_PATH

    def _defines_a_kind_on_the_path(self, name: str) -> bool:
        """Returns whether the CRD of this name defines a kind that scraping depends on."""
        plural, _, group = name.partition(".")
        in_use = {
            kinds.KINDS[ref.kind].resource for ref in self.after.targets if ref.kind in kinds.KINDS
        }
        makers = (key for key in self.users if key.group == group)
        is_maker = any(plural.startswith(key.ref.kind.lower()[:-1]) for key in makers)
        return name in in_use or is_maker or bool(_MONITORING.fullmatch(f"{group}/"))


def _about_metrics(data: object) -> Iterator[tuple[str, object]]:
    """Yields the outermost fields whose names speak of metrics, each with its value."""
    for field, value in as_mapping(data).items():
        if ABOUT_METRICS.search(str(field)):
            yield field, value
        else:
            yield from _about_metrics(value)


def _selectors(outcome: MonitorOutcome) -> list[Json]:
    """Returns a monitor's selector, and those of the Services that it finds."""
    services = (service for pool in outcome.pools for service in pool.services)
    of_services = ({"matchLabels": service.spec.get("selector", {})} for service in services)
    return [outcome.monitor.selector, *of_services]


def _versions(change: ChangedObject) -> list[Resource]:
    return [version for version in (change.before, change.after) if version]


def _searched_by(outcome: MonitorOutcome) -> set[str] | None:
    """Returns the namespaces in which a monitor's jobs look, or None for all."""
    searched = set[str]()
    for discovery in chain.from_iterable(pool.job.discoveries for pool in outcome.pools):
        if isinstance(discovery, KubernetesDiscovery):
            if discovery.namespaces is None:
                return None
            searched.update(discovery.namespaces)
    return searched


def _by_endpoint(targets: Sequence[Target]) -> Mapping[object, Sequence[Target]]:
    """Groups targets by what stays when a port is renumbered, or a monitor renamed or moved."""
    groups = defaultdict[object, list[Target]](list)
    for target in targets:
        name = "" if target.is_unlisted else target.object.name
        groups[name, target.path, target.probed].append(target)
    return groups
