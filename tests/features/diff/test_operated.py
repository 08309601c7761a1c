"""What `check` and `diff` say of monitors for the pods that an operator makes."""

import pytest

from scrapeplan.inventory.operated import table
from scrapeplan.inventory.operated.records import Made, Row
from tests.builders import deployment, inventory, manifest, prometheus, rows, service
from tests.checks.worlds import analysed, pod, policy
from tests.features.diff.comparing import compare

OPERATOR = "monitoring.coreos.com/v1"
GATEWAY_API = "gateway.networking.k8s.io/v1"
HOME = "envoy-gateway-system"
ORDERS = {"cnpg.io/cluster": "orders"}
KAFKA = {"strimzi.io/kind": "Kafka"}
MANAGER = {"app": "rook-ceph-mgr", "rook_cluster": "shop"}
ENVOY = {"app.kubernetes.io/name": "envoy", "app.kubernetes.io/component": "proxy"}
OWNER = "gateway.envoyproxy.io/owning-gateway"
JMX = {"metricsConfig": {"type": "jmxPrometheusExporter"}}


def postgres(name="orders", labels=None, annotations=None, **spec):
    spec = {"instances": 3} | spec
    return manifest(
        "postgresql.cnpg.io/v1", "Cluster", name, "shop", labels, annotations, spec=spec
    )


def strimzi(kind="Kafka", labels=None, **spec):
    return manifest("kafka.strimzi.io/v1", kind, "events", labels=labels, spec=spec)


def ceph(**spec):
    return manifest("ceph.rook.io/v1", "CephCluster", "storage", spec=spec)


def gateway(namespace=HOME, port=80, controller="gateway.envoyproxy.io", **proxy):
    settings = {"kind": "EnvoyProxy", "name": "edge", "namespace": namespace}
    of_class = {
        "controllerName": f"{controller}/gatewayclass-controller",
        "parametersRef": settings,
    }
    own = {"gatewayClassName": "edge", "listeners": [{"name": "http", "port": port}]}
    return [
        manifest(GATEWAY_API, "GatewayClass", "edge", None, spec=of_class),
        manifest(GATEWAY_API, "Gateway", "edge", namespace, spec=own),
        manifest("gateway.envoyproxy.io/v1alpha1", "EnvoyProxy", "edge", namespace, spec=proxy),
    ]


def envoy_deployment(**fields):
    return {"provider": {"kubernetes": {"envoyDeployment": fields}}}


def pods(labels, port="metrics", namespace="shop", expressions=(), spec=None, **endpoint):
    selector = {"matchLabels": labels, "matchExpressions": list(expressions)}
    own = {"selector": selector, "podMetricsEndpoints": [{"port": port} | endpoint]}
    return manifest(OPERATOR, "PodMonitor", "watch", namespace, spec=own | (spec or {}))


def services(labels, port, namespace="shop", key="port"):
    spec = {"selector": {"matchLabels": labels}, "endpoints": [{key: port}]}
    return manifest(OPERATOR, "ServiceMonitor", "watch", namespace, spec=spec)


def keep(label, regex):
    return [{"action": "keep", "sourceLabels": [f"__meta_kubernetes_pod_{label}"], "regex": regex}]


def outcome(objects, **options):
    """Returns the targets and the findings, and "not predicted" if a monitor has a gap."""
    analysis = analysed(*objects, current=True, **options)
    return [
        *(f"{target.object}:{target.port}" for target in analysis.prediction.targets),
        *(finding.check for finding in analysis.findings),
        *(["not predicted"] if analysis.prediction.unpredicted else []),
    ]


INSTANCES, BROKERS = "cluster/shop/orders:9187", "kafka/shop/events:9404"
MANAGERS, PROXIES = "cephcluster/shop/storage:9283", f"gateway/{HOME}/edge:19001"
INHERITED = {"inheritedMetadata": {"labels": {"team": "red"}}}
POOL = strimzi("KafkaNodePool", {"strimzi.io/cluster": "events", "tier": "hot"}, replicas=3)
PATCHED_SERVICE = {"provider": {"kubernetes": {"envoyService": {"patch": {"value": {}}}}}}
RELEASE, OWN_MONITOR = {"release": "main"}, {"monitoring": {"enablePodMonitor": True}}
WANTS_RELEASE = prometheus(podMonitorSelector={"matchLabels": RELEASE})
SWITCHED_ON = postgres(**OWN_MONITOR)


def released(monitor, **metadata):
    return monitor | {"metadata": monitor["metadata"] | {"labels": RELEASE} | metadata}


CONTROLLER = deployment("envoy-gateway", namespace="network")


