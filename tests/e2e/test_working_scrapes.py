"""No `up` takes a working scrape away: not for another monitor, a file or a new ReplicaSet.

Each layout has one stack with a workload for each case, so that the cases share their runs.
"""

import json
import re

import pytest

import sandbox
from sandbox.pods.states import ANNOTATION as POD_STATE
from scrapeplan.inventory.resources import Ref
from scrapeplan.plan import names
from tests.builders import deployment, manifest, monitor_spec, prometheus
from tests.custom_workloads import TYPES, revision, rollout
from tests.e2e.test_custom_workloads import create, definition

TEAMS = {"release": "teams"}
OWN_METRICS = [{"action": "keep", "sourceLabels": ["__name__"], "regex": "theirs_.*"}]
# How another monitor differs from the generated one, by the workload that both scrape.
OTHER_ENDPOINTS = {
    "dropping": {"metricRelabelings": OWN_METRICS},
    "elsewhere": {},
    "job": {"relabelings": [{"targetLabel": "job", "replacement": "theirs"}]},
    "params": {"params": {"collect[]": ["cpu"]}},
    "secret": {"authorization": {"credentials": {"name": "missing", "key": "token"}}},
    "same": {},
}


@pytest.fixture(scope="module")
def box():
    with sandbox.start(prometheus=True) as started:
        not_teams = {"key": "release", "operator": "NotIn", "values": ["teams"]}
        patch = json.dumps({"spec": {"podMonitorSelector": {"matchExpressions": [not_teams]}}})
        started.kubectl("patch", "-n=monitoring", "prometheus/sandbox", "--type=merge", "-p", patch)
        teams = prometheus(
            "teams", podMonitorSelector={"matchLabels": TEAMS}, serviceMonitorSelector=None
        )
        started.apply([definition(*TYPES["rollout"]), teams])
        yield started


def app(name, ns, port=9102, state="ready", **fields):
    annotations = {"scrapeplan/endpoints": f"[{{port: {port}}}]", POD_STATE: state}
    return deployment(name, annotations, {"metrics": port}, ns, **fields)


def by_spec(ns, port, state="ready"):
    workload = deployment("by-spec", {POD_STATE: state}, {"metrics": port}, ns)
    return workload, monitor_spec("by-spec", ns, endpoints=[{"port": port}])


def other_monitor(name, ns, endpoint):
    """A PodMonitor that gives the generated monitor's labels, unless `endpoint` changes them."""
    service = names.object_name(Ref("Deployment", ns, name))
    labels = {"job": name, "service": service, "endpoint": "metrics9102"}
    rules = [{"targetLabel": label, "replacement": value} for label, value in labels.items()]
    endpoint = endpoint | {
        "port": "metrics",
        "relabelings": rules + endpoint.get("relabelings", []),
    }
    spec = {"selector": {"matchLabels": {"app": name}}, "podMetricsEndpoints": [endpoint]}
    labels = TEAMS if name == "elsewhere" else None
    return manifest("monitoring.coreos.com/v1", "PodMonitor", name, ns, labels, spec=spec)


def scrapes(box, ns, kind="serviceMonitor"):
    """The real Prometheus's targets of one kind of monitor, as labels by `job:port`."""
    found = [
        (
            f"{target['labels']['job']}:{target['labels']['instance'].rpartition(':')[2]}",
            target["labels"],
        )
        for target in box.prometheus.targets()
        if target["scrapePool"].startswith(f"{kind}/{ns}/")
    ]
    assert len(dict(found)) == len(found), found
    return dict(found)


def warned(run, check):
    """The workloads on which a run has printed this check."""
    lines = (line for line in run.said.splitlines() if f"[{check}]" in line)
    return {re.search(r"deployment/[^/]+/([\w-]+)", line)[1] for line in lines}


@pytest.mark.parametrize("layout", ["per-subject", "shared"])
def test_every_scrape_that_works_goes_on(box, ns, project, layout):
    labelled = rollout("rollout", namespace=ns)
    labelled["metadata"]["labels"] = {"tier": "front"}
    selecting = monitor_spec(
        "front", ns, workloads=[{"selector": {"matchLabels": {"tier": "front"}}}]
    )
    labelled = create(box, labelled)
    old_workload, old_spec = by_spec(ns, 9102)
    box.apply([app(name, ns) for name in (*OTHER_ENDPOINTS, "port", "all-labels", "late")])
    box.apply([app("one-label", ns, labels={"app": "one-label", "track": "old"}), old_workload])
    box.apply([other_monitor("late", ns, OTHER_ENDPOINTS["dropping"])])
    project.configure(sources=[{"cluster": True}, {"path": "sources"}], layout=layout)
    project.write(selecting, old_spec)
    box.settle()
    project.up()
    create(box, revision(labelled))
    box.settle()
    box.prometheus.settle()
    before = scrapes(box, ns)
    jobs = [*OTHER_ENDPOINTS, "port", "all-labels", "late", "one-label", "by-spec", "rollout"]
    assert sorted(before) == sorted(f"{job}:9102" for job in jobs)

    # Other monitors appear in the cluster, and the files run ahead of it.
    box.apply(other_monitor(name, ns, endpoint) for name, endpoint in OTHER_ENDPOINTS.items())
    stuck_workload, new_spec = by_spec(ns, 9103, "unready")
    stuck = [app("port", ns, 9103, "unready"), stuck_workload]
    relabelled = [
        app("one-label", ns, labels={"app": "one-label", "track": "new"}),
        app("all-labels", ns, labels={"name": "all-labels"}),
    ]
    project.write(selecting, new_spec, *stuck, *relabelled)
    run = project.up()
    assert warned(run, "intent/not-covered") == {*OTHER_ENDPOINTS, "late"} - {"same"}
    assert warned(run, "plan/not-in-cluster") == {"port", "by-spec", "one-label", "all-labels"}
    box.prometheus.settle()
    handed_over = before.pop("same:9102")
    assert scrapes(box, ns) == before
    theirs = scrapes(box, ns, "podMonitor")
    assert (theirs["same:9102"], theirs.keys() & {"secret:9102", "elsewhere:9102"}) == (
        handed_over,
        set(),
    )

    # The rollouts get stuck. Both generations are scraped, with no further write.
    box.apply(stuck)
    new_pods = {"port:9103", "by-spec:9103"}
    box.prometheus.wait_until(lambda _: scrapes(box, ns).keys() >= new_pods)
    project.write(selecting, new_spec, *relabelled)
    assert project.up().changes == []
    during = scrapes(box, ns)
    assert {key: during[key] for key in during.keys() - new_pods} == before
