from dataclasses import replace

import pytest

from scrapeplan.checks.rule import loading as rule_loading
from scrapeplan.rules.loading import selection
from tests.builders import ROOT, inventory, rows, scrapeplan
from tests.rules.worlds import (
    analysed,
    app,
    by_name,
    found,
    kubelet,
    rules,
    server,
    thanos_ruler,
)

CASES = ROOT.parent / "shared" / "cases" / "faults"
RELEASE = {"app.kubernetes.io/instance": "rel"}
NEVER = "so 1 rule can never fire (A)"


def test_a_rule_that_no_server_selects():
    message = (
        "no server loads its 1 rule: the ruleSelector of prometheus/monitoring/main wants "
        "team=a, and it has no label team"
    )
    objects = server(ruleSelector={"matchLabels": {"team": "a"}}), rules("up == 0")
    assert found(*objects) == [("rule/not-selected", message)]
    assert found(*objects, thanos_ruler()) == []


def test_a_kind_that_may_not_be_listed_is_not_checked():
    read = inventory(server(ruleSelector=None), rules("up == 0"))
    read = replace(read, forbidden=frozenset({"ThanosRuler"}))
    loaded = selection.predict(read)
    assert list(rule_loading.findings(loaded, read)) == []
    reason = "the cluster did not let us list the kind ThanosRuler"
    assert [each[:2] for each in rule_loading.not_checked(loaded, read)] == [
        ("rule selection", reason)
    ]


@rows(
    "job, wanted",
    suffix=("web", "web-metrics"),
    missing_suffix=("web-metrics", "web"),
    release=("rel-kube-state-metrics", "kube-state-metrics"),
    other_release=("redis-exporter", "old-redis-exporter"),
    namespace=("web", "shop/web"),
    separator=("node-exporter", "node_exporter"),
    letter_case=("web", "Web"),
    swapped=("checkout", "chekcout"),
    left_out=("checkout", "checkot"),
)
def test_a_near_miss_names_the_job(job, wanted):
    message = f'asks for job="{wanted}"; the job is {job}, {NEVER}'
    assert found(*app(job), rules(f'up{{job="{wanted}"}} == 0')) == [("rule/no-target", message)]


@rows(
    "job, expression",
    right=("web", 'up{job="web"} == 0'),
    from_outside=("web", 'up{job="postgres"} == 0'),
    sibling=("web", 'up{job="web-worker"} == 0'),
    same_last_word=("orders-api", 'up{job="payments-api"} == 0'),
    numbered=("redis-1", 'up{job="redis-2"} == 0'),
    lettered=("shard-a", 'up{job="shard-b"} == 0'),
    other_word=("cart", 'up{job="card"} == 0'),
    the_real_apiserver=("calico-apiserver", 'up{job="apiserver"} == 0'),
    the_real_prometheus=("prometheus-redis-exporter", 'up{job="prometheus"} == 0'),
    one_of_several=("web", 'up{job=~"web-metrics|web"} == 0'),
    other_side_of_or=("web", 'up{job="web-metrics"} == 0 or up{job="web"} == 0'),
    right_of_unless=("web", 'up{job="web"} unless up{job="web-metrics"}'),
    label_of_the_series=("web", 'errors{job="web",code="500"} > 0'),
    about_other_pods=("web", 'kube_pod_info{namespace="other",pod="x"}'),
    name_of_a_pod=("web", 'up{job="web",pod=~"web-.*"} == 0'),
    external_label=("web", 'up{job="web",cluster="prod"} == 0'),
    bare=("web", "errors > 0"),
)
def test_no_evidence_gives_no_finding(job, expression):
    assert found(server(), *app(job), rules(expression)) == []


def test_what_is_not_checked_is_counted():
    both = rules({"A": 'up{job="web"}', "B": 'up{job="postgres"}'})
    reason = "1 of 2 rules read series that no target in the input is known to give"
    omitted = analysed(server(), *app(), both).not_checked
    assert [each.reason for each in omitted if each.name == "rule targets"] == [reason]


