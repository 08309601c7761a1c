"""Cilium's policies as NetworkPolicies. What goes beyond selectors and ports is marked uncertain.

Models `ParseToCiliumRule`, `Rule.Sanitize` and `mergeIngress` of Cilium, with its default
enforcement mode. As for a NetworkPolicy, a value of the wrong type stops no run.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from scrapeplan.inventory import shapes
from scrapeplan.inventory.kubernetes import network_policies, selectors
from scrapeplan.inventory.kubernetes.network_policies import (
    ANYONE,
    PEER_FIELDS,
    SOMEONE,
    Direction,
    NetworkPolicy,
    Peer,
    PolicyPort,
    TrafficRule,
)
from scrapeplan.inventory.resources import (
    FieldPath,
    Json,
    Resource,
    as_mapping,
    as_mappings,
    as_text,
    as_texts,
    parsed_once,
)

KINDS = ("CiliumClusterwideNetworkPolicy", "CiliumNetworkPolicy")
# Cilium gives every pod this label.
SERVICE_ACCOUNT = "io.cilium.k8s.policy.serviceaccount"

_NAMESPACE = "io.kubernetes.pod.namespace"
_NAMESPACE_LABELS = "io.cilium.k8s.namespace.labels."
_NAMESPACE_NAME = "kubernetes.io/metadata.name"
# Labels whose presence or value depends on Cilium's settings: those of another source, the
# cluster's name, and those that `defaultLabelPrefixCfg` leaves out of a pod's identity.
_UNSURE = re.compile(
    r".*:|io\.cilium\.|io\.kubernetes|(topology\.|.*beta\.)?kubernetes\.io|k8s\.io|annotation"
    r"|statefulset\.kubernetes\.io/pod-name|apps\.kubernetes\.io/pod-index|etcd_node"
    r"|batch\.kubernetes\.io/(job-completion-index|controller-uid)|pod-template-(hash|generation)"
    r"|controller-(revision-hash|uid)"
)
# The ways to name a peer, after `from` or `to`. A rule may use only one.
_UNJUDGED_PEERS = ("CIDR", "CIDRSet", "FQDNs", "Groups", "Services")
_PEERS = ("Endpoints", "Entities", "Nodes", *_UNJUDGED_PEERS)
# With any of these, an open port may still refuse the scrape.
_LAYER_7 = ("listener", "originatingTLS", "rules", "serverNames", "terminatingTLS")
# Stands for nodes and for peers outside the cluster. No pod has a label with a colon, so this
# selector matches no pod.
_NO_POD = ANYONE._replace(pod_selector={"matchLabels": {"reserved:host": ""}})


class _EndpointSelector(NamedTuple):
    pods: list[Json]
    namespaces: list[Json]
    # False if the selector has further requirements, on labels that depend on Cilium's settings.
    is_certain: bool


def views(resource: Resource) -> tuple[NetworkPolicy, ...]:
    """Returns a NetworkPolicy or a Cilium policy as typed NetworkPolicies.

    A Cilium policy may give several.
    """
    if resource.ref.kind in KINDS:
        return _cilium_views(resource)
    return (network_policies.of(resource),)


@parsed_once
def _cilium_views(resource: Resource) -> tuple[NetworkPolicy, ...]:
    """Returns a view for what each of the object's specs allows or denies in each direction."""
    specs = [(path, spec) for path, spec in _specs(resource) if "nodeSelector" not in spec]
    policies = [
        policy for path, spec in specs for policy in _policies_of_spec(resource, path, spec)
    ]
    # Cilium ignores the whole object if any of its specs is invalid.
    is_valid = all(_is_valid(spec) for _, spec in specs)
    if not is_valid:
        policies = [replace(policy, is_certain=False) for policy in policies]
    return tuple(policies)


def selects_nodes(resource: Resource) -> bool:
    """Returns whether a Cilium policy is a host policy, which governs pods on the host network."""
    return any("nodeSelector" in spec for _, spec in _specs(resource))


def _specs(resource: Resource) -> Iterator[tuple[FieldPath, Json]]:
    """Yields a policy's `spec` and the items of its `specs`, with their paths."""
    if resource.spec:
        yield ("spec",), resource.spec
    for i, spec in enumerate(as_mappings(resource.body.get("specs"))):
        yield ("specs", i), spec


def _is_valid(spec: Json) -> bool:
    """Returns whether a spec has a selector and rules, and no rule names peers in two ways."""
    ways_per_rule = [
        sum(bool(rule.get(prefix + way)) for way in _PEERS)
        for direction, prefix in PEER_FIELDS.items()
        for field in (direction, f"{direction}Deny")
        for rule in as_mappings(spec.get(field))
    ]
    return spec.get("endpointSelector") is not None and max(ways_per_rule, default=2) <= 1


