"""Probes, with the URLs and labels that each gives, or None where the operator rejects it."""

from tests.builders import probe

NS = "probes"
SITE = "https://shop.example.com"
ASKED = "target=https%3A%2F%2Fshop.example.com"
USUAL = f"http://blackbox:9115/probe?{ASKED}"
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
