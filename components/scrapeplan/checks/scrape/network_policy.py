"""Whether NetworkPolicies, and those of Cilium, let Prometheus's pods connect to their targets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import chain

from scrapeplan.checks.faults import Fault, Route
from scrapeplan.checks.interface import CheckContext, Result, checker
from scrapeplan.checks.scrape import network_policy_rules as rules
from scrapeplan.checks.scrape.network_policy_index import (
    UNKNOWN_SERVER_LABELS,
    PolicyGroup,
    PolicyIndex,
)
from scrapeplan.checks.scrape.network_policy_rules import Answer, NamedPort, PodIdentity
from scrapeplan.checks.skipped import NO_SERVER, NotChecked
from scrapeplan.findings.records import Check
from scrapeplan.findings.wording import some
from scrapeplan.inventory import cilium, kinds, scrapers
from scrapeplan.inventory.kubernetes import network_policies, selectors, workloads
from scrapeplan.inventory.kubernetes.network_policies import Direction, NetworkPolicy
from scrapeplan.inventory.operator import servers, stateful_sets
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.resources import FieldPath, Json, Labels, Ref, Resource
from scrapeplan.targets import service_hosts
from scrapeplan.targets.kubernetes import custom_resources
from scrapeplan.targets.kubernetes.cluster import ClusterView
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.prometheus.scraping import Target
from scrapeplan.targets.service_hosts import Listener

BLOCKED = Check("scrape/network-policy", "error")

_NAME = "NetworkPolicy"
_UNSEEN = "some policies go by addresses or labels that the input does not have"


@checker(Route, stage="network")
def blocked_by_policy(route: Route, context: CheckContext) -> Iterator[Result]:
    """Yields a fault if a network policy blocks some of the route's scrapes, or else a doubt."""
    if not route.pool.targets:
        return
    if result := context.index(NetworkAccess, context.cluster).judge(route):
        yield result