@rows(
    "objects, expected",
    postgres=([postgres(), pods(ORDERS)], [INSTANCES]),
    its_own_monitor=([postgres(monitoring={"enablePodMonitor": True})], [INSTANCES]),
    its_own_monitor_is_not_selected=([SWITCHED_ON, WANTS_RELEASE], ["monitor/not-selected"]),
    another_does_its_work=([SWITCHED_ON, WANTS_RELEASE, released(pods(ORDERS))], [INSTANCES]),
    another_may_do_its_work=(
        [SWITCHED_ON, WANTS_RELEASE, released(pods(ORDERS | {"role": "primary"}))],
        ["not predicted"],
    ),
    a_written_monitor_is_not_excused=(
        [SWITCHED_ON, WANTS_RELEASE, released(pods(ORDERS), name="other"), pods(ORDERS)],
        [INSTANCES, "monitor/not-selected"],
    ),
    wrong_port=([postgres(), pods(ORDERS, "http-metrics")], ["monitor/no-port"]),
    wrong_name=([postgres(), pods({"cnpg.io/cluster": "order"})], ["monitor/no-pods"]),
    label_of_old_releases=([postgres(), pods({"postgresql": "orders"})], ["monitor/no-pods"]),
    beside_its_backups=(
        [
            postgres(),
            manifest("postgresql.cnpg.io/v1", "ScheduledBackup", "nightly"),
            pods(ORDERS | {"team": "red"}),
        ],
        ["monitor/no-pods"],
    ),
    services_lack_the_port=([postgres(), services(ORDERS, "metrics")], ["monitor/no-port"]),
    own_service=(
        [
            postgres(),
            service(selector=ORDERS, ports=[{"name": "m", "port": 9187}]),
            services({"app": "web"}, "m"),
        ],
        [INSTANCES],
    ),
    inherited_label=([postgres(**INHERITED), pods(ORDERS | {"team": "red"})], [INSTANCES]),
    copied_role=(
        [postgres(), pods(ORDERS, spec={"podTargetLabels": ["cnpg.io/instanceRole"]})],
        [INSTANCES],
    ),
    brokers=([strimzi(kafka=JMX), POOL, pods(KAFKA, "tcp-prometheus")], [BROKERS]),
    brokers_without_metrics=(
        [strimzi(kafka={}), POOL, pods(KAFKA, "tcp-prometheus")],
        ["monitor/no-port"],
    ),
    brokers_of_another=(
        [strimzi(kafka=JMX), POOL, pods({"strimzi.io/cluster": "event"}, "tcp-prometheus")],
        ["monitor/no-pods"],
    ),
    kafkas_services_lack_the_port=(
        [strimzi(kafka=JMX), POOL, services(KAFKA, "tcp-prometheus")],
        ["monitor/no-port"],
    ),
    kafkas_services_lead_to_it=(
        [strimzi(kafka=JMX), POOL, services(KAFKA, 9404, key="targetPort")],
        [BROKERS, BROKERS, "scrape/duplicate"],
    ),
    proxies_service_lacks_the_port=(
        [*gateway(), services(ENVOY, "metrics", HOME)],
        ["monitor/no-port"],
    ),
    proxies_service_leads_to_it=(
        [*gateway(), services(ENVOY, "metrics", HOME, "targetPort")],
        [PROXIES],
    ),
    patched_service_hides_no_wrong_port=(
        [*gateway(**PATCHED_SERVICE), pods(ENVOY, "stats", HOME)],
        ["monitor/no-port"],
    ),
    kafka_exporter=(
        [strimzi(kafka={}, kafkaExporter={}), pods(KAFKA, "tcp-prometheus")],
        ["deployment/shop/events-kafka-exporter:9404"],
    ),
    connect=(
        [
            strimzi("KafkaConnect", **JMX),
            pods({"strimzi.io/kind": "KafkaConnect"}, "tcp-prometheus"),
        ],
        ["kafkaconnect/shop/events:9404"],
    ),
    manager=([ceph(), services(MANAGER, "http-metrics")], [MANAGERS]),
    managers_pod_label=(
        [ceph(), services(MANAGER | {"mgr_role": "active"}, "http-metrics")],
        ["monitor/no-service"],
    ),
    rooks_own_monitors=(
        [ceph(monitoring={"enabled": True, "exporter": {"port": 9000}})],
        ["cephcluster/shop/storage:9000", MANAGERS],
    ),
    proxies=([*gateway(), pods(ENVOY, namespace=HOME)], [PROXIES]),
    proxies_beside_the_controller=(
        [*gateway("shop"), CONTROLLER, pods(ENVOY, namespace="network")],
        ["gateway/shop/edge:19001"],
    ),
    merged_gateways=(
        [*gateway(mergeGateways=True), pods({f"{OWNER}-name": "edge"}, namespace=HOME)],
        ["monitor/no-pods"],
    ),
    another_controllers_gateway=(
        [*gateway("shop", controller="istio.io")[:2], deployment(), pods({"app": "api"})],
        ["monitor/no-pods"],
    ),
)
def test_what_the_table_answers(objects, expected):
    assert outcome(objects) == expected


