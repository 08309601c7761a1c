"""Seeded edits to workloads, specs and our own objects. After each `up`, the cluster is right."""

import json
import random

from tests.builders import deployment, monitor_spec, service

NAMES = [f"app{i}" for i in range(8)]
BATCHES, EDITS = 8, 25
HAND_EDITS = [
    ("servicemonitor", "/spec/endpoints/0/interval", "77s"),
    ("servicemonitor", "/spec/sampleLimit", 7),
    ("servicemonitor", "/spec/selector/matchLabels", {"by": "hand"}),
    ("service", "/spec/selector", {"by": "hand"}),
    ("service", "/spec/publishNotReadyAddresses", False),
]


def request(chance, on_service=False):
    port = chance.choice([9102, 9103, "metrics"])
    endpoint = {"port": port} | chance.choice([{}, {"interval": "15s"}, {"path": "/m"}])
    rancher = {"field.cattle.io/workloadMetrics": '[{"port": 9104}]'}
    return chance.choice(
        [
            None,
            {"scrapeplan/endpoints": json.dumps([endpoint])},
            {"scrapeplan/endpoints": "[broken"},
            {"prometheus.io/scrape": "true"},
            None if on_service else rancher,
        ]
    )


def theirs(project):
    found = project.live(kinds="services,deployments", selector="!scrapeplan/owner")
    return {k: (v["spec"], v["metadata"]["uid"], marks(v["metadata"])) for k, v in found.items()}


def marks(metadata):
    """Labels and annotations, but for the revision that Kubernetes counts when it gets to it."""
    annotations = metadata.get("annotations", {}) | {"deployment.kubernetes.io/revision": None}
    return metadata.get("labels"), annotations


def edit(chance, project, specs):
    box, ns, name = project.box, project.ns, chance.choice(NAMES)
    match chance.choice(["workload"] * 3 + ["service", "spec", "gone", "edited", "deleted"]):
        case "workload":
            box.apply([deployment(name, request(chance), namespace=ns, replicas=0)])
        case "service":
            box.apply([service(name, request(chance, on_service=True), namespace=ns)])
        case "spec":
            if specs.pop(name, None) is None:
                specs[name] = monitor_spec(name, ns, endpoints=[{"port": chance.choice([1, 2])}])
        case "gone":
            kind = chance.choice(["deployment", "service"])
            box.kubectl("delete", "-n", ns, kind, name, "--ignore-not-found", "--wait=false")
        case action:
            kind, path, value = chance.choice(HAND_EDITS)
            if ours := sorted(project.live(kinds=kind)):
                target = ("-n", ns, kind, chance.choice(ours).split()[1])
                patch = json.dumps([{"op": "add", "path": path, "value": value}])
                how = ("delete",) if action == "deleted" else ("patch", "--type=json", "-p", patch)
                box.kubectl(*how, *target)


def test_the_cluster_equals_render_after_each_batch(project):
    chance, specs, seen = random.Random(1), {}, set()
    sources = [{"cluster": True}, {"path": "sources", "allowEmpty": True}]
    project.configure(sources=sources, deletionGuard={"maxPercent": 100})
    for _ in range(BATCHES):
        for _ in range(EDITS):
            edit(chance, project, specs)
        project.write(*specs.values())
        before = theirs(project)

        seen |= {change.split()[0] for change in project.up().changes}

        assert project.actual() == project.wanted()
        assert theirs(project) == before
    assert project.up().changes == []
    assert seen == {"create", "update", "delete"}
