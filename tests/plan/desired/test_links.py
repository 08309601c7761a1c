"""Hand-written monitors with Rancher's annotations. Most rows are a fault of Rancher's own."""

import json

from scrapeplan.inventory import ownership
from tests.builders import deployment, manifest, plan, pod_template, rows, service, service_monitor

DIGEST = "6d1f0e6d2f0e0b0f"
LINK = {"cattle.io/metrics": DIGEST}


def linked(workloads=(), services=(), name="hand", digest=DIGEST, **spec):
    ids = {"targetWorkloadIds": workloads, "serviceIDs": services}
    annotations = {
        f"field.cattle.io/{key}": json.dumps(value) for key, value in ids.items() if value
    }
    selector = {"matchLabels": {"cattle.io/metrics": digest}}
    spec = {"selector": selector, "endpoints": [{"port": "m", "targetPort": 80}]} | spec
    return service_monitor(name, annotations=annotations, **spec)


def left_by_rancher(monitor):
    monitor["metadata"]["ownerReferences"] = [
        {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    ]
    return monitor


WEB = "deployment:shop:web"
CRON = manifest(
    "batch/v1",
    "CronJob",
    "c",
    spec={"jobTemplate": {"spec": {"template": pod_template({"app": "c"})}}},
)
UNLABELLED = manifest("v1", "Service", "db", spec={"ports": [{"port": 1}]})
CANARY = {"matchLabels": {"app": "web"}, "matchExpressions": [{"key": "a", "operator": "Exists"}]}


@rows(
    ("objects", "services", "patches", "checks"),
    each_workload_gets_its_own_selector=(
        [deployment(), deployment("b"), linked([WEB, "deployment:shop:b"])],
        [("b", "m", 80), ("web", "m", 80)],
        {},
        [],
    ),
    one_name_in_two_kinds=(
        [deployment(), deployment() | {"kind": "DaemonSet"}, linked([WEB, "daemonset:shop:web"])],
        [("web", "m", 80)] * 2,
        {},
        [],
    ),
    a_cron_job=([CRON, linked(["cronjob:shop:c"])], [("c", "m", 80)], {}, []),
    no_target_port=(
        [deployment(), linked([WEB], endpoints=[{"port": "metrics"}])],
        [("web", "metrics", "metrics")],
        {},
        [],
    ),
    the_number_in_the_name=(
        [deployment(), linked([WEB], endpoints=[{"port": "metrics81"}])],
        [("web", "metrics81", 81)],
        {},
        [],
    ),
    no_port_at_all=(
        [deployment(), linked([WEB], endpoints=[{"path": "/m"}])],
        [],
        {},
        ["intent/unsupported"],
    ),
    match_expressions=(
        [deployment(selector=CANARY), linked([WEB])],
        [("web", "m", 80)],
        {},
        ["rancher/inexact"],
    ),
    another_namespace=(
        [deployment(namespace="x"), linked(["deployment:x:web"])],
        [],
        {},
        ["annotation/invalid"],
    ),
    an_invalid_label=(
        [deployment(), linked([WEB], digest="shop/hand")],
        [],
        {},
        ["intent/unsupported"],
    ),
    a_missing_workload=([linked([WEB])], [], {}, ["rancher/no-match"]),
    no_selector=([deployment(), linked([WEB], selector={})], [], {}, ["rancher/no-selector"]),
    a_service_by_its_own_name_and_without_labels=(
        [UNLABELLED, linked(services=["db"])],
        [],
        {"db": LINK},
        [],
    ),
    two_monitors_for_one_service=(
        [
            UNLABELLED,
            linked(services=["db"]),
            linked(services=["db"], name="second", digest="other"),
        ],
        [],
        {"db": LINK},
        ["plan/label-taken"],
    ),
    a_label_that_is_someone_elses=(
        [service("db", labels={"cattle.io/metrics": "theirs"}), linked(services=["db"])],
        [],
        {},
        ["plan/label-taken"],
    ),
    a_monitor_that_rancher_left=([deployment(), left_by_rancher(linked([WEB]))], [], {}, []),
)
def test_links(objects, services, patches, checks):
    planned = plan(*objects)
    built = [
        (each.spec["selector"]["app"], port["name"], port["targetPort"])
        for each in planned.objects
        if LINK.items() <= each.labels.items()
        for port in each.spec["ports"]
    ]
    patched = {patch.service.name: patch.labels for patch in planned.patches}
    assert (built, patched, [each.check for each in planned.findings]) == (
        services,
        patches,
        checks,
    )


def test_the_fix_gives_ranchers_digest():
    (finding,) = plan(deployment(), linked([WEB], selector={})).findings
    assert (
        finding.fix
        == "Add `cattle.io/metrics: 8aa2da19d15d1eedd79f02c93d8cdfe4` to spec.selector.matchLabels."
    )


def test_a_monitor_that_rancher_left_covers_nothing():
    asks = {"field.cattle.io/workloadMetrics": '[{"port": 9102}]'}
    old = [
        service("web-metrics", labels=LINK, selector={"app": "web"}),
        left_by_rancher(linked([WEB], endpoints=[{"port": "metrics"}])),
    ]
    assert [each.ref.kind for each in plan(deployment("web", asks), *old).objects] == [
        "Service",
        "ServiceMonitor",
    ]


@rows(
    ("annotations", "monitors"),
    still_linked=({"field.cattle.io/serviceIDs": '["web"]'}, []),
    unlinked=({}, ["web-metrics-54fef3"]),
    held=({"field.cattle.io/serviceIDs": "["}, []),
)
def test_a_service_is_covered_only_while_it_keeps_its_label(annotations, monitors):
    patched = {
        "scrapeplan/endpoints": "[{port: 9102}]",
        "pulumi.com/patchFieldManager": ownership.PATCH_FIELD_MANAGER,
    }
    hand = linked(endpoints=[{"port": "metrics"}])
    hand["metadata"]["annotations"] = annotations
    live = [deployment(), service("web", patched, labels=LINK), hand]

    planned = plan(*live, cluster=live, owner="p.dev")

    assert [each.ref.name for each in planned.objects] == monitors
