"""What each reader of another scraper gives the engine. Expectations follow upstream's source."""

import json

from scrapeplan.inventory import kinds
from scrapeplan.inventory.kubernetes import names
from scrapeplan.targets.engine import predict
from tests.builders import (
    deployment,
    inventory,
    live_cluster,
    namespace,
    prometheus,
    rows,
    service,
    service_monitor,
)
from tests.checks.worlds import pod, pod_monitor
from tests.scrapers import (
    allocator,
    collector,
    of_azure,
    pod_monitoring,
    pod_scrape,
    service_scrape,
    vmagent,
    with_metadata,
)

APP = (deployment(), service())
RUNNING = (pod(nodeName="node-1"), service())
TEAM = {"matchLabels": {"team": "a"}}
ALL = {"serviceMonitorSelector": {}}
OTEL, VM = "opentelemetrycollector/monitoring/otel", "vmagent/monitoring/vm"
MONITOR, SCRAPE = "servicemonitor/shop/web", "vmservicescrape/shop/web"


def routes(found):
    return [(str(e.server or ""), str(e.monitor)) for e in predict(found).targets]


def old_collector(**prometheus_cr):
    return collector(**prometheus_cr) | {"apiVersion": "opentelemetry.io/v1alpha1"}


def with_pipeline(*named, **sections):
    config = {"service": {"pipelines": {"metrics": {"receivers": list(named)}}}} | sections
    return collector(spec={"config": config}, **ALL)


@rows(
    "server, selected",
    collector=(collector(**ALL), True),
    collector_without_selector=(collector(podMonitorSelector={}), False),
    collector_by_label=(collector(serviceMonitorSelector=TEAM), True),
    collector_by_other_label=(collector(serviceMonitorSelector={"matchLabels": {"a": "b"}}), False),
    collector_by_namespace=(collector(serviceMonitorNamespaceSelector=TEAM, **ALL), False),
    allowed=(collector(allowNamespaces=["shop"], **ALL), True),
    not_allowed=(collector(allowNamespaces=["ops"], **ALL), False),
    denied=(collector(denyNamespaces=["shop"], **ALL), False),
    monitors_not_enabled=(collector(enabled=False, **ALL), False),
    allocator_scaled_to_zero=(
        collector(
            spec={"targetAllocator": collector(**ALL)["spec"]["targetAllocator"] | {"replicas": 0}}
        ),
        False,
    ),
    receiver_in_a_pipeline=(with_pipeline("otlp", "prometheus/apps"), True),
    receiver_in_no_pipeline=(with_pipeline("otlp"), False),
    pipeline_without_receivers=(with_pipeline(), False),
    no_pipeline=(collector(spec={"config": {"service": {"pipelines": {}}}}, **ALL), False),
    receiver_not_defined=(with_pipeline("prometheus", receivers={"otlp": {}}), False),
    v1alpha1_takes_all=(old_collector(), True),
    v1alpha1_by_label=(old_collector(serviceMonitorSelector={"team": "b"}), False),
    allocator=(allocator(**ALL), True),
    allocator_without_selector=(allocator(), False),
    vmagent_without_selector=(vmagent(), False),
    vmagent_all_by_default=(vmagent(selectAllByDefault=True), True),
    vmagent_by_label_stays_home=(vmagent(selectAllByDefault=True, serviceScrapeSelector={}), False),
    vmagent_by_label_at_home=(vmagent(namespace="shop", serviceScrapeSelector=TEAM), True),
    vmagent_by_namespace_alone=(vmagent(serviceScrapeNamespaceSelector={}), True),
    vmagent_by_other_namespace=(vmagent(serviceScrapeNamespaceSelector=TEAM), False),
    vmagent_on_each_node=(vmagent(selectAllByDefault=True, daemonSetMode=True), False),
)
def test_selection(server, selected):
    found = inventory(*APP, namespace(), service_monitor(labels={"team": "a"}), server)
    statuses = [(e.server.ref.kind, e.status) for e in predict(found).outcomes]
    assert statuses == [(server["kind"], "predicted" if selected else "not-selected")]


@rows(
    "objects, expected",
    no_allocator=([collector(spec={"targetAllocator": {}})], [("", MONITOR)]),
    allocator_for_plain_jobs=([collector(enabled=False)], [("", MONITOR)]),
    converted_from_v1alpha1=(
        [with_metadata(collector(enabled=False, podMonitorSelector={}, **ALL), uid="1")],
        [("", MONITOR)],
    ),
    only_ingesting=([vmagent(ingestOnlyMode=True, selectAllByDefault=True)], [("", MONITOR)]),
    beside_prometheus=(
        [prometheus(), collector(**ALL)],
        [("prometheus/monitoring/main", MONITOR), (OTEL, MONITOR)],
    ),
    the_collectors_own_allocator=(
        [
            collector(**ALL),
            with_metadata(
                allocator(**ALL),
                ownerReferences=[{"kind": "OpenTelemetryCollector", "name": "otel"}],
            ),
        ],
        [(OTEL, MONITOR)],
    ),
    azure_namesake=(
        [of_azure(service_monitor()), prometheus()],
        [
            ("prometheus/monitoring/main", MONITOR),
            ("managedprometheus/azure", "azureservicemonitor/shop/web"),
        ],
    ),
    vmagent_assumed=([service_scrape()], [("", MONITOR), ("vmagent/(assumed)", SCRAPE)]),
    written_namesake=([service_scrape(), vmagent(selectAllByDefault=True)], [(VM, SCRAPE)]),
)
def test_who_scrapes(objects, expected):
    assert routes(inventory(*APP, service_monitor(), *objects)) == expected


