import base64
import shutil

import yaml

from scrapeplan.cli import options
from scrapeplan.features.verify import pairing
from scrapeplan.features.verify.records import Verification
from scrapeplan.pipeline.analysis import analyse
from scrapeplan.reports import verifications
from scrapeplan.sources import reading
from scrapeplan.sources.prometheus.client import ActiveTarget
from tests.builders import deployment, manifest, prometheus, rows, scrapeplan
from tests.features.migrate.old_jobs import ASKS, META, job

WEB = deployment(annotations=ASKS)
LIST = yaml.safe_dump([job()])
WHOLE = yaml.safe_dump({"global": {"scrape_interval": "5s"}, "scrape_configs": [job()]})
SERVER = prometheus(scrapeInterval="20s", additionalScrapeConfigs={"name": "extra", "key": "jobs"})


def secret(text):
    return manifest(
        "v1", "Secret", "extra", data={"jobs": base64.b64encode(text.encode()).decode()}
    )


@rows(
    ("jobs", "timing"),
    list=(LIST, ("20s", "10s")),
    whole=(WHOLE, ("5s", "5s")),
    whole_without_global=({"scrape_configs": [job()]}, ("1m", "10s")),
    config_map=(manifest("v1", "ConfigMap", "c", data={"a": "{{", "p.yml": WHOLE}), ("5s", "5s")),
    secret=(secret(LIST), ("20s", "10s")),
    string_data=(manifest("v1", "Secret", "extra", stringData={"jobs": LIST}), ("20s", "10s")),
)
def test_each_form_gives_the_jobs_targets(run, jobs, timing):
    report = run("targets", "--current", objects=[WEB, SERVER], jobs=jobs)[1]
    assert [
        (each["pool"], each["prometheus"]["name"], each["port"], each["interval"], each["timeout"])
        for each in report["targets"]
    ] == [("kubernetes-pods", "main", 9102, *timing)]
    assert report["notPredicted"] == []


@rows(
    ("discovery", "count", "gaps"),
    namespace=({"namespaces": {"names": ["other"]}}, 0, 0),
    label=({"selectors": [{"role": "pod", "label": "app=web,tier!=db"}]}, 1, 0),
    other_label=({"selectors": [{"role": "pod", "label": "app!=web"}]}, 0, 0),
    set_of_labels=({"selectors": [{"role": "pod", "label": "app in (a,b)"}]}, 0, 1),
    field=({"selectors": [{"role": "pod", "field": "spec.nodeName=a"}]}, 0, 1),
    nodes=({"role": "node"}, 0, 1),
    other_cluster=({"kubeconfig_file": "other"}, 0, 1),
)
def test_discovery_is_followed_or_admitted_to_be_unknown(run, discovery, count, gaps):
    jobs = [job(kubernetes_sd_configs=[{"role": "pod"} | discovery])]
    report = run("targets", "--current", objects=[WEB], jobs=jobs)[1]
    assert (len(report["targets"]), len(report["notPredicted"])) == (count, gaps)


IN_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\ndata:\n  jobs: |\n"


@rows(
    ("jobs", "message"),
    no_job=("a: 1\n", "jobs.yaml: holds no scrape job."),
    duration=("- job_name: a\n  scrape_interval: 5\n", "jobs.yaml:2: scrape_interval: not a dur"),
    timeout=(
        "- {job_name: a, scrape_interval: 5s, scrape_timeout: 6s}",
        "jobs.yaml:1: scrape_time",
    ),
    twice=("- job_name: a\n- job_name: a\n", 'jobs.yaml:2: the job "a" is also at jobs.yaml:1.'),
    shape=("- job_name: a\n  relabel_configs: 1\n", "jobs.yaml:2: relabel_configs: must be a list"),
    regex_in_a_block=(
        f"{IN_MAP}    - job_name: a\n      relabel_configs:\n"
        "      - action: keep\n        regex: (\n",
        'jobs.yaml:9: relabel_configs[0].regex of the job a: the regex "(" is invalid',
    ),
    not_base64=(
        manifest("v1", "Secret", "s", data={"k": "- job_name: a"}),
        "jobs.yaml:7: k is not",
    ),
)
def test_bad_jobs_are_refused_with_their_line(run, jobs, message):
    code, said = run("targets", objects=[WEB], jobs=jobs)
    assert (code, said[: len(message) + 7]) == (2, f"error: {message}")


def test_check_shows_double_scraping_before_it_happens(run):
    def checks(*arguments):
        report = run("check", *arguments, objects=[WEB, prometheus()], jobs=LIST)[1]
        return [(each["check"], each["file"]) for each in report["findings"]]

    assert (checks("--current"), checks()) == ([], [("scrape/duplicate", "jobs.yaml")])


