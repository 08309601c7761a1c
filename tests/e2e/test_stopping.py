"""Every reason for which `pulumi up` stops before it registers a resource.

Each test starts from a stack that has monitors, since a run that went on would delete them.
"""

import json
import re

import pytest

import sandbox
from tests.builders import deployment, manifest, monitor_spec, prometheus, rows, service
from tests.e2e.projects import Project

ASKS = {"scrapeplan/endpoints": "[{port: 9102}]"}
WEB = "web-metrics-752b78"


@pytest.fixture(scope="module")
def deployed(box, tmp_path_factory):
    box.kubectl("create", "namespace", "stopping")
    project = Project(box, tmp_path_factory.mktemp("stopping"), "stopping")
    project.write(deployment("web", ASKS, namespace="stopping"))
    project.up()
    return project


@rows(
    ("settings", "files", "expected"),
    missing_folder=({"sources": [{"path": "gone"}]}, {}, "gone: cannot be read"),
    empty_source=({}, {"app.yaml": "# nothing\n"}, "sources: holds no Kubernetes object"),
    partly_read_source=({}, {"cut.yaml": 'kind: "Deploym'}, "sources/cut.yaml:1: not valid YAML"),
    empty_cluster_source=(
        {"sources": [{"cluster": True}]},
        {},
        "no workload or Service in stopping",
    ),
    broken_spec=(
        {},
        {"spec.yaml": monitor_spec(endpoints=[{"port": 1, "intervall": "5s"}])},
        'sources/spec.yaml:9: spec.endpoints[0].intervall: unknown field. Did you mean "interval"?',
    ),
    broken_stack_file=(
        {"namespace": ["x"]},
        {},
        'stacks/Pulumi.dev.yaml:2: scrapeplan:namespace: unknown field. Did you mean "namespaces"?',
    ),
    another_cluster=({"clusterUid": "not-this-one"}, {}, "pinned to the cluster not-this-one, but"),
)
def test_bad_input_stops_the_run(deployed, settings, files, expected):
    versions = deployed.versions()
    for file in (deployed.folder / "sources").iterdir():
        file.unlink()
    deployed.write(deployment("other", namespace="stopping"))
    deployed.configure(**settings)
    for file, content in files.items():
        deployed.write(content, file=file)

    # Not even this flag may turn a stopped program into an empty one.
    assert expected in deployed.stopped("--continue-on-error")
    assert deployed.versions() == versions != {}


def test_settings_from_outside_the_stack_file_stop_the_run(deployed):
    deployed.configure("other", namespaces=["elsewhere"])
    deployed.configure()
    said = deployed.stopped("--config-file", "stacks/Pulumi.other.yaml")
    assert "Pulumi's configuration differs from stacks/Pulumi.dev.yaml" in said


def test_allow_empty_lets_an_empty_source_delete(ns, project):
    project.write(deployment("web", ASKS, namespace=ns))
    project.up()
    project.write()
    project.configure(sources=[{"path": "sources", "allowEmpty": True}])
    project.up()
    assert project.live() == {}


def test_an_object_with_no_owner_holds_one_subject_until_it_is_handed_over(box, ns, project):
    box.apply([service(WEB, namespace=ns, clusterIP="None")])
    before = project.live(selector="")
    project.write(*(deployment(name, ASKS, namespace=ns) for name in ("web", "old")))

    run = project.up()

    assert run.changes == [
        f"create {kind} old-metrics-24a4f3" for kind in ("Service", "ServiceMonitor")
    ]
    assert project.live(selector="!scrapeplan/owner") == before
    box.kubectl(*re.search("kubectl (label .*=unclaimed)", run.said)[1].split())
    project.up()
    assert project.uids()[f"Service {WEB}"] == before[f"Service {WEB}"]["metadata"]["uid"]


