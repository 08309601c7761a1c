"""Custom workloads and policies on the real API server. No controller of theirs runs."""

import json
import re
import threading

import pytest

from scrapeplan.settings import Settings
from scrapeplan.sources import live_inputs, reading
from tests.builders import deployment, manifest, service
from tests.checks.scrape.test_cilium import NAMESPACE, calico, cilium, ports
from tests.custom_workloads import ASK, TYPES, custom, pod, referring, revision
from tests.e2e.scenes import RBAC, binding

POLICIES = (
    ("cilium.io/v2", "CiliumNetworkPolicy", "ciliumnetworkpolicies"),
    (
        "cilium.io/v2",
        "CiliumClusterwideNetworkPolicy",
        "ciliumclusterwidenetworkpolicies",
        "Cluster",
    ),
    ("crd.projectcalico.org/v1", "NetworkPolicy", "networkpolicies"),
)


def definition(version, kind, plural, scope="Namespaced"):
    group, _, name = version.partition("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": name, "served": True, "storage": True, "schema": schema}],
    }
    kind = "CustomResourceDefinition"
    return manifest("apiextensions.k8s.io/v1", kind, f"{plural}.{group}", None, spec=spec)


@pytest.fixture(scope="module")
def crds(box):
    definitions = [definition(*each) for each in (*TYPES.values(), *POLICIES)]
    box.apply(definitions)
    yield
    box.kubectl("delete", "crd", "--wait=false", *(e["metadata"]["name"] for e in definitions))


def create(box, body):
    return json.loads(box.kubectl("create", "-f", "-", "-o", "json", stdin=json.dumps(body)))


def without_the_right(box, ns):
    """The environment of a user who may do anything but read these kinds."""
    groups = ["", "apps", "batch", "discovery.k8s.io", "monitoring.coreos.com"]
    groups.append("networking.k8s.io")
    rules = [{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]
    role = manifest(f"{RBAC}/v1", "ClusterRole", ns, None, rules=rules)
    box.apply([role, binding(ns, ns, role=ns)])
    return {"KUBECONFIG": str(box.kubeconfig_for(ns))}


def test_the_right_to_read_them_and_their_manifests_change_no_object(box, crds, project, ns):
    workloads = [custom(each, each.replace("_", "-"), ASK, namespace=ns) for each in TYPES]
    template = deployment("app", ASK, namespace=ns, replicas=0)
    manifests = [*workloads, template, referring("app", "app", namespace=ns)]
    box.apply([template, service("rollout", ASK, namespace=ns)])
    for each in (*workloads, manifests[-1]):
        owner = create(box, each)
        if "kruise" in each["apiVersion"]:
            create(box, {key: value for key, value in pod(owner).items() if key != "status"})
        else:
            create(box, revision(owner, of=template if each is manifests[-1] else None))
    # Nothing checks this one, and it must stop no run.
    create(box, custom("rollout", "malformed", namespace=ns, replicas="many"))
    box.settle()
    project.configure(sources=[{"cluster": True}], attach="label")
    limited = without_the_right(box, ns)

    def targets(env=None):
        run = project.scrapeplan("targets", "-s", "dev", "--cluster", "-o", "json", env=env)
        assert run.code == 0, run.output
        found = json.loads(run.stdout)["targets"]
        return sorted((e["object"]["kind"], e["object"]["name"], e["url"]) for e in found)

    # Without the right, they are known by their ReplicaSets and pods alone.
    project.up(env=limited)
    versions, running = project.versions(), targets(limited)
    assert [(kind, name) for kind, name, url in running if url] == [
        ("CloneSet", "clone-set"),
        ("DaemonSet", "daemon-set"),
        ("DeploymentConfig", "deployment-config"),
        ("Rollout", "app"),
        ("Rollout", "rollout"),
        ("Rollout", "rollout"),
        ("StatefulSet", "stateful-set"),
    ]
    assert (targets(), project.wanted()) == (running, project.actual())

    project.write(*manifests, service("rollout", ASK, namespace=ns))
    project.configure(attach="label")
    assert project.up().changes == []
    assert (project.versions(), targets(), targets(limited)) == (versions, running, running)

    # Only the wider role sees an annotation on a Rollout itself, and the other deletes nothing.
    own = custom("rollout", "own", namespace=ns)
    own["metadata"]["annotations"] = ASK
    create(box, revision(create(box, own)))
    project.configure(sources=[{"cluster": True}], attach="label")
    assert len(project.up().changes) == 2
    assert project.up(env=limited).changes == []


def test_a_watch_follows_a_set_of_openkruise(box, crds, ns, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(box.kubeconfig))
    source = {"cluster": True, "allowEmpty": True}
    settings = Settings.model_validate({"sources": [source], "namespaces": [ns]})
    feed = live_inputs.Feed(reading.ReadOptions(settings), print)
    counts = (len(each.sources.of_kind("StatefulSet", namespace=ns)) for each in feed)
    deadline = threading.Timer(60, feed.close)
    deadline.start()
    try:
        assert next(counts) == 0
        create(box, custom("stateful_set", namespace=ns))
        assert 1 in counts
        box.kubectl("delete", "statefulsets.apps.kruise.io", "web", "-n", ns)
        assert 0 in counts
    finally:
        deadline.cancel()
        feed.close()


def test_policies_are_read_from_the_cluster(box, crds, project, ns):
    project.write(deployment("web", ASK, namespace=ns))
    limited = without_the_right(box, ns)

    def blocked(env=None):
        run = project.scrapeplan("check", "-s", "dev", "--cluster", "-o", "json", env=env)
        report = json.loads(run.stdout)
        is_blocked = "scrape/network-policy" in [each["check"] for each in report["findings"]]
        is_named = re.search("tiger|cilium.io", str(report["notChecked"]))
        return "not checked" if is_named else is_blocked

    create(box, cilium(ns, None, on={NAMESPACE: ns}, ingress=[{}]))
    assert (blocked(), blocked(limited)) == (True, "not checked")
    create(box, cilium(namespace=ns, ingress=[ports("9102")]))
    assert blocked() is False
    create(box, calico(namespace=ns, version=POLICIES[2][0]))
    assert blocked() == "not checked"
