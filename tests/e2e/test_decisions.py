"""What a run deletes, and when it stops, is the same for `up`, `diff`, `preview` and `prune`."""

import json

import yaml

from tests.builders import deployment, manifest, service, service_monitor
from tests.pipeline.test_existing_scrapes import SAME_LABELS

ASKS = {"scrapeplan/endpoints": "[{port: 9102}]"}
WEB = "web-metrics-752b78"


def test_ours_stays_until_the_files_monitor_is_in_the_cluster(box, ns, project):
    web = deployment("web", ASKS, namespace=ns)
    endpoints = [{"port": "metrics", "relabelings": SAME_LABELS}]
    spec = {"selector": web["spec"]["selector"], "podMetricsEndpoints": endpoints}
    theirs = manifest("monitoring.coreos.com/v1", "PodMonitor", "web", ns, spec=spec)
    box.apply([web])
    box.settle()
    project.write(web)
    project.up()

    for workload in (web, deployment("web", namespace=ns)):
        project.write(workload, theirs)
        run = project.up()
        assert (run.changes, "[plan/not-in-cluster]" in run.said) == ([], True)
        assert project.scrapeplan("prune", "-s", "dev").stdout == ""

    box.apply([theirs])
    project.write(web, theirs)
    assert project.up().changes == [f"delete Service {WEB}", f"delete ServiceMonitor {WEB}"]


def test_every_command_stops_for_monitors_that_lose_their_services(box, ns, project):
    def links(asks):
        for name in (f"db{i}" for i in range(8)):
            annotations = {"field.cattle.io/serviceIDs": f'["{name}"]'} if asks else None
            selector = {"matchLabels": {"cattle.io/metrics": name}}
            yield service(name, namespace=ns)
            yield service_monitor(name, ns, annotations=annotations, selector=selector)

    box.apply(links(asks=True))
    project.write(*links(asks=True))
    project.up()
    project.write(*links(asks=False))

    drift, preview = (
        json.loads(project.scrapeplan(*command, "-s", "dev", "-o", "json").stdout)["stop"]
        for command in (["diff", "--cluster"], ["preview"])
    )
    pruned = project.scrapeplan("prune", "-s", "dev", "--yes")

    assert "this run would lose 8 of 8 monitors" in drift
    assert (preview, pruned.code, pruned.stderr) == (drift, 1, f"error: {drift}\n")
    assert drift in project.stopped()
    assert len(project.live(kinds="services", selector="cattle.io/metrics")) == 8


def test_a_cluster_chosen_outside_the_stack_file_stops_the_run(ns, project):
    project.write(deployment("web", ASKS, namespace=ns))
    project.create()
    choice = {"kubernetes:context": "prod"}
    # ESC needs Pulumi Cloud. Like it, this flag gives the program keys that our files lack.
    stack = yaml.safe_load((project.folder / "stacks/Pulumi.dev.yaml").read_text())
    other = project.folder / "other.yaml"
    other.write_text(yaml.safe_dump(stack | {"config": stack["config"] | choice}))
    assert "kubernetes:context has no effect" in project.stopped("--config-file", str(other))

    file = project.folder / "Pulumi.yaml"
    file.write_text(file.read_text() + yaml.safe_dump({"config": choice}))
    said = f"Pulumi.yaml:{len(file.read_text().splitlines())}: kubernetes:context has no effect"
    assert said in project.stopped()
    assert said in project.scrapeplan("prune", "-s", "dev", "--yes").stderr
    assert project.live() == {}
