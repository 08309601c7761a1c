import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from sandbox import tools
from scrapeplan.sources.pulumi import stacks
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
