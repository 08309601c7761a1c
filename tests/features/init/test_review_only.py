import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from sandbox import tools
from scrapeplan.sources.pulumi import stacks
from tests.builders import rows
from tests.features.init import gitlab_jobs
from tests.sources.rendering.changes import BASE, git, under
from tests.sources.rendering.conftest import repo  # noqa: F401

WORKFLOW = ".github/workflows/scrapeplan-review.yml"
OVERLAYS = under("base", BASE) | {
    "overlays/dev/kustomization.yaml": "resources: [../../base]",
    "overlays/prod/kustomization.yaml": "resources: [../../base]\n"
    "replicas: [{name: web, count: <<1|0>>}]",
}


def test_the_one_workflow_reviews_a_forks_pull_request(repo, tmp_path, monkeypatch):  # noqa: F811
    repo.change(OVERLAYS)
    assert repo.run("init", "--review-only")[:2] == (0, f"wrote {WORKFLOW}\n")
    text = Path(WORKFLOW).read_text()
    assert "#   -k overlays/prod\n#   -k overlays/dev\n" in text
    assert [word for word in ("secrets.", "pulumi", "kubeconfig") if word in text.lower()] == []
    with monkeypatch.context() as patch:
        patch.delenv("SCRAPEPLAN_CACHE")
        subprocess.run([tools.actionlint(), WORKFLOW], check=True)

    git("commit", "--all", "--message", "Change")
    (step,) = (
        e for e in yaml.safe_load(text)["jobs"]["review"]["steps"] if e.get("id") == "review"
    )
    env = {"RUNNER_TEMP": str(tmp_path), "UNTRUSTED": "--untrusted", "FAIL_ON": "lost"}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(["bash", "-ec", step["run"]], env=os.environ | env, capture_output=True)
    assert done.returncode == 1, done.stderr
    assert repo.edit in (tmp_path / "report.md").read_text()


def test_a_full_project_offers_each_stack_its_entry_points(repo, tmp_path, monkeypatch):  # noqa: F811
    repo.change(OVERLAYS)
    # Finding them needs neither Helm nor Kustomize.
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert repo.run("init", "infra")[0] == 0
    assert repo.run("init", "infra")[:2] == (0, "")
    file = Path("infra/stacks/Pulumi.prod.yaml")
    file.write_text(file.read_text().replace("# - {", "- {"))
    sources = stacks.read("prod", Path("infra")).settings.sources
    assert [each.kustomize for each in sources if each.is_rendered] == ["../overlays/prod"]


def test_with_nothing_to_review_nothing_is_written(repo):  # noqa: F811
    code, _, said = repo.run("init", "--review-only")
    assert (code, "no entry point" in said, Path(".github").exists()) == (2, True, False)


PYTHON = {"__main__.py": "import pulumi_kubernetes\n", "Pulumi.yaml": "name: a\nruntime: python\n"}
NODE = {"index.ts": 'import * as k from "@pulumi/kubernetes";\n', "pnpm-lock.yaml": "{}"}


