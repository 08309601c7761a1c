"""Generated objects serve the pods that run, whatever the files or a stuck rollout say."""

from dataclasses import replace

import pytest

from scrapeplan.pipeline import analysis, forecast, planning
from scrapeplan.targets.engine import predict
from tests.builders import deployment, monitor_spec, prometheus, rows, service
from tests.custom_workloads import pod, revision, rollout
from tests.pipeline.stacks import inputs_of, up

layouts = pytest.mark.parametrize("layout", ["per-subject", "shared"])


def web(request=None, port=9102, name="metrics", **fields):
    annotations = {"scrapeplan/endpoints": request} if isinstance(request, str) else request
    return deployment("web", annotations, {name: port}, **fields)


def chart(**values):
    return {f"prometheus.io/{key}": value for key, value in (values | {"scrape": "true"}).items()}


def running(workload, number):
    """A ReplicaSet of the workload, and its pod, whose address ends in the number."""
    replica_set = revision(workload, f"r{number}")
    return [replica_set, pod(replica_set, number)]


def urls(inputs, plan):
    """What Prometheus scrapes once the plan is applied, and nothing else is."""
    targets = predict(forecast.applied(inputs.cluster, plan)).targets
    return sorted(target.url.replace("http://10.0.0.", "") for target in targets if target.url)


def run(files, cluster, state, forbidden=(), **settings):
    inputs = inputs_of(files, cluster, (*forbidden, "Role"), **settings)
    plan = planning.make_plan(inputs, state)
    return inputs, plan, sorted({found.check for found in analysis.findings_on_ours(inputs, plan)})


WAITS, HELD = ["plan/not-in-cluster"], ["plan/held", "plan/not-in-cluster"]
OLD, NEW_PORT = "1:9102/metrics", "2:9103/metrics"
TWO_LABELS = {"app": "web", "track": "old"}


@rows(
    "old, new, new_url, checks",
    port=([web("[{port: 9102}]")], [web("[{port: 9103}]", 9103)], NEW_PORT, WAITS),
    undeclared_port=(
        [deployment("web", chart(port="9102"), {})],
        [deployment("web", chart(port="9103"), {})],
        NEW_PORT,
        WAITS,
    ),
    the_only_declared_port=([web(chart())], [web(chart(), 9103)], NEW_PORT, WAITS),
    path=([web(chart())], [web(chart(path="/new"))], "2:9102/new", WAITS),
    scheme=([web(chart())], [web(chart(scheme="https"))], "https://10.0.0.2:9102/metrics", WAITS),
    port_of_a_spec=(
        [web(), monitor_spec()],
        [web(port=9103), monitor_spec(endpoints=[{"port": 9103}])],
        NEW_PORT,
        WAITS,
    ),
    named_port_renumbered=(
        [web("[{port: metrics}]")],
        [web("[{port: metrics}]", 9103)],
        NEW_PORT,
        [],
    ),
    port_renamed=(
        [web("[{port: metrics}]")],
        [web("[{port: stats}]", name="stats")],
        "2:9102/metrics",
        [],
    ),
    one_label=(
        [web("[{port: 9102}]", labels=TWO_LABELS)],
        [web("[{port: 9102}]", labels=TWO_LABELS | {"track": "new"})],
        "2:9102/metrics",
        WAITS,
    ),
)
@layouts
def test_each_generation_is_scraped_as_it_asks(old, new, new_url, checks, layout):
    cluster, state = up(old, [old[0], *running(old[0], 1), prometheus()], layout=layout)
    inputs, plan, found = run(new, cluster, state, layout=layout)
    assert (urls(inputs, plan), found) == ([OLD], checks)

    # The rollout starts after that `up`, and gets stuck.
    cluster, state = up(new, cluster, layout=layout)
    cluster = [*(body for body in cluster if body["kind"] != "Deployment"), new[0]]
    inputs, next_plan, _ = run(new, [*cluster, *running(new[0], 2)], state, layout=layout)
    assert (urls(inputs, next_plan), next_plan.objects) == ([OLD, new_url], plan.objects)

    # With the old pods gone, a run leaves what a first run would.
    others = [body for body in cluster if body["kind"] not in ("Pod", "ReplicaSet")]
    inputs, plan, found = run(new, [*others, *running(new[0], 2)], state, layout=layout)
    fresh = planning.make_plan(inputs_of(new, [new[0], prometheus()], layout=layout))
    assert (urls(inputs, plan), found) == ([new_url], [])
    assert [(o.ref, o.spec) for o in plan.objects] == [(o.ref, o.spec) for o in fresh.objects]