@rows(
    "objects",
    role=[postgres(), pods(ORDERS | {"cnpg.io/instanceRole": "primary"})],
    service_by_role=[
        postgres(),
        service(selector=ORDERS | {"role": "primary"}),
        services({"app": "web"}, "metrics"),
    ],
    relabeling_on_the_role=[postgres(), pods(ORDERS, relabelings=keep("label_role", "primary"))],
    pooler=[postgres(), pods({"cnpg.io/poolerName": "orders-rw"})],
    label_that_may_be_inherited=[postgres(labels={"team": "red"}), pods(ORDERS | {"team": "red"})],
    sidecar_of_a_plugin=[postgres(plugins=[{"name": "backup"}]), pods(ORDERS, "backup")],
    another_application=[postgres(), pods({"app": "shop"})],
    malformed_labels=[postgres(inheritedMetadata={"labels": {"a": []}}), pods(ORDERS)],
    label_of_a_pool=[strimzi(kafka=JMX), POOL, pods(KAFKA | {"tier": "hot"}, "tcp-prometheus")],
    entity_operator=[strimzi(kafka=JMX), pods(KAFKA, "healthcheck-to")],
    strimzi_itself=[strimzi(kafka=JMX), pods({"strimzi.io/kind": "cluster-operator"}, "http")],
    kafkas_listener=[strimzi(kafka=JMX), services(KAFKA, "tcp-clients")],
    patched_service=[*gateway(**PATCHED_SERVICE), services(ENVOY, "metrics", HOME)],
    csi_driver=[ceph(), services({"app": "csi-metrics"}, "csi-http-metrics")],
    standby_manager=[ceph(), pods(MANAGER | {"mgr_role": "standby"}, "http-metrics")],
    external_ceph=[ceph(external={"enable": True}), services(MANAGER, "http-external-metrics")],
    patched_proxies=[*gateway(**envoy_deployment(patch={"value": {}})), pods(ENVOY, "waf", HOME)],
    proxy_settings_elsewhere=[*gateway()[:2], pods(ENVOY, "waf", HOME)],
    controller_elsewhere=[*gateway("shop"), pods(ENVOY)],
    proxies_beside_the_gateway=[*gateway("shop"), CONTROLLER, pods(ENVOY)],
)
def test_what_it_does_not_model_is_not_predicted(objects):
    assert outcome(objects) == ["not predicted"]


def test_a_policy_is_never_certain_to_block_since_the_operator_may_add_its_own():
    objects = [strimzi(kafka=JMX), pods(KAFKA, "tcp-prometheus"), prometheus(), policy()]
    assert outcome(objects) == [BROKERS]


def test_envoys_service_has_the_name_that_its_documentation_shows():
    of_class, own, settings = gateway()
    own["metadata"] = {"name": "eg", "namespace": "default"}
    objects = [of_class, own, settings, services(ENVOY, "metrics", HOME, "targetPort")]
    (target,) = analysed(*objects, current=True).prediction.targets
    assert target.labels["job"] == "envoy-default-eg-e41e7b31"


def test_real_pods_win():
    running = [pod("orders-1", ORDERS), pods(ORDERS)]
    files = [postgres(monitoring={"enablePodMonitor": True})]
    found = compare([], files, cluster=running)
    assert (found.impacts, found.new_findings) == ((), ())


def test_only_the_fields_that_are_read_are_kept():
    patch = envoy_deployment(patch={"value": {"env": "hunter2"}}, container={"env": "hunter2"})
    annotated = postgres(annotations={"cnpg.io/podPatch": "hunter2"}, env=[{"value": "hunter2"}])
    assert "hunter2" not in repr(inventory(*gateway(**patch), annotated).custom)


