"""`verify` against a stand-in for Prometheus's API on loopback."""

import datetime
import ipaddress
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from scrapeplan.sources.prometheus.client import PASSWORD_VARIABLE, TOKEN_VARIABLE
from tests import scrapers
from tests.builders import as_yaml, deployment, prometheus, rows, scrapeplan
from tests.checks.worlds import pod, pod_monitor

POOL = "podMonitor/shop/web/0"
REAL, STAND_IN = (pod(), pod_monitor()), (deployment(), pod_monitor())
LOOKALIKES = (*STAND_IN, deployment("web-eu", labels={"app": "web", "zone": "eu"}))


def active(n=1, pool=POOL, health="up", error="", **labels):
    own = {"container": "app", "endpoint": "metrics", "job": "shop/web", "namespace": "shop"}
    own |= {"instance": f"10.0.0.{n}:9102", "pod": f"web-{n}"}
    where = {"scrapePool": pool, "scrapeUrl": f"http://10.0.0.{n}:9102/metrics"}
    return where | {"labels": own | labels, "health": health, "lastError": error}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        api = self.server
        api.seen.append(self.headers["Authorization"])
        data = {"activeTargets": api.targets, "yaml": api.config}
        self.send_response(api.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(api.body or json.dumps({"status": "success", "data": data}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def api(monkeypatch):
    for name in (TOKEN_VARIABLE, PASSWORD_VARIABLE):
        monkeypatch.delenv(name, raising=False)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.targets, server.config, server.status, server.body = [active()], "{}", 200, None
        server.url, server.seen = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def verify(api, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret").write_text("s3cret\n")
    (tmp_path / "two-lines").write_text("s3cret\nmore\n")

    def run(objects, *flags, url=None):
        (tmp_path / "app.yaml").write_text(as_yaml(*objects))
        url = url or api.url
        return scrapeplan(capsys, "verify", "-f", "app.yaml", "--prometheus", url, *flags)

    return run


@rows(
    "objects, targets, code, statuses",
    up=(REAL, [active()], 0, ["up"]),
    pending=(REAL, [active(health="unknown")], 0, ["pending"]),
    down=(REAL, [active(health="down")], 1, ["down"]),
    missing=(REAL, [], 1, ["missing"]),
    extra=(REAL, [active(), active(2)], 1, ["extra", "up"]),
    extra_pool=(REAL, [active(), active(pool="podMonitor/shop/old/0")], 1, ["extra", "up"]),
    other_labels=(REAL, [active(job="x")], 1, ["different"]),
    plain_job=(REAL, [active(), active(pool="nodes")], 0, ["up", "not-predicted"]),
    beyond_the_files=(REAL, [active(), active(pool="probe/ops/a")], 0, ["up", "not-predicted"]),
    stand_in_for_two=(STAND_IN, [active(), active(2)], 0, ["up", "up"]),
    stand_in_missing=(STAND_IN, [active(job="x")], 1, ["missing", "extra"]),
    lookalikes_go_by_the_pods_name=(LOOKALIKES, [active(pod="web-eu-1")], 1, ["missing", "up"]),
    lookalikes_both_there=(LOOKALIKES, [active(), active(2, pod="web-eu-1")], 0, ["up", "up"]),
    lookalikes_with_no_name_to_go_by=(LOOKALIKES, [active(pod="")], 0, ["up"]),
    scaled_to_zero=((deployment(replicas=0), pod_monitor()), [], 0, []),
)
def test_pairing(api, verify, objects, targets, code, statuses):
    api.targets = targets
    found, out, _ = verify(objects, "-o", "json")
    [server] = json.loads(out)["servers"]
    assert (found, [each["status"] for each in server["targets"]]) == (code, statuses)


def test_text_gives_the_last_error(api, verify):
    api.targets = [active(health="down", error="connection refused\x1b[0m")]
    assert verify(REAL) == (
        1,
        f"DOWN       pod/shop/web-1  http://10.0.0.1:9102/metrics  {POOL}\n"
        "           connection refused\\x1b[0m\n"
        f"{api.url}: 1 down\n",
        "",
    )


def test_of_several_servers_the_one_that_answers_is_verified(api, verify):
    objects = (*REAL, prometheus("a", podMonitorSelector=None), prometheus("b"))
    code, _, err = verify(objects)
    assert (code, err.partition(". ")[2]) == (
        2,
        "Give --server with one of monitoring/a, monitoring/b.\n",
    )
    assert verify(objects, "--server", "monitoring/a")[0] == 1
    api.config = "global: {external_labels: {prometheus: monitoring/b}}"
    assert verify(objects) == (
        0,
        f"{api.url} (prometheus/monitoring/b): 1 up\n",
        "Not verified: prometheus/monitoring/a. Add --prometheus URL.\n",
    )


@rows(
    "flags, variables, header",
    none=([], {}, None),
    token_file=(["--token-file", "secret"], {TOKEN_VARIABLE: "other"}, "Bearer s3cret"),
    token_variable=([], {TOKEN_VARIABLE: "s3cret"}, "Bearer s3cret"),
    password_file=(["--username", "me", "--password-file", "secret"], {}, "Basic bWU6czNjcmV0"),
    password_variable=(["--username", "me"], {PASSWORD_VARIABLE: "s3cret"}, "Basic bWU6czNjcmV0"),
)
def test_credentials(api, verify, monkeypatch, flags, variables, header):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert (verify(REAL, *flags)[0], api.seen) == (0, [header])


@rows(
    "flags, url, words",
    in_the_url=([], "http://me:s3cret@{}", "leave credentials out of the URL"),
    in_the_query=([], "http://{}?token=s3cret", "a URL with no query"),
    no_scheme=([], "{}", "a URL with no query"),
    token_for_its_file=(["--token-file", "s3cret"], "http://{}", "No such file"),
    two_lines=(["--token-file", "two-lines"], "http://{}", "on one line"),
    no_password=(["--username", "me"], "http://{}", "--username needs"),
    both=(["--username", "me", "--token-file", "secret"], "http://{}", "not both"),
    not_a_certificate=(["--ca-file", "secret"], "http://{}", "holds no certificate"),
)
def test_bad_usage_sends_and_shows_no_secret(api, verify, flags, url, words):
    code, out, err = verify(REAL, *flags, url=url.format(api.url.removeprefix("http://")))
    assert (code, out, words in err, "s3cret" in err, api.seen) == (2, "", True, False, [])


@rows(
    "status, body, words",
    refused=(401, b"s3cret", "refused the request (401)"),
    redirected=(302, b"s3cret", "answered with status 302"),
    a_web_page=(200, b"<html>s3cret", "did not answer as Prometheus does"),
    other_json=(200, b'{"data": {"activeTargets": [1]}}', "did not answer as Prometheus does"),
)
def test_failures_of_prometheus(api, verify, status, body, words):
    api.status, api.body = status, body
    code, out, err = verify(REAL, "--token-file", "secret")
    assert (code, out, words in err, "s3cret" in err, len(api.seen)) == (4, "", True, False, 1)


def test_tls_is_verified_against_the_ca_file(api, verify, tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    own = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(own, critical=False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (tmp_path / "ca.pem").write_bytes(certificate.public_bytes(pem))
    (tmp_path / "key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key")
    api.socket = context.wrap_socket(api.socket, server_side=True)
    url = api.url.replace("http:", "https:")
    code, _, err = verify(REAL, url=url)
    assert (code, "--ca-file" in err) == (4, True)
    assert verify(REAL, "--ca-file", "ca.pem", url=url)[0] == 0


def test_other_scrapers_are_named_and_not_compared(verify):
    others = (scrapers.collector(serviceMonitorSelector={}), scrapers.pod_monitoring())
    code, out, _ = verify((*REAL, *others), "-o", "json")
    assert (code, json.loads(out)["notVerified"]) == (
        0,
        ["managedprometheus/google", "opentelemetrycollector/monitoring/otel"],
    )