def _policies_of_spec(resource: Resource, path: FieldPath, spec: Json) -> Iterator[NetworkPolicy]:
    """Yields one spec's allow rules and deny rules, as a policy for each direction."""
    pod_terms, namespace_terms, is_certain = _split_selector(spec.get("endpointSelector"))
    if namespace := resource.ref.namespace:
        # Cilium overrides another namespace, or selects nothing, depending on the key's prefix.
        named = _as_label_selector(
            [term for term in namespace_terms if term["key"] == _NAMESPACE_NAME]
        )
        is_certain &= selectors.matches(named, {_NAMESPACE_NAME: namespace})
        namespace_terms = [term for term in namespace_terms if term["key"] != _NAMESPACE_NAME]
    common = NetworkPolicy(
        resource.ref,
        resource.body,
        resource.origin,
        pod_selector=_as_label_selector(pod_terms),
        namespace_selector=_as_label_selector(namespace_terms),
        is_certain=is_certain,
        rules={},
        path=path,
    )
    for direction, prefix in PEER_FIELDS.items():
        allow = as_mappings(spec.get(direction))
        deny = as_mappings(spec.get(f"{direction}Deny"))
        isolates = _isolates(spec, direction, allow, deny)
        allowed = tuple(rule for fields in allow for rule in _rules(fields, prefix, namespace))
        denied = tuple(rule for fields in deny for rule in _rules(fields, prefix, namespace))
        if any(fields.get(f"{prefix}Requires") for fields in allow):
            denied += (TrafficRule((), (SOMEONE,)),)
        if allowed or isolates is not False:
            yield replace(common, rules={direction: allowed}, isolates=isolates)
        if denied:
            yield replace(common, rules={direction: denied}, isolates=False, denies=True)


def _isolates(spec: Json, direction: Direction, allow: list[Json], deny: list[Json]) -> bool | None:
    """Returns whether a spec turns on default deny in a direction, or None if that is unknown."""
    default_deny = as_mapping(spec.get("enableDefaultDeny")).get(direction)
    if not allow and not deny:
        return None if default_deny else False  # Releases of Cilium differ here.
    if default_deny is not False:
        return True
    # Without default deny, HTTP rules still drop the requests that they do not match.
    ports = (port for rule in allow for port in as_mappings(rule.get("toPorts")))
    has_http = any(as_mapping(port.get("rules")).get("http") for port in ports)
    return None if has_http else False


def _rules(fields: Json, prefix: str, namespace: str) -> Iterator[TrafficRule]:
    """Yields a Cilium rule as NetworkPolicy rules.

    `prefix` is "from" or "to". The empty rule `{}` allows nothing in Cilium, and so yields nothing.
    """
    peers, to_ports = list(_peers(fields, prefix, namespace)), as_mappings(fields.get("toPorts"))
    if not peers and to_ports:
        # Releases of Cilium differ on whether an empty list means everyone.
        peers = [SOMEONE if any(fields.get(prefix + way) == [] for way in _PEERS) else ANYONE]
    if not peers or fields.get("icmps"):
        return
    for port_rule in to_ports or [{}]:
        ports = tuple(map(_port, as_mappings(port_rule.get("ports"))))
        has_layer_7 = fields.get("authentication") or any(map(port_rule.get, _LAYER_7))
        if has_layer_7 or (to_ports and not ports):
            yield TrafficRule(ports, tuple(peer._replace(is_certain=False) for peer in peers))
        else:
            yield TrafficRule(ports, tuple(peers))


def _peers(fields: Json, prefix: str, namespace: str) -> Iterator[Peer]:
    """Yields the peers that a Cilium rule names. `prefix` is "from" or "to"."""
    for selector in as_mappings(fields.get(f"{prefix}Endpoints")):
        pods, namespaces, is_certain = _split_selector(selector)
        yield Peer(
            None,
            _as_label_selector(pods),
            bool(namespaces) or not namespace,
            _as_label_selector(namespaces),
            is_certain,
        )
    for entity in as_texts(fields.get(f"{prefix}Entities")):
        yield ANYONE if entity in ("all", "cluster") else _NO_POD
    if fields.get(f"{prefix}Nodes"):
        yield _NO_POD
    if any(fields.get(prefix + way) for way in _UNJUDGED_PEERS):
        yield SOMEONE


def _port(fields: Json) -> PolicyPort:
    is_tcp = as_text(fields.get("protocol")).upper() in ("", "ANY", "TCP")
    port, last = as_text(fields.get("port")), fields.get("endPort")
    if not re.fullmatch("[0-9]{1,5}", port):
        return PolicyPort(is_tcp, port.lower())
    first = int(port)
    numbers = range(first, max(first, last if isinstance(last, int) else 0) + 1)
    return PolicyPort(is_tcp, numbers if first else None)


def _split_selector(value: object) -> _EndpointSelector:
    """Returns an endpoint selector's requirements on the labels of a pod and of its namespace."""
    checked = shapes.as_selector(value)
    pods, namespaces, is_certain = [], [], checked is not None
    for requirement in selectors.requirements(checked or {}):
        key = re.sub("^(any|k8s):", "", requirement["key"])
        if key == _NAMESPACE:
            namespaces.append(requirement | {"key": _NAMESPACE_NAME})
        elif key.startswith(_NAMESPACE_LABELS):
            namespaces.append(requirement | {"key": key.removeprefix(_NAMESPACE_LABELS)})
        elif key == SERVICE_ACCOUNT or key.startswith("reserved:") or not _UNSURE.match(key):
            pods.append(requirement | {"key": key})
        else:
            is_certain = False
    return _EndpointSelector(pods, namespaces, is_certain)


def _as_label_selector(requirements: list[Json]) -> Json:
    return {"matchExpressions": requirements} if requirements else {}
