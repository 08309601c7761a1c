"""Cilium's policies as NetworkPolicies. What goes beyond selectors and ports is marked uncertain.

Models `ParseToCiliumRule`, `Rule.Sanitize` and `mergeIngress` of Cilium, with its default
enforcement mode. As for a NetworkPolicy, a value of the wrong type stops no run.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from scrapeplan.inventory import network_policies, selectors, shapes
from scrapeplan.inventory.network_policies import (
    ANYONE,
    PEER_FIELDS,
    SOMEONE,
    Direction,
    NetworkPolicy,
    Peer,
    PolicyPort,
    Rule,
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
# No pod has a label with a colon, so this stands for nodes and for what is outside the cluster.
_NO_POD = ANYONE._replace(pod_selector={"matchLabels": {"reserved:host": ""}})


class _Selector(NamedTuple):
    pods: list[Json]
    namespaces: list[Json]
    # False if it has requirements besides these.
    is_certain: bool


def views(resource: Resource) -> tuple[NetworkPolicy, ...]:
    """Returns the typed views of a NetworkPolicy, which has one, or of one of Cilium's."""
    return _views(resource) if resource.ref.kind in KINDS else (network_policies.of(resource),)


@parsed_once
def _views(resource: Resource) -> tuple[NetworkPolicy, ...]:
    """Returns a view for what each of the object's specs allows or denies in each direction."""
    specs = [(path, spec) for path, spec in _specs(resource) if "nodeSelector" not in spec]
    found = [each for path, spec in specs for each in _of_spec(resource, path, spec)]
    # Cilium ignores the whole object if it finds a fault in it.
    is_valid = all(_is_valid(spec) for _, spec in specs)
    return tuple(found if is_valid else (replace(each, is_certain=False) for each in found))


def selects_nodes(resource: Resource) -> bool:
    """Returns whether it is a host policy, which governs pods on the host's network."""
    return any("nodeSelector" in spec for _, spec in _specs(resource))


def _specs(resource: Resource) -> Iterator[tuple[FieldPath, Json]]:
    if resource.spec:
        yield ("spec",), resource.spec
    for i, spec in enumerate(as_mappings(resource.body.get("specs"))):
        yield ("specs", i), spec


def _is_valid(spec: Json) -> bool:
    rules = [
        sum(bool(rule.get(prefix + way)) for way in _PEERS)
        for direction, prefix in PEER_FIELDS.items()
        for field in (direction, f"{direction}Deny")
        for rule in as_mappings(spec.get(field))
    ]
    return spec.get("endpointSelector") is not None and max(rules, default=2) <= 1


def _of_spec(resource: Resource, path: FieldPath, spec: Json) -> Iterator[NetworkPolicy]:
    pods, spaces, is_certain = _selector(spec.get("endpointSelector"))
    if namespace := resource.ref.namespace:
        # Cilium overrides another namespace, or selects nothing, depending on the key's prefix.
        named = _joined([each for each in spaces if each["key"] == _NAMESPACE_NAME])
        is_certain &= selectors.matches(named, {_NAMESPACE_NAME: namespace})
        spaces = [each for each in spaces if each["key"] != _NAMESPACE_NAME]
    common = NetworkPolicy(
        resource.ref,
        resource.body,
        resource.origin,
        pod_selector=_joined(pods),
        namespace_selector=_joined(spaces),
        is_certain=is_certain,
        rules={},
        path=path,
    )
    for direction, prefix in PEER_FIELDS.items():
        allow, deny = (as_mappings(spec.get(direction + each)) for each in ("", "Deny"))
        isolates = _isolates(spec, direction, allow, deny)
        allowed = tuple(rule for each in allow for rule in _rules(each, prefix, namespace))
        denied = tuple(rule for each in deny for rule in _rules(each, prefix, namespace))
        if any(each.get(f"{prefix}Requires") for each in allow):
            denied += (Rule((), (SOMEONE,)),)
        if allowed or isolates is not False:
            yield replace(common, rules={direction: allowed}, isolates=isolates)
        if denied:
            yield replace(common, rules={direction: denied}, isolates=False, denies=True)


def _isolates(spec: Json, direction: Direction, allow: list[Json], deny: list[Json]) -> bool | None:
    asked = as_mapping(spec.get("enableDefaultDeny")).get(direction)
    if not allow and not deny:
        return None if asked else False  # Releases of Cilium differ here.
    # HTTP rules drop other requests even so.
    ports = (each for rule in allow for each in as_mappings(rule.get("toPorts")))
    has_http = any(as_mapping(each.get("rules")).get("http") for each in ports)
    return True if asked is not False else None if has_http else False


def _rules(fields: Json, prefix: str, namespace: str) -> Iterator[Rule]:
    """Yields nothing for `{}`, which in Cilium allows nothing."""
    peers, to_ports = list(_peers(fields, prefix, namespace)), as_mappings(fields.get("toPorts"))
    if not peers and to_ports:
        # Releases of Cilium differ on whether an empty list means everyone.
        peers = [SOMEONE if any(fields.get(prefix + way) == [] for way in _PEERS) else ANYONE]
    if not peers or fields.get("icmps"):
        return
    for each in to_ports or [{}]:
        ports = tuple(map(_port, as_mappings(each.get("ports"))))
        has_more = fields.get("authentication") or any(map(each.get, _LAYER_7))
        is_unsure = has_more or (to_ports and not ports)
        yield Rule(ports, tuple(e._replace(is_certain=False) if is_unsure else e for e in peers))


def _peers(fields: Json, prefix: str, namespace: str) -> Iterator[Peer]:
    for each in as_mappings(fields.get(f"{prefix}Endpoints")):
        pods, spaces, is_certain = _selector(each)
        yield Peer(None, _joined(pods), bool(spaces) or not namespace, _joined(spaces), is_certain)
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


def _selector(value: object) -> _Selector:
    """Returns an endpoint selector's requirements on the labels of a pod and of its namespace."""
    checked = shapes.as_selector(value)
    pods, spaces, is_certain = [], [], checked is not None
    for each in selectors.requirements(checked or {}):
        key = re.sub("^(any|k8s):", "", each["key"])
        if key == _NAMESPACE:
            spaces.append(each | {"key": _NAMESPACE_NAME})
        elif key.startswith(_NAMESPACE_LABELS):
            spaces.append(each | {"key": key.removeprefix(_NAMESPACE_LABELS)})
        elif key == SERVICE_ACCOUNT or key.startswith("reserved:") or not _UNSURE.match(key):
            pods.append(each | {"key": key})
        else:
            is_certain = False
    return _Selector(pods, spaces, is_certain)


def _joined(requirements: list[Json]) -> Json:
    return {"matchExpressions": requirements} if requirements else {}
