"""`sd` against the real operator and Prometheus, and `resolve` against the real API server.

The tests share one cluster and two `sd` processes.
"""

import json
import queue
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import urllib3
import yaml

import sandbox
import scrapeplan
from scrapeplan.sources.cluster.api import Api, StatusError
from tests.builders import (
    deployment,
    manifest,
    monitor_spec,
    namespace,
    pod_template,
    service,
    service_monitor,
)

PATIENCE = 180
OPERATOR = "monitoring.coreos.com/v1"


def shop():
    endpoint = {"port": 9102, "path": "/a b", "interval": "15s", "params": {"x": ["1&2"]}}
    annotations = {"prometheus.io/scrape": "true", "prometheus.io/port": "9102"}
    on_host = deployment("agent", replicas=2)
    on_host["spec"]["template"]["spec"]["hostNetwork"] = True
    agents = {"selector": {"matchLabels": {"app": "agent"}}}
    agents["podMetricsEndpoints"] = [{"port": "metrics"}]
    template = pod_template({"app": "db"})
    stateful = {"serviceName": "db", "selector": {"matchLabels": {"app": "db"}}, "replicas": 2}
    demanding = {
        "port": "metrics",
        "scheme": "https",
        "params": {"collect[]": ["a", "b"], "empty": [""]},
        "honorTimestamps": False,
        "trackTimestampsStaleness": True,
        "followRedirects": False,
        "enableHttp2": False,
        "relabelings": [{"targetLabel": "team.name", "replacement": "data"}],
        "metricRelabelings": [{"action": "drop", "sourceLabels": ["__name__"], "regex": "go_.*"}],
    }
    tuning = {
        "sampleLimit": 1000,
        "targetLimit": 10,
        "bodySizeLimit": "10MB",
        "scrapeProtocols": ["PrometheusText0.0.4"],
        "fallbackScrapeProtocol": "PrometheusText0.0.4",
        "scrapeClassicHistograms": True,
        "scrapeNativeHistograms": False,
        "convertClassicHistogramsToNHCB": False,
        "nativeHistogramBucketLimit": 100,
        "nativeHistogramMinBucketFactor": "1100m",
    }
    static = {"staticConfigs": [{"targets": ["[2001:db8::1]:9100", "vm.invalid:9100"]}]}
    return [
        namespace(),
        deployment("web", {"scrapeplan/endpoints": json.dumps([endpoint])}, replicas=2),
        deployment("legacy", annotations),
        on_host,
        manifest(OPERATOR, "PodMonitor", "agent", spec=agents),
        manifest("apps/v1", "StatefulSet", "db", spec=stateful | {"template": template}),
        service("db", clusterIP="None"),
        service_monitor("db", endpoints=[demanding], **tuning),
        manifest(f"{OPERATOR}alpha1", "ScrapeConfig", "machines", spec=static),
    ]


@pytest.fixture(scope="module")
def box():
    with sandbox.start(prometheus=True) as started:
        started.apply(shop())
        started.settle()
        yield started


@pytest.fixture
def _connected(box, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(box.kubeconfig))


def eventually(find):
    deadline = time.monotonic() + PATIENCE
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


@contextmanager
def running(box, folder, *arguments):
    folder.mkdir()
    out, err = folder / "stdout", folder / "stderr"
    with out.open("w") as stdout, err.open("w") as stderr:
        command = ["scrapeplan", *arguments, "--cluster"]
        process = subprocess.Popen(command, env=box.env, stdout=stdout, stderr=stderr)
    try:
        eventually(lambda: out.read_text() or process.poll() is not None)
        assert process.poll() is None, err.read_text()
        yield SimpleNamespace(stdout=out.read_text, stderr=err.read_text)
    finally:
        process.terminate()
        code = process.wait(PATIENCE)
    assert (code, "Traceback" in err.read_text()) == (0, False), err.read_text()


@pytest.fixture(scope="module")
def sd(box, tmp_path_factory):
    """Both forms of `sd`, with the jobs that they print given to Prometheus."""
    root, common = tmp_path_factory.mktemp("sd"), ("sd", "--utf8-labels")
    with (
        running(box, root / "file", *common, "--dir", root / "targets", "--watch") as files,
        running(box, root / "http", *common, "--listen", "0") as server,
    ):
        jobs = [
            job | {"job_name": f"{way}/{job['job_name']}"}
            for way, process in (("file", files), ("http", server))
            for job in yaml.safe_load(process.stdout())["scrape_configs"]
        ]
        box.prometheus.set_extra_jobs(jobs)
        url = jobs[-1]["http_sd_configs"][0]["url"]
        yield SimpleNamespace(folder=root / "targets", url=url, processes=(files, server))


def by_way(targets):
    ways = {"file": [], "http": [], "operator": []}
    for each in targets:
        if each["labels"].get("namespace", "shop") == "shop":
            seen = (each["scrapeUrl"], sorted(each["labels"].items()), each["scrapeInterval"])
            ways.get(each["scrapePool"].partition("/")[0], ways["operator"]).append(seen)
    return {way: sorted(found) for way, found in ways.items()}


