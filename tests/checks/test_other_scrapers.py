"""The checks on other scrapers: their own faults, and none that only Prometheus would have."""

import pytest

from tests.builders import (
    as_yaml,
    deployment,
    prometheus,
    rows,
    scrapeplan,
    service,
    service_monitor,
)
from tests.checks.worlds import analysed, binding, pod, policy, role
from tests.features.diff.comparing import rules
from tests.scrapers import (
    collector,
    of_azure,
    pod_monitoring,
    pod_scrape,
    service_scrape,
    vmagent,
    with_metadata,
)

APP = (deployment(), service())
ALL = {"serviceMonitorSelector": {}}
AGENT = vmagent(selectAllByDefault=True)
OTEL = "opentelemetrycollector/monitoring/otel"


def said(*objects, **settings):
    return [f"{e.severity} {e.check}: {e.message}" for e in analysed(*objects, **settings).findings]


def from_pods(**labels):
    peer = {"namespaceSelector": {}, "podSelector": {"matchLabels": labels}}
    return policy(ingress=[{"from": [peer]}])


@rows(
    "objects, expected",
    allocator_without_selector=(
        [service_monitor(), collector()],
        f"warning monitor/not-selected: no scraper in the input selects the monitor: {OTEL} has no "
        "targetAllocator.prometheusCR.serviceMonitorSelector",
    ),
    allocator_not_enabled=(
        [service_monitor(), collector(enabled=False, **ALL)],
        f"warning monitor/not-selected: no scraper in the input selects the monitor: {OTEL} has "
        "targetAllocator.prometheusCR disabled",
    ),
    vmagent_stays_home=(
        [service_scrape(), vmagent(serviceScrapeSelector={})],
        "error monitor/not-selected: no scraper selects the monitor: vmagent/monitoring/vm has no "
        "serviceScrapeNamespaceSelector, so it looks in monitoring only, not in shop",
    ),
    vmagent_without_replicas=(
        [service_scrape(), vmagent(selectAllByDefault=True, replicaCount=0)],
        "warning server/no-replicas: vmagent/monitoring/vm has no replicas, so it scrapes nothing",
    ),
    service_scrape_port=(
        [service_scrape(port="http")],
        'error monitor/no-port: no port is named "http": the Service shop/web has metrics (80)',
    ),
    pod_scrape_port=(
        [pod_scrape(port="http")],
        'error monitor/no-port: no container declares a port named "http": the pods of '
        "deployment/shop/web declare metrics (9102)",
    ),
    google_number_in_quotes=(
        [pod_monitoring(port="9102")],
        'error monitor/no-port: no container declares a port named "9102": the pods of '
        "deployment/shop/web declare metrics (9102); digits in text count as a name",
    ),
    google_port_twice=(
        [pod_monitoring(spec={"endpoints": [{"port": 1}, {"port": 1, "path": "/b"}]})],
        "error monitor/rejected: the operator rejects the monitor: two endpoints have the port 1",
    ),
    google_protected_label=(
        [pod_monitoring(metricRelabeling=[{"targetLabel": "job", "replacement": "x"}])],
        "error monitor/rejected: the operator rejects the monitor: the label job is protected",
    ),
    malformed=(
        [service_scrape(spec={"endpoints": {"port": "metrics"}})],
        "error monitor/rejected: the operator rejects the monitor: spec.endpoints must be a list",
    ),
    azure_misplaced_field=(
        [of_azure(service_monitor(interval="5s"))],
        "error monitor/unknown-field: spec.interval is no field of a ServiceMonitor, so it has no "
        "effect",
    ),
    twice_by_one_vmagent=(
        [AGENT, service_monitor(), pod_scrape()],
        "warning scrape/duplicate: deployment/shop/web on :9102/metrics is scraped twice, so sums "
        "over its series count it again: by podScrape/shop/web/0 and by serviceMonitor/shop/web/0 "
        "through the Service shop/web",
    ),
    one_endpoint_reads_a_file=(
        [
            service_monitor(
                endpoints=[{"port": "metrics", "bearerTokenFile": "/t"}, {"port": "metrics"}]
            ),
            collector(denyFSAccessThroughSMs=True, **ALL),
        ],
        f"error monitor/rejected: {OTEL} rejects an endpoint: bearerTokenFile reads a file, which "
        f"{OTEL} denies to monitors",
    ),
    policy_for_prometheus_alone=(
        [
            service_monitor(),
            collector(**ALL),
            from_pods(**{"app.kubernetes.io/name": "prometheus"}),
        ],
        f"error scrape/network-policy: {OTEL} cannot connect to port 9102 of deployment/shop/web: "
        "no ingress rule of networkpolicy/shop/fence allows it",
    ),
)
def test_faults(objects, expected):
    assert said(*APP, *objects) == [expected]


