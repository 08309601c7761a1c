"""What gets generated, and the targets that it leads to."""

import hashlib
import random
import re

from hypothesis import given
from hypothesis import strategies as st

from scrapeplan.inventory.resources import Ref
from scrapeplan.plan import names
from scrapeplan.targets import engine
from tests.builders import (
    deployment,
    inventory,
    manifest,
    monitor_spec,
    plan,
    pod_template,
    prometheus,
    rows,
    service,
    service_monitor,
)

NATIVE = {"scrapeplan/endpoints": "[{port: 9102}]"}
RANCHER = {"field.cattle.io/workloadMetrics": '[{"port": 9102}]'}
CHART = {"prometheus.io/scrape": "true"}
NAME = "web-metrics-" + hashlib.sha256(b"deployment/web").hexdigest()[:6]


def pod(name="web-5d4f-x", owner="ReplicaSet/web-5d4f", ip="10.0.0.1", ports=None, **labels):
    labels = {"app": "web", "pod-template-hash": "5d4f"} | labels
    template = pod_template({key: value for key, value in labels.items() if value}, ports=ports)
    body = manifest(
        "v1", "Pod", name, **template["metadata"], spec=template["spec"] | {"nodeName": "n1"}
    )
    if owner:
        kind, owner_name = owner.split("/")
        reference = {"apiVersion": "apps/v1", "kind": kind, "name": owner_name, "controller": True}
        body["metadata"]["ownerReferences"] = [reference]
    return body | {"status": {"phase": "Running", "podIP": ip}}


def targets(*objects, **settings):
    planned = plan(*objects, **settings)
    return engine.predict(inventory(*objects).changed(planned.objects)).targets


def test_the_objects_of_a_workload_are_frozen():
    """Clusters hold these names and labels. A change here replaces or orphans objects."""
    metadata = {
        "name": NAME,
        "namespace": "shop",
        "annotations": {"scrapeplan/subject": "deployment/web"},
    }
    link, owner = {"scrapeplan/monitor": NAME}, {"scrapeplan/owner": "p.dev"}
    controller = ["controller_kind", "controller_name", "labelpresent_pod_template_hash"]
    assert [each.body for each in plan(deployment("web", NATIVE), owner="p.dev").objects] == [
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": metadata | {"labels": link | owner},
            "spec": {
                "clusterIP": "None",
                "publishNotReadyAddresses": True,
                "selector": {"app": "web"},
                "ports": [
                    {"name": "metrics9102", "port": 9102, "protocol": "TCP", "targetPort": 9102}
                ],
            },
        },
        {
            "apiVersion": "monitoring.coreos.com/v1",
            "kind": "ServiceMonitor",
            "metadata": metadata | {"labels": owner},
            "spec": {
                "selector": {"matchLabels": link},
                "endpoints": [
                    {
                        "port": "metrics9102",
                        "relabelings": [
                            {
                                "action": "keep",
                                "sourceLabels": [
                                    f"__meta_kubernetes_pod_{each}" for each in controller
                                ],
                                "regex": "ReplicaSet;web-[^-;]+;true",
                            },
                            {"action": "replace", "targetLabel": "job", "replacement": "web"},
                        ],
                    }
                ],
            },
        },
    ]


@rows(
    ("name", "stem"),
    dots=("a.b", "a-b"),
    leading_digit=("3scale", "m3scale"),
    long=("a" * 47 + "-b" * 100, "a" * 47),
)
def test_names_are_cleaned_and_frozen(name, stem):
    digest = hashlib.sha256(f"job/{name}".encode()).hexdigest()[:6]
    assert names.object_name(Ref("Job", "shop", name)) == f"{stem}-metrics-{digest}"


@given(st.text(), st.text())
def test_every_name_and_owner_is_valid(name, stack):
    assert re.fullmatch("[a-z][-a-z0-9]{1,61}[a-z0-9]", names.object_name(Ref("Pod", "a", name)))
    assert re.fullmatch(
        r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", names.owner(name, stack), re.ASCII
    )


