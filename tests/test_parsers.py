"""The small parsers: the right values, and what holds for any text made of their signs."""

import random
from urllib.parse import parse_qs, unquote, urlsplit

from pydantic import TypeAdapter, ValidationError

from scrapeplan.errors import InputError
from scrapeplan.features.explain import lookup
from scrapeplan.features.resolve import queries
from scrapeplan.intents import addresses, annotated
from scrapeplan.intents.conventions import CONVENTIONS
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.operator import servers
from scrapeplan.inventory.resources import Origin, Resource
from scrapeplan.parsing import durations, regexes
from scrapeplan.rules.promql import expressions
from scrapeplan.sources.prometheus import job_format
from scrapeplan.targets.prometheus import urls, versions
from tests.builders import deployment, prometheus, rows

ODD = ["", " ", "\n", "\x00", "é", "²", "٣", "9" * 30, "9" * 5000]


def texts(signs):
    chance, pieces = random.Random(0), signs.split() * 4 + ODD
    return ["".join(chance.choices(pieces, k=chance.randint(1, 6))) for _ in range(1000)]


def accepted(parse, signs, refusal=()):
    """The values of the texts that are neither refused nor None. There must be some of each."""
    found, tried = [], texts(signs)
    for text in tried:
        try:
            value = parse(text)
        except refusal:
            continue
        found += [] if value is None else [value]
    assert 10 < len(found) < len(tried)
    return found


@rows(
    ("text", "expected"),
    zero=("0", 0),
    minutes_and_milliseconds=("1m5ms", 60_005),
    every_unit=("1y1w1d1h1m1s1ms", 32_230_861_001),
    longest=("292y", 292 * 365 * 86_400_000),
    too_long_for_go=("293y", None),
    wrong_order=("1s1m", None),
    fraction=("1.5s", None),
    no_unit=("30", None),
    other_digits=("٣s", None),
    empty=("", None),
)
def test_a_duration(text, expected):
    assert durations.milliseconds(text) == expected


def test_any_duration_reads_back_from_its_spelling():
    lengths = accepted(durations.milliseconds, "0 1 90 1y 2w 7d 25h 60m 61s 1000ms s m . -")
    assert [durations.milliseconds(durations.spelled(each)) for each in lengths] == lengths


def test_any_address_reads_back_from_its_spelling():
    parse = TypeAdapter(addresses.AddressField).validate_python
    signs = "192.0.2.1 2001:DB8:: ::ffff: [2001:db8::1] Db . :9100 :0 : [ ] % / 1 -"
    found = accepted(parse, signs, ValidationError)
    assert [parse(str(each)) for each in found] == found


def test_any_query_has_a_plain_name_and_a_port_in_range():
    signs = "kubernetes:// kubernetes:/// Web . / :80 :0 :http [2001:db8::1] 192.0.2.1 *. 9"
    for each in accepted(queries.parse, signs, InputError):
        assert each.name == each.name.strip().lower() != ""
        assert not isinstance(each.port, int) or 0 < each.port < 65536


def test_any_subject_of_explain_has_a_kind_and_a_name():
    found = accepted(lookup.parse_ref, "deploy/ SVC/ shop/ web / .", InputError)
    assert all(each.kind and each.name for each in found)


@rows(
    "key",
    native="scrapeplan/endpoints",
    rancher="field.cattle.io/workloadMetrics",
    chart="prometheus.io/port",
    grafana="k8s.grafana.com/metrics.portNumber",
)
def test_any_annotation_gives_scrapes_or_says_why_not(key):
    opt_in = {f"{key.partition('/')[0]}/scrape": "true"} if "port" in key else {}

    def ports(text):
        workload = Resource.of(deployment(annotations=opt_in | {key: text}))
        for _, reading in annotated.read_member(workload.ref, workload, CONVENTIONS):
            assert reading.scrapes or reading.findings, text
            return [each.port for each in reading.scrapes] or None
        return None

    signs = '[{"port":80}] {"port":9102} {"port":0} port: [ ] { } , 80 http &a *a << " - # !'
    found = [port for each in accepted(ports, signs) for port in each]
    assert [each for each in found if isinstance(each, int) and not 0 < each < 65536] == []


