"""Whether NetworkPolicies, and those of Cilium, let Prometheus's pods connect to their targets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property, partial
from itertools import chain

from scrapeplan.checks.faults import Fault, Route
from scrapeplan.checks.scrape import network_policy_rules as rules
from scrapeplan.checks.scrape.network_policy_index import VARYING, Alike, Index
from scrapeplan.checks.scrape.network_policy_rules import Answer, PodIdentity, Port
from scrapeplan.checks.skipped import NO_SERVER, NotChecked
from scrapeplan.findings.records import Check
from scrapeplan.findings.wording import some
from scrapeplan.inventory import (
    cilium,
    kinds,
    network_policies,
    operated,
    scrapers,
    selectors,
    servers,
    workloads,
)
from scrapeplan.inventory.network_policies import Direction, NetworkPolicy
from scrapeplan.inventory.resources import FieldPath, Json, Labels, Ref, Resource
from scrapeplan.inventory.servers import Server
from scrapeplan.targets import service_hosts
from scrapeplan.targets.kubernetes.cluster import Cluster
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.prometheus.scraping import Target
from scrapeplan.targets.service_hosts import Listener

BLOCKED = Check("scrape/network-policy", "error")

_NAME = "NetworkPolicy"
_UNSEEN = "some policies go by addresses or labels that the input does not have"


class Network:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._inventory = cluster, cluster.inventory
        self._scraper = cache(self._identity_of_server)
        self._evidence = cache(self._with_earlier)
        self._left = cache(self._left_in)
        self._listeners = cache(partial(service_hosts.listeners, cluster=cluster))
        self._named = cache(_named)
        self._why_unsure = cache(_why_unsure)
        self._of_cilium = cluster.inventory.of_kind(*cilium.KINDS)
        self._on_nodes = [each.ref for each in self._of_cilium if cilium.selects_nodes(each)]
        hidden = cluster.inventory.forbidden & {*cilium.KINDS, *network_policies.CALICO_KINDS}
        self._forbidden = some(kinds.KINDS[each].resource for each in hidden)

    def of(self, route: Route) -> Fault | NotChecked | None:
        """Returns a fault or a doubt, or None if every scrape gets through."""
        inventory = self._inventory
        if _NAME in inventory.forbidden:
            return NotChecked(_NAME, "the cluster did not let us read NetworkPolicies")
        if _NAME not in inventory.listed and not (self._every or self._on_nodes):
            return NotChecked(_NAME, "the input has no NetworkPolicy", is_about_the_job=False)
        # Policies do not know a pod on the host's network from its node.
        is_host = route.server is not None and route.server.is_on_host_network
        scraper = self._scraper(route.server.ref) if route.server and not is_host else None
        blocked = defaultdict[tuple[Direction, int], list[tuple[Ref, list[Alike]]]](list)
        closed, doubted = set[tuple[Ref, int]](), set[Alike]()
        reached = list(self._on_pod_network(route))
        on_pods = {(e.pod.ref, e.port, e.is_local): e for _, found in reached for e in found}
        homes = frozenset(ref.namespace for ref, *_ in on_pods)
        for pod, number, is_local in on_pods.values():
            ip = None if pod.is_stand_in else pod.ip
            if (ip and scraper and ip == scraper.ip) or _is_lone_server(pod, route):
                continue  # No policy comes between a pod and itself.
            labels = self._with_account(pod.resource.labels, pod.resource.spec)
            scraped = PodIdentity(pod.ref.namespace, labels, ip=ip)
            declared = workloads.tcp_ports(pod.resource)
            port = Port(number, frozenset(p.name for p in declared if p.number == number))
            ends: dict[Direction, tuple[PodIdentity | None, PodIdentity | None]]
            ends = {"ingress": (scraped, scraper), "egress": (scraper, scraped)}
            for direction, (own, peer) in ends.items():
                answer, policies = self._passes(direction, own, peer, port) if own else (True, [])
                if answer is False and is_local:
                    blocked[direction, port.number].append((pod.owner, policies))
                    closed.add((pod.ref, number))
                elif not answer:
                    doubted.update(policies)
        if blocked:
            cases = blocked[min(blocked)]
            named = self._named(frozenset(each for _, found in cases for each in found))
            fault = _blocked(route, *min(blocked), (owner for owner, _ in cases), *named)
            closing = (e for cases in blocked.values() for _, found in cases for e in found)
            if scraper and any(direction == "egress" for direction, _ in blocked):
                homes |= {scraper.namespace}
            evidence = self._evidence(frozenset(closing), homes)
            # Behind a Service, one open pod lets some scrapes through.
            failing = [
                t for t, found in reached if all((e.pod.ref, e.port) in closed for e in found)
            ]
            return fault._replace(failing=failing, evidence=(*evidence, *self._on_the_way(failing)))
        evidence = self._evidence(frozenset(doubted), homes) if doubted else ()
        doubt = self._why_unsure(frozenset(doubted)) if doubted else None
        if doubt == _UNSEEN and not all(each.is_local for each in on_pods.values()):
            doubt = "a host under another domain than cluster.local may be in another cluster"
        if len(reached) < len(route.pool.targets) and (beyond := self._beyond_pods(scraper)):
            evidence += beyond
            doubt = doubt or f"{some(beyond)} may govern targets outside the pod network"
        if self._forbidden and doubt in (None, _UNSEEN):
            reason = f"the cluster did not let us read {self._forbidden}"
            return NotChecked(_NAME, reason, evidence, is_about_the_job=bool(doubt))
        if route.server is None:
            reason = doubt if doubt and doubt != _UNSEEN else NO_SERVER
            return NotChecked(_NAME, reason, evidence, is_about_the_job=bool(doubt))
        if scraper and self._is_unread(scraper.namespace):
            doubt = doubt or f"egress from {scraper.namespace} is unknown, as it was not read"
        return NotChecked(_NAME, doubt, evidence) if doubt else None

    def _on_the_way(self, targets: Iterable[Target]) -> list[Ref]:
        """Returns the Services that these targets name as their hosts, and what is behind them."""
        named = {service_hosts.address_of(each, self._inventory) for each in targets}
        behind = ((e.service, each.pod.owner) for e in named if e for each in self._listeners(e))
        return sorted(set(chain(*behind)))

    def _is_unread(self, namespace: str) -> bool:
        return _NAME in self._inventory.listed and not self._inventory.lists(_NAME, namespace)

    def _beyond_pods(self, scraper: PodIdentity | None) -> tuple[Ref, ...]:
        """Returns Cilium's policies that bear on scrapes of nodes and of outside hosts."""
        selecting = self._policies.selecting(scraper, "egress") if scraper else {}
        leaving = (ref for each in selecting for ref in each.refs if ref.kind in cilium.KINDS)
        return (*leaving, *self._on_nodes) if self._of_cilium else ()

    def _with_earlier(self, found: frozenset[Alike], homes: frozenset[str]) -> tuple[Ref, ...]:
        """Returns these policies, and the base's beside them that are gone or select other pods."""
        refs = sorted(each.refs for each in found)
        earlier = map(self._left, sorted({"", *homes, *(each[0].namespace for each in refs)}))
        return tuple(dict.fromkeys(chain(*refs, *earlier)))

    def _left_in(self, namespace: str) -> list[Ref]:
        base = self._inventory.base
        return [
            was.ref
            for was in (base.of_kind(_NAME, *cilium.KINDS, namespace=namespace) if base else ())
            if (now := self._inventory.get(was.ref)) is None or _reach(now) != _reach(was)
        ]

    def _passes(
        self, direction: Direction, own: PodIdentity, peer: PodIdentity | None, port: Port
    ) -> tuple[Answer, list[Alike]]:
        """Returns whether the connection is allowed, and the policies that select the pod.

        Policies add up: a pod that any of them selects is open to what any of them admits,
        unless one denies it. If one does, only those that deny are returned.
        """
        selecting = self._policies.selecting(own, direction)
        fitting = {
            policies: rules.both([answer, policies.admit(peer, port, self._inventory)])
            for policies, answer in selecting.items()
        }
        denying = {e: fits for e, fits in fitting.items() if e.first.denies and fits is not False}
        if (denied := rules.either(denying.values())) is True:
            return False, [each for each, fits in denying.items() if fits]
        allowing = [each for each in selecting if not each.first.denies]
        isolated = rules.either(rules.both([selecting[e], e.first.isolates]) for e in allowing)
        # A kind that was not read may open any policy, and a namespace a cluster-wide one.
        is_cluster_wide = not any(each.first.ref.namespace for each in allowing)
        is_partial = self._forbidden or (is_cluster_wide and self._is_unread(own.namespace))
        unread = None if is_partial else False
        is_open = rules.either([rules.negated(isolated), unread, *map(fitting.get, allowing)])
        if is_open is False:
            return False, allowing
        return rules.both([is_open, rules.negated(denied)]), [*allowing, *denying]

    def _on_pod_network(self, route: Route) -> Iterator[tuple[Target, list[Listener]]]:
        """Yields each target that is known to be on the pod network, with the pods that answer."""
        if route.endpoint.has_proxy:
            return  # It is the proxy that connects to the pod.
        # Such a scrape does not go to the pod that was discovered.
        has_fixed_address = any(
            rule.target_label == "__address__" and not rule.replacement.lstrip("[").startswith("$")
            for rule in route.pool.job.rules
        )
        for target in route.pool.targets:
            address = service_hosts.address_of(target, self._inventory)
            found = self._listeners(address) if address else []
            if not (found or has_fixed_address):
                pod = self._cluster.pods.get(target.pod) if target.pod else None
                pod = pod or (None if target.url else self._stand_ins.get(target.object))
                found = [Listener(pod, target.port)] if pod else []
            if found := [each for each in found if not each.pod.resource.spec.get("hostNetwork")]:
                yield target, found

    @cached_property
    def _stand_ins(self) -> Mapping[Ref, Pod]:
        return {pod.owner: pod for pod in self._cluster.pods.values() if pod.is_stand_in}

    @cached_property
    def _every(self) -> list[NetworkPolicy]:
        judged = map(cilium.views, self._inventory.of_kind(_NAME, *cilium.KINDS))
        return [*chain(*judged), *network_policies.unjudged(self._inventory)]

    @cached_property
    def _policies(self) -> Index:
        return Index(self._every, self._inventory)

    def _with_account(self, labels: Labels, spec: Json) -> Labels:
        if not self._of_cilium:
            return labels
        return {**labels, cilium.SERVICE_ACCOUNT: str(spec.get("serviceAccountName") or "default")}

    def _identity_of_server(self, ref: Ref) -> PodIdentity | None:
        """Returns None where the pods that scrape are not known, as with a managed service."""
        server: Server
        if ref.kind in kinds.SERVERS:
            server = servers.of(self._inventory.objects[ref])
            own, spec = operated.selector_labels(server), server.spec
        else:
            other = next((e for e in scrapers.servers_in(self._inventory) if e.ref == ref), None)
            if other is None or other.pod_selector is None:
                return None
            server, own, spec = other, other.pod_selector, {"serviceAccountName": other.pod_account}
        running = self._cluster.pods_matching({"matchLabels": own}, ref.namespace)
        if running and server.origin is None:
            labels = self._with_account(running[0].resource.labels, running[0].resource.spec)
            return PodIdentity(ref.namespace, labels, VARYING, running[0].ip or None)
        labels = self._with_account({**server.pod_labels, **own}, spec)
        return PodIdentity(ref.namespace, labels, VARYING)


