"""What `diff` leaves unknown once it has taken away all that it can account for."""

import copy

from scrapeplan.reports import changes
from tests.builders import deployment, manifest, rows, service, service_monitor
from tests.features.diff.comparing import compare, rules
from tests.features.diff.test_verdict import HEALTHY, RBAC, edited, policy, report, spec

OPERATOR = "monitoring.coreos.com/v1"
POD = "spec.template.spec"
ARGS, ENV = f"{POD}.containers[0].args", f"{POD}.containers[0].env"
MONITOR, SERVER, WEB = (
    "servicemonitor/shop/web",
    "prometheus/monitoring/main",
    "deployment/shop/web",
)
ALERTING = {"alertmanagers": [{"namespace": "monitoring", "name": "pager", "port": "metrics"}]}


def container(name="web", pod=None, **fields):
    body = copy.deepcopy(HEALTHY["web"]) if name == "web" else deployment(name)
    body["spec"]["template"]["spec"] |= pod or {}
    body["spec"]["template"]["spec"]["containers"][0] |= fields
    return {name: body}


def variables(**values):
    return container(env=[{"name": name, "value": value} for name, value in values.items()])


def mounting(text, config="web", name="web", **fields):
    volumes = {"volumes": [{"name": "config", "configMap": {"name": config}}]}
    mounts = [{"name": "config", "mountPath": "/etc/app"}]
    holder = manifest("v1", "ConfigMap", config, data={"app.conf": text})
    return container(name, volumes, volumeMounts=mounts, **fields) | {"config": holder}


def alloy(text):
    return mounting(text, "alloy", "alloy", image="example.com/alloy:v1.10.0")


def endpoint(**fields):
    return spec("monitor", endpoints=[HEALTHY["monitor"]["spec"]["endpoints"][0] | fields])


def custom(type_name, name="a", namespace="shop", labels=None, **fields):
    api_version, _, kind = type_name.rpartition("/")
    return {kind: manifest(api_version, kind, name, namespace, labels=labels, spec=fields)}


def external_secret(**fields):
    store = {"secretStoreRef": {"kind": "ClusterSecretStore", "name": "vault"}}
    maker = custom(
        "external-secrets.io/v1/ExternalSecret", target={"name": "token"}, **store | fields
    )
    return maker | {"secret": None}


def store(url):
    return custom("external-secrets.io/v1/ClusterSecretStore", "vault", None, provider={"url": url})


def definition(name, served=True, schema="a"):
    versions = [{"name": "v1", "served": served, "schema": {"description": schema}}]
    return custom("apiextensions.k8s.io/v1/CustomResourceDefinition", name, None, versions=versions)


def database(**fields):
    selector = {"matchLabels": {"db.example.com/cluster": "orders"}}
    monitor = custom(
        f"{OPERATOR}/PodMonitor", selector=selector, podMetricsEndpoints=[{"port": "m"}]
    )
    return monitor | custom("db.example.com/v1/Cluster", "orders", **{"instances": 2} | fields)


def alertmanager(route="a", **fields):
    config = manifest(
        "v1", "Secret", "alertmanager-pager", "monitoring", stringData={"alertmanager.yaml": route}
    )
    server = custom(f"{OPERATOR}/Alertmanager", "pager", "monitoring", **fields)
    front = {"front": service("pager", namespace="monitoring")}
    return server | front | {"routes": config} | spec("server", alerting=ALERTING)


def operator_rights(*verbs):
    rule = {"apiGroups": ["monitoring.coreos.com"], "resources": ["*"], "verbs": list(verbs)}
    subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": "shop"}]
    role = {"kind": "ClusterRole", "name": "operator"}
    return container("operator", image="example.com/prometheus-operator:v0.80.0") | {
        "operator_role": manifest(RBAC, "ClusterRole", "operator", None, rules=[rule]),
        "operator_binding": manifest(
            RBAC, "ClusterRoleBinding", "operator", None, roleRef=role, subjects=subjects
        ),
    }


def alert(expr='rate(a{job="web"}[5m])', **fields):
    body = rules(Web=expr)
    body["spec"]["groups"][0]["rules"][0] |= fields
    return {"rules": body}


