"""The named conformance cases, against a recording of the real operator and Prometheus."""

from functools import cache

import pytest

from scrapeplan.targets.engine import predict
from tests.conformance import comparison, named_cases, recording

VIEWS = comparison.VIEWS | {"only Endpoints": ("EndpointSlice",), "only slices": ("Endpoints",)}
# Endpoints hold neither terminating pods nor the conditions and zones that slices have.
BEYOND_ENDPOINTS = {"pod-states", "pod-states-published", "every-meta-label"}

recorded = cache(recording.load)


@cache
def replayed(view):
    prediction = predict(comparison.without(recorded()[0], *VIEWS[view]))
    return comparison.by_monitor(comparison.predicted(prediction.targets)), prediction


@pytest.mark.parametrize("case", named_cases.CASES)
def test_case(case):
    _, targets, rejected = recorded()
    monitor = named_cases.monitor_of(case)
    real = sorted(each for each in targets if each.monitor == monitor)

    assert bool(real) == (case in named_cases.WITH_TARGETS)
    assert any(name == monitor for _, name in rejected) == (case in named_cases.REJECTED)
    for view in VIEWS:
        if view != "only Endpoints" or case not in BEYOND_ENDPOINTS:
            assert replayed(view)[0][monitor] == real, view


def test_the_same_monitors_are_rejected():
    assert comparison.rejected(replayed("real endpoints")[1]) == recorded()[2]
