import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

import sandbox
from sandbox import processes, tools
from sandbox.environment import CHECKOUT
from sandbox.monitoring.operator import Rejection

STATE = "sandbox.scrapeplan/state"


@pytest.fixture(scope="module")
def box():
    with sandbox.start(prometheus=True) as started:
        yield started


def item(api_version, kind, namespace, name, spec, **metadata):
    metadata |= {"namespace": namespace, "name": name}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def namespace(name):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def template(app, state="ready", **spec):
    container = {"name": "app", "image": "app", "ports": [{"name": "web", "containerPort": 8080}]}
    return {
        "metadata": {"labels": {"app": app}, "annotations": {STATE: state}},
        "spec": {"containers": [container], **spec},
    }


def workload(kind, space, app, state="ready", replicas=2, **pod_spec):
    spec = {"selector": {"matchLabels": {"app": app}}, "template": template(app, state, **pod_spec)}
    if kind != "DaemonSet":
        spec["replicas"] = replicas
    return item("apps/v1", kind, space, app, spec)


def pod(space, app, state="ready", **spec):
    body = template(app, state, **spec)
    return item("v1", "Pod", space, app, body["spec"], **body["metadata"])


def service(space, app):
    spec = {"selector": {"app": app}, "ports": [{"name": "web", "port": 80, "targetPort": "web"}]}
    return item("v1", "Service", space, app, spec, labels={"app": app})


def monitor(space, name, *endpoints):
    spec = {
        "selector": {"matchLabels": {"app": "web"}},
        "endpoints": [{"port": "web", **entry} for entry in endpoints],
    }
    return item("monitoring.coreos.com/v1", "ServiceMonitor", space, name, spec)


def listed(box, kind, space):
    return json.loads(box.kubectl("get", kind, "-n", space, "-o", "json"))["items"]


def pods_by_app(box, space):
    found = {}
    for entry in listed(box, "pods", space):
        status = entry["status"]
        ready = {"type": "Ready", "status": "True"}
        is_ready = any(ready.items() <= condition.items() for condition in status["conditions"])
        address = {None: "none", status["hostIP"]: "host"}.get(status.get("podIP"), "own")
        row = (entry["spec"]["nodeName"], status["phase"], is_ready, address)
        found.setdefault(entry["metadata"]["labels"]["app"], []).append(row)
    return {app: sorted(rows) for app, rows in found.items()}


def test_every_kind_of_workload_gets_pods(box):
    job = {"template": template("job", restartPolicy="Never")}
    box.apply(
        [
            workload("Deployment", "kinds", "deployment", priorityClassName="unknown"),
            workload("StatefulSet", "kinds", "statefulset", serviceAccountName="unknown"),
            workload("ReplicaSet", "kinds", "replicaset"),
            workload("DaemonSet", "kinds", "daemonset", hostNetwork=True),
            item("v1", "ReplicationController", "kinds", "rc", {"template": template("rc")}),
            item("batch/v1", "Job", "kinds", "job", job),
            pod("kinds", "pod", nodeName="node-b"),
            namespace("kinds"),
        ]
    )
    box.settle()
    on_a, on_b = [(node, "Running", True, "own") for node in ("node-a", "node-b")]
    assert pods_by_app(box, "kinds") == {
        "deployment": [on_a, on_b],
        "statefulset": [on_a, on_b],
        "replicaset": [on_a, on_b],
        "daemonset": [("node-a", "Running", True, "host"), ("node-b", "Running", True, "host")],
        "rc": [on_a],
        "job": [on_a],
        "pod": [on_b],
    }


def test_an_annotation_chooses_the_state(box):
    states = ["unready", "pending", "succeeded", "failed"]
    box.apply(
        [
            namespace("states"),
            *(pod("states", state, state, nodeName="node-a") for state in states),
            workload("StatefulSet", "states", "stuck", "unready"),
            workload("Deployment", "states", "crashing", "failed", replicas=1),
        ]
    )
    box.settle()
    assert pods_by_app(box, "states") == {
        "unready": [("node-a", "Running", False, "own")],
        "pending": [("node-a", "Pending", False, "none")],
        "succeeded": [("node-a", "Succeeded", False, "own")],
        "failed": [("node-a", "Failed", False, "own")],
        "stuck": [("node-a", "Running", False, "own")],
        "crashing": [("node-a", "Running", False, "own")],
    }


def test_settle_waits_for_a_rollout_and_its_endpoints(box):
    box.apply([namespace("roll"), workload("Deployment", "roll", "web"), service("roll", "web")])
    box.settle()
    before = {entry["status"]["podIP"] for entry in listed(box, "pods", "roll")}
    box.kubectl("set", "image", "-n", "roll", "deployment/web", "app=next")
    box.settle()
    after = {entry["status"]["podIP"] for entry in listed(box, "pods", "roll")}
    [endpoints] = listed(box, "endpoints", "roll")
    assert {address["ip"] for address in endpoints["subsets"][0]["addresses"]} == after
    assert (len(after), before & after) == (2, set())