def labelled(**labels):
    return edited("monitor", "metadata", "labels", to=labels) | {"server": None}


def annotated(annotations):
    return edited("web", "spec", "template", "metadata", "annotations", to=annotations)


def admitting(*ports, source="monitoring", namespace="shop"):
    """Returns a policy for pods that an operator makes, along with their monitor."""
    peer = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": source}}}
    rule = {"from": [peer], "ports": [{"port": port} for port in ports]}
    selector = {"matchLabels": {"cnpg.io/cluster": namespace}}
    return policy(namespace, podSelector=selector, ingress=[rule])


def vm_rule(**fields):
    groups = [{"name": "a", "rules": [{"alert": "A", "expr": "up"} | fields]}]
    return custom("operator.victoriametrics.com/v1beta1/VMRule", groups=groups)


CA_FILE = endpoint(scheme="https", tlsConfig={"caFile": "/ca/ca.crt"})
CA_VOLUME = {"volumeMounts": [{"name": "ca", "mountPath": "/ca"}]}
CRD = "servicemonitors.monitoring.coreos.com"
WATCHING = 'prometheus.operator.servicemonitors "all" {\n  namespaces = ["logging", "shop"]\n}'
LOGS_ONLY = 'discovery.kubernetes "pods" {\n  role = "pod"\n}'
WEEKLY = alert('a{job="web"} < a{job="web"} offset 1w')
ALL_RULES = {"ruleSelector": {}, "ruleNamespaceSelector": {}}
KNATIVE = "serving.knative.dev/v1/Service"


def ca_from(secret):
    return spec("server", volumes=[{"name": "ca", "secret": {"secretName": secret}}], **CA_VOLUME)


def knative(image="a:1", **labels):
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"image": image}]}}
    return custom(KNATIVE, template=template)


def unknown(found):
    """Returns what each record names: a field and its object, or an object."""
    texts = (record.reason for record in found.unknown)
    return [text.partition(", and ")[0].removesuffix(" changed") for text in texts]


