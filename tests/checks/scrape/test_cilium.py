from dataclasses import replace

from scrapeplan.pipeline import analysis
from tests.builders import (
    deployment,
    manifest,
    namespace,
    prometheus,
    rows,
    service,
    service_monitor,
)
from tests.checks.broken import APP
from tests.checks.scrape.test_network_policy import verdict
from tests.checks.worlds import analysed, inputs, pod, policy, said
from tests.features.diff.comparing import compare

NAMESPACE, TEAM = "k8s:io.kubernetes.pod.namespace", "io.cilium.k8s.namespace.labels.team"
NAME, ACCOUNT = "app.kubernetes.io/name", "io.cilium.k8s.policy.serviceaccount"
MONITORING = {NAMESPACE: "monitoring"}
HTTP = {"toPorts": [{"ports": [{"port": "9102"}], "rules": {"http": [{"path": "/api"}]}}]}
CLUSTER = {"fromEntities": ["cluster"]}


def cilium(name="fence", namespace="shop", on=None, **spec):
    kind = "CiliumNetworkPolicy" if namespace else "CiliumClusterwideNetworkPolicy"
    spec = {"endpointSelector": {"matchLabels": on or {}}} | spec
    return manifest("cilium.io/v2", kind, name, namespace, spec=spec)


def as_specs(*policies):
    body = {key: value for key, value in policies[0].items() if key != "spec"}
    return body | {"specs": [each["spec"] for each in policies]}


def source(labels):
    return {"fromEndpoints": [{"matchLabels": labels}]}


def ports(port, **fields):
    return {"toPorts": [{"ports": [{"port": port} | fields]}]}


def allowing(*rules, **fields):
    return cilium(ingress=list(rules), **fields)


def leaving(*rules):
    return cilium(namespace="monitoring", on={NAME: "prometheus"}, egress=list(rules))


def calico(kind="NetworkPolicy", namespace="shop", version="projectcalico.org/v3"):
    return manifest(version, kind, "tiger", namespace, spec={"ingress": [{"action": "Allow"}]})


SHUT = cilium("shut", ingress=[{}])
ON_NODES = manifest(
    "cilium.io/v2",
    "CiliumClusterwideNetworkPolicy",
    "nodes",
    None,
    spec={"nodeSelector": {}, "ingress": [ports("22")]},
)


