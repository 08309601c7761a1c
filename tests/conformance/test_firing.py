"""Rules that have targets and cannot fire: our verdicts against promtool and Prometheus."""

import json
import re
import subprocess
import time
from collections import Counter
from itertools import product

import pytest
import yaml

from sandbox import processes, tools
from sandbox.monitoring import containment
from sandbox.monitoring.operator import Shard
from tests.builders import manifest
from tests.conformance import exporters, objects
from tests.rules.worlds import analysed, app, rule_object, rules, server

NAMESPACE = SUITE = "firing"
STEP = 10
INTERVALS = (30, 60, 120, 300, 420, 900)
# With samples that rise by one each time, each of these is true whenever it has data.
QUERIES = (
    *(f"rate(x{{JOB}}[{window}]) > 0" for window in ("30s", "1m", "70s", "90s", "2m", "5m", "20m")),
    *(f"{name}(x{{JOB}}[1m]) > 0" for name in ("irate", "increase", "delta", "idelta", "deriv")),
    "predict_linear(x{JOB}[1m], 60) > 0",
    "changes(x{JOB}[1m]) > 0",
    "max_over_time(x{JOB}[1m]) > 0",
    "last_over_time(x{JOB}[20m]) > 0",
    "max_over_time(rate(x{JOB}[90s])[20m:10s]) > 0",
    "max_over_time(x{JOB}[1m:10s]) > 0",
    "deriv(last_over_time(x{JOB}[20m])[1m:1m]) >= 0",
    "deriv(last_over_time(x{JOB}[20m])[1m:]) >= 0",
    "x{JOB} > 0",
)
APPS = [item for i in INTERVALS for item in app(f"every{i}", interval=f"{i}s")]
WAITS = ("0s", "2m", "270s", "5m")


def verdicts(*manifests):
    """Our gravest finding on each alert: "error", "warning", or no entry."""
    findings = [f for f in analysed(*manifests).findings if f.check.startswith("rule/")]
    return {finding.message.split('"')[1]: finding.severity for finding in reversed(findings)}


def grid():
    for number, (interval, query, wait) in enumerate(product(INTERVALS, QUERIES, WAITS)):
        expression = query.replace("JOB", f'job="every{interval}"')
        yield {"alert": f"A{number}", "expr": expression, "for": wait}


