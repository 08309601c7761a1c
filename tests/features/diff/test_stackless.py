"""With no stack, only scrapeplan's own requests get generated monitors in a comparison."""

from tests.builders import deployment, plan, rows, service, service_monitor
from tests.features.diff.test_refused_updates import report

CHART = {"prometheus.io/scrape": "true", "prometheus.io/port": "9102"}
NATIVE = {"scrapeplan/endpoints": "[{port: 9102}]"}
RANCHER = {"field.cattle.io/workloadMetrics": '[{"port": 9102}]'}
OTHER = deployment("other", CHART)
RENDERED = [OTHER, *(resource.body for resource in plan(OTHER).objects)]


@rows(
    "annotations, others, is_lost",
    prometheus_io=(CHART, [], True),
    rancher=(RANCHER, [], True),
    our_own=(NATIVE, [], False),
    a_convention_that_scrapeplan_serves_here=(CHART, RENDERED, False),
)
def test_the_only_monitor_is_deleted(capsys, monkeypatch, tmp_path, annotations, others, is_lost):
    app = [deployment("web", annotations), service(), *others]
    found = report(capsys, monkeypatch, tmp_path, [*app, service_monitor()], app)
    assert [len(found["targets"][key]) for key in ("removed", "changed")] == [is_lost, not is_lost]


def test_a_new_annotated_workload_is_no_news(capsys, monkeypatch, tmp_path):
    found = report(capsys, monkeypatch, tmp_path, [service()], [service(), OTHER])
    assert (found["verdict"], found["findings"]) == ("no changes", [])


def test_an_annotation_that_is_left_on_the_old_port(capsys, monkeypatch, tmp_path):
    moved = deployment("other", CHART, {"metrics": 9200})
    found = report(capsys, monkeypatch, tmp_path, [OTHER], [moved])
    assert [finding["message"] for finding in found["findings"]] == [
        "its annotation names port 9102, and deployment/shop/other does not declare it. "
        "It declares metrics (9200), which nothing scrapes"
    ]


def behind_the_service(app="web", **ports):
    selector = {"matchLabels": {"tier": "front"}}
    return deployment(ports=ports, labels={"app": app, "tier": "front"}, selector=selector)


@rows(
    "edited, verdict",
    port_renamed=(behind_the_service(telemetry=9102), "incomplete"),
    pods_relabelled=(behind_the_service("shop", metrics=9102), "incomplete"),
    port_renumbered=(behind_the_service(metrics=9200), "no changes"),
    port_added=(behind_the_service(metrics=9102, http=8080), "no changes"),
)
def test_the_pods_behind_an_annotated_service(capsys, monkeypatch, tmp_path, edited, verdict):
    ports = [{"name": "metrics", "port": 80, "targetPort": "metrics"}]
    annotated = service(annotations={"prometheus.io/scrape": "true"}, ports=ports)
    before = [annotated, behind_the_service(metrics=9102)]
    found = report(capsys, monkeypatch, tmp_path, before, [annotated, edited])
    assert found["verdict"] == verdict
