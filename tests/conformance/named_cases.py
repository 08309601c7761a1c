"""One monitor for each rule of the prediction, under the fate that it is written to meet."""

from tests.builders import manifest
from tests.conformance import named_world
from tests.conformance.named_world import AWAY, FOR, HOME
from tests.conformance.objects import ALPHA, META, OPERATOR, expression, rule


def _monitor(kind, spec, meant_for, namespace):
    version = ALPHA if kind == "ScrapeConfig" else OPERATOR
    labels = meant_for and {FOR: meant_for}
    return lambda name: manifest(version, kind, name, namespace, labels, spec=spec)


def _selector(app):
    return {"matchLabels": {"app": app}} if isinstance(app, str) else app


def smon(app="one", spec=None, to=None, namespace=HOME, **endpoint):
    endpoint = {key: value for key, value in ({"port": "metrics"} | endpoint).items() if value}
    spec = {"selector": _selector(app), "endpoints": [endpoint]} | (spec or {})
    return _monitor("ServiceMonitor", spec, to, namespace)


def pmon(app="one", spec=None, to=None, namespace=HOME, **endpoint):
    spec = {"selector": _selector(app), "podMetricsEndpoints": [endpoint]} | (spec or {})
    return _monitor("PodMonitor", spec, to, namespace)


def static(*targets, labels=None, to=None, **spec):
    group = {"targets": list(targets or ["db.invalid:9187"]), "labels": labels or {}}
    return _monitor("ScrapeConfig", {"staticConfigs": [group]} | spec, to, HOME)


def relabelled(*rules, app="one", **fields):
    return smon(app, relabelings=list(rules), **fields)


def put(target, replacement, *sources, **fields):
    return rule("replace", *sources, targetLabel=target, replacement=replacement, **fields)


def where(*expressions):
    return {"matchExpressions": list(expressions)}


def key(name, of="auth"):
    return {"name": of, "key": name}


NOTE = f"{META}pod_annotation_note"
ONE_OR_DB = expression("app", "In", "one", "db")
ROLE_SELECTOR = {"selectorMechanism": "RoleSelector"}
# Without the generated name of a slice, and the time at which a controller last saw a change.
EVERY_META_LABEL = [
    rule("labeldrop", regex=f"{META}endpoint(slice_name|s?(lice)?_annotation.*)"),
    rule("labelmap", regex=f"{META}(.+)"),
]
ZONE = put("zone", "$1", f"{META}node_label_topology_kubernetes_io_zone")
EXPANSIONS = {
    "a": "$1x",
    "b": "${1}x",
    "c": "$$1",
    "d": "$head-$2-$3-$9",
    "e": "${head",
    "f": "$0|$01|$",
    "g": "{${2}}$-",
}
MANY = [f"host-{n}.invalid:80" for n in range(4)]

