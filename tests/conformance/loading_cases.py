"""Seeded monitors that the API server accepts, many of them on the edge of what is valid.

Each has one endpoint, and so becomes one scrape job. No Prometheus runs them.
"""

import random

from scrapeplan.inventory import kinds
from tests.builders import manifest

NAMESPACE = "loading"
SECRET = manifest("v1", "Secret", "auth", NAMESPACE, stringData={"token": "made-up"})
_TOKEN = {"name": "auth", "key": "token"}
_SERVER_SPECS = {
    "plain": {},
    "strict": {
        "nameValidationScheme": "Legacy",
        "scrapeClasses": [
            {"name": "token", "default": True, "authorization": {"credentialsFile": "/token"}},
            {"name": "bare"},
        ],
    },
}

# Text that YAML or a regex may read as something else.
_ODD = ["null", "~", "Null", "true", "1", "0x1", "1e3", "<<", "=", "-", "a: b", "#", " ", "\t", "é"]
_NAMES = ["a", "a", "b_1", "__tmp", "a.b", "1a", "$1", "${1}_a", "a$", "$$", "", *_ODD]
_REGEXES = [
    *["(.*)"] * 8,
    *("", ".*", "(.+)", "a|b", "(", "a)(b", "[a", "a{2,1}", "a{1001}", "(?=a)", r"\1", r"\C"),
    *(r"\pL", r"\p{Nope}", r"\Qa", r"\Qa\E", "(?i)a", "(?P<n>a)", "(?<n>a)", "a**", "\\", r"\8"),
    *(r"\\C", r"\z", r"\Z", "[[:word:]]", "a{1,$(SHARD)}", "$(SHARD)", "(a{100}){100}"),
    *_ODD,
]
_RULE_FIELDS = {
    "sourceLabels": [[], ["a", "b"], *([name] for name in _NAMES)],
    "separator": [";", ";", ";", "", ",", "null"],
    "regex": _REGEXES,
    "modulus": [0, 0, 1, 2**63 - 1],
    "targetLabel": _NAMES,
    "replacement": [*["$1"] * 12, "${1}", *_NAMES],
}
# For each action, the fields that make a valid rule.
_RULES = {
    **{action: {"targetLabel": "a"} for action in ("replace", "lowercase", "Uppercase")},
    **{action: {"targetLabel": "a"} for action in ("keepequal", "dropequal", "KeepEqual")},
    **{action: {} for action in ("keep", "drop", "labelmap", "labeldrop", "LabelKeep")},
    "hashmod": {"targetLabel": "a", "modulus": 2},
}
_DURATIONS = ["", "0", "0s", "1ms", "10s", "30s", "1m", "1h30m", "292y", "293y", "9" * 20 + "s"]
_OAUTH2 = {
    "clientId": {"secret": _TOKEN},
    "clientSecret": _TOKEN,
    "tokenUrl": "https://token.invalid",
}
_CREDENTIALS = {
    "authorization": [{"credentials": _TOKEN, "type": kind} for kind in ("", "Bearer", "basic")],
    "basicAuth": [{"username": _TOKEN, "password": _TOKEN}],
    "oauth2": [_OAUTH2, *(_OAUTH2 | {"endpointParams": {key: "a"}} for key in ("a", "<<", "~"))],
}
_PROXY = {
    "proxyUrl": ["http://proxy.invalid", "socks5://proxy.invalid:1", "http://%", "http://a b"],
    "noProxy": ["", "a.invalid"],
    "proxyFromEnvironment": [True, False],
    "proxyConnectHeader": [{}, {"A": [_TOKEN]}, {"<<": [_TOKEN]}],
}
_TLS = [{}, {"serverName": "null"}, {"insecureSkipVerify": False}, {"keySecret": _TOKEN}]
_TLS += [{"minVersion": "TLS13", "maxVersion": version} for version in ("TLS12", "TLS13")]
_PARAMS = [{}, {"a": []}, {"": [""]}, *({text: [text]} for text in _ODD)]
_SCRAPE = {"scrapeTimeout": _DURATIONS, "tlsConfig": _TLS}
_ENDPOINT = {
    **_SCRAPE,
    **_PROXY,
    **_CREDENTIALS,
    "bearerTokenSecret": [_TOKEN, {"name": "", "key": ""}],
    "interval": _DURATIONS,
    "port": ["metrics", *_REGEXES],
    "targetPort": [0, 9102, "metrics", "(", "null"],
    "path": ["", "/metrics", "%", *_ODD],
    "params": _PARAMS,
    "scheme": ["http", "HTTPS"],
    **{name: [True, False] for name in ("honorLabels", "followRedirects", "enableHttp2")},
}
_SPEC = {
    "sampleLimit": [0, 1, 2**63 - 1],
    "scrapeProtocols": [["PrometheusProto"], ["PrometheusText1.0.0"]],
    "nativeHistogramMinBucketFactor": ["0", "1.1", "-1", "1e400"],
    "scrapeClass": ["bare", "token"],
}
_SIZES = {"bodySizeLimit": ["0", "0B", "1.5MB", ".5KiB", "7EB", "9EB", "x1MB", "1" * 20 + "B"]}
_SELECTING = {
    **_SPEC,
    **_SIZES,
    "selectorMechanism": ["RelabelConfig", "RoleSelector"],
    "jobLabel": ["", *_ODD],
    "podTargetLabels": [[], ["a/b"], ["1a"], [""], ["null"]],
    "namespaceSelector": [{}, {"any": True}, {"matchNames": ["", "null"]}],
}
_CLIENT = {"followRedirects": [True, False], "enableHTTP2": [True, False], "tlsConfig": _TLS[:3]}


