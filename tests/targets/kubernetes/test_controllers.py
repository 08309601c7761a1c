from scrapeplan.inventory.resources import Ref
from scrapeplan.targets.engine import predict
from scrapeplan.targets.kubernetes.controllers import with_controller_updates
from scrapeplan.targets.template_scrapes import monitors_by_endpoint
from tests.builders import (
    deployment,
    inventory,
    manifest,
    prometheus,
    rows,
    service,
    service_monitor,
)
from tests.conformance.objects import container
from tests.targets.running import cluster, endpoints_of, pod_of, urls

WEB, POD = Ref("Deployment", "shop", "web"), Ref("Pod", "shop", "web-abc-1")
BY_NAME = [{"name": "metrics", "port": 80, "targetPort": "metrics"}]
URL = "http://10.0.0.1:9102/metrics"


def live():
    """As the API server has it: with defaults, and with what a webhook has injected."""
    web = deployment(annotations={"port": "9102", "gone": "soon"})
    web["spec"]["template"]["spec"]["containers"][0]["ports"][0] |= {"protocol": "TCP"}
    pod = pod_of(web)
    pod["metadata"]["labels"]["mesh"] = "on"
    pod["metadata"]["annotations"]["port"] = "15020"
    pod["spec"]["containers"].append(container("proxy", 15090))
    defaulted = service(ports=[BY_NAME[0] | {"protocol": "TCP"}], type="ClusterIP")
    return cluster(web, pod, defaulted, endpoints_of("web", pod), service_monitor())


def applied(before, *manifests, remove=()):
    return with_controller_updates(
        before, before.overlay(inventory(*manifests)).changed(remove=remove)
    )


def test_manifests_that_lack_only_defaults_change_nothing():
    before = live()
    after = applied(
        before, deployment(annotations={"port": 9102, "gone": "soon"}), service(ports=BY_NAME)
    )

    assert after.get(POD) is before.get(POD)
    assert after.of_kind("Endpoints") == before.of_kind("Endpoints") != []


@rows(
    "manifests, remove, expected",
    new_port_number=([deployment(ports={"metrics": 1})], [], ["http://10.0.0.1:1/metrics"]),
    renamed_port=([deployment(ports={"http": 9102})], [], []),
    new_pod_labels=([deployment(labels={"app": "shop"})], [], []),
    scaled_to_zero=([deployment(replicas=0)], [], []),
    new_selector=([service(selector={"app": "other"})], [], []),
    new_target_port=(
        [service(ports=[{"name": "metrics", "port": 2}])],
        [],
        ["http://10.0.0.1:2/metrics"],
    ),
    new_service=([service("b", labels={"app": "web"}, selector={"app": "web"})], [], [URL, URL]),
    new_workload_behind_the_service=([deployment("zed", labels={"app": "web"})], [], [URL, None]),
    unrelated_workload=([deployment("other")], [], [URL]),
    deleted_workload=([], [WEB], []),
    deleted_service=([service_monitor(selector={})], [Ref("Service", "shop", "web")], []),
)
def test_targets_follow_a_change(manifests, remove, expected):
    assert urls(applied(live(), *manifests, remove=remove)) == expected


def test_a_rebuilt_pod_keeps_what_was_injected():
    changed = deployment(
        annotations={"port": "9102", "new": "yes"}, labels={"app": "web", "v": "2"}
    )

    pod = applied(live(), changed).get(POD)

    assert pod.labels == {"app": "web", "v": "2", "mesh": "on", "pod-template-hash": "abc"}
    assert pod.annotations == {"port": "15020", "new": "yes"}
    assert [each["name"] for each in pod.spec["containers"]] == ["app", "proxy"]


def test_a_pod_that_moves_to_the_host_network_gets_its_nodes_address():
    moved = deployment()
    moved["spec"]["template"]["spec"]["hostNetwork"] = True

    assert urls(applied(live(), moved)) == ["http://10.1.0.1:9102/metrics"]


@rows("replicas, expected", still_idle=(0, []), scaled_up=(2, [None]))
def test_an_idle_workload_stays_idle_through_later_overlays(replicas, expected):
    before = cluster(deployment(replicas=0), service(), service_monitor())

    assert urls(applied(applied(before, deployment(replicas=replicas)), service())) == expected


def test_the_manifest_of_a_running_pod_keeps_its_address():
    running = pod_of(deployment())
    del running["metadata"]["ownerReferences"]
    written = manifest("v1", "Pod", POD.name, labels={"app": "web"}, spec=running["spec"])

    assert urls(applied(cluster(running, service(), service_monitor()), written)) == [URL]


def test_mirrored_slices_follow_their_endpoints():
    labels = {
        "kubernetes.io/service-name": "web",
        "endpointslice.kubernetes.io/managed-by": "endpointslicemirroring-controller.k8s.io",
    }
    mirror = manifest("discovery.k8s.io/v1", "EndpointSlice", "web-1", labels=labels)
    by_slices = service_monitor(serviceDiscoveryRole="EndpointSlice")
    before = cluster(service(selector=None), endpoints_of("web"), mirror, by_slices)

    after = applied(before, endpoints_of("web", pod_of(deployment())))

    assert (urls(before), urls(after)) == ([], [URL])


@rows(
    "pods",
    none=[endpoints_of("web")],
    pending=[pod_of(deployment(), podIP=None, phase="Pending")],
    of_an_old_template=[pod_of(deployment(ports={"metrics": 1}))],
)
def test_coverage_is_the_same_whatever_pods_there_are(pods):
    given = cluster(deployment(), service(ports=BY_NAME), service_monitor(), *pods)

    assert monitors_by_endpoint(given, ignore=lambda _: False) == {
        (WEB, 9102, "/metrics"): ("ServiceMonitor", "shop", "web")
    }
    assert [each for each in predict(given).targets if each.port == 9102] == []


@rows(
    "server, ignored",
    ignored=(prometheus(), "web"),
    not_selected=(prometheus(serviceMonitorSelector=None), None),
)
def test_some_monitors_cover_nothing(server, ignored):
    given = inventory(deployment(), service(), service_monitor(), service_monitor("other"), server)

    assert monitors_by_endpoint(given, ignore=lambda each: each.ref.name == ignored) == {}