def agreed(box, **per_job):
    """The targets, once all three ways have so many for each job. They must be the same."""

    def counts(found):
        return Counter(dict(labels)["job"].rpartition("/")[2] for _, labels, _ in found)

    def holds(targets):
        return all(counts(found) == per_job for found in by_way(targets).values())

    ways = by_way(box.prometheus.wait_until(holds, PATIENCE))
    assert ways["file"] == ways["operator"]
    assert ways["http"] == ways["operator"]
    return ways["operator"]


def test_prometheus_finds_the_same_targets_in_all_three_ways_and_follows_changes(box, sd):
    planned = urllib3.request("GET", sd.url).json()
    render = ["scrapeplan", "render", "--cluster"]
    rendered = subprocess.run(render, env=box.env, capture_output=True, text=True, check=True)
    box.kubectl("apply", "-f", "-", stdin=rendered.stdout)
    others = {"kubernetes-pods": 1, "agent": 2, "machines": 2}
    found = agreed(box, web=2, db=2, **others)
    # The monitors that were only planned gave what they give now that they exist.
    assert urllib3.request("GET", sd.url).json() == planned
    assert {(url.partition(":9102")[2], every) for url, _, every in found if ":9102" in url} == {
        ("/a%20b?x=1%262", "15s"),
        ("/metrics", "5s"),
        ("/metrics?collect%5B%5D=a&collect%5B%5D=b&empty=", "5s"),
    }
    nodes = box.kubectl("get", "nodes", "-o", "jsonpath={..addresses[0].address}").split()
    agents = [url for url, labels, _ in found if ("job", "shop/agent") in labels]
    assert agents == [f"http://{node}:9102/metrics" for node in sorted(nodes)]

    untouched = sd.folder / "podmonitor_shop_agent.scrapeplan.json"
    written = untouched.stat().st_mtime_ns
    box.kubectl("scale", "-n", "shop", "deployment/web", "--replicas=3")
    box.kubectl("delete", "-n", "shop", "servicemonitor/db", "deployment/legacy")
    agreed(box, web=3, agent=2, machines=2)
    assert not (sd.folder / "servicemonitor_shop_db.scrapeplan.json").exists()
    assert untouched.stat().st_mtime_ns == written


@pytest.mark.usefixtures("_connected")
def test_resolve_names_pods_owners_and_dns_names(box):
    template = pod_template({"app": "report"})
    template["spec"]["restartPolicy"] = "Never"
    schedule = {"schedule": "0 0 31 2 *", "jobTemplate": {"spec": {"template": template}}}
    box.apply([manifest("batch/v1", "CronJob", "report", spec=schedule), service("report")])
    box.kubectl("create", "job", "-n", "shop", "now", "--from=cronjob/report")
    box.settle()

    found = scrapeplan.resolve("kubernetes://shop/report").addresses
    assert [(each.port, each.owner_kind, each.owner_name, each.dns_name) for each in found] == [
        (9102, "CronJob", "report", None)
    ]
    assert scrapeplan.resolve(found[0].address).addresses == found
    members = scrapeplan.resolve("kubernetes:///db.shop:metrics").addresses
    assert sorted((each.pod, each.owner_kind, each.dns_name) for each in members) == [
        (f"db-{n}", "StatefulSet", f"db-{n}.db.shop.svc.cluster.local") for n in (0, 1)
    ]


class Follower:
    """A subscription to the Service `web` of a namespace of its own, which has two pods."""

    def __init__(self, box, ns):
        self._box, self._ns, self._changes = box, ns, queue.Queue()
        box.apply([namespace(ns), deployment(namespace=ns, replicas=2), service(namespace=ns)])
        box.settle()
        self.subscription = scrapeplan.subscribe(f"kubernetes:///web.{ns}")
        self.thread = threading.Thread(
            target=lambda: list(map(self._changes.put, self.subscription)), daemon=True
        )
        self.thread.start()
        assert self.next() == ("ok", 2, 0)

    def scale(self, replicas):
        self._box.kubectl("scale", "-n", self._ns, "deployment/web", f"--replicas={replicas}")
        # If the sandbox stalls, this says so, and the subscription is not blamed.
        self._box.settle()

    def next(self):
        change = self._changes.get(timeout=PATIENCE)
        return change.status, len(change.added), len(change.removed)


