"""A few exporters, selectors on their series, and changes to the monitors that scrape them."""

from tests.builders import manifest
from tests.conformance import objects
from tests.conformance.objects import META, OPERATOR, rule

SUITE = NAMESPACE = "blind"
PORTS = {"web": 9101, "cart": 9102, "kube-state-metrics": 9103, "node-exporter": 9104}

_GO = 'go_goroutines 5\ngo_info{version="1"} 1\n'
METRICS = {
    9101: _GO
    + 'http_requests_total{code="200",method="get"} 1\n'
    + 'http_requests_total{code="500",method="post"} 1\n'
    + "".join(f'http_seconds_bucket{{le="{le}"}} 1\n' for le in ("0.5", "2.5", "+Inf"))
    + 'errors_total{kind="db"} 1\nqueue_length{service="mail"} 1\n',
    9102: _GO + 'http_requests_total{code="200",method="get"} 1\ncart_items 1\n',
    9103: 'kube_pod_info{namespace="prod",pod="db-0",node="n1"} 1\nkube_node_info{node="n1"} 1\n'
    + 'kube_deployment_spec_replicas{namespace="dev",deployment="db"} 1\n',
    9104: _GO
    + 'node_load1 1\nnode_filesystem_avail_bytes{fstype="ext4"} 1\n'
    + 'node_filesystem_size_bytes{fstype="tmpfs"} 1\n'
    + 'node_cpu_seconds_total{mode="idle"} 1\nnode_cpu_seconds_total{mode="user"} 1\n',
}

# The input says where the series of these come from.
NAMING = [
    *(f'up{{job="{name}"}}' for name in PORTS),
    'up{job=~"web|cart"}',
    'up{job=~"w.*"}',
    'up{service="cart"}',
    'up{job="web",team="a"}',
    'up{job="web",tier=""}',
    'up{job="web",pod=~"web-.*"}',
    'up{namespace="blind",job!="web"}',
    'up{job="web",endpoint="metrics"}',
    'scrape_duration_seconds{job="cart"}',
    'go_goroutines{job="web"}',
    'go_goroutines{job=~"web|cart"}',
    'go_info{job="node-exporter",version="1"}',
    'http_requests_total{job="web"}',
    'http_requests_total{job="web",code="500"}',
    'http_requests_total{job="web",code=~"5.."}',
    'http_requests_total{job="web",code=~"200|500"}',
    'http_requests_total{job="web",team="a"}',
    'http_requests_total{job="web",container="app"}',
    'http_requests_total{job="cart",method="get"}',
    'http_seconds_bucket{job="web"}',
    'http_seconds_bucket{job="web",le="0.5"}',
    'errors_total{job="web",kind="db"}',
    'errors_total{service="web"}',
    'queue_length{job="web",exported_service="mail"}',
    'cart_items{job="cart",zone="z1"}',
    'shop_items{job="cart"}',
    '{__name__=~"http_requests_total|cart_items",job="cart"}',
    '{__name__=~"node_filesystem_.*",job="node-exporter"}',
    'kube_pod_info{job="kube-state-metrics",namespace="prod"}',
    'kube_deployment_spec_replicas{namespace="dev"}',
    "kube_node_info",
    "node_load1",
    'node_filesystem_avail_bytes{fstype="ext4"}',
    'node_cpu_seconds_total{job="node-exporter",mode="idle"}',
    'node_cpu_seconds_total{job="node-exporter",mode!="idle"}',
]
# Only a running Prometheus tells where the series of these come from, or that there are none.
BARE = [
    "errors_total",
    "go_goroutines",
    "http_requests_total",
    'http_requests_total{code="500"}',
    'http_requests_total{job="cart",code="500"}',
    'cart_items{namespace="blind"}',
    'kube_pod_info{pod="db-0"}',
    'never_exported{job="web"}',
    '{__name__=~"errors_.*"}',
]


def workloads():
    found = [objects.suite_namespace(NAMESPACE, SUITE)]
    for name, port in PORTS.items():
        labels, containers = {"app": name}, [objects.container("app", ("metrics", port))]
        replicas = 2 if name == "web" else 1
        own = labels | {"team": "a", "alias": f"{name}-alias"}
        found += [
            objects.workload("Deployment", name, NAMESPACE, labels, containers, replicas=replicas),
            objects.service(name, NAMESPACE, own, labels, [("metrics", port)]),
        ]
    return found


def drop(regex, *labels):
    return rule("drop", *(labels or ["__name__"]), regex=regex)


def keep(regex, *labels):
    return rule("keep", *(labels or ["__name__"]), regex=regex)


def fixed(label, value):
    return rule("replace", targetLabel=label, replacement=value)


def rename(regex, replacement):
    return rule("replace", "__name__", regex=regex, targetLabel="__name__", replacement=replacement)


def metrics(*relabelings):
    return {"metricRelabelings": list(relabelings)}


def targets(*relabelings):
    return {"relabelings": list(relabelings)}


