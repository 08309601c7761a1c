"""Whether NetworkPolicies let Prometheus's pods connect to their targets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from itertools import chain

from scrapeplan.checks import network_policy_rules as rules
from scrapeplan.checks.faults import Fault, Route
from scrapeplan.checks.network_policy_index import VARYING, Alike, Index
from scrapeplan.checks.network_policy_rules import Answer, PodIdentity, Port
from scrapeplan.checks.skipped import NO_SERVER, NotChecked
from scrapeplan.findings.catalog import monitor_checks
from scrapeplan.findings.wording import some
from scrapeplan.inventory import network_policies, operated, servers, workloads
from scrapeplan.inventory.network_policies import Direction, NetworkPolicy
from scrapeplan.inventory.resources import Ref
from scrapeplan.targets.kubernetes.cluster import Cluster
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.prometheus.scraping import Target

_NAME = "NetworkPolicy"


class Network:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._inventory = cluster, cluster.inventory
        self._scraper = cache(self._identity_of_server)
        self._evidence = cache(self._with_earlier)
        self._left = cache(self._left_in)
        self._named = cache(_named)

    def of(self, route: Route) -> Fault | NotChecked | None:
        """Returns a fault or a doubt, or None if every scrape gets through."""
        inventory, doubt = self._inventory, None
        if _NAME in inventory.forbidden:
            return NotChecked(_NAME, "the cluster did not let us read NetworkPolicies")
        if _NAME not in inventory.listed and not inventory.of_kind(_NAME):
            return NotChecked(_NAME, "the input has no NetworkPolicy", is_about_the_job=False)
        # Policies do not know a pod on the host's network from its node.
        is_host = route.server is not None and route.server.is_on_host_network
        scraper = self._scraper(route.server.ref) if route.server and not is_host else None
        blocked = defaultdict[tuple[Direction, int], list[tuple[Ref, list[Alike]]]](list)
        failing, doubted = list[Target](), set[Alike]()
        for target, pod in self._on_pod_network(route):
            ip = None if pod.is_stand_in else pod.ip
            if (ip and scraper and ip == scraper.ip) or _is_lone_server(pod, route):
                continue  # No policy comes between a pod and itself.
            scraped = PodIdentity(pod.ref.namespace, pod.resource.labels, ip=ip)
            declared = workloads.tcp_ports(pod.resource)
            port = Port(target.port, frozenset(p.name for p in declared if p.number == target.port))
            ends: dict[Direction, tuple[PodIdentity | None, PodIdentity | None]]
            ends = {"ingress": (scraped, scraper), "egress": (scraper, scraped)}
            for direction, (own, peer) in ends.items():
                answer, policies = self._passes(direction, own, peer, port) if own else (True, [])
                if answer is False:
                    blocked[direction, port.number].append((target.object, policies))
                    failing.append(target)
                elif answer is None:
                    doubted.update(policies)
                    doubt = "some policies go by addresses or labels that the input does not have"
        if blocked:
            cases = blocked[min(blocked)]
            named = self._named(frozenset(each for _, found in cases for each in found))
            fault = _blocked(route, *min(blocked), (owner for owner, _ in cases), *named)
            closing = (e for cases in blocked.values() for _, found in cases for e in found)
            return fault._replace(failing=failing, evidence=self._evidence(frozenset(closing)))
        evidence = self._evidence(frozenset(doubted))
        if route.server is None:
            return NotChecked(_NAME, NO_SERVER, evidence, is_about_the_job=bool(doubt))
        if scraper and _NAME in inventory.listed and not inventory.lists(_NAME, scraper.namespace):
            doubt = doubt or f"egress from {scraper.namespace} is unknown, as it was not read"
        return NotChecked(_NAME, doubt, evidence) if doubt else None

    def _with_earlier(self, found: frozenset[Alike]) -> tuple[Ref, ...]:
        """Returns these policies, and the base's beside them that are gone or select other pods."""
        refs = sorted(each.refs for each in found)
        earlier = map(self._left, sorted({each[0].namespace for each in refs}))
        return tuple(dict.fromkeys(chain(*refs, *earlier)))

    def _left_in(self, namespace: str) -> list[Ref]:
        base = self._inventory.base
        return [
            was.ref
            for was in (base.of_kind(_NAME, namespace=namespace) if base else ())
            if (now := self._inventory.get(was.ref)) is None
            or now.spec.get("podSelector") != was.spec.get("podSelector")
        ]

    def _passes(
        self, direction: Direction, own: PodIdentity, peer: PodIdentity | None, port: Port
    ) -> tuple[Answer, list[Alike]]:
        """Returns whether the connection is allowed, and the policies that select the pod.

        Policies add up: a pod that any of them selects is open to what any of them admits.
        """
        selecting = self._policies.selecting(own, direction)
        isolated = rules.either(selecting.values())
        admitted = rules.either(
            rules.both([answer, policies.admit(peer, port, self._inventory)])
            for policies, answer in selecting.items()
        )
        is_open = None if isolated is None else not isolated
        return rules.either([is_open, admitted]), list(selecting)

    def _on_pod_network(self, route: Route) -> Iterator[tuple[Target, Pod]]:
        if route.endpoint.has_proxy:
            return  # It is the proxy that connects to the pod.
        for rule in route.pool.job.rules:
            if rule.target_label == "__address__" and not rule.replacement.lstrip("[").startswith(
                "$"
            ):
                return  # The scrape goes to a fixed address, such as a prober's.
        for target in route.pool.targets:
            pod = self._cluster.pods.get(target.pod) if target.pod else None
            pod = pod or (None if target.url else self._stand_ins.get(target.object))
            if pod and not pod.resource.spec.get("hostNetwork"):
                yield target, pod

    @cached_property
    def _stand_ins(self) -> Mapping[Ref, Pod]:
        return {pod.owner: pod for pod in self._cluster.pods.values() if pod.is_stand_in}

    @cached_property
    def _policies(self) -> Index:
        return Index(map(network_policies.of, self._inventory.of_kind(_NAME)))

    def _identity_of_server(self, ref: Ref) -> PodIdentity:
        server = servers.of(self._inventory.objects[ref])
        own = operated.selector_labels(server)
        running = self._cluster.pods_matching({"matchLabels": own}, ref.namespace)
        if running and server.origin is None:
            return PodIdentity(
                ref.namespace, running[0].resource.labels, VARYING, running[0].ip or None
            )
        return PodIdentity(ref.namespace, {**server.pod_labels, **own}, VARYING)


def _is_lone_server(pod: Pod, route: Route) -> bool:
    """Returns whether the pod stands in for the only pod of the server that scrapes it."""
    server = route.server
    if server is None or not pod.is_stand_in or pod.owner != server.ref:
        return False
    return server.shards == 1 and server.spec.get("replicas") in (None, 1)


def _named(found: frozenset[Alike]) -> tuple[NetworkPolicy, str]:
    """Returns the first of these policies, and a phrase for them all."""
    first = min((each.policies[0] for each in found), key=lambda each: each.ref)
    return first, some(chain.from_iterable(each.names for each in found))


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
    message = (
        f"{who} cannot connect to port {port} of {scraped}: "
        f"no {direction} rule of {policies} allows it"
    )
    fix = f"Add an {direction} rule for TCP port {port} {rule} to {first.ref}."
    location = first.locate("spec", direction) if first.origin else route.locate()
    return Fault("network", monitor_checks.BLOCKED, message, fix, location)
