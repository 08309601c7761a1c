"""Probes in the prediction and in `diff`. The conformance suite runs the same cases."""

import pytest

from scrapeplan.targets.engine import predict
from tests.builders import inventory, probe, rows
from tests.features.diff.comparing import compare
from tests.probes import PROBES, TARGETS


@pytest.mark.parametrize("name", PROBES)
def test_the_targets_of_a_probe(name):
    (outcome,) = predict(inventory(PROBES[name])).outcomes
    found = [(each.url, each.labels) for each in outcome.targets]
    assert (None if outcome.rejection else found) == TARGETS[name]


def sites(*hosts, **spec):
    return [probe(spec=spec, staticConfig={"static": list(hosts)})]


@rows(
    "after, expected",
    reordered=(sites("b", "a"), []),
    removed=(sites("a"), [("lost", "b")]),
    replaced=(sites("a", "c"), [("lost", "b"), ("gained", "c")]),
    other_prober=(sites("a", "b", prober={"url": "new:1"}), [("changed", "a"), ("changed", "b")]),
    rejected=(sites("a", "b", prober={"url": "http://new"}), [("lost", "a"), ("lost", "b")]),
)
def test_each_host_is_a_target_of_its_own(after, expected):
    impacts = compare(sites("a", "b"), after).impacts
    found = [(each.effect, each.target.probed) for impact in impacts for each in impact.changes]
    assert sorted(found, key=lambda each: each[1]) == expected
