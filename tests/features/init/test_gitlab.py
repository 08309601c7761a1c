"""The pipeline of `init --ci gitlab`: against GitLab's schema, and its scripts in a shell."""

import json
import os
import re
import subprocess
import sys
from importlib import resources
from pathlib import Path

import jsonschema
import pytest

from scrapeplan.features.init import pipelines, project, pulumi_review
from scrapeplan.sources import git
from tests.builders import as_yaml, deployment, rows, scrapeplan, service, service_monitor
from tests.features.init import gitlab_jobs
from tests.features.note import gitlab

# check-jsonschema ships GitLab's own file.
SCHEMA = resources.files("check_jsonschema") / "builtin_schemas/vendor/gitlab-ci.json"
ENV = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "CI_DEFAULT_BRANCH": "trunk",
    "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "trunk",
}
HISTORY = """
    commit() {
      git add -A; git -c user.name=T -c user.email=t@example.com commit -qm $1; git tag $1
    }
    git init -q -b trunk && git remote add origin . && commit first && touch later && commit second
    git switch -q --detach first
"""


def sh(script, folder):
    subprocess.run(["bash", "-ec", script], cwd=folder, env=ENV, check=True)


def faults(text):
    validator = jsonschema.Draft7Validator(json.loads(SCHEMA.read_text("utf-8")))
    return [
        each.message
        for each in validator.iter_errors(json.loads(json.dumps(gitlab_jobs.parsed(text))))
    ]


@pytest.fixture
def repo(tmp_path, capsys):
    assert scrapeplan(capsys, "init", tmp_path, "--ci", "gitlab")[0] == 0
    sh(HISTORY, tmp_path)
    return tmp_path


def test_every_file_fits_gitlabs_schema(repo):
    written = [repo / ".gitlab-ci.yml", *(repo / ".gitlab").iterdir()]
    assert ([faults(each.read_text()) for each in written], (repo / ".github").exists()) == (
        [[]] * 3,
        False,
    )
    assert faults(written[0].read_text().replace("resource_group", "resource_groups")) != []


def test_stacks_are_applied_in_turn_and_each_by_one_pipeline_at_a_time(repo):
    stages = gitlab_jobs.parsed((repo / ".gitlab-ci.yml").read_text())["stages"]
    found = [
        (
            stages.index(job["stage"]),
            job["resource_group"],
            job["trigger"]["strategy"],
            job["needs"],
        )
        for job in gitlab_jobs.jobs(repo).values()
        if "trigger" in job
    ]
    assert found == [
        (i, f"scrapeplan-{stack}", "depend", [f"{stack} drift"])
        for i, stack in enumerate(["dev", "staging", "prod"], 2)
    ]


def test_only_previews_and_drift_checks_get_the_read_only_credentials(repo):
    found = {
        n: e["environment"]["name"] for n, e in gitlab_jobs.jobs(repo).items() if "environment" in e
    }
    stacks = ("dev", "staging", "prod")
    assert found == {f"{e} {job}": f"{e}-preview" for e in stacks for job in ("preview", "drift")}


@rows(
    ("labels", "fail_on"),
    none=("", "blind,unscraped,unknown"),
    accepted=("bug,scrapeplan/accept", ""),
    another=("scrapeplan/accept-not", "blind,unscraped,unknown"),
)
def test_a_preview_is_of_the_merge_and_obeys_the_label(repo, labels, fail_on):
    stub = 'scrapeplan() { test -f later && echo "$*" | grep -o -- "--fail-on.* -o" >&2; }'
    job = gitlab_jobs.jobs(repo)["dev preview"]
    code, log = gitlab_jobs.run(job, repo, ENV | {"CI_MERGE_REQUEST_LABELS": labels}, stub)
    assert (code, log.splitlines()[0]) == (0, f"--fail-on {fail_on} -o")


@rows(
    ("source", "status", "code", "child"),
    merged=("push", 4, 0, "apply"),
    drifted=("pipeline", 3, 0, "apply"),
    unchanged=("pipeline", 0, 0, "unchanged"),
    unreachable=("web", 4, 4, None),
)
def test_the_drift_check_decides_whether_to_apply(repo, source, status, code, child):
    job, stub = gitlab_jobs.jobs(repo)["dev drift"], f"scrapeplan() {{ return {status}; }}"
    assert gitlab_jobs.run(job, repo, ENV | {"CI_PIPELINE_SOURCE": source}, stub)[0] == code
    if child:
        assert list(gitlab_jobs.jobs(repo, ".reports/child.yml")) == [child]
        assert faults((repo / ".reports/child.yml").read_text()) == []


@rows(
    "drifted, unset, starts",
    nothing=("", "", False),
    one_stack=("staging", "", True),
    a_variable_is_missing=("", "DRIFT_KUBECONFIG_PROD", True),
)
def test_a_schedule_runs_one_job_that_starts_a_pipeline_on_drift(repo, drifted, unset, starts):
    jobs = gitlab_jobs.jobs(repo)
    conditions = {name: job["rules"][0]["if"] for name, job in jobs.items()}
    scheduled = [n for n, rule in conditions.items() if not re.search('_IID|!= "schedule"', rule)]
    assert scheduled == ["scheduled check"]
    env = {f"DRIFT_KUBECONFIG_{stack.upper()}": stack for stack in ("dev", "staging", "prod")}
    stubs = f"""
        scrapeplan() {{ [ "$KUBECONFIG" = $3 ] && [ $3 != "{drifted}" ]; }}
        curl() {{ touch started; }}"""
    code, log = gitlab_jobs.run(
        jobs["scheduled check"], repo, ENV | env | {unset or "_": ""}, stubs
    )
    assert (code, (repo / "started").exists(), unset in log) == (0, starts, True)


