"""What `diff` says of autoscalers, analyses, SLOs, and dashboards that Grafana does not get."""

import json
from dataclasses import replace

from scrapeplan.features.diff import comparison
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.reports import changes, markdown
from scrapeplan.settings import Settings
from scrapeplan.sources.revisions import Revision, Revisions
from tests.builders import inventory, manifest, rows
from tests.features.diff.comparing import compare
from tests.rules.readers.objects import (
    HOSTED,
    QUERY,
    adapter,
    adapter_rule,
    analysis_template,
    autoscaler,
    board,
    canary,
    flagger,
    grafana,
    ingress,
    metric_template,
    pyrra,
    rollout,
    scaler,
    sloth,
)
from tests.rules.worlds import analysed, app, by_name, rules, server

WEB = [server(), *app()]
DROPPING = [server(), *app(metricRelabelings=[by_name("drop", "http_.*")])]
RENAMED = [server(), *app(relabelings=[{"targetLabel": "job", "replacement": "site"}])]
NO_POD = [server(), *app(metricRelabelings=[{"action": "labeldrop", "regex": "pod"}])]
ADAPTER = [*adapter(adapter_rule()), autoscaler()]
# As in the defaults of the adapter's chart, three series could be behind the metric.
NAMINGS = ("^container_(.*)_total$", "^(.*)_total$", "^(.*)_seconds_total$")
GENERIC = [
    *adapter(*(adapter_rule('{pod!=""}', name={"matches": naming}) for naming in NAMINGS)),
    autoscaler("http_requests"),
]
HPA = "hpa/http_requests_per_second"
BY_ARGUMENT = analysis_template('up{job="{{args.job}}"}')
NEEDS_JOB = BY_ARGUMENT | {"spec": BY_ARGUMENT["spec"] | {"args": [{"name": "job"}]}}
STOPPED_ADAPTER = [
    ADAPTER[0],
    ADAPTER[1] | {"spec": ADAPTER[1]["spec"] | {"replicas": 0}},
    autoscaler(),
]
FOR_WEB = canary() | {"spec": {"targetRef": {"kind": "Deployment", "name": "web"}}}
FROM_ANY_POD = {"from": [{"namespaceSelector": {}}]}
RECORDED = rules({"web:rate": QUERY})
IDLE = server("idle", namespace="other", serviceMonitorSelector=None, ruleSelector=None)
INGRESS = ingress("prometheus-operated")
DURATION = canary(name="request-duration")
RAW = {"errorRatioQuery": QUERY}


def moved(body, **metadata):
    return body | {"metadata": body["metadata"] | metadata}


SECOND_ADAPTER = [moved(body, namespace="next") for body in ADAPTER[:2]]


def fence(ingress):
    spec = {"podSelector": {"matchLabels": {"prometheus": "main"}}, "ingress": ingress}
    return manifest("networking.k8s.io/v1", "NetworkPolicy", "fence", "monitoring", spec=spec)


def by_plugin(service="shop", **options):
    return sloth(service=service, plugin={"id": "sloth-common/http/latency", "options": options})


def outcome(before, after):
    """Each affected reader's state, with "?" if in doubt; the new checks; the `--fail-on` words."""
    report = compare(before, after)
    states = {
        reader.name: reader.state + "?" * (not cost.is_certain)
        for cost in report.costs
        for reader in cost.readers
    }
    return states, [finding.check for finding in report.new_findings], report.harms


