"""Who shares a monitor, what the objects look like, and that no target can tell."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scrapeplan.inventory import sharing
from scrapeplan.pipeline import analysis, planning
from tests.builders import (
    deployment,
    manifest,
    monitor_spec,
    namespace,
    plan,
    prometheus,
    rows,
    service,
)
from tests.test_properties import inputs_of
from tests.worlds import CONVENTIONS, RULE, SEEDS, world

PORTS = {"metrics": 9102, "http": 8080}
SECRET = {"name": "scrape", "key": "token"}
CHART = {"prometheus.io/scrape": "true", "prometheus.io/port": "9102"}
GRAFANA = {"k8s.grafana.com/scrape": "true", "k8s.grafana.com/metrics.portNumber": "9102"}
MESH = namespace(labels={"istio-injection": "enabled"})


def asks(*endpoints, **fields):
    return {"scrapeplan/endpoints": json.dumps(endpoints or [{"port": 9102} | fields])}


def groups(*objects, **settings):
    """The subjects of each monitor, with `*` for a shared one."""
    settings["annotationPrivileges"] = {"otherHosts": ["*"], "prometheusFiles": ["*"]}
    planned = plan(*objects, layout="shared", conventions=CONVENTIONS, **settings)
    found = {}
    for (_, mark), own in sharing.by_subject(planned.objects).items():
        for each in (e for e in own if e.ref.kind != "Service"):
            found.setdefault(each.ref, ["*"] * sharing.is_shared(each)).append(mark.split("/")[1])
    return sorted(" ".join(sorted(each)) for each in found.values())


def targets(objects, settings, layout):
    inputs = inputs_of(objects, settings | {"layout": layout})
    found = analysis.analyse(inputs, planning.make_plan(inputs)).prediction.targets
    return sorted(
        (t.whole.url, sorted(t.whole.labels.items()), t.interval, t.timeout, t.job.honor_labels)
        for t in found
    )


TOGETHER, APART, OWN = ["* a b"], ["* a", "* b"], ["* a", "b"]


@rows(
    "a, b, wanted",
    port_path_scheme=(asks(), asks(port="http", path="/m", scheme="https"), TOGETHER),
    more_ports=(asks(), asks({"port": 9102}, {"port": 8080}), TOGETHER),
    two_paths_each=(
        asks({"port": 1, "path": "/a"}, {"port": 2}),
        asks({"port": 3}, {"port": 4, "scheme": "https"}),
        TOGETHER,
    ),
    rancher=(asks(), {"field.cattle.io/workloadMetrics": '[{"port": 8080}]'}, TOGETHER),
    chart=(CHART, CHART | {"prometheus.io/port": "80", "prometheus.io/path": "/m"}, TOGETHER),
    grafana_job=(GRAFANA, GRAFANA | {"k8s.grafana.com/job": "b"}, TOGETHER),
    interval=(asks(), asks(interval="15s"), APART),
    params=(asks(), asks(params={"a": ["b"]}), APART),
    convention=(asks(), CHART, APART),
    unverified_tls=(asks(), asks(tlsConfig={"insecureSkipVerify": True}), APART),
    relabelings=(asks(), asks(relabelings=[RULE]), OWN),
    metric_relabelings=(asks(), asks(metricRelabelings=[RULE]), OWN),
    token=(asks(), asks(authorization={"credentials": SECRET}), OWN),
    token_file=(asks(), asks(bearerTokenFile="/token"), OWN),
    certificate=(asks(), asks(tlsConfig={"ca": {"secret": SECRET}}), OWN),
    proxy=(asks(), asks(proxyUrl="http://proxy.example"), OWN),
    one_endpoint_of_two=(asks(), asks({"port": 1}, {"port": 2, "relabelings": [RULE]}), OWN),
)
def test_groups_of_annotated_workloads(a, b, wanted):
    assert groups(deployment("a", a, PORTS), deployment("b", b, PORTS)) == wanted


ANY_APP = {"matchExpressions": [{"key": "app", "operator": "Exists"}]}
B = deployment("b", asks())


@rows(
    "objects, settings, wanted",
    job_and_labels=([B, monitor_spec("b", job="x", labels={"team": "y"})], {}, TOGETHER),
    another_namespace_label=([B, monitor_spec("b", labels={"namespace": "x"})], {}, OWN),
    sample_limit=([B, monitor_spec("b", sampleLimit=9)], {}, APART),
    scrape_class=([B, monitor_spec("b", scrapeClass="unknown")], {}, APART),
    node_labels=([B, monitor_spec("b", attachMetadata={"node": True})], {}, APART),
    fallback=([B, monitor_spec("b", fallbackScrapeProtocol="PrometheusProto")], {}, APART),
    target_limit=([B, monitor_spec("b", targetLimit=9)], {}, OWN),
    target_limit_of_the_stack=([B], {"endpointDefaults": {"targetLimit": 9}}, ["a", "b"]),
    rules_of_the_stack=([B], {"endpointDefaults": {"relabelings": [RULE]}}, TOGETHER),
    native_labels=([deployment("b", CHART)], {"labels": "native"}, TOGETHER),
    a_service=([service("b", asks())], {}, OWN),
    a_pod_monitor=([deployment("b", asks(), selector=ANY_APP)], {}, OWN),
    another_namespace=([deployment("b", asks(), namespace="far")], {}, APART),
    sidecars=([MESH, deployment("b"), deployment("c", CHART)], {}, ["* a", "* b c"]),
)
def test_groups_of_other_subjects(objects, settings, wanted):
    assert groups(deployment("a", asks()), *objects, **settings) == wanted


def default_class(*rules):
    return {"scrapeClasses": [{"name": "all", "default": True, "relabelings": list(rules)}]}


@rows(
    "spec, is_shared",
    plain=({}, True),
    without_keepequal=({"version": "v2.40.0"}, False),
    target_limit=({"targetLimit": 50}, False),
    enforced_target_limit=({"enforcedTargetLimit": 50}, False),
    class_that_adds_a_label=(default_class(RULE), True),
    class_that_sets_the_scheme=(default_class({"targetLabel": "__scheme__"}), False),
    class_that_drops_endpoint=(default_class({"action": "labeldrop", "regex": "end.*"}), False),
    class_that_copies_service_labels=(
        default_class({"action": "labelmap", "regex": "__meta_kubernetes_service_label_(.+)"}),
        False,
    ),
)
def test_a_server_may_rule_out_sharing(spec, is_shared):
    objects = [deployment("a", asks()), B, prometheus(**spec)]
    notes = [(each.check, each.object.name) for each in plan(*objects, layout="shared").findings]
    wanted = (TOGETHER, []) if is_shared else (["a", "b"], [("plan/not-shared", "main")])
    assert (groups(*objects), notes) == wanted


TO_HTTPS = {"targetLabel": "__scheme__", "replacement": "https"}


@rows(
    "default, named, wanted",
    both_harmless=(RULE, RULE, APART),
    the_named_one_sets_the_scheme=(RULE, TO_HTTPS, OWN),
    the_default_sets_the_scheme=(TO_HTTPS, RULE, ["* b", "a"]),
)
def test_the_scrape_class_that_a_workload_gets_decides(default, named, wanted):
    classes = [*default_class(default)["scrapeClasses"], {"name": "mesh", "relabelings": [named]}]
    spec = monitor_spec("b", scrapeClass="mesh", endpoints=[{"port": 9102, "scheme": "http"}])
    objects = [deployment("a", asks()), deployment("b"), spec, prometheus(scrapeClasses=classes)]
    assert groups(*objects) == wanted
    assert targets(objects, {}, "shared") == targets(objects, {}, "per-subject")


def test_a_class_that_the_operator_would_reject_costs_only_its_subject():
    objects = [deployment("a", asks()), B, monitor_spec("b", scrapeClass="unknown"), prometheus()]
    assert groups(*objects) == ["* a"]


@rows("fields, is_shared", unchanged=({}, True), a_new_limit=({"sampleLimit": 9}, False))
def test_with_no_stack_a_member_stays_only_while_its_monitor_fits(fields, is_shared):
    live = [each.body for each in plan(B, layout="shared", owner="us").objects]
    _, monitor = plan(B, monitor_spec("b", **fields), cluster=[B, *live]).objects
    assert (sharing.is_shared(monitor), monitor.spec.get("sampleLimit")) == (
        is_shared,
        fields.get("sampleLimit"),
    )


def test_the_stored_names_and_marks():
    member, monitor = plan(deployment("web", asks(path="/m")), layout="shared").objects
    name = "shared-c71966eab7"
    assert (monitor.ref.name, member.ref.name) == (name, "web-metrics-752b78")
    assert member.labels == {
        "scrapeplan/monitor": member.ref.name,
        "scrapeplan/owner": "unclaimed",
        f"{name}.scrapeplan/monitor": name,
    }
    assert member.annotations == {
        "scrapeplan/subject": "deployment/web",
        f"{name}.scrapeplan/pods": "deployment:ReplicaSet/web",
        f"{name}.scrapeplan/0.port": "metrics9102",
        f"{name}.scrapeplan/0.path": "/m",
        f"{name}.scrapeplan/0.label.job": "web",
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_a_whole_world_has_the_same_targets(seed):
    objects, settings = world(seed)
    assert targets(objects, settings, "shared") == targets(objects, settings, "per-subject") != []


TEXTS = st.sampled_from(["x", "a;b", "$1", "${a}$$", "é (.*)", "two\nlines"])
ENDPOINTS = st.fixed_dictionaries(
    {"port": st.sampled_from([9102, "http", 9999])},
    optional={
        "path": st.sampled_from(["/metrics", "/a;b", "/$1"]),
        "scheme": st.sampled_from(["http", "https"]),
        "interval": st.just("15s"),
    },
)
SPECS = st.fixed_dictionaries(
    {"endpoints": st.lists(ENDPOINTS, min_size=1, max_size=3, unique_by=lambda e: e["port"])},
    optional={
        "job": TEXTS,
        "labels": st.dictionaries(
            st.sampled_from(["team", "endpoint", "_a", "b_", "x" * 60]), TEXTS | st.just("")
        ),
    },
)
# Each is named so that a careless rule would take its pods for another's. All share one label.
TWINS = [
    ("Deployment", "web"),
    ("Deployment", "web-canary"),
    ("ReplicaSet", "web-bare"),
    ("StatefulSet", "web"),
    ("DaemonSet", "web"),
    ("Job", "web"),
    ("Job", "web-1"),
    ("CronJob", "web"),
    ("Pod", "web"),
]
COPIES = {"action": "labelmap", "regex": "__meta_kubernetes_service_(?:label|annotation)_(.+)"}


def twin(kind, name):
    spec = deployment("web", ports=PORTS)["spec"]
    if kind == "Pod":
        return manifest("v1", kind, name, labels={"app": "web"}, spec=spec["template"]["spec"])
    spec = {"jobTemplate": {"spec": spec}} if kind == "CronJob" else spec
    return manifest("batch/v1" if "Job" in kind else "apps/v1", kind, name, spec=spec)


@given(
    asked=st.dictionaries(st.sampled_from(TWINS), SPECS, min_size=1, max_size=4),
    role=st.sampled_from(["Endpoints", "EndpointSlice"]),
    rules=st.sampled_from([[], [COPIES], [{"sourceLabels": ["endpoint"], "targetLabel": "e"}]]),
)
def test_every_target_is_the_same_under_both_layouts(asked, role, rules):
    specs = [
        monitor_spec(f"m{i}", workloads=[f"{kind}/{name}"], **spec)
        for i, ((kind, name), spec) in enumerate(asked.items())
    ]
    objects = [*(twin(*each) for each in TWINS), *specs, prometheus(serviceDiscoveryRole=role)]
    settings = {"endpointDefaults": {"relabelings": rules}}
    shared = targets(objects, settings, "shared")

    assert shared == targets(objects, settings, "per-subject")
    assert len(shared) == sum(len(spec["endpoints"]) for spec in asked.values())
    assert all(each.startswith("*") for each in groups(*objects))


@rows(
    "objects, settings, exported_to, notes",
    no_istio=([], {}, None, []),
    sidecars=([MESH], {}, None, ["shop"]),
    control_plane=([namespace("istio-system")], {}, None, ["istio-system"]),
    no_stack=([MESH], {"owner": None}, None, []),
    declined=([MESH], {"hideFromIstio": False}, None, []),
    hidden=([MESH], {"hideFromIstio": True}, "~", []),
    hidden_and_shared=([MESH], {"hideFromIstio": True, "layout": "shared"}, "~", []),
)
def test_hiding_services_from_istio(objects, settings, exported_to, notes):
    planned = plan(B, *objects, **{"owner": "us"} | settings)
    key = "networking.istio.io/exportTo"
    noted = [e.object.name for e in planned.findings if e.check == "istio/visible-services"]
    assert ([e.annotations.get(key) for e in planned.objects], noted) == (
        [exported_to, None],
        notes,
    )
