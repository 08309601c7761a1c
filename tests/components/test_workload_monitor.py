"""WorkloadMonitor under Pulumi's mocks, and what a stack does beside its objects."""

import json
import re

import pulumi
import pytest

import scrapeplan
from scrapeplan.components import package
from scrapeplan.intents import rules
from scrapeplan.intents.conventions import CONVENTIONS
from scrapeplan.pipeline import planning
from tests import builders
from tests.builders import as_yaml, deployment, plan, prometheus, rows, service
from tests.components.test_components import run
from tests.pipeline.stacks import ASKS, inputs_of, up

SECRET = "hunter2"
PROMETHEUS_IO = {"prometheus.io/scrape": "true", "prometheus.io/port": "9102"}
MAIN = prometheus(serviceMonitorSelector={"matchLabels": {"release": "main"}})
SELECTED = {"release": "main"}


def asks(**endpoint):
    return {"scrapeplan/endpoints": json.dumps([{"port": 9102} | endpoint])}


def annotated_itself(annotations):
    workload = deployment()
    workload["metadata"]["annotations"] = annotations
    return workload


def registered(workload, preview=False, **arguments):
    """The inputs of the Service and the ServiceMonitor. `workload` may be a function."""

    def program():
        given = workload() if callable(workload) else workload
        scrapeplan.WorkloadMonitor("mine", workload=given, **arguments)

    inputs = run(program, preview)
    tokens = ("core/v1:Service", "monitoring.coreos.com/v1:ServiceMonitor")
    text = json.dumps(
        [inputs[f"kubernetes:{token}", "mine"] for token in tokens], default=lambda _: "unknown"
    )
    # Pulumi holds every number as a float.
    return json.loads(text, parse_float=lambda number: int(float(number)))


@rows(
    "workload",
    native=deployment("web", asks(port="metrics", path="/stats", interval="15s")),
    native_on_the_workload=annotated_itself(ASKS),
    prometheus_io=deployment("web", PROMETHEUS_IO | {"prometheus.io/param_module": "a"}),
    rancher=deployment("web", {"field.cattle.io/workloadMetrics": '[{"port": 9102}]'}),
    grafana=deployment("web", {"k8s.grafana.com/scrape": "true"}),
    two_conventions=deployment("web", PROMETHEUS_IO | asks(port=9200)),
    labelmap_with_the_namespace_pinned=deployment(
        "web",
        asks(relabelings=[{"action": "labelmap", "regex": "__meta_kubernetes_pod_label_(.+)"}]),
    ),
)
def test_annotations_give_what_they_give_in_a_stack(workload):
    headless, monitor = registered(workload)
    planned = plan(workload, conventions=[convention.name for convention in CONVENTIONS]).objects
    (endpoint,) = monitor["spec"]["endpoints"]
    assert endpoint["relabelings"].pop(1) == rules.set_label("service", planned[0].ref.name)
    assert [headless["spec"], [endpoint]] == [planned[0].spec, planned[1].spec["endpoints"]]


def test_the_other_arguments_apply_to_annotations():
    arguments = {"job": "shop", "labels": {"team": "a"}, "limits": {"sampleLimit": 5}}
    spec = registered(deployment("web", PROMETHEUS_IO), **arguments)[1]["spec"]
    assert (spec["sampleLimit"], spec["endpoints"][0]["relabelings"][-2:]) == (
        5,
        [
            {"action": "replace", "targetLabel": "job", "replacement": "shop"},
            {"action": "replace", "targetLabel": "team", "replacement": "a"},
        ],
    )


def test_endpoints_take_the_place_of_annotations_and_are_not_confined():
    endpoint = {"port": 9200, "proxyUrl": "http://proxy"}
    broken = deployment("web", {"scrapeplan/endpoint": "["})
    (built,) = registered(broken, endpoints=[endpoint])[1]["spec"]["endpoints"]
    assert (built["port"], built["proxyUrl"]) == ("metrics9200", "http://proxy")


def with_secret(annotations):
    return lambda: pulumi.Output.secret(deployment("web", annotations))