COMMON = {"namespace": "shop", "instance": "10.0.0.1:9102"}
USUAL = COMMON | {
    "pod": "web-5d4f-x",
    "container": "app",
    "endpoint": "metrics9102",
    "service": NAME,
}
CHART_POD = COMMON | {"pod": "web-5d4f-x", "node": "n1", "app": "web", "pod_template_hash": "5d4f"}
CHART_SERVICE = COMMON | {
    "job": "kubernetes-service-endpoints",
    "service": "web",
    "node": "n1",
    "app": "web",
}


@rows(
    ("objects", "settings", "labels"),
    native=([deployment("web", NATIVE)], {}, USUAL | {"job": "web"}),
    spec=(
        [deployment(), monitor_spec(job="$1", labels={"team": 7})],
        {},
        USUAL | {"job": "$1", "team": "7"},
    ),
    rancher=(
        [deployment("web", RANCHER)],
        {},
        USUAL | {"job": "web-metrics", "service": "web-metrics"},
    ),
    chart=([deployment("web", CHART)], {}, CHART_POD | {"job": "kubernetes-pods"}),
    chart_slow=(
        [deployment("web", {"prometheus.io/scrape-slow": "true"})],
        {},
        CHART_POD | {"job": "kubernetes-pods-slow"},
    ),
    chart_as_native=([deployment("web", CHART)], {"labels": "native"}, USUAL | {"job": "web"}),
    chart_on_a_service=([service("web", CHART)], {}, CHART_SERVICE),
    native_on_a_service=(
        [service("web", NATIVE)],
        {},
        USUAL | {"job": "web", "service": "web", "endpoint": "metrics"},
    ),
)
def test_each_convention_keeps_its_labels(objects, settings, labels):
    assert [dict(each.labels) for each in targets(*objects, pod(), **settings)] == [labels]


EITHER = {"key": "tier", "operator": "In", "values": ["a.b", "c"]}
NOT_CANARY = {"key": "canary", "operator": "DoesNotExist"}
MANY_PORTS = {"http": 80, "admin": 81}


def cron_job(labels):
    job = {"spec": {"template": pod_template(labels, NATIVE)}}
    return manifest("batch/v1", "CronJob", "web", spec={"jobTemplate": job})


def revision(name):
    labels = {"app": "web", "rollouts-pod-template-hash": name[-1]}
    body = deployment(name, NATIVE, labels=labels) | {"kind": "ReplicaSet"}
    owner = {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Rollout",
        "name": "web",
        "controller": True,
    }
    body["metadata"]["ownerReferences"] = [owner]
    return body


NO_HASH = {"pod-template-hash": None}


