import pytest
from pydantic import ValidationError

from scrapeplan.checks.policy.violations import in_inventory
from scrapeplan.inventory.resources import dotted
from scrapeplan.parsing import validation
from scrapeplan.pipeline import planning
from scrapeplan.policy.config import Policies
from scrapeplan.policy.rules import RULES
from scrapeplan.settings import Settings
from scrapeplan.sources import reading
from scrapeplan.sources.pulumi import stacks
from tests.builders import (
    ROOT,
    as_yaml,
    deployment,
    inventory,
    manifest,
    monitor_spec,
    plan,
    rows,
    service,
    service_monitor,
)

OURS = {"scrapeplan/owner": "p.dev"}
LAX = {"tlsConfig": {"insecureSkipVerify": True}}
MANDATORY = {"policies": {"enforcement": "mandatory"}, "endpointDefaults": {"sampleLimit": 9}}


def monitor(endpoint=None, **spec):
    return service_monitor(endpoints=[endpoint or {}], **{"sampleLimit": 100} | spec)


def other(kind, **spec):
    return manifest("monitoring.coreos.com/v1", kind, "web", spec={"sampleLimit": 100} | spec)


def discovering(**config):
    return other("ScrapeConfig", kubernetesSDConfigs=[{"role": "Pod"} | config])


def scraped(name, interval):
    return deployment(name, {"scrapeplan/endpoints": f"[{{port: 9102, interval: {interval}}}]"})


def said(findings):
    return [(each.severity, each.check, each.object.name) for each in findings]


@rows(
    ("body", "settings", "expected"),
    compliant=(monitor({"interval": "10s"}), {}, []),
    fast=(monitor({"interval": "9999ms"}), {}, ["min-interval endpoints[0].interval"]),
    own_minimum=(
        monitor({"interval": "59s"}),
        {"minInterval": "1m"},
        ["min-interval endpoints[0].interval"],
    ),
    zero_is_the_servers_interval=(monitor({"interval": "0"}), {}, []),
    fast_by_relabeling=(
        monitor({"relabelings": [{"targetLabel": "__scrape_interval__", "replacement": "1s"}]}),
        {},
        ["min-interval endpoints[0].relabelings[0].replacement"],
    ),
    fast_probe=(other("Probe", interval="1s"), {}, ["min-interval interval"]),
    fast_config=(other("ScrapeConfig", scrapeInterval="1s"), {}, ["min-interval scrapeInterval"]),
    label_named_like_a_field=(monitor(selector={"matchLabels": {"interval": "1s"}}), {}, []),
    no_limit=(monitor(sampleLimit=None), {}, ["sample-limit sampleLimit"]),
    zero_is_no_limit=(monitor(sampleLimit=0), {}, ["sample-limit sampleLimit"]),
    limit_at_the_maximum=(monitor(), {"maxSampleLimit": 100}, []),
    limit_too_high=(monitor(), {"maxSampleLimit": 99}, ["sample-limit sampleLimit"]),
    verified=(monitor({"tlsConfig": {"insecureSkipVerify": False}}), {}, []),
    unverified_pods=(
        other("PodMonitor", podMetricsEndpoints=[{}, LAX]),
        {},
        ["verified-tls podMetricsEndpoints[1].tlsConfig.insecureSkipVerify"],
    ),
    unverified_oauth=(
        monitor({"oauth2": LAX}),
        {},
        ["verified-tls endpoints[0].oauth2.tlsConfig.insecureSkipVerify"],
    ),
    token_and_key_files=(
        monitor({"bearerTokenFile": "/t", "tlsConfig": {"caFile": "/ca", "keyFile": "/k"}}),
        {},
        [
            "file-credentials endpoints[0].bearerTokenFile",
            "file-credentials endpoints[0].tlsConfig.keyFile",
        ],
    ),
    own_namespace=(monitor(namespaceSelector={"matchNames": ["shop"]}), {}, []),
    other_namespace=(
        monitor(namespaceSelector={"matchNames": ["shop", "bank"]}),
        {},
        ["same-namespace namespaceSelector.matchNames"],
    ),
    ingresses_anywhere=(
        other("Probe", targets={"ingress": {"namespaceSelector": {"any": True}}}),
        {},
        ["same-namespace targets.ingress.namespaceSelector.any"],
    ),
    discovery_anywhere=(discovering(), {}, ["same-namespace kubernetesSDConfigs[0].namespaces"]),
    discovery_at_home=(discovering(namespaces={"ownNamespace": True}), {}, []),
    nodes_have_no_namespace=(discovering(role="Node"), {}, []),
    anyones_service=(service(), {}, []),
    headless=(service(labels=OURS, clusterIP="None"), {}, []),
    not_headless=(service(labels=OURS), {}, ["headless-service clusterIP"]),
    one_label_of_two=(
        monitor(labels={"team": "a"}),
        {"requiredLabels": ["team", "tier"]},
        ["required-labels metadata.labels.tier"],
    ),
    exempt=(monitor(LAX), {"exemptNamespaces": ["shop"]}, []),
    wrong_types=(other("Probe", bodySizeLimit=[1], targets={"namespaceSelector": 3}), {}, []),
)
def test_rules(body, settings, expected):
    (resource,) = inventory(body).objects.values()
    assert [
        f"{name} {dotted(violation.path).removeprefix('spec.')}"
        for name, rule in RULES.items()
        for violation in rule.violations(resource, Policies.model_validate(settings))
    ] == expected


