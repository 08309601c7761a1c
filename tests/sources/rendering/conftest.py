import os
from functools import cache, partial

import pytest

from sandbox import tools
from tests.sources.rendering import hosts
from tests.sources.rendering.changes import Repository


@cache
def _programs():
    # Some tests put these on PATH later, when they can no longer be downloaded.
    for install in (tools.kubectl, tools.flux, partial(tools.helm, tools.OLDEST_HELM)):
        install()
    return [str(tool().parent) for tool in (tools.helm, tools.kustomize)]


@pytest.fixture
def repo(tmp_path, monkeypatch, capsys):
    """An empty git repository as the current folder, with Helm, Kustomize and an empty cache."""
    monkeypatch.setenv("PATH", os.pathsep.join([*_programs(), os.environ["PATH"]]))
    for name in ("GITHUB_EVENT_PATH", "CI_MERGE_REQUEST_PROJECT_ID"):
        monkeypatch.delenv(name, raising=False)
    for name in ("SCRAPEPLAN_CACHE", "HELM_CONFIG_HOME", "HELM_CACHE_HOME", "DOCKER_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "no-config"))
    (tmp_path / "repo").mkdir()
    monkeypatch.chdir(tmp_path / "repo")
    return Repository(capsys)


@pytest.fixture
def host():
    """A chart repository and an OCI registry on one loopback port."""
    with hosts.serving() as started:
        yield started
