import pytest

from scrapeplan.errors import InputError
from scrapeplan.targets.engine import predict
from tests.builders import (
    deployment,
    ingress,
    inventory,
    manifest,
    namespace,
    needs_corpus,
    probe,
    prometheus,
    rows,
    service,
    service_monitor,
)
from tests.mutations import bases, edits, recording
from tests.targets.running import cluster, endpoints_of, pod_of

APP = (deployment(), service(), service_monitor())
ELSEWHERE = deployment("db", namespace="data")


def whole(prediction):
    """All that a prediction says, with the made-up addresses and where its objects are."""
    pools = [pool for each in prediction.outcomes for pool in each.pools]
    return (
        prediction.outcomes,
        [each.whole for each in prediction.targets],
        [each.resource.locate() for pool in pools for each in pool.sources if each.resource],
    )


def is_reused(before, after):
    earlier = predict(before)
    later = predict(after, earlier=earlier)
    assert whole(later) == whole(predict(after))
    return any(a.job is b.job for a in earlier.targets for b in later.targets)


@rows(
    ("after", "expected"),
    nothing_changes=([*APP, prometheus()], True),
    another_namespace_gains_a_workload=([ELSEWHERE, *APP, prometheus()], True),
    the_server_is_renamed=([*APP, prometheus("other")], True),
    its_own_namespace_gains_a_workload=([*APP, deployment("db"), prometheus()], False),
    its_service_goes=([deployment(), service_monitor(), prometheus()], False),
    its_namespace_is_written=([*APP, namespace(), prometheus()], False),
    a_custom_resource_comes=([*APP, manifest("a.example/v1", "Db", "db"), prometheus()], False),
    a_node_comes=([*APP, manifest("v1", "Node", "a", None), prometheus()], False),
    the_server_scrapes_more_often=([*APP, prometheus(scrapeInterval="15s")], False),
    the_server_gets_no_configuration=([*APP, prometheus(scrapeInterval="")], False),
)
def test_an_earlier_prediction_changes_no_result(after, expected):
    assert is_reused(inventory(*APP, prometheus()), inventory(*after)) == expected


def test_a_monitor_of_every_namespace_is_run_again():
    same = (deployment(), service(), service_monitor(namespaceSelector={"any": True}))
    assert not is_reused(inventory(*same), inventory(*same, ELSEWHERE))


def test_a_probe_is_run_again_when_its_ingress_is_defined_twice():
    same = (ingress("web", "a.example"), probe(ingress={"selector": {}}))
    assert is_reused(inventory(*same), inventory(*same))
    assert not is_reused(inventory(*same), inventory(ingress("web", "b.example"), *same))


def test_endpoints_that_point_at_another_namespace_follow_its_pods():
    def world(**status):
        pod = pod_of(deployment(), **status)
        endpoints = endpoints_of("web", pod)
        pod["metadata"]["namespace"] = "data"
        endpoints["subsets"][0]["addresses"][0]["targetRef"]["namespace"] = "data"
        return cluster(pod, endpoints, service(selector=None), service_monitor())

    assert not is_reused(world(), world(phase="Failed"))


@pytest.mark.parametrize(
    "base", [bases.SHOP, pytest.param(bases.KUBE_PROMETHEUS, marks=needs_corpus)]
)
def test_recorded_edits_are_predicted_alike_with_an_earlier_prediction(base):
    before = bases.inputs(base, bases.objects(base)).sources
    earlier = predict(before)
    for edit in [each.edit for each in recording.load() if each.edit.base == base][:40]:
        try:
            after = bases.inputs(base, edits.applied(edit)).sources
        except InputError:
            continue
        assert whole(predict(after, earlier=earlier)) == whole(predict(after)), str(edit)


@rows(
    ("spec", "distinct"),
    alike=({}, 1),
    another_account=({"serviceAccountName": "other"}, 1),
    another_interval=({"scrapeInterval": "15s"}, 2),
    another_label=({"enforcedNamespaceLabel": "tenant"}, 2),
    shards_by_zone=({"shardingStrategy": {"mode": "Topology"}}, 2),
)
def test_each_of_two_servers_gets_what_it_would_get_alone(spec, distinct):
    servers = prometheus("a"), prometheus("b", **spec)
    both = predict(inventory(*APP, *servers))
    alone = [outcome for each in servers for outcome in predict(inventory(*APP, each)).outcomes]
    assert (list(both.outcomes), len(both.distinct)) == (alone, distinct)