def test_the_guard_stops_mass_deletion_until_that_exact_set_is_accepted(box, ns, project):
    def apps(count):
        return [deployment(f"app{i}", ASKS if i < count else None, namespace=ns) for i in range(8)]

    project.write(*apps(8))
    project.up()
    versions = project.versions()
    project.write(*apps(2))
    said = project.stopped()
    assert "this run would lose 6 of 8 monitors" in said
    accept = next(line.split() for line in said.splitlines() if "pulumi config set" in line)
    assert project.pulumi(*accept[1:]).code == 0

    project.write(*apps(1))
    assert "this run would lose 7 of 8 monitors" in project.stopped()
    # Leaving a namespace deletes its monitors just the same.
    stack_file = project.folder / "stacks/Pulumi.dev.yaml"
    accepted = stack_file.read_text()
    project.configure(namespaces=["elsewhere"])
    assert "this run would lose 8 of 8 monitors" in project.stopped()
    assert project.versions() == versions

    stack_file.write_text(accepted)
    project.write(*apps(2))
    project.up()
    assert len(project.live()) == 4


def test_monitors_get_the_labels_that_prometheus_selects_and_may_not_be_hidden(box, ns, project):
    selector = {"matchLabels": {"release": "kps"}}
    box.apply(
        [
            prometheus(
                namespace=ns,
                serviceMonitorSelector=selector,
                serviceMonitorNamespaceSelector=None,
                podMonitorSelector=None,
            )
        ]
    )
    project.write(*(deployment(f"app{i}", ASKS, namespace=ns) for i in range(6)))
    try:
        project.up()
        assert len(project.live(kinds="servicemonitors", selector="release=kps")) == 6
        project.configure(monitorLabels={"release": "typo"})
        assert f"(hidden from prometheus/{ns}/main)" in project.stopped()
    finally:
        box.kubectl("delete", "-n", ns, "prometheus", "main")


def test_kinds_that_feed_the_plan_must_be_readable_and_no_secret_is_read_or_kept(box, ns, project):
    def grant(*resources):
        rbac = "rbac.authorization.k8s.io"
        everything = {"apiGroups": ["*"], "resources": list(resources), "verbs": ["*"]}
        role = {"apiGroup": rbac, "kind": "Role", "name": "ci"}
        user = {"apiGroup": rbac, "kind": "User", "name": ns}
        box.apply(
            [
                manifest(f"{rbac}/v1", "Role", "ci", ns, rules=[everything]),
                manifest(f"{rbac}/v1", "RoleBinding", "ci", ns, roleRef=role, subjects=[user]),
            ]
        )

    ours = ("namespaces", "services", "endpoints", "events", "servicemonitors", "podmonitors")
    restricted = {"KUBECONFIG": str(box.kubeconfig_for(ns))}
    secret = manifest("v1", "Secret", "token", ns, stringData={"token": "hunter2"})
    endpoints = [{"port": 9102, "bearerTokenSecret": {"name": "token", "key": "token"}}]
    project.write(
        deployment("web", {"scrapeplan/endpoints": json.dumps(endpoints)}, namespace=ns), secret
    )
    grant(*ours)
    project.configure(monitorLabels={})

    run = project.up(env=restricted)

    assert run.changes == [f"create Service {WEB}", f"create ServiceMonitor {WEB}"]
    state = project.pulumi("stack", "export", "--show-secrets").stdout
    assert WEB in state
    assert "hunter2" not in state + run.output
    assert restricted["KUBECONFIG"] not in state
    project.configure(monitorLabels={}, sources=[{"cluster": True}])
    assert 'cannot list resource "cronjobs"' in project.stopped(env=restricted)


def test_a_cluster_that_is_down_or_another_or_lacks_the_crd_stops_the_run(box, tmp_path):
    with sandbox.start(crds="schemaless") as own:
        project = Project(own, tmp_path, "default")
        project.write(deployment("web", ASKS, namespace="default"))
        project.up()
        uids = project.uids()

        with own.api_server_stopped():
            # Pulumi's refresh would fail first, and hide what the program does.
            assert "Cannot reach the cluster at" in project.stopped("--refresh=false")
            project.stopped()
        assert project.up().changes == []

        # All sandboxes have one UID, so the pin is changed along with the cluster.
        project.configure(clusterUid="its-own")
        assert "is pinned to" in project.stopped(env={"KUBECONFIG": str(box.kubeconfig)})
        project.configure()
        # The refresh found nothing there, and emptied the state.
        assert project.up().changes == [f"create Service {WEB}", f"create ServiceMonitor {WEB}"]
        assert project.uids() == uids

        own.kubectl("delete", "crd", "servicemonitors.monitoring.coreos.com")
        assert "has no ServiceMonitor CRD" in project.stopped()
        assert list(project.live(kinds="services")) == [f"Service {WEB}"]