def test_one_finding_for_a_value_through_recording_rules():
    wrong = rules(
        {
            "High": "job:errors:ratio > 1",
            "job:errors:ratio": "job:errors:sum / 2",
            "job:errors:sum": 'sum by (job) (errors{job="web-metrics"})',
            "Gone": 'absent(up{job="web-metrics"})',
        }
    )
    message = (
        'asks for job="web-metrics"; the job is web, so 3 rules can never fire (High) and '
        "1 rule will always find it absent (Gone)"
    )
    assert found(*app(), wrong) == [("rule/no-target", message)]


def test_a_matcher_is_followed_into_a_recording_rule():
    reader = rules({"A": 'job:x:sum{job="web-metrics"}', "job:x:sum": "sum by (job) (x)"})
    assert [check for check, _ in found(*app(), reader)] == ["rule/no-target"]
    renaming = 'label_replace(x, "job", "$1-metrics", "job", "(.*)")'
    assert found(*app(), rules({"A": 'job:x:sum{job="web-metrics"}', "job:x:sum": renaming})) == []


def test_one_release_is_evidence_for_a_distant_name():
    shipped = app("rel-operator", labels=RELEASE, honorLabels=True)
    expression = 'reconciles{job="foo-operator"}'
    message = f'asks for job="foo-operator"; the job is rel-operator, {NEVER}'
    assert found(*shipped, rules(expression, labels=RELEASE)) == [("rule/no-target", message)]
    assert found(*shipped, rules(expression)) == []


@rows(
    "objects, settings",
    honored=(app(honorLabels=True), {}),
    gateway=([*app(), *app("pushgateway", honorLabels=True)], {}),
    listed=(app(), {"externalJobs": ["web-metrics"]}),
    in_a_secret=([*app(), server(additionalScrapeConfigs={"name": "a", "key": "b"})], {}),
    scaled_down=([*app(), *app("web-metrics", replicas=0)], {}),
)
def test_the_job_may_come_from_elsewhere(objects, settings):
    assert found(*objects, rules('errors{job="web-metrics"} > 0'), **settings) == []


def test_a_whole_cluster_is_evidence():
    absent = rules('up{job="postgres"} == 0')
    message = f'asks for job="postgres", which no target has, {NEVER}'
    assert found(server(), absent, is_live=True) == [("rule/no-target", message)]
    assert found(server(enableRemoteWriteReceiver=True), absent, is_live=True) == []
    assert found(thanos_ruler(), absent, is_live=True) == []


def test_a_rule_sees_the_targets_of_the_servers_that_load_it():
    objects = [server("a", serviceMonitorSelector=None), server("b", ruleSelector=None), *app()]
    objects.append(rules('up{job="web"} == 0'))
    message = (
        'asks for job="web", which prometheus/monitoring/b scrapes, and no server that loads '
        f"the rule, {NEVER}"
    )
    assert found(*objects) == [("rule/no-target", message)]
    assert found(*objects, thanos_ruler()) == []


def test_another_label_than_the_job():
    message = (
        f'asks for namespace="prod"; the targets of the job web have namespace="shop", {NEVER}'
    )
    assert found(*app(), rules('up{job="web",namespace="prod"}')) == [("rule/no-target", message)]


def test_silencing_one_object_leaves_the_others():
    silence = {"scrapeplan/silence": "rule/no-target"}
    quiet = rules({"B": 'up{job="web-metrics"}'}, name="a", annotations=silence)
    (finding,) = analysed(*app(), quiet, rules('up{job="web-metrics"}')).findings
    assert (finding.object.name, finding.message.endswith(NEVER)) == ("alerts", True)


BUCKET = {"action": "drop", "sourceLabels": ["__name__", "le"], "regex": "a_bucket;(1|2)"}
RENAME = {
    "sourceLabels": ["__name__"],
    "regex": "old_(.*)",
    "targetLabel": "__name__",
    "replacement": "new_$1",
}


