"""Rules that come from the source of other programs: their operators, and OpenShift."""

from scrapeplan.inventory.operator.monitor_defaults import without_defaults
from tests.builders import deployment, manifest, namespace, rows, service, service_monitor
from tests.checks.worlds import analysed, pod_monitor
from tests.conformance.objects import rule
from tests.scrapers import VM, collector, pod_monitoring, service_scrape

APP = (deployment(), service())
OTEL = (
    "no scraper in the input selects the monitor: opentelemetrycollector/monitoring/otel "
    "is refused by its operator, since"
)
TWO_KEYS = {"app": "web", "a.b": "1", "a/b": "2"}
ONE_LABEL = "Prometheus cannot tell the label a.b from a/b, since it reads both as a_b"
WITH_FILE = service_monitor(endpoints=[{"port": "metrics", "bearerTokenFile": "/token"}])


def vmsingle(**spec):
    return manifest(VM, "VMSingle", "vm", "monitoring", spec=spec)


def whole_collector(receiver="prometheus", strategy=None, **spec):
    pipelines = {"metrics": {"receivers": [receiver], "exporters": ["debug"]}}
    config = {
        "receivers": {receiver: {}},
        "exporters": {"debug": {}},
        "service": {"pipelines": pipelines},
    }
    body = collector(spec=spec | {"config": config}, serviceMonitorSelector={})
    body["spec"]["targetAllocator"] |= {"allocationStrategy": strategy} if strategy else {}
    return body


def openshift(config="enableUserWorkload: true\n"):
    name, home = "cluster-monitoring-config", "openshift-monitoring"
    return manifest("v1", "ConfigMap", name, home, data={"config.yaml": config})


def google(action, regex):
    return pod_monitoring(metricRelabeling=[rule(action, regex=regex)])


def with_address(address):
    relabeling = rule("replace", targetLabel="__address__", replacement=address)
    return service_monitor(endpoints=[{"port": "metrics", "relabelings": [relabeling]}])


@rows(
    "objects, message",
    address_without_a_host=(
        [*APP, with_address(":9102")],
        'Prometheus can scrape no target: its address ":9102" has no host, '
        "and so leads to Prometheus itself",
    ),
    vmsingle_selects_others=(
        [*APP, service_scrape(), vmsingle(ingestOnlyMode=False, serviceScrapeSelector={})],
        "no scraper selects the monitor: vmsingle/monitoring/vm has no "
        "serviceScrapeNamespaceSelector, so it looks in monitoring only, not in shop",
    ),
    google_labeldrop=(
        [*APP, google("labeldrop", ".*_id")],
        "the operator rejects the monitor: "
        "the labeldrop rule would drop the protected label project_id",
    ),
    google_labelkeep=(
        [*APP, google("labelkeep", "__address__|cluster|instance|job|namespace|project_id")],
        "the operator rejects the monitor: "
        "the labelkeep rule would drop the protected label location",
    ),
    collector_as_a_sidecar=(
        [*APP, service_monitor(), whole_collector(mode="sidecar")],
        f"{OTEL} the mode sidecar can have no target allocator",
    ),
    collector_in_the_default_mode=(
        [*APP, service_monitor(), whole_collector()],
        f"{OTEL} the mode deployment can have no target allocator",
    ),
    collector_on_each_node=(
        [*APP, service_monitor(), whole_collector(mode="daemonset")],
        f"{OTEL} the mode daemonset cannot have the allocationStrategy consistent-hashing",
    ),
    collector_with_a_renamed_receiver=(
        [*APP, service_monitor(), whole_collector("prometheus/apps", mode="statefulset")],
        f"{OTEL} a target allocator needs a receiver named just `prometheus`",
    ),
    openshift_denies_files=(
        [*APP, WITH_FILE, openshift()],
        "the operator rejects the monitor: bearerTokenFile reads a file, which "
        "prometheus/openshift-user-workload-monitoring/user-workload denies to monitors",
    ),
    two_keys_in_a_selector=(
        [deployment(labels=TWO_KEYS), pod_monitor(selector={"matchLabels": TWO_KEYS})],
        f"no pod matches the monitor: {ONE_LABEL}",
    ),
    two_keys_and_no_workload_in_the_input=(
        [service_monitor(selector={"matchLabels": TWO_KEYS})],
        f"no Service matches the monitor: {ONE_LABEL}",
    ),
    second_key_only_on_the_service=(
        [
            deployment(),
            service(labels=TWO_KEYS),
            service_monitor(selector={"matchLabels": {"a.b": "1"}}),
        ],
        f"no Service matches the monitor: {ONE_LABEL}",
    ),
)
def test_a_fault_costs_the_target_and_is_named(objects, message):
    analysis = analysed(*objects)
    assert [finding.message for finding in analysis.findings] == [message]
    assert analysis.prediction.targets == ()


@rows(
    "objects, server",
    vmsingle_scrapes=(
        [service_scrape(), vmsingle(ingestOnlyMode=False, selectAllByDefault=True)],
        "vm",
    ),
    vmsingle_only_stores_by_default=(
        [service_scrape(), vmsingle(serviceScrapeSelector={})],
        "(assumed)",
    ),
    google_drops_another_label=([google("labeldrop", "request_id")], "google"),
    collector_as_a_statefulset=([service_monitor(), whole_collector(mode="statefulset")], "otel"),
    collector_per_node=(
        [service_monitor(), whole_collector(strategy="per-node", mode="daemonset")],
        "otel",
    ),
    openshift_without_user_workloads=([WITH_FILE, openshift("# enableUserWorkload: true")], None),
    openshift_platform_namespace=(
        [WITH_FILE, openshift(), namespace(labels={"openshift.io/cluster-monitoring": "true"})],
        None,
    ),
)
def test_what_resembles_a_fault_is_scraped(objects, server):
    analysis = analysed(*APP, *objects)
    servers = [target.server and target.server.name for target in analysis.prediction.targets]
    assert (analysis.findings, servers) == ((), [server])


def test_a_role_selector_tells_two_keys_apart():
    monitor = pod_monitor(selector={"matchLabels": TWO_KEYS}, selectorMechanism="RoleSelector")
    analysis = analysed(deployment(labels=TWO_KEYS), monitor)
    assert (analysis.findings, len(analysis.prediction.targets)) == ((), 1)


def test_defaults_that_are_spelled_out_are_left_out():
    relabeling = rule("replace", regex="(.*)", separator=";", targetLabel="a", replacement="$1")
    endpoint = {"port": "a", "honorLabels": False, "relabelings": [], "path": "/metrics"}
    spec = {
        "sampleLimit": 0,
        "targetLabels": [],
        "namespaceSelector": {"any": False, "matchNames": []},
        "selector": {"matchLabels": {}},
        "endpoints": [endpoint | {"metricRelabelings": [relabeling]}],
    }
    assert without_defaults(spec) == {
        "selector": {},
        "endpoints": [{"port": "a", "metricRelabelings": [{"targetLabel": "a"}]}],
    }


@rows(
    "spec",
    switched_off={"endpoints": [{"filterRunning": False, "honorTimestamps": False}]},
    empty_replacement={"relabelings": [{"replacement": "", "separator": ""}]},
    regex_that_prometheus_refuses={"relabelings": [{"action": "keepequal", "regex": "(.*)"}]},
    overrides_a_scrape_class={"attachMetadata": {"node": False}},
    users_own_keys={"selector": {"matchLabels": {"scheme": "http"}}, "params": {"port": ""}},
)
def test_empty_values_that_mean_something_stay(spec):
    assert without_defaults(spec) == spec