@rows(
    "base, change, expected",
    field_of_a_later_release=({}, spec("server", novelty=1), f"spec.novelty of {SERVER}"),
    proxy=({}, endpoint(proxyUrl="http://a"), f"spec.endpoints[0].proxyUrl of {MONITOR}"),
    parameter=(
        endpoint(params={"format": ["a"]}),
        endpoint(),
        f"spec.endpoints[0].params.format[0] of {MONITOR}",
    ),
    limit_lowered=(
        spec("monitor", sampleLimit=99),
        spec("monitor", sampleLimit=9),
        f"spec.sampleLimit of {MONITOR}",
    ),
    limit_enforced=(
        {},
        spec("server", enforcedSampleLimit=9),
        f"spec.enforcedSampleLimit of {SERVER}",
    ),
    timeout_very_short=(
        {},
        endpoint(scrapeTimeout="1s"),
        f"spec.endpoints[0].scrapeTimeout of {MONITOR}",
    ),
    renamed_and_edited=(
        {},
        {
            "monitor": endpoint(enableHttp2=False)["monitor"]
            | {"metadata": {"name": "b", "namespace": "shop"}}
        },
        "spec.endpoints[0].enableHttp2 of servicemonitor/shop/b",
    ),
    label_for_an_unseen_server=(
        labelled(release="a"),
        labelled(),
        f"metadata.labels.release of {MONITOR}",
    ),
    flag=(
        container(args=["--metrics-secure", "false"]),
        container(args=["--metrics-secure", "true"]),
        f"{ARGS}[1] of {WEB}",
    ),
    flag_with_the_port=(
        container(args=["--listen=:9102"]),
        container(args=["--listen=:80"]),
        f"{ARGS}[0] of {WEB}",
    ),
    exporter_gets_a_login=({}, container(args=["--web.config.file=/a"]), f"{ARGS}[0] of {WEB}"),
    collector_turned_off=({}, container(args=["--no-collector.cpu"]), f"{ARGS}[0] of {WEB}"),
    exporter_moves_below_a_path=(
        container(args=["--web.external-url=https://a.example"]),
        container(args=["--web.external-url=https://a.example/push"]),
        f"{ARGS}[0] of {WEB}",
    ),
    other_flag_binds_loopback=(
        container(args=["--port=9102"]),
        container(args=["--port=9102", "--host=127.0.0.1"]),
        f"the port that {MONITOR} scrapes may now answer only inside the pod",
    ),
    retention_under_an_offset=(
        WEEKLY | spec("server", retention="15d", **ALL_RULES),
        spec("server", retention="2d", **ALL_RULES),
        f"spec.retention of {SERVER}",
    ),
    retention_back_to_one_day=(
        WEEKLY | spec("server", retention="15d", **ALL_RULES),
        spec("server", **ALL_RULES),
        f"spec.retention of {SERVER}",
    ),
    variable=(variables(A="1"), variables(A="1", METRICS="off"), f"{ENV}[1] of {WEB}"),
    mounted=(
        mounting("metrics:\n  on: 1"),
        mounting("metrics:\n  on: 0"),
        "data.app.conf of configmap/shop/web",
    ),
    mounted_under_a_new_hash=(
        mounting("metrics: 1", "web-a"),
        mounting("metrics: 0", "web-b"),
        "data.app.conf of configmap/shop/web-b",
    ),
    mounted_and_deleted=(mounting("a: 1"), {"config": None}, "configmap/shop/web was deleted"),
    mesh_annotation=(
        {},
        annotated({"linkerd.io/inject": "enabled"}),
        f"spec.template.metadata.annotations.linkerd.io/inject of {WEB}",
    ),
    scraper_narrowed=(
        alloy(WATCHING),
        alloy(WATCHING.replace(', "shop"', "")),
        "data.app.conf of configmap/shop/alloy",
    ),
    token_replaced=(
        {},
        edited("secret", "stringData", "token", to="b"),
        "data.token of secret/shop/token",
    ),
    maker_deleted=(
        external_secret(),
        {"ExternalSecret": None},
        "externalsecret/shop/a was deleted",
    ),
    makers_store=(
        external_secret() | store("a"),
        store("b"),
        "spec.provider.url of clustersecretstore/shop/vault",
    ),
    ca_volume=(
        CA_FILE | ca_from("a"),
        ca_from("b"),
        f"spec.volumes[0].secret.secretName of {SERVER}",
    ),
    crd_deleted=(
        definition(CRD),
        {"CustomResourceDefinition": None},
        f"customresourcedefinition/{CRD} was deleted",
    ),
    crd_not_served=(
        definition(CRD),
        definition(CRD, False),
        f"spec.versions.v1 of customresourcedefinition/{CRD}",
    ),
    operators_rights=(
        operator_rights("list", "watch"),
        operator_rights("list"),
        "rules[0].verbs[1] of clusterrole/operator",
    ),
    mesh_policy=(
        {},
        custom("policy.linkerd.io/v1beta3/Server", port="metrics"),
        "server/shop/a was added",
    ),
    pod_maker_deleted=(
        database() | custom("a.io/v1/Topic"),
        {"Cluster": None},
        "cluster/shop/orders was deleted",
    ),
    pod_maker_stopped=(database(), database(instances=0), "spec.instances of cluster/shop/orders"),
    pod_makers_label=(
        knative(app="a"),
        knative(app="b"),
        "spec.template.metadata.labels.app of service/shop/a",
    ),
    own_monitor_turned_off=(
        custom("a.io/v1/Db", podMonitor=True),
        custom("a.io/v1/Db", podMonitor=False),
        "spec.podMonitor of db/shop/a",
    ),
    own_metrics_put_behind_tls=(
        custom("a.io/v1/Db", monitoring={"tls": {"enabled": False}}),
        custom("a.io/v1/Db", monitoring={"tls": {"enabled": True}}),
        "spec.monitoring.tls.enabled of db/shop/a",
    ),
    scraper_shut_out_of_unseen_pods=(
        admitting(9187),
        admitting(9188),
        "spec.ingress[0].ports[0].port of networkpolicy/shop/p",
    ),
    unmodelled_rule=(vm_rule(), vm_rule(expr=""), "spec.groups[0].rules[0].expr of vmrule/shop/a"),
    alerting_removed=(
        alertmanager(),
        spec("server"),
        f"spec.alerting.alertmanagers[0] of {SERVER}",
    ),
    routes=(
        alertmanager(),
        alertmanager("b"),
        "data.alertmanager.yaml of secret/monitoring/alertmanager-pager",
    ),
    alertmanager_stopped=(
        alertmanager(),
        alertmanager(replicas=0),
        "spec.replicas of alertmanager/monitoring/pager",
    ),
    alertmanagers_service=(alertmanager(), {"front": None}, "service/monitoring/pager was deleted"),
    alertmanager_fenced=(
        alertmanager(),
        policy("monitoring", podSelector={"matchLabels": {"alertmanager": "pager"}}),
        "networkpolicy/monitoring/p was added",
    ),
    routed_label=(
        alertmanager() | alert(labels={"severity": "a"}),
        alert(labels={"severity": "b"}),
        "spec.groups[0].rules[0].labels.severity of prometheusrule/shop/alerts",
    ),
)
def test_what_is_left_is_unknown(base, change, expected):
    found = report(change, base)
    assert (found.verdict, unknown(found)) == ("incomplete", [expected])


