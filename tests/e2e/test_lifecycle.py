"""An intent's life on a real API server: created, changed, moved, repaired and removed."""

import json

import pytest
import yaml

from tests.builders import (
    deployment,
    manifest,
    monitor_spec,
    pod_template,
    service,
    service_monitor,
)

WEB = "web-metrics-752b78"
DB = "db-metrics-9f4db7"


def annotated(ns, endpoints, name="web", **fields):
    return deployment(name, {"scrapeplan/endpoints": endpoints}, namespace=ns, **fields)


def both(operation, name=WEB):
    return [f"{operation} Service {name}", f"{operation} ServiceMonitor {name}"]


@pytest.mark.parametrize("cli", ["current", "oldest"])
def test_an_intent_is_created_updated_in_place_moved_and_removed(box, ns, project, cli):
    project.env = box.env_with(pulumi=cli)
    project.configure(sources=[{"cluster": True}, {"path": "sources", "allowEmpty": True}])
    box.apply([annotated(ns, "[{port: 9102}]")])
    assert project.up().changes == both("create")
    uids = project.uids()

    box.apply([annotated(ns, "[{port: 9200, interval: 15s}]")])
    assert project.up().changes == both("update")
    assert project.uids() == uids
    assert project.live()[f"Service {WEB}"]["spec"]["ports"] == [
        {"name": "metrics9200", "port": 9200, "protocol": "TCP", "targetPort": 9200}
    ]
    versions = project.versions()

    box.apply([deployment(namespace=ns)])
    project.write(monitor_spec(namespace=ns, endpoints=[{"port": 9200, "interval": "15s"}]))
    assert project.up().changes == []
    assert project.versions() == versions

    project.write()
    assert project.up().changes == both("delete")
    assert project.live() == {}


def test_hand_edits_are_repaired_once(box, ns, project):
    """Pulumi's refresh sees the first two. The others add fields that it does not look at."""
    edits = {
        "deleted": ("servicemonitor", None),
        "changed": ("servicemonitor", ("replace", "/spec/endpoints/0/port", "other")),
        "endpoint": ("servicemonitor", ("add", "/spec/endpoints/0/path", "/other")),
        "limit": ("servicemonitor", ("add", "/spec/sampleLimit", 1)),
        "selector": ("service", ("add", "/spec/selector/extra", "x")),
    }
    project.write(*(annotated(ns, "[{port: 9102}]", name) for name in edits))
    project.up()
    before = project.live()
    names = {key.split()[1].split("-")[0]: key.split()[1] for key in before}
    for subject, (kind, edit) in edits.items():
        if edit:
            patch = json.dumps([dict(zip(("op", "path", "value"), edit, strict=True))])
            box.kubectl("patch", "-n", ns, kind, names[subject], "--type=json", "-p", patch)
        else:
            box.kubectl("delete", "-n", ns, kind, names[subject])

    project.up()

    after = project.live()
    assert {k: v["spec"] for k, v in after.items()} == {k: v["spec"] for k, v in before.items()}
    assert project.up().changes == []


def test_label_patches_come_and_go_and_wait_for_no_pod(box, ns, project):
    """One Service, wanted by its own annotation and by a hand-written monitor."""
    unready = deployment("db", {"sandbox.scrapeplan/state": "unready"}, namespace=ns)
    asks = {"scrapeplan/endpoints": "[{port: 9187}]"}
    link = {"field.cattle.io/serviceIDs": '["db"]'}
    selector = {"matchLabels": {"cattle.io/metrics": "abc"}}
    handmade = service_monitor("hand", ns, annotations=link, selector=selector)
    box.apply([unready, service("db", namespace=ns), annotated(ns, "[{port: 9102}]", replicas=0)])
    box.settle()

    def db():
        metadata = project.live(kinds="services", selector="app=db")["Service db"]["metadata"]
        return metadata["labels"], sorted(metadata.get("annotations", ()))

    project.configure(attach="label")
    project.write(service("db", asks, namespace=ns), handmade, annotated(ns, "[{port: 9102}]"))
    # The provider would wait ten minutes for the unready pod, which is the run's whole time-out.
    created = [*both("create"), f"create ServiceMonitor {DB}", "create ServicePatch db"]
    assert project.up().changes == sorted(created)
    assert db()[0] == {"app": "db", "cattle.io/metrics": "abc", "scrapeplan/monitor": DB}
    assert project.up().changes == []

    project.write(service("db", namespace=ns), handmade)
    removed = [*both("delete"), f"delete ServiceMonitor {DB}", "update ServicePatch db"]
    assert project.up().changes == sorted(removed)
    assert db()[0] == {"app": "db", "cattle.io/metrics": "abc"}

    project.write(service("db", namespace=ns))
    assert project.up().changes == ["delete ServicePatch db"]
    assert db() == ({"app": "db"}, [])


