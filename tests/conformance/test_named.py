"""The named cases, and plain jobs that show every label of each discovery role."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic.alias_generators import to_snake

from scrapeplan.targets.engine import predict
from scrapeplan.targets.kubernetes.cluster import ClusterView
from scrapeplan.targets.prometheus import pools
from scrapeplan.targets.prometheus.jobs import Job, KubernetesDiscovery
from scrapeplan.targets.prometheus.relabel import RelabelRule
from tests import builders, scrapers
from tests.conformance import comparison, named_cases, objects, observing
from tests.conformance.named_world import AWAY, FOR, HOME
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
    job = Job(role, (discovery,), (RelabelRule("labelmap", regex=f"{META}(.+)"),), "30m", "10s")

    pool = pools.run(job, server, server, ClusterView(inventory))

    real = sorted(each for each in with_plain_jobs.targets if each.pool == role)
    comparison.assert_same(comparison.predicted(pool.targets), real)
    assert len(real) > 10


NAMED = {"allowNamespaces": [HOME, AWAY]}
# The `prometheusCR` of each. The jobs of the first are also run, in a real Prometheus.
ALLOCATORS = {
    "everything": {
        **NAMED,
        **{f"{kind}Selector": {} for kind in ("podMonitor", "scrapeConfig", "serviceMonitor")},
        "scrapeInterval": "30m",
        "scrapeClasses": [
            {"name": "usual", "default": True, "relabelings": [named_cases.put("class", "usual")]}
        ],
    },
    "no-service-monitor-selector": NAMED | {"podMonitorSelector": {}},
    "by-label": NAMED | {"serviceMonitorSelector": {"matchLabels": {FOR: "several"}}},
    "no-namespace-selector": {"serviceMonitorSelector": {"matchLabels": {FOR: "several"}}},
    "by-namespace-label": {
        "serviceMonitorSelector": {},
        "serviceMonitorNamespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": AWAY}},
    },
    "denied-namespace": {
        "serviceMonitorSelector": {"matchLabels": {FOR: "several"}},
        "denyNamespaces": [HOME],
    },
    "no-files": NAMED | {"serviceMonitorSelector": {}, "denyFSAccessThroughSMs": True},
}


@pytest.fixture(scope="module")
def allocated(shared_box, with_plain_jobs):
    """The jobs of each real allocator, and the cluster while a Prometheus runs the first one's."""

    def jobs(written):
        # As the OpenTelemetry operator's `ConfigMap` writes the allocator's file.
        names = {"denyFSAccessThroughSMs": "deny_fs_access_through_sms"}
        return shared_box.allocator_jobs({names.get(k, to_snake(k)): v for k, v in written.items()})

    with ThreadPoolExecutor(len(ALLOCATORS)) as pool:
        found = dict(zip(ALLOCATORS, pool.map(jobs, ALLOCATORS.values()), strict=True))
    runner = objects.server("everything", HOME, "none")
    secrets = [each for each in named_cases.manifests() if each["kind"] in ("ConfigMap", "Secret")]
    return found, observing.observe(shared_box, [runner, *secrets], [*found["everything"].values()])


def under_allocator(name, observation):
    live = observation.inventory
    collector = builders.inventory(scrapers.collector(name, **ALLOCATORS[name]))
    return predict(
        live.changed(remove=[e.ref for e in live.of_kind("Prometheus")]).overlay(collector)
    )


@pytest.mark.parametrize("name", ALLOCATORS)
def test_a_real_allocator_has_the_predicted_jobs(allocated, name):
    jobs, observation = allocated
    outcomes = under_allocator(name, observation).outcomes

    ours = [p.job.name for e in outcomes if e.server.ref.name == name for p in e.pools]
    assert sorted(ours) == sorted(jobs[name])


def test_the_jobs_of_a_real_allocator_give_the_predicted_targets(allocated):
    jobs, observation = allocated
    targets = under_allocator("everything", observation).targets

    ours = comparison.predicted(each for each in targets if each.server.name == "everything")
    comparison.assert_same(ours, observation.targets)
    print(f"\nallocator: {len(jobs['everything'])} jobs, {len(ours)} targets")
    assert len(ours) > 100