@rows(
    ("rules", "verdict", "last"),
    kept=([], "predicted", "ok"),
    dropped=([{"action": "drop", "source_labels": [f"{META}namespace"]}], "not-scraped", "failed"),
)
def test_explain_shows_the_job(run, rules, verdict, last):
    jobs = [job(labels=rules)]
    report = run("explain", "deploy/shop/web", "--current", objects=[WEB], jobs=jobs)[1]
    steps = [(each["pool"], each["steps"][-1]["result"]) for each in report["routes"]]
    assert (report["verdict"], steps) == (verdict, [("kubernetes-pods", last)])


def test_diff_shows_what_an_edit_to_a_job_loses(run, tmp_path, capsys):
    given = {"objects": [WEB], "conventions": []}
    run("targets", jobs=LIST, **given)
    shutil.copytree(tmp_path, base := tmp_path.with_name(f"{tmp_path.name}-base"))
    report = run("diff", "--base", base, jobs=[job(metrics_path="/m")], **given)[1]
    paths = {key: [each["path"] for each in found] for key, found in report["targets"].items()}
    assert paths == {"added": ["/m"], "removed": ["/metrics"], "changed": []}
    flags = ("-f", "app.yaml", "--scrape-config", "jobs.yaml", "--base", base)
    assert "GAINED" in scrapeplan(capsys, "diff", *flags)[1]


def verified(*active):
    inputs = reading.read(options.read_options("dev", None, False, None, None))
    return pairing.pairs(analyse(inputs, None).prediction, (), None, None, active)


def test_verify_holds_a_job_to_its_prediction(run):
    static = {"job_name": "db", "static_configs": [{"targets": ["a:1", "b:1"]}]}
    run("targets", objects=[deployment()], jobs=[static])
    active = ActiveTarget("db", "http://a:1/metrics", {"instance": "a:1", "job": "db"}, "up", "")
    found = verified(active, active._replace(url="http://c:1/metrics"))
    assert [each.status for each in found] == ["missing", "extra", "up"]


WORD = "hunter2"
GUARDED = job(
    basic_auth={"username": WORD, "password": WORD},
    authorization={"credentials": WORD},
    oauth2={"client_secret": WORD},
    tls_config={"key": WORD},
    http_headers={"X-Key": {"secrets": [WORD]}},
    proxy_url=f"http://me:{WORD}@proxy",
    params={"token": [WORD]},
    static_configs=[{"targets": [f"redis://me:{WORD}@db", f"h?key={WORD}"]}],
    labels=[
        {"target_label": "__param_api_key", "replacement": WORD},
        {"target_label": "dsn", "replacement": f"me:{WORD}@tcp(db)/"},
    ],
)
PROBES = {
    "job_name": "probes",
    "static_configs": GUARDED["static_configs"],
    "relabel_configs": [
        {"source_labels": ["__address__"], "target_label": "instance"},
        {"target_label": "__address__", "replacement": "exporter:1"},
    ],
}


@rows(
    "jobs",
    secret=secret(yaml.safe_dump([GUARDED | {"params": {"module": [WORD]}}, PROBES])),
    decoded=[GUARDED, PROBES],
)
def test_no_credential_is_shown(run, jobs):
    commands = [("migrate",), ("targets",), ("check",), ("render",)]
    commands += [("explain", "deploy/shop/web", "--relabelings")]
    said = [run(*e, objects=[WEB], jobs=jobs, text=t)[1] for e in commands for t in (True, False)]
    url = f"http://10.0.0.1:9102/metrics?token={WORD}"
    found = verified(ActiveTarget("kubernetes-pods", url, {"dsn": WORD}, "down", f"Get {url}"))
    said.append(verifications.verification_json(Verification("u", None, None, tuple(found))))
    assert WORD not in repr(
        [said, reading.read(options.read_options("dev", None, False, None, None))]
    )
    assert ("HIDDEN" in said[0], said[1]["safe"]) == (True, False)


@rows(
    "text",
    yaml=f"- job_name: a\n  {WORD}: 1\n  {WORD}: 2\n",
    regex=f"- job_name: a\n  relabel_configs: [{{action: keep, regex: '({WORD}'}}]\n",
    value=f"- job_name: a\n  scheme: {WORD}\n  scrape_interval: {WORD}\n  sample_limit: {WORD}\n",
)
def test_an_error_in_a_secret_quotes_nothing(run, text):
    code, said = run("targets", objects=[WEB], jobs=secret(text))
    assert (code, said[:19], WORD in said) == (2, "error: jobs.yaml:7:", False)