def annotated_service(request, name="metrics", target=9102):
    ports = [{"name": name, "port": 80, "targetPort": target}]
    return service(annotations={"scrapeplan/endpoints": request}, ports=ports)


@rows(
    "old, new",
    every_label=([web("[{port: 9102}]")], [web("[{port: 9102}]", labels={"name": "web"})]),
    port_name_of_a_service=(
        [web(), annotated_service("[{port: metrics}]")],
        [web(), annotated_service("[{port: stats}]", "stats")],
    ),
    port_behind_a_service=(
        [web(), annotated_service("[{port: 9102}]", target=8080)],
        [web(port=9103), annotated_service("[{port: 9103}]", target=8080)],
    ),
)
@layouts
def test_a_subject_that_cannot_serve_both_is_held(old, new, layout):
    cluster, state = up(old, [*old, *running(old[0], 1), prometheus()], layout=layout)
    inputs, plan, _ = run(new, cluster, state, layout=layout)
    assert (urls(inputs, plan), sorted(found.check for found in plan.findings)) == ([OLD], HELD)


@rows(
    "old, new, expected",
    a_spec_alone=(
        [web(), monitor_spec()],
        [web(), monitor_spec(endpoints=[{"port": 9102, "path": "/new"}])],
        ["1:9102/new"],
    ),
    one_scrape_less=([web("[{port: 9102}, {port: 9103}]")], [web("[{port: 9102}]")], [OLD]),
    no_request=([web("[{port: 9102}]")], [web()], []),
)
@layouts
def test_an_edit_that_needs_no_deployment_holds_at_once(old, new, expected, layout):
    cluster, state = up(old, [old[0], *running(old[0], 1), prometheus()], layout=layout)
    inputs, plan, _ = run(new, cluster, state, layout=layout)
    assert (urls(inputs, plan), plan.findings) == (expected, ())


@layouts
def test_the_live_template_stands_in_for_pods_that_cannot_be_listed(layout):
    old, new = web("[{port: 9102}]"), web("[{port: 9103}]", 9103)
    cluster, state = up([old], [old, *running(old, 1), prometheus()], layout=layout)
    _, blind, _ = run([new], cluster, state, ["Pod"], layout=layout)
    assert blind.objects == run([new], cluster, state, layout=layout)[1].objects


def test_no_rule_holds_the_text_of_an_annotation():
    old, new = (web(chart(port=port, param_token="tulip")) for port in ("9102", "9103"))
    cluster, state = up([old], [old, *running(old, 1), prometheus()])
    endpoints = run([new], cluster, state)[1].objects[1].spec["endpoints"]
    assert ["tulip" in str(endpoint["relabelings"]) for endpoint in endpoints] == [False, False]


@layouts
def test_a_spec_selects_a_running_rollout_by_its_own_label(layout):
    workload = rollout()
    workload["metadata"]["labels"] = {"tier": "front"}
    spec = monitor_spec(workloads=[{"selector": {"matchLabels": {"tier": "front"}}}])
    settings = {"sources": [{"cluster": True}, {"path": "app.yaml"}], "layout": layout}

    def plan_from_cluster(cluster, forbidden=()):
        inputs = inputs_of([spec], cluster, forbidden, **settings)
        inputs = replace(inputs, sources=inputs.cluster.overlay(inputs.sources))
        return inputs, planning.make_plan(inputs)

    first = plan_from_cluster([workload, prometheus()])[1]
    cluster = [workload, prometheus(), *(o.body for o in first.objects), *running(workload, 1)]
    inputs, plan = plan_from_cluster(cluster)
    assert (urls(inputs, plan), plan.objects, plan.findings) == ([OLD], first.objects, ())
    # A run that may not list Rollouts cannot see that label, and deletes nothing.
    assert urls(*plan_from_cluster(cluster, ["Rollout"])) == [OLD]
