from scrapeplan.pipeline import analysis
from scrapeplan.settings import Settings
from tests.builders import deployment, inventory, prometheus, rows, service, service_monitor


def found(*objects):
    settings = Settings(sources=[{"path": "app.yaml"}])
    read = inventory(deployment(), service(), *objects)
    return [
        (e.check, e.message, e.fix) for e in analysis.analyse_inventory(read, settings).findings
    ]


@rows(
    ("spec", "field", "fix"),
    a_services_selector=(
        {"selector": {"app": "web"}},
        "selector.app",
        "Use matchLabels or matchExpressions under selector.",
    ),
    namespaces=(
        {"namespaceSelector": {"matchName": ["a"]}},
        "namespaceSelector.matchName",
        "Use any or matchNames under namespaceSelector.",
    ),
    port=({"endpoints": [{"prot": "metrics"}]}, "endpoints[0].prot", 'Did you mean "port"?'),
    in_the_spec=({"joblabel": "app"}, "joblabel", 'Did you mean "jobLabel"?'),
    another_kinds_word=(
        {"endpoints": [{"port": "metrics", "scrapeInterval": "5s"}]},
        "endpoints[0].scrapeInterval",
        'Did you mean "interval"?',
    ),
    too_high=({"interval": "5s"}, "interval", "Move it to spec.endpoints."),
    too_low=(
        {"endpoints": [{"port": "metrics", "sampleLimit": 1}]},
        "endpoints[0].sampleLimit",
        "Move it to spec.",
    ),
    beside_its_parent=(
        {"endpoints": [{"port": "metrics", "insecureSkipVerify": True}]},
        "endpoints[0].insecureSkipVerify",
        "Move it to spec.endpoints.tlsConfig.",
    ),
    under_its_sibling=(
        {"endpoints": [{"port": "metrics", "tlsConfig": {"path": "/m"}}]},
        "endpoints[0].tlsConfig.path",
        "Move it to spec.endpoints.",
    ),
    selectors=({"matchNames": ["a"]}, "matchNames", "Move it to spec.namespaceSelector."),
)
def test_a_misspelt_or_misplaced_field(spec, field, fix):
    message = f"spec.{field} is no field of a ServiceMonitor, so it has no effect"
    assert found(service_monitor(**spec)) == [("monitor/unknown-field", message, fix)]


def test_a_field_of_a_newer_operator_is_quiet():
    assert found(service_monitor(endpoints=[{"port": "metrics", "compression": "zstd"}])) == []


def test_a_server_that_gets_no_configuration_is_one_error():
    assert found(service_monitor(), prometheus(scrapeTimeout="1m")) == [
        (
            "server/no-configuration",
            "prometheus/monitoring/main gets no configuration: "
            "its scrapeTimeout is above its scrapeInterval",
            "Correct its spec. Until then no change to any monitor reaches it.",
        )
    ]
