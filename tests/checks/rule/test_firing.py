"""Rules that have their targets and still cannot fire, in `check` and in `diff`."""

from scrapeplan.rules.series.number_labels import stored_form
from tests.builders import manifest, rows
from tests.features.diff.comparing import compare
from tests.rules.worlds import analysed, app, dashboard, kubelet, rule_object, server, thanos_ruler

RANGE, STALE = "rule/short-range", "rule/stale-series"
NUMBER, SHARDED = "rule/number-format", "rule/sharded"
RATE, GAUGE, BUCKET = 'rate(x{job="web"}[1m]) > 1', 'x{job="web"} > 1', 'x_bucket{job="web",le="1"}'
NOT_BUCKET = 'x_bucket{job="web",le!="1"}'
THREE, TWO = server(version="v3.5.0"), server(version="v2.55.1")


def alert(expr, wait=None, namespace="shop", **group):
    rule = {"alert": "A", "expr": expr} | ({"for": wait} if wait else {})
    return rule_object({"name": "a", "rules": [rule], **group}, namespace=namespace)


def recording(expr, **group):
    rules = [{"record": "job:x", "expr": expr}]
    return rule_object({"name": "a", "rules": rules, **group}, name="records")


def every(interval, **fields):
    return app(interval=interval, **fields)


def two_endpoints(first, second):
    *workload, monitor = app()
    endpoints = [
        {"port": "metrics", "interval": first},
        {"port": "metrics", "path": "/b", "interval": second},
    ]
    return [*workload, monitor | {"spec": monitor["spec"] | {"endpoints": endpoints}}]