@rows(
    "workload, expected",
    no_annotation=(deployment(), "the Deployment web asks for no scrape"),
    switched_off=(deployment("web", {"prometheus.io/scrape": "false"}), "asks for no scrape"),
    ignored=(deployment("web", ASKS | {"scrapeplan/ignore": "true"}), "asks for no scrape"),
    misspelt=(deployment("web", {"scrapeplan/endpoint": "[]"}), 'mean "scrapeplan/endpoints"'),
    misplaced=(annotated_itself(PROMETHEUS_IO), "Move it to spec.template.metadata.annotations"),
    reaches_another_host=(
        deployment("web", asks(proxyUrl="http://proxy")),
        "proxyUrl has Prometheus connect to another host. Ask for that in `endpoints`.$",
    ),
    secret_and_invalid=(
        with_secret(asks(interval=SECRET)),
        "fail the check annotation/invalid. The details are left out, since they may be secret.$",
    ),
    secret_and_rejected=(
        with_secret(asks(relabelings=[{"action": "keep", "regex": f"({SECRET}"}])),
        "would reject spec.endpoints.* The details are left out",
    ),
    secret_and_unknown_port=(with_secret(asks(port="web")), 'no port is named "web"'),
    no_manifest=("web", "workload must be a named"),
)
def test_a_request_that_cannot_be_served_is_an_error(workload, expected):
    with pytest.raises(pulumi.RunError, match=f'WorkloadMonitor "mine": .*{expected}') as raised:
        registered(workload)
    assert SECRET not in str(raised.value)


@rows(
    "annotations, is_secret",
    port_and_interval=(asks(interval="15s"), False),
    prometheus_io=(PROMETHEUS_IO, False),
    parameter=(asks(params={"token": [SECRET]}), True),
    path=(PROMETHEUS_IO | {"prometheus.io/path": f"/{SECRET}"}, True),
)
def test_text_from_the_annotations_of_a_secret_workload_stays_secret(annotations, is_secret):
    headless, monitor = registered(with_secret(annotations))
    assert headless["spec"]["selector"] == {"app": "web"}
    assert pulumi.runtime.rpc.is_rpc_secret(monitor["spec"]) == is_secret


@rows(
    "path, is_known",
    image=("spec template spec containers 0 image", True),
    replicas=("spec replicas", True),
    checksum=("spec template metadata annotations checksum", True),
    uid=("metadata uid", True),
    scrape_annotation=("spec template metadata annotations scrapeplan/endpoints", False),
    all_annotations=("spec template metadata annotations", False),
    annotations_of_the_workload=("metadata annotations", False),
    port=("spec template spec containers 0 ports 0 containerPort", False),
    whole_spec=("spec", False),
)
def test_an_unknown_value_changes_no_name_and_hides_only_what_depends_on_it(path, is_known):
    def workload():
        inner = whole = deployment("web", asks(port="metrics"))
        *parents, last = (int(step) if step.isdigit() else step for step in path.split())
        for step in parents:
            inner = inner[step]
        inner[last] = pulumi.Output.from_input(pulumi.UNKNOWN)
        return whole

    known, previewed = (
        registered(deployment("web", asks(port="metrics"))),
        registered(workload, True),
    )
    assert [built["metadata"] for built in previewed] == [built["metadata"] for built in known]
    assert (previewed == known) == is_known


def outcome(planned):
    """How many objects the stack wants, and the checks that it reports."""
    return len(planned.objects), *(finding.check for finding in planned.findings)


COVERED, KEPT = (0, "intent/covered"), (2, "intent/not-covered")
DROPS = [{"action": "drop", "sourceLabels": ["__name__"], "regex": "go_.*"}]


