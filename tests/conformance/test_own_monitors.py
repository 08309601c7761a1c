"""The monitors that scrapeplan generates, for every kind of subject under every convention."""

import json

import pytest

from scrapeplan.inventory import kinds, sharing
from scrapeplan.inventory.kubernetes import workloads
from tests import builders
from tests.conformance import comparison, objects, observing, rendering
from tests.conformance.objects import container, expression

DECLARED, UNDECLARED = 9102, 9999
CONTAINERS = [container("app", ("http", 8080), ("metrics", DECLARED)), container("portless")]
BOTH_PORTS = [{"port": DECLARED}, {"port": UNDECLARED}]
# Each convention has a namespace, in which every subject asks in that way.
ANNOTATIONS = {
    "own-spec": {},
    "own-endpoints": {"scrapeplan/endpoints": json.dumps(BOTH_PORTS)},
    "own-rancher": {"field.cattle.io/workloadMetrics": json.dumps(BOTH_PORTS)},
    "own-prometheus-io": {"prometheus.io/scrape": "true", "prometheus.io/port": str(DECLARED)},
}
SERVICE_PORTS = {
    "named": [("web", 80, 8080), ("metrics", 81, "metrics")],
    "unnamed": [("", 80, DECLARED)],
    "unexposed": [("web", 80, 8080), ("more", 81, 8081)],
}


def subjects(namespace):
    def workload(kind, name, asks=True, app=None, **spec):
        annotations = ANNOTATIONS[namespace] if asks else None
        labels = {"app": app or name}
        return objects.workload(kind, name, namespace, labels, CONTAINERS, annotations, **spec)

    for kind in kinds.BUILT_IN_WORKLOADS:
        two = {"replicas": 2} if kind in ("Deployment", "StatefulSet") else {}
        yield workload(kind, kind.lower(), **two), True
    by_expression = {"matchExpressions": [expression("app", "In", "loose", "other")]}
    yield workload("Deployment", "loose", selector=by_expression), True
    yield workload("Deployment", "deployment-canary", asks=False, app="deployment"), False
    yield workload("Job", "deployment-migration", asks=False, app="deployment"), False
    if namespace != "own-rancher":
        yield workload("Deployment", "backend", asks=False, replicas=2), False
        for name, ports in SERVICE_PORTS.items():
            behind, annotations = {"app": "backend"}, ANNOTATIONS[namespace]
            yield objects.service(name, namespace, {"app": name}, behind, ports, annotations), True


VARIED = "own-varied"


def varied():
    """Workloads that differ in all that a shared monitor reads from their Services."""
    for name, endpoints in {
        "plain": [{"port": DECLARED}],
        "secure": [{"port": "http", "path": "/a;b/$1", "scheme": "https"}],
        "two": [{"port": DECLARED, "path": "/one"}, {"port": UNDECLARED, "scheme": "https"}],
        "two-more": [{"port": 8080}, {"port": DECLARED, "path": "/two"}],
    }.items():
        annotations = {"scrapeplan/endpoints": json.dumps(endpoints)}
        yield objects.workload("Deployment", name, VARIED, {"app": "all"}, CONTAINERS, annotations)


def spec_for(subject):
    kind, name = subject["kind"].lower(), subject["metadata"]["name"]
    chosen = {"services": [name]} if kind == "service" else {"workloads": [f"{kind}/{name}"]}
    return builders.monitor_spec(name, "own-spec", endpoints=BOTH_PORTS, **chosen)


@pytest.fixture(scope="module")
def manifests():
    given = [body for namespace in ANNOTATIONS for body, _ in subjects(namespace)]
    specs = [spec_for(body) for body, asks in subjects("own-spec") if asks]
    namespaces = [objects.suite_namespace(name, "own") for name in ANNOTATIONS]
    namespaces.append(objects.suite_namespace(VARIED, "own"))
    given += varied()
    servers = objects.server_for_each_role("own-spec", "own")
    # A member's Service suits its own monitor too, so both layouts scrape the very same pods.
    generated = {
        (each["kind"], each["metadata"]["namespace"], each["metadata"]["name"]): each
        for layout in ("per-subject", "shared")
        for each in rendering.rendered([*given, *specs], f"--layout={layout}")
    }
    return [*namespaces, *given, *generated.values(), *servers]


@pytest.fixture(scope="module")
def observation(shared_box, manifests):
    return observing.observe(shared_box, manifests)


@pytest.mark.parametrize("view", comparison.VIEWS)
def test_no_mismatch(observation, view):
    comparison.assert_conforms(observation, view)


def test_manifests_alone_give_the_same_targets(observation, manifests):
    comparison.report("own", observation, sum(m["kind"] in kinds.MONITORS for m in manifests))
    comparison.assert_stand_ins_conform(observation, builders.inventory(*manifests))


def promised(namespace, subject, pod, port):
    """The labels that users of each convention rely on. None means that there is no such label."""
    name, is_service = subject["metadata"]["name"], subject["kind"] == "Service"
    labels = {"namespace": namespace, "instance": f"{pod.body['status']['podIP']}:{port}"}
    if namespace == "own-prometheus-io":
        labels |= {"node": pod.spec["nodeName"], "endpoint": None, "container": None}
        if is_service:
            return labels | {"job": "kubernetes-service-endpoints", "service": name, "app": name}
        own = {"pod": pod.ref.name, "app": pod.labels["app"], "service": None}
        return labels | {"job": "kubernetes-pods"} | own
    if namespace == "own-rancher":
        job = f"{name}-metrics"
        labels |= {"job": job, "service": job, "endpoint": f"metrics{port}"}
    return {"job": name, "pod": pod.ref.name} | labels


@pytest.mark.parametrize("server", ["own-endpoints", "own-slices"])
@pytest.mark.parametrize("namespace", ANNOTATIONS)
def test_each_pod_gives_one_target_for_each_endpoint(observation, namespace, server):
    inventory = observation.inventory
    ports = [DECLARED] if namespace == "own-prometheus-io" else [DECLARED, UNDECLARED]
    wanted = [
        promised(namespace, subject, pod, port)
        for subject, asks in subjects(namespace)
        for pod in inventory.of_kind("Pod", namespace=namespace)
        for owner in ["backend" if subject["kind"] == "Service" else subject["metadata"]["name"]]
        for port in ports
        if asks and workloads.top_owner(pod, inventory).name == owner
    ]
    real = [
        dict(each.labels)
        for each in observation.targets
        if each.server == server and each.monitor.startswith(f"{namespace}/")
        if "/shared-" not in each.monitor
    ]

    def matches(labels):
        return sum(all(each.get(name) == value for name, value in labels.items()) for each in real)

    assert [labels for labels in wanted if matches(labels) != 1] == []
    assert len(real) == len(wanted) > 10


def test_shared_monitors_give_the_same_urls_and_labels(observation):
    inventory = observation.inventory
    shared = list(filter(sharing.is_shared, inventory.of_kind("ServiceMonitor")))
    members = [member.ref.qualified for e in shared for member in sharing.members(e, inventory)]

    def scraped_by(monitors):
        return sorted(e._replace(pool="") for e in observation.targets if e.monitor in monitors)

    assert scraped_by([each.ref.qualified for each in shared]) == scraped_by(members)
    assert len(shared) == len(ANNOTATIONS) + 2
    assert (
        len(scraped_by(members))
        > len(members)
        == len(ANNOTATIONS) * len(kinds.BUILT_IN_WORKLOADS) + 4
    )
