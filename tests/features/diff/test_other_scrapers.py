"""`diff` on other scrapers, and on a move from one to another."""

from dataclasses import replace

from scrapeplan.features.diff import comparison
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.reports import changes as reports
from scrapeplan.settings import Settings
from scrapeplan.sources.revisions import Revision, Revisions
from tests.builders import (
    deployment,
    live_cluster,
    manifest,
    prometheus,
    rows,
    service,
    service_monitor,
)
from tests.checks.worlds import policy
from tests.features.diff.comparing import compare, rules
from tests.scrapers import (
    allocator,
    collector,
    of_azure,
    pod_monitoring,
    service_scrape,
    vmagent,
    with_metadata,
)

APP = (deployment(), service())
ALL = {"serviceMonitorSelector": {}}
MONITOR, AGENT = service_monitor(), vmagent(selectAllByDefault=True)
OTEL, VM = "opentelemetrycollector/monitoring/otel", "vmagent/monitoring/vm"
PEER = {"namespaceSelector": {}, "podSelector": {"matchLabels": {"prometheus": "main"}}}
FENCE = policy(ingress=[{"from": [PEER]}])
MAIN = "prometheus/monitoring/main"
ASKING = with_metadata(
    collector() | {"spec": {"config": {"receivers": {"prometheus": {}}}}},
    labels={"opentelemetry.io/target-allocator": "otel"},
)
NODES = manifest(AGENT["apiVersion"], "VMNodeScrape", "kubelet", "monitoring")
NODES_UNKNOWN = (
    "it may no longer scrape for vmnodescrape/monitoring/kubelet, whose targets are not predicted"
)


def vm_operator(**variables):
    found = deployment("operator")
    found["spec"]["template"]["spec"]["containers"][0] |= {
        "image": "victoriametrics/operator:v0.60.0",
        "env": [{"name": name, "value": value} for name, value in variables.items()],
    }
    return found


def effects(before, after):
    report = compare([*APP, *before], [*APP, *after])
    found = [
        " ".join(
            [e.effect, *(f"{d.before}>{d.after}" for d in e.differences if d.name == "server")]
        )
        for impact in report.impacts
        for e in impact.changes
    ]
    return found + [f"unknown: {each.reason}" for each in report.unknown]


def with_config(token="s3cret", job="a"):
    receivers = {"prometheus": {"config": {"scrape_configs": [{"job_name": job}]}}}
    config = {"receivers": receivers, "exporters": {"otlp": {"headers": {"key": token}}}}
    return collector(spec={"config": config}, **ALL)