@rows(
    "annotations, arguments, settings, if_new, if_existing",
    same_request=(ASKS, {}, {}, COVERED, COVERED),
    prometheus_io=(PROMETHEUS_IO, {}, {}, COVERED, COVERED),
    rancher=({"field.cattle.io/workloadMetrics": '[{"port": 9102}]'}, {}, {}, COVERED, COVERED),
    the_same_job=(ASKS, {"job": "web"}, {}, COVERED, COVERED),
    another_job=(ASKS, {"job": "shop"}, {}, COVERED, KEPT),
    another_job_than_the_conventions=(PROMETHEUS_IO, {"job": "web"}, {}, COVERED, KEPT),
    one_more_label=(ASKS, {"labels": {"team": "a"}}, {}, COVERED, KEPT),
    a_limit=(ASKS, {"limits": {"sampleLimit": 5}}, {}, COVERED, KEPT),
    stack_with_defaults=(ASKS, {}, {"endpointDefaults": {"interval": "7s"}}, COVERED, KEPT),
    stack_with_native_labels=(PROMETHEUS_IO, {}, {"labels": "native"}, COVERED, KEPT),
    drops_series=(asks(metricRelabelings=DROPS), {}, {}, COVERED, COVERED),
    parameters=(asks(params={"a": ["b"]}), {}, {}, COVERED, COVERED),
    shared_layout=(ASKS, {}, {"layout": "shared"}, COVERED, COVERED),
    despite_the_setting=(ASKS, {}, {"skipCovered": False}, COVERED, COVERED),
    not_selected=(ASKS, {"monitor_labels": {}}, {}, (2,), (2,)),
    endpoints_on_the_same_port=(ASKS, {"endpoints": [{"port": 9102}]}, {}, COVERED, KEPT),
    endpoints_on_another_port=(ASKS, {"endpoints": [{"port": 9200}]}, {}, (2,), (2,)),
)
def test_a_stack_leaves_the_scrape_to_a_working_workload_monitor(
    annotations, arguments, settings, if_new, if_existing
):
    web = deployment("web", annotations)
    theirs = registered(web, **{"monitor_labels": SELECTED} | arguments)
    cluster, state = up([web, MAIN], **settings)
    new = planning.make_plan(inputs_of([web], [web, MAIN, *theirs], **settings))
    existing = planning.make_plan(inputs_of([web], [*cluster, *theirs], **settings), state)
    assert (outcome(new), outcome(existing)) == (if_new, if_existing)
    assert {change.ref.name for change in existing.changes}.isdisjoint({"web-metrics-02e305"})


@rows(
    "in_files, in_cluster, more, forbidden",
    only_in_a_file=(slice(2), slice(0), [], ()),
    without_its_service=(slice(0), slice(1, 2), [], ()),
    servers_unreadable=(slice(0), slice(2), [], ("Prometheus",)),
    a_server_that_selects_only_ours=(
        slice(0),
        slice(2),
        [prometheus("other", serviceMonitorSelector={"matchLabels": {"scrapeplan/owner": "us"}})],
        (),
    ),
)
def test_a_stack_keeps_its_monitor_until_the_successor_works(in_files, in_cluster, more, forbidden):
    web, settings = deployment("web", ASKS), {"monitorLabels": SELECTED}
    theirs = registered(web, monitor_labels=SELECTED)
    cluster, state = up([web, MAIN, *more], **settings)
    files, live = [web, *theirs[in_files]], [*cluster, *theirs[in_cluster]]
    planned = planning.make_plan(inputs_of(files, live, forbidden, **settings), state)
    assert [change.action for change in planned.changes] == ["keep", "keep"]


def test_the_stack_says_why_both_scrape_and_the_advice_ends_that():
    web, bare = deployment("web", ASKS), deployment("web")
    cluster, state = up([web, MAIN])
    theirs = registered(web, job="shop", monitor_labels=SELECTED)
    (finding,) = planning.make_plan(inputs_of([web], [*cluster, *theirs]), state).findings
    assert "but it gives other values for the labels job, so the generated" in finding.message
    assert "move the annotation into its `endpoints`" in finding.fix
    cluster = [bare if each["kind"] == "Deployment" else each for each in cluster]
    theirs = registered(bare, endpoints=[{"port": 9102}], job="shop", monitor_labels=SELECTED)
    planned = planning.make_plan(inputs_of([bare], [*cluster, *theirs]), state)
    assert [change.action for change in planned.changes] == ["delete", "delete"]


def test_a_request_that_moves_keeps_its_series_beside_a_workload_monitor_with_another_job():
    cluster, state = up([deployment("web", ASKS), MAIN])
    moved = deployment("web", asks(path="/stats"))
    cluster = [moved if each["kind"] == "Deployment" else each for each in cluster]
    theirs = registered(moved, job="shop", monitor_labels=SELECTED)
    assert outcome(planning.make_plan(inputs_of([moved], [*cluster, *theirs]), state)) == KEPT


@rows("endpoint", drops_series={"metricRelabelings": DROPS}, parameters={"params": {"a": ["b"]}})
def test_a_services_request_is_not_left_to_a_workload_monitor_with_other_series(endpoint):
    web, exposed = deployment("web", asks(**endpoint)), service("web", ASKS)
    live = [web, exposed, MAIN, *registered(web, monitor_labels=SELECTED)]
    planned = planning.make_plan(inputs_of([web, exposed], live))
    assert outcome(planned) == (1, "intent/not-covered", "intent/covered")


