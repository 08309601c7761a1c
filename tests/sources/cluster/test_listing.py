"""The real client against a scripted API server on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from scrapeplan.errors import RemoteError
from scrapeplan.inventory import kinds
from scrapeplan.settings import Settings
from scrapeplan.sources import reading
from scrapeplan.sources.cluster import api, listing
from tests.builders import rows

PODS = "/api/v1/pods"


def page(*names, more=None):
    items = [{"metadata": {"name": name, "namespace": "shop"}} for name in names]
    return 200, {"items": items, "metadata": {"continue": more}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        token = parse_qs(url.query).get("continue", [None])[0]
        self.server.seen.append((url.path, token, self.headers["Authorization"]))
        script = self.server.script.get(url.path, [page()])
        status, body = script.pop(0) if len(script) > 1 else script[0]
        if status == "silent":
            self.server.finished.wait()
            return
        content = body.encode() if isinstance(body, str) else json.dumps(body).encode()
        self.send_response(200 if status == "cut" else status)
        self.send_header("Content-Length", str(len(content) + (status == "cut")))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


def kubeconfig(path, url, user, name="test"):
    config = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": {"server": url}}],
        "users": [{"name": name, "user": user}],
    }
    path.write_text(json.dumps(config))
    return str(path)


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.script, running.seen, running.finished = {}, [], threading.Event()
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv(
            "KUBECONFIG", kubeconfig(tmp_path / "config", running.url, {"token": "t"})
        )
        monkeypatch.setattr(api, "BACKOFF", (0.001, 0.002, 0.003))
        yield running
        running.finished.set()
        running.shutdown()


@rows(
    ("script", "tokens"),
    pages=([page("a", more="1"), page("b")], [None, "1"]),
    throttled=([page("a", more="1"), (429, {}), (500, "oops"), page("b")], [None, "1", "1", "1"]),
    cut_off=([("cut", page("x")[1]), page("a", "b")], [None, None]),
    expired_continue_token=([page("x", more="1"), (410, {}), page("a", "b")], [None, "1", None]),
    expired_credentials=([page("a", more="1"), (401, {}), page("b")], [None, "1", "1"]),
    expired_while_throttled=([(429, {}), (401, {}), page("a", "b")], [None, None, None]),
)
def test_a_list_is_whole(server, script, tokens):
    server.script[PODS] = list(script)
    assert [each["metadata"]["name"] for each in api.Api().list("Pod")] == ["a", "b"]
    assert [token for _, token, _ in server.seen] == tokens


@rows(
    ("script", "expected"),
    failing_midway=([page("a", more="1"), (500, {"message": "etcd"})], "broke off.*500.*etcd"),
    forbidden_midway=([page("a", more="1"), (403, {})], "broke off.*403"),
    always_expiring=([(410, {"message": "Too old."})], r"410 .*: Too old\. Run again once"),
    unauthorised=([(401, {"message": "Unauthorized"})], "401.*Log in again"),
    login_page=([(200, "<html>")], "did not answer in JSON"),
    not_a_list=([(200, {"kind": "Status"})], "did not answer with a list"),
    built_in_kind_not_found=([(404, {})], "404"),
)
def test_part_of_a_list_is_an_error_even_for_an_optional_kind(server, script, expected):
    server.script[PODS] = list(script)
    with pytest.raises(RemoteError, match=expected):
        listing.read(api.Api(), None, required=())


def test_a_silent_server_times_out(server, monkeypatch):
    monkeypatch.setattr(api, "TIMEOUT", (5, 0.05))
    server.script[PODS] = [("silent", None)]
    with pytest.raises(
        RemoteError, match=r"Cannot reach the cluster at http://127\.0\.0\.1.*timed out"
    ):
        api.Api().list("Pod")


def test_forbidden_is_an_error_only_for_required_kinds(server):
    server.script = {PODS: [(403, {})], "/apis/monitoring.coreos.com/v1/probes": [(404, {})]}
    read = listing.read(api.Api(), None, required={"Service"})
    assert (read.forbidden, read.unserved, "Pod" in read.listed) == ({"Pod"}, {"Probe"}, False)
    with pytest.raises(RemoteError, match="403"):
        listing.read(api.Api(), None, required={"Pod"})


@rows("status", no_crd=404, no_right=403, conversion_webhook_down=500)
def test_another_scrapers_kind_stops_no_run(server, status):
    path = "/apis/opentelemetry.io/v1beta1/opentelemetrycollectors"
    server.script[path] = [(status, {})]
    read = listing.read(api.Api(), ["shop"], required={"Prometheus"})
    assert read.forbidden | read.unserved == {"OpenTelemetryCollector"}
    assert read.unanswered == (read.forbidden if status == 500 else set())


def test_a_run_that_writes_asks_for_no_kind_that_only_reports_use(server):
    settings = Settings.model_validate({"sources": [{"cluster": True, "allowEmpty": True}]})
    plurals = {kinds.KINDS[kind].plural for kind in kinds.ONLY_FOR_REPORTS}
    for is_only_for_plan, expected in ((True, set()), (False, plurals)):
        reading.read(reading.ReadOptions(settings, is_only_for_plan=is_only_for_plan))
        assert {path.rpartition("/")[2] for path, _, _ in server.seen} & plurals == expected


def test_an_old_cluster_or_an_odd_autoscaler_stops_no_report(server):
    odd = {"metadata": {"name": "odd", "namespace": "shop"}, "spec": []}
    server.script = {
        "/apis/autoscaling/v2/horizontalpodautoscalers": [(404, {})],
        "/apis/keda.sh/v1alpha1/scaledobjects": [(200, {"items": [odd], "metadata": {}})],
    }
    read = listing.read(api.Api(), None, required=())
    assert read.unserved == {"HorizontalPodAutoscaler"}
    assert [scaler.spec for scaler in read.of_kind("ScaledObject")] == [{}]


@rows(
    "discovery, is_forbidden",
    served=((200, {"resources": [{"name": "ciliumnetworkpolicies"}]}), True),
    no_such_group=((404, {}), False),
    other_kinds_alone=((200, {"resources": [{"name": "ciliumnodes"}]}), False),
    no_discovery=((403, {}), True),
)
def test_only_policies_that_are_served_count_as_forbidden(server, discovery, is_forbidden):
    group = "/apis/cilium.io/v2"
    server.script = {group: [discovery], f"{group}/ciliumnetworkpolicies": [(403, {})]}
    read = listing.read(api.Api(), None, required=())
    assert read.forbidden == ({"CiliumNetworkPolicy"} if is_forbidden else set())


def test_a_scope_keeps_to_its_namespaces_and_secrets_are_never_asked_for(server):
    listing.read(api.Api(), ["shop"], required=())
    paths = {path for path, _, _ in server.seen}
    assert {"/api/v1/namespaces/shop/pods", "/apis/monitoring.coreos.com/v1/prometheuses"} <= paths
    assert [
        path for path in paths if path == PODS or path.endswith(("secrets", "configmaps"))
    ] == []


@rows(
    ("content", "expected"),
    missing=(None, "There is no kubeconfig at"),
    not_yaml=("token: hunter2: x", "is not valid YAML.$"),
    not_a_kubeconfig=("[1]", "cannot be used"),
)
def test_an_unusable_kubeconfig(tmp_path, monkeypatch, content, expected):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    if content:
        (tmp_path / "config").write_text(content)
    with pytest.raises(RemoteError, match=expected):
        api.Api()
