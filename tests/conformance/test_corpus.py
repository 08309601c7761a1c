"""Public manifests, with their own monitors and with those that we generate for them."""

import copy

import pytest

from scrapeplan.inventory import kinds
from scrapeplan.sources import manifests as reader
from scrapeplan.targets.engine import predict
from tests import builders
from tests.conformance import comparison, objects, observing, rendering

pytestmark = builders.needs_corpus

# Two projects put a Grafana and a node exporter into one namespace.
MOVED = {("sock-shop", "monitoring"): "sock-shop-monitoring"}


def project(name):
    inventory = reader.read(str(builders.CORPUS / name), default_namespace=f"corpus-{name}")
    for each in inventory.of_kind(*kinds.WORKLOADS, *kinds.MONITORS, "Service"):
        body = copy.deepcopy(each.body)
        body["metadata"]["namespace"] = MOVED.get((name, each.ref.namespace), each.ref.namespace)
        for port in body["spec"].get("ports", ()):
            port.pop("nodePort", None)  # Projects clash over these too.
        yield body


@pytest.fixture(scope="module")
def manifests():
    theirs = [body for name in builders.CORPUS_PROJECTS for body in project(name)]
    names = sorted({body["metadata"]["namespace"] for body in theirs})
    namespaces = [objects.suite_namespace(name, "corpus") for name in names]
    servers = objects.server_for_each_role(names[0], "corpus")
    return [*namespaces, *theirs, *rendering.rendered(theirs), *servers]


@pytest.fixture(scope="module")
def observation(shared_box, manifests):
    return observing.observe(shared_box, manifests)


@pytest.mark.parametrize("view", comparison.VIEWS)
def test_no_mismatch(observation, view):
    comparison.assert_conforms(observation, view)


def test_manifests_alone_give_the_same_targets(observation, manifests):
    comparison.assert_stand_ins_conform(observation, builders.inventory(*manifests))


def test_most_monitors_have_targets_and_some_have_none(observation, manifests):
    monitors = sum(each["kind"] in kinds.MONITORS for each in manifests)
    with_targets, rejected = comparison.report("corpus", observation, monitors)

    assert monitors / 2 < with_targets < monitors - 5
    assert rejected == 0


def test_each_monitor_of_ours_scrapes_each_pod_once(observation):
    ours = predict(observation.inventory, only=lambda each: "scrapeplan/owner" in each.labels)
    scraped = [
        (pool.job.name, [each.pod for each in pool.targets], [pod.ref for pod in pool.pods])
        for outcome in ours.outcomes
        for pool in outcome.pools
    ]

    assert len(scraped) > 20
    assert [row for row in scraped if not row[1] or sorted(row[1]) != row[2]] == []
