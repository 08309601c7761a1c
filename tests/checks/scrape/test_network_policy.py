from tests.builders import deployment, namespace, probe, prometheus, rows, service, service_monitor
from tests.checks.broken import APP
from tests.checks.worlds import analysed, pod, policy

FROM_MONITORING = {
    "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}
}
BY_TEAM = {"namespaceSelector": {"matchLabels": {"team": "sre"}}}


def pods(name):
    return {"podSelector": {"matchLabels": {"app.kubernetes.io/name": name}}}


def admitting(*peers):
    return policy(ingress=[{"from": list(peers)}])


def opening(**port):
    return policy(ingress=[{"ports": [port]}])


def leaving(*rules):
    return policy(namespace="monitoring", policyTypes=["Egress"], egress=list(rules))


def verdict(*objects):
    analysis = analysed(service_monitor(), *objects)
    if any(each.check == "scrape/network-policy" for each in analysis.findings):
        return "blocked"
    return "unknown" if "NetworkPolicy" in {each.name for each in analysis.not_checked} else "open"


@rows(
    "objects, expected",
    no_policy_in_the_input=([], "unknown"),
    deny_all=([policy()], "blocked"),
    other_pods=([policy(podSelector={"matchLabels": {"app": "db"}})], "open"),
    policies_add_up=([policy("deny"), admitting(FROM_MONITORING)], "open"),
    egress_only=([policy(policyTypes=["Egress"])], "open"),
    pod_selector_keeps_to_its_namespace=([admitting(pods("prometheus"))], "blocked"),
    namespace_and_pods=([admitting(FROM_MONITORING | pods("prometheus"))], "open"),
    namespace_and_other_pods=([admitting(FROM_MONITORING | pods("grafana"))], "blocked"),
    namespace_labels_unknown=([admitting(BY_TEAM)], "unknown"),
    namespace_labels_fit=([admitting(BY_TEAM), namespace("monitoring", {"team": "sre"})], "open"),
    namespace_labels_differ=([admitting(BY_TEAM), namespace("monitoring")], "blocked"),
    address_unknown=([admitting({"ipBlock": {"cidr": "10.0.0.0/8"}})], "unknown"),
    pods_port=([opening(port=9102)], "open"),
    services_port=([opening(port=80)], "blocked"),
    named_port=([opening(port="metrics")], "open"),
    port_range=([opening(port=9000, endPort=9200)], "open"),
    udp=([opening(port=9102, protocol="UDP")], "blocked"),
    egress_denied=([leaving()], "blocked"),
    egress_allowed=([leaving({"to": [{"namespaceSelector": {}}]})], "open"),
    malformed=([policy(podSelector=[1], ingress=[{"from": [{"ipBlock": 3}]}, 4])], "unknown"),
)
def test_policies(objects, expected):
    assert verdict(*APP, prometheus(), *objects) == expected


def test_a_pod_on_the_hosts_network_is_beyond_policies():
    agent = deployment()
    agent["spec"]["template"]["spec"]["hostNetwork"] = True
    assert verdict(agent, service(), prometheus(), policy()) == "open"


def test_a_scrape_through_a_proxy_is_not_judged():
    monitor = service_monitor(endpoints=[{"port": "metrics", "proxyUrl": "http://proxy:3128"}])
    assert analysed(*APP, monitor, prometheus(), policy()).findings == ()


SHUT_OUT = (
    "prometheus/monitoring/main cannot connect to port 9102 of deployment/shop/web: "
    "no ingress rule of networkpolicy/shop/fence allows it"
)


@rows(
    "url, spec, fence, expected",
    shut_out=("web.shop.svc:80", {}, policy(), [SHUT_OUT]),
    on_the_default_port=("web.shop", {}, policy(), [SHUT_OUT]),
    open_on_the_pods_port=("web.shop.svc:80", {}, opening(port=9102), []),
    open_on_the_services_port=("web.shop.svc:80", {}, opening(port=80), [SHUT_OUT]),
    headless=("web.shop.svc:9102", {"clusterIP": "None"}, opening(port=80), [SHUT_OUT]),
    a_bare_name_is_in_the_servers_namespace=("web:80", {}, policy(), []),
    in_another_cluster=("web.shop.svc.clusterset.local:80", {}, policy(), []),
    outside_the_cluster=("web.shop.example:80", {}, policy(), []),
)
def test_the_way_to_a_prober(url, spec, fence, expected):
    asking = probe(spec={"prober": {"url": url}}, staticConfig={"static": ["a", "b"]})
    server = prometheus(probeSelector={}, probeNamespaceSelector={})
    findings = analysed(deployment(), service(**spec), asking, server, fence).findings
    assert [each.message for each in findings] == expected


@rows("replicas, expected", itself=(1, []), its_twin=(2, ["scrape/network-policy"]))
def test_no_policy_keeps_prometheus_from_itself(replicas, expected):
    labels = {
        "app": "web",
        "app.kubernetes.io/instance": "main",
        "app.kubernetes.io/managed-by": "prometheus-operator",
        "app.kubernetes.io/name": "prometheus",
        "operator.prometheus.io/name": "main",
        "prometheus": "main",
    }
    own = [pod(f"prometheus-main-{n}", labels, f"10.0.0.{n + 1}") for n in range(replicas)]
    objects = (*own, service(), service_monitor(), prometheus(namespace="shop"), policy())
    found = analysed(*objects, live=True, checks={"scrape/rbac": "ignore"}).findings
    assert [each.check for each in found] == expected


def test_with_no_server_only_a_port_that_is_shut_to_all_is_blocked():
    assert verdict(*APP, opening(port=80)) == "blocked"
    assert verdict(*APP, admitting(pods("grafana"))) == "unknown"


def among(key, *values):
    return {"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}


def others(**fields):
    """Policies on every pod, for other ports and for other peers."""
    return [
        policy(
            f"other-{i}",
            ingress=[{"ports": [{"port": 80 + i}]}, {"from": [pods(f"app{i}")]}],
            **fields,
        )
        for i in range(3)
    ]


@rows(
    "objects, expected",
    none_of_many_admits=(others(), "blocked"),
    one_of_many_admits=([*others(), opening(port=9102)], "open"),
    the_port_from_one_and_the_peer_from_another=(
        [
            policy("a", ingress=[{"ports": [{"port": 9102}], "from": [pods("grafana")]}]),
            policy("b", ingress=[{"ports": [{"port": 80}], "from": [FROM_MONITORING]}]),
        ],
        "blocked",
    ),
    selected_by_one_of_several_values=([policy(podSelector=among("app", "db", "web"))], "blocked"),
    selected_by_none_of_them=([policy(podSelector=among("app", "db", "cache"))], "open"),
    admitted_by_one_of_several_values=(
        [
            admitting(
                FROM_MONITORING
                | {"podSelector": among("app.kubernetes.io/name", "a", "prometheus")}
            )
        ],
        "open",
    ),
    admitted_by_a_label_that_varies=(
        [admitting(FROM_MONITORING | {"podSelector": among("app.kubernetes.io/version", "3")})],
        "unknown",
    ),
)
def test_many_policies_are_held_together(objects, expected):
    assert verdict(*APP, prometheus(), *objects) == expected