@rows(
    "base, change",
    limit_raised=(spec("monitor", sampleLimit=9), spec("monitor", sampleLimit=99)),
    limit_removed=(spec("monitor", bodySizeLimit="1MB"), spec("monitor")),
    retention_over_the_offset=(
        WEEKLY | spec("server", retention="15d", **ALL_RULES),
        spec("server", retention="8d", **ALL_RULES),
    ),
    retention_under_a_comment=(
        alert('a{job="web",b=~"[45d]"} # was offset 4w')
        | spec("server", retention="15d", **ALL_RULES),
        spec("server", retention="8d", **ALL_RULES),
    ),
    flag_with_an_exporters_name=({}, container(args=["--resources=/srv", "-c=web.config.json"])),
    exporter_gets_another_host=(
        container(args=["--web.external-url=https://a.example"]),
        container(args=["--web.external-url=https://b.example/"]),
    ),
    interval_fits_the_range=(alert(), endpoint(interval="2m")),
    default_spelled_out=({}, endpoint(followRedirects=True, scheme="http")),
    threshold_and_text=(alert(), alert('rate(a{job="web"}[5m]) > 2', annotations={"a": "b"})),
    chart_version_without_a_server=(
        labelled(**{"helm.sh/chart": "a-1"}),
        labelled(**{"helm.sh/chart": "a-2"}),
    ),
    checksum=(annotated({"checksum/metrics": "a"}), annotated({"checksum/metrics": "b"})),
    heap_beside_an_agent=(
        variables(OPTS="-Xmx1g -javaagent:prometheus.jar"),
        variables(OPTS="-Xmx2g -javaagent:prometheus.jar"),
    ),
    flag_moves_with_its_port=(
        container(args=["--metrics=:9102"]),
        container(args=["--metrics=:9200"], ports=[{"name": "metrics", "containerPort": 9200}]),
    ),
    other_line_under_a_new_hash=(
        mounting("metrics: 1\na: 1", "web-a"),
        mounting("metrics: 1\na: 2", "web-b"),
    ),
    unscraped_programs_flag=(
        container("idle", args=["--metrics=1"]),
        container("idle", args=["--metrics=0"]),
    ),
    agent_for_logs=(alloy(LOGS_ONLY), alloy(LOGS_ONLY.replace('"pod"', '"node"'))),
    unused_key=({}, edited("secret", "stringData", "other", to="b")),
    makers_refresh=(external_secret(), external_secret(refreshInterval="1h")),
    store_that_nothing_needs=(store("a"), store("b")),
    volume_that_no_job_reads=(ca_from("a"), ca_from("b")),
    crd_schema=(definition(CRD), definition(CRD, schema="b")),
    other_crd_deleted=(definition("topics.example.com"), {"CustomResourceDefinition": None}),
    operators_rights_widened=(operator_rights("list"), operator_rights("*")),
    mesh_policy_elsewhere=({}, custom("policy.linkerd.io/v1beta3/Server", "a", "blog", port="a")),
    pod_makers_disk=(database(storage={"size": "1Gi"}), database(storage={"size": "2Gi"})),
    pod_makers_image=(knative(), knative("a:2")),
    bystander_deleted=(database() | custom("a.io/v1/Topic"), {"Topic": None}),
    alertmanager_upgraded=(alertmanager(version="v1"), alertmanager(version="v2", replicas=3)),
    scraper_admitted_to_another_port=(admitting(9187), admitting(9187, 9188)),
    client_shut_out=(admitting(5432, source="blog"), admitting(5433, source="blog")),
    policy_moved=(admitting(9187), admitting(9187, namespace="blog")),
    last_policy_deleted=(admitting(9187), {"policy": None}),
    empty_field_spelled_out=(vm_rule(), vm_rule(record="")),
    first_alertmanager=({}, alertmanager()),
)
def test_ordinary_work_is_accounted_for(base, change):
    found = report(change, base)
    assert (found.unknown, found.new_findings, found.targets("lost")) == ((), (), [])


