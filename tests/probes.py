"""Probes, with the URLs and labels that each gives, or None where the operator rejects it."""

from tests.builders import ingress, probe

NS = "probes"
SITE = "https://shop.example.com"
ASKED = "target=https%3A%2F%2Fshop.example.com"
USUAL = f"http://blackbox:9115/probe?{ASKED}"
PROBER = {"url": "blackbox:9115", "module": "http_2xx"}
ASKS_FOR_PROBE = {"prometheus.io/probe": "true"}
BAD_RULE = [{"action": "hashmod", "targetLabel": "a"}]


def at(url):
    return {"prober": {"url": url}}


def static(**fields):
    return {"targets": {"staticConfig": {"static": [SITE], **fields}}}


_CASES = {
    "plain": ({}, USUAL, {}),
    "job": ({"jobName": "sites"}, USUAL, {"job": "sites"}),
    "labels": (static(labels={"namespace": "b", "a": "c"}), USUAL, {"namespace": "b", "a": "c"}),
    "relabelled": (
        static(relabelingConfigs=[{"targetLabel": "instance", "replacement": "shop"}]),
        USUAL,
        {"instance": "shop"},
    ),
    "module-wins": (
        {"module": "m", "params": [{"name": n, "values": ["1", "2"]} for n in ("module", "a")]},
        f"http://blackbox:9115/probe?a=1&a=2&module=m&{ASKED}",
        {},
    ),
    "own-path": (
        {"prober": {"url": "[::1]:1", "scheme": "HTTPS", "path": "/p"}},
        f"https://[::1]:1/p?{ASKED}",
        {},
    ),
    "no-port": (at("black_box"), f"http://black_box/probe?{ASKED}", {}),
    "static-wins": ({"targets": static()["targets"] | {"ingress": {}}}, USUAL, {}),
    "scheme-in-url": (at("http://blackbox:9115"), None, None),
    "path-in-url": (at("blackbox:9115/probe"), None, None),
    "port-too-high": (at("blackbox:65536"), None, None),
    "no-host": (at(":9115"), None, None),
    "no-targets": ({"targets": {}}, None, None),
    "bad-rule": (static(relabelingConfigs=BAD_RULE), None, None),
    "bad-unused-rule": (
        {"targets": static()["targets"] | {"ingress": {"relabelingConfigs": BAD_RULE}}},
        None,
        None,
    ),
    "bad-metric-rule": ({"metricRelabelings": BAD_RULE}, None, None),
    "long-timeout": ({"interval": "5s", "scrapeTimeout": "6s"}, None, None),
    "no-proxy": ({"prober": {"url": "blackbox", "noProxy": "a"}}, None, None),
}
PROBES = {name: probe(name, NS, static() | spec) for name, (spec, _, _) in _CASES.items()}
TARGETS = {
    name: url and [(url, {"instance": SITE, "job": f"probe/{NS}/{name}", "namespace": NS} | labels)]
    for name, (_, url, labels) in _CASES.items()
}

ELSEWHERE = "probes-elsewhere"
INGRESSES = [
    ingress(
        "shop",
        ("a.example", "/", "/cart"),
        "b.example",
        namespace=NS,
        tls=[{"hosts": ["a.example"]}],
    ),
    ingress(
        "wild",
        ("x.w.example", ""),
        "y.x.w.example",
        namespace=NS,
        labels={"app": "wild", "tier": "1"},
        tls=[{"hosts": ["*.w.example"]}],
        ingressClassName="public",
    ),
    ingress("hostless", ("", "/any"), namespace=NS),
    ingress("no-rules", namespace=NS),
    ingress("shop", "far.example", namespace=ELSEWHERE),
]
_SHOP = ["http://b.example/", "https://a.example/", "https://a.example/cart"]
_WILD = ["http://y.x.w.example/", "https://x.w.example/"]
# A rule with no host gives a target too, which asks the prober about nothing.
_ALL = ["blackbox:9115", *_SHOP, *_WILD]
_OF_CLASS = {"action": "keep", "sourceLabels": ["__meta_kubernetes_ingress_class_name"]}


def labelled(**labels):
    return {"selector": {"matchLabels": labels}}


def meeting(operator, *values):
    requirement = {"key": "tier", "operator": operator, "values": list(values)}
    return {"selector": {"matchExpressions": [requirement]}}


# What is under `targets.ingress`, and the `instance` of each target.
_INGRESS_CASES = {
    "every-ingress": ({}, _ALL),
    "by-label": (labelled(app="shop"), _SHOP),
    "no-match": (labelled(app="none"), []),
    "without-rules": (labelled(app="no-rules"), []),
    "value-is-a-regex": (labelled(app="w.*"), _WILD),
    "among": (meeting("In", "1", "2"), _WILD),
    "among-nothing": (meeting("In"), []),
    "not-among": (meeting("NotIn", "1"), ["blackbox:9115", *_SHOP]),
    "exists-ignores-values": (meeting("Exists", "9"), _WILD),
    "absent": (meeting("DoesNotExist"), ["blackbox:9115", *_SHOP]),
    "unknown-operator": (meeting("Gt", "9"), _ALL),
    "other-namespace": (
        {"namespaceSelector": {"matchNames": [ELSEWHERE]}},
        ["http://far.example/"],
    ),
    "any-namespace": (
        labelled(app="shop") | {"namespaceSelector": {"any": True}},
        [*_SHOP, "http://far.example/"],
    ),
    "by-class": ({"relabelingConfigs": [_OF_CLASS | {"regex": "public"}]}, _WILD),
    "host-as-instance": (
        labelled(app="shop")
        | {
            "relabelingConfigs": [
                {"sourceLabels": ["__tmp_ingress_address"], "targetLabel": "instance"}
            ]
        },
        ["a.example", "a.example", "b.example"],
    ),
}
OF_INGRESSES = {name: probe(name, NS, ingress=given) for name, (given, _) in _INGRESS_CASES.items()}
INSTANCES = {name: sorted(found) for name, (_, found) in _INGRESS_CASES.items()}
