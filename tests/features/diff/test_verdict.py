"""Never green on harm, and never red on a guess."""

import copy
import json

import pytest

from scrapeplan.reports import changes
from tests.builders import (
    ROOT,
    deployment,
    manifest,
    namespace,
    prometheus,
    rows,
    scrapeplan,
    service,
    service_monitor,
)
from tests.features.diff.comparing import ASK, compare, rules

RBAC = "rbac.authorization.k8s.io/v1"
READS = {"apiGroups": [""], "resources": ["pods", "services", "endpoints"], "verbs": ["*"]}
TOKEN = {"authorization": {"credentials": {"name": "token", "key": "token"}}}
STATEFUL = deployment("db", replicas=3) | {"kind": "StatefulSet"}
HEALTHY = {
    "server": prometheus(serviceAccountName="prom"),
    "account": manifest("v1", "ServiceAccount", "prom", "monitoring"),
    "role": manifest(RBAC, "ClusterRole", "prom", None, rules=[READS]),
    "binding": manifest(
        RBAC,
        "ClusterRoleBinding",
        "prom",
        None,
        roleRef={"kind": "ClusterRole", "name": "prom"},
        subjects=[{"kind": "ServiceAccount", "name": "prom", "namespace": "monitoring"}],
    ),
    "namespace": namespace(),
    "web": deployment(replicas=2),
    "service": service(ports=[{"name": "metrics", "port": 80, "targetPort": "metrics"}]),
    "monitor": service_monitor(endpoints=[{"port": "metrics"} | TOKEN]),
    "secret": manifest("v1", "Secret", "token", stringData={"token": "a"}),
    "db": STATEFUL,
    "db_service": service("db"),
    "db_monitor": service_monitor("db"),
    "kubelet": service_monitor("kubelet", "kube-system"),
    "rules": rules(Web='up{job="web"} == 0', Kubelet='up{job="kubelet"} == 0'),
}
ALL = ["db", "kubelet", "web"]
BOTH = ["Kubelet", "Web"]


def edited(name, *path, to):
    """One of the healthy objects, with one field set."""
    body = holder = copy.deepcopy(HEALTHY[name])
    for step in path[:-1]:
        holder = holder[step]
    holder[path[-1]] = to
    return {name: body}


def spec(name, **fields):
    return {name: HEALTHY[name] | {"spec": HEALTHY[name]["spec"] | fields}}


def policy(namespace="shop", **fields):
    spec = {"podSelector": {"matchLabels": {"app": "web"}}} | fields
    return {"policy": manifest("networking.k8s.io/v1", "NetworkPolicy", "p", namespace, spec=spec)}


def report(change, base=None, **settings):
    """`change` and `base` replace objects of the healthy ones. None deletes one."""
    before = HEALTHY | (base or {})
    return compare(*(filter(None, e.values()) for e in (before, before | change)), **settings)


def outcome(found):
    lost = sorted({each.target.object.name for each in found.targets("lost")})
    unknown = [str(each.object) for each in found.unknown]
    return found.verdict, lost, sorted(name for _, name in found.blind_alerts), unknown


PORTS = ("spec", "template", "spec", "containers", 0, "ports")
SIDECAR = ("spec", "template", "metadata", "annotations")
STRICT = manifest(
    "security.istio.io/v1", "PeerAuthentication", "strict", spec={"mtls": {"mode": "STRICT"}}
)


def one_pod(index):
    return spec("db_service", selector={"statefulset.kubernetes.io/pod-name": f"db-{index}"})


