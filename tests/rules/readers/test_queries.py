"""The selectors that each kind of reader sends, and to which server."""

from scrapeplan.rules import readers
from scrapeplan.rules.promql import dashboard_queries
from scrapeplan.sources import manifests
from tests.builders import as_yaml, inventory, manifest, rows
from tests.rules.readers.objects import (
    HOSTED,
    MAIN,
    POD_LABELS,
    QUERY,
    RATE,
    adapter,
    adapter_rule,
    analysis_template,
    autoscaler,
    canary,
    flagger,
    ingress,
    metric_template,
    pyrra,
    rollout,
    scaler,
    sloth,
)
from tests.rules.worlds import server

WEB = 'http_requests_total{job="web"}'
BY_ARGUMENT = 'rate(http_requests_total{job="{{ args.job }}"}[{{args.range}}]) # A comment.'
OF_PODS = '{namespace="shop",pod=~"web-.+"}'
FOUND = '{pod!="",namespace="shop",pod=~"web-.+"}'
PER_SECOND = [f"http_requests_total{FOUND}", f"http_requests_total{OF_PODS}"]
TEAM_LABEL = "metadata.labels['team']"
NGINX = 'nginx_ingress_controller_requests{namespace="shop",ingress="web"}'
INCLUDING = analysis_template() | {
    "spec": {
        "templates": [{"templateName": "healthy", "clusterScope": scope} for scope in (True, False)]
    }
}


def selectors(*objects):
    return {
        reader.name: [
            str(use.selector)
            for text in reader.queries
            for use in dashboard_queries.parse(text).uses
        ]
        for reader in readers.in_inventory(inventory(*objects))
    }


@rows(
    "objects, expected",
    scaled_object=([scaler()], {"scaler": [WEB]}),
    scaled_job=([scaler(kind="ScaledJob")], {"scaler": [WEB]}),
    keda_asks_datadog=([scaler(provider="datadog")], {}),
    unknown_variable=([scaler('up{job="scrapeplan-unknown"}')], {"scaler": ["up"]}),
    argument_with_no_value=(
        [analysis_template(BY_ARGUMENT)],
        {"healthy/rate": ["http_requests_total"]},
    ),
    default_argument=([analysis_template(BY_ARGUMENT, job="web")], {"healthy/rate": [WEB]}),
    argument_of_a_rollout=(
        [analysis_template(BY_ARGUMENT, job="other"), rollout(job="web")],
        {"cart/healthy": [WEB]},
    ),
    cluster_template=(
        [analysis_template(BY_ARGUMENT, "ClusterAnalysisTemplate"), rollout(True, job="web")],
        {"cart/healthy": [WEB]},
    ),
    argument_from_a_label=(
        [analysis_template(BY_ARGUMENT), rollout(job={"fieldRef": {"fieldPath": TEAM_LABEL}})],
        {"cart/healthy": [WEB]},
    ),
    template_that_includes_another_and_itself=(
        [INCLUDING, analysis_template(BY_ARGUMENT, "ClusterAnalysisTemplate"), rollout(job="web")],
        {"cart/healthy": [WEB]},
    ),
    built_in_metric_of_the_controllers_provider=(
        [flagger("-mesh-provider=nginx"), canary(name="request-success-rate")],
        {"canary/request-success-rate": [NGINX]},
    ),
    built_in_metric_of_the_canarys_provider=(
        [flagger(), canary(name="request-success-rate", provider="nginx")],
        {"canary/request-success-rate": [NGINX]},
    ),
    template_is_elsewhere=([rollout()], {"cart/healthy": []}),
    metric_template=(
        [
            metric_template('a{job="{{ target }}",b="{{ variables.b }}"}[{{ interval }}]'),
            canary(templateVariables={"b": "c"}),
        ],
        {"canary/healthy": ['a{job="web",b="c"}']},
    ),
    flagger_asks_datadog=([metric_template(provider="datadog"), canary()], {}),
    query_in_a_canary=(
        [canary(query='a{namespace="{{ namespace }}"}')],
        {"canary/rate": ['a{namespace="shop"}']},
    ),
    sloth_events=(
        [sloth(events={"errorQuery": "rate(bad[{{.window}}])", "totalQuery": QUERY})],
        {"slo/uptime": ["bad", WEB]},
    ),
    sloth_raw=([sloth(raw={"errorRatioQuery": QUERY})], {"slo/uptime": [WEB]}),
    pyrra_ratio=(
        [pyrra(ratio={"errors": {"metric": "bad"}, "total": {"metric": WEB}})],
        {"slo": ["bad", WEB]},
    ),
    pyrra_gauge=([pyrra(bool_gauge={"metric": WEB})], {"slo": [WEB]}),
    another_groups_canary=([canary(query=QUERY) | {"apiVersion": "example.com/v1"}], {}),
    wrong_types=([scaler() | {"spec": {"triggers": [3, {"metadata": []}, None]}}], {}),
)
def test_the_selectors_of_a_custom_resource(objects, expected):
    assert selectors(*objects) == expected


