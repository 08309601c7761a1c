"""Probes of both sorts, under a plain server and under one that shards and relabels."""

from sandbox import processes
from scrapeplan.targets.engine import predict
from tests.builders import ingress, inventory, manifest, plan, probe, service
from tests.conformance import comparison, exporters, objects, observing
from tests.features.migrate.old_jobs import probing_job
from tests.probes import (
    ASKS_FOR_PROBE,
    ELSEWHERE,
    INGRESSES,
    INSTANCES,
    NS,
    OF_INGRESSES,
    PROBES,
    TARGETS,
)


def test_no_mismatch(shared_box):
    selecting = {
        "probeSelector": {},
        "probeNamespaceSelector": {"matchLabels": {objects.SUITE: NS}},
    }
    rules = [objects.rule("replace", "instance", targetLabel="site")]
    strict = {
        "shards": 2,
        "enforcedNamespaceLabel": "tenant",
        "scrapeClasses": [{"name": "usual", "default": True, "relabelings": rules}],
    }
    servers = [
        objects.server("probes-plain", NS, NS, **selecting),
        objects.server("probes-strict", NS, NS, **selecting, **strict),
    ]
    namespaces = [objects.suite_namespace(each, NS) for each in (NS, ELSEWHERE)]
    manifests = [*namespaces, *PROBES.values(), *OF_INGRESSES.values(), *INGRESSES, *servers]

    observation = observing.observe(shared_box, manifests)

    comparison.assert_conforms(observation, "real endpoints")
    assert {each.monitor for each in observation.targets} == {
        f"{NS}/{name}" for name, targets in (TARGETS | INSTANCES).items() if targets
    }


def test_prometheus_probes_through_a_prober_and_ours_give_the_series_of_the_charts_job(shared_box):
    ns, ports = "probing", [{"name": "a", "port": 80}, {"name": "b", "port": 53, "protocol": "UDP"}]
    labels = {"app.kubernetes.io/name": "web", "service": "lost", "empty": ""}
    services = [
        service("web", ASKS_FOR_PROBE, ports, ns, labels),
        service("odd", ASKS_FOR_PROBE, None, ns, {"job": "own", "instance": "one"}),
        service("unasked", namespace=ns),
    ]
    urls = {"probe": {"targets": ["https://a.example/?b=c&d"], "module": "tls"}}
    with exporters.prober() as address:
        through = {"prober": {"url": address}, "module": "tcp"}
        asking = [*services, manifest("scrapeplan/v1", "Monitor", "urls", ns, spec=urls)]
        server = objects.server(ns, ns, ns, probeSelector={}, scrapeInterval="1s")
        manifests = [
            objects.suite_namespace(ns, ns),
            *services,
            *(each.body for each in plan(*asking, prober={"url": address}).objects),
            ingress("shop", ("shop.example", "/", "/cart"), namespace=ns),
            probe("ingresses", ns, through, ingress={}),
            probe("static", ns, through, staticConfig={"static": ["db.example:5432"]}),
            server,
        ]
        shared_box.apply(manifests)
        with shared_box.prometheus_for(ns, ns) as operated:
            operated.wait_until(lambda found: len(found) == 7)
            jobs = operated.config()
        shared_box.kubectl("delete", "prometheus", ns, "-n", ns)
        discovery = [{"role": "service", "namespaces": {"names": [ns]}}]
        old = probing_job(address, kubernetes_sd_configs=discovery)
        ours, charts = (
            probed_by(shared_box, address, jobs, 7),
            probed_by(shared_box, address, [old], 3),
        )

    def series(target):
        asked = f"/probe {target.job.params['module'][0]} {target.probed}"
        return sorted({**target.labels, "__name__": "probe_success", "asked": asked}.items())

    assert ours == sorted(map(series, predict(inventory(*manifests)).targets))
    assert charts == [each for each in ours if "service" in dict(each)]


def probed_by(box, address, jobs, count):
    """The series of a Prometheus with no proxy. Each job's last word on the address is loopback."""
    for job in jobs:
        rules = [e for e in job["relabel_configs"] if e.get("target_label") == "__address__"]
        assert rules == [{"target_label": "__address__", "replacement": address}]
        for each in job.get("kubernetes_sd_configs", ()):
            each["kubeconfig_file"] = str(box.kubeconfig)
    with processes.supervised() as supervisor:
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": jobs}
        url = exporters.prometheus(supervisor, config)

        def found():
            return exporters.get(url, "query", query="probe_success")["result"]

        assert processes.eventually(lambda: len(found()) >= count)
        return sorted(sorted(each["metric"].items()) for each in found())