@rows(
    "change, verdict, lost, blind, cause",
    server_scaled_to_zero=(
        spec("server", replicas=0),
        *("targets lost", ALL, BOTH, "prometheus/monitoring/main was scaled to 0 replicas"),
    ),
    server_deleted=(
        {"server": None},
        *("targets lost", ALL, BOTH, "prometheus/monitoring/main was deleted"),
    ),
    binding_deleted=(
        {"binding": None},
        "blocked",
        ALL,
        BOTH,
        "clusterrolebinding/prom was deleted",
    ),
    role_deleted=({"role": None}, "blocked", ALL, BOTH, "clusterrole/prom was deleted"),
    account_deleted=(
        {"account": None},
        *("blocked", ALL, BOTH, "serviceaccount/monitoring/prom was deleted"),
    ),
    bound_to_another=(
        edited("binding", "subjects", 0, "name", to="other"),
        *("blocked", ALL, BOTH),
        'subjects[0].name of clusterrolebinding/prom changed from "prom" to "other"',
    ),
    secret_deleted=({"secret": None}, "blocked", ["web"], ["Web"], "secret/shop/token was deleted"),
    workload_scaled_to_zero=(
        spec("web", replicas=0),
        *("targets lost", ["web"], ["Web"], "deployment/shop/web was scaled to 0 replicas"),
    ),
    network_policy=(policy(), "blocked", ["web"], ["Web"], "networkpolicy/shop/p was added"),
    target_limit=(
        spec("monitor", targetLimit=1),
        *("blocked", ["web"], ["Web"], "spec.targetLimit of servicemonitor/shop/web (1) was added"),
    ),
    label_limit=(
        spec("monitor", labelLimit=7),
        *("blocked", ["web"], ["Web"], "spec.labelLimit of servicemonitor/shop/web (7) was added"),
    ),
    label_name_limit=(
        spec("monitor", labelNameLengthLimit=8),
        *("blocked", ["web"], ["Web"]),
        "spec.labelNameLengthLimit of servicemonitor/shop/web (8) was added",
    ),
    unlisted_monitor_deleted=(
        {"kubelet": None},
        *("targets lost", ["kubelet"], ["Kubelet"]),
        "servicemonitor/kube-system/kubelet was deleted",
    ),
    moved_without_its_monitor=(
        edited("web", "metadata", "namespace", to="store"),
        *("blocked", ["web"], ["Web"], "deployment/shop/web moved to the namespace store"),
    ),
)
def test_harm_is_seen(change, verdict, lost, blind, cause):
    found = report(change)
    assert outcome(found) == (verdict, lost, blind, [])
    causes = {e.text for impact in found.impacts for e in impact.causes if not e.is_consequence}
    assert causes == {cause}


@pytest.mark.parametrize("index", [0, 1])
def test_a_service_narrowed_to_one_pod_loses_the_others(index):
    assert outcome(report(one_pod(index)))[:2] == ("targets lost", ["db"])


def test_a_service_narrowed_to_the_only_pod_loses_nothing():
    assert report(one_pod(0), spec("db", replicas=1)).verdict == "no changes"


def test_strict_mtls_loses_a_plain_scrape():
    meshed = edited("web", *SIDECAR, to={"prometheus.io/scrape": "false"})
    meshed["web"]["spec"]["template"]["metadata"]["labels"]["sidecar.istio.io/inject"] = "true"
    found = report({"mtls": STRICT}, meshed)
    assert outcome(found) == ("targets lost", ["web"], ["Web"], [])
    assert found.impacts[0].causes[0].text == "peerauthentication/shop/strict was added"


def test_a_silenced_check_loses_nothing():
    assert report(policy(), checks={"scrape/network-policy": "ignore"}).verdict == "no changes"


def test_a_target_that_failed_before_is_gained_when_it_is_mended():
    assert [each.effect for each in report({"policy": None}, policy()).impacts] == ["gained"]


ON_NODES = [{"action": "keep", "sourceLabels": ["__meta_kubernetes_pod_node_name"], "regex": "a"}]
BY_ADDRESS = {"ingress": [{"from": [{"ipBlock": {"cidr": "10.0.0.0/8"}}]}]}
MONITOR, KUBELET = ["servicemonitor/shop/web"], ["servicemonitor/kube-system/kubelet"]
SEALED = manifest("bitnami.com/v1alpha1", "SealedSecret", "token", spec={})


@rows(
    "change, unknown",
    rule_on_the_node=(
        edited("monitor", "spec", "endpoints", 0, "relabelings", to=ON_NODES),
        MONITOR,
    ),
    unlisted_monitor_edited=(edited("kubelet", "spec", "endpoints", 0, "port", to="b"), KUBELET),
    credentials_dropped=(spec("monitor", endpoints=[{"port": "metrics"}]), MONITOR),
    secret_sealed=({"secret": None, "sealed": SEALED}, ["secret/shop/token"]),
    policy_by_address=(policy(**BY_ADDRESS), ["networkpolicy/shop/p"]),
    policy_on_unlisted_pods=(policy("kube-system"), ["networkpolicy/kube-system/p"]),
    role_from_elsewhere=(
        edited("binding", "roleRef", "name", to="view"),
        ["clusterrolebinding/prom"],
    ),
    additional_scrape_configs=(
        spec("server", additionalScrapeConfigs={"name": "jobs", "key": "jobs.yaml"}),
        ["prometheus/monitoring/main"],
    ),
    paused=(spec("server", paused=True), ["prometheus/monitoring/main"]),
)
def test_what_cannot_be_told_is_unknown(change, unknown):
    assert outcome(report(change)) == ("incomplete", [], [], unknown)