@rows(
    "before, after, expected",
    to_a_collector=(
        [MONITOR, prometheus()],
        [MONITOR, collector(**ALL)],
        [
            f"changed {MAIN}>{OTEL}",
            f"unknown: {OTEL} was added, and RBAC cannot be checked: the input binds no role to "
            "the service account monitoring/otel-targetallocator",
        ],
    ),
    past_a_policy_for_prometheus=(
        [MONITOR, prometheus(), FENCE],
        [pod_monitoring(), prometheus(), FENCE],
        [
            f"changed {MAIN}>managedprometheus/google",
            "unknown: for podmonitoring/shop/web NetworkPolicy cannot be checked: some policies go "
            "by addresses or labels that the input does not have",
        ],
    ),
    to_a_collector_that_selects_nothing=([MONITOR, prometheus()], [MONITOR, collector()], ["lost"]),
    to_vmagent=([MONITOR, prometheus()], [service_scrape(), AGENT], [f"changed {MAIN}>{VM}"]),
    to_a_scrape_under_one_vmagent=([MONITOR, AGENT], [service_scrape(), AGENT], []),
    to_a_scrape_with_a_wrong_port=([MONITOR, AGENT], [service_scrape(port="x"), AGENT], ["lost"]),
    to_azure=([MONITOR], [of_azure(MONITOR)], ["changed prometheus>managedprometheus/azure"]),
    to_google=([MONITOR], [pod_monitoring()], ["changed prometheus>managedprometheus/google"]),
    google_makes_up_for_nothing=([MONITOR, pod_monitoring()], [pod_monitoring()], ["lost"]),
    one_more_scraper=([MONITOR, prometheus()], [MONITOR, prometheus(), AGENT], ["gained"]),
    last_collector_deleted=([MONITOR, collector(**ALL)], [MONITOR], ["lost"]),
    allocator_turned_off=(
        [MONITOR, collector(**ALL)],
        [MONITOR, collector(enabled=False)],
        ["lost"],
    ),
    last_vmagent_deleted=([service_scrape(), AGENT], [service_scrape()], ["lost"]),
    vmagent_scaled_to_zero=(
        [service_scrape(), AGENT],
        [service_scrape(), vmagent(selectAllByDefault=True, replicaCount=0)],
        ["lost"],
    ),
    first_vmagent_selects_it=([service_scrape()], [service_scrape(), AGENT], []),
    first_collector_does_not=(
        [MONITOR],
        [MONITOR, collector()],
        [
            "unknown: servicemonitor/shop/web may have lost its targets: no server in the input "
            "selects it, and the base does not say which did"
        ],
    ),
    broken_for_a_prometheus_elsewhere=(
        [MONITOR, collector()],
        [service_monitor(endpoints=[{"port": "x"}]), collector()],
        [
            "unknown: servicemonitor/shop/web no longer reaches deployment/shop/web, and a "
            "Prometheus that is not in the input may select it"
        ],
    ),
    the_collector_of_a_lone_allocator_deleted=(
        [MONITOR, allocator(**ALL), ASKING],
        [MONITOR, allocator(**ALL)],
        [f"unknown: {OTEL} was deleted, and what it scrapes by spec.config is not predicted"],
    ),
    node_scrapes_deselected=(
        [NODES, AGENT],
        [NODES, vmagent(selectAllByDefault=True, nodeScrapeSelector={"matchLabels": {"a": "b"}})],
        [f"unknown: spec.nodeScrapeSelector of {VM} changed, and {NODES_UNKNOWN}"],
    ),
    vmagent_for_node_scrapes_deleted=(
        [NODES, AGENT],
        [NODES],
        [f"unknown: {VM} was deleted, and {NODES_UNKNOWN}"],
    ),
    node_scrapes_selected_everywhere=([NODES, vmagent(nodeScrapeSelector={})], [NODES, AGENT], []),
    converter_turned_off=(
        [MONITOR, AGENT, vm_operator()],
        [MONITOR, AGENT, vm_operator(VM_ENABLEDPROMETHEUSCONVERTER_SERVICESCRAPE="false")],
        [
            "unknown: spec.template.spec.containers[0].env[0] of deployment/shop/operator changed, "
            "and it is a setting of an operator, a scraper or an Alertmanager"
        ],
    ),
    converter_gives_owners=(
        [MONITOR, AGENT, vm_operator()],
        [MONITOR, AGENT, vm_operator(VM_ENABLEDPROMETHEUSCONVERTEROWNERREFERENCES="true")],
        [],
    ),
    receiver_taken_out_of_a_config_in_text=(
        [MONITOR, collector(spec={"config": "receivers: [otlp, prometheus]"}, **ALL)],
        [MONITOR, collector(spec={"config": "receivers: [otlp]"}, **ALL)],
        [f"unknown: {OTEL} changed, and what it scrapes by spec.config is not predicted"],
    ),
    exporter_edited=([MONITOR, with_config()], [MONITOR, with_config("other")], []),
    job_edited=(
        [MONITOR, with_config()],
        [MONITOR, with_config(job="b")],
        [f"unknown: {OTEL} changed, and what it scrapes by spec.config is not predicted"],
    ),
)
def test_effects(before, after, expected):
    assert effects(before, after) == expected


def test_the_cause_is_the_edit_to_the_selector():
    wanting = collector(serviceMonitorSelector={"matchLabels": {"team": "a"}})
    (impact,) = compare([*APP, MONITOR, collector(**ALL)], [*APP, MONITOR, wanting]).impacts
    assert [each.text for each in impact.causes] == [
        f"spec.targetAllocator.prometheusCR.serviceMonitorSelector.matchLabels of {OTEL} "
        '({"team": "a"}) was added',
        f"{OTEL} no longer selects servicemonitor/shop/web",
    ]


def test_no_proxy_password_is_shown():
    proxy, key = {"proxyUrl": "http://u:s3cret@proxy"}, {"name": "a", "key": "b"}
    oauth2 = {"clientId": {"secret": key}, "clientSecret": key, "tokenUrl": "https://idp"} | proxy
    proxied = service_monitor(endpoints=[{"port": "metrics", "oauth2": oauth2} | proxy])
    text = reports.as_text(compare([*APP, MONITOR], [*APP, proxied]))
    assert ("s3cret" in text, "http://HIDDEN@proxy" in text) == (False, True)


def test_no_prometheus_is_said_to_select_googles_monitors():
    assert compare([*APP, pod_monitoring()], [*APP, pod_monitoring(path="/b")]).notes == ()


def test_a_failed_list_is_in_the_verdict():
    cluster = replace(live_cluster(*APP), unanswered=frozenset({"VMAgent"}))
    inputs = Inputs(Settings.model_validate({"sources": [{"cluster": True}]}), cluster, cluster)
    report = comparison.compare(Revisions(Revision(inputs)))
    said = "the cluster failed to list vmagents.operator.victoriametrics.com"
    assert [each.reason for each in report.unknown] == [
        f"{said}, so what the other scrapers lose is not known"
    ]
    assert ("other scrapers", said) in [each[:2] for each in report.not_checked]


def test_prometheus_loses_its_alerts_to_a_move():
    shared = (
        *APP,
        prometheus(ruleSelector={}, ruleNamespaceSelector={}),
        rules(Down='up{job="web"}'),
    )
    report = compare([*shared, MONITOR], [*shared, of_azure(MONITOR)])
    assert "1 alert goes blind" in reports.as_text(report).partition("\n")[0]
