"""What `init` takes from the repository that it writes into, and what it leaves there."""

import os
import subprocess

import yaml

from scrapeplan.features.init import project
from scrapeplan.sources.pulumi import stacks
from tests.builders import rows, scrapeplan

COMMIT = "git -c user.name=T -c user.email=t@example.com commit -qm a --allow-empty"


def test_two_repositories_of_one_name_get_different_owners(tmp_path, capsys):
    folders = [tmp_path / "a/monitors", tmp_path / "b/monitors"]
    for each in folders:
        scrapeplan(capsys, "init", each, "-s", "dev")
    first, second = (stacks.read("dev", each).settings.owner for each in folders)
    assert (first[:-8], second[:-8], first == second) == ("monitors.dev.", "monitors.dev.", False)


def test_a_stack_file_that_exists_keeps_its_owner(tmp_path, capsys):
    (folder := tmp_path / "monitors/stacks").mkdir(parents=True)
    text = "encryptionsalt: x\nconfig:\n  scrapeplan:sources: [{cluster: true}]\n"
    (folder / "Pulumi.dev.yaml").write_text(text)
    code, _, said = scrapeplan(capsys, "init", folder.parent, "-s", "dev", "-s", "prod")
    assert (code, "Kept the stack file of dev," in said) == (0, True)
    assert (folder / "Pulumi.dev.yaml").read_text() == text
    assert stacks.read("dev", folder.parent).settings.owner == "monitors.dev"
    assert stacks.read("prod", folder.parent).settings.owner.startswith("monitors.prod.")


@rows(
    ("script", "branch"),
    no_repository=("true", "main"),
    new=("git init -qb develop", "develop"),
    on_a_branch=(f"git init -qb master; {COMMIT}; git switch -qc work", "master"),
    cloned=(
        f"git init -qb main; {COMMIT}; git update-ref refs/remotes/origin/1.0 HEAD; "
        "git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/1.0",
        "1.0",
    ),
)
def test_the_default_branch(tmp_path, capsys, script, branch):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, check=True)
    scrapeplan(capsys, "init", tmp_path)
    apply, stack = (
        yaml.safe_load((tmp_path / f".github/workflows/scrapeplan-{each}.yml").read_text())
        for each in ("apply", "stack")
    )
    # YAML 1.1 reads `on` as true.
    assert (apply[True]["push"]["branches"], stack["env"]["DEFAULT_BRANCH"]) == ([branch], branch)


@rows(
    ("drifted", "outcomes", "started"),
    merged=(None, {}, ["dev", "staging", "prod"]),
    failed=(None, {"dev": "failure"}, ["dev"]),
    cancelled=(None, {"staging": "cancelled"}, ["dev", "staging"]),
    no_drift=([], {}, ["_drift"]),
    drift_in_the_last=(["prod"], {}, ["_drift", "prod"]),
    drift_behind_a_failure=(["dev", "prod"], {"dev": "failure"}, ["_drift", "dev"]),
)
def test_which_stages_run(drifted, outcomes, started):
    """After a push, or on a schedule that finds these stacks drifted."""
    files = project.files("p", ["dev", "staging", "prod"], [], None)
    jobs = yaml.safe_load(files[".github/workflows/scrapeplan-apply.yml"])["jobs"]
    results, ran = {}, []
    for name, job in jobs.items():
        needed = [results[each] for each in job.get("needs", ())]
        is_due = f"(github.event_name == 'push' || needs._drift.outputs.{name} == 'true')"
        terms = {
            "!cancelled()": True,
            "!contains(needs.*.result, 'failure')": "failure" not in needed,
            "!contains(needs.*.result, 'cancelled')": "cancelled" not in needed,
            "github.event_name != 'push'": drifted is not None,
            is_due: drifted is None or name in drifted,
        }
        runs = all(terms[term] for term in job["if"].strip("${} ").split(" && "))
        results[name] = outcomes.get(name, "success") if runs else "skipped"
        ran += [name] * runs
    assert ran == started
