"""Public projects' manifests, deployed to a real API server and reconciled from it."""

import json

import sandbox
from scrapeplan.inventory import kinds
from scrapeplan.sources import manifests
from tests.builders import CORPUS, CORPUS_PROJECTS, manifest, monitor_spec, needs_corpus
from tests.e2e.projects import Project

# Monitors asked for by each project's own annotations, counted in its files.
ANNOTATED = {
    "argo-cd": 1,
    "emojivoto": 0,
    "flux": 4,
    "ingress-nginx": 0,
    "istio": 3,
    "kube-prometheus": 0,
    "kubernetes-examples": 1,
    "sdcore": 13,
    "sock-shop": 12,
}


def load(box, name):
    """Projects share the cluster, so each gets namespaces of its own."""
    read = manifests.read(str(CORPUS / name), "main")
    bodies = [each.body for each in read.of_kind(*kinds.WORKLOADS, "Service")]
    for body in bodies:
        body["metadata"]["namespace"] = f"{name}-{body['metadata']['namespace']}"
        for port in body["spec"].get("ports", ()):
            port.pop("nodePort", None)
    namespaces = sorted({body["metadata"]["namespace"] for body in bodies})
    box.apply([*(manifest("v1", "Namespace", each, None) for each in namespaces), *bodies])
    return namespaces


def everything(box, namespaces, kinds):
    items = json.loads(box.kubectl("get", kinds, "-A", "-o", "json"))["items"]
    return [each for each in items if each["metadata"]["namespace"] in namespaces]


def pods_by_subject(box, namespaces):
    """Follows owner references, so it does not depend on the selectors under test."""
    objects = everything(box, namespaces, "pods,replicasets")
    owner = {each["metadata"]["uid"]: each["metadata"]["ownerReferences"][0] for each in objects}
    result = {}
    for pod in (each["metadata"] for each in objects if each["kind"] == "Pod"):
        top = owner.get(owner[pod["uid"]]["uid"], owner[pod["uid"]])
        subject = (pod["namespace"], f"{top['kind'].lower()}/{top['name']}")
        result.setdefault(subject, set()).add(pod["name"])
    return result


def pods_behind_our_services(box, namespaces):
    endpoints = {
        (each["metadata"]["namespace"], each["metadata"]["name"]): {
            address["targetRef"]["name"]
            for subset in each.get("subsets", ())
            for address in subset["addresses"]
        }
        for each in everything(box, namespaces, "endpoints")
        if "scrapeplan/owner" in each["metadata"].get("labels", ())
    }
    return {
        (meta["namespace"], meta["annotations"]["scrapeplan/subject"]): endpoints[
            meta["namespace"], meta["name"]
        ]
        for meta in (each["metadata"] for each in everything(box, namespaces, "services"))
        if (meta["namespace"], meta["name"]) in endpoints
    }


def others(box, namespaces):
    found = everything(box, namespaces, "services,deployments,statefulsets,daemonsets,jobs")
    return {
        (each["kind"], each["metadata"]["namespace"], each["metadata"]["name"]): (
            each["spec"],
            [each["metadata"].get(key) for key in ("uid", "labels", "annotations")],
        )
        for each in found
    }


@needs_corpus
def test_public_projects(tmp_path):
    """One stack has them all. A failure names a namespace, which starts with its project's name."""
    with sandbox.start() as box:
        homes = {name: load(box, name) for name in CORPUS_PROJECTS}
        namespaces = [each for own in homes.values() for each in own]
        box.settle()
        before = others(box, namespaces)
        project = Project(box, tmp_path, "corpus")
        project.env = box.env | {"PULUMI_SKIP_CHECKPOINTS": "true"}
        project.configure(namespaces=namespaces, sources=[{"cluster": True}], attach="label")
        project.up()
        made = [e["metadata"]["namespace"] for e in everything(box, namespaces, "servicemonitors")]
        assert {name: sum(map(made.count, own)) for name, own in homes.items()} == ANNOTATED

        # Some projects have no annotations, so a spec now asks for every workload as well.
        sources = [{"cluster": True}, {"path": "sources"}]
        project.configure(namespaces=namespaces, sources=sources, attach="label")
        project.write(*(monitor_spec("all", e, workloads=[{"selector": {}}]) for e in namespaces))
        project.up()
        box.settle()

        pods, behind = pods_by_subject(box, namespaces), pods_behind_our_services(box, namespaces)
        assert behind.keys() == pods.keys()
        assert [subject for subject in pods if not pods[subject] <= behind[subject]] == []
        assert project.up().changes == []

        assert project.pulumi("destroy", "--yes", "--skip-preview").code == 0
        assert others(box, namespaces) == before
        assert everything(box, namespaces, "servicemonitors,podmonitors") == []
