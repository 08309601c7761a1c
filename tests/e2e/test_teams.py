"""Two teams share a stack whose source is the cluster. Neither can stop or break the other."""

import json
import os
import random
import re

import pytest

import sandbox
from benchmarks import watchers
from scrapeplan.inventory.resources import Ref
from scrapeplan.plan import names
from tests.builders import deployment, manifest, namespace, pod_template, service, service_monitor
from tests.e2e.projects import Project
from tests.e2e.scenes import asking

PROMETHEUS_IO = {"prometheus.io/scrape": "true", "prometheus.io/port": "9102"}
APPS = [f"app{i}" for i in range(8)]
EDITS, EDITS_PER_RUN = 50, 5


def apps(ns, count, annotations):
    return [deployment(name, annotations, namespace=ns, replicas=0) for name in APPS[:count]]


def job(name, ns):
    template = pod_template({"app": name}, asking())
    template["spec"]["restartPolicy"] = "Never"
    return manifest("batch/v1", "Job", name, ns, spec={"suspend": True, "template": template})


def monitored(project, ns):
    monitors = project.live(ns, kinds="servicemonitors")
    return sorted(key.split()[1].partition("-metrics-")[0] for key in monitors)


@pytest.mark.parametrize("writer", ["up", "watch"])
def test_one_teams_deletions_stop_nobody(box, ns, project, writer):
    other, jobs = f"{ns}-other", [f"job{i}" for i in range(6)]
    settings = {"sources": [{"cluster": True}], "namespaces": [ns, other]}
    project.configure(**settings)
    watchers.commit(project.folder)
    project.create()

    def reconcile():
        if writer == "up":
            return project.up().said
        env = {"XDG_STATE_HOME": str(project.folder / ".git/own")}
        run = project.scrapeplan("watch", "-s", "dev", "--once", env=env)
        assert run.code == 0, run.output
        return run.output

    box.apply([namespace(other), *apps(other, 2, asking()), *apps(ns, 8, asking())])
    box.apply(job(name, ns) for name in jobs)
    reconcile()
    assert monitored(project, ns) == APPS + jobs

    # The Jobs are cleaned up, and all the team's requests go. The other team swaps a request.
    box.kubectl("delete", "job", "-n", ns, "--all")
    box.apply([*apps(ns, 8, None), *apps(other, 3, asking())[1:], *apps(other, 1, None)])
    said = reconcile()
    assert (monitored(project, ns), monitored(project, other)) == (APPS, ["app1", "app2"])
    assert "this namespace would lose 8 of the stack's 10 monitors" in said

    project.configure(**settings, deletionGuard={"accept": re.search(r"lose-8-\w+", said)[0]})
    reconcile()
    assert monitored(project, ns) == []

    if writer == "up":
        # The digest is still in the stack file, and the same monitors are lost again.
        box.apply(apps(ns, 8, asking()))
        reconcile()
        box.apply(apps(ns, 8, None))
        assert ("[plan/guarded]" in reconcile(), monitored(project, ns)) == (True, APPS)


def test_a_finalizer_on_a_monitor_stalls_no_run(box, ns, project):
    project.configure(sources=[{"cluster": True}], namespaces=[ns])
    project.create()
    box.apply(apps(ns, 1, asking()))
    project.up()
    monitor = box.kubectl("get", "servicemonitors", "-n", ns, "-o", "name").strip()

    def set_finalizers(*finalizers):
        patch = json.dumps({"metadata": {"finalizers": finalizers}})
        box.kubectl("patch", monitor, "-n", ns, "--type", "merge", "-p", patch)

    set_finalizers("example.com/keep")
    box.apply(apps(ns, 1, None))
    assert "would wait for the finalizer example.com/keep" in project.up().said
    assert monitored(project, ns) == ["app0"]
    set_finalizers()
    project.up()
    assert monitored(project, ns) == []