@rows(
    "readers, after, states, harms",
    scaler=([scaler()], DROPPING, {"scaler": "silent"}, ["blind"]),
    fallback_to_zero=(
        [scaler(f"{QUERY} or vector(0)")],
        DROPPING,
        {"scaler": "partial"},
        ["blind"],
    ),
    other_metric=([scaler('up{job="web"}')], DROPPING, {}, []),
    hosted=([scaler(address=HOSTED)], DROPPING, {"scaler": "silent?"}, ["unknown"]),
    hosted_and_other_metric=([scaler('up{job="web"}', HOSTED)], DROPPING, {}, []),
    behind_an_ingress=(
        [INGRESS, scaler(address=HOSTED)],
        DROPPING,
        {"scaler": "silent"},
        ["blind"],
    ),
    built_in_metric=(
        [flagger("-mesh-provider=kubernetes"), DURATION],
        DROPPING,
        {"canary/request-duration": "silent"},
        ["blind"],
    ),
    built_in_metric_of_another_provider=([flagger(), DURATION], DROPPING, {}, []),
    built_in_metric_of_any_provider=(
        [DURATION],
        DROPPING,
        {"canary/request-duration": "partial?"},
        ["unknown"],
    ),
    built_in_metric_needs_no_job=([DURATION], RENAMED, {}, []),
    plugin_loses_its_job=([by_plugin(job="web")], RENAMED, {"slo/uptime": "silent?"}, ["unknown"]),
    plugin_loses_a_metric=(
        [by_plugin(job="web")],
        DROPPING,
        {"slo/uptime": "silent?"},
        ["unknown"],
    ),
    plugin_with_a_filter=(
        [by_plugin(filter='job="web"')],
        DROPPING,
        {"slo/uptime": "partial?"},
        ["unknown"],
    ),
    plugin_of_the_service=([by_plugin("web")], DROPPING, {"slo/uptime": "partial?"}, ["unknown"]),
    plugin_of_another_job=([by_plugin(job="mail")], DROPPING, {}, []),
    plugin_of_another_service=([by_plugin("mail")], DROPPING, {}, []),
    plugin_and_a_new_interval=([by_plugin(job="web")], [server(), *app(interval="20s")], {}, []),
    unknown_server=(
        [scaler(address="http://mimir.mimir")],
        DROPPING,
        {"scaler": "silent?"},
        ["unknown"],
    ),
    another_server=(
        [IDLE, scaler(address="http://prometheus-operated.other:9090")],
        DROPPING,
        {},
        [],
    ),
    recorded=(
        [RECORDED, scaler("web:rate")],
        DROPPING,
        {"web:rate": "silent", "scaler": "silent"},
        ["blind"],
    ),
    adapter_loses_the_metric=(ADAPTER, DROPPING, {HPA: "silent"}, ["blind"]),
    adapter_loses_the_label=(ADAPTER, NO_POD, {HPA: "silent"}, ["blind"]),
    every_possible_series=(GENERIC, NO_POD, {"hpa/http_requests": "silent"}, ["blind"]),
    one_possible_series=(
        GENERIC,
        [server(), *app(metricRelabelings=[by_name("drop", ".*_seconds_total")])],
        {"hpa/http_requests": "partial?"},
        ["unknown"],
    ),
    adapter_needs_no_job=(ADAPTER, RENAMED, {}, []),
    autoscaler_of_other_pods=(
        [*adapter(adapter_rule()), autoscaler(namespace="mail")],
        NO_POD,
        {},
        [],
    ),
    rollout=([BY_ARGUMENT, rollout(job="web")], RENAMED, {"cart/healthy": "silent"}, ["blind"]),
    rollout_of_another_job=([BY_ARGUMENT, rollout(job="mail")], RENAMED, {}, []),
    slo_loses_a_label_that_it_groups_by=(
        [pyrra(bool_gauge={"metric": 'ok{job="web"}', "grouping": ["pod"]})],
        NO_POD,
        {"slo": "partial"},
        ["blind"],
    ),
    sloths_shortest_window=(
        [sloth(raw={"errorRatioQuery": QUERY.replace("2m", "{{.window}}")})],
        [server(), *app(interval="5m")],
        {"slo/uptime": "silent"},
        ["blind"],
    ),
    flaggers_interval=(
        [metric_template(QUERY.replace("2m", "{{ interval }}")), canary(interval="2m")],
        [server(), *app(interval="2m")],
        {"canary/healthy": "silent"},
        ["blind"],
    ),
    slo=([sloth(raw={"errorRatioQuery": QUERY})], RENAMED, {"slo/uptime": "silent"}, ["blind"]),
)
def test_a_change_to_the_monitor(readers, after, states, harms):
    assert outcome([*WEB, *readers], [*after, *readers])[::2] == (states, harms)


