"""What `init --watch` writes."""

import os
import re
import subprocess

import promql_parser
import yaml

from scrapeplan.features.init import project, watcher
from scrapeplan.features.watch import serving
from scrapeplan.features.watch.records import Status
from scrapeplan.sources import git
from scrapeplan.sources.pulumi import history
from tests.builders import rows, scrapeplan

FILES = watcher.added_to(project.files("p", ["dev", "prod"], [], None), ["dev", "prod"], None)
WORKFLOW = yaml.safe_load(FILES[".github/workflows/scrapeplan-stack.yml"])


def test_the_flag_adds_the_watchers_files(tmp_path, capsys):
    assert scrapeplan(capsys, "init", tmp_path, "-s", "dev", "--watch")[0] == 0
    written = (each for each in (tmp_path / "watcher").rglob("*") if each.is_file())
    assert sorted(str(each.relative_to(tmp_path / "watcher")) for each in written) == [
        "Dockerfile",
        "Dockerfile.dockerignore",
        "rbac.yaml",
        "stacks/dev.yaml",
    ]
    code, targets, _ = scrapeplan(
        capsys, "targets", "-f", tmp_path / "watcher/stacks", "-o", "json"
    )
    assert (code, '"job": "scrapeplan/watch-dev"' in targets) == (0, True)


def test_the_image_keeps_the_commits_and_the_remotes_but_no_credentials(tmp_path):
    step = FILES["watcher/Dockerfile"].partition("\nRUN ")[2].partition("\n\n")[0]
    clone = """
        git init -q && git -c user.name=T -c user.email=t@example.com commit -qm a --allow-empty
        git remote add origin https://ci:s3cret@git.example.com/shop/deploy.git
        git remote add other git@git.example.com:shop/mirror.git
        git config http.extraheader s3cret"""
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    subprocess.run(["sh", "-ec", clone], cwd=tmp_path, env=env, check=True)
    commits = history.commits_of(tmp_path)

    subprocess.run(["sh", "-ec", step], cwd=tmp_path, env=env, check=True)

    assert (len(commits), history.commits_of(tmp_path)) == (1, commits)
    assert set(git.remotes(tmp_path)) == {
        "https://git.example.com/shop/deploy.git",
        "git@git.example.com:shop/mirror.git",
    }
    assert "s3cret" not in (tmp_path / ".git/config").read_text()


def test_the_alerts_read_metrics_that_the_watcher_has():
    *_, rule = yaml.safe_load_all(FILES["watcher/stacks/prod.yaml"])
    expressions = [str(promql_parser.parse(e["expr"])) for e in rule["spec"]["groups"][0]["rules"]]
    read = set(re.findall(r"scrapeplan_watch_\w+", " ".join(expressions)))
    served = {s.name for family in serving._Collector(Status()).collect() for s in family.samples}
    assert (len(read), read - served) == (4, set())


@rows(
    "event, answers, code, calls",
    a_push=("push", [""], 0, ["up"]),
    waits_for_the_lock=("push", ["error: the stack is currently locked by 1", ""], 0, ["up", "up"]),
    another_failure=("push", ["error: update failed", ""], 1, ["up"]),
    the_schedule=("schedule", [], 0, ["watch"]),
)
def test_the_workflow_waits_for_the_watcher_and_never_prunes(tmp_path, event, answers, code, calls):
    (script,) = (step["run"] for step in WORKFLOW["jobs"]["apply"]["steps"] if "run" in step)
    (tmp_path / "answers").write_text("".join(f"{each}\n" for each in answers))
    answering = 'echo $1 >> calls; ! sed -n "$(wc -l < calls)p" answers | grep .'
    for name, body in (
        ("pulumi", answering),
        ("scrapeplan", answering),
        ("git", ""),
        ("sleep", ""),
    ):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "STACK": "dev", "RUNNER_TEMP": str(tmp_path)}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=env | {"GITHUB_EVENT_NAME": event}
    )
    assert (done.returncode, (tmp_path / "calls").read_text().split()) == (code, calls)