@rows(
    "files, listed, secrets, installs",
    the_stack_of_production=(
        under("shop", PYTHON | {"Pulumi.dev.yaml": "{}", "Pulumi.prod.yaml": "encryptionsalt: a"}),
        {"shop": ["prod"]},
        "KUBECONFIG, PULUMI_ACCESS_TOKEN, PULUMI_CONFIG_PASSPHRASE",
        ["pulumi install --no-plugins --cwd=shop"],
    ),
    a_bucket_and_a_key_service=(
        under("my shop", PYTHON)
        | {
            "my shop/Pulumi.yaml": "name: a\nruntime: python\nbackend: {url: 'gs://state'}",
            "my shop/Pulumi.QA.yaml": "secretsprovider: awskms://alias/qa",
            "uv.lock": "version = 1",
        },
        {"my shop": ["QA"]},
        "KUBECONFIG, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION, GOOGLE_CREDENTIALS",
        ["pip install --quiet uv", "pulumi install --no-plugins --cwd='my shop'"],
    ),
    only_what_the_settings_list=(
        under("shop", PYTHON)
        | under("web", NODE | {"Pulumi.yaml": "name: b\nruntime: nodejs"})
        | {".scrapeplan.yaml": "pulumi: {web: [org/live]}"},
        {"web": ["org/live"]},
        "KUBECONFIG, PULUMI_ACCESS_TOKEN, PULUMI_CONFIG_PASSPHRASE",
        ["npm install --global pnpm", "pulumi install --no-plugins --cwd=web"],
    ),
)
def test_pulumi_programs_are_previewed(repo, monkeypatch, files, listed, secrets, installs):  # noqa: F811
    repo.change(files)
    code, _, said = repo.run("init", "--review-only")
    assert (code, f"need these secrets: {secrets}." in said) == (0, True), said
    assert yaml.safe_load(Path(".scrapeplan.yaml").read_text()) == {"pulumi": listed}
    with monkeypatch.context() as patch:
        patch.delenv("SCRAPEPLAN_CACHE")
        subprocess.run([tools.actionlint(), WORKFLOW], check=True)
    steps = yaml.safe_load(Path(WORKFLOW).read_text())["jobs"]["review"]["steps"]
    (install,) = (step for step in steps if "pulumi install" in step.get("run", ""))
    assert [line for line in install["run"].splitlines() if " install " in line] == installs
    for_forks = (step for step in steps if step.get("if") != "env.UNTRUSTED == ''")
    values = [value for step in for_forks for value in step.get("env", {}).values()]
    assert install["if"] == "env.UNTRUSTED == ''"
    assert [value for value in values if "secrets." in value] == [
        f"${{{{ env.UNTRUSTED == '' && secrets.{name} || '' }}}}"
        for name in secrets.split(", ")[1:]
    ]


@rows(
    "source_project, log",
    of_the_project=("1", "apt-get update\napt-get install\nnpm install\npulumi install\nkept\n"),
    of_a_fork=("2", "\n"),
)
def test_what_gitlab_installs_for_a_merge_request(repo, source_project, log):  # noqa: F811
    repo.change(under("web", NODE | {"Pulumi.yaml": "name: b\nruntime: nodejs"}))
    assert repo.run("init", "--review-only", "--ci", "gitlab")[0] == 0
    job = gitlab_jobs.jobs(Path(), ".gitlab/scrapeplan-review.yml")["scrapeplan review"]
    stubs = [f'{name}() {{ echo {name} "$1"; }}' for name in ("apt-get", "npm", "pulumi")]
    stubs += ["curl() { :; }", "python() { :; }"]
    script = "\n".join([*stubs, job["before_script"][-1], 'echo "$KUBECONFIG"'])
    env = {"CI_MERGE_REQUEST_SOURCE_PROJECT_ID": source_project, "CI_MERGE_REQUEST_PROJECT_ID": "1"}
    env |= {"KUBECONFIG": "kept", "PATH": os.environ["PATH"]}
    assert subprocess.check_output(["bash", "-ec", script], env=env, text=True) == log


def test_a_guessed_stack_is_called_one(repo):  # noqa: F811
    repo.change(under("shop", PYTHON) | under("web", PYTHON | {"Pulumi.dev.yaml": "{}"}))
    assert "No stack file was found for shop, so" in repo.run("init", "--review-only")[2]
    assert Path(".scrapeplan.yaml").read_text().splitlines()[2:] == [
        '  "shop": ["dev"]  # A guess: it has no stack file.',
        '  "web": ["dev"]',
    ]


def test_settings_that_exist_are_left_alone(repo):  # noqa: F811
    repo.change(under("shop", PYTHON) | {".scrapeplan.yaml": "ignore: [talos/]"})
    code, written, said = repo.run("init", "--review-only")
    assert (code, written) == (0, f"wrote {WORKFLOW}\n")
    assert 'Add this line to .scrapeplan.yaml: pulumi: {"shop": ["dev"]}' in said
