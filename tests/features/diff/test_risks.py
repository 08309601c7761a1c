"""Kinds of edit that the mutation suite showed to be misjudged."""

from scrapeplan.reports import changes
from tests.builders import deployment, manifest, rows, service_monitor
from tests.features.diff.test_verdict import (
    READS,
    edited,
    outcome,
    policy,
    report,
    spec,
)

POD = ("spec", "template", "spec")
TOKEN_FILE = "/var/run/secrets/kubernetes.io/serviceaccount/token"
SECURE = {
    "port": "metrics",
    "scheme": "https",
    "bearerTokenFile": TOKEN_FILE,
    "tlsConfig": {"insecureSkipVerify": True},
}
SCRAPES = [
    {"nonResourceURLs": ["/metr*"], "verbs": ["get"]},
    {"apiGroups": [""], "resources": ["nodes/metrics"], "verbs": ["get"]},
]
MONITOR, ROLE = ["servicemonitor/shop/web"], ["clusterrole/prom"]


def secure(name="monitor", **fields):
    return spec(name, endpoints=[SECURE | fields])


def role(*rules):
    return edited("role", "rules", to=list(rules))


def daemon_set(**fields):
    body = deployment() | {"kind": "DaemonSet"}
    body["spec"]["template"]["spec"] |= fields
    return {"web": body}


def egress(*rules):
    selector = {"matchLabels": {"prometheus": "main"}}
    return policy("monitoring", podSelector=selector, policyTypes=["Egress"], egress=list(rules))


def kubelet(name, namespace):
    looks = {"namespaceSelector": {"matchNames": ["kube-system"]}, "jobLabel": "k8s-app"}
    selector = {"matchLabels": {"app": "node"}}
    return {"kubelet": service_monitor(name, namespace, selector=selector, **looks)}


def operator(*args, tag="v0.80.0", **fields):
    body = deployment("operator", **fields)
    image = f"example.com/prometheus-operator:{tag}"
    body["spec"]["template"]["spec"]["containers"][0] |= {"image": image, "args": list(args)}
    return {"operator": body}


OPERATOR = ["deployment/shop/operator"]
WITH_ACCOUNT = edited("web", *POD, "serviceAccountName", to="web")
WITH_ACCOUNT["own"] = manifest("v1", "ServiceAccount", "web")
ELSEWHERE = spec("monitor", namespaceSelector={"matchNames": ["shop"]})["monitor"]
TO_THE_SHOP = {
    "to": [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}}}]
}


@rows(
    "base, change, unknown",
    token_dropped_and_tls_kept=(secure(), secure(bearerTokenFile=""), MONITOR),
    another_token_file=(secure(), secure(bearerTokenFile="/token"), MONITOR),
    certificate_verified=(secure(), secure(tlsConfig={}), MONITOR),
    another_scheme=(secure(), secure(scheme="http"), MONITOR),
    token_may_not_get_the_path=(secure() | role(READS, *SCRAPES), role(READS, SCRAPES[1]), ROLE),
    token_may_not_get_the_node=(
        secure("kubelet") | role(READS, *SCRAPES),
        role(READS, SCRAPES[0]),
        ROLE,
    ),
    workloads_account_deleted=(WITH_ACCOUNT, {"own": None}, ["serviceaccount/shop/web"]),
    operator_deleted=(operator(), {"operator": None}, OPERATOR),
    operator_scaled_to_zero=(operator(), operator(replicas=0), OPERATOR),
    operator_narrowed=(operator(), operator("--namespaces=monitoring"), OPERATOR),
    server_moved_without_its_account=(
        {},
        edited("server", "metadata", "namespace", to="other"),
        ["prometheus/other/main"],
    ),
    fewer_nodes=(daemon_set(), daemon_set(nodeSelector={"a": "b"}), ["daemonset/shop/web"]),
    toleration_dropped=(
        daemon_set(tolerations=[{"operator": "Exists"}]),
        daemon_set(),
        ["daemonset/shop/web"],
    ),
    monitor_moved_without_its_secret=(
        {"monitor": ELSEWHERE},
        {"monitor": ELSEWHERE | {"metadata": {"name": "web", "namespace": "monitoring"}}},
        ["servicemonitor/monitoring/web"],
    ),
    servers_egress_narrowed=(egress({}), egress(TO_THE_SHOP), ["networkpolicy/monitoring/p"]),
)
def test_what_only_a_cluster_can_tell_is_unknown(base, change, unknown):
    assert outcome(report(change, base)) == ("incomplete", [], [], unknown)


@rows(
    "base, change, verdict",
    operator_upgraded=(operator(), operator("--log-level=debug", tag="v0.81.0"), "no changes"),
    server_renamed=({}, edited("server", "metadata", "name", to="other"), "changes"),
    more_nodes=(daemon_set(nodeSelector={"a": "b"}), daemon_set(), "no changes"),
    right_that_no_job_needs=(
        secure() | role(READS, *SCRAPES),
        role(READS, SCRAPES[0]),
        "no changes",
    ),
    servers_egress_stays_open=(egress({}), egress({}, TO_THE_SHOP), "no changes"),
    empty_protocol=({}, edited("service", "spec", "ports", 0, "protocol", to=""), "no changes"),
    unlisted_monitor_renamed=(kubelet("a", "shop"), kubelet("b", "shop"), "changes"),
    unlisted_monitor_moved=(kubelet("a", "shop"), kubelet("a", "monitoring"), "changes"),
)
def test_what_is_harmless_is_green(base, change, verdict):
    assert outcome(report(change, base)) == (verdict, [], [], [])


@rows(
    "change, lost, cause",
    namespace_deleted=({"namespace": None}, ["db", "web"], "namespace/shop was deleted"),
    secret_emptied=(
        edited("secret", "stringData", to={}),
        ["web"],
        'data.token of secret/shop/token ("") was removed',
    ),
)
def test_what_is_deleted_loses_its_targets(change, lost, cause):
    found = report(change)

    assert outcome(found)[1::2] == (lost, [])
    assert {each.causes[0].text for each in found.impacts} == {cause}


def test_a_renamed_workload_is_one_changed_target():
    lines = changes.as_text(report(edited("web", "metadata", "name", to="site"))).splitlines()

    assert lines[0] == "scrapeplan: changes. Targets -0 +0 ~1"
    assert lines[2:4] == [
        "         deployment/shop/web was renamed site",
        "  CHANGED shop/web: renamed site",
    ]


def test_another_workload_behind_the_same_service_is_no_rename():
    other = deployment("site", labels={"app": "web", "track": "new"})

    assert outcome(report({"web": other}))[1] == ["web"]


def test_without_watch_no_target_is_lost():
    found = report(role(READS | {"verbs": ["list"]}))

    assert (found.verdict, found.has_changes) == ("changes", False)
    assert {(e.check, e.severity) for e in found.new_findings} == {("scrape/no-watch", "warning")}