def test_settle_says_what_it_waited_for(box):
    box.apply([namespace("typo"), pod("typo", "web", "asleep")])
    try:
        with pytest.raises(sandbox.SandboxError, match="Pod typo/web asks for the state 'asleep'"):
            box.settle(timeout=1)
    finally:
        box.kubectl("delete", "pod", "-n", "typo", "web")


def test_apply_keeps_what_it_can_and_names_the_rest(box):
    note = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "note"}}
    unknown = item("example.com/v1", "Widget", "default", "odd", {})
    with pytest.raises(sandbox.SandboxError) as failure:
        box.apply([unknown, pod("nowhere", "web"), note | {"data": {"text": "\N{ROCKET}"}}])
    assert str(failure.value).splitlines()[1:] == [
        "  Widget odd: the cluster has no such kind in example.com/v1",
        '  Pod nowhere/web: namespaces "nowhere" not found',
    ]
    assert box.kubectl("get", "configmap", "note", "-o", "jsonpath={.data.text}") == "\N{ROCKET}"


def test_the_cluster_has_the_fixed_uid(box):
    uid = box.kubectl("get", "namespace", "kube-system", "-o", "jsonpath={.metadata.uid}")
    assert uid == "5a4db0c5-0000-4000-8000-000000000001"


def test_the_api_server_cannot_call_a_node(box):
    box.apply([namespace("logs"), pod("logs", "web")])
    box.settle()
    with pytest.raises(sandbox.SandboxError, match="dial unix no-egress"):
        box.kubectl("logs", "-n", "logs", "web")


def test_a_user_has_only_the_rights_that_rbac_gives(box):
    read = ["--kubeconfig", box.kubeconfig_for("reader"), "get", "services", "-o", "name"]
    with pytest.raises(sandbox.SandboxError, match='User "reader" cannot list'):
        box.kubectl(*read)
    box.kubectl("create", "rolebinding", "reader", "--clusterrole=view", "--user=reader")

    def is_allowed():
        with suppress(sandbox.SandboxError):
            return box.kubectl(*read) == "service/kubernetes\n"

    # The authorizer learns of a binding a moment after it is stored.
    assert processes.eventually(is_allowed)


PROGRAM = """
import pulumi_kubernetes as k8s
k8s.core.v1.ConfigMap("made", metadata={"name": "made-by-pulumi"})
"""


@pytest.mark.parametrize(("cli", "version"), [("current", "3.277.0"), ("oldest", "3.125.0")])
def test_each_pulumi_deploys_and_leaves_stack_files_alone(box, tmp_path, cli, version):
    (tmp_path / "Pulumi.yaml").write_text(f"name: {cli}\nruntime: python\nstackConfigDir: stacks\n")
    (tmp_path / "__main__.py").write_text(PROGRAM)
    (tmp_path / "stacks").mkdir()
    files = [tmp_path / "stacks" / f"Pulumi.{name}.yaml" for name in ("dev", "prod")]
    for file in files:
        file.write_text("config: {}\n")

    def pulumi(*args):
        return processes.run(["pulumi", *args], box.env_with(pulumi=cli), cwd=tmp_path)

    box.init_stacks(tmp_path)
    assert [file.read_text() for file in files] == ["config: {}\n"] * 2
    stacks = json.loads(pulumi("stack", "ls", "--json"))
    assert {stack["name"]: stack["current"] for stack in stacks} == {"dev": True, "prod": False}
    assert pulumi("version").strip().removeprefix("v") == version
    pulumi("up", "--yes", "--skip-preview")
    assert box.kubectl("delete", "configmap", "made-by-pulumi", "-o", "name").split() == [
        "configmap/made-by-pulumi"
    ]


def test_prometheus_follows_monitors_and_the_proxy_answers(box):
    token = "/var/run/secrets/kubernetes.io/serviceaccount/token"
    endpoints = [
        {"bearerTokenFile": token, "proxyUrl": "http://127.0.0.1:1"},
        {"path": "/down"},
        {"scheme": "https", "tlsConfig": {"caFile": "/missing/ca.crt"}},
    ]
    box.apply(
        [
            *(namespace("scraped"), pod("scraped", "web"), service("scraped", "web")),
            monitor("scraped", "web", *endpoints),
            monitor("scraped", "slow", {"interval": "1s", "scrapeTimeout": "2s"}),
        ]
    )

    def health(targets):
        return {
            target["scrapePool"]: target["health"]
            for target in targets
            if "/scraped/" in target["scrapePool"] and target["health"] != "unknown"
        }

    assert health(box.prometheus.wait_until(lambda targets: len(health(targets)) == 3)) == {
        "serviceMonitor/scraped/web/0": "up",
        "serviceMonitor/scraped/web/1": "down",
        "serviceMonitor/scraped/web/2": "down",
    }
    reason = 'endpoints[0]: scrapeTimeout "2s" greater than scrapeInterval "1s"'
    assert box.prometheus.rejections() == [Rejection("ServiceMonitor", "scraped", "slow", reason)]
    assert box.env_with(pulumi="oldest")["PROMETHEUS_URL"] == box.env["PROMETHEUS_URL"]


