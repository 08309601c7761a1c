import json
import re

import pytest

from scrapeplan.parsing import documents
from tests.builders import (
    CORPUS,
    ROOT,
    deployment,
    manifest,
    needs_corpus,
    prometheus,
    rows,
    scrapeplan,
    service,
    service_monitor,
)
from tests.features.migrate.old_jobs import (
    ASKS,
    CHART,
    META,
    SCRAPE,
    copy,
    job,
    rancher_monitor,
    rancher_service,
    workload_metrics,
)

WEB = deployment(annotations=ASKS)
SLOW = {"prometheus.io/scrape-slow": "true", "prometheus.io/port": "9102"}
SETTING = "scrapeplan:annotationJobs"
DROP_GO = {"action": "drop", "source_labels": ["__name__"], "regex": "go_.*"}
OLD_NAMES = [copy("namespace", "kubernetes_namespace"), copy("pod_name", "kubernetes_pod_name")]


def outcomes(report):
    return [
        (e["status"], *(d["name"] for d in e["differences"]), *filter(None, [e["reason"]]))
        for e in report["targets"]
    ]


def test_the_charts_jobs_need_no_settings(run):
    objects = [deployment(annotations=ASKS), service(annotations=ASKS)]
    objects += [deployment("slow", SLOW), service("slow", SLOW)]
    code, report = run("migrate", objects=objects, jobs=CHART)
    assert (code, outcomes(report)) == (0, [("identical",)] * 4)
    assert (report["settings"], report["unmatched"]) == ({}, [])


@rows(
    ("old", "changed"),
    job_name=(job(job_name="pods$1"), ["job"]),
    no_honor_labels=(job(honor_labels=False), ["honorLabels"]),
    interval=(job(scrape_interval="5s"), ["interval", "timeout"]),
    metric_relabelings=(job(metric_relabel_configs=[DROP_GO]), ["metricRelabelings"]),
    other_names=(
        job(labels=OLD_NAMES),
        [
            *("app", "kubernetes_namespace", "kubernetes_pod_name", "namespace", "node", "pod"),
            "pod_template_hash",
        ],
    ),
    only_a_label_that_manifests_lack=(
        job(labels=[*job()["relabel_configs"][6:], copy("pod_name", "instance")]),
        ["instance"],
    ),
    text_that_yaml_would_retype=(
        job(labels=[*job()["relabel_configs"][6:], {"target_label": "a", "replacement": "1e3"}]),
        ["a"],
    ),
)
def test_the_printed_settings_undo_each_difference(run, old, changed):
    jobs = json.dumps([old])
    code, report = run("migrate", objects=[WEB], jobs=jobs)
    assert (code, outcomes(report)) == (1, [("changed", *changed)])
    text = run("migrate", objects=[WEB], jobs=jobs, text=True)[1]
    (printed,) = documents.parse(text.partition("stack file:\n")[2].partition("With it")[0])
    assert printed.data == report["settings"]
    code, report = run("migrate", objects=[WEB], jobs=jobs, annotationJobs=printed.data[SETTING])
    assert (code, outcomes(report), report["settings"]) == (0, [("identical",)], {})


def test_each_of_the_four_jobs_is_matched_on_its_own(run):
    jobs = [each | {"job_name": f"job-{i}"} for i, each in enumerate(CHART)]
    objects = [WEB, service(annotations=ASKS), deployment("s", SLOW), service("s", SLOW)]
    report = run("migrate", objects=objects, jobs=jobs)[1]
    names = {k: v["relabelings"][0]["replacement"] for k, v in report["settings"][SETTING].items()}
    assert names == {
        "pods": "job-0",
        "podsSlow": "job-1",
        "services": "job-2",
        "servicesSlow": "job-3",
    }
    assert report["countsWithSettings"] == {"lost": 0, "changed": 0, "gained": 0, "identical": 4}


