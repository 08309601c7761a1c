"""Where `migrate` could call a move safe, or unsafe, for the wrong reason."""

from dataclasses import replace

import yaml

from scrapeplan.features.migrate import migrating
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Settings
from scrapeplan.sources.prometheus import scrape_configs
from tests.builders import deployment, inventory, manifest, prometheus, rows, service
from tests.features.migrate.old_jobs import ASKS, SCRAPE, job
from tests.features.migrate.test_istio import pod
from tests.features.migrate.test_migrate import STATIC, WEB, outcomes


def test_series_that_move_to_another_prometheus_are_changed(run):
    old = prometheus(
        "old",
        additionalScrapeConfigs={"name": "jobs", "key": "jobs.yaml"},
        serviceMonitorSelector=None,
    )
    code, report = run("migrate", objects=[WEB, old, prometheus("new")], jobs=[job()])
    assert (code, outcomes(report)) == (1, [("changed", "prometheus")])


def test_an_included_file_takes_the_main_files_interval(run, tmp_path):
    main = {"global": {"scrape_interval": "15s"}, "scrape_config_files": ["more.yaml"]}
    (tmp_path / "more.yaml").write_text(yaml.safe_dump({"scrape_configs": [job()]}))
    files = ("--scrape-config", "more.yaml", "--scrape-config", "jobs.yaml")
    report = run("migrate", *files, objects=[WEB], jobs=main)[1]
    assert [each["old"]["interval"] for each in report["targets"]] == ["15s"]


@rows("host", ip="192.0.2.10", name="vm.example.com")
def test_a_static_target_pairs_with_an_external_one(run, host):
    spec = {"addresses": [host], "endpoints": [{"port": 9100}]}
    given = {
        "objects": [manifest("scrapeplan/v1", "Monitor", "db", spec=spec)],
        "jobs": [{"job_name": "db", "static_configs": [{"targets": [f"{host}:9100"]}]}],
    }
    report = run("migrate", "--job", "db", **given)[1]
    assert ([each["status"] for each in report["targets"]], report["unmatched"]) == (
        ["changed"],
        [],
    )
    (finding,) = run("check", **given)[1]["findings"]
    assert "is scraped twice: by the job db" in finding["message"]


@rows(
    ("arguments", "said"),
    other_job=((), "Not compared, so keep them or name them with --job: db."),
    static_under_a_namespace=(
        ("--job", "db", "--job", "kubernetes-pods", "-n", "shop"),
        "The static targets of db are in no namespace, and are compared without -n.",
    ),
)
def test_a_safe_verdict_names_what_it_left_out(run, arguments, said):
    code, report = run("migrate", *arguments, objects=[WEB], jobs=[job(), STATIC])
    assert (code, report["notes"][0]) == (0, said)


def test_replacing_the_stacks_setting_is_warned_of(run):
    own = {"pods": {"interval": "1m"}}
    jobs = [job(scrape_interval="15s")]
    (said,) = run("migrate", objects=[WEB], jobs=jobs, annotationJobs=own)[1]["unmatched"]
    assert said.endswith("replacing it changes the series of those that have moved.")


def test_a_job_on_the_services_address_is_told_why(run):
    old = job("service", kubernetes_sd_configs=[{"role": "service"}])
    report = run("migrate", objects=[deployment(), service(annotations=ASKS)], jobs=[old])[1]
    reason = "the job scrapes the Service's own address, and monitors scrape each pod"
    assert outcomes(report) == [("lost", reason), ("gained",)]


@rows(("asks", "is_safe"), sound=(ASKS, True), broken=(SCRAPE, False))
def test_a_workload_with_no_pods_is_named_and_its_error_counts(asks, is_safe, tmp_path):
    files = inventory(WEB, pod(1, ASKS), deployment("idle", asks, ports={}))
    objects = {ref: replace(each, origin=None) for ref, each in files.objects.items()}
    live = replace(files, objects=objects, listed=frozenset({"Deployment", "Pod"}))
    (tmp_path / "jobs.yaml").write_text(yaml.safe_dump([job()]))
    jobs = scrape_configs.read([str(tmp_path / "jobs.yaml")])
    found = migrating.migrate(
        Inputs(Settings(sources=[{"cluster": True}]), live, live, jobs=jobs), (), None
    )
    said = "No pods now, so their targets were not compared: deployment/shop/idle."
    assert (found.is_safe, found.notes[0]) == (is_safe, said)