@pytest.mark.parametrize("bad", [7, "text", [7], [{"regex": {}}], {"a": {"b": []}}], ids=str)
def test_a_malformed_field_costs_no_other_target(bad):
    of_postgres = {"enablePodMonitor": True, "podMonitorRelabelings": bad, "tls": bad}
    of_ceph = {"enabled": True, "interval": bad, "exporter": {"port": bad}}
    of_class, edge, _ = gateway()
    objects = [
        postgres(monitoring=of_postgres, inheritedMetadata={"labels": bad}),
        ceph(monitoring=of_ceph, labels={"all": bad}),
        strimzi(kafka=bad, kafkaExporter={"template": bad}),
        of_class | {"spec": of_class["spec"] | {"parametersRef": {"name": bad}}},
        edge | {"spec": {"gatewayClassName": bad}},
        deployment(),
        pods({"app": "web"}),
    ]
    assert "deployment/shop/web:9102" in outcome(objects)


def test_another_operator_is_a_row(monkeypatch):
    port = {"name": "stats", "containerPort": "{spec.stats.port:7777}", "when": "spec.stats"}
    spec = {"containers": [{"name": "cache", "ports": [port]}]}
    made = Made("Pod", "{metadata.name}", {"cache.example.com/name": "{metadata.name}"}, spec)
    row = Row("cache.example.com/Cache", "example/cache v1", (made,), r"cache\.example\.com/.*")
    monkeypatch.setattr(table, "ROWS", (*table.ROWS, row))

    def cache(**spec):
        resource = manifest("cache.example.com/v1", "Cache", "hot", spec=spec)
        return [resource, pods({"cache.example.com/name": "hot"}, "stats")]

    assert outcome(cache(stats={})) == ["cache/shop/hot:7777"]
    assert outcome(cache(stats={"port": 7000})) == ["cache/shop/hot:7000"]
    assert verdict(cache(stats={}), cache()) == ("blocked", ["lost cache/shop/hot"])


def verdict(before, after):
    found = compare(before, after)
    return found.verdict, [f"{impact.effect} {impact.object}" for impact in found.impacts]


def watched(**spec):
    return [postgres(**spec), pods(ORDERS)]


def proxied(*arguments, **proxy):
    return [*gateway(*arguments, **proxy), pods(ENVOY, namespace=HOME)]


def kafka(**spec):
    return [strimzi(**spec), pods(KAFKA, "tcp-prometheus")]


def with_settings(rules, other="a"):
    """A Kafka whose exporter's rules are in one ConfigMap, and whose logging is in another."""

    def source(name):
        return {"valueFrom": {"configMapKeyRef": {"name": name, "key": "a"}}}

    section = {"metricsConfig": JMX["metricsConfig"] | source("jmx"), "logging": source("logs")}
    texts = {"jmx": rules, "logs": other}
    maps = [manifest("v1", "ConfigMap", name, data={"a": text}) for name, text in texts.items()]
    return [*kafka(kafka=section), *maps[not rules :]]


def sized(pool, replicas):
    return pool | {"spec": {"replicas": replicas}}


def in_staging(resource):
    return resource | {"metadata": resource["metadata"] | {"namespace": "staging"}}


DISABLED = {"telemetry": {"metrics": {"prometheus": {"disable": True}}}}
QUIET, UNKNOWN = ("no changes", []), ("incomplete", [])
PRIMARY = {"key": "cnpg.io/instanceRole", "operator": "NotIn", "values": ["primary"]}
BY_ROLE = policy(podSelector={"matchLabels": {"cnpg.io/instanceRole": "primary"}})