def test_the_cut_over_rule_is_not_copied_into_our_monitors(run):
    rule = {"action": "drop", "source_labels": [f"{META}namespace"], "regex": "shop"}
    report = run("migrate", objects=[WEB], jobs=[job(labels=[rule, *OLD_NAMES])])[1]
    actions = [each["action"] for each in report["settings"][SETTING]["pods"]["relabelings"]]
    assert (actions, report["countsWithSettings"]["gained"]) == (["replace", "replace"], 1)


HTTPS = deployment(annotations=ASKS | {"prometheus.io/scheme": "https"})
UNVERIFIED = {"tls_config": {"insecure_skip_verify": True}}


@rows(
    ("objects", "old", "expected", "unmatched"),
    credentials=([WEB], job(basic_auth={"password": "x"}), [("changed", "credentials")], 1),
    tls=([HTTPS], job(**UNVERIFIED), [("changed", "credentials")], 1),
    tls_of_a_plain_text_scrape=([WEB], job(**UNVERIFIED), [("identical",)], 1),
    proxy=([WEB], job(proxy_url="http://proxy"), [("changed", "options")], 1),
    defaults_spelled_out=([WEB], job(follow_redirects=True), [("identical",)], 0),
    limit=([WEB], job(sample_limit=5), [("changed", "limits")], 1),
    path=(
        [WEB],
        job(metrics_path="/m"),
        [("lost", "we scrape only :9102/metrics"), ("gained",)],
        1,
    ),
    no_port=(
        [deployment(annotations=SCRAPE, ports={})],
        job(),
        [("lost", "prometheus.io/scrape has no port, and no TCP port is declared")],
        0,
    ),
    ignored=(
        [deployment(annotations=ASKS | {"scrapeplan/ignore": "true"})],
        job(),
        [("lost", "nothing that scrapeplan reads asks for it")],
        0,
    ),
    port_beside_the_service=(
        [deployment(ports={"metrics": 9102, "admin": 9000}), service(annotations=SCRAPE)],
        job("service"),
        [("lost", "we scrape only :9102/metrics"), ("identical",)],
        0,
    ),
    covered=(
        [WEB, service(), service_monitor(endpoints=[{"port": "metrics", "honorLabels": True}])],
        job(labels=[copy("namespace", "namespace"), copy("pod_name", "pod")]),
        [
            (
                *("changed", "job", "container", "endpoint", "service"),
                "the hand-written servicemonitor/shop/web scrapes it, and we do not",
            )
        ],
        0,
    ),
)
def test_what_no_setting_matches(run, objects, old, expected, unmatched):
    code, report = run("migrate", objects=objects, jobs=[old])
    assert (outcomes(report), len(report["unmatched"])) == (expected, unmatched)
    assert code == (expected != [("identical",)])


DENY = manifest("networking.k8s.io/v1", "NetworkPolicy", "deny", spec={"podSelector": {}})


@rows(
    ("objects", "old", "said"),
    no_target=([deployment()], job(), "nothing is proven"),
    other_discovery=([WEB], job(consul_sd_configs=[{"server": "c"}]), "what consul_sd_configs"),
    blocked=([WEB, prometheus(), DENY], job(), "[scrape/network-policy]"),
)
@pytest.mark.parametrize("layout", ["per-subject", "shared"])
def test_what_is_not_proven_is_not_safe(run, objects, old, said, layout):
    code, text = run("migrate", f"--layout={layout}", objects=objects, jobs=[old], text=True)
    assert (code, text[:8], said in text, "To cut over" in text) == (1, "NOT SAFE", True, False)


@rows(
    ("arguments", "code", "ready", "blocked", "regex"),
    all=((), 1, ["pay", "shop"], ["bad"], "pay|shop"),
    ready=(("-n", "shop"), 0, ["shop"], [], "shop"),
    even_so=(("-n", "bad"), 1, [], ["bad"], "bad"),
)
def test_cut_over_goes_by_namespace(run, arguments, code, ready, blocked, regex):
    objects = [deployment(annotations=ASKS, namespace=each) for each in ("shop", "pay", "bad")]
    given = {"objects": objects, "namespaces": ["pay", "shop"]}
    found, report = run("migrate", *arguments, jobs=[job()], **given)
    rule = {"action": "drop", "source_labels": [f"{META}namespace"], "regex": regex}
    assert (found, report["cutOver"]) == (code, {"ready": ready, "blocked": blocked, "rule": rule})