@rows(
    ("objects", "expected"),
    not_a_canary_or_a_migration=(
        [
            deployment("web", NATIVE),
            pod(),
            pod("canary", "ReplicaSet/web-canary-5d4f", "10.0.0.2"),
            pod("migrate", "Job/web-migrate", "10.0.0.3"),
            pod("bare", "ReplicaSet/web-v2", "10.0.0.4", **NO_HASH),
        ],
        ["10.0.0.1:9102"],
    ),
    match_expressions=(
        [
            deployment(
                "web",
                NATIVE,
                selector={"matchLabels": {"app": "web"}, "matchExpressions": [EITHER, NOT_CANARY]},
            ),
            pod("a", tier="a.b"),
            pod("b", ip="10.0.0.2", tier="aXb"),
            pod("c", ip="10.0.0.3", tier="c", canary="1"),
        ],
        ["10.0.0.1:9102"],
    ),
    undeclared_port_with_no_service=(
        [
            deployment("web", NATIVE, MANY_PORTS, selector={"matchExpressions": [EITHER]}),
            pod("a", ports=MANY_PORTS, tier="c"),
            pod("b", ip="fd00::1", ports={}, tier="c"),
        ],
        ["10.0.0.1:9102", "[fd00::1]:9102"],
    ),
    unlabelled_cron_job=(
        [cron_job({}), pod("a", "Job/web-29000000"), pod("b", "Job/web-2", "10.0.0.2")],
        ["10.0.0.1:9102"],
    ),
    cron_job_after_a_new_release=(
        [
            cron_job({"app": "web", "helm.sh/chart": "web-1"}),
            pod("a", "Job/web-29000000", **{"helm.sh/chart": "web-2"}),
        ],
        ["10.0.0.1:9102"],
    ),
    every_revision_of_a_rollout=(
        [
            revision("web-a"),
            pod("a", "ReplicaSet/web-a", **NO_HASH, **{"rollouts-pod-template-hash": "a"}),
            pod("next", "ReplicaSet/web-b", "10.0.0.2", **NO_HASH),
            pod("deployment", ip="10.0.0.3"),
        ],
        ["10.0.0.1:9102", "10.0.0.2:9102"],
    ),
    every_revision_of_a_deployment_config=(
        [
            revision("web-1")
            | {
                "apiVersion": "v1",
                "kind": "ReplicationController",
                "spec": {"template": pod_template({"app": "web", "deployment": "web-1"}, NATIVE)},
            },
            pod("next", "ReplicationController/web-2", deployment="web-2"),
        ],
        ["10.0.0.1:9102"],
    ),
    port_that_the_service_does_not_expose=(
        [
            service("web", NATIVE, [{"name": "a", "port": 80}, {"name": "b", "port": 90}]),
            pod(ports=MANY_PORTS),
        ],
        ["10.0.0.1:9102"],
    ),
    unnamed_service_port=(
        [service("web", CHART, [{"port": 80}]), pod(ports=MANY_PORTS)],
        ["10.0.0.1:80"],
    ),
    only_the_service_that_asks=(
        [service("web", CHART), service("web2", selector={"app": "web"}), pod()],
        ["10.0.0.1:9102"],
    ),
)
def test_each_pod_of_the_subject_gives_one_target(objects, expected):
    assert sorted(each.labels["instance"] for each in targets(*objects) if each.url) == expected


DROP = {"action": "labeldrop", "regex": "id"}


@rows(
    ("endpoint", "defaults", "expected"),
    prometheus_decides_by_default=({}, {}, {}),
    stack_default=(
        {},
        {"interval": "1m", "scrapeTimeout": "20s"},
        {"interval": "1m", "scrapeTimeout": "20s"},
    ),
    default_timeout_is_capped=(
        {"interval": "5s"},
        {"scrapeTimeout": "20s"},
        {"interval": "5s", "scrapeTimeout": "5s"},
    ),
    rules_add_up=(
        {"metricRelabelings": [DROP | {"regex": "own"}]},
        {"metricRelabelings": [DROP]},
        {"metricRelabelings": [DROP, DROP | {"regex": "own"}]},
    ),
    tls_is_verified=({"scheme": "https", "params": {}}, {}, {"scheme": "https"}),
)
def test_endpoint_defaults(endpoint, defaults, expected):
    spec = monitor_spec(endpoints=[{"port": 9102} | endpoint])
    (built,) = plan(deployment(), spec, endpointDefaults=defaults).objects[1].spec["endpoints"]
    assert {k: v for k, v in built.items() if k not in ("port", "relabelings")} == expected


def asking(*endpoints):
    return [deployment(), monitor_spec(endpoints=list(endpoints))]


