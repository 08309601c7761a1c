"""Hand-written monitors, from `import` to being given back, under the real Prometheus."""

import json
import re
import shutil
import threading
from contextlib import contextmanager

import pytest
import yaml

import sandbox
from scrapeplan.inventory import kinds
from scrapeplan.sources import manifests
from tests.builders import CORPUS, as_yaml, manifest, needs_corpus, probe, service_monitor
from tests.e2e.projects import Project
from tests.e2e.scenes import RBAC, binding
from tests.e2e.test_policies import PACK, policed  # noqa: F401

KINDS = "servicemonitors,podmonitors,probes,scrapeconfigs"
MANAGED = {"path": "monitors", "manage": True}
OWNER = "scrapeplan/owner"


@pytest.fixture(scope="module")
def box():
    with sandbox.start(prometheus=True) as started:
        yield started


def monitors(project):
    return project.live(kinds=KINDS, selector="")


def each_ones(project, *path):
    """A part of each monitor in the cluster."""
    found = monitors(project)
    for step in path:
        found = {name: (value or {}).get(step) for name, value in found.items()}
    return found


def succeeds(project, *arguments):
    run = project.scrapeplan(*arguments)
    assert run.code == 0, run.output
    return run.stdout


def git(project, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    run = project.run("git", *identity, *arguments)
    assert run.code == 0, run.output


def commit(project):
    git(project, "add", "--all")
    git(project, "commit", "--message", "Change")


@contextmanager
def edited(path):
    body = yaml.safe_load(path.read_text())
    yield body
    path.write_text(as_yaml(body))


def seen(active):
    return sorted((e["scrapePool"], e["scrapeUrl"], sorted(e["labels"].items())) for e in active)


def predicted(project, *flags):
    report = json.loads(succeeds(project, "targets", "-o", "json", *flags))
    return sorted((e["pool"], e["url"], sorted(e["labels"].items())) for e in report["targets"])


def becomes(box, expected):
    box.prometheus.wait_until(lambda active: seen(active) == expected)


def diff(project, *flags):
    report = json.loads(project.scrapeplan("diff", "-s", "dev", "-o", "json", *flags).stdout)
    pools = [sorted(e["pool"] for e in report["targets"][key]) for key in ("removed", "added")]
    return *pools, sorted(f"{e['action']} {e['object']['name']}" for e in report["objects"])


@contextmanager
def unchanging(box):
    """Fails if Prometheus's configuration or targets differ at any look during the block."""

    def look():
        return json.dumps([box.prometheus.config(), seen(box.prometheus.targets())], default=str)

    looks, done = {look()}, threading.Event()

    def watch():
        while not done.wait(0.3):
            looks.add(look())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
        box.prometheus.settle()
    finally:
        done.set()
        watcher.join()
    assert len(looks | {look()}) == 1


@needs_corpus
def test_kube_prometheus_is_imported_edited_repaired_and_given_back(box, tmp_path):
    theirs = manifests.read(str(CORPUS / "kube-prometheus"))
    box.apply(each.body for each in theirs.of_kind(*kinds.WORKLOADS, "Service", "ServiceAccount"))
    written = [each.body for each in theirs.of_kind(*kinds.MONITORS)]
    box.kubectl("apply", "-f", "-", stdin=as_yaml(*written))
    charts = service_monitor("chart", "monitoring", annotations={"meta.helm.sh/release-name": "a"})
    box.apply([charts])
    # A field of a manager that is not kubectl, which Pulumi's provider would never remove.
    grafana = ("-n", "monitoring", "servicemonitor/grafana")
    limits = '--patch={"spec": {"sampleLimit": 900, "labelLimit": 90}}'
    box.kubectl("patch", *grafana, "--type=merge", "--field-manager=script", limits)
    box.settle()
    project = Project(box, tmp_path, "monitoring")
    project.configure(sources=[{"cluster": True}, MANAGED | {"allowEmpty": True}], namespaces=None)
    folder = tmp_path / "monitors/monitoring"
    today = predicted(project, "--cluster")
    becomes(box, today)
    uids, specs = each_ones(project, "metadata", "uid"), each_ones(project, "spec")
    assert (len(written), len(today) > 8) == (13, True)

    with unchanging(box):
        said = succeeds(project, "import", "-s", "dev", "--yes")
        assert "passed over servicemonitor/monitoring/chart: Helm owns it" in said
        assert len(list(folder.iterdir())) == 13
        # A scheduled run, on a checkout that lacks the files.
        folder.rename(tmp_path / "unmerged")
        assert succeeds(project, "prune", "-s", "dev", "--yes") == ""
        assert predicted(project, "-s", "dev") == predicted(project, "--cluster") == today
        (tmp_path / "unmerged").rename(folder)
        project.create()
        steps = json.loads(succeeds(project, "preview", "-s", "dev", "-o", "json"))["objects"]
        assert [(each["action"], each["role"]) for each in steps] == [("update", "managed")] * 13
        project.up()
    owners = dict.fromkeys(uids, "in-monitoring.dev") | {"ServiceMonitor chart": None}
    assert each_ones(project, "metadata", "labels", OWNER) == owners
    assert (each_ones(project, "metadata", "uid"), each_ones(project, "spec")) == (uids, specs)
    assert diff(project, "--cluster") == ([], [], [])
    git(project, "init", "--initial-branch", "main")
    commit(project)

    # A pull request adds a label, drops two fields and an endpoint, and deletes a file.
    with edited(folder / "servicemonitor-grafana.yaml") as body:
        body["spec"]["endpoints"][0]["relabelings"] = [{"targetLabel": "team", "replacement": "a"}]
        del body["spec"]["sampleLimit"], body["metadata"]["labels"]["app.kubernetes.io/version"]
    with edited(folder / "servicemonitor-kube-state-metrics.yaml") as body:
        del body["spec"]["endpoints"][1]
    (folder / "servicemonitor-blackbox-exporter.yaml").unlink()
    lost = [
        f"serviceMonitor/monitoring/{e}" for e in ("blackbox-exporter/0", "kube-state-metrics/1")
    ]
    objects = ["delete blackbox-exporter", "update grafana", "update kube-state-metrics"]
    assert diff(project, "--base", "main") == diff(project, "--cluster") == (lost, [], objects)
    merged = predicted(project, "-s", "dev")
    assert project.up().changes == [e.replace(" ", " ServiceMonitor ") for e in objects]
    becomes(box, merged)
    live = monitors(project)["ServiceMonitor grafana"]
    assert live["spec"].keys() == {"endpoints", "labelLimit", "selector"}
    assert "app.kubernetes.io/version" not in live["metadata"]["labels"]
    commit(project)

    # By hand, one monitor is broken and gains a field, and another gains a label.
    uids, specs = each_ones(project, "metadata", "uid"), each_ones(project, "spec")
    broken = '--patch={"spec": {"endpoints": [{"port": "gone"}], "targetLimit": 1}}'
    box.kubectl("patch", *grafana, "--type=merge", broken)
    box.kubectl("label", "-n", "monitoring", "servicemonitor/coredns", "by=hand")
    drifted = predicted(project, "--cluster")
    becomes(box, drifted)
    back, objects = ["serviceMonitor/monitoring/grafana/0"], ["update coredns", "update grafana"]
    assert (len(merged) - len(drifted), diff(project, "--cluster")) == (1, ([], back, objects))
    assert predicted(project, "-s", "dev") == merged
    project.up()
    becomes(box, merged)
    assert each_ones(project, "spec") == specs
    assert not any(each_ones(project, "metadata", "labels", "by").values())
    assert project.up().changes == []

    # The source and its folder go, and then the whole stack.
    project.configure(sources=[{"cluster": True}], namespaces=None)
    shutil.rmtree(tmp_path / "monitors")
    assert diff(project, "--base", "main")[:2] == ([], [])
    assert succeeds(project, "prune", "-s", "dev", "--yes") == ""
    project.up()
    assert project.pulumi("destroy", "--yes", "--skip-preview").code == 0
    assert {*each_ones(project, "metadata", "labels", OWNER).values()} == {"unclaimed", None}
    assert (each_ones(project, "metadata", "uid"), each_ones(project, "spec")) == (uids, specs)
    assert seen(box.prometheus.targets()) == merged


def test_every_kind_with_namesakes_an_older_role_and_a_credential(box, ns, project, policed):  # noqa: F811
    def monitor(version, kind, **spec):
        return manifest(f"monitoring.coreos.com/{version}", kind, "web", ns, spec=spec)

    static = [{"targets": ["db:9187"], "labels": {"__metrics_path__": "/a"}}]
    files = [
        monitor("v1", "PodMonitor", selector={}, podMetricsEndpoints=[{"port": "metrics"}]),
        monitor(
            "v1alpha1",
            "ScrapeConfig",
            staticConfigs=static,
            params={"token": ["hunter2"]},
            scrapeInterval="1s",
        ),
        probe(
            "web", ns, staticConfig={"static": ["a"], "relabelingConfigs": [{"targetLabel": "a"}]}
        ),
        *(service_monitor(name, ns) for name in ("imported", "labelled", "theirs")),
    ]
    project.write(*files, manifest("v1", "Secret", "web", ns, stringData={"a": "hunter2"}))
    project.configure(sources=[{"path": "sources", "manage": True}])
    git(project, "init")
    commit(project)
    before = [
        service_monitor("imported", ns, {"take": "me"}, sampleLimit=5),
        service_monitor("labelled", ns, {OWNER: "unclaimed"}, sampleLimit=5),
        service_monitor("theirs", ns, sampleLimit=5),
        files[1] | {"metadata": files[1]["metadata"] | {"labels": {OWNER: "unclaimed"}}},
    ]
    box.kubectl("apply", "-f", "-", stdin=as_yaml(*before))
    assert project.scrapeplan("import", "-s", "dev", "-l", "a b").code == 2
    assert "labelled" in succeeds(project, "import", "-s", "dev", "-l", "take in (me)", "--yes")

    def rule(groups, resources, *verbs):
        return {"apiGroups": groups, "resources": resources, "verbs": verbs}

    but_probes = ["podmonitors", "scrapeconfigs", "servicemonitors"]
    rules = [rule(["*"], ["*"], "get", "list", "watch"), rule(["*"], but_probes, "*")]
    box.apply([manifest(f"{RBAC}/v1", "ClusterRole", ns, None, rules=rules)])
    box.apply([binding(ns, ns, role=ns)])
    said = project.up(env={"KUBECONFIG": str(box.kubeconfig_for(ns))}).said
    for part in ("may not create probes", "managed/unlabelled", "managed/field-stays"):
        assert part in said
    limits = {"imported": None, "labelled": 5, "theirs": 5}
    expected = {"PodMonitor web": None, "ScrapeConfig web": None}
    expected |= {f"ServiceMonitor {name}": limit for name, limit in limits.items()}
    assert each_ones(project, "spec", "sampleLimit") == expected

    packed = policed.up(*PACK)
    assert packed.changes == ["create Probe web", "update ServiceMonitor labelled"]
    judged = [each["policyEvent"] for each in packed.events if "policyEvent" in each]
    about_the_secret = [e["message"] for e in judged if "ScrapeConfig" in e["resourceUrn"]]
    assert "the interval 1s is below the minimum" in "".join(about_the_secret)
    live = monitors(project)
    for each in (files[0], files[1], files[4]):
        assert live[f"{each['kind']} {each['metadata']['name']}"]["spec"] == each["spec"]
    assert "scrapeplan/owner" not in live["ServiceMonitor theirs"]["metadata"].get("labels", {})
    assert box.kubectl("get", "secrets", "-n", ns, "-o", "name") == ""

    # Pulumi treats some keys that start with `__` as its own.
    static[0]["labels"]["__metrics_path__"] = "/b"
    project.write(*files)
    assert project.up().changes == ["update ScrapeConfig web"]
    assert monitors(project)["ScrapeConfig web"]["spec"] == files[1]["spec"]
    assert "hunter2" not in project.pulumi("stack", "export").stdout
    assert diff(project, "--cluster")[2] == []

    # A watcher's targeted run deletes one, repairs another, and then has nothing to do.
    project.write(*files[1:])
    box.kubectl("label", "-n", ns, "probe/web", "by=hand")
    commit(project)
    own = {"XDG_STATE_HOME": str(project.folder / ".git/own")}
    first, second = (project.scrapeplan("watch", "-s", "dev", "--once", env=own) for _ in "12")
    written = [re.findall(r"(?:created|updated|deleted) \S+", e.output) for e in (first, second)]
    assert written == [[f"updated probe/{ns}/web", f"deleted podmonitor/{ns}/web"], []], (
        first.output
    )
