"""Other scrapers' objects on the real API server. None of their operators runs."""

import json

import pytest

import sandbox
from scrapeplan.inventory import kinds
from tests import scrapers
from tests.builders import deployment, prometheus, service, service_monitor
from tests.checks.worlds import ASKS
from tests.e2e.test_custom_workloads import definition, without_the_right
from tests.scrapers import with_metadata

OURS = "services,servicemonitors.monitoring.coreos.com"


@pytest.fixture(scope="module")
def box():
    """Its own, since kubectl may take `servicemonitors` for Azure's once it has seen those."""
    definitions = []
    for kind in map(kinds.KINDS.get, kinds.OTHER_SCRAPERS):
        definitions.append(definition(kind.api_version, kind.written or kind.name, kind.plural))
        definitions[-1]["spec"]["scope"] = "Namespaced" if kind.namespaced else "Cluster"
    with sandbox.start() as started:
        started.apply(definitions)
        yield started


def test_other_scrapers_change_no_object(box, project, ns):
    box.apply(
        [prometheus(namespace=ns, serviceMonitorSelector={"matchLabels": {"release": "kps"}})]
    )
    box.apply([deployment(annotations=ASKS, namespace=ns), service(namespace=ns)])
    box.settle()
    project.configure(sources=[{"cluster": True}])
    # This is what a release that knew no other scraper wrote.
    limited = without_the_right(box, ns)
    project.up(env=limited)
    written = project.live(kinds=OURS)
    (ours,) = (each for each in written.values() if each["kind"] == "ServiceMonitor")
    marks = {field: ours["metadata"][field] for field in ("name", "labels", "annotations")}

    otel, config = {"otel": "yes"}, {"exporters": {"otlp": {"headers": {"key": "s3cret"}}}}
    others = [
        scrapers.collector(spec={"config": config}, serviceMonitorSelector={"matchLabels": otel}),
        service_monitor(labels=otel),
        scrapers.vmagent(selectAllByDefault=True),
        scrapers.pod_scrape(),
        # As the VictoriaMetrics operator copies ours, with the owner label.
        with_metadata(scrapers.service_scrape(spec=ours["spec"]), **marks),
        scrapers.service_scrape("malformed", spec={"endpoints": "none"}),
        scrapers.pod_monitoring(),
        scrapers.of_azure(service_monitor(labels={"release": "kps"})),
    ]
    everywhere = scrapers.pod_monitoring(namespace=None)
    box.apply([*(with_metadata(each, namespace=ns) for each in others), everywhere])

    def routes(env=None):
        run = project.scrapeplan("targets", "-s", "dev", "-o", "json", env=env)
        assert "s3cret" not in run.output
        found = (e for e in json.loads(run.stdout)["targets"] if e["object"]["namespace"] == ns)
        return sorted((e["prometheus"]["kind"], e["monitor"]["kind"]) for e in found if e["url"])

    assert project.up().changes == []
    assert project.scrapeplan("prune", "-s", "dev").output == "There is nothing to prune.\n"
    assert project.live(kinds=OURS) == written
    assert routes(limited) == [("Prometheus", "ServiceMonitor")]
    assert routes() == [
        ("ManagedPrometheus", "AzureServiceMonitor"),
        ("ManagedPrometheus", "ClusterPodMonitoring"),
        ("ManagedPrometheus", "PodMonitoring"),
        ("OpenTelemetryCollector", "ServiceMonitor"),
        ("Prometheus", "ServiceMonitor"),
        ("VMAgent", "ServiceMonitor"),
        ("VMAgent", "ServiceMonitor"),
        ("VMAgent", "VMPodScrape"),
    ]
