"""The real kubectl does with each kubeconfig what the table says, and so what we do."""

import subprocess

import pytest

from sandbox import tools
from tests.sources.cluster import kubeconfigs, network


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with network.started(tmp_path_factory.mktemp("servers")) as running:
        yield running


@pytest.fixture(scope="module")
def kubectl():
    return tools.kubectl()


@kubeconfigs.table
def test_kubectl(kubectl, servers, tmp_path, monkeypatch, case, expected):
    servers.seen.clear()
    case.lay_out(tmp_path, servers.ports, monkeypatch)
    # With no server in its kubeconfig, kubectl would try localhost:8080, which is not ours.
    monkeypatch.setenv("KUBERNETES_MASTER", f"http://127.0.0.1:{servers.ports['plain']}")
    flags = [f"--{name}={value}" for name, value in case.flags.items()]
    command = [kubectl, "get", "--raw", "/api/v1/pods", *flags]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    if isinstance(expected, str):
        assert (done.returncode, "reached" in servers.seen) == (1, False)
    else:
        assert (done.returncode, servers.seen) == (0, {"reached": True} | expected), done.stderr
