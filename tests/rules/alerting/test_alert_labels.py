"""The labels of an alert. `tests/e2e/test_paging.py` holds the same table against Prometheus."""

import pytest

from scrapeplan.rules.alerting.alert_labels import ResultFinder
from scrapeplan.rules.alerting.delivery import Alerting
from scrapeplan.rules.evaluation import Evaluation
from scrapeplan.targets.engine import predict
from tests.builders import inventory, rows
from tests.rules.alerting.worlds import LABELS, WORLD, alert, labelled_alerts, rules, server


def labels_by_alert(objects):
    """Returns the labels of each alert's results, in the form of the table LABELS."""
    alerting = Alerting(Evaluation(predict(inventory(*(WORLD | objects).values()))))
    finder, by_alert = ResultFinder(alerting.evaluation, ()), {}
    for rule in alerting.alerts:
        for result in finder.of_rule(rule):
            (sent,) = alerting.send(rule, result.labels)
            values, others = sent.alert.labels
            shown = {
                label: value if isinstance(value, str) else None
                for label, value in (values | {...: others}).items()
                if value
            }
            by_alert.setdefault(shown.pop("alertname"), []).append(shown)
    return by_alert


@pytest.fixture(scope="module")
def predicted():
    return labels_by_alert(labelled_alerts())


@pytest.mark.parametrize("name", LABELS)
def test_what_an_expression_and_its_rule_leave(predicted, name):
    assert predicted[name] == [LABELS[name][2] | {"prometheus": "monitoring/main"}]


@rows(
    "objects, expected",
    each_side_of_or=(
        alert('absent(a{team="a"}) or vector(1)'),
        [{"team": "a"}, {}],
    ),
    source_not_in_the_input=(
        alert('a{team=~"b",pod!=""}'),
        [{"team": "b", "pod": None, ...: None}],
    ),
    rule_reads_itself=(
        rules({"record": "a:b", "expr": "a:b"}, {"alert": "Errors", "expr": "a:b"}),
        [{...: None}],
    ),
    nested_too_deeply=(alert("(" * 990 + "a" + ")" * 990), [{...: None}]),
    bad_regex=(alert('label_replace(vector(1), "a", "b", "c", "(")'), [{"a": None}]),
)
def test_sources_of_results(objects, expected):
    nameless = server(prometheusExternalLabelName="")
    assert labels_by_alert(objects | nameless) == {"Errors": expected}


def test_external_labels_fill_in_but_for_the_operators_own():
    external = {"team": "all", "zone": "a", "prometheus": "mine", "prometheus_replica": "mine"}
    found = labels_by_alert(alert("vector(1)", team="shop") | server(externalLabels=external))
    assert found == {"Errors": [{"team": "shop", "zone": "a", "prometheus": "monitoring/main"}]}
