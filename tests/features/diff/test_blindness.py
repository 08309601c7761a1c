"""What `diff` says of alerts, dashboards and series."""

import base64
import gzip
import json
import shutil

import pytest

from tests.builders import ROOT, as_yaml, manifest, rows, scrapeplan
from tests.features.diff.comparing import compare
from tests.rules.answers import answering, series
from tests.rules.worlds import app, by_name, kubelet, rule_object, rules, server, thanos_ruler

CASES = ROOT.parent / "shared" / "cases" / "changes"
TEAM = {"matchLabels": {"team": "a"}}
DOWN = rules('up{job="web"} == 0')
DROPPING = app(metricRelabelings=[by_name("drop", "http_.*")])


def states(before, after):
    costs = compare(before, after).costs
    return {e.name: e.state + "?" * (not cost.is_certain) for cost in costs for e in cost.readers}


@pytest.fixture
def diff(capsys, tmp_path, monkeypatch):
    def run(before, after, *flags):
        for side, objects in (("base", before), ("head", after)):
            (tmp_path / side).mkdir(exist_ok=True)
            (tmp_path / side / "all.yaml").write_text(as_yaml(*objects))
        monkeypatch.chdir(tmp_path / "head")
        return scrapeplan(capsys, "diff", "-f", "all.yaml", "--base", "../base", *flags)[:2]

    return run


@rows(
    "after, cause",
    selector=([server(ruleSelector=TEAM), DOWN], "spec.ruleSelector"),
    namespaces=([server(ruleNamespaceSelector=None), DOWN], "spec.ruleNamespaceSelector"),
    no_replicas=([server(replicas=0), DOWN], "was scaled to 0 replicas"),
    server_deleted=([DOWN], "prometheus/monitoring/main was deleted"),
    neighbour_is_broken=([server(), rules({"A": 'up{job="web"} == 0', "B": "("})], "rejects it"),
)
def test_an_alert_that_stops_being_loaded_is_blind(after, cause):
    report = compare([server(), *app(), DOWN], [*app(), *after])
    (cost,) = report.costs
    assert [(each.name, each.state) for each in cost.readers] == [("A", "unloaded")]
    assert cause in cost.causes[0].text
    assert "blind" in report.harms


@rows(
    "after",
    to_another_object=[server(), rules('up{job="web"} == 0', name="moved")],
    to_thanos=[server(ruleSelector=None), thanos_ruler(), DOWN],
    to_a_renamed_server=[server("other"), DOWN],
)
def test_an_alert_that_moves_is_not(after):
    assert states([server(), *app(), DOWN], [*app(), *after]) == {}


def test_an_alert_that_moves_to_a_server_without_its_targets():
    def servers(loader):
        selectors = {name: {} if name == loader else None for name in "ab"}
        idle = server("b", ruleSelector=selectors["b"], serviceMonitorSelector=None)
        return [server("a", ruleSelector=selectors["a"]), idle, *app(), DOWN]

    assert states(servers("a"), servers("b")) == {"A": "silent"}


def test_a_deleted_alert_is_listed_and_does_not_fail(diff):
    code, text = diff([*app(), DOWN], app(), "--fail-on", "blind")
    assert (code, "  DELETED A\n" in text, "blind" in text) == (0, True, False)


def twins(*severities, **metadata):
    listed = [
        {"alert": "A", "expr": f'x{{job="web"}} > {len(each)}', "labels": {"severity": each}}
        for each in severities
    ]
    return rule_object({"name": "all", "rules": listed}, **metadata)


@rows(
    "after, expected",
    deleted=([twins("warning")], {"A": "deleted"}),
    reordered=([twins("critical", "warning")], {}),
    edited=([twins("warning", "page")], {}),
    moved=([twins("warning"), twins("critical", name="paging")], {}),
    moved_out_of_reach=(
        [twins("warning"), twins("critical", name="paging", namespace="other")],
        {"A": "unloaded"},
    ),
)
def test_one_of_two_alerts_of_one_name(after, expected):
    shop = {"matchLabels": {"kubernetes.io/metadata.name": "shop"}}
    rest = [server(ruleNamespaceSelector=shop), *app()]
    assert states([*rest, twins("warning", "critical")], [*rest, *after]) == expected


def test_an_alert_that_moves_to_another_object_under_a_server_without_its_targets():
    servers = [
        server("a", ruleSelector=TEAM),
        server("b", ruleSelector={"matchLabels": {"team": "b"}}, serviceMonitorSelector=None),
    ]
    old, new = (rules('up{job="web"} == 0', name=e, labels={"team": e}) for e in "ab")
    assert states([*servers, *app(), old], [*servers, *app(), new]) == {"A": "silent"}