def test_alerts_on_an_old_label_are_named(run):
    alerts = [
        {"alert": "Down", "expr": 'up{kubernetes_namespace="shop"} == 0'},
        {"alert": "Fine", "expr": 'up{job="kubernetes-pods"} == 0'},
    ]
    spec = {"groups": [{"name": "g", "rules": alerts}]}
    rule = manifest("monitoring.coreos.com/v1", "PrometheusRule", "r", spec=spec)
    report = run("migrate", objects=[WEB, rule], jobs=[job(labels=OLD_NAMES)])[1]
    assert [each["name"] for each in report["alerts"]] == ["Down"]


STATIC = {"job_name": "db", "static_configs": [{"targets": ["db:9187"]}]}


@rows(
    ("jobs", "arguments", "code", "said"),
    default=([job(), STATIC], (), 0, "SAFE: 0 lost, 0 changed, 0 gained, 1 identical"),
    named=([job(), STATIC], ("--job", "db"), 1, "a static target, which no Monitor spec has"),
    misspelt=([STATIC], ("--job", "dbs"), 2, 'there is no job "dbs". Did you mean "db"?'),
    none_reads_annotations=([STATIC], (), 2, "Name one with --job: db."),
    no_jobs=(None, (), 2, "There is nothing to migrate from"),
)
def test_which_jobs_retire(run, jobs, arguments, code, said):
    found, text = run("migrate", *arguments, objects=[WEB], jobs=jobs, text=True)
    assert (found, said in text) == (code, True), text


KEEPS_TLS = re.search(
    r"(?s)```yaml\n(.*?)```", (ROOT / "docs/reference/checks/migration.md").read_text()
)[1]
SECURE = [deployment(annotations=workload_metrics("HTTPS")), rancher_monitor(scheme="https")]


@rows(
    ("objects", "expected", "needed", "checks"),
    plain=([deployment(annotations=workload_metrics()), rancher_monitor()], "identical", None, []),
    tls=(SECURE, "changed", "a target is changed", ["migration/tls-verified"]),
    tls_kept_as_documented=([*SECURE, KEEPS_TLS], "identical", None, []),
    annotation_gone=([deployment(), rancher_monitor()], "lost", "a target is lost", []),
    no_workload=([rancher_monitor()], None, "nothing of ours takes its place", []),
)
def test_rancher(run, objects, expected, needed, checks):
    code, report = run("migrate", objects=[*objects, rancher_service(), service()])
    assert [each["status"] for each in report["targets"]] == [expected] * bool(expected)
    assert [(each["object"]["name"], each["needed"]) for each in report["rancher"]] == [
        ("web", needed),
        ("web-metrics", needed),
    ]
    assert [each["check"] for each in report["findings"]] == checks
    assert code == (expected != "identical")


@needs_corpus
def test_the_guide_shows_a_real_report(capsys):
    folder = CORPUS / "sock-shop"
    jobs = folder / "manifests-monitoring/04-prometheus-configmap.yaml"
    out = scrapeplan(capsys, "migrate", "-f", folder, "--scrape-config", jobs)[1]
    shown = re.search(r"(?s)```\n(NOT SAFE.*?)```", (ROOT / "docs/migration.md").read_text())[1]
    assert [part for part in shown.split("...\n") if part not in out] == []


@needs_corpus
def test_istios_copy_of_the_chart_differs_only_in_its_interval(capsys):
    jobs = CORPUS / "istio/addons/prometheus.yaml"
    arguments = ("-f", CORPUS / "istio", "--scrape-config", jobs, "-o", "json")
    report = json.loads(scrapeplan(capsys, "migrate", *arguments)[1])
    timing = {"interval": "15s", "scrapeTimeout": "10s"}
    assert report["settings"] == {SETTING: {"pods": timing, "services": timing}}
    assert report["countsWithSettings"] == {"lost": 0, "changed": 0, "gained": 0, "identical": 3}