WITH_TARGETS = {
    "port-by-name": smon("web"),
    "port-not-declared": smon("web", port="undeclared"),
    "port-of-native-sidecar": smon("web", port="logs"),
    "port-with-udp": smon("web", port="dns"),
    "port-name-is-a-regex": smon("web", port="metrics|logs"),
    "port-wins-over-target-port": smon("web", targetPort=8080),
    "port-resolved-for-each-pod": smon("moved"),
    "port-declared-twice": smon("twice"),
    "target-port-by-number": smon("web", port=None, targetPort=9102),
    "target-port-outside-service": smon("web", port=None, targetPort="admin"),
    "no-port-keeps-all": smon("web", port=None),
    "no-port-on-unnamed": smon("unnamed", port=None),
    "pod-states": smon("states"),
    "pod-states-published": relabelled(
        rule("labelmap", regex=".*_([a-z]+_(?:ready|serving))"), app="eager"
    ),
    "host-network": smon("host"),
    "hand-written-endpoints": smon("manual"),
    "hand-written-slice": smon("sliced"),
    "endpoints-without-service": smon({}, port="orphan"),
    "selector-in": smon(where(ONE_OR_DB)),
    "selector-not-in": smon(where(ONE_OR_DB, expression("app", "NotIn", "db"))),
    "selector-exists": smon(where(expression("none", "Exists"))),
    "selector-does-not-exist": smon(where(ONE_OR_DB, expression("tier", "DoesNotExist"))),
    "selector-empty-value": smon({"matchLabels": {"none": ""}}),
    "selector-dot-matches-anything": smon({"matchLabels": {"version": "1.2"}}),
    "selector-keys-are-sanitised": smon({"matchLabels": {"a/b": "dotted"}}),
    "role-selector": smon(spec=ROLE_SELECTOR),
    "role-of-the-monitor": smon("sliced", {"serviceDiscoveryRole": "EndpointSlice"}),
    "namespace-by-name": smon(spec={"namespaceSelector": {"matchNames": [AWAY]}}),
    "namespace-any": smon(spec={"namespaceSelector": {"any": True, "matchNames": [AWAY]}}),
    "job-label": smon("web", {"jobLabel": "tier"}),
    "job-label-absent": smon(spec={"jobLabel": "tier"}),
    "target-labels": smon("web", {"targetLabels": ["a.b", "no"], "podTargetLabels": ["team"]}),
    "url-parts": smon(scheme="HTTPS", path="a b/%2F?c", params={"z": ["1", "é &"], "a": ["", "*"]}),
    "timing": smon(interval="3600s", scrapeTimeout="90s"),
    "timeout-shrinks-to-interval": smon(interval="9s"),
    "credentials": smon(basicAuth={"username": key("user"), "password": key("token")}),
    "nameless-bearer-secret": smon(bearerTokenSecret={"key": ""}),
    "attach-node": relabelled(ZONE, app="host", spec={"attachMetadata": {"node": True}}),
    "node-not-attached": relabelled(ZONE),
    "every-meta-label": relabelled(*EVERY_META_LABEL, app="db"),
    "pod-monitor": pmon("web", {"jobLabel": "team", "podTargetLabels": ["app"]}, port="metrics"),
    "pod-monitor-port-number": pmon(portNumber=9102),
    "pod-monitor-target-port": pmon(targetPort=9102),
    "pod-monitor-no-port": pmon("web"),
    "pod-monitor-states": pmon("states"),
    "pod-monitor-not-only-running": pmon("states", filterRunning=False),
    "pod-monitor-role-selector": pmon(spec=ROLE_SELECTOR),
    "static": static("db.invalid", "[2001:db8::2]:80", labels={"a.b": "c", "job": "own"}),
    "static-job-name": static(jobName="db", metricsPath="/m", scheme="HTTPS", params={"a": ["b"]}),
    "static-hidden-labels": static(labels={"__param_a": "x", "__scheme__": "https"}),
    "replace-groups": relabelled(
        put("x", "$2/$1", "pod", "job", separator="@", regex="(.)..@(.*)")
    ),
    "replace-deletes": relabelled(put("container", ""), put("pod", "$1", "absent")),
    "replace-is-anchored": relabelled(put("x", "y", "pod", regex="n|on")),
    "replace-names-its-target": relabelled(put("is.${1}", "yes", "pod"), put("$2", "no", "pod")),
    "replace-across-lines": relabelled(put("x", "$1", NOTE, regex=".*İ.(l.+)"), app="web"),
    "replace-url": relabelled(
        put("__param_target", "$1", "__address__"),
        put("__address__", "prober.invalid:9115"),
        put("__metrics_path__", "$1", f"{META}pod_annotation_path"),
        put("__scrape_interval__", "3600s"),
        app="web",
        params={"target": ["first", "second"]},
    ),
    "go-expansion": relabelled(
        *(put(k, v, "pod", regex="(?P<head>o)(n)(x)?e") for k, v in EXPANSIONS.items())
    ),
    "keep": relabelled(rule("keep", "pod", regex=r"db-[1-9]\d*"), app="db"),
    "keep-by-service-name": relabelled(rule("Keep", f"{META}service_name", regex="one"), app={}),
    "drop": relabelled(rule("drop", "pod", regex="(?i)DB-0"), app="db"),
    "keepequal": relabelled(rule("keepequal", "pod", targetLabel="service")),
    "dropequal": relabelled(rule("dropequal", "pod", targetLabel="namespace")),
    "lowercase": relabelled(rule("lowercase", NOTE, targetLabel="x"), app="web"),
    "uppercase": relabelled(rule("uppercase", NOTE, targetLabel="x"), app="web"),
    "hashmod": relabelled(rule("hashmod", "pod", "job", targetLabel="x", modulus=1000), app="db"),
    "labelmap": relabelled(rule("labelmap", regex=f"{META}pod_label_(.+)", replacement="k_$1")),
    "labeldrop": relabelled(rule("labeldrop", regex="pod|e.*")),
    "labelkeep": relabelled(rule("labelkeep", regex="__.*|pod")),
    "duplicates-merge": smon("doubled", port=None),
    "hidden-label-keeps-duplicates": relabelled(
        put("__tmp_port", "$1", f"{META}endpoint_port_name", f"{META}endpointslice_port_name"),
        app="doubled",
        port=None,
    ),
    "duplicates-stay-across-pools": smon(spec={"endpoints": [{"port": "metrics"}] * 2}),
    "default-class": smon("web", to="strict"),
    "named-class": smon(spec={"scrapeClass": "zoned"}, to="strict"),
    "class-comes-first": relabelled(put("class", "own-$1", "class"), to="strict"),
    "enforced-label-wins": relabelled(put("tenant", "other"), to="strict"),
    "exempt-from-enforcement": smon(to="strict"),
    "namespace-selector-ignored": smon(spec={"namespaceSelector": {"any": True}}, to="strict"),
    "strict-pod-monitor": pmon("web", to="strict", port="metrics", interval="15s"),
    "static-escapes-enforcement": static(to="strict", jobName="db"),
    "static-enforced": static(to="strict", relabelings=[put("a", "b")]),
    "shards": smon("web", to="sharded", port=None),
    "shards-by-own-key": relabelled(put("__tmp_hash", "$1", "job"), app="db", to="sharded"),
    "shards-disabled": relabelled(put("__tmp_disable_sharding", "true"), to="sharded"),
    "shards-static": static(*MANY, to="sharded"),
    "shards-static-by-hand": static(
        *MANY,
        to="sharded",
        relabelings=[
            rule("hashmod", "__address__", targetLabel="part", modulus=3),
            rule("keep", "part", regex="$(SHARD)"),
        ],
    ),
    "several-servers": smon(to="several"),
    "absent-namespace-selector": smon(to="several", namespace=AWAY),
    "empty-monitor-selector": pmon(to="anything", namespace=AWAY),
}

