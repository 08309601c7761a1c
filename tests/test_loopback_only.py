"""The test set-up keeps git, Helm and downloads on loopback, with no fixture to ask for."""

import os
import socket
import subprocess
import sys
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import pytest

from sandbox import network
from sandbox.tools import cache


@pytest.fixture
def unexempt_host():
    """A loopback address that stands for another host, since `no_proxy` does not list it."""
    with socket.create_server(("127.0.0.2", 0)) as server:
        server.setblocking(False)
        yield f"127.0.0.2:{server.getsockname()[1]}"
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has 127.0.0.2")
@pytest.mark.parametrize("scheme", ["http", "https", "ssh", "git"])
def test_git_reaches_no_other_host(unexempt_host, scheme):
    command = ["git", "ls-remote", f"{scheme}://{unexempt_host}/app.git"]
    assert subprocess.run(command, capture_output=True, timeout=30).returncode != 0


def test_helm_and_urllib_are_given_a_proxy_that_refuses():
    proxies = getproxies()
    assert proxies["http"] == proxies["https"] == os.environ["HTTPS_PROXY"]
    assert (proxy_bypass("git.example"), proxy_bypass("127.0.0.1:80")) == (False, True)
    proxy = urlsplit(proxies["http"])
    assert proxy.hostname == "127.0.0.1"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((proxy.hostname, proxy.port))


def test_only_an_installation_has_the_real_network(monkeypatch, tmp_path):
    monkeypatch.setenv("SCRAPEPLAN_CACHE", str(tmp_path))
    refusing, seen = os.environ["https_proxy"], []

    def install(_):
        with network.opened():
            pass
        seen.append(os.environ.get("https_proxy"))

    cache.installed("tool", "1.0.0", install)
    assert (seen != [refusing], len(seen), os.environ["https_proxy"]) == (True, 1, refusing)
