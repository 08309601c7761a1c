from tests.builders import deployment, monitor_spec, rows
from tests.features.diff.comparing import ASK, compare, rules

WEB, CART = deployment(annotations=ASK), deployment("cart", ASK)


def affected(after, **expressions):
    report = compare([WEB, CART, rules(**expressions)], [*after, rules(**expressions)])
    return [(each.name, each.fires) for impact in report.impacts for each in impact.alerts]


@rows(
    "expression, expected",
    by_job=('up{job="web"} == 0', [("A", False)]),
    by_regex=('up{job=~"w.b|gone"} == 0', [("A", False)]),
    regex_is_anchored=('up{job=~"we"} == 0', []),
    with_a_label_of_the_series=('rate(errors{job="web",code="500"}[5m]) > 1', [("A", False)]),
    in_a_subquery=('max_over_time(sum(x{service=~"web-.*"})[1h:5m]) > 1', [("A", False)]),
    by_name_label=('{__name__="up",job="web"}', [("A", False)]),
    negated=('up{namespace="shop",job!="cart"} == 0', [("A", False)]),
    absent=('absent(up{job="web"} == 1)', [("A", True)]),
    another_target_still_matches=('up{job=~"web|cart"} == 0', []),
    bare=("up == 0", []),
    never_matched=('up{job="web",namespace="other"} == 0', []),
    only_in_a_string=('label_replace(up, "a", "up{job=\\"web\\"}", "b", "")', []),
    from_kube_state_metrics=('kube_service_info{service=~"web-.*"}', []),
)
def test_a_lost_target(expression, expected):
    assert affected([CART], A=expression) == expected


def test_a_relabelled_target():
    after = [deployment(), monitor_spec(job="shop"), CART]
    assert affected(after, Old='up{job="web"}', Kept='up{service=~"web.*"}') == [("Old", False)]


def test_an_alert_on_a_recorded_series():
    found = affected([CART], errors='sum(x{job="web"})', ratio="errors / 2", High="ratio > 1")
    assert found == [("High", False), ("errors", False), ("ratio", False)]


def test_a_rule_that_is_updated_along_is_not_affected():
    after = [deployment(), monitor_spec(job="shop"), rules(A='up{job="shop"}')]
    (impact,) = compare([WEB, rules(A='up{job="web"}')], after).impacts
    assert impact.alerts == ()


def test_an_unreadable_rule_is_named():
    both = rules(Deep="(" * 2000 + "up" + ")" * 2000, Fine="up")
    assert "Rules whose PromQL cannot be read: Deep." in compare([WEB, both], [both]).notes
