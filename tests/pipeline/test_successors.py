"""A file's promise removes nothing that works."""

import pytest

from scrapeplan.pipeline import analysis, planning
from tests.builders import deployment, manifest, prometheus, rows, service, service_monitor
from tests.pipeline.stacks import ASKS, inputs_of, linked, up
from tests.pipeline.test_existing_scrapes import SAME_LABELS
from tests.scrapers import pod_monitoring

WEB, QUIET = deployment("web", ASKS), deployment("web")
POD = manifest(
    "v1",
    "Pod",
    "web-5d4b-x",
    labels={"app": "web", "pod-template-hash": "5d4b"},
    spec=WEB["spec"]["template"]["spec"],
    status={"phase": "Running", "podIP": "192.0.2.1"},
)
POD["metadata"]["ownerReferences"] = [
    {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d4b", "controller": True}
]
SELECTED = {"release": "a"}
WAITS, HELD = ["plan/not-in-cluster"], ["plan/held", "plan/not-in-cluster"]
OURS = ["Service", "ServiceMonitor"]


def server(**labels):
    selector = {"matchLabels": labels or SELECTED}
    return prometheus(serviceMonitorSelector=selector, podMonitorSelector=selector)


def pod_monitor(labels=SELECTED, port="metrics"):
    endpoints = [{"port": port, "relabelings": SAME_LABELS}]
    spec = {"selector": {"matchLabels": {"app": "web"}}, "podMetricsEndpoints": endpoints}
    return manifest("monitoring.coreos.com/v1", "PodMonitor", "web", labels=labels, spec=spec)


def second_run(first, files, deployed=(), forbidden=(), **settings):
    """`deployed` is what has reached the cluster since the first run. RBAC is not checked."""
    cluster, state = up([*first, server()], layout=settings.get("layout", "per-subject"))
    inputs = inputs_of(files, [*cluster, *deployed], (*forbidden, "Role"), **settings)
    plan = planning.make_plan(inputs, state)
    return plan, sorted(each.check for each in analysis.findings_on_ours(inputs, plan))


BY_SERVICE = service_monitor(
    labels=SELECTED, endpoints=[{"port": "metrics", "relabelings": SAME_LABELS}]
)
BLIND = {"forbidden": ["Prometheus"], "monitorLabels": SELECTED}


@rows(
    "files, deployed, settings, kept, checks",
    monitor_in_a_file=([WEB, pod_monitor()], [], {}, OURS, WAITS),
    monitor_applied=([WEB, pod_monitor()], [pod_monitor()], {}, [], ["intent/covered"]),
    label_in_a_file=([WEB, pod_monitor()], [pod_monitor(labels=None)], {}, OURS, WAITS),
    port_in_a_file=([WEB, pod_monitor()], [pod_monitor(port="other")], {}, OURS, WAITS),
    selector_in_a_file=(
        [WEB, pod_monitor(labels=None), prometheus()],
        [pod_monitor(labels=None)],
        {},
        OURS,
        WAITS,
    ),
    servers_out_of_sight=([WEB, pod_monitor(None)], [pod_monitor(None)], BLIND, OURS, WAITS),
    servers_out_of_sight_and_labels_fit=(
        [WEB, pod_monitor()],
        [pod_monitor()],
        BLIND,
        OURS,
        ["intent/not-covered", "scrape/duplicate"],
    ),
    its_service_in_a_file=([WEB, service(), BY_SERVICE], [BY_SERVICE], {}, OURS, HELD),
    its_service_in_a_file_and_workloads_out_of_sight=(
        [WEB, service(), BY_SERVICE],
        [BY_SERVICE],
        {"forbidden": ["Deployment", "Pod"]},
        OURS,
        HELD,
    ),
    annotation_replaced_by_a_file=([QUIET, pod_monitor()], [], {}, OURS, HELD),
    another_scraper_is_no_successor=([QUIET, pod_monitor()], [pod_monitoring()], {}, OURS, HELD),
    annotation_replaced=([QUIET, pod_monitor()], [pod_monitor()], {}, [], []),
    annotation_removed=([QUIET], [], {}, [], []),
    annotation_moved_to_a_service_in_a_file=(
        [QUIET, service(annotations=ASKS)],
        [],
        {},
        [*OURS, "ServiceMonitor"],
        HELD,
    ),
    annotation_moved_to_a_service=(
        [QUIET, service(annotations=ASKS)],
        [service()],
        {},
        ["ServiceMonitor"],
        [],
    ),
)
@pytest.mark.parametrize("layout", ["per-subject", "shared"])
def test_ours_stays_until_its_successor_works(files, deployed, settings, kept, checks, layout):
    plan, found = second_run([WEB, POD], files, deployed, layout=layout, **settings)
    assert ([each.ref.kind for each in plan.objects], found) == (kept, checks)


def test_the_finding_names_the_monitor_that_is_not_there():
    (finding,) = second_run([WEB, POD], [WEB, pod_monitor()])[0].findings
    assert finding.message == (
        "podmonitor/shop/web would scrape port 9102, path /metrics, but the cluster does not have "
        "that monitor as the files do, or no Prometheus there selects it, so ours stays"
    )


@rows(
    "declared, labels, checks",
    another_value=(server(release="b"), {"release": "a"}, WAITS),
    another_key=(server(team="b"), {"release": "a", "team": "b"}, []),
    any_monitor=(prometheus(), {"release": "a"}, []),
)
def test_a_selector_in_a_file_hides_no_monitor(declared, labels, checks):
    plan, _ = second_run([WEB], [WEB, declared])
    assert plan.objects[1].labels == labels | {"scrapeplan/owner": "us"}
    assert [each.check for each in plan.findings] == checks


def test_a_monitor_must_suit_the_server_that_runs():
    slow = deployment("web", {"scrapeplan/endpoints": "[{port: 9102, scrapeTimeout: 45s}]"})
    declared = server()
    declared["spec"]["scrapeInterval"] = "1m"
    plan, _ = second_run([WEB], [slow, declared])
    assert [each.check for each in plan.findings] == ["intent/rejected", "plan/held"]


def selected(objects):
    objects[1]["metadata"]["labels"] = SELECTED
    return objects


@rows(
    "edited, is_applied, value",
    selector_in_a_file=(linked("web", value="new"), False, "web"),
    selector_applied=(linked("web", value="new"), True, "new"),
    another_monitor_in_a_file=(linked("web", value="new", monitor="next"), False, "web"),
)
def test_a_services_label_follows_the_monitor_that_runs(edited, is_applied, value):
    files = [QUIET, *selected(edited)]
    plan, _ = second_run([QUIET, POD, *selected(linked("web"))], files, files[2:] * is_applied)
    assert [each.labels for each in plan.patches] == [{"cattle.io/metrics": value}]


RENAMED = deployment("store", ASKS)


@rows(
    "files, deployed, is_held",
    renamed_in_a_file=([RENAMED], [], True),
    the_new_one_runs=([RENAMED], [RENAMED], False),
    the_new_one_does_not_ask=([deployment("store")], [], False),
    request_removed_beside_a_new_workload=([QUIET, RENAMED], [], False),
)
@pytest.mark.parametrize("layout", ["per-subject", "shared"])
def test_a_renamed_workload_keeps_its_monitor_until_the_new_one_runs(
    files, deployed, is_held, layout
):
    plan, checks = second_run([WEB, POD], files, deployed, layout=layout)
    assert (bool(plan.refs("delete")), checks) == (not is_held, HELD if is_held else [])


@rows("forbidden", pods_listed=[], pods_forbidden=["Pod"])
def test_an_operators_predicted_objects_neither_hold_nor_replace_a_monitor(forbidden):
    exporter = deployment("exporter", {"scrapeplan/endpoints": "[{port: 9187}]"})
    monitored = {"monitoring": {"enablePodMonitor": True}}
    postgres = manifest("postgresql.cnpg.io/v1", "Cluster", "pg", spec=monitored)
    labels = {"app": "rook-ceph-mgr", "rook_cluster": "shop"}
    manager = deployment("mgr", {"scrapeplan/endpoints": "[{port: 9283}]"}, labels=labels)
    ceph = manifest(
        "ceph.rook.io/v1", "CephCluster", "ceph", spec={"monitoring": {"enabled": True}}
    )
    cluster, state = up([exporter, manager, prometheus()])
    plan = planning.make_plan(inputs_of([postgres, ceph, manager], cluster, forbidden), state)
    assert {(change.ref.name.partition("-")[0], change.action) for change in plan.changes} == {
        ("exporter", "delete"),
        ("mgr", "keep"),
    }