def servers():
    selected = kinds.MONITOR_KINDS.values()
    return [
        manifest(
            kinds.OPERATOR,
            "Prometheus",
            name,
            NAMESPACE,
            spec={kind.selector_field: {"matchLabels": {"for": name}} for kind in selected} | spec,
        )
        for name, spec in _SERVER_SPECS.items()
    ]


def monitors(seed, count):
    """Each has the label `for`, which names the server that selects it."""
    rng = random.Random(seed)
    builders = {
        "ServiceMonitor": _service_monitor,
        "PodMonitor": _pod_monitor,
        "Probe": _probe,
        "ScrapeConfig": _scrape_config,
    }
    return [
        manifest(
            kinds.KINDS[kind].api_version,
            kind,
            f"case-{number}",
            NAMESPACE,
            {"for": rng.choice(["plain", "plain", "strict"])},
            spec=builders[kind](rng),
        )
        for number, kind in enumerate(rng.choices(list(builders), [5, 2, 2, 2], k=count))
    ]


def _some(rng, choices, most):
    """Returns values for up to `most` of the fields."""
    fields = rng.sample(sorted(choices), min(rng.randint(0, most), len(choices)))
    return {field: rng.choice(choices[field]) for field in fields}


def _rules(rng, *fields):
    """Returns one of these fields, with one relabeling."""
    action = rng.choice(sorted(_RULES))
    return {rng.choice(fields): [{"action": action} | _RULES[action] | _some(rng, _RULE_FIELDS, 2)]}


def _endpoint(rng, credentials):
    fields = _some(rng, _ENDPOINT, 2) | _rules(rng, "relabelings", "metricRelabelings")
    return fields | (_some(rng, credentials, 2) if rng.random() < 0.2 else {})


def _service_monitor(rng):
    endpoint = _endpoint(rng, _CREDENTIALS | {"bearerTokenSecret": [_TOKEN]})
    if rng.random() < 0.15:
        endpoint["bearerTokenFile"] = rng.choice(["", "/token", "/token"])
    choices = _SELECTING | {"targetLabels": _SELECTING["podTargetLabels"]}
    return {"selector": {}, "endpoints": [endpoint]} | _some(rng, choices, 1)


def _pod_monitor(rng):
    endpoints = [_endpoint(rng, _CREDENTIALS)]
    return {"selector": {}, "podMetricsEndpoints": endpoints} | _some(rng, _SELECTING, 1)


def _static_labels(rng):
    return _some(rng, {"labels": [{text: text} for text in ("a", "a.b", *_ODD)]}, 1)


def _probe(rng):
    if rng.random() < 0.5:
        targets = {"staticConfig": {"static": ["https://a.invalid/"]} | _static_labels(rng)}
    else:
        targets = {"ingress": {"selector": {"matchLabels": {"a": rng.choice(_REGEXES)}}}}
    for target in targets.values():
        target |= _rules(rng, "relabelingConfigs") if rng.random() < 0.5 else {}
    choices = {
        **_SPEC,
        **_SCRAPE,
        "interval": _DURATIONS,
        "module": _ODD,
        "params": [[{"name": text, "values": [text]}] for text in ("module", *_ODD)],
    }
    return {
        "prober": {"url": "prober.invalid:9115"} | _some(rng, _PROXY, rng.choice([0, 0, 2])),
        "targets": targets,
        **_some(rng, choices, 1),
        **_some(rng, _CREDENTIALS | {"bearerTokenSecret": [_TOKEN]}, rng.choice([0, 2])),
    }


def _scrape_config(rng):
    client = _some(rng, _CLIENT, 1) | _some(rng, _CREDENTIALS, rng.choice([0, 0, 2]))
    discoveries = {
        # The sandbox's promtool is built without the cloud and DNS discoveries.
        "httpSDConfigs": [[{"url": url} | client] for url in ("http://a.invalid", "http:///a")],
        "kubernetesSDConfigs": [
            [{"role": "Pod"} | server | client]
            for server in ({}, {"apiServer": "https://a.invalid"})
        ],
    }
    choices = {
        **_SPEC,
        **_SCRAPE,
        **_SIZES,
        **_PROXY,
        "scrapeInterval": _DURATIONS,
        "params": _PARAMS,
        "nameEscapingScheme": ["AllowUTF8", "Dots"],
        "nameValidationScheme": ["UTF8", "Legacy"],
    }
    static = {"targets": [rng.choice(["a.invalid:1", "a/b"])]} | _static_labels(rng)
    return {
        "staticConfigs": [static],
        **_some(rng, discoveries, 1),
        **_some(rng, choices, 2),
        **_some(rng, _CREDENTIALS, rng.choice([0, 1])),
        **(_rules(rng, "relabelings", "metricRelabelings") if rng.random() < 0.5 else {}),
    }