@rows(
    "objects, expected",
    one_sample=([THREE, *every("1m"), alert(RATE)], [("error", RANGE)]),
    two_samples=([THREE, *every("30s"), alert(RATE)], []),
    two_at_times=([THREE, *every("40s"), alert(RATE)], [("warning", RANGE)]),
    always_zero=([THREE, *every("1m"), alert('changes(x{job="web"}[1m])')], [("warning", RANGE)]),
    never_above_zero=(
        [THREE, *every("1m"), alert('sum(changes(x{job="web"}[1m])) > 0')],
        [("error", RANGE)],
    ),
    zero_is_what_it_wants=(
        [THREE, *every("1m"), alert('changes(x{job="web"}[1m]) == 0')],
        [("warning", RANGE)],
    ),
    zeros_are_counted=(
        [THREE, *every("1m"), alert('count(changes(x{job="web"}[1m])) > 0')],
        [("warning", RANGE)],
    ),
    zero_is_kept_by_bool=(
        [THREE, *every("1m"), alert('changes(x{job="web"}[1m]) > bool 0')],
        [("warning", RANGE)],
    ),
    gap_of_one_evaluation=(
        [THREE, *every("1m"), alert('rate(x{job="web"}[90s])', "5m")],
        [("error", RANGE)],
    ),
    subquery_of_one_step=([THREE, *app(), alert("deriv(sum(x)[1m:1m])")], [("error", RANGE)]),
    subquery_of_two_steps=([THREE, *app(), alert("deriv(sum(x)[1m:])")], []),
    subquery_shorter_than_the_gap=(
        [THREE, *every("15m"), alert('max_over_time(x{job="web"}[2m:])', "10m")],
        [("warning", STALE)],
    ),
    subquery_longer_than_the_gap=(
        [THREE, *every("15m"), alert('max_over_time(x{job="web"}[1h:])', "10m")],
        [],
    ),
    subquery_steps_over_the_data=(
        [THREE, *every("1m"), alert('max_over_time(rate(x{job="web"}[70s])[1h:1m])')],
        [("warning", RANGE)],
    ),
    with_an_experimental_function=(
        [
            server(enableFeatures=["promql-experimental-functions"]),
            *every("1m"),
            alert(f'sort_by_label({RATE}, "a")'),
        ],
        [("error", RANGE)],
    ),
    the_servers_interval=([server(scrapeInterval="1m"), *app(), alert(RATE)], [("error", RANGE)]),
    stated_without_a_server=([*every("1m"), alert(RATE)], [("error", RANGE)]),
    assumed_without_a_server=([*app(), alert('rate(x{job="web"}[30s])')], []),
    not_tied=([THREE, *every("1m"), alert("rate(x[1m])")], []),
    tied_by_namespace_only=([THREE, *every("1m"), alert('rate(x{namespace="shop"}[1m])')], []),
    named_after_its_workload=(
        [THREE, *every("1m"), alert('rate(web_x{namespace="shop"}[1m])')],
        [("error", RANGE)],
    ),
    one_endpoint_of_two=([THREE, *two_endpoints("1m", "10s"), alert(RATE)], []),
    one_job_of_two=(
        [THREE, *every("1m"), *app("api"), alert('rate(x{job=~"web|api"}[1m])')],
        [("warning", RANGE)],
    ),
    with_a_wider_fallback=([THREE, *every("1m"), alert(f'{RATE} or rate(x{{job="web"}}[5m])')], []),
    one_side_of_or=(
        [THREE, *every("1m"), alert(f'{RATE} or y{{job="web"}}')],
        [("warning", RANGE)],
    ),
    through_a_recording_rule=(
        [THREE, *every("1m"), recording("sum by (job) (rate(x[1m]))"), alert('job:x{job="web"}')],
        [("error", RANGE)],
    ),
    recorded_too_seldom=(
        [THREE, *app(), recording(GAUGE, interval="2m"), alert("rate(job:x[2m])")],
        [("error", RANGE)],
    ),
    records_itself=([THREE, *app(), recording("job:x + 1"), alert("job:x")], []),
    stale_before_for=([THREE, *every("15m"), alert(GAUGE, "10m")], [("error", STALE)]),
    stale_after_for=([THREE, *every("15m"), alert(GAUGE, "2m")], [("warning", STALE)]),
    evaluated_as_seldom=(
        [THREE, *every("15m"), alert(GAUGE, "30m", interval="15m")],
        [("warning", STALE)],
    ),
    stale_in_turns=(
        [THREE, *every("15m"), alert('sum(x{job="web"})', "10m")],
        [("warning", STALE)],
    ),
    lookback_of_a_querier=(
        [thanos_ruler(), *every("15m"), alert(GAUGE, "10m")],
        [("warning", STALE)],
    ),
    longer_lookback=(
        [server(query={"lookbackDelta": "20m"}), *every("15m"), alert(GAUGE, "1h")],
        [],
    ),
    lookback_as_an_argument=(
        [
            server(additionalArgs=[{"name": "query.lookback-delta", "value": "20m"}]),
            *every("15m"),
            alert(GAUGE, "1h"),
        ],
        [],
    ),
    absent_in_a_gap=(
        [THREE, *every("15m"), alert('absent(x{job="web"})', "5m")],
        [("warning", STALE)],
    ),
    absent_for_longer=([THREE, *every("15m"), alert('absent(x{job="web"})', "15m")], []),
    whole_number=([THREE, *app(), alert(BUCKET)], [("error", NUMBER)]),
    whole_number_under_two=([TWO, *app(), alert(BUCKET)], []),
    image_ahead_of_the_version=(
        [
            server(version="v2.55.1", image="quay.io/prometheus/prometheus:v3.0.0"),
            *app(),
            alert(BUCKET),
        ],
        [("error", NUMBER)],
    ),
    image_behind_the_version=(
        [
            server(version="v3.5.0", image="prom/prometheus:v2.55.1@sha256:00"),
            *app(),
            alert(BUCKET),
        ],
        [],
    ),
    version_not_stated=([server(), *app(), alert(BUCKET)], [("warning", NUMBER)]),
    no_server=([*app(), alert(BUCKET)], []),
    any_target=([THREE, *app(), alert('x_bucket{le="1"}')], [("warning", NUMBER)]),
    one_number_of_two=(
        [THREE, *app(), alert('x_bucket{job="web",le=~"0.5|1"}')],
        [("warning", NUMBER)],
    ),
    both_forms=([THREE, *app(), alert(f'{BUCKET} or x_bucket{{job="web",le="1.0"}}')], []),
    excluded_number=([THREE, *app(), alert(NOT_BUCKET)], [("warning", NUMBER)]),
    excluded_by_a_regex=(
        [THREE, *app(), alert('x_bucket{job="web",le!~"0.5|1"}')],
        [("warning", NUMBER)],
    ),
    excluded_in_both_forms=([THREE, *app(), alert('x_bucket{job="web",le!="1",le!="1.0"}')], []),
    excluded_infinity=([THREE, *app(), alert('x_bucket{job="web",le!="+Inf"}')], []),
    relabelled_back=(
        [
            THREE,
            *app(
                metricRelabelings=[
                    {"sourceLabels": ["le"], "regex": r"(\d+)\.0", "targetLabel": "le"}
                ]
            ),
            alert(BUCKET),
        ],
        [],
    ),
    absent_on_shards=(
        [server(shards=2), *app(), alert('absent(up{job="web"})')],
        [("warning", SHARDED)],
    ),
    sum_on_shards=(
        [server(shards=2), *app(replicas=2), alert('sum(x{job="web"})')],
        [("warning", SHARDED)],
    ),
    sum_of_one_pod=([server(shards=2), *app(), alert('sum(x{job="web"})')], []),
    sum_for_each_pod=(
        [server(shards=2), *app(replicas=2), alert('sum by (pod) (x{job="web"})')],
        [],
    ),
    recorded_on_shards=([server(shards=2), *app(replicas=2), recording('sum(x{job="web"})')], []),
    recorded_and_read=(
        [server(shards=2), *app(replicas=2), recording('sum(x{job="web"})'), alert("job:x")],
        [("warning", SHARDED)],
    ),
    recorded_for_each_pod_and_summed=(
        [server(shards=2), *app(replicas=2), recording(GAUGE), alert("sum(job:x)")],
        [("warning", SHARDED)],
    ),
    shards_under_thanos=(
        [
            server(shards=2, ruleSelector=None),
            thanos_ruler(),
            *app(),
            alert('absent(up{job="web"})'),
        ],
        [],
    ),
    agent_mode=(
        [server(version="v2.55.1", enableFeatures=["agent"])],
        [("error", "server/agent-mode")],
    ),
    ignored_agent_flag=([server(version="v3.5.0", enableFeatures=["agent"])], []),
)
def test_findings(objects, expected):
    findings = analysed(*objects).findings
    ours = [f for f in findings if f.check.startswith(("rule/", "server/"))]
    assert [(finding.severity, finding.check) for finding in ours] == expected


