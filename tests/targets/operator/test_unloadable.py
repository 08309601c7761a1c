"""What is said of a monitor that Prometheus would not load."""

import json

from tests.builders import deployment, plan, probe, prometheus, rows, service, service_monitor
from tests.checks.worlds import analysed
from tests.conformance.objects import rule

TOKEN = {"name": "auth", "key": "token"}
EQUAL = rule("keepequal", "a", targetLabel="b")
BREAKS = "breaks Prometheus's configuration for every team"
WITH_TOKEN = [{"name": "own", "default": True, "authorization": {"credentialsFile": "/token"}}]


def scraping(spec=None, **endpoint):
    return service_monitor(endpoints=[{"port": "metrics"} | endpoint], **spec or {})


@rows(
    "monitor, server, reason",
    default_regex=(
        scraping(relabelings=[EQUAL | {"regex": "(.*)"}]),
        {},
        "the action keepequal takes no regex, not even the default",
    ),
    null_regex=(
        scraping(metricRelabelings=[rule("drop", "a", regex="null")]),
        {},
        'the regex "null" replaces the default regex in every job',
    ),
    port=(scraping(port="a("), {}, 'the port "a(" is used as a regex, and is not a valid one'),
    escape_that_go_lacks=(
        scraping(port=r"\C"),
        {},
        r'the port "\C" is used as a regex, and is not a valid one',
    ),
    empty_target_label=(
        scraping({"targetLabels": [""]}),
        {},
        '"" in targetLabels does not give a label name',
    ),
    ingress_selector=(
        probe(ingress={"selector": {"matchLabels": {"app": "("}}}),
        {"probeSelector": {}, "probeNamespaceSelector": {}},
        'the selector\'s value "(" is used as a regex, and is not a valid one',
    ),
    two_credentials=(
        scraping(bearerTokenFile="/token", authorization={"credentials": TOKEN}),
        {},
        "authorization and bearerTokenFile are both set",
    ),
    credentials_of_the_class=(
        scraping(bearerTokenSecret=TOKEN),
        {"scrapeClasses": WITH_TOKEN},
        'bearerTokenSecret is set, and the scrape class "own" adds an authorization',
    ),
    interval_overflows=(scraping(interval="300y"), {}, 'interval "300y" is not a duration'),
    size_overflows=(
        scraping({"bodySizeLimit": "9EB"}),
        {},
        'bodySizeLimit "9EB" is not a size below 8EB',
    ),
    merge_key=(
        scraping(params={"<<": ["a"]}),
        {},
        'the key "<<" in params is read as a YAML merge',
    ),
    legacy_names=(
        scraping(relabelings=[rule("replace", targetLabel="a.b")]),
        {"nameValidationScheme": "Legacy"},
        '"a.b" is not a label name under nameValidationScheme: Legacy',
    ),
    source_label_on_version_2=(
        scraping(relabelings=[rule("keep", "a.b")]),
        {"version": "v2.55.1"},
        'the source label "a.b" is not a label name',
    ),
    no_protocol_on_version_2=(
        scraping({"scrapeProtocols": ["PrometheusText1.0.0"]}),
        {"version": "v2.55.1"},
        "scrapeProtocols has no protocol that Prometheus 2 knows",
    ),
)
def test_anyones_monitor_is_an_error(monitor, server, reason):
    findings = analysed(deployment(), service(), monitor, prometheus(**server)).findings
    assert [(finding.severity, finding.check, finding.message) for finding in findings] == [
        ("error", "monitor/unloadable", f"the monitor {BREAKS}: {reason}")
    ]


def test_a_monitor_that_the_operator_rejects_harms_no_one_else():
    monitor = scraping(relabelings=[EQUAL | {"regex": "(.*)"}], scrapeTimeout="5m")
    findings = analysed(deployment(), service(), monitor, prometheus()).findings
    assert [finding.check for finding in findings] == ["monitor/rejected"]


def test_a_request_is_held_and_the_others_go_on():
    def asking(name, relabeling):
        endpoints = [{"port": 9102, "relabelings": [relabeling]}]
        return deployment(name, {"scrapeplan/endpoints": json.dumps(endpoints)})

    result = plan(asking("bad", EQUAL | {"regex": "(.*)"}), asking("good", EQUAL))
    assert [resource.ref.name.partition("-")[0] for resource in result.objects] == ["good"] * 2
    assert [(finding.object.name, finding.message) for finding in result.findings] == [
        (
            "bad",
            "its monitor would break Prometheus's configuration for every team: "
            "the action keepequal takes no regex, not even the default",
        )
    ]