LIVE = with_metadata(service_monitor(), uid="1")
OWNED = [{"kind": "ServiceMonitor", "name": "web"}]
KEPT = {"operator.victoriametrics.com/ignore-prometheus-updates": "enabled"}


@rows(
    "objects, monitors",
    copy=([LIVE, service_scrape()], [MONITOR]),
    copy_that_is_no_longer_updated=(
        [LIVE, with_metadata(service_scrape(), annotations=KEPT)],
        [SCRAPE],
    ),
    copy_that_outlives_its_original=([service_scrape()], [SCRAPE]),
    copy_that_goes_with_its_original=([with_metadata(service_scrape(), ownerReferences=OWNED)], []),
    copy_of_ours=([service_scrape(labels={"scrapeplan/owner": "x"})], []),
    converter_turned_off=([LIVE, service_scrape("other")], ["vmservicescrape/shop/other"]),
)
def test_a_converted_monitor_counts_once(objects, monitors):
    found = live_cluster(*RUNNING, vmagent(selectAllByDefault=True), *objects)
    assert [monitor for server, monitor in routes(found) if server == VM] == monitors


OF_POD = {"container": "app", "namespace": "shop", "pod": "web-1"}
OF_OPERATOR = OF_POD | {"endpoint": "metrics", "instance": "10.0.0.1:9102"}
OF_SERVICE = OF_OPERATOR | {"job": "web", "service": "web"}
OF_GOOGLE = OF_POD | {"instance": "web-1:metrics", "job": "web"}
URL = "http://10.0.0.1:9102/metrics"


@rows(
    "monitor, pool, url, timing, labels",
    service_scrape=(service_scrape(), "serviceScrape/shop/web/0", URL, "30s 10s", OF_SERVICE),
    service_scrape_in_its_own_words=(
        service_scrape(
            spec={"discoveryRole": "endpointslices"},
            scrape_interval="5s",
            scrapeTimeout="20s",
            relabelConfigs=[
                {"source_labels": ["pod"], "regex": ["x", "(w)eb.*"], "target_label": "a"},
                {"action": "labeldrop", "regex": "endpoint", "sourceLabels": ["ignored"]},
            ],
        ),
        "serviceScrape/shop/web/0",
        URL,
        "5s 5s",
        {key: value for key, value in OF_SERVICE.items() if key != "endpoint"} | {"a": "w"},
    ),
    service_role=(
        service_scrape(spec={"discoveryRole": "service"}),
        "serviceScrape/shop/web/0",
        "http://web.shop.svc:80/metrics",
        "30s 10s",
        {"endpoint": "metrics", "instance": "web.shop.svc:80", "job": "web"}
        | {"namespace": "shop", "service": "web"},
    ),
    pod_scrape=(
        pod_scrape(targetPort=9102),
        "podScrape/shop/web/0",
        URL,
        "30s 10s",
        OF_OPERATOR | {"endpoint": "9102", "job": "shop/web"},
    ),
    google=(pod_monitoring(), "PodMonitoring/shop/web/metrics", URL, "30s 30s", OF_GOOGLE),
    google_by_undeclared_number=(
        pod_monitoring(port=8000, timeout="5s", path="/m"),
        "PodMonitoring/shop/web/8000",
        "http://10.0.0.1:8000/m",
        "30s 5s",
        {"instance": "web-1:8000", "job": "web", "namespace": "shop", "pod": "web-1"},
    ),
    google_in_all_namespaces=(
        pod_monitoring(
            namespace=None,
            spec={"targetLabels": {"metadata": ["node"], "fromPod": [{"from": "app", "to": "a"}]}},
        ),
        "ClusterPodMonitoring/web/metrics",
        URL,
        "30s 30s",
        {"a": "web", "instance": "web-1:metrics", "job": "web", "node": "node-1"},
    ),
    azure=(
        of_azure(pod_monitor()),
        "podMonitor/shop/web/0",
        URL,
        "30s 10s",
        OF_OPERATOR | {"job": "shop/web"},
    ),
)
def test_targets(monitor, pool, url, timing, labels):
    (target,) = predict(inventory(*RUNNING, monitor)).targets
    assert (target.pool, target.url, f"{target.interval} {target.timeout}") == (pool, url, timing)
    assert target.labels == labels


