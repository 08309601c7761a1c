import json
import re

import pytest

from tests.builders import as_yaml, rows, scrapeplan
from tests.rules.alerting import worlds as paging
from tests.rules.worlds import app, rules, server


@pytest.fixture
def explain(capsys, tmp_path, monkeypatch):
    def run(objects, *arguments):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "a.yaml").write_text(as_yaml(*objects))
        return scrapeplan(capsys, "explain", *arguments, "-f", "a.yaml")

    return run


def test_from_the_rule_through_a_recording_rule_to_the_targets(explain):
    both = rules({"A": 'job:x:sum{job="web"} > 1', "job:x:sum": "sum by (job) (x)"})
    labels = 'container="app", endpoint="metrics", job="web", namespace="shop", service="web"'
    assert explain([both, server(), *app()], "alert/A")[:2] == (
        0,
        f"""\
HAS TARGETS: it is loaded, and its selectors lead to targets

prometheusrule/shop/alerts in a.yaml:11
      expr      job:x:sum{{job="web"}} > 1
ok    selected  by prometheus/monitoring/main
ok    valid     the operator accepts the PrometheusRule
ok    recorded  job:x:sum{{job="web"}}, by the rule in a.yaml:13
ok    selector    x{{job="web"}}: 1 target of servicemonitor/shop/web
      target    http://<pod>:9102/metrics every 30s {{{labels}}}
""",
    )


@rows(
    "ruler, expression, code, verdict, failed",
    not_selected=(server(ruleSelector=None), "up", 1, "not-loaded", ["selected"]),
    no_replicas=(server(replicas=0), "up", 1, "not-loaded", ["selected"]),
    rejected=(server(), "up{", 1, "not-loaded", ["valid"]),
    wrong_job=(server(), 'up{job="web-metrics"}', 1, "never-fires", ["selector"]),
    absent=(server(), 'absent(up{job="web-metrics"})', 1, "always-absent", ["selector"]),
    from_outside=(server(), 'up{job="postgres"}', 0, "not-checked", []),
)
def test_verdicts(explain, ruler, expression, code, verdict, failed):
    found, out, _ = explain([ruler, *app(), rules(expression)], "alert/A", "-o", "json")
    report = json.loads(out)
    steps = [each["step"] for each in report["rules"][0]["steps"] if each["result"] == "failed"]
    assert (found, report["verdict"], steps) == (code, verdict, failed)


def test_a_misspelt_name(explain):
    code, _, err = explain([rules({"WebDown": "up"})], "alert/WebDwon")
    assert (code, 'Did you mean "WebDown"?' in err) == (2, True)


def test_from_the_targets_to_the_receiver(explain):
    code, out, _ = explain(paging.WORLD.values(), "alert/Errors")
    labels = (
        'alertname="Errors", container="app", endpoint="metrics", instance=?, job="web", '
        'namespace="shop", pod=?, prometheus="monitoring/main", service="web", severity="page"'
    )
    assert (code, re.sub(r"a\.yaml:\d+", "a.yaml", out).splitlines()[-4:]) == (
        0,
        [
            f"ok    labels    {{{labels}}}",
            "ok    sent      by prometheus/monitoring/main to alertmanager/monitoring/main",
            'ok    route     {severity="page"} in a.yaml -> pager',
            "ok    receiver  pager",
        ],
    )


@rows(
    "change, code, result, detail",
    no_route=(
        paging.routes(),
        1,
        "failed",
        'the alert ends at the receiver "null", which notifies nobody',
    ),
    other_prefix=(
        paging.alertmanager(routePrefix="/a"),
        1,
        "failed",
        "alerts are posted below /, and alertmanager/monitoring/main serves /a",
    ),
    samples_label=(
        paging.routes(*(paging.route("pager", f"code={code}") for code in range(500, 520))),
        0,
        "unknown",
        "the alert's route depends on labels that only the samples have",
    ),
    elsewhere=(
        paging.server({"name": "central"}),
        0,
        "unknown",
        "the Alertmanager behind monitoring/central is not in the input",
    ),
)
def test_why_an_alert_reaches_nobody(explain, change, code, result, detail):
    found, out, _ = explain((paging.WORLD | change).values(), "alert/Errors", "-o", "json")
    *steps, last = json.loads(out)["rules"][0]["steps"]
    assert (found, last["step"], last["result"], last["detail"]) == (
        code,
        "receiver",
        result,
        detail,
    )
    assert len(steps) < 10
