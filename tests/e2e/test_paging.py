"""From a scraped sample to a webhook, with the real operator, Prometheus and Alertmanager.

One server on loopback is the exporter, the webhook, and the proxy through which Prometheus reaches
the made-up addresses of pods. It passes an alert on only to a sandbox's Alertmanager on loopback.
"""

import copy
import json
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import urllib3

import sandbox
from sandbox import go_yaml, processes, tools
from sandbox.monitoring import alertmanager as real_alertmanager
from sandbox.monitoring import containment
from sandbox.monitoring.operator import Shard
from sandbox.monitoring.prometheus import QUIET_SECONDS
from tests.builders import namespace
from tests.features.diff.comparing import compare
from tests.rules.alerting import worlds
from tests.rules.alerting.worlds import ERRORS, LABELS, PAGE, front, route, rules

QUICK = {"scrapeInterval": "1s", "evaluationInterval": "1s", "ruleNamespaceSelector": None}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, f'errors_total{{code="500"}} {time.time() * 10_000}\n')

    def do_POST(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"]))
        if not url.hostname:
            self.server.pages += [
                (url.path, alert["labels"]) for alert in json.loads(body)["alerts"]
            ]
            self.answer(200)
        elif address := self.server.alertmanagers.get(url.netloc):
            headers = {"Content-Type": "application/json"}
            target = f"http://{address}{url.path}"
            self.answer(urllib3.request("POST", target, body=body, headers=headers).status)
        else:
            self.answer(502)

    def answer(self, status, text=""):
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def box():
    with sandbox.start(prometheus=True) as started:
        started.kubectl("delete", "prometheus", "sandbox", "--namespace=monitoring")
        started.apply([namespace(), *worlds.app().values()])
        yield started


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        listener.url = f"http://127.0.0.1:{listener.server_port}"
        listener.pages, listener.alertmanagers = [], {}
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        yield listener
        listener.shutdown()


def server(endpoint=None, **spec):
    return worlds.server(endpoint, **QUICK | spec)


def alertmanager(**spec):
    body = worlds.alertmanager(**spec)
    del body["alertmanager"]["spec"]["alertmanagerConfigNamespaceSelector"]
    return body


def placed(ns, hub, change, *children):
    """Returns a whole set-up in a namespace of its own, but for the application."""
    routes = worlds.routes(*children or [PAGE], url=f"{hub.url}/{ns}")
    objects = server() | alertmanager() | front() | routes | worlds.alert(severity="page") | change
    moved = copy.deepcopy(list(objects.values()))
    for body in moved:
        body["metadata"]["namespace"] = ns
    return [namespace(ns), *moved]


def blind(before, after):
    app = worlds.app().values()
    report = compare([*app, *before], [*app, *after])
    assert not report.unknown
    return sorted(name for _, name in report.blind_alerts)


def rule_files(box, ns):
    path = f"/api/v1/namespaces/{ns}/configmaps/prometheus-main-rulefiles-0"
    return (box.api.find(path) or {}).get("data", {})


@contextmanager
def running(box, hub, ns):
    """Runs a namespace's Alertmanager and Prometheus. Gives a function for the firing alerts."""
    shard = Shard(ns, "main")
    box.operator.wait_for(shard)
    config = next(iter(go_yaml.documents(box.operator.config(shard))))

    def contained(jobs):
        section = config | {"scrape_configs": jobs}
        return containment.contain(section, hub.url, str(box.kubeconfig), ns)

    # An Alertmanager is discovered as a job's targets are, so the same containment holds for it.
    endpoints = contained(config["alerting"]["alertmanagers"])["scrape_configs"]
    config = contained(config["scrape_configs"]) | {
        "alerting": config["alerting"] | {"alertmanagers": endpoints},
        "rule_files": list(rule_files(box, ns)),
    }
    pod = box.api.request("GET", f"/api/v1/namespaces/{ns}/pods/alertmanager-main-0")
    flags = dict(flag.partition("=")[::2] for flag in pod["spec"]["containers"][0]["args"])
    routes = box.operator.alertmanager_config(ns, "main")
    with (
        processes.supervised() as supervisor,
        real_alertmanager.running(supervisor, routes, flags["--web.route-prefix"]) as receiver,
    ):
        hub.alertmanagers[pod["status"]["podIP"] + flags["--web.listen-address"]] = receiver.address
        for name, text in {**rule_files(box, ns), "config.json": json.dumps(config)}.items():
            (supervisor.folder / name).write_text(text)
        address = f"127.0.0.1:{supervisor.free_port()}"
        command = [
            *(tools.prometheus(), "--config.file=config.json", f"--web.listen-address={address}"),
            *("--rules.alert.resend-delay=1s", "--scrape.discovery-reload-interval=200ms"),
        ]
        process = supervisor.start("prometheus", command, {}, supervisor.folder)
        process.wait_until(lambda: processes.answers(f"http://{address}/-/ready"))

        def firing():
            alerts = urllib3.request("GET", f"http://{address}/api/v1/alerts").json()["data"]
            return {alert["labels"]["alertname"] for alert in alerts["alerts"]}

        yield firing


def deploy(box, objects):
    box.apply(objects)
    for body in objects:
        if body["kind"] == "Alertmanager":
            assert box.operator.alertmanager_config(body["metadata"]["namespace"], "main")
    assert processes.eventually(box.operator_is_idle)
    box.settle()


def paged(hub, ns):
    return {labels["alertname"] for path, labels in hub.pages if path.startswith(f"/{ns}/")}


def test_a_sample_pages_until_an_edit_that_is_called_blind(box, hub):
    def with_errors(expr):
        alerts = rules({"alert": "Errors", "expr": expr}, {"alert": "Control", "expr": ERRORS})
        return placed("journey", hub, alerts, route("pager", "namespace=shop"))

    before, after = with_errors(ERRORS), with_errors(f"sum({ERRORS})")
    deploy(box, before)
    with running(box, hub, "journey"):
        assert processes.eventually(lambda: paged(hub, "journey") == {"Errors", "Control"})

    assert blind(before, after) == ["Errors"]
    hub.pages.clear()
    deploy(box, after)
    assert processes.eventually(lambda: "sum(" in str(rule_files(box, "journey")))
    with running(box, hub, "journey") as firing:
        assert processes.eventually(lambda: paged(hub, "journey") and len(firing()) == 2)
        time.sleep(3)  # Prometheus sends each firing alert again every second.
        assert paged(hub, "journey") == {"Control"}


RENAMED = [{"sourceLabels": ["severity"], "regex": "p1", "targetLabel": "severity"}]
RENAMED[0]["replacement"] = "page"
OPERATED = {"name": "alertmanager-operated", "port": "http"}
# Each edit of the working set-up, and whether its alert still arrives.
EDITS = {
    "port-renamed": (front(name="http"), False),
    "port-as-text": (server({"port": "9093"}), False),
    "container-port": (server({"port": 9093, "name": "alertmanager-m.*"}) | front(port=80), True),
    "reloaders-port": (front(targetPort=8080), False),
    "operated": (server(OPERATED) | alertmanager(portName="http"), True),
    "route-prefix": (alertmanager(routePrefix="/a"), False),
    "both-prefixes": (alertmanager(routePrefix="/a") | server({"pathPrefix": "a/"}), True),
    "external-then-relabelled": (
        worlds.alert() | server({"alertRelabelings": RENAMED}, externalLabels={"severity": "p1"}),
        True,
    ),
}


def test_discovery_and_labels_are_as_predicted(box, hub):
    set_ups = {ns: placed(ns, hub, change) for ns, (change, _) in EDITS.items()}
    called_blind = {ns for ns in EDITS if blind(placed(ns, hub, {}), set_ups[ns])}
    assert called_blind == {ns for ns, (_, arrives) in EDITS.items() if not arrives}

    set_ups["monitoring"] = placed("monitoring", hub, worlds.labelled_alerts(), route("pager"))
    deploy(box, [body for objects in set_ups.values() for body in objects])
    with ExitStack() as stack:
        servers = [stack.enter_context(running(box, hub, ns)) for ns in set_ups]
        assert processes.eventually(lambda: all(firing() for firing in servers))
        working = EDITS.keys() - called_blind
        assert processes.eventually(lambda: all(paged(hub, ns) for ns in working))
        processes.eventually(lambda: paged(hub, "monitoring") == LABELS.keys())
        time.sleep(QUIET_SECONDS)
    assert {ns for ns in EDITS if paged(hub, ns)} == working

    arrived = {labels["alertname"]: labels for path, labels in hub.pages if "monitoring" in path}
    for name, (_, _, predicted) in LABELS.items():
        expected = predicted | {"alertname": name, "prometheus": "monitoring/main"}
        real = {
            label: expected.get(label, "") and value
            for label, value in arrived[name].items()
            if label in expected or ... not in expected
        }
        assert real == {label: value for label, value in expected.items() if label != ...}, name