@rows(
    ("settings", "severities"),
    absent=({}, []),
    advisory=({"policies": {}}, ["warning"]),
    mandatory=(MANDATORY, ["error"]),
    one_rule_mandatory=({"policies": {"rules": {"verified-tls": "mandatory"}}}, ["error"]),
    one_rule_disabled=({"policies": {"rules": {"verified-tls": "disabled"}}}, []),
    another_stacks_namespace=(MANDATORY | {"namespaces": ["bank"]}, []),
    the_plan_has_spoken=(MANDATORY | {"owner": "p.dev"}, []),
)
def test_findings_on_an_inventory(settings, severities):
    parsed = Settings.model_validate({"sources": [{"path": "."}]} | settings)
    found = in_inventory(inventory(monitor(LAX, labels=OURS)), parsed)
    assert said(found) == [(each, "policy/verified-tls", "web") for each in severities]


@rows(
    ("settings", "severity", "planned"),
    advisory=(MANDATORY | {"policies": {}}, "warning", ["fast", "slow"]),
    mandatory=(MANDATORY, "error", ["slow"]),
)
def test_a_new_violation_gets_no_objects_only_if_mandatory(settings, severity, planned):
    made = plan(scraped("fast", "1s"), scraped("slow", "1m"), **settings)
    assert said(made.findings) == [(severity, "policy/min-interval", "fast")]
    assert [e.ref.name[:4] for e in made.objects if e.ref.kind == "ServiceMonitor"] == planned


@rows(
    ("asking", "line"),
    annotation=([scraped("web", "1s")], "scrapeplan/endpoints"),
    spec=([deployment(), monitor_spec(endpoints=[{"port": 9102, "interval": "1s"}])], "interval"),
)
def test_a_violation_keeps_the_monitor_that_works(asking, line):
    settings = MANDATORY | {"owner": "p.dev"}
    live = plan(scraped("web", "1m"), **settings).objects
    made = plan(*asking, cluster=[each.body for each in live], **settings)
    assert (made.objects, made.refs("hold")) == (live, {each.ref for each in live})
    assert said(made.findings) == [
        ("error", "policy/min-interval", "web"),
        ("warning", "plan/held", "web"),
    ]
    assert line in as_yaml(*asking).splitlines()[made.findings[0].location.line - 1]


def test_a_misspelt_rule_is_refused():
    with pytest.raises(ValidationError) as error:
        Policies.model_validate({"rules": {"verify-tls": "disabled"}})
    assert [each.fix for each in validation.faults(error.value)] == ['Did you mean "verified-tls"?']


def test_the_samples_are_advisory_in_dev_and_pass_in_prod():
    dev, prod = (stacks.read(name, ROOT).settings for name in ("dev", "prod"))
    assert (dev.policies.enforcement, prod.policies.enforcement) == ("advisory", "mandatory")
    made = planning.make_plan(reading.read(reading.ReadOptions(prod, ROOT)))
    assert (len(made.objects), made.findings) == (9, ())


def test_each_rule_has_its_check_and_its_section():
    page = (ROOT / "docs/reference/checks/policies.md").read_text()
    assert [rule.check.id for rule in RULES.values()] == [f"policy/{name}" for name in RULES]
    assert [name for name in RULES if f"## policy/{name}\n" not in page] == []
