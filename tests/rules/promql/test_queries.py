from scrapeplan.rules.promql import dashboard_queries, expressions
from tests.builders import rows


@rows(
    "query, expected",
    whole_value=('up{job="$job",a=~"${a:regex}",b="[[b]]",c="d"}', ['up{c="d"}']),
    part_of_a_value=('up{job="$ns/a.b"}', ['up{job=~".*/a\\\\.b"}']),
    negated=('up{job!="x-$job"}', ["up"]),
    anchor_is_no_variable=('up{job=~"a$"}', ['up{job=~"a$"}']),
    interval=("rate(a[$__rate_interval]) / rate(b[${__range_s}s] offset $shift)", ["a", "b"]),
    subquery=("max_over_time(a[$range:$step])", ["a"]),
    grouping=("sum by ($label) (a)", ["a"]),
    count=("topk($n, sum(a))", ["a"]),
    threshold=("sum by ($label) (a) > $limit", ["a"]),
    quantile=("histogram_quantile($q, rate(a[5m]))", ["a"]),
    aggregation=("$how(a)", ["a"]),
    whole_matcher=('a{$filter} + b{c="d", $filter}', ["a", 'b{c="d"}']),
    label_name=('a{$label="b"}', ["a"]),
    part_of_the_name=('${app}_total{job="b"}', ['{__name__=~".*_total",job="b"}']),
    logql=('{job="a"} |= "error"', []),
)
def test_a_variable_matches_anything(query, expected):
    assert [str(each.selector) for each in dashboard_queries.parse(query).uses] == expected


@rows(
    "expression, expected",
    comparison=("gone > 1", "empty"),
    arithmetic=("sum(here) / sum(rate(gone[5m]))", "empty"),
    both=("here and gone", "empty"),
    either=("gone or here", "data"),
    neither=("gone or gone", "empty"),
    default=("sum(gone) or vector(0)", "data"),
    unless_it=("here unless gone", "data"),
    it_unless=("gone unless here", "empty"),
    absent=("absent(gone == 1)", "absent"),
    down_or_absent=("gone == 0 or absent_over_time(gone[5m])", "absent"),
    present=("absent(here)", "data"),
    parameter=("topk(scalar(gone), here)", "data"),
    clock=("gone and on() hour() > 8", "empty"),
)
def test_what_an_expression_gives_without_a_selector(expression, expected):
    parsed = expressions.parse(expression)
    assert parsed.result([each.selector.metric == "gone" for each in parsed.uses]) == expected