@dataclass
class _Connections:
    """What the policies make of the connections from one scraper to the pods of one route."""

    # By direction and port: each blocked workload, with the policies that block it.
    blocked: dict[tuple[Direction, int], list[tuple[Ref, list[PolicyGroup]]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    # The pod and port of each blocked connection.
    closed: set[tuple[Ref, int]] = field(default_factory=set)
    # The policies that may or may not block a connection.
    doubted: set[PolicyGroup] = field(default_factory=set)


class NetworkAccess:
    """Judges the scrapes of routes against the network policies of one cluster."""

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster, self._inventory = cluster, cluster.inventory
        self._scraper = cache(self._identity_of_server)
        self._evidence = cache(self._evidence_for)
        self._changed = cache(self._changed_since_base)
        self._listeners = cache(partial(service_hosts.listeners, cluster=cluster))
        self._policy_to_edit = cache(_policy_to_edit)
        self._why_unsure = cache(_why_unsure)
        self._cilium_policies = cluster.inventory.of_kind(*cilium.KINDS)
        self._node_policies = [
            policy.ref for policy in self._cilium_policies if cilium.selects_nodes(policy)
        ]
        hidden = cluster.inventory.forbidden & {*cilium.KINDS, *network_policies.CALICO_KINDS}
        self._forbidden_kinds = some(kinds.KINDS[kind].resource for kind in hidden)

    def judge(self, route: Route) -> Fault | NotChecked | None:
        """Returns a fault or a doubt, or None if every scrape gets through."""
        inventory = self._inventory
        if _NAME in inventory.forbidden:
            return NotChecked(_NAME, "the cluster did not let us read NetworkPolicies")
        if _NAME not in inventory.listed and not (self._all_policies or self._node_policies):
            return NotChecked(_NAME, "the input has no NetworkPolicy", is_about_the_job=False)
        # Policies cannot tell a pod on the host's network from its node.
        is_host = route.server is not None and route.server.is_on_host_network
        scraper = self._scraper(route.server.ref) if route.server and not is_host else None
        reached = list(self._on_pod_network(route))
        listeners = {
            (listener.pod.ref, listener.port, listener.is_local): listener
            for _, answering in reached
            for listener in answering
        }
        namespaces = frozenset(ref.namespace for ref, *_ in listeners)
        connections = self._connect(route, scraper, listeners.values())
        if connections.blocked:
            if scraper and any(direction == "egress" for direction, _ in connections.blocked):
                namespaces |= {scraper.namespace}
            return self._fault(route, connections, reached, namespaces)
        doubted = connections.doubted
        evidence = self._evidence(frozenset(doubted), namespaces) if doubted else ()
        doubt = self._why_unsure(frozenset(doubted)) if doubted else None
        if doubt == _UNSEEN and not all(listener.is_local for listener in listeners.values()):
            doubt = "a host under another domain than cluster.local may be in another cluster"
        if unmodelled := self._policies_on_unmodelled_labels(listeners.values()):
            evidence, doubt = (*evidence, *unmodelled), doubt or _UNSEEN
        if len(reached) < len(route.pool.targets) and (
            beyond := self._policies_beyond_pods(scraper)
        ):
            evidence += beyond
            doubt = doubt or f"{some(beyond)} may govern targets outside the pod network"
        if self._forbidden_kinds and doubt in (None, _UNSEEN):
            reason = f"the cluster did not let us read {self._forbidden_kinds}"
            return NotChecked(_NAME, reason, evidence, is_about_the_job=bool(doubt))
        if route.server is None:
            reason = doubt if doubt and doubt != _UNSEEN else NO_SERVER
            return NotChecked(_NAME, reason, evidence, is_about_the_job=bool(doubt))
        if scraper and self._is_unread(scraper.namespace):
            doubt = doubt or f"egress from {scraper.namespace} is unknown, as it was not read"
        return NotChecked(_NAME, doubt, evidence) if doubt else None

    def _connect(
        self, route: Route, scraper: PodIdentity | None, listeners: Iterable[Listener]
    ) -> _Connections:
        """Judges the connection to each listener, as the scraper's egress and the pod's ingress."""
        connections = _Connections()
        for pod, number, is_local in listeners:
            ip = None if pod.is_stand_in else pod.ip
            if (ip and scraper and ip == scraper.ip) or _is_lone_server(pod, route):
                continue  # No policy comes between a pod and itself.
            labels = self._with_account_label(pod.resource.labels, pod.resource.spec)
            scraped = PodIdentity(pod.ref.namespace, labels, ip=ip)
            declared = workloads.tcp_ports(pod.resource)
            port = NamedPort(number, frozenset(p.name for p in declared if p.number == number))
            ends: dict[Direction, tuple[PodIdentity | None, PodIdentity | None]]
            ends = {"ingress": (scraped, scraper), "egress": (scraper, scraped)}
            for direction, (own, peer) in ends.items():
                if own is None:
                    continue
                answer, policies = self._passes(direction, own, peer, port)
                # An operator may make a policy that admits scrapes, as Strimzi does.
                if answer is False and is_local and not pod.operated:
                    connections.blocked[direction, number].append((pod.owner, policies))
                    connections.closed.add((pod.ref, number))
                elif not answer:
                    connections.doubted.update(policies)
        return connections

    def _fault(
        self,
        route: Route,
        connections: _Connections,
        reached: Iterable[tuple[Target, list[Listener]]],
        namespaces: frozenset[str],
    ) -> Fault:
        """Returns a fault that words one blocked port, and holds all the targets that fail."""
        direction, port = min(connections.blocked)
        cases = connections.blocked[direction, port]
        policies = frozenset(group for _, groups in cases for group in groups)
        owners = (owner for owner, _ in cases)
        fault = _blocked_fault(route, direction, port, owners, *self._policy_to_edit(policies))
        # Behind a Service, one open pod lets some scrapes through.
        failing = [
            target
            for target, listeners in reached
            if all(
                (listener.pod.ref, listener.port) in connections.closed for listener in listeners
            )
        ]
        all_cases = chain.from_iterable(connections.blocked.values())
        blocking = frozenset(group for _, groups in all_cases for group in groups)
        evidence = (*self._evidence(blocking, namespaces), *self._services_and_backends(failing))
        return fault._replace(failing=failing, evidence=evidence)

    def _services_and_backends(self, targets: Iterable[Target]) -> list[Ref]:
        """Returns the Services that these targets name as their hosts, and their workloads."""
        addresses = {service_hosts.address_of(target, self._inventory) for target in targets}
        refs = set[Ref]()
        for address in filter(None, addresses):
            for listener in self._listeners(address):
                refs.update((address.service, listener.pod.owner))
        return sorted(refs)

    def _policies_on_unmodelled_labels(self, listeners: Iterable[Listener]) -> list[Ref]:
        """Returns the policies that may select an operator's pods by labels that are not known."""
        return [
            policy.ref
            for operated in filter(None, (listener.pod.operated for listener in listeners))
            for policy in self._all_policies
            if policy.ref.namespace in ("", operated.namespace)
            and (terms := custom_resources.terms_of(policy.pod_selector or {}))
            and custom_resources.may_have_more(operated, "Pod", terms, self._cluster)
        ]

    def _is_unread(self, namespace: str) -> bool:
        """Returns whether the cluster's NetworkPolicies were listed, but not in this namespace."""
        return _NAME in self._inventory.listed and not self._inventory.lists(_NAME, namespace)

    def _policies_beyond_pods(self, scraper: PodIdentity | None) -> tuple[Ref, ...]:
        """Returns Cilium's policies that bear on scrapes of nodes and of outside hosts."""
        selecting = self._policies.selecting(scraper, "egress") if scraper else {}
        leaving = (ref for group in selecting for ref in group.refs if ref.kind in cilium.KINDS)
        return (*leaving, *self._node_policies) if self._cilium_policies else ()

    def _evidence_for(
        self, groups: frozenset[PolicyGroup], namespaces: frozenset[str]
    ) -> tuple[Ref, ...]:
        """Returns these policies, and those near them that have changed since the base."""
        refs = sorted(group.refs for group in groups)
        nearby = {"", *namespaces, *(of_group[0].namespace for of_group in refs)}
        earlier = map(self._changed, sorted(nearby))
        return tuple(dict.fromkeys(chain(*refs, *earlier)))

    def _changed_since_base(self, namespace: str) -> list[Ref]:
        """Returns the base's policies in the namespace that are gone, or select other pods now."""
        base = self._inventory.base
        if not base:
            return []
        changed = []
        for old in base.of_kind(_NAME, *cilium.KINDS, namespace=namespace):
            new = self._inventory.get(old.ref)
            if new is None or _selection(new) != _selection(old):
                changed.append(old.ref)
        return changed

    def _passes(
        self, direction: Direction, own: PodIdentity, peer: PodIdentity | None, port: NamedPort
    ) -> tuple[Answer, list[PolicyGroup]]:
        """Returns whether the connection is allowed, and the policies that select the pod.

        Policies add up: a pod that any of them selects is open to what any of them admits,
        unless one denies it. If one does, only those that deny are returned.
        """
        selecting = self._policies.selecting(own, direction)
        fitting = {
            policies: rules.both([answer, policies.admit(peer, port, self._inventory)])
            for policies, answer in selecting.items()
        }
        denying = {
            group: fits
            for group, fits in fitting.items()
            if group.first.denies and fits is not False
        }
        if (denied := rules.either(denying.values())) is True:
            return False, [group for group, fits in denying.items() if fits]
        allowing = [group for group in selecting if not group.first.denies]
        isolated = rules.either(
            rules.both([selecting[group], group.first.isolates]) for group in allowing
        )
        # A policy that was not read may allow the connection. It could be of a forbidden kind or,
        # where only cluster-wide policies isolate the pod, in a namespace that was not read.
        is_cluster_wide = not any(group.first.ref.namespace for group in allowing)
        is_partial = self._forbidden_kinds or (is_cluster_wide and self._is_unread(own.namespace))
        unread = None if is_partial else False
        is_open = rules.either([rules.negated(isolated), unread, *map(fitting.get, allowing)])
        if is_open is False:
            return False, allowing
        return rules.both([is_open, rules.negated(denied)]), [*allowing, *denying]

    def _on_pod_network(self, route: Route) -> Iterator[tuple[Target, list[Listener]]]:
        """Yields each target that is known to be on the pod network, with the pods that answer."""
        if route.endpoint.has_proxy:
            return  # It is the proxy that connects to the pod.
        # A scrape with a fixed address does not go to the pod that was discovered.
        has_fixed_address = any(
            rule.target_label == "__address__" and not rule.replacement.lstrip("[").startswith("$")
            for rule in route.pool.job.rules
        )
        for target in route.pool.targets:
            address = service_hosts.address_of(target, self._inventory)
            listeners = self._listeners(address) if address else []
            if not (listeners or has_fixed_address):
                pod = self._cluster.pods.get(target.pod) if target.pod else None
                pod = pod or (None if target.url else self._cluster.stand_ins.get(target.object))
                listeners = [Listener(pod, target.port)] if pod else []
            listeners = [
                listener
                for listener in listeners
                if not listener.pod.resource.spec.get("hostNetwork")
            ]
            if listeners:
                yield target, listeners

    @cached_property
    def _all_policies(self) -> list[NetworkPolicy]:
        """Every policy of Kubernetes and Cilium, and those of kinds that are not judged."""
        judged = map(cilium.views, self._inventory.of_kind(_NAME, *cilium.KINDS))
        return [*chain(*judged), *network_policies.unmodelled_policies(self._inventory)]

    @cached_property
    def _policies(self) -> PolicyIndex:
        return PolicyIndex(self._all_policies, self._inventory)

    def _with_account_label(self, labels: Labels, spec: Json) -> Labels:
        """Returns the pod's labels, with Cilium's label for its service account if needed."""
        if not self._cilium_policies:
            return labels
        return {**labels, cilium.SERVICE_ACCOUNT: str(spec.get("serviceAccountName") or "default")}

    def _identity_of_server(self, ref: Ref) -> PodIdentity | None:
        """Returns the server's pods as a policy sees them, or None for a managed service."""
        server: Server
        if ref.kind in kinds.SERVERS:
            server = servers.of(self._inventory.objects[ref])
            own, spec = stateful_sets.selector_labels(server), server.spec
        else:
            others = scrapers.servers_in(self._inventory)
            other = next((candidate for candidate in others if candidate.ref == ref), None)
            if other is None or other.pod_selector is None:
                return None
            server, own, spec = other, other.pod_selector, {"serviceAccountName": other.pod_account}
        running = self._cluster.pods_matching({"matchLabels": own}, ref.namespace)
        if running and server.origin is None:
            labels = self._with_account_label(running[0].resource.labels, running[0].resource.spec)
            return PodIdentity(ref.namespace, labels, UNKNOWN_SERVER_LABELS, running[0].ip or None)
        labels = self._with_account_label({**server.pod_labels, **own}, spec)
        return PodIdentity(ref.namespace, labels, UNKNOWN_SERVER_LABELS)


def _selection(policy: Resource) -> list[object]:
    """Returns which pods a policy selects, and in which directions."""
    return [
        (view.pod_selector, view.namespace_selector, *view.rules) for view in cilium.views(policy)
    ]


def _why_unsure(groups: frozenset[PolicyGroup]) -> str:
    """Returns why it is not known whether these policies allow a connection."""
    if names := some(chain.from_iterable(group.unjudged for group in groups)):
        return f"only the selectors and ports of Kubernetes and Cilium are judged, and not {names}"
    return _UNSEEN


def _is_lone_server(pod: Pod, route: Route) -> bool:
    """Returns whether the pod stands in for the only pod of the server that scrapes it."""
    server = route.server
    if server is None or not pod.is_stand_in or pod.owner != server.ref:
        return False
    return server.shards == 1 and server.spec.get("replicas") in (None, 1)


def _policy_to_edit(groups: frozenset[PolicyGroup]) -> tuple[NetworkPolicy, str]:
    """Returns the narrowest of the policies, which a fix should edit, and the names of all."""
    # If one target is denied and another is not allowed, the message names the denial.
    groups = frozenset(group for group in groups if group.first.denies) or groups
    first = min((group.first for group in groups), key=_breadth)
    return first, some(chain.from_iterable(group.names for group in groups))


def _breadth(policy: NetworkPolicy) -> tuple[bool, bool, Ref, FieldPath]:
    """Sorts narrow policies first, since a rule in a wide one would open other pods too."""
    selects_all = not selectors.requirements(policy.pod_selector or {})
    return not policy.ref.namespace, selects_all, policy.ref, policy.path


def _blocked_fault(
    route: Route,
    direction: Direction,
    port: int,
    owners: Iterable[Ref],
    first: NetworkPolicy,
    policies: str,
) -> Fault:
    """Returns the fault of a blocked port. `first` is the policy to edit; `policies` names all."""
    scraped = some(owners)
    who = str(route.server.ref) if route.server else "Prometheus"
    rule = f"from the pods of {who}" if direction == "ingress" else f"to the pods of {scraped}"
    field_name, why = str(direction), f"no {direction} rule of {policies} allows it"
    fix = f"Add an {direction} rule for TCP port {port} {rule} to {first.ref}."
    if first.denies:
        field_name, why = f"{direction}Deny", f"an {direction}Deny rule of {policies} denies it"
        fix = f"Leave TCP port {port} {rule} out of that rule: it wins over any that allows."
    message = f"{who} cannot connect to port {port} of {scraped}: {why}"
    location = first.locate(*first.path, field_name) if first.origin else route.locate()
    return Fault("network", BLOCKED, message, fix, location)