def test_a_forks_job_knows_the_repository_that_it_is_merged_into(repo):
    env = ENV | {"CI_MERGE_REQUEST_PROJECT_URL": "https://git.example.com/shop/deploy"}
    for _reused_workspace in range(2):
        job = gitlab_jobs.jobs(repo)["dev offline"]
        assert gitlab_jobs.run(job, repo, env, "scrapeplan() { :; }")[0] == 0
    assert "https://git.example.com/shop/deploy.git" in git.remotes(repo)


@rows(
    "pipeline, stage",
    no_stages=("lint: {script: [x]}", "test"),
    with_test=("stages: [build, test]", "test"),
    without_test=("stages: [.pre, lint, ship]\nx: {script: !reference [a, b]}", "lint"),
    after_a_header=("spec: {inputs: {}}\n---\nstages: [check]", "check"),
    broken=("stages: [", "test"),
)
def test_the_review_goes_in_a_stage_that_the_pipeline_has(tmp_path, pipeline, stage):
    (tmp_path / ".gitlab-ci.yml").write_text(pipeline)
    for_pulumi, chosen = pulumi_review.placeholders([], "gitlab"), pipelines.gitlab_stage(tmp_path)
    (text,) = project.review_files([], "x", "gitlab", for_pulumi, chosen).values()
    assert [job["stage"] for job in gitlab_jobs.parsed(text).values()] == [stage] * 2


@rows("applied, goes_on", still_on_its_way=("first", True), overtaken=("second", False))
def test_an_older_pipeline_does_not_undo_a_newer_one(repo, applied, goes_on):
    stubs = f"""
        pulumi() {{ if [ $1 = up ]; then touch applied; else git rev-parse {applied}; fi; }}
        scrapeplan() {{ :; }}"""
    job = gitlab_jobs.jobs(repo, ".gitlab/scrapeplan-apply.yml")["apply"]
    code, _ = gitlab_jobs.run(job, repo, ENV | {"STACK": "dev"}, stubs)
    assert (code, (repo / "applied").exists()) == (int(not goes_on), goes_on)


def test_a_review_fails_on_a_lost_port_with_a_note_and_a_code_quality_report(tmp_path, capsys):
    app = tmp_path / "app.yaml"
    app.write_text(as_yaml(deployment(), service(), service_monitor()))
    sh(HISTORY, tmp_path)
    assert scrapeplan(capsys, "init", tmp_path, "--review-only", "--ci", "gitlab")[0] == 0
    path = ".gitlab/scrapeplan-review.yml"
    assert faults((tmp_path / path).read_text()) == []
    app.write_text(app.read_text().replace("port: metrics", "port: web"))
    with gitlab.started() as server:
        env = {
            "CI_MERGE_REQUEST_DIFF_BASE_SHA": "first",
            "CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "12",
            "CI_MERGE_REQUEST_PROJECT_URL": "https://git.example.com/shop/deploy",
        }
        job = gitlab_jobs.jobs(tmp_path, path)["scrapeplan review"]
        code, log = gitlab_jobs.run(job, tmp_path, ENV | server.env | env | {"HOME": str(tmp_path)})
    ((_, note),) = server.notes
    assert "https://git.example.com/shop/deploy.git" in git.remotes(tmp_path)
    assert (code, "blocked" in note) == (1, True), log
    issues = json.loads((tmp_path / ".reports/code-quality.json").read_text())
    assert ("monitor/no-port", "critical", "app.yaml") in {
        (each["check_name"], each["severity"], each["location"]["path"]) for each in issues
    }


@rows(("source", "calls"), merged=("push", "up\nup\n"), scheduled=("pipeline", "watch\n"))
def test_beside_a_watcher_it_waits_for_the_lock_and_never_prunes(tmp_path, capsys, source, calls):
    assert scrapeplan(capsys, "init", tmp_path, "--ci", "gitlab", "--watch")[0] == 0
    sh(f"{HISTORY} git switch -q trunk", tmp_path)
    stubs = """
        exec() { echo $2 >> calls; exit; }
        sleep() { :; }
        pulumi() {
          echo $1 >> calls
          [ $(wc -l < calls) = 2 ] || { echo the stack is currently locked; false; }
        }"""
    path, env = ".gitlab/scrapeplan-apply.yml", ENV | {"STACK": "dev", "PARENT_SOURCE": source}
    code, _ = gitlab_jobs.run(gitlab_jobs.jobs(tmp_path, path)["apply"], tmp_path, env, stubs)
    assert (code, (tmp_path / "calls").read_text()) == (0, calls)
    assert faults((tmp_path / path).read_text()) == []