@rows(
    "objects, expected",
    an_empty_rule=([SHUT], "blocked"),
    no_rules=([cilium(ingress=[], egress=[{}])], "open"),
    other_pods=([allowing({}, on={"k8s:app": "db"})], "open"),
    a_prefixed_label=([allowing({}, on={"any:app": "web"})], "blocked"),
    another_namespace=([allowing({}, namespace="bank")], "open"),
    its_own_namespace_alone=([allowing(source({NAME: "prometheus"}))], "blocked"),
    a_named_namespace=([allowing(source(MONITORING | {NAME: "prometheus"}))], "open"),
    with_no_prefix=([allowing(source({NAMESPACE[4:]: "monitoring"}))], "open"),
    other_pods_there=([allowing(source(MONITORING | {NAME: "grafana"}))], "blocked"),
    namespace_labels=(
        [allowing(source({TEAM: "sre"})), namespace("monitoring", {"team": "sre"})],
        "open",
    ),
    other_namespace_labels=([allowing(source({TEAM: "sre"})), namespace("monitoring")], "blocked"),
    unknown_namespace_labels=([allowing(source({TEAM: "sre"}))], "unknown"),
    its_account=([allowing(source(MONITORING | {ACCOUNT: "default"}))], "open"),
    another_account=([allowing(source(MONITORING | {ACCOUNT: "grafana"}))], "blocked"),
    selected_by_account=([allowing({}, on={ACCOUNT: "default"})], "blocked"),
    the_clusters_name=(
        [allowing(source(MONITORING | {"io.cilium.k8s.policy.cluster": "a"}))],
        "unknown",
    ),
    a_label_left_out_of_identities=([allowing({}, on={"pod-template-hash": "a"})], "unknown"),
    the_cluster=([allowing(CLUSTER)], "open"),
    the_world_and_nodes=([allowing({"fromEntities": ["world", "host"]})], "blocked"),
    a_reserved_label=([allowing(source({"reserved:host": ""}))], "blocked"),
    the_port_from_anyone=([allowing(ports("9102"))], "open"),
    another_port=([allowing(CLUSTER | ports("80"))], "blocked"),
    every_port=([allowing(ports("0"))], "open"),
    a_named_port=([allowing(ports("metrics"))], "open"),
    a_range=([allowing(ports("9000", endPort=9102))], "open"),
    udp=([allowing(ports("9102", protocol="UDP"))], "blocked"),
    icmp=([allowing(CLUSTER | {"icmps": [{"fields": [{"type": 8}]}]})], "blocked"),
    no_endpoints=([allowing({"fromEndpoints": []} | ports("9102"))], "unknown"),
    http_rules=([allowing(HTTP)], "unknown"),
    http_rules_beside_an_open_port=([allowing(HTTP, ports("9102"))], "open"),
    addresses=([allowing({"fromCIDR": ["10.0.0.0/8"]})], "unknown"),
    addresses_on_another_port=([allowing({"fromCIDR": ["10.0.0.0/8"]} | ports("80"))], "blocked"),
    requirements=([allowing(CLUSTER, {"fromRequires": [{"matchLabels": {"a": "b"}}]})], "unknown"),
    specs_close=([as_specs(allowing(ports("80")))], "blocked"),
    specs_add_up=([as_specs(SHUT, allowing(CLUSTER))], "open"),
    cilium_opens_a_network_policy=([policy(), allowing(CLUSTER)], "open"),
    a_network_policy_opens_cilium=([SHUT, policy(ingress=[{}])], "open"),
    what_is_not_judged_may_open=([policy(), allowing(HTTP)], "unknown"),
    no_default_deny=([allowing(ports("80"), enableDefaultDeny={"ingress": False})], "open"),
    which_still_allows=([SHUT, allowing(CLUSTER, enableDefaultDeny={"ingress": False})], "open"),
    a_denial_wins=([policy(ingress=[{}]), cilium(ingressDeny=[source(MONITORING)])], "blocked"),
    a_denial_of_others=([allowing(CLUSTER, ingressDeny=[{"fromEntities": ["world"]}])], "open"),
    a_denial_isolates=([cilium(ingressDeny=[ports("80")])], "blocked"),
    a_denial_of_addresses=([allowing(CLUSTER, ingressDeny=[{"fromCIDR": ["::/0"]}])], "unknown"),
    cluster_wide=([allowing({}, namespace=None)], "blocked"),
    cluster_wide_elsewhere=([allowing({}, namespace=None, on={NAMESPACE: "bank"})], "open"),
    cluster_wide_peers=([SHUT, allowing(source({NAME: "prometheus"}), namespace=None)], "open"),
    on_nodes=([ON_NODES], "open"),
    egress_denied=([leaving(ports("53"))], "blocked"),
    egress_allowed=([leaving({"toEndpoints": [{"matchLabels": {NAMESPACE: "shop"}}]})], "open"),
    egress_to_services=([leaving({"toServices": [{"k8sService": {}}]})], "unknown"),
    one_that_cilium_rejects=([allowing(source({}) | {"fromEntities": ["host"]})], "unknown"),
    malformed=([cilium(endpointSelector=3, ingress=[{"toPorts": 4}, 5])], "unknown"),
    calico_alone=([calico()], "unknown"),
    calico_may_open=([policy(), calico()], "unknown"),
    calico_elsewhere=([policy(), calico(namespace="bank")], "blocked"),
    calico_everywhere=([SHUT, calico("GlobalNetworkPolicy", None)], "unknown"),
    calico_as_stored=([policy("tiger"), calico(version="crd.projectcalico.org/v1")], "unknown"),
)
def test_policies(objects, expected):
    assert verdict(*APP, prometheus(), *objects) == expected


def on_the_host():
    agent = deployment()
    agent["spec"]["template"]["spec"]["hostNetwork"] = True
    return [agent, service()]


@rows(
    "objects, name",
    calico=([*APP, calico("GlobalNetworkPolicy", None)], "globalnetworkpolicy/tiger"),
    http_rules=([*APP, SHUT, allowing(HTTP)], "ciliumnetworkpolicy/shop/fence"),
    a_host_policy=([*on_the_host(), ON_NODES], "ciliumclusterwidenetworkpolicy/nodes"),
    egress_to_a_node=([*on_the_host(), leaving({})], "ciliumnetworkpolicy/monitoring/fence"),
)
def test_what_is_not_checked_is_named(objects, name):
    found = analysed(*objects, prometheus(), service_monitor())
    (reason,) = (each.reason for each in found.not_checked if each.name == "NetworkPolicy")
    assert (found.findings, [word for word in reason.split() if "/" in word]) == ((), [name])


