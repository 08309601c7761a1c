"""kube-prometheus-stack at its defaults works, so no check may speak against it."""

import subprocess
from dataclasses import replace

import pytest

from sandbox import tools
from scrapeplan.inventory import kinds
from scrapeplan.pipeline import analysis, planning
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Settings
from scrapeplan.sources import manifests
from tests.builders import CORPUS, CORPUS_PROJECTS, inventory

CHART = CORPUS.parent / "repos" / "kube-prometheus-stack"
pytestmark = pytest.mark.skipif(not CHART.is_dir(), reason="../shared/repos is absent")


@pytest.fixture(scope="module")
def stack():
    command = [tools.helm(), "template", "kps", CHART, "--namespace", "monitoring"]
    return inventory(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def complaints(read):
    inputs = Inputs(Settings(sources=[{"path": "."}]), read)
    found = analysis.analyse(inputs, planning.make_plan(inputs)).findings
    return {(e.check, e.object, e.message) for e in found if e.severity != "info"}


def test_alone(stack):
    assert len(stack.of_kind("ServiceMonitor")) > 10
    assert complaints(stack) == set()


@pytest.mark.parametrize("project", CORPUS_PROJECTS)
def test_beside_a_projects_workloads(stack, project):
    whole = manifests.read(str(CORPUS / project))
    # Its own monitors lack the label that the chart's Prometheus wants, which is a true error.
    others = whole.changed(remove=(e.ref for e in whole.of_kind(*kinds.MONITORS, *kinds.SERVERS)))
    others = replace(others, shadowed=())
    assert complaints(others.overlay(stack)) - complaints(others) == set()
