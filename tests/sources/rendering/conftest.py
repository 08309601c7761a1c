import os
import socket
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
def loopback_only(monkeypatch):
    """Sends git, Helm and downloads for any other host to a port of ours that refuses them."""
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        variables = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "127.0.0.1,localhost"}
        _programs()  # Installing them needs the real proxy, if there is one.
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        monkeypatch.setenv("GIT_SSH_COMMAND", "false")
        yield


@pytest.fixture
def repo(tmp_path, monkeypatch, capsys, loopback_only):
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