@rows(
    "namespace, expected",
    beside_its_targets=("shop", {}),
    elsewhere=("monitoring", {"A": "silent", "B": "silent"}),
)
def test_a_server_starts_to_enforce_the_namespace(namespace, expected):
    expressions = {
        "A": 'up{job="web"}',
        "B": 'job:x:sum{job="web"}',
        "job:x:sum": "sum by (job) (x)",
    }
    rest = [*app(), rules(expressions, namespace=namespace)]
    before, after = [server(), *rest], [server(enforcedNamespaceLabel="namespace"), *rest]
    assert states(before, after) == expected
    causes = [cause.text for cost in compare(before, after).costs for cause in cost.causes]
    assert all("spec.enforcedNamespaceLabel" in each for each in causes)


@rows(
    "expression, is_blind",
    other_label=("sum by (service) (x)", True),
    no_label=("sum(x)", True),
    without=("sum without (job) (x)", True),
    other_job=('sum by (job) (x{job="cart"})', True),
    one_more_label=("sum by (job, code) (x)", False),
    same_job=('sum by (job) (x{job=~"web|cart"})', False),
    written=('label_replace(sum by (service) (x), "job", "$1", "service", "(.*)")', False),
    counted=('count_values("job", x)', False),
    joined=("sum by (pod) (x) * on (pod) group_left (job) y", False),
    absent=('absent(x{job="web"})', False),
)
def test_an_edited_recording_rule(expression, is_blind):
    before, after = (
        [*app(), *app("cart"), rules({"A": 'job:x:sum{job="web"} > 1', "job:x:sum": each})]
        for each in ("sum by (job) (x)", expression)
    )
    found = [(e.causes[0].text, e.readers[0].name) for e in compare(before, after).costs]
    cause = "the recording rule job:x:sum changed, and its series have other labels"
    assert found == [(cause, "A")] * is_blind


def test_a_dropped_label_is_followed_through_recording_rules():
    read = rules(
        {
            "job:a:rate": 'sum by (le) (rate(a_bucket{job="web"}[5m]))',
            "Slow": "histogram_quantile(0.9, job:a:rate) > 1",
            "Busy": "sum(job:a:rate) > 1",
        }
    )
    after = app(metricRelabelings=[{"action": "labeldrop", "regex": "le"}])
    assert states([*app(), read], [*after, read]) == {"Slow": "silent", "job:a:rate": "silent"}


def test_a_target_label_takes_the_place_of_the_exporters():
    read = rules({"A": "sum by (pod) (kube_pod_info) > 1", "B": "sum by (node) (kube_node_info)"})
    before, after = ([*app("kube-state-metrics", honorLabels=e), read] for e in (True, False))
    assert (states(before, after), states(after, before)) == ({"A": "partial"}, {})


def test_a_deleted_recording_rule_blinds_its_readers():
    both = {"A": "job:x:sum > 1", "job:x:sum": "sum(x)"}
    found = states([rules(both)], [rules({"A": both["A"]})])
    assert found == {"A": "silent", "job:x:sum": "deleted"}


@rows(
    "expression, state",
    needed=('http_errors{job="web"} > 0', "silent"),
    absent=('absent(http_errors{job="web"})', "fires"),
    one_side=('http_errors{job="web"} or up{job="web"} == 0', "partial"),
    another_metric=('go_threads{job="web"} > 9', None),
    another_job=('http_errors{job="cart"} > 0', None),
    bare=("http_errors > 0", "silent?"),
)
def test_a_dropped_metric(expression, state):
    rest = [*app("cart"), rules(expression)]
    assert states([*app(), *rest], [*DROPPING, *rest]).get("A") == state


@rows(
    "label, expression, state",
    matched=("code", 'errors{job="web",code="500"}', "silent"),
    grouped_by=("code", 'sum by (code) (errors{job="web"})', "partial"),
    bucket=("le", 'histogram_quantile(0.9, rate(a_bucket{job="web"}[5m]))', "silent"),
    not_needed=("code", 'sum(errors{job="web"})', None),
)
def test_a_dropped_label(label, expression, state):
    after = app(metricRelabelings=[{"action": "labeldrop", "regex": label}])
    assert states([*app(), rules(expression)], [*after, rules(expression)]).get("A") == state


@rows(
    "lost, left, state",
    named_after_it=("redis", "web", "silent?"),
    with_a_release=("prod-redis", "web", "silent?"),
    its_operator_remains=("redis", "redis-operator", "silent?"),
    its_operator_is_lost=("redis-operator", "redis", None),
    another_remains=("redis-a", "redis-b", None),
    another_name=("cart", "web", None),
)
def test_a_bare_metric_and_a_lost_job(lost, left, state):
    rest = [server(), *app(left), rules("redis_up == 0")]
    assert states([*app(lost), *rest], rest).get("A") == state


def test_a_matcher_on_a_recorded_series_is_followed_to_its_target():
    read = rules({"A": 'job:x:sum{job="web"}', "B": "job:x:sum", "job:x:sum": "sum by (job) (x)"})
    assert states([*app(), *app("cart"), read], [*app("cart"), read]) == {"A": "silent"}


