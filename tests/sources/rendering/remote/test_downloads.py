"""The cache of downloads, and what a run leaves behind."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

from scrapeplan.sources.rendering.remote import downloads
from tests.builders import rows
from tests.sources.rendering.changes import CHART, write

UMBRELLA = "apiVersion: v2\nname: all\nversion: 1.0.0\ndependencies:\n- name: web\n"
FOUND = ["default/release-name"]


@rows("damage", an_error_page=lambda _: b"<html>Sign in</html>", cut_short=lambda good: good[:-200])
def test_a_bad_download_is_not_cached(repo, host, damage):
    host.publish(CHART)
    chart, good = f"http://{host.address}/web@1.0.0", host.pages["/web-1.0.0.tgz"]
    host.pages["/web-1.0.0.tgz"] = damage(good)
    assert "is not a valid chart archive" in repo.run("targets", "--helm", chart)[2]
    host.pages["/web-1.0.0.tgz"] = good
    assert repo.targets("--helm", chart) == FOUND


def test_a_range_that_comes_from_an_old_cache_says_so(repo, host, monkeypatch):
    host.publish(CHART)
    flags = ("--helm", f"http://{host.address}/web@1.x", "--values", "v.yaml")
    repo.change({"v.yaml": "replicas: ((1|2))"})
    assert "as it was cached" not in str(repo.diff(*flags)["notes"])
    monkeypatch.setattr(downloads, "FRESH_SECONDS", 0)
    del host.pages["/index.yaml"]
    assert (
        f"Using the chart web 1.x from http://{host.address} as it was cached more than an hour "
        "ago, since it could not be fetched again. A newer version may be deployed."
    ) in repo.diff(*flags)["notes"]


def test_a_cache_that_cannot_be_written_is_named_and_stops_nothing(repo, host, monkeypatch):
    host.publish(CHART)
    write({"file": "not a folder"})
    for name in ("SCRAPEPLAN_CACHE", "HELM_CACHE_HOME"):
        monkeypatch.setenv(name, f"{Path.cwd()}/file/cache")
    code, out, said = repo.run("targets", "--helm", f"http://{host.address}/web@1.0.0")
    assert (code, FOUND[0] in out, said.count("The cache cannot be written")) == (0, True, 1)


@rows(
    ("wanted", "expected"),
    in_range=("1.x", ""),
    out_of_date=("2.x", "it asks for web 2.x, but its lock file has 1.0.0"),
)
def test_a_lock_file_narrows_a_range_unless_it_is_out_of_date(repo, host, wanted, expected):
    host.publish(CHART)
    chart = f"{UMBRELLA}  repository: http://{host.address}\n  version: "
    write({"all/Chart.yaml": chart + "1.x"})
    subprocess.run(["helm", "dependency", "update", "all"], check=True, capture_output=True)
    write({"all/Chart.yaml": chart + wanted})
    _, out, said = repo.run("targets", "--no-fetch", "--helm", "all")
    assert (FOUND[0] in out, expected in said) == (not expected, True)


APPLICATION = "apiVersion: argoproj.io/v1alpha1\nkind: Application\nmetadata: {name: web}\n"


@rows(
    ("source", "runs_a_program"),
    a_chart=("{repoURL: 'http://HOST', chart: web, targetRevision: ((1.0.0|1.0.1))}", True),
    a_file_at_a_url=("{repoURL: 'https://git.example/team/fleet', path: ((k|./k))}", False),
)
def test_sigterm_ends_a_hung_download_and_leaves_nothing(
    repo, host, tmp_path, source, runs_a_program
):
    asked, finished = threading.Event(), threading.Event()

    class Hanging(dict):
        def get(self, _):
            asked.set()
            finished.wait(60)

    host.pages = Hanging()
    files = {"apps/web.yaml": f"{APPLICATION}spec: {{source: {source}}}"}
    if not runs_a_program:
        files["k/kustomization.yaml"] = "resources: ['http://HOST/((a|b)).yaml']"
    repo.change(files, HOST=host.address)
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "scrapeplan", "diff", "--base", "main"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(scratch)}) as run:
        try:
            assert asked.wait(60)
            assert _processes_using(scratch) or not runs_a_program
            run.terminate()
            assert run.wait(30) == 128 + signal.SIGTERM
            assert (_processes_using(scratch), list(scratch.iterdir())) == ([], [])
        finally:
            finished.set()


def _processes_using(folder):
    listing = subprocess.run(
        ["ps", "-eww", "-o", "args"], check=True, capture_output=True, text=True
    )
    return [line for line in listing.stdout.splitlines() if str(folder) in line]


@rows(
    ("text", "named"),
    a_flux_source=("spec:\n  url: ssh://git@a.example:22/team/app", ["a.example:22"]),
    an_application=("source: {repoURL: a.example/charts, chart: web}", ["a.example"]),
    bases=("resources: [github.com/a/b, 'git@a.example:a/b']", ["a.example", "github.com"]),
    a_comment=("# url: https://a.example\nresources: []  # https://b.example", []),
    a_probes_target=("static:\n- https://internal.example/health", []),
)
def test_the_hosts_that_a_base_names(text, named):
    assert sorted(map(downloads.host_of, downloads.urls_named_in([text]))) == named