@rows(
    "relabeling, selector, is_dropped",
    dropped=(by_name("drop", "http_.*"), 'http_errors{job="web"}', True),
    another_is_dropped=(by_name("drop", "go_.*"), 'http_errors{job="web"}', False),
    not_kept=(by_name("keep", "go_.*"), 'http_errors{job="web"}', True),
    up_is_never_relabelled=(by_name("keep", "go_.*"), 'up{job="web"}', False),
    by_a_regex=(by_name("drop", "http_.*"), '{__name__=~"http_err.*",job="web"}', True),
    others_may_give_it=(by_name("drop", "http_.*"), "http_errors", False),
    label_is_dropped=({"action": "labeldrop", "regex": "code"}, 'a{job="web",code="500"}', True),
    label_is_not_needed=({"action": "labeldrop", "regex": "code"}, 'a{job="web",code!="2"}', False),
    that_bucket=(BUCKET, 'a_bucket{job="web",le="1"}', True),
    other_bucket=(BUCKET, 'a_bucket{job="web",le="3"}', False),
    any_bucket=(BUCKET, 'a_bucket{job="web"}', False),
    old_name=(RENAME, 'old_a{job="web"}', True),
    new_name=(RENAME, 'new_a{job="web"}', False),
)
def test_metric_relabelings(relabeling, selector, is_dropped):
    checks = [check for check, _ in found(*app(metricRelabelings=[relabeling]), rules(selector))]
    assert checks == ["rule/dropped-metric"] * is_dropped


def test_a_drop_on_targets_that_cannot_be_listed():
    monitor = kubelet(metricRelabelings=[by_name("drop", "container_memory_swap")])
    message = (
        "asks for container_memory_swap, which servicemonitor/monitoring/kubelet does not store: "
        f"drop [__name__] /container_memory_swap/, {NEVER}"
    )
    selector = 'container_memory_swap{job="kubelet"}'
    assert found(monitor, rules(selector)) == [("rule/dropped-metric", message)]
    assert found(monitor, rules({"unread:swap": selector})) == []


RESTORED = [{"sourceLabels": ["exported_namespace"], "targetLabel": "namespace"}]


@rows(
    "endpoint, expression, is_overridden",
    matcher=({}, 'kube_pod_info{namespace="other"}', True),
    grouping=({}, "sum by (namespace) (kube_pod_info)", True),
    join=({}, "a * on (pod) group_left (node) kube_pod_info", True),
    not_needed=({}, "sum by (node) (kube_node_info)", False),
    exported=({}, 'kube_pod_info{exported_namespace="other"}', False),
    honored=({"honorLabels": True}, 'sum by (pod) (kube_pod_info{namespace="other"})', False),
    restored=({"metricRelabelings": RESTORED}, 'kube_pod_info{namespace="other"}', False),
)
def test_a_target_label_that_overrides_the_exporters(endpoint, expression, is_overridden):
    checks = [
        check for check, _ in found(*app("kube-state-metrics", **endpoint), rules(expression))
    ]
    assert checks == ["relabeling/overridden-label"] * is_overridden


@pytest.mark.skipif(not CASES.is_dir(), reason="../shared/cases is absent")
@rows(
    "case, check",
    job=("alert-on-a-job-that-no-target-has", "rule/no-target"),
    selection=("rule-not-selected", "rule/not-selected"),
    promql=("rule-with-broken-promql", "rule/rejected"),
    meta=("meta-label-in-metric-relabelings", "relabeling/no-source-label"),
    node=("node-label-without-attach-metadata", "relabeling/no-source-label"),
    role=("old-meta-label-under-the-slice-role", "relabeling/no-source-label"),
)
def test_the_known_faults(capsys, case, check):
    assert f"[{check}]" in scrapeplan(capsys, "check", "-f", CASES / case / "faulty.yaml")[1]
    assert scrapeplan(capsys, "check", "-f", CASES / case / "healthy.yaml")[:2] == (0, "")