def test_a_finding_names_the_rule_the_monitor_and_the_fix():
    (finding,) = analysed(THREE, *every("1m"), alert(RATE)).findings
    assert (finding.message, finding.fix) == (
        '"A" can never fire: servicemonitor/shop/web scrapes x every 1m, '
        "so the range [1m] never holds two samples for rate()",
        "Widen the range to [4m], or shorten the interval.",
    )


def test_a_finding_on_a_number_that_is_no_longer_excluded():
    (finding,) = analysed(THREE, *app(), alert(NOT_BUCKET)).findings
    assert (finding.message, finding.fix) == (
        '"A" reads series that it means to exclude: Prometheus 3 stores "1.0", '
        'which le!="1" misses',
        'Make le exclude "1.0".',
    )


@rows(
    "written, stored",
    whole=("1", "1.0"),
    zero=("-0", "0.0"),
    trailing_zero=("0.50", "0.5"),
    million=("1048576", "1.048576e+06"),
    tiny=("0.00001", "1e-05"),
)
def test_stored_numbers(written, stored):
    assert stored_form(written) == stored


def autoscaler(query):
    metadata = {"serverAddress": "http://prometheus-operated.monitoring:9090", "query": query}
    triggers = [{"type": "prometheus", "name": "A", "metadata": metadata}]
    spec = {"scaleTargetRef": {"name": "web"}, "triggers": triggers}
    return manifest("keda.sh/v1alpha1", "ScaledObject", "web", spec=spec)


def slower(interval, *others, former="30s"):
    return [THREE, *every(former), *others], [THREE, *every(interval), *others]


