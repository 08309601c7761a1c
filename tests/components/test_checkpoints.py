import re

import pytest

from scrapeplan.components import checkpoints
from tests.builders import deployment, plan, rows


def advice(wanted, applied, path="/metrics"):
    """For a run that goes from one number of workloads to another."""

    def planned(count, path, cluster=()):
        asks = {"scrapeplan/endpoints": f"[{{port: 9102, path: {path}}}]"}
        apps = (deployment(f"app{i}", asks) for i in range(count))
        return plan(deployment("idle"), *apps, cluster=cluster, owner="p.dev")

    before = planned(applied, "/metrics").objects
    after = planned(wanted, path, [each.body for each in before])
    return checkpoints.advice(after)


@pytest.fixture(autouse=True)
def _file_backend(monkeypatch):
    monkeypatch.delenv("PULUMI_SKIP_CHECKPOINTS", raising=False)
    monkeypatch.setattr(checkpoints, "_SLOW", 400)
    monkeypatch.setattr("pulumi.get_organization", lambda: "organization")


@rows(
    ("run", "writes"),
    a_small_first_run=((9, 0), []),
    a_large_first_run=((10, 0), ["20"]),
    no_change=((20, 20), []),
    one_more=((21, 20), []),
    every_monitor_changes=((20, 20, "/other"), ["20"]),
    many_go=((5, 20), ["30"]),
)
def test_only_a_slow_run_gets_advice(run, writes):
    assert re.findall(r"writes (\d+) objects", advice(*run) or "") == writes


def test_no_advice_once_it_is_followed(monkeypatch):
    monkeypatch.setenv("PULUMI_SKIP_CHECKPOINTS", "true")
    assert advice(10, 0) is None


def test_no_advice_on_pulumi_cloud(monkeypatch):
    monkeypatch.setattr("pulumi.get_organization", lambda: "acme")
    assert advice(10, 0) is None