@pytest.fixture
def watches(monkeypatch):
    """The real watches of the namespace `cut`: to drop them, hold them back, and see errors."""
    seen = SimpleNamespace(opened=[], errors=[], allowed=threading.Event(), lists=0)
    seen.allowed.set()
    real_watch, real_list = Api.watch, Api.list

    class Tapped:
        def __init__(self, watch):
            self._watch, self.interrupt = watch, watch.interrupt

        def __iter__(self):
            for event in self._watch:
                if event["type"] == "ERROR":
                    seen.errors.append(event["object"]["code"])
                yield event

    def watch(api, kind, ns, version):
        if ns != "cut":
            return real_watch(api, kind, ns, version)
        seen.allowed.wait()
        try:
            seen.opened.append(opened := Tapped(real_watch(api, kind, ns, version)))
        except StatusError as error:
            seen.errors.append(error.status)
            raise
        return opened

    def listed(api, kind, ns=None):
        seen.lists += ns == "cut"
        return real_list(api, kind, ns)

    def cut():
        eventually(lambda: len(seen.opened) >= seen.lists)
        seen.allowed.clear()
        for each in seen.opened:
            each.interrupt()

    seen.cut = cut
    monkeypatch.setattr(Api, "watch", watch)
    monkeypatch.setattr(Api, "list", listed)
    return seen


@pytest.mark.usefixtures("_connected")
def test_nothing_is_removed_by_a_dropped_watch_an_expired_version_or_a_restart(
    box, sd, watches, caplog
):
    cut, restarted = Follower(box, "cut"), Follower(box, "restarted")
    lists = watches.lists
    watches.cut()
    cut.scale(3)
    watches.allowed.set()
    assert (cut.next(), watches.lists) == (("ok", 1, 0), lists)

    # A server that has restarted remembers no version from before.
    watches.cut()
    cut.scale(2)

    def answers():
        files = {path.name: path.stat().st_mtime_ns for path in sd.folder.iterdir()}
        return files, urllib3.request("GET", sd.url).json()

    def said(words):
        texts = [caplog.text, *(each.stderr() for each in sd.processes)]
        return all(words in text for text in texts)

    before = answers()
    with box.api_server_stopped():
        eventually(lambda: said("The last answer stays"))
        assert answers() == before
    eventually(lambda: said("The cluster was read again."))
    watches.allowed.set()
    assert cut.next() == ("ok", 0, 1)
    assert 410 in watches.errors
    restarted.scale(3)
    assert restarted.next() == ("ok", 1, 0)
    assert answers() == before
    box.apply([service_monitor("web", "restarted")])
    eventually(lambda: len(answers()[1]) == len(before[1]) + 3)
    eventually((sd.folder / "servicemonitor_restarted_web.scrapeplan.json").exists)
    for each in (cut, restarted):
        each.subscription.close()
        each.thread.join(PATIENCE)
        assert not each.thread.is_alive()


def test_watch_tells_no_service_from_no_endpoints(box, ns, tmp_path):
    with running(box, tmp_path / "run", "resolve", f"kubernetes://{ns}/web", "--watch") as watch:

        def lines(count):
            eventually(lambda: watch.stdout().count("\n") >= count)
            changes = map(json.loads, watch.stdout().splitlines())
            return [(each["status"], len(each["added"]), len(each["removed"])) for each in changes]

        box.apply([service(namespace=ns)])
        lines(2)
        box.apply([deployment(namespace=ns)])
        box.settle()
        lines(3)
        box.kubectl("delete", "-n", ns, "service/web")
        assert lines(4) == [
            ("not-found", 0, 0),
            ("no-endpoints", 0, 0),
            ("ok", 1, 0),
            ("not-found", 0, 1),
        ]


def test_a_stack_needs_only_the_documented_rights_in_its_namespace(box, ns, project):
    wanted = {
        "": ["endpoints", "pods", "replicationcontrollers", "services"],
        "apps": ["daemonsets", "deployments", "replicasets", "statefulsets"],
        "batch": ["cronjobs", "jobs"],
        "discovery.k8s.io": ["endpointslices"],
        "monitoring.coreos.com": ["podmonitors", "scrapeconfigs", "servicemonitors"],
        "networking.istio.io": ["serviceentries", "workloadentries"],
    }
    rules = [{"apiGroups": [g], "resources": r, "verbs": ["list"]} for g, r in wanted.items()]
    role = manifest("rbac.authorization.k8s.io/v1", "Role", "sd", ns, rules=rules)
    box.apply([role, deployment(namespace=ns)])
    box.kubectl("create", "rolebinding", "sd", "-n", ns, "--role=sd", "--user=sd")
    box.settle()
    project.write(monitor_spec(namespace=ns))
    project.configure(sources=[{"cluster": True}, {"path": "sources"}])

    def run_as(user):
        env = {"KUBECONFIG": str(box.kubeconfig_for(user))}
        run = project.scrapeplan("sd", "-s", "dev", "--dir", "out", env=env)
        files = (project.folder / "out").iterdir()
        groups = [group for file in files for group in json.loads(file.read_text())]
        return run.code, [(each["labels"]["namespace"], each["labels"]["job"]) for each in groups]

    assert run_as("sd") == (0, [(ns, "web")])
    assert run_as("nobody") == (4, [(ns, "web")])
