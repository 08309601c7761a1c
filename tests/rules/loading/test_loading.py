import re

import pytest

from scrapeplan.rules.loading import selection
from tests.builders import inventory, namespace, rows
from tests.rules import validity
from tests.rules.worlds import rule_object, rules, server, thanos_ruler

TEAM = {"matchLabels": {"team": "a"}}


def outcomes(*objects):
    (found,) = selection.predict(inventory(*objects)).outcomes.values()
    return found


@pytest.mark.parametrize("name", validity.VALID)
def test_a_valid_rule_is_loaded(name):
    (outcome,) = outcomes(server(), rule_object(*validity.VALID[name]))
    assert (outcome.status, outcome.rejection) == ("loaded", None)


@pytest.mark.parametrize("name", validity.INVALID)
def test_one_fault_costs_the_object(name):
    groups, reason = validity.INVALID[name]
    (outcome,) = outcomes(server(), rule_object(*groups))
    assert re.search(reason, outcome.rejection.reason)


@rows(
    "groups",
    no_mapping=["text"],
    rules_as_mapping=[{"name": "a", "rules": {"alert": "A"}}],
    rule_as_list=[{"name": "a", "rules": [["alert"]]}],
    labels_as_list=validity.alert(labels=["a"]),
    name_as_list=[{"name": ["a"]}],
)
def test_a_wrong_type_is_refused_and_stops_nothing(groups):
    assert outcomes(server(), rule_object(*groups))[0].rejection.by == "the API server"


@rows(
    "objects, expected",
    no_server=([], ["assumed"]),
    no_selector=([server(ruleSelector=None)], ["not-selected"]),
    other_labels=([server(ruleSelector=TEAM)], ["not-selected"]),
    own_namespace_only=([server(ruleNamespaceSelector=None)], ["not-selected"]),
    namespace_not_in_the_input=([server(ruleNamespaceSelector=TEAM)], ["assumed"]),
    namespace_without_the_label=(
        [server(ruleNamespaceSelector=TEAM), namespace()],
        ["not-selected"],
    ),
    no_replicas=([server(replicas=0)], ["stopped"]),
    thanos=([server(ruleSelector=None), thanos_ruler()], ["not-selected", "loaded"]),
    only_another_thanos=([thanos_ruler(ruleSelector=TEAM)], ["not-selected", "assumed"]),
)
def test_selection(objects, expected):
    assert [each.status for each in outcomes(*objects, rules("up == 0"))] == expected


@rows(
    "ruler, groups, expected",
    flag=(server(enableFeatures=["promql-experimental-functions"]), "experimental", "loaded"),
    other_flag=(server(enableFeatures=["promql-duration-expr"]), "experimental", "rejected"),
    unknown_syntax=(
        server(enableFeatures=["promql-duration-expr"]),
        "duration-expression",
        "loaded",
    ),
    old_prometheus=(server(version="v2.55.0"), "utf8-label", "rejected"),
    old_thanos=(thanos_ruler(version="v0.37.0"), "utf8-label", "rejected"),
    new_thanos=(thanos_ruler(version="v0.39.0"), "utf8-label", "loaded"),
)
def test_the_server_decides_what_is_valid(ruler, groups, expected):
    chosen = validity.VALID.get(groups) or validity.INVALID[groups][0]
    assert outcomes(ruler, rule_object(*chosen))[0].status == expected


def test_the_enforced_namespace_label_reaches_every_selector():
    objects = server(enforcedNamespaceLabel="namespace"), rules('a{namespace="x"} / b')
    (rule,) = selection.predict(inventory(*objects)).rules
    selectors = [str(each.selector) for each in rule.expression.uses]
    assert selectors == ['a{namespace="shop"}', 'b{namespace="shop"}']
