from scrapeplan.inventory.resources import Ref
from scrapeplan.targets.engine import predict
from tests.builders import deployment, inventory, prometheus, rows, service, service_monitor
from tests.conformance.objects import META, rule
from tests.targets.running import monitor, outcome, pod_of

WEB = pod_of(deployment()), service()


def test_without_a_server_every_monitor_counts_as_selected():
    assumed = predict(inventory(*WEB, service_monitor()))
    known = predict(inventory(*WEB, service_monitor(), prometheus(serviceMonitorSelector=None)))

    assert (assumed.assumes_selection, [each.server for each in assumed.targets]) == (True, [None])
    assert (known.assumes_selection, known.targets) == (False, ())


def test_only_the_chosen_monitors_are_predicted():
    given = inventory(*WEB, service_monitor(), service_monitor("other"))

    prediction = predict(given, only=lambda each: each.ref.name == "other")

    assert [each.monitor.ref.name for each in prediction.outcomes] == ["other"]
    assert prediction.outcomes_of(Ref("ServiceMonitor", "shop", "web")) == ()


@rows(
    "objects, step, position, services",
    selector=([*WEB, service_monitor("other")], "selector", None, []),
    port=([*WEB, service_monitor(endpoints=[{"port": "http"}])], "port", None, ["web"]),
    second_relabeling=(
        [*WEB, monitor(rule("keep", "pod"), rule("drop", "pod"))],
        "relabeling",
        1,
        ["web"],
    ),
    name_of_the_service=(
        [*WEB, monitor(rule("keep", f"{META}service_name", regex="gone"), selector={})],
        "relabeling",
        0,
        [],
    ),
    scrape_class=(
        [
            *WEB,
            prometheus(scrapeClasses=[{"name": "a", "relabelings": [rule("drop")]}]),
            service_monitor(scrapeClass="a"),
        ],
        "scrape-class",
        0,
        ["web"],
    ),
)
def test_an_empty_pool_names_the_step_that_emptied_it(objects, step, position, services):
    (pool,) = outcome(*objects).pools

    assert (pool.emptied_by.step, pool.emptied_by.position) == (step, position)
    assert [each.ref.name for each in pool.services] == services


def test_no_rule_is_blamed_for_a_pod_without_an_address():
    (pool,) = outcome(pod_of(deployment(), podIP=None), service(), service_monitor()).pools

    assert (pool.targets, pool.emptied_by) == ((), None)
    assert [each.ref.name for each in pool.pods] == ["web-abc-1"]


def test_an_invalid_target_is_explained():
    (pool,) = outcome(*WEB, monitor(rule("labeldrop", regex="__address__"))).pools

    assert (pool.emptied_by, pool.invalid) == (None, "it has no address")


def test_a_trace_shows_each_rule_up_to_the_drop():
    rules = (
        rule("uppercase", "job", targetLabel="x"),
        rule("labeldrop", regex="pod"),
        rule("drop", "x"),
    )
    (pool,) = outcome(*WEB, monitor(*rules)).pools
    (found,) = pool.discovered()

    trace = pool.trace(found)

    assert trace.labels["__address__"] == "10.0.0.1:9102"
    assert [each[1:] for each in trace.effects[-3:]] == [
        ("web", {"x": "WEB"}, (), False),
        ("", {}, ("pod",), False),
        ("WEB", {}, (), True),
    ]


def test_a_service_that_the_selector_misses_can_be_traced():
    (pool,) = outcome(*WEB, service_monitor("other")).pools
    (found,) = pool.discovered(Ref("Service", "shop", "web"))

    last = pool.trace(found).effects[-1]

    assert (last.rule.step, last.value, last.dropped) == ("selector", "web;true", True)
    assert list(pool.discovered()) == []


@rows(
    "own, settings, limits",
    none=({}, {}, {}),
    inherited=({}, {"targetLimit": 5}, {"targetLimit": 5}),
    own=({"targetLimit": 9}, {"targetLimit": 5}, {"targetLimit": 9}),
    capped=({"sampleLimit": 9}, {"enforcedSampleLimit": 5}, {"sampleLimit": 5}),
    zero_is_unset=({"labelLimit": 0}, {"enforcedLabelLimit": 5}, {"labelLimit": 5}),
)
def test_limits(own, settings, limits):
    (target,) = outcome(*WEB, service_monitor(**own), prometheus(**settings)).targets

    assert target.job.limits == limits


def test_a_job_takes_in_its_servers_settings():
    drop = rule("drop", "__name__", regex="go_.*")
    scrape_class = {"name": "a", "default": True, "tlsConfig": {"caFile": "/ca"}}
    server = prometheus(
        scrapeClasses=[scrape_class], overrideHonorLabels=True, enforcedNamespaceLabel="tenant"
    )
    endpoint = {
        "honorLabels": True,
        "tlsConfig": {"serverName": "web"},
        "metricRelabelings": [drop],
    }

    (target,) = outcome(*WEB, server, service_monitor(endpoints=[endpoint])).targets

    assert target.job.honor_labels is False
    assert target.job.credentials == {"tlsConfig": {"caFile": "/ca", "serverName": "web"}}
    assert [(r.action, r.target_label) for r in target.job.metric_rules] == [
        ("drop", ""),
        ("replace", "tenant"),
    ]


def test_an_unknown_server_allows_a_long_timeout():
    (target,) = outcome(*WEB, service_monitor(endpoints=[{"scrapeTimeout": "60s"}])).targets

    assert (target.interval, target.timeout) == ("1m", "1m")


@rows("version, instance", two=("v2.55.1", "10.0.0.1:80"), three=("v3.0.0", "10.0.0.1"))
def test_only_prometheus_2_adds_a_port(version, instance):
    portless = rule("replace", f"{META}pod_ip", targetLabel="__address__")

    (target,) = outcome(*WEB, monitor(portless), prometheus(version=version)).targets

    assert (target.labels["instance"], target.port) == (instance, 80)