@rows(
    ("template", "expected"),
    numbers=("$1-${2}x$0", "a-bxa;b"),
    name=("${first}$first", "aa"),
    longest_name_wins=("$1x", ""),
    leading_zero_is_a_name=("$01", ""),
    unknown_group=("$3", ""),
    dollar=("$$1", "$1"),
    malformed_stays=("${1 $ ${} $", "${1 $ ${} $"),
    braces=("{0}{$1}", "{0}{a}"),
)
def test_gos_expansion(template, expected):
    regex = "(?P<first>.);(.)"
    assert regexes.expander(template, regex)(regexes.capturer(regex)("a;b")) == expected


def test_any_regex_without_a_fault_matches_within_its_bounds_and_expands():
    def faultless(regex):
        return None if regexes.syntax_error(regex) else regex

    signs = r"a . * | ( ) (.*) (?P<a>a) (?i) [ ] {2} \ \Q \. ^ $"
    for regex, template in zip(accepted(faultless, signs), texts("$ { } 0 1 a"), strict=False):
        groups, bounds = regexes.capturer(regex)("a"), regexes.bounds(regex)
        assert bool(groups) == bool(regexes.matcher(regex)("a")), regex
        if groups:
            assert bounds is None or bounds[0] <= b"a" <= bounds[1], regex
            assert regexes.expander(f"$$ {template}", regex)(groups).startswith("$ ")


def test_any_path_and_parameter_reads_back_from_the_url():
    for text in texts("a / ? # & = + % %41 ; :"):
        labels = {"__address__": "a:1", "__metrics_path__": f"/{text}", "__param_b": f"c{text}"}
        url = urlsplit(urls.of(labels, {}))
        assert (unquote(url.path), parse_qs(url.query)) == (f"/{text}", {"b": [f"c{text}"]})


@rows(
    ("address", "expected"),
    given=("a:9100", 9100),
    ipv6=("[2001:db8::1]:9100", 9100),
    ipv6_alone=("[2001:db8::1]", 443),
    name=("a:http", 0),
    other_digits=("a:²", 0),
    more_digits_than_python_converts=("a:" + "9" * 5000, 0),
)
def test_the_port_of_an_address(address, expected):
    assert urls.port(address, "https") == expected


@rows(
    ("text", "expected"),
    usual=("v2.53.1", (2, 53)),
    candidate=("3.0.0-rc.1", (3, 0)),
    major_alone=(" v2", (2, 0)),
    word=("latest", versions.CURRENT),
    other_digits=("v٣", versions.CURRENT),
)
def test_a_version(text, expected):
    assert versions.of(servers.of(Resource.of(prometheus(version=text)))) == expected


def job(**fields):
    (read,) = job_format.jobs_in([{"job_name": "a", **fields}], Origin("jobs.yaml", len), None)
    return read.job


def test_any_selector_of_a_job_reads_back_from_its_description():
    def selector(label):
        config = {"role": "pod", "selectors": [{"role": "pod", "label": label}]}
        return next((e.selector for e in job(kubernetes_sd_configs=[config]).discoveries), None)

    found = accepted(selector, "app a.b/c =web !=web == , ! ( in")
    described = [",".join(map(selectors.describe, selectors.requirements(e))) for e in found]
    assert [selector(each) for each in described] == found


def test_urls_nested_without_end_are_hidden():
    assert job(metrics_path="/" + "?url=" * 2000).path == "HIDDEN"


def metrics_in(expression):
    parsed = expressions.parse(expression)
    return [each.selector.metric for each in parsed.uses] if parsed.is_read else None


@rows(
    ("expression", "expected"),
    every_kind_of_node=(
        "topk(scalar(a), -(b)) / absent(max_over_time(rate(c[1m])[5m:]) > d) or e",
        ["b", "a", "c", "d", "e"],
    ),
    longest=(" or ".join(["a"] * 1001), ["a"] * 1001),
    signs_in_strings_and_comments=(f'a{{b="{"(" * 2000}"}} # {"-" * 2000}', ["a"]),
    too_long=(" or ".join(["a"] * 1002), None),
    deep_enough_to_overflow_the_parsers_stack=("(" * 30_000 + "a" + ")" * 30_000, None),
    range_that_the_parser_panics_on=("a[1e30]", None),
    offset_that_overflows=("a offset 1e19", None),
)
def test_the_series_of_a_rule(expression, expected):
    assert metrics_in(expression) == expected


def test_any_expression_gives_only_series_that_it_names():
    signs = '(up) (up) absent(up) + - / ( ) [5m] @ {a=~"("} " `'
    found = accepted(lambda text: metrics_in(f"up{text}") or None, signs)
    assert all(metric.startswith("up") for each in found for metric in each)