@rows(
    "before, after, expected",
    deleted=([scaler()], [], ({}, [], [])),
    new_threshold=([scaler()], [scaler(f"2 * {QUERY}")], ({}, [], [])),
    misspelt_job=([scaler()], [scaler('up{job="web-metrics"}')], ({}, ["rule/no-target"], [])),
    other_job=([scaler()], [scaler('up{job="mail"}')], ({}, ["rule/no-target"], [])),
    asks_a_server_without_the_job=(
        [IDLE, scaler()],
        [IDLE, scaler(address="http://prometheus-operated.other:9090")],
        ({"scaler": "silent"}, ["rule/no-target"], ["blind"]),
    ),
    misspelt_address=(
        [scaler()],
        [scaler(address="http://prom.monitoring")],
        ({}, [], ["unknown"]),
    ),
    ingress_deleted=(
        [INGRESS, scaler(address=HOSTED)],
        [scaler(address=HOSTED)],
        ({}, [], ["unknown"]),
    ),
    flagger_asks_elsewhere=(
        [flagger(), DURATION],
        [flagger(address="http://prom.monitoring"), DURATION],
        ({}, [], ["unknown"]),
    ),
    misspelt_template=(
        [metric_template(), canary()],
        [metric_template(), canary(template="helthy")],
        ({}, [], ["unknown"]),
    ),
    flagger_takes_the_workload_over=([], [FOR_WEB], ({}, [], ["unknown"])),
    flagger_had_it_before=([FOR_WEB], [moved(FOR_WEB, name="web")], ({}, [], [])),
    template_stays_elsewhere=([canary()], [canary("site")], ({}, [], [])),
    adapter_renames_the_metric=(
        ADAPTER,
        [*adapter(adapter_rule(name={"matches": "^(.*)_total$", "as": "${1}_rate"})), autoscaler()],
        ({HPA: "unloaded"}, ["rule/no-target"], ["blind"]),
    ),
    autoscaler_misspells_the_metric=(
        ADAPTER,
        [*adapter(adapter_rule()), autoscaler("http_requests")],
        ({}, ["rule/no-target"], []),
    ),
    autoscaler_moves_to_another_provider=(
        ADAPTER,
        [*adapter(adapter_rule()), autoscaler("datadog.requests", "External")],
        ({}, [], []),
    ),
    both_rename_it=(
        ADAPTER,
        [*adapter(adapter_rule(name={"matches": "^(.*)_total$"})), autoscaler("http_requests")],
        ({}, [], []),
    ),
    query_does_not_parse=([scaler()], [scaler(QUERY[:-1])], ({}, [], ["unknown"])),
    query_never_parsed=([scaler(QUERY[:-1])], [scaler(QUERY[:-2])], ({}, [], [])),
    address_loses_its_namespace=(
        [scaler()],
        [scaler(address="http://prometheus-operated:9090")],
        ({}, [], ["unknown"]),
    ),
    server_fenced=([scaler()], [scaler(), fence([])], ({}, [], ["unknown"])),
    server_open_to_all=([scaler()], [scaler(), fence([{}])], ({}, [], [])),
    fence_admits_more=([scaler(), fence([])], [scaler(), fence([FROM_ANY_POD])], ({}, [], [])),
    fence_admits_less=(
        [scaler(), fence([FROM_ANY_POD])],
        [scaler(), fence([FROM_ANY_POD | {"ports": [{"port": 80}]}])],
        ({}, [], ["unknown"]),
    ),
    fence_deleted=([scaler(), fence([])], [scaler()], ({}, [], [])),
    server_fenced_with_no_reader=([], [fence([])], ({}, [], [])),
    adapter_deleted=(ADAPTER, [ADAPTER[0], autoscaler()], ({HPA: "unloaded"}, [], ["blind"])),
    adapter_scaled_to_zero=(ADAPTER, STOPPED_ADAPTER, ({HPA: "unloaded"}, [], ["blind"])),
    another_adapter_takes_over=(ADAPTER, [*STOPPED_ADAPTER, *SECOND_ADAPTER], ({}, [], [])),
    adapter_stays_stopped=(STOPPED_ADAPTER, [*STOPPED_ADAPTER, scaler()], ({}, [], [])),
    adapter_asks_for_other_labels=(
        ADAPTER,
        [*adapter(adapter_rule(resources={"template": "kubernetes_<<.Resource>>"})), autoscaler()],
        ({}, [], ["unknown"]),
    ),
    argument_renamed=(
        [NEEDS_JOB, rollout(job="web")],
        [NEEDS_JOB, rollout(service="web")],
        ({"cart/healthy": "unloaded"}, [], ["blind"]),
    ),
    argument_left_to_its_default=(
        [NEEDS_JOB, rollout(job="web")],
        [analysis_template('up{job="{{args.job}}"}', job="web"), rollout()],
        ({}, [], []),
    ),
    template_deleted=(
        [metric_template(), canary()],
        [canary()],
        ({"canary/healthy": "unloaded"}, [], ["blind"]),
    ),
    template_moves_to_datadog=(
        [metric_template(), canary()],
        [metric_template(provider="datadog"), canary()],
        ({}, [], []),
    ),
)
def test_a_change_to_the_reader(before, after, expected):
    assert outcome([*WEB, *before], [*WEB, *after]) == expected


