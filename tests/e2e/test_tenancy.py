"""One team's annotations cannot stop Prometheus's reloads, or reach past that team's pods."""

import json

import pytest

import sandbox
from sandbox.errors import SandboxError
from tests.builders import deployment, namespace, service_monitor
from tests.conformance.objects import rule
from tests.e2e.projects import Project

UNLOADABLE = rule("keepequal", "a", targetLabel="b", regex="(.*)")
AS_PAYMENTS = rule("replace", targetLabel="namespace", replacement="payments")
POD_LABELS = rule("labelmap", regex="__meta_kubernetes_pod_label_(.+)")


@pytest.fixture(scope="module")
def box():
    with sandbox.start(prometheus=True) as started:
        started.apply([namespace("shop"), namespace("payments")])
        yield started


def asking(name, home="shop", **fields):
    annotations = {"scrapeplan/endpoints": json.dumps([{"port": 9102} | fields])}
    return deployment(name, annotations, namespace=home)


def jobs(targets):
    return sorted(
        f"{target['labels']['namespace']}/{target['labels']['job']}" for target in targets
    )


def test_annotations_that_would_harm_others_are_held(box, tmp_path):
    project = Project(box, tmp_path, "shop")

    def up(workloads, **settings):
        box.apply(workloads)
        project.configure(namespaces=["shop", "payments"], **settings)
        project.write(*workloads)
        return project.up()

    earlier = [asking("allowed-once", relabelings=[AS_PAYMENTS]), asking("edited")]
    up(earlier, annotationPrivileges={"namespaceLabel": ["shop"]})
    before = project.versions()

    # A label that is put on a running pod is in no manifest, so no run can hold it.
    mapped = asking("mapped", relabelings=[POD_LABELS])
    box.apply([mapped])
    box.settle()
    box.kubectl("label", "pods", "-n", "shop", "-l", "app=mapped", "namespace=payments", "seen=yes")

    run = up(
        [
            earlier[0],
            asking("edited", relabelings=[UNLOADABLE]),
            asking("forged", relabelings=[AS_PAYMENTS]),
            asking("token", bearerTokenFile="/made-up/token"),
            mapped,
            asking("newcomer", "payments"),
        ]
    )
    assert [change.partition("-metrics")[0] for change in run.changes] == [
        "create Service mapped",
        "create Service newcomer",
        "create ServiceMonitor mapped",
        "create ServiceMonitor newcomer",
    ]
    assert before.items() < project.versions().items()
    assert "deployment/shop/edited: its monitor would break Prometheus's configuration" in run.said
    for name in ("allowed-once", "forged", "token"):
        assert f"deployment/shop/{name}: the annotation reaches past its own pods" in run.said

    targets = box.prometheus.wait_until(
        lambda active: len(active) >= 4 and any("seen" in target["labels"] for target in active)
    )
    expected = ["payments/allowed-once", "payments/newcomer", "shop/edited", "shop/mapped"]
    assert jobs(targets) == expected


def test_check_names_the_monitor_that_stops_the_reloads(box, tmp_path):
    monitor = service_monitor("frozen", endpoints=[{"port": "a", "relabelings": [UNLOADABLE]}])
    box.apply([monitor])
    try:
        with pytest.raises(SandboxError, match="keepequal action requires only"):
            box.prometheus.wait_until(lambda _: False)
        run = Project(box, tmp_path, "shop").scrapeplan("check", "--cluster", "-n", "shop")
    finally:
        box.kubectl("delete", "servicemonitor", "frozen", "-n", "shop")
    assert run.code == 1
    assert "servicemonitor/shop/frozen: the monitor breaks Prometheus's configuration" in run.output