def test_settings_that_were_not_judged_are_named_and_green():
    found = report(variables(LOG="debug"), variables(LOG="info"))
    assert (found.verdict, [*map(str, found.unjudged_programs)]) == ("no changes", [WEB])
    assert report(container(image="a:2")).unjudged_programs == ()


def test_a_record_has_a_line_and_a_path_and_no_value():
    found = report(variables(METRICS_TOKEN="s3cret-b"), variables(METRICS_TOKEN="s3cret-a"))
    (record,) = found.unknown
    assert record.path == ("spec", "template", "spec", "containers", 0, "env", 0)
    assert (record.location.file, record.location.line > 1) == ("app.yaml", True)
    assert "s3cret" not in changes.as_text(found) + repr(found)


def elsewhere(expr):
    return {"rules": rules(Web=expr) | {"metadata": {"name": "alerts", "namespace": "oncall"}}}


@rows(
    "base, change, shown_in",
    workload=({}, variables(METRICS="off"), ["shop"]),
    workload_that_another_team_alerts_on=(
        elsewhere('up{job="web"}'),
        variables(METRICS="off"),
        ["oncall", "shop"],
    ),
    operator=(operator_rights("*"), {"operator": None}, ["blog", "oncall", "shop"]),
)
def test_a_namespace_keeps_what_bears_on_it(base, change, shown_in):
    found = report(change, base)
    assert [name for name in ("blog", "oncall", "shop") if found.only(name).unknown] == shown_in


TYPO = {"new": service_monitor("new", selector={"matchLabels": {"app": "wbe"}})}


@rows(
    "base, change, settings, findings, unknowns",
    alert_moved_off_its_job=(
        alert(),
        alert('a{job="basket"}'),
        {},
        [("rule/no-target", "warning")],
        0,
    ),
    to_an_external_job=(alert(), alert('a{job="basket"}'), {"externalJobs": ["basket"]}, [], 0),
    with_no_server_in_the_input=(alert() | {"server": None}, alert('a{job="basket"}'), {}, [], 1),
    to_another_job_with_targets=(alert(), alert('a{job="db"}'), {}, [], 0),
    typo_beside_an_unrelated_resource=(
        custom("a.io/v1/Topic"),
        TYPO,
        {},
        [("monitor/no-service", "warning")],
        0,
    ),
    selector_names_the_resource=(custom("a.io/v1/Db", "wbe"), TYPO, {}, [], 0),
)
def test_harm_that_the_files_prove_is_a_finding(base, change, settings, findings, unknowns):
    found = report(change, base, **settings)
    assert [(finding.check, finding.severity) for finding in found.new_findings] == findings
    assert len(found.unknown) == unknowns


RENAMED = service_monitor("renamed", selector={"matchLabels": {"app": "elsewhere"}})


@rows(
    "added, cluster, verdict",
    in_files=([], None, "incomplete"),
    with_a_cluster=([], [], "changes"),
    only_renamed=([RENAMED], None, "changes"),
)
def test_deleting_a_monitor_that_matches_nothing(added, cluster, verdict):
    app = [deployment(), service(), service_monitor()]
    before = [*app, service_monitor("elsewhere")]
    assert compare(before, [*app, *added], cluster).verdict == verdict