def _reach(policy: Resource) -> list[object]:
    """Returns which pods a policy selects, and in which directions."""
    return [(e.pod_selector, e.namespace_selector, *e.rules) for e in cilium.views(policy)]


def _why_unsure(found: frozenset[Alike]) -> str:
    if names := some(chain.from_iterable(each.unjudged for each in found)):
        return f"only the selectors and ports of Kubernetes and Cilium are judged, and not {names}"
    return _UNSEEN


def _is_lone_server(pod: Pod, route: Route) -> bool:
    """Returns whether the pod stands in for the only pod of the server that scrapes it."""
    server = route.server
    if server is None or not pod.is_stand_in or pod.owner != server.ref:
        return False
    return server.shards == 1 and server.spec.get("replicas") in (None, 1)


def _named(found: frozenset[Alike]) -> tuple[NetworkPolicy, str]:
    """Returns the policy to edit, and a phrase for them all."""
    # If one target is denied and another is not allowed, the denial is told first.
    found = frozenset(each for each in found if each.first.denies) or found
    first = min((each.first for each in found), key=_breadth)
    return first, some(chain.from_iterable(each.names for each in found))


def _breadth(policy: NetworkPolicy) -> tuple[bool, bool, Ref, FieldPath]:
    """Sorts narrow policies first, since a rule in a wide one would open other pods too."""
    selects_all = not selectors.requirements(policy.pod_selector or {})
    return not policy.ref.namespace, selects_all, policy.ref, policy.path


def _blocked(
    route: Route,
    direction: Direction,
    port: int,
    owners: Iterable[Ref],
    first: NetworkPolicy,
    policies: str,
) -> Fault:
    scraped = some(owners)
    who = str(route.server.ref) if route.server else "Prometheus"
    rule = f"from the pods of {who}" if direction == "ingress" else f"to the pods of {scraped}"
    field, why = str(direction), f"no {direction} rule of {policies} allows it"
    fix = f"Add an {direction} rule for TCP port {port} {rule} to {first.ref}."
    if first.denies:
        field, why = f"{direction}Deny", f"an {direction}Deny rule of {policies} denies it"
        fix = f"Leave TCP port {port} {rule} out of that rule: it wins over any that allows."
    message = f"{who} cannot connect to port {port} of {scraped}: {why}"
    location = first.locate(*first.path, field) if first.origin else route.locate()
    return Fault("network", BLOCKED, message, fix, location)
