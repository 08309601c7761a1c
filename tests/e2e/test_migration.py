"""The real Prometheus runs old jobs beside our monitors, and differs only as `migrate` foretold."""

import json
import re
import shlex
from collections import Counter

import pytest
import yaml

import sandbox
from scrapeplan.inventory import kinds
from scrapeplan.sources import manifests
from tests.builders import CORPUS, ROOT, deployment, namespace, needs_corpus, service
from tests.e2e.projects import Project
from tests.features.migrate import old_jobs
from tests.features.migrate.old_jobs import ASKS, MERGED, SCRAPE

GUIDE = (ROOT / "docs/migration.md").read_text()


@pytest.fixture(scope="module")
def box():
    with sandbox.start(prometheus=True) as started:
        yield started


def foretold(project, stack, *arguments):
    run = project.scrapeplan("migrate", "-s", stack, "-o", "json", *arguments)
    assert run.stdout, run.stderr
    return json.loads(run.stdout)


def series(url, labels, interval):
    return url, tuple(sorted(labels.items())), interval


def sides(targets, namespaces):
    """What the old side and our monitors really scrape."""
    old, ours = Counter(), Counter()
    for each in targets:
        if each["discoveredLabels"]["__meta_kubernetes_namespace"] in namespaces:
            side = ours if re.search("-metrics-[0-9a-f]{6}/", each["scrapePool"]) else old
            side[series(each["scrapeUrl"], each["labels"], each["scrapeInterval"])] += 1
    return old, ours


def assert_as_foretold(box, report, namespaces):
    def predicted(side, statuses):
        found = (each[side] for each in report["targets"] if each["status"] in statuses)
        return Counter(series(each["url"], each["labels"], each["interval"]) for each in found)

    box.settle()
    old, ours = sides(box.prometheus.settle(), namespaces)
    assert old & ours == predicted("old", ["identical"])
    assert old - ours == predicted("old", ["lost", "changed"])
    assert ours - old == predicted("new", ["gained", "changed"])


def shop(box):
    """Workloads that move with no change, among them Istio's and Rancher's."""
    odd = {"prometheus.io/port": "9200", "prometheus.io/path": "/m", "prometheus.io/param_f": "a b"}
    slow = {"prometheus.io/scrape-slow": "true", "prometheus.io/port": "9102"}
    box.apply(
        [
            namespace(),
            deployment(
                "web", ASKS, replicas=2, labels={"app": "web", "app.kubernetes.io/name": "w"}
            ),
            deployment("undeclared", SCRAPE | odd),
            deployment("unready", ASKS | {"sandbox.scrapeplan/state": "unready"}),
            deployment("slow", slow),
            *(deployment("api"), service("api", SCRAPE)),
            *(deployment("hidden"), service("hidden", SCRAPE | odd)),
            *(deployment("batch"), service("batch", slow)),
            *(deployment("both", ASKS), service("both", ASKS)),
            deployment("meshed"),
            deployment("joining", ASKS, replicas=2),
            deployment("legacy", old_jobs.workload_metrics()),
        ]
    )
    box.settle()

    def field(kind, selector, path):
        return box.kubectl("get", "-n", "shop", kind, selector, "-o", f"jsonpath={{{path}}}")

    # The sandbox runs no webhook, so one pod of each is annotated as Istio's would do it.
    for name in ("meshed", "joining"):
        pod = field("pods", f"-lapp={name}", ".items[0].metadata.name")
        box.kubectl(
            "annotate", "-n", "shop", "--overwrite", "pod", pod, *map("=".join, MERGED.items())
        )
    box.apply([old_jobs.rancher_monitor("legacy", uid=field("deploy", "legacy", ".metadata.uid"))])
    box.apply([old_jobs.rancher_service("legacy", field("smon", "legacy", ".metadata.uid"))])


def rough(box):
    """Workloads that cannot move unchanged."""
    portless = deployment("portless", SCRAPE, namespace="rough")
    portless["spec"]["template"]["spec"]["containers"].append({"name": "logs", "image": "logs"})
    grafana = {"k8s.grafana.com/scrape": "true", "k8s.grafana.com/instance": "one"}
    box.apply(
        [
            namespace("rough"),
            portless,
            deployment("extra", ports={"metrics": 9102, "admin": 9000}, namespace="rough"),
            service("extra", SCRAPE, namespace="rough"),
            deployment(
                "native", ASKS | {"scrapeplan/endpoints": "[{port: 9102}]"}, namespace="rough"
            ),
            deployment("grafana", grafana, namespace="rough", labels={"app": "alloyed"}),
        ]
    )