def test_the_shards_of_an_agent_divide_the_targets(box):
    spec = {"shards": 2, "serviceMonitorSelector": {}, "serviceDiscoveryRole": "EndpointSlice"}
    box.apply(
        [
            namespace("sharded"),
            workload("Deployment", "sharded", "web", replicas=20),
            service("sharded", "web"),
            monitor("sharded", "web", {}),
            item("monitoring.coreos.com/v1alpha1", "PrometheusAgent", "sharded", "agent", spec),
        ]
    )
    box.settle()
    with (
        box.prometheus_for("sharded", "agent", shard=0, agent=True) as first,
        box.prometheus_for("sharded", "agent", shard=1, agent=True) as second,
    ):
        shares = [[target["labels"]["pod"] for target in p.settle()] for p in (first, second)]
        assert [job["job_name"] for job in first.config()] == ["serviceMonitor/sharded/web/0"]
    names = [entry["metadata"]["name"] for entry in listed(box, "pods", "sharded")]
    assert sorted(shares[0] + shares[1]) == [name for name in names if name.startswith("web-")]
    assert all(shares)


def test_extra_jobs_run_unless_they_discover_elsewhere(box):
    box.apply(
        [
            namespace("extra"),
            item("monitoring.coreos.com/v1", "Prometheus", "extra", "p", {"probeSelector": {}}),
        ]
    )
    with box.prometheus_for("extra", "p") as prometheus:
        static = {"job_name": "plain", "static_configs": [{"targets": ["127.0.0.1:9"]}]}
        prometheus.set_extra_jobs([static])
        urls = [target["scrapeUrl"] for target in prometheus.wait_until(len)]
        assert urls == ["http://127.0.0.1:9/metrics"]

        asking = {"job_name": "asking", "consul_sd_configs": [{"server": "127.0.0.1:9"}]}
        prometheus.set_extra_jobs([asking])
        with pytest.raises(sandbox.SandboxError, match="job asking has consul_sd_configs"):
            prometheus.settle()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        pytest.param(("default", "nobody"), "there is no Prometheus default/nobody", id="object"),
        pytest.param(("monitoring", "sandbox", 1), "sandbox has no shard 1", id="shard"),
    ],
)
def test_prometheus_for_names_what_is_missing(box, arguments, message):
    with pytest.raises(sandbox.SandboxError, match=message), box.prometheus_for(*arguments):
        pass


def test_the_api_server_comes_back_with_its_data_and_controllers(box):
    box.apply([namespace("outage")])
    with box.api_server_stopped(), pytest.raises(sandbox.SandboxError, match="refused"):
        box.kubectl("get", "namespaces")
    box.apply([workload("Deployment", "outage", "web", replicas=1)])
    box.settle()
    assert pods_by_app(box, "outage") == {"web": [("node-a", "Running", True, "own")]}


def test_the_kubelets_watch_starts_though_the_last_write_was_to_another_kind(box):
    box.apply([namespace("watched"), pod("watched", "web")])
    box.settle()
    box.kubectl("create", "configmap", "later", "-n", "watched")
    with closing(box.api.watch("/api/v1/namespaces/watched/pods")) as events:
        first = next(events)
        box.kubectl("label", "pod", "web", "-n", "watched", "seen=yes")
        seen = [(e["type"], e["object"]["metadata"].get("labels")) for e in (first, next(events))]
    assert seen == [("ADDED", {"app": "web"}), ("MODIFIED", {"app": "web", "seen": "yes"})]


def command_line(script):
    command = [sys.executable, "-m", "sandbox", "--pulumi", "oldest", "--", "sh", "-c", script]
    return subprocess.Popen(command, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True)


def test_the_command_line_passes_on_output_and_exit_code():
    with command_line("kubectl get servicemonitors,services -o name; exit 7") as process:
        assert (process.stdout.read(), process.wait()) == ("service/kubernetes\n", 7)


def test_nothing_outlives_a_killed_command_line():
    script = "echo $KUBECONFIG $(kubectl config view -o jsonpath={..server}); exec sleep 600"
    with command_line(script) as process:
        kubeconfig, server = process.stdout.readline().split()
        os.kill(process.pid, signal.SIGKILL)
        # The pipe closes only when the command has gone too.
        assert process.stdout.read() == ""
    assert processes.eventually(lambda: not Path(kubeconfig).parent.exists())

    def is_refused():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(server.rpartition(":")[2]))) != 0

    assert processes.eventually(is_refused)


def test_a_command_that_ends_right_after_an_install_does_not_crash(tmp_path):
    # The crash is a race, which about three runs in eight lost.
    env = os.environ | {"SCRAPEPLAN_CACHE": str(tmp_path)}
    program = tmp_path / f"actionlint-{tools.ACTIONLINT}" / "programs" / "actionlint"
    for _ in range(6):
        command = [sys.executable, "-m", "sandbox", "--which", "actionlint"]
        ended = subprocess.run(command, env=env, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True)
        assert (ended.returncode, ended.stdout) == (0, f"{program}\n")
        shutil.rmtree(program.parent.parent)
