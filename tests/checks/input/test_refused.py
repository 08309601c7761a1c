from dataclasses import replace

from scrapeplan.pipeline import analysis, planning
from tests.builders import (
    deployment,
    live_cluster,
    manifest,
    plan,
    prometheus,
    rows,
    service,
    service_monitor,
)
from tests.checks.worlds import ASKS, analysed, ids, inputs, pod, pod_monitor, said
from tests.inventory.kubernetes.refusals import endpoints

BAD = {"app": "web", "version": 1}


@rows(
    "objects",
    workload=[deployment(labels=BAD), service(), service_monitor()],
    under_a_pod_monitor=[deployment(labels=BAD), pod_monitor()],
    annotated=[deployment(annotations=ASKS, ports={"metrics": 9102, "a" * 16: 1})],
    service=[deployment(), service(labels=BAD), service_monitor()],
    monitor=[deployment(), service(), service_monitor(labels=BAD)],
    quoted_port=[deployment(ports={"metrics": "9102"}), service(), service_monitor()],
    server=[deployment(), service(), service_monitor(), prometheus(shards="2")],
    endpoints=[endpoints("db.example.com"), service(selector=None), service_monitor()],
)
def test_a_refusal_is_the_only_finding_and_certain_to_leave_no_target(objects):
    found = analysed(*objects)
    assert {each.check for each in found.findings} == {"input/refused"}
    assert (list(found.prediction.targets), found.prediction.unpredicted) == ([], ())


def test_the_wording():
    assert said(service(labels=BAD)) == [
        "input/refused service/shop/web: the API server refuses it: metadata.labels.version is a "
        "number, and not text | Put it in quotes."
    ]


def test_the_cluster_keeps_what_it_has():
    running = live_cluster(pod(), service(), service_monitor())
    read = replace(inputs(service_monitor(labels=BAD, endpoints=[{"port": "x"}])), cluster=running)
    found = analysis.analyse(read, planning.make_plan(read))
    assert [each.check for each in found.findings] == ["input/refused"]
    assert [each.url for each in found.prediction.targets] == ["http://10.0.0.1:9102/metrics"]


def test_a_refused_workload_keeps_its_monitor():
    refused = deployment(annotations=ASKS)
    refused["metadata"]["labels"] = BAD
    assert plan(refused).objects == plan(deployment(annotations=ASKS)).objects != ()


def test_a_refused_monitor_covers_nothing():
    objects = (deployment(annotations=ASKS), service(), service_monitor(labels=BAD))
    assert ids(*objects) == ["input/refused"]


def test_a_refused_namespace_has_no_labels_to_select_by():
    server = prometheus(serviceMonitorNamespaceSelector={"matchLabels": {"app": "web"}})
    refused = manifest("v1", "Namespace", "shop", None, labels=BAD)
    found = analysed(server, refused, deployment(), service(), service_monitor())
    assert [each.check for each in found.findings] == ["input/refused"]
    assert [each.status for each in found.prediction.outcomes] == ["not-predicted"]
