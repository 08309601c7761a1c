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
)
def test_a_misspelt_field(spec, field, fix):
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