class BusyTeam:
    """Makes random edits, good and bad, to the objects of its own namespace."""

    def __init__(self, project, ns, neighbour, seed):
        self.project, self.box, self.ns, self.neighbour = project, project.box, ns, neighbour
        self.chance = random.Random(seed)

    def edit(self):
        """Makes one edit, and returns what it was."""
        edits = [
            *[self.annotate_workload] * 4,
            *[self.annotate_service, self.write_monitor] * 2,
            self.annotate_all,
            self.delete_own,
            self.take_generated_name,
            self.copy_generated_monitor,
            self.tamper_with_generated,
        ]
        edit, name = self.chance.choice(edits), self.chance.choice(APPS)
        return edit.__name__, name, edit(name)

    def request(self):
        relabeling = self.chance.choice(
            [
                {"action": "keepequal", "sourceLabels": ["a"], "targetLabel": "b", "regex": "(.*)"},
                {"targetLabel": "namespace", "replacement": self.neighbour},
                {"action": "hashmod", "targetLabel": "shard"},
                {"action": "drop", "regex": "("},
                {"targetLabel": "team", "replacement": "busy"},
            ]
        )
        fields = self.chance.choice(
            [
                {},
                {"port": "no-such-port"},
                {"interval": "5s", "scrapeTimeout": "1m"},
                {"bearerTokenFile": "/no/such/file"},
                {"bearerTokenSecret": {"name": "missing", "key": "token"}},
                *[{"relabelings": [relabeling]}, {"metricRelabelings": [relabeling]}] * 2,
            ]
        )
        native = {"scrapeplan/endpoints": json.dumps([{"port": 9102} | fields])}
        broken = {"scrapeplan/endpoints": "[broken"}
        return self.chance.choice([None, PROMETHEUS_IO, broken, *[native] * 4])

    def workload(self, name, annotations, port=9102):
        replicas = int(name in APPS[:2])
        return deployment(name, annotations, {"metrics": port}, self.ns, replicas=replicas)

    def annotate_workload(self, name):
        request = self.request()
        self.box.apply([self.workload(name, request, self.chance.choice([9102, 9102, 9103]))])
        return request

    def annotate_all(self, _):
        request = self.chance.choice([None, asking()])
        self.box.apply(self.workload(name, request) for name in APPS)
        return request

    def annotate_service(self, name):
        request = self.request()
        self.box.apply([service(name, request, namespace=self.ns)])
        return request

    def write_monitor(self, name):
        """Some select the neighbour's Services too, and keep only this team's metrics."""
        own_metrics = {"action": "keep", "sourceLabels": ["__name__"], "regex": "busy_.*"}
        secret = {"name": "missing", "key": "token"}
        fields = self.chance.choice(
            [{}, {"metricRelabelings": [own_metrics]}, {"bearerTokenSecret": secret}]
        )
        spec = {
            "endpoints": [{"port": "metrics"} | fields],
            "selector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]},
            "namespaceSelector": {"any": self.chance.random() < 0.7},
        }
        self.box.apply([service_monitor(name, self.ns, **spec)])
        return spec

    def delete_own(self, name):
        kind = self.chance.choice(["deployment", "service", "servicemonitor"])
        self.kubectl("delete", kind, name, "--ignore-not-found")
        return kind

    def take_generated_name(self, name):
        generated = names.object_name(Ref("Deployment", self.ns, name))
        self.kubectl("delete", "service", generated, "--ignore-not-found")
        self.box.apply([service(generated, namespace=self.ns)])

    def copy_generated_monitor(self, name):
        if monitor := self.generated("servicemonitors"):
            marks = {field: monitor["metadata"].get(field) for field in ("labels", "annotations")}
            self.box.apply([service_monitor(f"copy-{name}", self.ns, **marks, **monitor["spec"])])

    def tamper_with_generated(self, _):
        command = self.chance.choice(
            [
                ["delete"],
                ["label", "scrapeplan/owner-"],
                ["label", "--overwrite", "scrapeplan/owner=busy"],
                ["annotate", "scrapeplan/subject-"],
                ["annotate", "--overwrite", "scrapeplan/subject=deployment/other"],
            ]
        )
        if body := self.generated("services,servicemonitors"):
            self.kubectl(command[0], body["kind"], body["metadata"]["name"], *command[1:])
            return command, body["kind"], body["metadata"]["name"]
        return None

    def generated(self, kinds):
        live = self.project.live(self.ns, kinds)
        return live[self.chance.choice(sorted(live))] if live else None

    def kubectl(self, *args):
        self.box.kubectl(*args, "-n", self.ns)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "1"))))
def test_fifty_edits_of_one_team_never_change_the_others_targets(tmp_path, seed):
    with sandbox.start(prometheus=True) as box:
        project = Project(box, tmp_path, "steady")
        project.configure(sources=[{"cluster": True}], namespaces=["busy", "steady"])
        busy = BusyTeam(project, "busy", "steady", seed)
        box.apply(
            [
                namespace("busy"),
                namespace("steady"),
                *(busy.workload(name, asking()) for name in APPS),
                deployment("web", PROMETHEUS_IO, namespace="steady"),
                service("web", namespace="steady"),
                deployment("db", namespace="steady"),
                service("db", asking("metrics"), namespace="steady"),
            ]
        )
        box.settle()
        project.up()

        def steady_targets(targets):
            """The team's own targets, and any that a generated monitor files under its name."""
            return sorted(
                (target["scrapePool"], target["scrapeUrl"], sorted(target["labels"].items()))
                for target in targets
                if re.search("/steady/|-metrics-", target["scrapePool"])
                if "steady" in (target["scrapePool"].split("/")[1], target["labels"]["namespace"])
            )

        targets = steady_targets(
            box.prometheus.wait_until(lambda now: len(steady_targets(now)) == 2)
        )
        versions, edits = project.versions(), []
        while len(edits) < EDITS:
            edits += (busy.edit() for _ in range(EDITS_PER_RUN))
            run = project.try_up()
            assert (run.code, project.versions()) == (0, versions), (edits, run.said)
            # This also raises if Prometheus has refused to load the operator's configuration.
            assert steady_targets(box.prometheus.settle()) == targets, edits