def test_a_denial_is_told_as_one():
    denial = as_specs(allowing(CLUSTER), cilium(ingressDeny=[ports("9102")]))
    assert said(*APP, prometheus(), service_monitor(), denial) == [
        "scrape/network-policy servicemonitor/shop/web: prometheus/monitoring/main cannot connect "
        "to port 9102 of deployment/shop/web: an ingressDeny rule of "
        "ciliumnetworkpolicy/shop/fence denies it | Leave TCP port 9102 from the pods of "
        "prometheus/monitoring/main out of that rule: it wins over any that allows."
    ]


@rows(
    "scope, expected",
    read=(None, ["scrape/network-policy"]),
    unread=(frozenset({"shop"}), []),
)
def test_a_namespace_that_was_not_read_may_let_prometheus_out(scope, expected):
    objects = pod(), service(), service_monitor(), prometheus(), cilium(namespace=None, egress=[{}])
    read = inputs(*objects, live=True, checks={"scrape/rbac": "ignore"})
    live = replace(read.cluster, scope=scope)
    found = analysis.analyse(replace(read, sources=live, cluster=live), None).findings
    assert [each.check for each in found] == expected


@rows(
    "policies, expected",
    shut_by_a_network_policy=([policy()], []),
    open_as_far_as_is_seen=([], []),
    denied=([cilium(ingressDeny=[ports("9102")])], ["scrape/network-policy"]),
)
def test_policies_that_may_not_be_listed_may_allow_a_scrape(policies, expected):
    objects = pod(), service(), service_monitor(), prometheus(), *policies
    read = inputs(*objects, live=True, checks={"scrape/rbac": "ignore"})
    live = replace(read.cluster, forbidden=frozenset({"CiliumClusterwideNetworkPolicy"}))
    found = analysis.analyse(replace(read, sources=live, cluster=live), None)
    reasons = [each.reason for each in found.not_checked if each.name == "NetworkPolicy"]
    why = "the cluster did not let us read ciliumclusterwidenetworkpolicies.cilium.io"
    assert ([e.check for e in found.findings], reasons) == (expected, [] if expected else [why])


def test_the_fix_names_the_narrowest_policy():
    policies = cilium("all", None, ingress=[{}]), SHUT, allowing({}, name="web", on={"app": "web"})
    (finding,) = analysed(*APP, prometheus(), service_monitor(), *policies).findings
    assert finding.fix.endswith(" to ciliumnetworkpolicy/shop/web.")


@rows(
    "policies, expected",
    under_calico=([calico()], "incomplete"),
    calico_elsewhere=([calico(namespace="bank")], "changes"),
)
def test_a_new_port(policies, expected):
    named = [{"name": "metrics", "port": 80, "targetPort": "metrics"}]
    rest = [service(ports=named), prometheus(), service_monitor(), *policies]
    report = compare([deployment(), *rest], [deployment(ports={"metrics": 9103}), *rest])
    assert report.verdict == expected


STORED = calico(version="crd.projectcalico.org/v1")
OPEN, EVERYWHERE = allowing(ports("9102")), cilium("all", None, ingress=[{}])
KUBELET = service_monitor("kubelet", "kube-system")


@rows(
    "before, after, verdict, cause",
    port_closed=([OPEN], [allowing(ports("80"))], "blocked", 'changed from "9102" to "80"'),
    in_specs=([as_specs(OPEN)], [as_specs(allowing(ports("80")))], "blocked", "specs[0]"),
    allowance_deleted=([EVERYWHERE, OPEN], [EVERYWHERE], "blocked", "shop/fence was deleted"),
    another_port_opened=([OPEN], [allowing(ports("9102"), ports("80"))], "no changes", ""),
    http_rules_added=([OPEN], [allowing(HTTP)], "incomplete", ""),
    host_policy_added=([OPEN], [OPEN, ON_NODES], "incomplete", ""),
    calico_added=([OPEN], [OPEN, calico()], "incomplete", ""),
    calico_as_stored_deleted=([STORED], [], "incomplete", ""),
    closed_beside_calico=([OPEN, calico()], [allowing({}), calico()], "incomplete", ""),
    egress_to_unlisted_targets=(
        [KUBELET, leaving({"toEntities": ["all"]})],
        [KUBELET, leaving({"toEndpoints": [{"matchLabels": {NAMESPACE: "shop"}}]})],
        "incomplete",
        "",
    ),
)
def test_changes(before, after, verdict, cause):
    rest = [*APP, prometheus(), service_monitor()]
    report = compare(rest + before, rest + after)
    causes = " ".join(each.text for impact in report.impacts for each in impact.causes)
    assert (report.verdict, cause in causes) == (verdict, True)