def test_a_patched_service_may_vanish(box, ns, project):
    asking = service("db", {"scrapeplan/endpoints": "[{port: 9187}]"}, namespace=ns)
    box.apply([asking])
    project.configure(attach="label")
    project.write(asking)
    project.up()
    box.kubectl("delete", "-n", ns, "service", "db")

    run = project.up()

    assert "is not in the cluster yet, so its label is deferred" in run.said
    assert list(project.live(selector="")) == [f"ServiceMonitor {DB}"]


def test_every_workload_kind_and_endpoint_field_is_accepted_and_stable(box, ns, project):
    secret = {"name": "credentials", "key": "token"}
    endpoints = [
        {
            "port": 9102,
            "scheme": "HTTPS",
            "params": {"module": ["y"], "n": 1},
            "interval": "1m",
            "scrapeTimeout": "5s",
            "honorLabels": False,
            "tlsConfig": {"ca": {"secret": secret}, "serverName": "web", "minVersion": "tls12"},
            "authorization": {"credentials": secret},
            "relabelings": [{"sourceLabels": ["pod"], "targetLabel": "x", "replacement": ""}],
            "metricRelabelings": [{"action": "LabelDrop", "regex": "id"}],
        }
    ]

    def template(name, labelled=True, **spec):
        labels = {"app": name} if labelled else {}
        pod = pod_template(labels, {"scrapeplan/endpoints": json.dumps(endpoints)})
        return pod | {"spec": pod["spec"] | spec}

    def app(kind, selector=None, **spec):
        name = kind.lower()
        selector = selector or {"matchLabels": {"app": name}}
        spec = {"selector": selector, "template": template(name)} | spec
        return manifest("apps/v1", kind, name, ns, spec=spec)

    def cron(name, labelled):
        job = {"spec": {"template": template(name, labelled, restartPolicy="Never")}}
        return manifest(
            "batch/v1", "CronJob", name, ns, spec={"schedule": "@yearly", "jobTemplate": job}
        )

    either = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["replicaset", "b"]}]}
    pod = template("pod")
    box.apply(
        [
            app("Deployment"),
            app("StatefulSet"),
            app("DaemonSet"),
            app("ReplicaSet", either),
            manifest("v1", "ReplicationController", "rc", ns, spec={"template": template("rc")}),
            manifest(
                "batch/v1",
                "Job",
                "job",
                ns,
                spec={"template": template("job", restartPolicy="Never")},
            ),
            cron("labelled", True),
            cron("unlabelled", False),
            manifest("v1", "Pod", "9.pod", ns, **pod["metadata"], spec=pod["spec"]),
        ]
    )
    box.settle()
    project.configure(sources=[{"cluster": True}])

    project.up()

    subjects = {
        each["metadata"]["annotations"]["scrapeplan/subject"]: each["kind"]
        for each in project.live(kinds="servicemonitors,podmonitors").values()
    }
    assert subjects == {
        "cronjob/labelled": "ServiceMonitor",
        "cronjob/unlabelled": "PodMonitor",
        "daemonset/daemonset": "ServiceMonitor",
        "deployment/deployment": "ServiceMonitor",
        "job/job": "ServiceMonitor",
        "pod/9.pod": "ServiceMonitor",
        "replicaset/replicaset": "PodMonitor",
        "replicationcontroller/rc": "ServiceMonitor",
        "statefulset/statefulset": "ServiceMonitor",
    }
    assert project.up().changes == []
    rendered = project.scrapeplan("render", "-s", "dev").stdout
    for each in yaml.safe_load_all(rendered):
        live = project.live()[f"{each['kind']} {each['metadata']['name']}"]
        assert each["spec"].items() <= live["spec"].items()
    box.kubectl("apply", "--dry-run=server", "-f", "-", stdin=rendered)