def test_a_monitor_whose_targets_cannot_be_listed():
    read = rules({"A": 'up{job="kubelet"}', "B": 'container_tasks{namespace="shop"}', "C": "up"})
    assert states([kubelet(), *app(), read], [*app(), read]) == {"A": "silent", "B": "silent"}


def dashboard(*queries, title="Web", **panel):
    panels = [{"title": f"P{i}", "targets": [{"expr": e}]} | panel for i, e in enumerate(queries)]
    return json.dumps({"title": title, "panels": [{"type": "row", "panels": panels}]})


def config_map(text, labels=None):
    labels = {"grafana_dashboard": "1"} if labels is None else labels
    return manifest("v1", "ConfigMap", "boards", labels=labels, data={"web.json": text})


def grafana_dashboard(**spec):
    return manifest("grafana.integreatly.org/v1beta1", "GrafanaDashboard", "web", spec=spec)


QUERY = 'rate(http_errors{job="web",pod=~"$pod"}[$__rate_interval])'
BOARD = dashboard('up{job="web"}', QUERY)
PACKED = base64.b64encode(gzip.compress(BOARD.encode())).decode()
REFERENCE = {"name": "boards", "key": "web.json"}


@rows(
    "holders, is_named",
    config_map=([config_map(BOARD)], True),
    no_label=([config_map(BOARD, {})], False),
    object=([grafana_dashboard(json=BOARD)], True),
    packed=([grafana_dashboard(gzipJson=PACKED)], True),
    reference=([grafana_dashboard(configMapRef=REFERENCE), config_map(BOARD, {})], True),
    loki=([config_map(dashboard("x", QUERY, datasource={"type": "loki"}))], False),
    loki_by_name=([config_map(dashboard("x", QUERY, datasource="Loki"))], False),
)
def test_a_panel_that_goes_empty(diff, holders, is_named):
    text = diff([*app(), *holders], [*DROPPING, *holders])[1]
    assert ("1 dashboard goes blind" in text, "  PANELS Web: P1\n" in text) == (is_named, is_named)


def test_dashboards_in_a_folder_and_one_that_cannot_be_read(diff, tmp_path):
    (folder := tmp_path / "boards").mkdir()
    (folder / "web.json").write_text("\ufeff" + BOARD)
    (folder / "broken.json").write_text("{")
    (folder / "package.json").write_text("{}")
    code, text = diff(app(), DROPPING, "--dashboards", folder, "-o", "json")
    report = json.loads(text)
    panels = [
        (each["title"], [p["title"] for p in each["panels"]]) for each in report["dashboards"]
    ]
    assert (code, panels) == (0, [("Web", ["P1"])])
    assert sum(each.startswith("1 dashboard cannot be read") for each in report["notes"]) == 1


def test_a_dashboard_gives_nothing_but_titles_and_queries(diff):
    board = config_map(dashboard(QUERY, description="hunter2", links=[{"url": "hunter2"}]))
    assert "hunter2" not in diff([*app(), board], [*DROPPING, board], "-o", "json")[1]


def test_prometheus_ties_a_bare_metric_to_its_targets(diff):
    rest = [*app("cart"), rules({"Bare": "http_errors > 0", "Shared": "http_requests > 0"})]
    today = [
        series("http_errors", "web", 12_000),
        series("http_requests", "web", 400),
        series("http_requests", "cart", 7),
        series("up", "web", 1),
    ]
    with answering(today) as url:
        code, text = diff([*app(), *rest], [*DROPPING, *rest], "--prometheus", url)
    summary = "scrapeplan: blind. Targets -0 +0 ~0; -12,400 series; 1 alert goes blind"
    assert (code, text.splitlines()[0], "  BLIND  Bare\n" in text) == (0, summary, True)


@rows(
    "status, today",
    refused=(503, []),
    another_server=(200, [series("up", "other", 1)]),
    target_is_down=(200, [series("up", "web", 1)]),
)
def test_a_server_that_does_not_tell_gives_the_offline_answer(diff, status, today):
    read = rules('http_errors{job="web"}')
    with answering(today, status) as url:
        code, text = diff([*app(), read], [*DROPPING, read], "--prometheus", url)
    assert (code, text.startswith("scrapeplan: incomplete."), "BLIND  A" in text) == (0, True, True)


@pytest.mark.skipif(not CASES.is_dir(), reason="../shared/cases is absent")
@pytest.mark.parametrize("case", ["metrics-dropped", "rule-selector-changed"])
def test_the_known_changes(capsys, tmp_path, monkeypatch, case):
    shutil.copytree(CASES / case, tmp_path / case)
    monkeypatch.chdir(tmp_path / case / "head")
    code, text, _ = scrapeplan(capsys, "diff", "-f", ".", "--base", "../base", "--fail-on", "blind")
    assert (code, "  BLIND  WebDown" in text) == (1, True)
