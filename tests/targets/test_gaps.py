from scrapeplan.targets.engine import predict
from tests.builders import (
    deployment,
    inventory,
    manifest,
    namespace,
    probe,
    prometheus,
    rows,
    service,
    service_monitor,
)
from tests.conformance.objects import ALPHA, META, container, rule, workload
from tests.targets.running import cluster, endpoints_of, monitor, outcome, pod_of

DATABASE = manifest("postgresql.cnpg.io/v1", "Cluster", "db")
CERTIFICATE = manifest("cert-manager.io/v1", "Certificate", "web")
BY_TEAM = prometheus(serviceMonitorNamespaceSelector={"matchLabels": {"team": "red"}})
ZONE = rule("keep", f"{META}node_label_zone", regex="a")
ORDINAL = "apps.kubernetes.io/pod-index"
API_SERVER = {"component": "apiserver", "provider": "kubernetes"}
WEB = deployment(), service()


def looking_in(**namespaces):
    return service_monitor(namespaceSelector=namespaces)


@rows(
    "objects, gap",
    probe=([probe(ingress={})], "the input does not hold the Ingresses of the namespace shop"),
    dns=(
        [manifest(ALPHA, "ScrapeConfig", "web", spec={"dnsSDConfigs": [{"names": ["a"]}]})],
        "only Prometheus knows what dnsSDConfigs discovers",
    ),
    namespace_of_which_nothing_is_held=(
        [service("other"), looking_in(matchNames=["bank"])],
        "the input does not hold the Services of the namespace bank",
    ),
    kube_system=(
        [service("other", namespace="kube-system"), looking_in(matchNames=["kube-system"])],
        "the input does not hold the Services of the namespace kube-system",
    ),
    api_server=(
        [
            service("other", namespace="default"),
            service_monitor(namespace="default", selector={"matchLabels": API_SERVER}),
        ],
        "the input does not hold service/default/kubernetes",
    ),
    namespace_selector_forgotten=(
        [*WEB, service_monitor(namespace="monitoring")],
        "the input does not hold the Services of the namespace monitoring; "
        "service/shop/web would match, but the monitor does not look in shop",
    ),
    any_namespace=(
        [service("other"), looking_in(any=True)],
        "the input does not hold the Services of every namespace",
    ),
    service_of_a_custom_resource=(
        [deployment(), DATABASE, service_monitor()],
        "cluster/shop/db may create the Services that it selects",
    ),
    pods_of_a_custom_resource=(
        [service(), DATABASE, service_monitor()],
        "cluster/shop/db may create the pods of the Service shop/web",
    ),
    label_that_the_operator_may_add=(
        [
            prometheus(namespace="shop"),
            service(selector={"prometheus": "main", "team": "core"}),
            service_monitor(),
        ],
        "prometheus/shop/main may create the pods of the Service shop/web",
    ),
    workloads_kept_elsewhere=(
        [service(), service_monitor()],
        "the input holds no workload of the namespace shop",
    ),
    only_unlike_workloads=(
        [deployment("other", labels={"name": "other"}), service(), service_monitor()],
        "no workload in the input resembles what the Service shop/web selects",
    ),
    one_workload_in_kube_system=(
        [
            deployment("other", namespace="kube-system"),
            service(namespace="kube-system"),
            looking_in(matchNames=["kube-system"]),
        ],
        "no workload in the input resembles what the Service kube-system/web selects",
    ),
    another_service_of_a_custom_resource=(
        [
            deployment(),
            DATABASE,
            service("dashboard", labels={"app": "db"}, selector={"app": "web"}),
            service_monitor("db", endpoints=[{"port": "exporter"}]),
        ],
        "cluster/shop/db may create more Services that it selects",
    ),
    no_selector=(
        [service(selector=None), service_monitor()],
        "the Service shop/web has no selector, and no Endpoints for it is in the input",
    ),
    service_for_one_replica=(
        [
            workload("StatefulSet", "web", "shop", {"app": "web"}, [container("app")]),
            service(selector={"app": "web", ORDINAL: "2"}),
            service_monitor(),
        ],
        f"the Service shop/web selects by {ORDINAL}, which manifests do not have",
    ),
    rule_for_one_node=(
        [*WEB, monitor(rule("keep", f"{META}pod_node_name", regex="edge-.*"))],
        f"its `keep` rule on {META}pod_node_name picks pods by their names, "
        "addresses or nodes, which manifests do not have",
    ),
    injected_proxy=(
        [*WEB, monitor(rule("keep", f"{META}pod_container_name", regex="istio-proxy"))],
        "it looks for the proxy that Istio injects, which manifests do not have",
    ),
    labels_of_nodes=(
        [pod_of(deployment()), service(), monitor(ZONE, attachMetadata={"node": True})],
        "its relabelings read the labels of Nodes, which are not in the input",
    ),
    labels_of_the_namespace=(
        [*WEB, BY_TEAM, service_monitor()],
        "prometheus/monitoring/main selects namespaces by label, and shop is not in the input",
    ),
    servers_timeout_above_its_interval=(
        [*WEB, prometheus(scrapeTimeout="1m"), service_monitor()],
        "prometheus/monitoring/main gets no configuration: "
        "its scrapeTimeout is above its scrapeInterval",
    ),
    broken_scrape_class=(
        [*WEB, prometheus(scrapeClasses=[{"name": "a", "relabelings": [{}]}]), service_monitor()],
        "prometheus/monitoring/main gets no configuration: "
        "in class a, the action replace needs a targetLabel",
    ),
)
def test_what_the_input_cannot_tell_is_named(objects, gap):
    result = outcome(*objects)

    assert (result.status, result.gaps) == ("not-predicted", (gap,))


@rows(
    "objects, status",
    no_service=([deployment(), service_monitor()], "predicted"),
    wrong_pod_labels=([deployment("other"), service(), service_monitor()], "predicted"),
    workload_of_that_name=(
        [deployment(labels={"name": "x"}), service(), service_monitor()],
        "predicted",
    ),
    custom_resource_without_pods=([deployment(), CERTIFICATE, service_monitor()], "predicted"),
    unrelated_prometheus=(
        [deployment(), prometheus(namespace="shop"), service_monitor()],
        "predicted",
    ),
    external_name=([service(type="ExternalName"), service_monitor()], "predicted"),
    namespace_without_the_label=([*WEB, BY_TEAM, namespace(), service_monitor()], "not-selected"),
)
def test_a_plain_fault_is_no_gap(objects, status):
    result = outcome(*objects)

    assert (result.status, result.targets, result.gaps) == (status, [], ())


def test_targets_stand_beside_a_namespace_that_was_not_read():
    objects = pod_of(deployment()), service(), looking_in(matchNames=["shop", "bank"])

    prediction = predict(cluster(*objects, scope=frozenset({"shop"})))

    assert [each.status for each in prediction.outcomes] == ["predicted"]
    assert prediction.unpredicted == (
        (("ServiceMonitor", "shop", "web"), "the namespace bank was not read"),
    )


def test_endpoints_without_their_pods_give_incomplete_targets():
    result = outcome(service(), endpoints_of("web", pod_of(deployment())), service_monitor())

    assert [each.url for each in result.targets] == ["http://10.0.0.1:9102/metrics"]
    assert result.gaps == ("the pods behind the Service shop/web are not in the input",)


def test_jobs_in_a_secret_are_named():
    server = prometheus(additionalScrapeConfigs={"name": "jobs", "key": "jobs"})

    assert predict(inventory(server)).unpredicted == (
        (("Prometheus", "monitoring", "main"), "its additionalScrapeConfigs are kept in a Secret"),
    )
