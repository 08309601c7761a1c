"""What the operator accepts in a Probe, and in a ScrapeConfig whose discovery is not predicted.

The Probes are the 33 situations that the operator's `TestSelectProbes` covers, with its verdicts.
"""

from scrapeplan.targets.engine import predict
from tests.builders import inventory, manifest, probe, prometheus, rows

SECRET = manifest("v1", "Secret", "proxy", stringData={"token": "t"})
RULE = [{"action": "Replace", "sourceLabels": ["a", "b"], "targetLabel": "c"}]
UTF8_RULE = [RULE[0] | {"targetLabel": " with spaces"}]
PROXY, UNPROXIED = {"proxyUrl": "http://proxy.example"}, {"noProxy": "192.0.2.1"}
TWO, THREE = "2.55.0", "3.0.0"


def outcome(monitor, version=""):
    selecting = {
        f"{kind}{field}": {}
        for kind in ("probe", "scrapeConfig")
        for field in ("Selector", "NamespaceSelector")
    }
    server = prometheus(version=version or None, scrapeClasses=[{"name": "known"}], **selecting)
    (found,) = predict(inventory(monitor, server, SECRET)).outcomes
    return found


def at(url):
    return {"prober": {"url": url}}


def through(key="token", **fields):
    header = {"proxyConnectHeader": {"Token": [{"name": "proxy", "key": key}]}}
    return {"prober": {"url": "blackbox:9115", **header, **fields}}


def static(**fields):
    return {"targets": {"staticConfig": fields}}


def of_ingresses(rules, **others):
    return {"targets": {"ingress": {"relabelingConfigs": rules}, **others}}


NOT_A_HOST = "prober.url is not a host or a host:port"
NOT_A_NAME = '" with spaces" is not a label name'


@rows(
    "spec, version, reason",
    http_scheme=(at("http://prober.example"), "", NOT_A_HOST),
    https_scheme=(at("https://prober.example"), "", NOT_A_HOST),
    other_scheme=(at("ftp://prober.example"), "", NOT_A_HOST),
    ipv4=(at("192.0.2.7"), "", None),
    ipv4_and_port=(at("192.0.2.7:9115"), "", None),
    domain=(at("black-box.example.org"), "", None),
    domain_and_port=(at("black-box.example.org:9115"), "", None),
    one_word=(at("prober"), "", None),
    digit_first=(at("7-prober.example.org"), "", None),
    short_ipv6=(at("::1"), "", None),
    long_ipv6=(at("2001:db8::7"), "", None),
    short_ipv6_and_port=(at("[::1]:9115"), "", None),
    long_ipv6_and_port=(at("[2001:db8::7]:9115"), "", None),
    variable_in_proxy=(
        through(
            proxyUrl="http://proxy-${stage}.example:80", proxyFromEnvironment=False, **UNPROXIED
        ),
        "",
        "proxyUrl is not a valid URL",
    ),
    two_proxies=(
        through(proxyFromEnvironment=True, **PROXY),
        "",
        "proxyFromEnvironment and proxyUrl are both set",
    ),
    exceptions_to_the_environment=(
        through(proxyFromEnvironment=True, **UNPROXIED),
        "",
        "proxyFromEnvironment and noProxy are both set",
    ),
    two_proxies_and_a_missing_key=(
        through("absent", proxyFromEnvironment=True, **PROXY),
        "",
        "proxyFromEnvironment and proxyUrl are both set",
    ),
    header_for_no_proxy=(
        through(proxyFromEnvironment=False),
        "",
        "proxyConnectHeader is set without a proxy",
    ),
    whole_proxy=(through(proxyFromEnvironment=False, **PROXY, **UNPROXIED), "", None),
    metric_rule=({"metricRelabelings": RULE}, "", None),
    utf8_metric_rule_in_2=({"metricRelabelings": UTF8_RULE}, TWO, NOT_A_NAME),
    utf8_metric_rule_in_3=({"metricRelabelings": UTF8_RULE}, "3.5.0", None),
    static_rule=(static(relabelingConfigs=RULE), "", None),
    static_label=(static(labels={"team": "a-b"}), "", None),
    hyphen_in_2=(
        static(labels={"a-b": "c"}),
        TWO,
        '"a-b" is not a valid label name for this version of Prometheus',
    ),
    hyphen_in_3=(static(labels={"a-b": "c"}), THREE, None),
    utf8_static_rule_in_2=(static(relabelingConfigs=UTF8_RULE), TWO, NOT_A_NAME),
    utf8_static_rule_in_3=(static(relabelingConfigs=UTF8_RULE), "3.5.0", None),
    ingress_rule=(of_ingresses(RULE), "", None),
    utf8_unused_rule_in_2=(of_ingresses(UTF8_RULE, staticConfig={}), TWO, NOT_A_NAME),
    utf8_unused_rule_in_3=(of_ingresses(UTF8_RULE, staticConfig={}), "3.5.0", None),
    unknown_class=(
        of_ingresses(RULE) | {"scrapeClass": "other"},
        "",
        'prometheus/monitoring/main has no scrape class "other"',
    ),
    known_class=(of_ingresses(RULE) | {"scrapeClass": "known"}, "", None),
)
def test_a_probe(spec, version, reason):
    found = outcome(probe(spec=spec, staticConfig={}), version)
    assert found.status != "not-selected"
    assert (found.rejection and found.rejection.reason) == reason


KEY = {"name": "proxy", "key": "absent"}


@rows(
    "spec, reason",
    sound=({}, None),
    scrape_class=(
        {"scrapeClass": "other"},
        'prometheus/monitoring/main has no scrape class "other"',
    ),
    rule=({"relabelings": [{"action": "hashmod"}]}, "the action hashmod needs a modulus"),
    metric_rule=({"metricRelabelings": [{}]}, "the action replace needs a targetLabel"),
    timeout=(
        {"scrapeInterval": "5s", "scrapeTimeout": "6s"},
        "scrapeTimeout 6s is longer than the interval of 5s",
    ),
    proxy=(UNPROXIED, "noProxy is set without a proxy"),
    tls=({"tlsConfig": {"keySecret": KEY}}, "tlsConfig has a client key but no certificate"),
    secret=({"authorization": {"credentials": KEY}}, 'the Secret shop/proxy has no key "absent"'),
)
def test_the_general_fields_of_a_scrape_config_with_its_own_discovery(spec, reason):
    spec = {"dnsSDConfigs": [{"names": ["db.example"]}]} | spec
    found = outcome(manifest("monitoring.coreos.com/v1alpha1", "ScrapeConfig", "db", spec=spec))
    assert found.status == ("rejected" if reason else "not-predicted")
    assert (found.rejection and found.rejection.reason) == reason