@rows(
    ("objects", "kinds", "checks"),
    unknown_port_name=(asking({"port": "nope"}), [], ["intent/unknown-port"]),
    the_same_endpoint_twice=(
        asking({"port": 9102}, {"port": "metrics", "path": "/metrics"}),
        ["Service", "ServiceMonitor"],
        [],
    ),
    conflicting_endpoints=(
        asking({"port": 9102}, {"port": "metrics", "interval": "5s"}),
        [],
        ["intent/conflict"],
    ),
    two_paths_with_one_set_of_labels=(
        asking({"port": 1}, {"port": 1, "path": "/b"}),
        ["Service", "ServiceMonitor"],
        ["intent/same-labels"],
    ),
    rejected_regex=(
        asking({"port": 1, "relabelings": [{"action": "keep", "regex": "(?=a)"}]}),
        [],
        ["intent/rejected"],
    ),
    timeout_above_the_servers_interval=(
        [*asking({"port": 1, "scrapeTimeout": "40s"}), prometheus()],
        [],
        ["intent/rejected"],
    ),
    unrendered_selector=(
        [deployment("web", NATIVE, labels={"app": "${APP}"})],
        [],
        ["intent/unsupported"],
    ),
    port_name_too_long=(
        [
            deployment(ports={"prometheus-metrics": 1}),
            monitor_spec(endpoints=[{"port": "prometheus-metrics"}]),
        ],
        [],
        ["intent/unsupported"],
    ),
    the_services_own_port=(
        [service("web", CHART | {"prometheus.io/port": "80"})],
        ["ServiceMonitor"],
        ["intent/service-port"],
    ),
    covered_but_for_its_parameters=(
        [deployment("web", CHART | {"prometheus.io/param_a": "b"}), service(), service_monitor()],
        ["Service", "ServiceMonitor"],
        [],
    ),
    external_name=([service("web", NATIVE, type="ExternalName")], [], ["intent/unsupported"]),
    portless_service=([service("web", NATIVE, [])], [], ["intent/unsupported"]),
    file_in_a_pod_monitor=(
        [
            cron_job({}),
            monitor_spec(
                workloads=["cronjob/web"], endpoints=[{"port": 1, "bearerTokenFile": "/t"}]
            ),
        ],
        [],
        ["intent/unsupported", "intent/overridden"],
    ),
    covered=([deployment("web", NATIVE), service(), service_monitor()], [], ["intent/covered"]),
    covered_service=(
        [deployment(), service("web", CHART), service_monitor()],
        [],
        ["intent/covered"],
    ),
    covered_on_another_path=(
        [
            deployment("web", NATIVE),
            service(),
            service_monitor(endpoints=[{"port": "metrics", "path": "/b"}]),
        ],
        ["Service", "ServiceMonitor"],
        [],
    ),
    covered_by_a_monitor_that_is_not_selected=(
        [
            deployment("web", NATIVE),
            service(),
            service_monitor(),
            prometheus(serviceMonitorSelector={"matchLabels": {"a": "b"}}),
        ],
        ["Service", "ServiceMonitor"],
        [],
    ),
    a_spec_is_never_skipped=(
        [*asking({"port": 9102}), service(), service_monitor()],
        ["Service", "ServiceMonitor"],
        [],
    ),
)
def test_what_cannot_or_need_not_be_built(objects, kinds, checks):
    planned = plan(*objects)
    assert ([e.ref.kind for e in planned.objects], [e.check for e in planned.findings]) == (
        kinds,
        checks,
    )


def test_order_never_matters_and_planning_on_an_applied_plan_changes_nothing():
    objects = [
        *(
            deployment(name, asks)
            for name, asks in zip("abc", (NATIVE, RANCHER, CHART), strict=True)
        ),
        deployment("a", RANCHER) | {"kind": "StatefulSet"},
        service("b", CHART),
        monitor_spec("x", workloads=["deployment/c"]),
        monitor_spec("y", workloads=["deployment/c"], endpoints=[{"port": 1}]),
        # Would cover a workload through the Service that we generate for it.
        service_monitor("all", selector={}, endpoints=[{"port": "metrics9102"}]),
        prometheus(),
    ]
    first = plan(*objects).objects
    assert len({each.ref for each in first}) == 9
    for seed in range(5):
        assert plan(*random.Random(seed).sample(objects, len(objects))).objects == first
    assert plan(*objects, *(each.body for each in first)).objects == first


def test_a_stack_can_limit_the_dropped_targets_that_prometheus_keeps():
    planned = plan(deployment("web", NATIVE), endpointDefaults={"keepDroppedTargets": 1})
    assert [each.spec.get("keepDroppedTargets") for each in planned.objects] == [None, 1]