WITHOUT_TARGETS = {
    "not-selected": smon(to="nobody"),
    "absent-monitor-selector": pmon(to="several"),
    "slice-of-the-second-family": smon("second"),
    "no-such-service": smon("nothing"),
    "no-such-port": smon(port="http"),
    "digits-as-port-name": smon(port="9102"),
    "digits-as-target-port-name": smon(port=None, targetPort="9102"),
    "target-port-not-declared": smon("web", port=None, targetPort=9999),
    "target-port-of-the-service": smon(port=None, targetPort=80),
    "port-of-plain-init-container": smon("web", port="setup"),
    "name-for-unnamed-port": smon("unnamed"),
    "service-without-pods": smon("podless"),
    "service-without-ports": smon("portless", port=None, targetPort=1),
    "external-name": smon("alias"),
    "role-selector-is-exact": smon({"matchLabels": {"version": "1.2"}}, ROLE_SELECTOR),
    "role-selector-needs-labelled-endpoints": smon("manual", ROLE_SELECTOR),
    "relabelling-drops-all": relabelled(rule("drop", "pod")),
    "address-removed": relabelled(rule("labeldrop", regex="__address__")),
    "address-with-slash": relabelled(put("__address__", "http://one.invalid")),
    "timeout-relabelled-too-long": relabelled(put("__scrape_timeout__", "2h")),
}

OAUTH2 = {"clientSecret": key("token"), "tokenUrl": "https://token.invalid"}
REJECTED = {
    "selector-without-values": smon(where(expression("app", "In"))),
    "selector-with-bad-value": smon({"matchLabels": {"app": "o.*"}}),
    "selector-with-bad-operator": pmon(where(expression("app", "Equals", "one"))),
    "unknown-class": smon(spec={"scrapeClass": "gold"}),
    "timeout-above-interval": smon(interval="10s", scrapeTimeout="11s"),
    "timeout-above-servers-interval": pmon(scrapeTimeout="31m"),
    "static-timeout-above-interval": static(scrapeTimeout="31m"),
    "token-file-denied": smon(to="strict", bearerTokenFile="/token"),
    "tls-file-denied": smon(to="strict", tlsConfig={"caFile": "/ca"}),
    "missing-secret-key": smon(authorization={"credentials": key("other")}),
    "missing-config-map-key": pmon(tlsConfig={"ca": {"configMap": key("ca", "trust")}}),
    "missing-oauth2-key": smon(oauth2=OAUTH2 | {"clientId": {"configMap": key("no", "trust")}}),
    "oauth2-without-client": smon(oauth2=OAUTH2 | {"clientId": {}}),
    "basic-auth-without-password": smon(basicAuth={"username": key("user")}),
    "two-credentials": smon(
        authorization={"credentials": key("token")}, bearerTokenSecret=key("user")
    ),
    "basic-authorization": smon(authorization={"type": "Basic", "credentials": key("token")}),
    "authorization-without-credentials": smon(authorization={"type": "Bearer"}),
    "ca-twice": smon(tlsConfig={"caFile": "/ca", "ca": {"secret": key("token")}}),
    "cert-without-key": smon(tlsConfig={"certFile": "/cert"}),
    "tls-versions-crossed": smon(tlsConfig={"minVersion": "TLS13", "maxVersion": "TLS12"}),
    "no-proxy-alone": smon(noProxy="example.invalid"),
    "two-proxies": pmon(proxyUrl="http://proxy.invalid", proxyFromEnvironment=True),
    "lookahead": relabelled(rule("keep", "pod", regex="(?!db).*")),
    "backreference": smon(metricRelabelings=[rule("drop", "pod", regex=r"(a)\1")]),
    "replace-without-target": relabelled(rule("replace", "pod")),
    "hashmod-without-modulus": relabelled(rule("hashmod", "pod", targetLabel="x")),
    "lowercase-with-replacement": relabelled(rule("lowercase", targetLabel="x", replacement="y")),
    "keepequal-with-regex": relabelled(rule("keepequal", "pod", targetLabel="job", regex="a")),
    "labeldrop-with-source": relabelled(rule("labeldrop", "pod", regex="pod")),
    "labelmap-to-nothing": relabelled(rule("labelmap", replacement="")),
}

CASES = {name: build(name) for name, build in (WITH_TARGETS | WITHOUT_TARGETS | REJECTED).items()}


def manifests():
    return [*named_world.manifests(), *CASES.values()]


def monitor_of(case):
    return f"{CASES[case]['metadata']['namespace']}/{case}"
