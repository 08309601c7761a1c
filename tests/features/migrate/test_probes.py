"""Moving off the job for `prometheus.io/probe`."""

from tests.builders import deployment, manifest, rows, service
from tests.features.migrate.old_jobs import ASKS, CHART, copy, probing_job
from tests.probes import ASKS_FOR_PROBE, PROBER

PORTS = [{"name": "http", "port": 80}, {"name": "dns", "port": 53, "protocol": "UDP"}]
APP = [
    deployment(annotations=ASKS),
    service(annotations=ASKS_FOR_PROBE | {"team": "a"}, ports=PORTS),
]
OLDER = [copy("namespace", "kubernetes_namespace"), copy("service_annotation_team", "team")]


def tally(counts):
    return {status: count for status, count in counts.items() if count}


def test_the_charts_job_is_replaced_with_nothing_changed(run):
    pushgateway = probing_job(keeps="pushgateway", job_name="pushgateway")
    jobs = [*CHART, probing_job(), pushgateway]
    code, found = run("migrate", objects=APP, jobs=jobs, prober=PROBER)
    assert (code, tally(found["counts"])) == (0, {"identical": 3})
    assert (found["jobs"][-1], found["settings"], found["unmatched"]) == (
        "kubernetes-services",
        {},
        [],
    )


def test_without_a_prober_the_job_stays_and_the_setting_is_named(run):
    code, found = run("migrate", objects=APP, jobs=[*CHART, probing_job("blackbox")])
    assert (code, tally(found["counts"])) == (0, {"identical": 1})
    assert found["notes"][:2] == [
        "Not compared, so keep them or name them with --job: kubernetes-services.",
        'To move kubernetes-services too, set `prober: {url: "blackbox", module: "http_2xx"}` '
        "in the stack.",
    ]


@rows(
    "job, settings, before, keys",
    no_prober=(probing_job(), {}, {"lost": 2}, ["prober"]),
    other_prober=(
        probing_job("old:1", params={"module": ["tcp"]}, scheme="https", metrics_path="/p"),
        {"prober": PROBER},
        {"changed": 2},
        ["prober"],
    ),
    other_labels=(
        probing_job(labels=OLDER, scrape_interval="2m"),
        {"prober": PROBER},
        {"changed": 2},
        ["annotationJobs"],
    ),
)
def test_the_printed_settings_match_the_job(run, job, settings, before, keys):
    asked = ("migrate", "--job", "kubernetes-services")
    code, found = run(*asked, objects=APP[1:], jobs=[job], **settings)
    printed = {key.removeprefix("scrapeplan:"): value for key, value in found["settings"].items()}
    assert (code, tally(found["counts"]), [*printed], found["unmatched"]) == (1, before, keys, [])
    code, found = run(*asked, objects=APP[1:], jobs=[job], **settings | printed)
    assert (code, tally(found["counts"]), found["settings"]) == (0, {"identical": 2}, {})


def test_honor_labels_counts_where_the_prober_has_the_same_label(run):
    versioned = service(annotations=ASKS_FOR_PROBE, labels={"version": "1"})
    code, text = run("migrate", objects=[versioned], jobs=[probing_job()], prober=PROBER, text=True)
    assert code == 1
    assert "service/shop/web web.shop.svc:80\n         honorLabels: true -> false\n" in text


def test_static_hosts_pair_with_the_targets_of_a_spec(run):
    rules = probing_job()["relabel_configs"][1:4]
    static = [{"targets": ["a", "b"], "labels": {"namespace": "shop"}}]
    job = probing_job(job_name="sites", relabel_configs=rules, static_configs=static)
    del job["kubernetes_sd_configs"]
    fields = {"job": "sites", "probe": {"targets": ["a"]}}
    spec = manifest("scrapeplan/v1", "Monitor", "sites", spec=fields)
    _, found = run("migrate", "--job", "sites", objects=[spec], jobs=[job], prober=PROBER)
    assert [(each["status"], each["reason"]) for each in found["targets"]] == [
        ("lost", "a static target, which no Monitor spec has among its `probe.targets`"),
        ("identical", None),
    ]