def test_the_guide_moves_a_namespace_off_the_charts_jobs_and_rancher(box, tmp_path):
    shop(box)
    rough(box)
    box.prometheus.set_extra_jobs(old_jobs.CHART)
    box.settle()
    project = Project(box, tmp_path, "shop")
    project.configure(
        "prod",
        sources=[{"cluster": True}],
        namespaces=["shop", "rough"],
        conventions=["scrapeplan", "rancher", "prometheus.io", "k8s.grafana.com"],
        scrapeConfigs=["prometheus.yml"],
    )
    project.create("prod")
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(old_jobs.CHART))
    blocks = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)
    survey, trial, up, verify, confirm = (line for each in blocks for line in each.splitlines())

    def run(line, code=0):
        words = shlex.split(line.replace("$PROMETHEUS_URL", box.prometheus.url), comments=True)
        done = project.run(*words, env={"PULUMI_SKIP_CONFIRMATIONS": "true"})
        assert done.code == code, done.output
        return done.stdout

    assert run(survey, code=1).startswith("NOT SAFE: 2 lost, 1 changed, 0 gained, 16 identical\n")
    report, steps = foretold(project, "prod"), run(trial)
    assert steps.startswith("SAFE: 0 lost, 0 changed, 0 gained, 14 identical\n")
    assert "delete:\n  servicemonitor/shop/legacy\n  service/shop/legacy-metrics\n" in steps
    (gained,) = (each["new"]["labels"] for each in report["targets"] if each["status"] == "gained")
    assert (report["settings"], gained["job"], gained["instance"]) == ({}, "alloyed", "one")

    run(up)
    assert_as_foretold(box, report, ["shop", "rough"])
    run(verify)
    assert "twice: by the job" in run(confirm)

    rule = yaml.safe_load(steps.partition("and reload:\n")[2].partition("The way back")[0])
    cut = [each | {"relabel_configs": rule + each["relabel_configs"]} for each in old_jobs.CHART]
    before = box.prometheus.targets()
    box.prometheus.set_extra_jobs(cut)
    box.kubectl("delete", "-n", "shop", "servicemonitor/legacy")
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(cut))
    moved = (Counter(), sides(before, ["shop"])[0]), sides(before, ["rough"])
    box.prometheus.wait_until(lambda now: (sides(now, ["shop"]), sides(now, ["rough"])) == moved)
    assert "twice: by the job" not in run(confirm)


@needs_corpus
def test_sock_shop_keeps_every_series_under_the_derived_settings(box, tmp_path):
    namespaces = ["default", "monitoring", "sock-shop"]
    read = manifests.read(str(CORPUS / "sock-shop"))
    bodies = [each.body for each in read.of_kind(*kinds.WORKLOADS, "Service")]
    box.apply([namespace("sock-shop"), *bodies])
    file = CORPUS / "sock-shop/manifests-monitoring/04-prometheus-configmap.yaml"
    config = yaml.safe_load(yaml.safe_load(file.read_text())["data"]["prometheus.yml"])
    box.settle()
    project = Project(box, tmp_path, "sock-shop")
    stack = {"sources": [{"cluster": True}], "namespaces": namespaces, "scrapeConfigs": [str(file)]}
    project.configure(**stack)
    untuned = foretold(project, "dev")
    project.configure(**stack, annotationJobs=untuned["settings"]["scrapeplan:annotationJobs"])
    report = foretold(project, "dev")
    assert untuned["counts"] == {"lost": 0, "changed": 13, "gained": 0, "identical": 0}
    assert report["counts"] == {"lost": 0, "changed": 0, "gained": 0, "identical": 13}

    retired = [each for each in config["scrape_configs"] if each["job_name"] in report["jobs"]]
    box.prometheus.set_extra_jobs([each | config["global"] for each in retired])
    box.apply(json.loads(project.scrapeplan("render", "-s", "dev", "-o", "json").stdout)["items"])
    assert_as_foretold(box, report, namespaces)
