from scrapeplan.inventory.resources import Ref
from scrapeplan.targets.engine import predict
from tests.builders import deployment, inventory, manifest, rows, service, service_monitor
from tests.conformance.objects import META, container, rule, workload
from tests.targets.running import cluster, endpoints_of, monitor, outcome, pod_of, urls

SHARED = {
    "container": "app",
    "endpoint": "metrics",
    "job": "web",
    "namespace": "shop",
    "service": "web",
}
CONTROLLER = (f"{META}pod_controller_kind", f"{META}pod_controller_name")
COPY_POD_LABELS = rule("labelmap", regex=f"{META}pod_label_(.+)")


def test_a_manifest_gives_one_target_without_url_or_pod():
    (target,) = outcome(deployment(replicas=3), service(), service_monitor()).targets

    assert (target.pool, target.object) == (
        "serviceMonitor/shop/web/0",
        ("Deployment", "shop", "web"),
    )
    assert (target.scheme, target.port, target.path) == ("http", 9102, "/metrics")
    assert (target.url, target.pod, target.labels) == (None, None, SHARED)


@rows(
    "kind, controller, labels",
    deployment=("Deployment", "ReplicaSet;web-[^-;]+", {}),
    stateful_set=("StatefulSet", "StatefulSet;web", {}),
    daemon_set=("DaemonSet", "DaemonSet;web", {}),
    replica_set=("ReplicaSet", "ReplicaSet;web", {}),
    replication_controller=("ReplicationController", "ReplicationController;web", {}),
    job=("Job", "Job;web", {"job_name": "web", "batch_kubernetes_io_job_name": "web"}),
    cron_job=("CronJob", "Job;web-[0-9]{8,}", {}),
    pod=("Pod", ";", {"pod": "web"}),
)
def test_each_kind_has_its_controller_and_its_lasting_labels(kind, controller, labels):
    subject = workload(kind, "web", "shop", {"app": "web"}, [container("app", 9102)])
    rules = rule("keep", *CONTROLLER, regex=controller), COPY_POD_LABELS

    (target,) = outcome(subject, service(), monitor(*rules)).targets

    assert target.object == Ref(kind, "shop", "web")
    assert target.labels == SHARED | {"app": "web"} | labels


@rows(
    "action, source, fields, labels",
    node=("replace", f"{META}pod_node_name", {}, {}),
    node_of_the_endpoint=("replace", f"{META}endpoint_node_name", {}, {}),
    first_octet=("replace", f"{META}pod_ip", {"regex": r"(\d+)\..*"}, {}),
    upper_case_name=("uppercase", "pod", {}, {}),
    hash_of_the_address=("hashmod", "__address__", {"modulus": 2}, {}),
    port_of_the_address=("replace", "__address__", {"regex": ".*:(.*)"}, {"x": "9102"}),
    stem_of_the_controller=("replace", CONTROLLER[1], {"regex": "(.*)-[^-]+"}, {"x": "web"}),
)
def test_only_labels_that_all_pods_share_are_kept(action, source, fields, labels):
    writes_x = rule(action, source, targetLabel="x", **fields)

    (target,) = outcome(deployment(), service(), monitor(writes_x)).targets

    assert target.labels == SHARED | labels


def test_a_workload_with_pods_gets_no_stand_in():
    objects = deployment(), pod_of(deployment()), service(), service_monitor()

    assert urls(inventory(*objects)) == ["http://10.0.0.1:9102/metrics"]


def test_a_live_workload_without_pods_has_no_targets():
    (result,) = predict(cluster(deployment(), service(), service_monitor())).outcomes

    assert (result.status, result.targets, result.gaps) == ("predicted", [], ())


def test_a_live_workload_gets_a_stand_in_if_pods_may_not_be_read():
    objects = deployment(), service(), endpoints_of("web", pod_of(deployment())), service_monitor()

    assert urls(cluster(*objects, forbidden=frozenset({"Pod"}))) == [None]


def test_the_revisions_of_a_custom_resource_share_one_stand_in():
    def revision(name, port, replicas):
        spec = deployment(ports={"metrics": port}, replicas=replicas)["spec"]
        body = manifest("apps/v1", "ReplicaSet", name, spec=spec)
        body["metadata"]["ownerReferences"] = [
            {"kind": "Rollout", "name": "web", "controller": True}
        ]
        return body

    named = service(ports=[{"name": "metrics", "port": 80, "targetPort": "metrics"}])
    result = outcome(revision("web-a", 1, 0), revision("web-b", 2, 3), named, service_monitor())

    assert [(t.object, t.port) for t in result.targets] == [(("Rollout", "shop", "web"), 2)]
