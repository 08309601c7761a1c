import os
import threading
import traceback

import pytest
import yaml

from scrapeplan.errors import RemoteError
from scrapeplan.sources.cluster import api, credentials, kubeconfig, transport
from scrapeplan.sources.cluster.choice import ClusterChoice
from tests.builders import rows
from tests.sources.cluster import kubeconfigs, network
from tests.sources.cluster.kubeconfigs import BEARER, SECRET, Case, config, one


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with network.started(tmp_path_factory.mktemp("servers")) as running:
        yield running


@pytest.fixture
def lay_out(servers, tmp_path, monkeypatch):
    servers.seen.clear()
    monkeypatch.setattr(api, "BACKOFF", ())
    return lambda case: case.lay_out(tmp_path, servers.ports, monkeypatch)


def refusal(expected, **flags):
    with pytest.raises(RemoteError, match=expected) as raised:
        api.Api(ClusterChoice(**flags)).list("Pod")
    assert SECRET not in "".join(traceback.format_exception(raised.value))


@kubeconfigs.table
def test_we_connect_as_kubectl_does(servers, lay_out, case, expected):
    lay_out(case)
    if isinstance(expected, str):
        refusal(expected, **case.flags)
        assert "reached" not in servers.seen
    else:
        assert api.Api(ClusterChoice(**case.flags)).list("Pod") == []
        assert servers.seen == {"reached": True} | expected


def test_a_server_that_repeats_the_token_is_not_quoted(lay_out):
    lay_out(one({"token": f"echo-{SECRET}"}))
    refusal("403 .*Not for Bearer <hidden>")


def test_renewed_oidc_tokens_are_saved_for_kubectl(lay_out, tmp_path):
    lay_out(one(kubeconfigs.oidc()))
    path = tmp_path / "kube/config"
    expected = yaml.safe_load(path.read_text())
    tokens = {"id-token": network.RENEWED, "refresh-token": "second"}
    expected["users"][0]["user"]["auth-provider"]["config"] |= tokens
    api.Api()
    assert yaml.safe_load(path.read_text()) == expected
    assert (path.stat().st_mode & 0o777, list(path.parent.iterdir())) == (0o700, [path])


def test_a_pod_uses_its_service_account_and_follows_the_token(
    servers, lay_out, tmp_path, monkeypatch
):
    files = {"config": "", "token": "old\n", "ca.crt": network.ROOT.certificate_pem.decode()}
    lay_out(
        Case(files, {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "<api>"})
    )
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setattr(credentials, "TOKEN_FILE_SECONDS", 0)
    connected = api.Api()
    (tmp_path / "token").write_text(SECRET)
    connected.list("Pod")
    assert servers.seen == {"reached": True} | BEARER


def test_an_expired_token_is_renewed_for_the_same_context(servers, lay_out, tmp_path):
    status = "{'token': open('t').read(), 'expirationTimestamp': '2020-01-01T00:00:00Z'}"
    lay_out(Case({"0config": "", "config": config(kubeconfigs.giving(status)), "t": "old"}))
    connected = api.Api()
    (tmp_path / "0config").write_text("current-context: other")
    (tmp_path / "t").write_text(SECRET)
    connected.list("Pod")
    assert servers.seen == {"reached": True} | BEARER


def test_a_kubeconfig_from_a_pipe_serves_a_whole_run(servers, lay_out, tmp_path):
    lay_out(one())
    os.mkfifo(pipe := tmp_path / "pipe")
    text = (tmp_path / "kube/config").read_text()
    threading.Thread(target=pipe.write_text, args=(text,), daemon=True).start()
    choice = ClusterChoice(kubeconfig=str(pipe))
    assert [api.Api(choice).list("Pod") for _ in range(2)] == [[], []]


@rows(
    ("no_proxy", "direct", "proxied"),
    loopback=("", ["localhost", "127.0.0.2", "[::1]"], ["a.example"]),
    everything=("*", ["a.example", "192.0.2.1"], []),
    domain=("b.example, A.example", ["a.example", "x.a.example"], ["xa.example"]),
    subdomains=(".a.example,*.b.example", ["x.a.example", "x.b.example"], ["a.example"]),
    port=("a.example:443,192.0.2.1:6443", ["a.example", "192.0.2.1:6443"], ["192.0.2.1"]),
    network=("192.0.2.0/25,2001:db8::/32", ["192.0.2.1", "[2001:db8::1]"], ["192.0.2.200"]),
    address=("2001:db8::1,[2001:db8::2]:443", ["[2001:db8::1]", "[2001:db8::2]"], ["a.example"]),
)
def test_no_proxy(lay_out, no_proxy, direct, proxied):
    lay_out(Case({}, {"HTTPS_PROXY": "proxy", "no_proxy": no_proxy}))
    chosen = [transport.proxy_from_environment(f"https://{each}") for each in direct + proxied]
    assert chosen == [""] * len(direct) + ["proxy"] * len(proxied)