@rows(
    "rule, hpa, expected",
    renamed=(adapter_rule(), autoscaler(), PER_SECOND),
    named_series=(adapter_rule('http_requests_total{pod!=""}'), autoscaler(), PER_SECOND),
    name_of_the_group=(
        adapter_rule(name={"matches": "^(.*)_total$"}),
        autoscaler("http_requests"),
        PER_SECOND,
    ),
    name_is_kept=(adapter_rule(name={}), autoscaler("http_requests_total"), PER_SECOND),
    labels_by_template=(
        adapter_rule("http_requests_total", resources={"template": "k8s_<<.Resource>>"}),
        autoscaler(),
        ['http_requests_total{k8s_namespace="shop",k8s_pod=~"web-.+"}'] * 2,
    ),
    of_an_object=(
        adapter_rule("http_requests_total", resources={"template": "<<.Resource>>"}),
        autoscaler(kind="Object", describedObject={"kind": "Ingress", "name": "front"}),
        ['http_requests_total{namespace="shop",ingress="front"}'] * 2,
    ),
    renaming_cannot_be_undone=(
        adapter_rule(name={"matches": "^(.*)_(.*)_total$", "as": "${2}_${1}_per_second"}),
        autoscaler(),
        ['{__name__=~"http_.*",' + FOUND[1:], OF_PODS],
    ),
    series_of_a_job=(adapter_rule(WEB), autoscaler(), [WEB, PER_SECOND[1]]),
    other_name=(adapter_rule(), autoscaler("http_requests"), []),
    outside_the_group=(
        adapter_rule(name={"matches": "^(http_ok.*)_total$"}),
        autoscaler("http_requests"),
        [],
    ),
    not_the_literal=(adapter_rule(name={"matches": "^http_ok$"}), autoscaler("http_requests"), []),
    other_series=(adapter_rule('{__name__=~"grpc_.*"}'), autoscaler(), []),
    filtered_out=(adapter_rule(seriesFilters=[{"isNot": "requests"}]), autoscaler(), []),
    no_label_for_pods=(adapter_rule(resources={}), autoscaler(), []),
    invalid_regex=(adapter_rule("a", name={"matches": "("}), autoscaler("a"), []),
)
def test_the_selectors_behind_a_custom_metric(rule, hpa, expected):
    assert list(selectors(*adapter(rule), hpa).values()) == [expected]


