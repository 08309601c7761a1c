"""The named cases, and plain jobs that show every label of each discovery role."""

import pytest

from scrapeplan.targets.kubernetes.cluster import Cluster
from scrapeplan.targets.prometheus import pools
from scrapeplan.targets.prometheus.jobs import Job, KubernetesDiscovery
from scrapeplan.targets.prometheus.relabel import Rule
from tests.conformance import comparison, named_cases, observing
from tests.conformance.named_world import HOME
from tests.conformance.objects import META

ROLES = ("endpoints", "endpointslice", "pod", "service")
FIRST_SERVER = "named-endpoints"


def plain_job(role):
    scope = {"role": role, "namespaces": {"names": [HOME]}}
    scope |= {} if role == "service" else {"attach_metadata": {"node": True}}
    copy_all = {"action": "labelmap", "regex": f"{META}(.+)"}
    return {"job_name": role, "kubernetes_sd_configs": [scope], "relabel_configs": [copy_all]}


@pytest.fixture(scope="module")
def with_plain_jobs(shared_box):
    return observing.observe(shared_box, named_cases.manifests(), [*map(plain_job, ROLES)])


@pytest.fixture(scope="module")
def observation(with_plain_jobs):
    targets = [each for each in with_plain_jobs.targets if each.pool not in ROLES]
    return with_plain_jobs._replace(targets=targets)


@pytest.mark.parametrize("view", comparison.VIEWS)
def test_no_mismatch(observation, view):
    comparison.assert_conforms(observation, view)


def test_each_case_meets_the_fate_that_it_is_written_for(observation):
    comparison.report("named", observation, len(named_cases.CASES))
    with_targets = {each.monitor for each in observation.targets}
    rejected = {monitor for _, monitor in observation.rejected}

    assert with_targets == set(map(named_cases.monitor_of, named_cases.WITH_TARGETS))
    assert rejected == set(map(named_cases.monitor_of, named_cases.REJECTED))


@pytest.mark.parametrize("role", ROLES)
def test_a_plain_job_gets_every_meta_label(with_plain_jobs, role):
    inventory = with_plain_jobs.inventory
    server = next(s.ref for s in inventory.of_kind("Prometheus") if s.ref.name == FIRST_SERVER)
    discovery = KubernetesDiscovery(role, (HOME,), attach_node=True)
    job = Job(role, (discovery,), (Rule("labelmap", regex=f"{META}(.+)"),), "30m", "10s")

    pool = pools.run(job, server, server, Cluster(inventory))

    real = sorted(each for each in with_plain_jobs.targets if each.pool == role)
    comparison.assert_same(comparison.predicted(pool.targets), real)
    assert len(real) > 10
