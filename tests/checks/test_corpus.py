"""Public projects work, so the checks on monitors should have little to say about them."""

import pytest

from scrapeplan.cli import analysing, options
from scrapeplan.cli.source_flags import SourceFlags
from scrapeplan.settings import Source
from scrapeplan.sources import reading
from tests.builders import CORPUS, CORPUS_PROJECTS, needs_corpus

pytestmark = needs_corpus

# kube-prometheus may read default, kube-system and monitoring, and nothing else.
UNREADABLE = {
    "flux": {"default"},
    "istio": {"istio-system"},
    "sock-shop": {"sock-shop"},
}
# sock-shop has Services of these names in `monitoring` too, with other labels, and replaces them.
REPLACED = {"sock-shop": {"kube-state-metrics", "node-exporter"}}


def on_monitors(*projects):
    read = reading.read(
        options.read_options(
            None, SourceFlags(tuple(Source(path=str(CORPUS / e)) for e in projects)), False, None
        )
    )
    areas = ("monitor/", "scrape/", "annotation/not-scraped", "annotation/unknown-check")
    return [e for e in analysing.analysed(read, False).findings if e.check.startswith(areas)]


@pytest.mark.parametrize("project", CORPUS_PROJECTS)
def test_alone(project):
    assert on_monitors(project) == []


@pytest.mark.parametrize("project", sorted({*CORPUS_PROJECTS} - {"kube-prometheus"}))
def test_under_kube_prometheus(project):
    found = {
        (each.check, each.object.namespace if each.check == "scrape/rbac" else each.object.name)
        for each in on_monitors("kube-prometheus", project)
    }
    assert found == {
        *(("scrape/rbac", namespace) for namespace in UNREADABLE.get(project, ())),
        *(("monitor/no-service", name) for name in REPLACED.get(project, ())),
    }