def test_external_and_resource_metrics_have_rules_of_their_own():
    external = {"seriesQuery": "depth", "resources": {"namespaced": False}, "metricsQuery": RATE}
    cpu = {"containerQuery": "sum(cpu{<<.LabelMatchers>>})", "resources": POD_LABELS}
    config = adapter(externalRules=[external], resourceRules={"cpu": cpu})
    by_queue = {"name": "depth", "selector": {"matchLabels": {"queue": "mail"}}}
    hpa = autoscaler("depth", "External")
    hpa["spec"]["metrics"] += [{"type": "Resource", "resource": {"name": "cpu"}}]
    assert selectors(*config, hpa) == {"hpa/depth": ["depth"] * 2, "hpa/cpu": [f"cpu{OF_PODS}"]}
    hpa["spec"]["metrics"] = [{"type": "External", "external": {"metric": by_queue}}]
    assert selectors(*config, hpa) == {"hpa/depth": ['depth{queue="mail"}'] * 2}


def test_with_no_autoscaler_in_the_input_the_specific_rules_stand_for_them():
    assert selectors(*adapter(adapter_rule(), adapter_rule(WEB))) == {
        "adapter/http_requests_total": [WEB]
    }


FRONT = manifest(
    *("v1", "Service", "front", "monitoring"),
    spec={"selector": {"prometheus": "main"}, "ports": [{"port": 80, "targetPort": "web"}]},
)


@rows(
    "address, others, expected",
    operated=(MAIN, [server()], [(["main"], True)]),
    through_a_service=(
        "http://front.monitoring/",
        [server(), server("b"), FRONT],
        [(["main"], True)],
    ),
    bare_name=("http://prometheus-operated:9090", [server()], [(["main"], True)]),
    external_url=(HOSTED, [server(externalUrl=f"{HOSTED}/")], [(["main"], True)]),
    thanos=("http://thanos-query.monitoring.svc:9090", [server()], [([], True)]),
    no_server_in_the_input=(MAIN, [], [([], True)]),
    another_service=("http://mimir.mimir.svc", [server()], [([], False)]),
    unknown_host=("https://prometheus.scrapeplan-unknown.com", [server()], [([], False)]),
    hosted=(HOSTED, [server()], [([], False)]),
    ingress=(HOSTED, [server(), ingress("prometheus-operated")], [(["main"], True)]),
    ingress_to_a_proxy=(HOSTED, [server(), ingress("oauth2-proxy")], [([], False)]),
    ingress_with_two_backends=(
        HOSTED,
        [server(), ingress("prometheus-operated", "mimir")],
        [([], False)],
    ),
    external_url_without_tls=(
        HOSTED,
        [server(externalUrl=HOSTED.replace("https", "http"))],
        [(["main"], True)],
    ),
)
def test_the_servers_at_an_address(address, others, expected):
    for objects in ([scaler(address=address)], [*adapter(adapter_rule(WEB), address=address)]):
        assert [
            ([ref.name for ref in reader.servers or ()], reader.is_fully_known)
            for reader in readers.in_inventory(inventory(*objects, *others))
        ] == expected


@rows(
    "odd",
    no_name=scaler() | {"metadata": {}},
    no_metadata={"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject"},
    unrendered_name=scaler() | {"metadata": {"name": "{{ app }}"}},
    spec_is_a_list=scaler() | {"spec": []},
    wrong_group=autoscaler() | {"apiVersion": "apps/v1"},
    another_tools_file=pyrra() | {"apiVersion": "openslo/v1"},
    alertmanager=manifest("monitoring.coreos.com/v1", "Alertmanager", "{{ name }}"),
)
def test_an_odd_object_in_a_file_stops_no_run(odd, tmp_path):
    (tmp_path / "all.yaml").write_text(as_yaml(odd, server()))
    assert [ref.kind for ref in manifests.read(str(tmp_path)).objects] == ["Prometheus"]


def test_only_the_queries_of_an_object_are_kept():
    body = scaler() | {"status": {"note": "hunter2"}}
    body["metadata"]["annotations"] = {
        "kubectl.kubernetes.io/last-applied-configuration": "hunter2"
    }
    (kept,) = inventory(body).objects.values()
    assert "hunter2" not in str(kept.body)
    assert "http_requests_total" in str(kept.body)