@rows(
    "selector, labels, states",
    label_removed=({"release": "main"}, {}, {"slo/uptime": "unloaded"}),
    selector_changed=({"release": "next"}, {"release": "main"}, {"slo/uptime": "unloaded"}),
    both_changed=({"release": "next"}, {"release": "next"}, {}),
    label_that_sloth_adds=({"app.kubernetes.io/managed-by": "sloth"}, {}, {}),
)
def test_the_rules_of_an_slo_are_selected_by_its_labels(selector, labels, states):
    def objects(selector, labels):
        return [server(ruleSelector={"matchLabels": selector}), *app(), sloth(labels, raw=RAW)]

    before = objects({"release": "main"}, {"release": "main"})
    assert outcome(before, objects(selector, labels))[::2] == (states, ["blind"] if states else [])


def test_a_kind_that_the_cluster_hides_is_noted():
    head = replace(inventory(*DROPPING), forbidden=frozenset({"ScaledObject"}))
    settings = Settings.model_validate({"sources": [{"path": "app.yaml"}]})
    sides = (Revision(Inputs(settings, side)) for side in (head, inventory(*WEB)))
    note = "The cluster did not list ScaledObject, so blind ones may be missing."
    assert note in comparison.compare(Revisions(*sides)).notes


def test_every_form_of_the_report_names_the_autoscaler():
    report = compare([*WEB, scaler()], [*DROPPING, scaler()])
    text = changes.as_text(report)
    assert "; 1 autoscaler goes blind;" in text.splitlines()[0]
    assert "  BLIND  scaledobject/shop/scaler\n" in text
    assert "**Blind:** scaledobject/shop/scaler\n" in markdown.as_markdown(report)
    assert "Blind: scaledobject/shop/scaler" in changes.annotations(report)[1].lines
    (entry,) = json.loads(changes.as_json(report))["rules"]
    assert [entry[key] for key in ("name", "type", "state", "selector")] == [
        *("scaler", "autoscaler", "silent"),
        'http_requests_total{job="web"}',
    ]


LOST = ({"Rate": "unloaded"}, ["dashboard/not-loaded"], [])
KEPT = ({}, [], [])
COPY = board("Copy")
OWN_NAMESPACE = {"fieldRef": {"fieldPath": "metadata.namespace"}}
FOR_OPERATOR = manifest(
    *("grafana.integreatly.org/v1beta1", "GrafanaDashboard", "web"),
    spec={"configMapRef": {"name": "web", "key": "web.json"}},
)


