from dataclasses import replace

from scrapeplan.inventory import kinds
from scrapeplan.inventory.kubernetes import network_policies, rbac
from scrapeplan.inventory.kubernetes.network_policies import IPBlock, Peer, PolicyPort, TrafficRule
from scrapeplan.inventory.operator import monitors, servers
from scrapeplan.inventory.resources import Ref
from tests.builders import inventory, manifest, prometheus, rows, service_monitor


def read(kind, **fields):
    return only(manifest(kinds.KINDS[kind].api_version, kind, "web", **fields))


def only(body):
    (resource,) = inventory(body).objects.values()
    return resource


def test_an_object_is_parsed_once_and_an_edited_copy_anew():
    resource = only(prometheus(shards=2))
    view = servers.of(resource)
    edited = replace(resource, body=resource.body | {"spec": {"shards": 3}})
    assert servers.of(resource) is view
    assert servers.of(view) is view
    assert (view.shards, servers.of(edited).shards) == (2, 3)


@rows(
    "kind, spec, expected",
    service_monitor=(
        "ServiceMonitor",
        {"endpoints": [{"interval": "5s", "path": "/m", "port": 80, "portNumber": 81}]},
        [("serviceMonitor/shop/web/0", ("spec", "endpoints", 0), "5s", "/m", "80", 0)],
    ),
    pod_monitor=(
        "PodMonitor",
        {"podMetricsEndpoints": [{"portNumber": 81}], "endpoints": 1},
        [("podMonitor/shop/web/0", ("spec", "podMetricsEndpoints", 0), "", "", "", 81)],
    ),
    scrape_config=(
        "ScrapeConfig",
        {"scrapeInterval": "5s", "metricsPath": "/m", "port": [], "namespaceSelector": 1},
        [("scrapeConfig/shop/web", ("spec",), "5s", "/m", "", 0)],
    ),
    probe=(
        "Probe",
        {"interval": "5s", "targetLabels": 1, "relabelings": 1},
        [("probe/shop/web", ("spec",), "5s", "/probe", "", 0)],
    ),
)
def test_each_kind_gives_its_own_fields_alone(kind, spec, expected):
    assert [
        (e.pool, e.path, e.interval, e.metrics_path, e.port, e.port_number)
        for e in monitors.of(read(kind, spec=spec)).endpoints
    ] == expected


@rows(
    "selector, expected",
    absent=(None, ["shop"]),
    named=({"matchNames": ["bank"]}, ["bank"]),
    any=({"any": True, "matchNames": ["bank"]}, ["bank", "shop"]),
)
def test_the_namespaces_that_a_monitor_looks_in(selector, expected):
    monitor = monitors.of(only(service_monitor(namespaceSelector=selector)))
    assert list(filter(monitor.looks_in, ["bank", "shop"])) == expected


def test_what_is_malformed_in_rbac_counts_as_absent():
    rules = ["all", {"verbs": "list", "resources": ["pods", 1]}]
    aggregation = {"clusterRoleSelectors": [{"matchLabels": []}, {"matchLabels": {"a": 1}}]}
    role = rbac.role(read("ClusterRole", rules=rules, aggregationRule=aggregation))
    assert role == ((((), (), ("pods", "1"), False, ()),), True, ({"matchLabels": {"a": "1"}},))
    subjects = [None, {"kind": "ServiceAccount", "name": "prom"}, {"kind": [], "name": {}}]
    assert rbac.binding(read("RoleBinding", roleRef="view", subjects=subjects)) == (
        Ref("", "", ""),
        (Ref("ServiceAccount", "shop", "prom"), Ref("", "shop", "")),
    )


def test_what_is_malformed_in_a_network_policy_is_absent_or_unknown():
    ports = [{"port": 80, "endPort": "90"}, {"port": "web", "protocol": "UDP"}, 80]
    peers = [{"podSelector": "all"}, {"ipBlock": "10.0.0.0/8"}]
    spec = {"podSelector": [], "ingress": [{"ports": ports, "from": peers}], "egress": "all"}
    policy = network_policies.of(read("NetworkPolicy", spec=spec))
    rule = TrafficRule(
        (PolicyPort(True, range(80, 81)), PolicyPort(False, "web")),
        (Peer(None, None, False, {}), Peer(IPBlock("", ()), {}, False, {})),
    )
    assert (policy.pod_selector, policy.rules) == (None, {"ingress": (rule,), "egress": ()})