def promtool_firing(folder, groups):
    """For each alert and each phase of its scrapes: in how many of 60 evaluations it fires."""
    (folder / "rules.json").write_text(json.dumps({"groups": groups}))
    series = []
    for interval, phase in product(INTERVALS, range(3)):
        ticks = range(-phase, 3600 // STEP)
        values = [str(tick + 9) if tick * STEP % interval == 0 else "_" for tick in ticks]
        labels = f'job="every{interval}",instance="{phase}"'
        series.append({"series": f"x{{{labels}}}", "values": " ".join(values)})
    # No sample is expected, so promtool prints all that it got.
    query = 'sum by (alertname, instance) (count_over_time(ALERTS{alertstate="firing"}[30m]))'
    asked = [{"expr": query, "eval_time": "59m", "exp_samples": []}]
    test = {"interval": f"{STEP}s", "input_series": series, "promql_expr_test": asked}
    suite = {"rule_files": ["rules.json"], "evaluation_interval": "30s", "tests": [test]}
    (folder / "test.json").write_text(json.dumps(suite))
    command = [tools.promtool(), "test", "rules", "test.json"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    found = re.findall(
        r'alertname="(\w+)", instance="(\d)"\} (\S+?)(?:,|\s)', run.stderr + run.stdout
    )
    assert found, run.stderr
    return {(name, int(phase)): float(count) for name, phase, count in found}


def test_ranges_and_the_lookback(tmp_path):
    alerts = list(grid())
    fired = promtool_firing(tmp_path, [{"name": "a", "rules": alerts}])
    ours = verdicts(server(), *APPS, rule_object({"name": "a", "rules": alerts}))
    pairs, wrong = Counter(), []
    for alert in alerts:
        counts = {fired.get((alert["alert"], phase), 0) for phase in range(3)}
        real = "never" if counts == {0} else "always" if counts == {60} else "at times"
        pair = ours.get(alert["alert"], "none"), real
        pairs[pair] += 1
        if pair not in {("error", "never"), ("none", "always"), ("warning", "at times")}:
            wrong.append((alert, pair))
    assert wrong == []
    assert min(pairs["error", "never"], pairs["none", "always"], pairs["warning", "at times"]) >= 10


def test_absent_in_the_gaps(tmp_path):
    """These alerts should never fire, since every target is healthy."""
    alerts = [
        {"alert": f"A{n}", "expr": f'absent(x{{job="every{interval}",instance="0"}})', "for": wait}
        for n, (interval, wait) in enumerate(product(INTERVALS, ("0s", "1m", "2m", "5m", "10m")))
    ]
    fired = {name for name, _ in promtool_firing(tmp_path, [{"name": "a", "rules": alerts}])}
    named = [alert | {"expr": alert["expr"].replace(',instance="0"', "")} for alert in alerts]
    ours = verdicts(server(), *APPS, rule_object({"name": "a", "rules": named}))
    assert (ours, len(fired)) == (dict.fromkeys(fired, "warning"), 6)


METRICS = """\
# TYPE wait_seconds histogram
wait_seconds_bucket{le="0"} 1
wait_seconds_bucket{le="0.00001"} 1
wait_seconds_bucket{le="0.50"} 1
wait_seconds_bucket{le="1"} 1
wait_seconds_bucket{le="2.5"} 1
wait_seconds_bucket{le="100000"} 1
wait_seconds_bucket{le="1000000"} 1
wait_seconds_bucket{le="2.5e+07"} 1
wait_seconds_bucket{le="+Inf"} 1
# TYPE pause_seconds summary
pause_seconds{quantile="0.5"} 1
pause_seconds{quantile="1"} 1
# TYPE size gauge
size{le="1"} 1
# TYPE cart_errors_total counter
cart_errors_total 1
"""
NUMBERS = (
    *(
        f'wait_seconds_bucket{{job="web",le="{le}"}}'
        for le in re.findall(r'bucket{le="(.*)"', METRICS)
    ),
    *(f'wait_seconds_bucket{{job="web",le=~`{le}`}}' for le in (r"1(\.0)?", "1|1.0", "0|1", "1.*")),
    'wait_seconds_bucket{job="web",le!="1"}',
    'pause_seconds{job="web",quantile="1"}',
    'pause_seconds{job="web",quantile="0.5"}',
    'size{job="web",le="1"}',
)
PROGRAMS = {tools.OLDEST_PROMETHEUS: tools.oldest_prometheus, tools.PROMETHEUS: tools.prometheus}


def has_data(url, query):
    return bool(exporters.get(url, "query", query=query)["result"])


def scraping(proxy, interval):
    job = {"job_name": "web", "proxy_url": proxy, "static_configs": [{"targets": ["web:1"]}]}
    return {"global": {"scrape_interval": interval}, "scrape_configs": [job]}


@pytest.mark.parametrize("version", PROGRAMS)
def test_numbers_in_labels(version):
    alerts = {f"A{number}": selector for number, selector in enumerate(NUMBERS)}
    with exporters.proxy({1: METRICS}) as proxy, processes.supervised() as supervisor:
        url = exporters.prometheus(supervisor, scraping(proxy, "1s"), program=PROGRAMS[version])
        assert processes.eventually(lambda: has_data(url, "size"))
        empty = {
            name for name in alerts if not has_data(url, f"last_over_time({alerts[name]}[1h])")
        }
        # A selector that should leave a bucket out has data either way, but may select them all.
        too_wide = {
            name
            for name, selector in alerts.items()
            if "!=" in selector
            and has_data(url, f"count({selector}) == count(wait_seconds_bucket)")
        }
    assert len(too_wide) == (0 if version.startswith("2.") else 1)
    assert len(empty) == (0 if version.startswith("2.") else 8)
    ours = verdicts(server(version=f"v{version}"), *app(), rules(alerts))
    assert ours == dict.fromkeys(empty, "error") | dict.fromkeys(too_wide, "warning")


def test_the_servers_own_lookback():
    """The real queries are made afterwards, at each step of an evaluation."""
    found = {}
    with exporters.proxy({1: METRICS}) as proxy, processes.supervised() as supervisor:
        urls = {
            lookback: exporters.prometheus(
                supervisor, scraping(proxy, "3s"), f"--query.lookback-delta={lookback}"
            )
            for lookback in ("1s", "1m")
        }
        for lookback, url in urls.items():
            assert processes.eventually(
                lambda url=url: has_data(url, "count_over_time(up[1h]) > 2")
            )
            end = time.time()
            steps = {"start": end - 5, "end": end, "step": 0.25}
            (series,) = exporters.get(url, "query_range", query="up", **steps)["result"]
            found[lookback] = len(series["values"]) < 21
    for lookback, has_gaps in found.items():
        spec = server(query={"lookbackDelta": lookback})
        ours = verdicts(spec, *app(interval="3s"), rules('up{job="web"} == 1'))
        assert ours == ({"A": "warning"} if has_gaps else {})
    assert found == {"1s": True, "1m": False}


def test_recorded_series_have_their_groups_interval():
    """promtool evaluates all groups at one pace, so the real Prometheus decides."""
    groups = [
        {
            "name": pace,
            "interval": pace,
            "rules": [{"record": f"up:{pace}", "expr": 'up{job="web"}'}],
        }
        for pace in ("1s", "2s")
    ]
    queries = {"A": "rate(up:1s[2s])", "B": "rate(up:2s[2s])", "C": "rate(up:2s[4s])"}
    with exporters.proxy({1: METRICS}) as proxy, processes.supervised() as supervisor:
        (supervisor.folder / "rules.json").write_text(json.dumps({"groups": groups}))
        url = exporters.prometheus(
            supervisor, scraping(proxy, "1s") | {"rule_files": ["rules.json"]}
        )
        assert processes.eventually(lambda: has_data(url, "count_over_time(up:2s[1h]) > 3"))
        empty = [
            n for n, q in queries.items() if not has_data(url, f"count_over_time({q}[1m:100ms])")
        ]
    ours = verdicts(server(), *app(), rule_object(*groups, name="records"), rules(queries))
    assert (ours, empty) == (dict.fromkeys(empty, "error"), ["B"])


def static(name, hosts, **spec):
    spec = {"jobName": name, "staticConfigs": [{"targets": hosts}], "scrapeInterval": "1s"} | spec
    return manifest(objects.ALPHA, "ScrapeConfig", name, NAMESPACE, spec=spec)


def operated(name, **spec):
    return objects.server(name, NAMESPACE, SUITE, **{"ruleSelector": {}} | spec)


def config_of(box, name, shard=0):
    box.operator.wait_for(Shard(NAMESPACE, name, shard))
    return yaml.safe_load(box.operator.config(Shard(NAMESPACE, name, shard)))


@pytest.fixture(scope="module")
def box(shared_box):
    shared_box.apply([objects.suite_namespace(NAMESPACE, SUITE)])
    yield shared_box
    shared_box.kubectl("delete", "prometheus", "--all", f"--namespace={NAMESPACE}")


def test_shards(box):
    """A query is sound if the shards' results together are those of one server."""
    everywhere = [{"targetLabel": "__tmp_disable_sharding", "replacement": "true"}]
    monitors = [
        static("one", ["one:1"]),
        static("many", [f"many{i}:1" for i in range(6)]),
        static("shared", ["a:1", "b:1"], relabelings=everywhere),
    ]
    queries = [
        *('absent(up{job="one"})', 'absent(up{job="shared"})', 'count(up{job="one"})'),
        *('count(up{job="many"})', 'count(up{job="shared"})', 'up{job="many"}'),
        *('sum by (job) (up{job="many"})', 'sum by (instance) (up{job="many"})'),
    ]
    box.apply(monitors)
    box.apply([operated("whole"), operated("split", shards=2)])
    configs = [config_of(box, "whole"), config_of(box, "split"), config_of(box, "split", 1)]
    with exporters.proxy({1: METRICS}) as proxy, processes.supervised() as supervisor:
        urls = [
            exporters.prometheus(supervisor, containment.contain(config, proxy, "", NAMESPACE))
            for config in configs
        ]

        def results(query, urls):
            found = (
                row for url in urls for row in exporters.get(url, "query", query=query)["result"]
            )
            return {(json.dumps(row["metric"]), row["value"][1]) for row in found}

        def has_scraped_all(url):
            targets = exporters.get(url, "targets")["activeTargets"]
            return targets and len(results("up == 1", [url])) == len(targets)

        assert processes.eventually(lambda: all(map(has_scraped_all, urls)))
        differing = {q for q in queries if results(q, urls[:1]) != results(q, urls[1:])}
    alerts = rules({f"A{i}": query for i, query in enumerate(queries)}, namespace=NAMESPACE)
    namespace = objects.suite_namespace(NAMESPACE, SUITE)
    ours = verdicts(namespace, operated("split", shards=2, replicas=1), *monitors, alerts)
    assert {queries[int(name[1:])] for name in ours} == differing
    assert len(differing) == 3


@pytest.mark.parametrize("version", PROGRAMS)
@pytest.mark.parametrize("flag", ["none", "feature", "argument"])
def test_agent_mode(box, version, flag):
    """The program gets the storage and agent flags of the operator's StatefulSet."""
    if (flag, version) == ("argument", tools.OLDEST_PROMETHEUS):
        pytest.skip("Prometheus 2 has no such argument")
    fields = {
        "feature": {"enableFeatures": ["agent"]},
        "argument": {"additionalArgs": [{"name": "agent"}]},
    }
    name, spec = f"{flag}-{version[0]}", {"version": f"v{version}", **fields.get(flag, {})}
    box.apply([operated(name, **spec)])
    config_of(box, name)
    path = f"/apis/apps/v1/namespaces/{NAMESPACE}/statefulsets/prometheus-{name}"
    container = box.api.request("GET", path)["spec"]["template"]["spec"]["containers"][0]
    flags = [arg for arg in container["args"] if re.match("--(storage|enable-feature|agent)", arg)]
    with processes.supervised() as supervisor:
        address = f"127.0.0.1:{supervisor.free_port()}"
        (supervisor.folder / "prometheus.yml").write_text("{}")
        flags = [flag.replace("=/prometheus", "=data") for flag in flags]
        command = [PROGRAMS[version](), f"--web.listen-address={address}", *flags]
        process = supervisor.start("prometheus", command, {})
        assert processes.eventually(
            lambda: (
                process.handle.poll() is not None or processes.answers(f"http://{address}/-/ready")
            )
        )
        is_refused = "can not be used in agent mode" in process.log.read_text()
        assert is_refused == (process.handle.poll() is not None)
    checks = [finding.check for finding in analysed(server(**spec)).findings]
    assert checks == (["server/agent-mode"] if is_refused else [])
    assert is_refused == (flag == ("feature" if version[0] == "2" else "argument"))
