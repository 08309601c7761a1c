import json

import pytest

from tests.builders import (
    as_yaml,
    deployment,
    manifest,
    monitor_spec,
    prometheus,
    rows,
    scrapeplan,
    service,
    service_monitor,
)
from tests.checks.broken import APP, CASES, scraping
from tests.checks.worlds import ASKS, binding, pod, pod_monitor, policy, role

DROP = {"action": "drop", "sourceLabels": ["pod"], "regex": "web-2"}
ONE_DROPPED = (pod(), pod("web-2", ip="10.0.0.2"), service(), scraping(relabelings=[DROP]))


@pytest.fixture
def explain(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(objects, *arguments):
        (tmp_path / "app.yaml").write_text(as_yaml(*objects))
        return scrapeplan(capsys, "explain", "-f", "app.yaml", *arguments)

    return run


def test_text(explain):
    server = (prometheus(serviceAccountName="prom"), role(), binding())
    assert explain([*CASES["service label differs"], *server], "deploy/shop/web") == (
        1,
        "NOT SCRAPED: no Service matches the monitor\n"
        "ok    monitor   shop/web is accepted by the operator\n"
        "ok    selected  by monitoring/main (which selects anything)\n"
        "ok    rbac      RBAC lets it read shop\n"
        "FAIL  service   the selector wants app=web-svc; the closest, shop/web, has app=web\n"
        "--    pods      not reached\n"
        "--    port      not reached\n"
        "--    relabel   not reached\n"
        "--    network   not reached\n"
        "Fix:  app.yaml:58: Correct spec.selector, or the labels of the Service shop/web.\n",
        "",
    )


@rows(
    "objects, name, verdict, failed",
    generated=([deployment(annotations=ASKS)], "deploy/shop/web", "predicted", []),
    spec=([deployment(), monitor_spec()], "monitor/shop/web", "predicted", []),
    service=([*APP, service_monitor()], "svc/shop/web", "predicted", []),
    kept_pod=(ONE_DROPPED, "po/shop/web-1", "predicted", []),
    dropped_pod=(ONE_DROPPED, "po/shop/web-2", "not-scraped", ["relabel"]),
    pending_pod=(
        [*ONE_DROPPED, pod("web-3", ip=None, phase="Pending")],
        "pod/shop/web-3",
        "not-scraped",
        ["pods"],
    ),
    nobody_asked=([deployment(), service_monitor("db")], "deploy/shop/web", "not-scraped", []),
    near_miss_of_a_working_monitor=(
        [*APP, service_monitor(), deployment("web-eu"), service("web-eu")],
        "deploy/shop/web-eu",
        "not-scraped",
        ["service"],
    ),
    one_working_monitor_is_enough=(
        [*APP, scraping(port="nope"), pod_monitor()],
        "deploy/shop/web",
        "predicted",
        ["port"],
    ),
    one_endpoint_of_two=(
        [*APP, service_monitor(endpoints=[{"port": "metrics"}, {"port": "nope"}])],
        "smon/shop/web",
        "partly-scraped",
        ["port"],
    ),
    unknown_pods=([service(), service_monitor()], "smon/shop/web", "not-predicted", []),
    monitor_that_looks_in_an_unknown_namespace=(
        [*APP, service_monitor(namespace="monitoring")],
        "deploy/shop/web",
        "not-scraped",
        ["service"],
    ),
    not_selected=(CASES["label missing"], "svc/shop/web", "not-scraped", ["selected"]),
    rejected=(CASES["rejected"], "servicemonitors/shop/web", "not-scraped", ["monitor"]),
    rbac=(CASES["rbac"], "deploy/shop/web", "not-scraped", ["access"]),
    no_pods=(CASES["service selects no pods"], "deploy/shop/web", "not-scraped", ["pods"]),
    limit=(CASES["enforced limit"], "po/shop/web-1", "not-scraped", ["limit"]),
    silenced_but_still_blocked=(
        [
            *APP,
            service_monitor(annotations={"scrapeplan/silence": "scrape/network-policy"}),
            policy(),
        ],
        "smon/shop/web",
        "not-scraped",
        ["network"],
    ),
)
def test_the_step_that_fails(explain, objects, name, verdict, failed):
    code, out, _ = explain(objects, name, "-o", "json")
    report = json.loads(out)
    steps = [s["step"] for r in report["routes"] for s in r["steps"] if s["result"] == "failed"]
    assert (report["verdict"], steps) == (verdict, failed)
    assert code == (verdict in ("not-scraped", "partly-scraped"))


def test_a_broken_annotation_is_the_explanation(explain):
    broken = deployment(annotations={"prometheus.io/scrape": "true"}, ports={})
    report = json.loads(explain([broken], "deploy/shop/web", "-o", "json")[1])
    assert [(e["check"], e["message"]) for e in report["findings"]] == [
        ("annotation/no-port", report["summary"])
    ]


def test_each_rules_effect_on_request(explain):
    lines = explain(ONE_DROPPED, "po/shop/web-2", "--relabelings")[1].splitlines()
    assert '  __address__="10.0.0.2:9102"' in lines
    assert lines[-2:] == [
        '  operator     replace [__meta_kubernetes_service_name] -> job: job="web"',
        '  relabeling   drop [pod] /web-2/: DROPPED, on "web-2"',
    ]


@rows(
    "name, message",
    shape=(
        "web",
        '"web" is not KIND/NS/NAME. Write it as in deploy/shop/checkout, or as in deploy/checkout.',
    ),
    kind=(
        "cm/shop/web",
        "ConfigMap is no monitor, workload, Service, Ingress or pod. Name one of those.",
    ),
    no_namespace=("svc/wbe", 'service/wbe is not in the input. Did you mean "service/web"?'),
    name=("svc/shop/wbe", 'service/shop/wbe is not in the input. Did you mean "service/shop/web"?'),
)
def test_bad_names(explain, name, message):
    assert explain(APP, name) == (2, "", f"error: {message}\n")


def test_without_a_namespace_the_only_one_is_found(explain):
    assert explain(APP, "deploy/web") == explain(APP, "deploy/shop/web")
    assert explain([*APP, deployment(namespace="ops")], "deploy/web") == (
        2,
        "",
        "error: deployment/web is in several namespaces: ops, shop. Name one with -n.\n",
    )


def test_the_namespace_may_be_a_flag(explain):
    whole = explain(ONE_DROPPED, "po/shop/web-2")
    assert explain(ONE_DROPPED, "po/web-2", "-n", "shop") == whole
    assert explain(ONE_DROPPED, "po/shop/web-2", "-n", "shop") == whole
    assert explain(ONE_DROPPED, "po/shop/web-2", "-n", "ops") == (
        2,
        "",
        'error: "po/shop/web-2" is in shop, and -n says ops. Give one of them.\n',
    )


def test_a_custom_resource_without_pods_is_not_said_to_be_absent(explain):
    assert explain([manifest("serving.knative.dev/v1", "Service", "hello")], "svc/hello") == (
        2,
        "",
        "error: service/hello is a custom resource, and the input has none of its pods. "
        "Add --cluster, and name one of its pods.\n",
    )