def test_another_account_is_unknown_for_every_monitor():
    found = report(spec("server", serviceAccountName="other"))
    assert (found.verdict, len(found.unknown)) == ("incomplete", 1)


def moved(*names):
    return {n: edited(n, "metadata", "namespace", to="store")[n] for n in names}


@rows(
    "change, first_line, lines",
    nothing=({}, "no changes. Targets -0 +0 ~0", []),
    retention=(spec("server", retention="30d"), "no changes. Targets -0 +0 ~0", []),
    fewer_replicas=(spec("web", replicas=1), "no changes. Targets -0 +0 ~0", []),
    unlisted_monitor_renamed=(
        {"kubelet": service_monitor("kubelet", "kube-system", labels={"version": "2"})},
        "changes. Targets -0 +0 ~0",
        [],
    ),
    renumbered=(
        edited("web", *PORTS, 0, "containerPort", to=9200),
        "changes. Targets -0 +0 ~1",
        ["  CHANGED shop/web: port 9102 -> 9200"],
    ),
    moved=(
        moved("web", "service", "monitor", "secret"),
        "changes. Targets -0 +0 ~1",
        ["  CHANGED shop/web: moved to store, so new series"],
    ),
    limit=(
        spec("monitor", targetLimit=10),
        "changes. Targets -0 +0 ~1",
        ["  CHANGED shop/web: targetLimit (none) -> 10"],
    ),
)
def test_what_is_harmless_is_no_loss(change, first_line, lines):
    first, *rest = changes.as_text(report(change)).splitlines()
    assert first == f"scrapeplan: {first_line}"
    assert [each for each in rest if each.startswith(("  CHANGED", "  LOST", "UNKNOWN"))] == lines


def test_one_edit_is_told_once():
    apps = {
        f"{kind.__name__}{i}": kind(f"app{i}")
        for i in range(9)
        for kind in (deployment, service, service_monitor)
    }
    found = report(spec("server", serviceMonitorSelector={"matchLabels": {"team": "a"}}), apps)
    assert changes.as_text(found).partition("> ")[0].splitlines() == [
        "scrapeplan: blocked. Targets -12 +0 ~0; 2 alerts go blind; 12 new errors",
        "CAUSE    app.yaml:8",
        "         spec.serviceMonitorSelector.matchLabels of prometheus/monitoring/main "
        '({"team": "a"}) was added',
        "         so prometheus/monitoring/main no longer selects "
        "servicemonitor/kube-system/kubelet, and likewise 11 more",
        "  LOST   shop: web, app0, app1, app2 and 7 more (11 targets)",
        "  LOST   all targets of job kubelet",
        "  BLIND  Kubelet, Web",
        "  ERROR  servicemonitor/kube-system/kubelet and 11 more [monitor/not-selected]",
        "  Fix:   Undo this edit, or give those monitors the labels that it now selects.",
    ]


def test_a_report_says_when_it_rests_on_generated_monitors():
    said = "give `--current`"
    assert said in compare([deployment()], [deployment(annotations=ASK)]).notes[-1]
    assert said not in str(report({"monitor": None}).notes)


CASES = ROOT.parent / "shared/cases/changes"


@pytest.mark.skipif(not CASES.is_dir(), reason="../shared/cases is absent")
@rows(
    "case, verdict, lost, changed",
    left_behind=("annotated-port-left-behind", "incomplete", 0, 0),
    binding=("binding-deleted", "blocked", 1, 0),
    node=("keep-rule-on-the-node", "incomplete", 0, 0),
    label_limit=("label-limit-too-low", "blocked", 1, 0),
    renumbered=("named-port-renumbered", "changes", 0, 1),
    no_replicas=("prometheus-scaled-to-zero", "targets lost", 1, 0),
    secret=("secret-deleted", "blocked", 1, 0),
    kubelet=("unpredicted-monitor-deleted", "targets lost", 1, 0),
    unrelated_secret=("unrelated-first-secret", "no changes", 0, 0),
)
def test_the_known_cases(capsys, monkeypatch, case, verdict, lost, changed):
    monkeypatch.chdir(CASES / case / "head")
    found = json.loads(scrapeplan(capsys, "diff", "-f", ".", "--base", "../base", "-o", "json")[1])
    counts = [len(found["targets"][key]) for key in ("removed", "changed")]
    assert (found["verdict"], *counts) == (verdict, lost, changed)