_ZONE, _RENAME = fixed("zone", "z1"), rename("cart_(items)x", "shop_$1")
BASE = {
    "web": {"targetLabels": ["team"]},
    "cart": metrics(_ZONE),
    "kube-state-metrics": {"honorLabels": True},
    "node-exporter": {},
}
_OF_THE_SPEC = ("jobLabel", "selector", "targetLabels")

# Each gives other fields for some monitors. None deletes the monitor.
CHANGES = {
    **{f"delete-{name}": {name: None} for name in PORTS},
    **{f"job-label-of-{name}": {name: {"jobLabel": "alias"}} for name in PORTS},
    **{f"wrong-port-of-{name}": {name: {"port": "http"}} for name in PORTS},
    **{f"drop-all-of-{name}": {name: metrics(drop(".*"))} for name in PORTS},
    "delete-web-and-cart": {"web": None, "cart": None},
    "nothing": {},
    "wrong-selector": {"cart": {"selector": {"matchLabels": {"app": "basket"}}}},
    "job-label-that-is-absent": {"web": {"jobLabel": "none"}},
    "job-by-relabeling": {"web": targets(fixed("job", "www"))},
    "job-by-metric-relabeling": {"web": metrics(fixed("job", "www"))},
    "jobs-swapped": {"web": targets(fixed("job", "cart")), "cart": targets(fixed("job", "web"))},
    "no-target-labels": {"web": {"targetLabels": []}},
    "other-team": {"web": targets(fixed("team", "b"))},
    "new-target-label": {"web": targets(fixed("tier", "front"))},
    "other-namespace": {"cart": targets(fixed("namespace", "other"))},
    "targets-dropped": {"web": targets(drop("web", f"{META}service_name"))},
    "targets-kept": {"web": targets(keep("web", f"{META}service_name"))},
    "pod-label-dropped": {"web": targets(rule("labeldrop", regex="pod"))},
    "service-label-dropped": {"web": targets(rule("labeldrop", regex="service|endpoint"))},
    "drop-by-prefix": {"web": metrics(drop("http_.*"))},
    "drop-one": {"web": metrics(drop("errors_total"))},
    "drop-several": {"web": metrics(drop("errors_total|go_(goroutines|info)"))},
    "drop-is-anchored": {"web": metrics(drop("http"))},
    "drop-up": {"web": metrics(drop("up|scrape_.*"))},
    "drop-go-everywhere": {name: metrics(drop("go_.*")) for name in PORTS},
    "drop-filesystem": {"node-exporter": metrics(drop("node_filesystem_.*"))},
    "drop-by-value": {"web": metrics(drop("500", "code"))},
    "drop-by-regex-of-value": {"web": metrics(drop("5..", "code"))},
    "drop-idle": {"node-exporter": metrics(drop("idle", "mode"))},
    "drop-one-bucket": {"web": metrics(drop(r"http_seconds_bucket;0\.5", "__name__", "le"))},
    "drop-every-bucket": {"web": metrics(drop("http_seconds_bucket;.*", "__name__", "le"))},
    "drop-by-target-label": {"web": metrics(drop("a;errors_.*", "team", "__name__"))},
    "drop-a-namespace": {"kube-state-metrics": metrics(drop("prod", "namespace"))},
    "keep-by-prefix": {"web": metrics(keep("http_.*"))},
    "keep-a-list": {"node-exporter": metrics(keep("node_load1|node_cpu_seconds_total"))},
    "keep-all": {"web": metrics(keep(".+"))},
    "keep-by-value": {"node-exporter": metrics(keep("idle|", "mode"))},
    "keeps-exclude-each-other": {"web": metrics(keep("http_.*"), keep("go_.*"))},
    "labeldrop": {"web": metrics(rule("labeldrop", regex="code"))},
    "labeldrop-of-a-target-label": {"web": metrics(rule("labeldrop", regex="team|container"))},
    "labeldrop-of-exported": {"web": metrics(rule("labeldrop", regex="exported_.*"))},
    "labeldrop-of-nothing": {"web": metrics(rule("labeldrop", regex="id"))},
    "labelkeep": {"cart": metrics(_ZONE, rule("labelkeep", regex="__name__|job|instance"))},
    "label-no-longer-set": {"cart": metrics()},
    "label-set-otherwise": {"cart": metrics(fixed("zone", "z2"))},
    "renamed": {"cart": metrics(_ZONE, rename("cart_(.*)", "shop_$1"))},
    "rename-of-nothing": {"cart": metrics(_ZONE, _RENAME)},
    "prefixed": {"node-exporter": metrics(rename("(.*)", "host_$1"))},
    "no-longer-honored": {"kube-state-metrics": {"honorLabels": False}},
    "now-honored": {"web": {"honorLabels": True}},
}


def monitors(change, prefix=""):
    for name, base in BASE.items():
        if (edit := change.get(name, {})) is None:
            continue
        fields = {"selector": {"matchLabels": {"app": name}}, "port": "metrics"} | base | edit
        spec = {key: fields.pop(key) for key in _OF_THE_SPEC if key in fields}
        spec["endpoints"] = [fields]
        yield manifest(OPERATOR, "ServiceMonitor", prefix + name, NAMESPACE, spec=spec)