@rows(
    "before, after, expected",
    disk=(watched(storage={"size": "1Gi"}), watched(storage={"size": "2Gi"}), QUIET),
    image=(watched(imageName="postgres:16"), watched(imageName="postgres:17"), QUIET),
    instances=(watched(), watched(instances=5), QUIET),
    inherited_label=(watched(), watched(**INHERITED), QUIET),
    listener=(proxied(), proxied(port=8080), QUIET),
    broker_listener=(kafka(kafka=JMX), kafka(kafka=JMX | {"listeners": [{"port": 9092}]}), QUIET),
    metrics_over_tls=(watched(), watched(monitoring={"tls": {"enabled": True}}), UNKNOWN),
    hibernated=(watched(), watched(annotations={"cnpg.io/hibernation": "on"}), UNKNOWN),
    no_instances=(watched(), watched(instances=0), UNKNOWN),
    bootstrap=(proxied(), proxied(bootstrap={"value": "admin: {}"}), UNKNOWN),
    patch=(proxied(), proxied(**envoy_deployment(patch={"value": {"a": 1}})), UNKNOWN),
    settings_deleted=(proxied(), [*gateway()[:2], pods(ENVOY, namespace=HOME)], UNKNOWN),
    exporters_rules=(kafka(kafka=JMX), kafka(kafka={"metricsConfig": {"type": "other"}}), UNKNOWN),
    rules_in_a_config_map=(with_settings("a"), with_settings("b"), UNKNOWN),
    their_config_map_deleted=(with_settings("a"), with_settings(None), UNKNOWN),
    another_config_map=(with_settings("a"), with_settings("a", "b"), QUIET),
    only_the_primary=(watched(), [postgres(), pods(ORDERS | {"role": "primary"})], UNKNOWN),
    not_the_primary=(watched(), [postgres(), pods(ORDERS, expressions=[PRIMARY])], UNKNOWN),
    policy_by_role=([*watched(), prometheus()], [*watched(), prometheus(), BY_ROLE], UNKNOWN),
    pool_deleted=([*kafka(kafka=JMX), POOL], kafka(kafka=JMX), UNKNOWN),
    pool_emptied=([*kafka(kafka=JMX), POOL], [*kafka(kafka=JMX), sized(POOL, 0)], UNKNOWN),
    pool_grows=([*kafka(kafka=JMX), POOL], [*kafka(kafka=JMX), sized(POOL, 5)], QUIET),
    topic_deleted=([*kafka(kafka=JMX), strimzi("KafkaTopic")], kafka(kafka=JMX), QUIET),
    bridges_metrics=(
        [*kafka(kafka=JMX), strimzi("KafkaBridge", **JMX)],
        [*kafka(kafka=JMX), strimzi("KafkaBridge")],
        UNKNOWN,
    ),
    servers_label_left_to_the_operator=(
        [postgres(inheritedMetadata={"labels": RELEASE}, **OWN_MONITOR), WANTS_RELEASE],
        [postgres(labels=RELEASE, **OWN_MONITOR), WANTS_RELEASE],
        UNKNOWN,
    ),
    monitor_left_to_the_operator=(
        [postgres(labels=RELEASE), released(pods(ORDERS)), WANTS_RELEASE],
        [postgres(labels=RELEASE, **OWN_MONITOR), WANTS_RELEASE],
        ("incomplete", ["changed cluster/shop/orders"]),
    ),
    path=(
        watched(),
        [postgres(), pods(ORDERS, path="/stats")],
        ("targets lost", ["lost cluster/shop/orders", "gained cluster/shop/orders"]),
    ),
    namesake_is_switched_on_instead=(
        [SWITCHED_ON, in_staging(postgres())],
        [postgres(), in_staging(SWITCHED_ON)],
        ("targets lost", ["lost cluster/shop/orders", "gained cluster/staging/orders"]),
    ),
    renamed=(watched(), watched(name="orders-v2"), ("blocked", ["lost cluster/shop/orders"])),
    own_monitor_turned_off=(
        [postgres(monitoring={"enablePodMonitor": True})],
        [postgres(monitoring={"enablePodMonitor": False})],
        ("targets lost", ["lost cluster/shop/orders"]),
    ),
    brokers_lost_and_exporter_kept=(
        kafka(kafka=JMX, kafkaExporter={}),
        kafka(kafka={}, kafkaExporter={}),
        ("targets lost", ["lost kafka/shop/events"]),
    ),
    disabled_from_another_namespace=(
        proxied("shop"),
        proxied("shop", **DISABLED),
        ("blocked", ["lost gateway/shop/edge"]),
    ),
    exporters_port=(
        [ceph(monitoring={"enabled": True})],
        [ceph(monitoring={"enabled": True, "exporter": {"port": 9000}})],
        ("changes", ["changed cephcluster/shop/storage"]),
    ),
)
def test_an_edit(before, after, expected):
    assert verdict(before, after) == expected


@pytest.mark.parametrize(
    ("after", "cause", "is_unscraped"),
    [
        (
            [postgres(monitoring={"enablePodMonitor": False})],
            "spec.monitoring.enablePodMonitor of cluster/shop/orders changed from true to false",
            True,
        ),
        ([postgres("orders-v2")], "cluster/shop/orders was deleted", True),
        ([deployment()], "cluster/shop/orders was deleted", False),
    ],
    ids=["switched_off", "renamed", "retired"],
)
def test_the_cause_is_in_the_custom_resource(after, cause, is_unscraped):
    (impact,) = compare([postgres(monitoring={"enablePodMonitor": True})], after).impacts
    assert ([each.text for each in impact.causes], impact.is_unscraped) == ([cause], is_unscraped)


def test_the_fix_starts_with_the_edit_since_only_the_operator_writes_the_pods():
    (impact,) = compare(proxied(HOME), proxied(HOME, **DISABLED)).impacts
    assert impact.fix.startswith("Undo this edit. Or else: ")
