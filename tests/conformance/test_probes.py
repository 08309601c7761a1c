"""Probes of both sorts, under a plain server and under one that shards and relabels."""

from tests.conformance import comparison, objects, observing
from tests.probes import ELSEWHERE, INGRESSES, INSTANCES, NS, OF_INGRESSES, PROBES, TARGETS


def test_no_mismatch(shared_box):
    selecting = {
        "probeSelector": {},
        "probeNamespaceSelector": {"matchLabels": {objects.SUITE: NS}},
    }
    rules = [objects.rule("replace", "instance", targetLabel="site")]
    strict = {
        "shards": 2,
        "enforcedNamespaceLabel": "tenant",
        "scrapeClasses": [{"name": "usual", "default": True, "relabelings": rules}],
    }
    servers = [
        objects.server("probes-plain", NS, NS, **selecting),
        objects.server("probes-strict", NS, NS, **selecting, **strict),
    ]
    namespaces = [objects.suite_namespace(each, NS) for each in (NS, ELSEWHERE)]
    manifests = [*namespaces, *PROBES.values(), *OF_INGRESSES.values(), *INGRESSES, *servers]

    observation = observing.observe(shared_box, manifests)

    comparison.assert_conforms(observation, "real endpoints")
    assert {each.monitor for each in observation.targets} == {
        f"{NS}/{name}" for name, targets in (TARGETS | INSTANCES).items() if targets
    }