def copied_elsewhere(monitor):
    """Another team's copy of a monitor, with all its marks, which scrapes the same pods."""
    metadata = monitor["metadata"] | {"namespace": "other", "labels": SELECTED}
    spec = monitor["spec"] | {"namespaceSelector": {"any": True}}
    return monitor | {"metadata": metadata, "spec": spec}


def made_for_another_workload(monitor):
    annotations = monitor["metadata"]["annotations"] | {"scrapeplan/subject": "deployment/api"}
    return monitor | {"metadata": monitor["metadata"] | {"annotations": annotations}}


@rows(
    "altered, settings, expected",
    another_namespace=(copied_elsewhere, {}, KEPT),
    another_namespace_despite_the_setting=(copied_elsewhere, {"skipCovered": False}, (2,)),
    another_workload=(made_for_another_workload, {}, KEPT),
    another_workload_despite_the_setting=(made_for_another_workload, {"skipCovered": False}, (2,)),
)
def test_only_a_workloads_own_monitor_may_drop_its_series(altered, settings, expected):
    web = deployment("web", ASKS)
    main = prometheus(**MAIN["spec"] | {"serviceMonitorNamespaceSelector": {}})
    dropping = deployment("web", asks(metricRelabelings=DROPS))
    headless, monitor = registered(dropping, monitor_labels=SELECTED)
    objects = [web, main, headless, altered(monitor)]
    assert outcome(planning.make_plan(inputs_of(objects, objects, **settings))) == expected


def test_a_stack_keeps_its_monitor_beside_one_whose_first_rule_keeps_only_some_pods():
    web = deployment("web", ASKS)
    cluster, state = up([web, MAIN])
    headless, monitor = registered(web, monitor_labels=SELECTED)
    running = rules.keep(["__meta_kubernetes_pod_phase"], "Running")
    monitor["spec"]["endpoints"][0]["relabelings"].insert(0, running)
    planned = planning.make_plan(inputs_of([web], [*cluster, headless, monitor]), state)
    assert outcome(planned) == KEPT


def test_without_skip_covered_a_services_request_is_not_left_to_a_workload_monitor():
    web, exposed = deployment("web", ASKS), service("web", ASKS)
    live = [web, exposed, MAIN, *registered(web, monitor_labels=SELECTED)]
    planned = planning.make_plan(inputs_of([web, exposed], live, skipCovered=False))
    assert outcome(planned) == (1, "intent/covered")


def test_a_services_monitor_does_not_give_way_to_one_with_other_labels():
    web, exposed = deployment("web", ASKS), service("web", ASKS)
    cluster, state = up([exposed, MAIN], [web, exposed, MAIN])
    live = [*cluster, *registered(web, monitor_labels=SELECTED)]
    planned = planning.make_plan(inputs_of([web, exposed], live), state)
    assert [(change.ref.kind, change.action) for change in planned.changes] == [
        ("ServiceMonitor", "keep")
    ]


@rows(
    "annotations, arguments",
    native=(ASKS, {}),
    prometheus_io=(PROMETHEUS_IO, {}),
    endpoints_beside_an_annotation=(ASKS, {"endpoints": [{"port": 9102}]}),
)
def test_with_no_stack_a_removed_workload_monitor_loses_its_target(
    annotations, arguments, tmp_path, monkeypatch, capsys
):
    web, other = deployment("web", annotations), deployment("other", PROMETHEUS_IO)
    for side, objects in {"base": registered(web, **arguments), "head": []}.items():
        (tmp_path / side).mkdir()
        (tmp_path / side / "app.yaml").write_text(as_yaml(web, other, *objects))
    monkeypatch.chdir(tmp_path / "head")
    _, out, _ = builders.scrapeplan(capsys, "diff", "-f", "app.yaml", "--base", "../base")
    assert "Targets -1 +0 ~0" in out
    assert re.search(r"CAUSE +\S*app.yaml:\d+.*\n +service\S+ was deleted", out), out


def test_the_package_has_a_type_for_every_argument():
    schema = package.schema()
    inputs = schema["resources"]["scrapeplan:index:WorkloadMonitor"]["inputProperties"]
    endpoint = schema["types"]["scrapeplan:index:Endpoint"]
    assert list(inputs) == ["workload", "endpoints", "job", "labels", "limits", "monitorLabels"]
    assert (endpoint["required"], endpoint["properties"]["port"]) == (
        ["port"],
        {"oneOf": [{"type": "integer"}, {"type": "string"}]},
    )
    assert schema["types"]["scrapeplan:index:Limits"]["properties"]["sampleLimit"] == {
        "type": "integer"
    }