def renamed(monitor):
    return monitor | {"metadata": monitor["metadata"] | {"name": "renamed"}}


def edited(old, new, *others):
    return [old, *others], [new, *others]


FALLBACK = {
    "scrapeClasses": [
        {"name": "a", "default": True, "fallbackScrapeProtocol": "PrometheusText0.0.4"}
    ]
}


@rows(
    "sides, cause, harms",
    monitor=(slower("1m", alert(RATE)), "spec.endpoints[0].interval of", ["blind"]),
    rule=(
        edited(alert(RATE.replace("1m", "5m")), alert(RATE), THREE, *every("1m")),
        "the expression of A changed",
        ["blind"],
    ),
    wait=(
        edited(alert(GAUGE, "1m"), alert(GAUGE, "10m"), THREE, *every("15m")),
        "A now waits for 10m",
        ["blind"],
    ),
    server_interval=(
        edited(server(), server(scrapeInterval="1m"), *app(), alert(RATE)),
        "spec.scrapeInterval of",
        ["blind"],
    ),
    lookback=(
        edited(server(), server(query={"lookbackDelta": "1m"}), *every("3m"), alert(GAUGE, "5m")),
        "spec.query",
        ["blind"],
    ),
    evaluation_interval=(
        edited(
            server(),
            server(evaluationInterval="2m"),
            *app(),
            recording(GAUGE),
            alert("rate(job:x[2m])"),
        ),
        "spec.evaluationInterval",
        ["blind"],
    ),
    group_interval=(
        edited(
            recording(GAUGE), recording(GAUGE, interval="10m"), THREE, *app(), alert("job:x", "5m")
        ),
        "the interval of a group",
        ["blind"],
    ),
    upgrade=(edited(TWO, THREE, *app(), alert(BUCKET)), "spec.version of", ["blind", "unknown"]),
    upgrade_of_the_image=(
        edited(
            *(server(image=f"prom/prometheus:{tag}", **FALLBACK) for tag in ("v2.55.1", "v3.5.0")),
            *app(),
            alert(BUCKET),
        ),
        "spec.image of",
        ["blind"],
    ),
    upgrade_of_the_image_without_a_fallback=(
        edited(*(server(image=f"prom/prometheus:{tag}") for tag in ("v2.55.1", "v3.5.0")), *app()),
        None,
        ["unknown"],
    ),
    upgrade_with_an_excluded_bucket=(
        edited(
            *(server(version=version, **FALLBACK) for version in ("v2.55.1", "v3.5.0")),
            *app(),
            alert(NOT_BUCKET),
        ),
        None,
        ["unknown"],
    ),
    upgrade_with_a_fallback=(
        edited(server(version="v2.55.1", **FALLBACK), server(version="v3.5.0", **FALLBACK), *app()),
        None,
        [],
    ),
    agent_mode=(
        edited(TWO, server(version="v2.55.1", enableFeatures=["agent"]), alert(GAUGE)),
        "spec.enableFeatures",
        ["blind"],
    ),
    unread_feature=(
        edited(server(), server(enableFeatures=["memory-snapshot-on-shutdown"])),
        None,
        ["unknown"],
    ),
    autoscaler=(slower("1m", autoscaler(RATE)), "spec.endpoints[0].interval of", ["blind"]),
    panel=(slower("1m", dashboard(RATE)), "spec.endpoints[0].interval of", []),
    panel_with_a_variable=(
        slower("5m", dashboard('rate(x{job="web"}[$__rate_interval])')),
        None,
        [],
    ),
    unlisted_job=(
        edited(kubelet(), kubelet(interval="1m"), THREE, alert("rate(container_x[1m])")),
        "spec.endpoints[1].interval of",
        ["blind"],
    ),
    unlisted_job_of_the_server=(
        edited(server(), server(scrapeInterval="1m"), kubelet(), alert("rate(container_x[1m])")),
        "spec.scrapeInterval of",
        ["blind"],
    ),
    older_export=(
        edited(app()[2], every("1m")[2], *app()[:2], server(ruleSelector=None), alert(RATE)),
        "spec.endpoints[0].interval of",
        ["blind"],
    ),
    never_fired=(edited(alert(RATE), alert(RATE + "0"), THREE, *every("1m")), None, []),
    bridged=(slower("15m", alert('max_over_time(x{job="web"}[1h])')), None, []),
    stale_with_no_rule_in_the_input=(slower("15m"), None, ["unknown"]),
    untied_beside_it=(slower("1m", alert("rate(x[1m])")), None, ["unknown"]),
    untied_of_another_team=(
        slower("1m", *app("api", "other"), alert("rate(x[1m])", namespace="other")),
        None,
        [],
    ),
    untied_beside_the_server=(
        slower("1m", *app("api", "monitoring"), alert("rate(x[1m])", namespace="monitoring")),
        None,
        ["unknown"],
    ),
    untied_and_named_after_another=(
        slower("1m", *app("redis"), alert("rate(redis_x[1m])", namespace="monitoring")),
        None,
        [],
    ),
    tied_by_its_namespace=(
        slower("1m", *app("api", "a"), alert('rate(x{namespace="shop"}[1m])', namespace="a")),
        None,
        ["unknown"],
    ),
    untied_with_labels_of_others=(slower("1m", alert('rate(x{namespace="a"}[1m])')), None, []),
    exporter_under_another_name=(slower("1m", alert("rate(node_x[1m])")), None, ["unknown"]),
    exporter_is_another_job=(slower("1m", kubelet(), alert("rate(container_x[1m])")), None, []),
    from_gaps_to_nothing=(slower("2m", alert("rate(x[90s])"), former="1m"), None, ["unknown"]),
    from_nothing_to_gaps=(slower("1m", alert("rate(x[90s])"), former="2m"), None, []),
    a_second_selector=(
        slower("3m", alert("rate(x[3m]) or rate(y[1m])"), former="1m"),
        None,
        ["unknown"],
    ),
    a_second_job=(
        slower(
            "1m", *app("api", interval="1m"), *app("db"), alert('rate(x{job=~"web|api|db"}[1m])')
        ),
        "spec.endpoints[0].interval of",
        ["blind"],
    ),
    hidden_by_a_default=(
        slower("1m", alert('(sum(rate(x{job="web"}[1m])) or vector(0)) > 1')),
        "spec.endpoints[0].interval of",
        ["blind"],
    ),
    gaps_in_a_recorded_series=(
        slower("15m", recording(GAUGE), alert("job:x", "10m")),
        None,
        ["unknown"],
    ),
    default_step_of_a_subquery=(
        edited(server(), server(evaluationInterval="5m"), *app(), alert("deriv(sum(x)[5m:])")),
        "spec.evaluationInterval",
        ["blind"],
    ),
    monitor_renamed_too=(
        edited(app()[2], renamed(every("1m")[2]), THREE, *app()[:2], alert("rate(x[1m])")),
        None,
        ["unknown"],
    ),
    panel_with_both_kinds_of_range=(
        slower("1m", dashboard(f'{RATE} / rate(y{{job="web"}}[$__rate_interval])')),
        "spec.endpoints[0].interval of",
        [],
    ),
    untied_and_stale=(slower("15m", alert("x > 1", namespace="other")), None, ["unknown"]),
    untied_and_a_new_target=(
        ([THREE, alert("x > 1")], [THREE, *every("15m"), alert("x > 1")]),
        None,
        [],
    ),
)
def test_diff(sides, cause, harms):
    report = compare(*sides)
    causes = [found.text[: len(cause or "")] for cost in report.costs for found in cost.causes]
    assert (causes, report.harms) == ([cause] if cause else [], harms)


@rows(
    "expr, harms",
    shorter_range=("rate(x[1m]) > 1", ["unknown"]),
    long_enough=("rate(x[4m]) > 1", []),
)
def test_a_renamed_alert_is_compared_with_its_old_version(expr, harms):
    old = alert("rate(x[5m]) > 1")
    new = rule_object({"name": "a", "rules": [{"alert": "B", "expr": expr}]}, namespace="shop")
    assert compare(*edited(old, new, THREE, *every("1m"))).harms == harms
