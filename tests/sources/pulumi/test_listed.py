"""Plain `diff --base` on the stacks that .scrapeplan.yaml lists, with Pulumi's recorded output."""

import os
from pathlib import Path

import pytest

from sandbox import tools
from tests.builders import rows
from tests.sources.pulumi import shop
from tests.sources.pulumi.test_programs import BOTH, calls, outcome, run  # noqa: F401
from tests.sources.rendering.changes import git


@pytest.fixture
def review(run, monkeypatch, tmp_path):  # noqa: F811
    # The programs' chart is discovered as an entry point too, and so is rendered.
    monkeypatch.setenv("PATH", str(tools.helm().parent), prepend=os.pathsep)
    monkeypatch.setenv("SCRAPEPLAN_CACHE", str(tmp_path / "cache"))
    shop.write(Path())
    Path(".scrapeplan.yaml").write_text("pulumi: {shop: [prod], monitoring: [prod], fleet: [eu]}")
    Path(".gitignore").write_text("*.kubeconfig")
    for command in ("init --initial-branch main", "add --all", "commit --message Base"):
        git(*command.split())
    return lambda edit, *flags: run(edit, "diff", "--base", "main", *flags)


def previewed():
    return [call.split()[0] for call in calls() if call.split()[1] == "preview"]


@rows("flags, programs", listed=((), ["shop"]), named=(BOTH, ["monitoring", "shop"]))
def test_a_monitor_in_another_stack_loses_its_target(review, flags, programs):
    code, out, _ = review("renamed_service_port", *flags)
    line = shop.line(Path(), "shop", '"scrape"')
    assert outcome(out)[1] == [f"CAUSE {line}", "LOST shop/web: :9102/metrics"]
    assert (code, previewed()) == (1, programs)


def test_each_cluster_of_a_stack_has_its_report(review):
    _, out, _ = review("one_cluster")
    assert outcome(out)[0] == ["eu: west: blocked", "eu: east: no changes"]


def test_a_harmless_edit_is_green(review):
    code, out, _ = review("harmless", "--fail-on", "unknown,lost")
    assert (code, outcome(out)[1], previewed()) == (0, [], ["shop"])


def test_a_forks_change_is_unknown_and_runs_nothing(review):
    _, out, _ = review("renamed_service_port", "--untrusted")
    assert (outcome(out)[0], calls()) == ([": incomplete"], [])