@rows(
    "objects",
    each_scraper_once=[
        prometheus(),
        service_monitor(),
        collector(**ALL),
        of_azure(service_monitor()),
        pod_monitoring(),
        pod_scrape(),
    ],
    no_server_and_two_scrapers=[service_monitor(), pod_monitoring()],
    prometheus_selects_only_its_own_kinds=[prometheus(serviceMonitorSelector=None), pod_scrape()],
    collector_selects_what_prometheus_does_not=[
        prometheus(serviceMonitorSelector=None),
        service_monitor(),
        collector(**ALL),
    ],
    vmagent_cuts_the_timeout=[
        AGENT,
        service_monitor(endpoints=[{"port": "metrics", "scrapeTimeout": "1m"}], labelLimit=1),
    ],
    password_in_a_file=[service_scrape(basicAuth={"password_file": "/etc/password"})],
    scrape_without_selector=[service_scrape() | {"spec": {"endpoints": [{"port": "metrics"}]}}],
    policy_for_vmagent=[
        AGENT,
        service_scrape(),
        from_pods(**{"app.kubernetes.io/name": "vmagent"}),
    ],
    policy_that_may_be_for_google=[pod_monitoring(), from_pods(app="collector")],
    label_that_google_adds=[pod_monitoring(), rules(Down='up{job="web", cluster="prod"} == 0')],
    collector_that_pushes_to_prometheus=[
        prometheus(
            serviceMonitorSelector=None,
            ruleSelector={},
            ruleNamespaceSelector={},
            enableRemoteWriteReceiver=True,
        ),
        service_monitor(),
        collector(**ALL),
        rules(Down='up{job="web"} == 0'),
    ],
)
def test_no_false_alarm(objects):
    assert said(*APP, *objects) == []


ACCOUNT = {"kind": "ServiceAccount", "name": "otel-targetallocator", "namespace": "monitoring"}


@rows(
    "objects, expected",
    vmagent_gets_its_rights_and_rules_from_its_operator=(
        [AGENT, service_scrape(), rules(Down='up{job="web"} == 0')],
        [],
    ),
    managed_services_have_their_rights=([pod_monitoring(), of_azure(service_monitor())], []),
    allocator_needs_slices=(
        [
            service_monitor(),
            collector(**ALL),
            role(namespace=None),
            binding(namespace=None, subjects=[ACCOUNT]),
        ],
        [
            f"error scrape/rbac: {OTEL} may not list and watch endpointslices in shop, so it "
            "discovers nothing there"
        ],
    ),
    no_prometheus_for_sure=(
        [service_monitor(), collector()],
        [
            f"error monitor/not-selected: no scraper selects the monitor: {OTEL} has no "
            "targetAllocator.prometheusCR.serviceMonitorSelector"
        ],
    ),
)
def test_in_a_cluster(objects, expected):
    assert said(pod(), service(), *objects, live=True) == expected


@pytest.fixture
def run(capsys, tmp_path):
    def command(objects, *arguments):
        (tmp_path / "app.yaml").write_text(as_yaml(*APP, *objects))
        return scrapeplan(capsys, *arguments, "-f", tmp_path / "app.yaml")

    return command


COPY = with_metadata(service_scrape(), uid="1")


@rows(
    "objects, asked, monitor, selected",
    workload=(
        [pod_monitoring()],
        "deploy/shop/web",
        "podmonitoring/shop/web",
        "by managedprometheus/google",
    ),
    no_namespace=(
        [pod_monitoring(namespace=None)],
        "clusterpodmonitoring/web",
        "clusterpodmonitoring/web",
        "google",
    ),
    azure=(
        [of_azure(service_monitor())],
        "azureservicemonitor/shop/web",
        "azureservicemonitor/shop/web",
        "azure",
    ),
    no_vmagent=(
        [service_scrape()],
        "vmservicescrape/shop/web",
        "vmservicescrape/shop/web",
        "has no VMAgent",
    ),
    copy=([AGENT, service_monitor(), COPY], "vmservicescrape/shop/web", "shop/web", "by vmag"),
)
def test_explain(run, objects, asked, monitor, selected):
    code, out, _ = run(objects, "explain", asked)
    assert (code, "1 target" in out.partition("\n")[0]) == (0, True)
    assert f" {monitor} is accepted" in out
    assert selected in next(line for line in out.splitlines() if "selected" in line)


def test_an_export_selects_as_its_original_does(run):
    secret = {"name": "a", "relabelings": [{"targetLabel": "__param_key", "replacement": "s3cret"}]}
    servers = [collector(scrapeClasses=[secret], **ALL), vmagent(serviceScrapeSelector={})]
    exported = run(servers, "export")[1]
    assert "s3cret" not in exported
    assert run([exported, service_monitor()], "targets") == run(
        [*servers, service_monitor()], "targets"
    )