@rows(
    "after, expected",
    label_removed=([grafana(), board(labels={})], LOST),
    label_has_another_value=([grafana(), board(labels={"grafana_dashboard": "true"})], LOST),
    any_value_will_do=([grafana(LABEL_VALUE=None), board(labels={"grafana_dashboard": "x"})], KEPT),
    sidecar_wants_another_label=([grafana(LABEL="board"), board()], LOST),
    both_change_the_label=([grafana(LABEL="board"), board(labels={"board": "1"})], KEPT),
    own_namespace_by_default=([grafana(NAMESPACE=None), board()], LOST),
    own_namespace_by_reference=([grafana(NAMESPACE=OWN_NAMESPACE), board()], LOST),
    listed_namespace=([grafana(NAMESPACE="mail,shop"), board()], KEPT),
    moved_out_of_sight=([grafana(NAMESPACE="shop"), board(namespace="mail")], LOST),
    setting_from_elsewhere=([grafana(LABEL={"configMapKeyRef": {"name": "a"}}), board()], KEPT),
    only_secrets=([grafana(RESOURCE="secret"), board()], LOST),
    only_data_sources=([grafana("datasources", LABEL="grafana_datasource"), board()], LOST),
    deleted=([grafana()], KEPT),
    key_renamed=([grafana(), board(key="site.json")], KEPT),
    key_loses_its_extension=([grafana(), board(key="web")], LOST),
    json_is_broken=([grafana(), board() | {"data": {"web.json": '{"panels": [,]}'}}], LOST),
    retitled=([grafana(), board("WEB")], KEPT),
    handed_to_the_operator=([grafana(), board(labels={}), FOR_OPERATOR], KEPT),
    mounted=([grafana(mounts=["web"]), board(labels={}, namespace="grafana")], KEPT),
    same_file=([grafana(), board(), COPY], LOST),
    unique_names=([grafana(UNIQUE_FILENAMES="True"), board(), COPY], KEPT),
    same_dashboard_twice=([grafana(), board(), board(namespace="mail")], KEPT),
    other_folder=(
        [grafana(FOLDER_ANNOTATION="folder"), board(annotations={"folder": "web"}), COPY],
        KEPT,
    ),
    same_folder=(
        [grafana(), board(annotations={"k8s-sidecar-target-directory": "/tmp/"}), COPY],
        LOST,
    ),
)
def test_a_change_to_a_dashboard_or_the_sidecar(after, expected):
    assert outcome([grafana(), board()], after) == expected


def test_with_no_sidecar_in_the_input_only_the_base_shows_that_the_label_matters():
    assert outcome([board()], [board(labels={})]) == LOST
    assert outcome([], [board(labels={}), COPY, board("Third")]) == KEPT


@rows("other_uid, expected", namesake=("mail", LOST), copy=("shop", KEPT))
def test_only_a_copy_stands_in_for_a_dashboard(other_uid, expected):
    rest = [grafana(), board(key="other.json", namespace="mail", uid=other_uid)]
    assert outcome([*rest, board(uid="shop")], [*rest, board(uid="shop", labels={})]) == expected


def test_a_lost_dashboard_does_not_hide_in_an_older_finding():
    stray = [grafana(), board("Copy", "copy.json", labels={})]
    assert [finding.check for finding in analysed(*stray).findings] == ["dashboard/not-loaded"]
    assert outcome([*stray, board()], [*stray, board(labels={})]) == LOST


def test_an_older_collision_is_not_new_when_one_of_its_config_maps_is_edited():
    relabelled = board("Copy", labels={"grafana_dashboard": "1", "team": "a"})
    assert outcome([grafana(), board(), COPY], [grafana(), board(), relabelled]) == KEPT


def test_the_panels_under_a_sidecars_own_label_are_read():
    boards = [grafana(LABEL="board"), board(labels={"board": "1"})]
    assert outcome([*WEB, *boards], [*DROPPING, *boards]) == ({"Rate": "silent"}, [], [])


@rows(
    "address, harms",
    other_service=("http://prom.monitoring:9090", ["unknown"]),
    other_port=("http://prometheus.monitoring:80", ["unknown"]),
    other_host=(HOSTED, ["unknown"]),
    longer_name=("http://prometheus.monitoring.svc.cluster.local:9090/", []),
)
def test_a_changed_address_with_no_server_in_the_input(address, harms):
    before = [*app(), scaler(address="http://prometheus.monitoring:9090")]
    assert outcome(before, [*app(), scaler(address=address)]) == ({}, [], harms)
