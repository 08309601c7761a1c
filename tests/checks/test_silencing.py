from tests.builders import deployment, monitor_spec, rows, service, service_monitor
from tests.checks.broken import APP, KPS
from tests.checks.worlds import ASKS, analysed, ids, said

QUIET = {"scrapeplan/silence": "scrape/rbac, monitor/not-selected"}


def quiet(manifest):
    return manifest | {"metadata": manifest["metadata"] | {"annotations": QUIET}}


@rows(
    "objects, expected",
    not_silenced=([deployment(annotations=ASKS)], ["monitor/not-selected"]),
    on_the_monitor=([*APP, quiet(service_monitor())], []),
    on_the_workload=([quiet(deployment(annotations=ASKS))], []),
    on_the_pod_template=([deployment(annotations=ASKS | QUIET)], []),
    on_the_service=([deployment(), service(annotations=ASKS | QUIET)], []),
    on_the_spec=([deployment(), quiet(monitor_spec())], []),
    on_a_namesake=([deployment(annotations=ASKS), quiet(service())], ["monitor/not-selected"]),
)
def test_silencing(objects, expected):
    assert ids(*objects, KPS, monitorLabels={}) == expected


def test_a_finding_of_the_plan_can_be_silenced():
    portless = {"prometheus.io/scrape": "true"}
    silenced = portless | {"scrapeplan/silence": "annotation/no-port"}
    assert ids(deployment(annotations=portless, ports={})) == ["annotation/no-port"]
    assert ids(deployment(annotations=silenced, ports={})) == []


@rows("setting, expected", lowered=("info", ["info"]), ignored=("ignore", []))
def test_severity(setting, expected):
    found = analysed(*APP, service_monitor(), KPS, checks={"monitor/not-selected": setting})
    assert [each.severity for each in found.findings] == expected


def test_a_misspelt_id_is_a_finding():
    assert said(deployment(annotations={"scrapeplan/silence": "monitor/no-servce"})) == [
        'annotation/unknown-check deployment/shop/web: scrapeplan/silence: "monitor/no-servce" '
        'is not a check, so it silences nothing | Did you mean "monitor/no-service"?'
    ]
