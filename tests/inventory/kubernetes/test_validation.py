from scrapeplan.inventory.resources import dotted
from tests.builders import inventory, rows, service
from tests.inventory.kubernetes.refusals import CASES


@rows("body, field", **CASES)
def test_the_field_that_is_refused(body, field):
    assert [dotted(each.path) for each in inventory(body).refusals] == [field] * bool(field)


@rows("value", flux="${CLUSTER}", kustomize="$(VERSION)", template="{{ version }}")
def test_a_placeholder_is_filled_in_later(value):
    assert inventory(service(labels={"a": value})).refusals == ()


def test_a_later_definition_replaces_a_refused_one():
    bad, good = service(labels={"a": 1}), service()
    assert inventory(bad, good).refusals == inventory(bad).overlay(inventory(good)).refusals == ()