@rows(
    "kind, name, labels, expected",
    deployment=("ReplicaSet", "web-5d8f", {"pod-template-hash": "5d8f"}, "Deployment web web-1"),
    cron_job=("Job", "web-29500000", {}, "CronJob web web-1"),
    daemon_set=("DaemonSet", "web", {}, "DaemonSet web node-1"),
)
def test_google_names_the_controller(kind, name, labels, expected):
    owners = [{"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": True}]
    body = pod(labels={"app": "web"} | labels, nodeName="node-1")
    found = inventory(with_metadata(body, ownerReferences=owners), pod_monitoring())
    (target,) = predict(found).targets
    said = (target.labels[f"top_level_controller_{each}"] for each in ("type", "name"))
    assert " ".join((*said, target.labels["instance"])) == f"{expected}:metrics"


@rows(
    "objects, gap",
    own_action=(
        [service_scrape(relabelConfigs=[{"action": "keep_if_equal"}])],
        "its relabelings use the action keep_if_equal, which only VictoriaMetrics has",
    ),
    condition=(
        [service_scrape(metricRelabelConfigs=[{"action": "drop", "if": "{a='b'}"}])],
        "its relabelings use `if`, which only VictoriaMetrics has",
    ),
    duration=(
        [service_scrape(interval="1.5s")],
        'only VictoriaMetrics may read the duration "1.5s"',
    ),
    template=(
        [service_scrape(), vmagent(selectAllByDefault=True, serviceScrapeRelabelTemplate=[{}])],
        f"the serviceScrapeRelabelTemplate of {VM} is not applied",
    ),
    inline_jobs=(
        [vmagent(inlineScrapeConfig="- a")],
        "the jobs in its inlineScrapeConfig are not read",
    ),
    malformed_server=(
        [service_monitor(), collector(allowNamespaces="shop", **ALL)],
        f"in {OTEL}, spec.targetAllocator.prometheusCR.allowNamespaces must be a list",
    ),
    unknown_variable_in_a_monitor=(
        [service_scrape(port=names.UNKNOWN, spec={"sampleLimit": names.UNKNOWN})],
        f"{SCRAPE} has a variable whose value is unknown",
    ),
    unknown_variable=(
        [
            service_monitor(),
            collector(serviceMonitorSelector={"matchLabels": {"a": names.UNKNOWN}}),
        ],
        f"{OTEL} has a variable whose value is unknown",
    ),
)
def test_what_is_not_predicted(objects, gap):
    assert [why for _, why in predict(inventory(*APP, *objects)).unpredicted] == [gap]


TWO = service_monitor(endpoints=[{"port": "metrics", "bearerTokenFile": "/t"}, {"port": "metrics"}])
CA = [{"name": "ca", "default": True, "tlsConfig": {"caFile": "/ca"}}]


@rows(
    "classes, pools, reason",
    one_endpoint=([], ["serviceMonitor/shop/web/1"], "bearerTokenFile reads a file"),
    by_a_class=(CA, [], "bearerTokenFile reads a file"),
)
def test_an_allocator_drops_only_the_jobs_that_read_a_file(classes, pools, reason):
    server = collector(denyFSAccessThroughSMs=True, scrapeClasses=classes, **ALL)
    (outcome,) = predict(inventory(*APP, TWO, server)).outcomes
    assert [each.pool for each in outcome.targets] == pools
    assert outcome.rejection.reason.startswith(reason)


def test_no_credential_is_kept():
    config = {
        "receivers": {"prometheus": {"config": {"scrape_configs": [{"bearer_token": "s3cret"}]}}},
        "exporters": {"otlp": {"headers": {"api-key": "s3cret"}}},
    }
    applied = {"kubectl.kubernetes.io/last-applied-configuration": "s3cret"}
    found = inventory(
        with_metadata(
            collector(spec={"config": config, "env": [{"value": "s3cret"}]}), annotations=applied
        ),
        old_collector(name="old", spec={"config": "job_name: s3cret"}),
        collector("malformed", spec={"config": config}, enabled="yes"),
        allocator() | {"spec": {"scrapeConfigs": [{"bearer_token": "s3cret"}]}},
        vmagent(inlineScrapeConfig="s3cret", remoteWrite=[{"url": "https://u:s3cret@db"}]),
        service_scrape(proxyURL="http://u:s3cret@proxy", vm_scrape_params={"headers": ["s3cret"]}),
        service_scrape(
            "nested",
            oauth2={"proxy_url": "http://u:s3cret@proxy"},
            vm_scrape_params={"proxy_client_config": {"headers": ["s3cret"]}},
        ),
        pod_monitoring(proxyUrl="http://u:s3cret@proxy"),
    )
    kept = [each.body for each in (*found.of_kind(*kinds.OTHER_SCRAPERS), *found.custom)]
    assert len(kept) == 13
    assert "s3cret" not in json.dumps([kept, [each.concern for each in found.passed_over]])
