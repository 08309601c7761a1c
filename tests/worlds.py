"""A seeded shop that asks for scrapes in every way at once, with awkward names and some faults."""

import json
import os
import random

from tests import external
from tests.builders import (
    deployment,
    manifest,
    monitor_spec,
    namespace,
    prometheus,
    service,
    service_monitor,
)

SEEDS = range(int(os.environ.get("SEEDS", "6")))
NAMESPACES = ("shop", "no")
NAMES = (
    "web",
    "web-metrics",
    "3scale",
    "a.b",
    "a-b",
    "x" * 62 + "1",
    "x" * 62 + "2",
    "y." * 90 + "y",
)
RULE = {"sourceLabels": ["pod"], "regex": "(.*)", "targetLabel": "a", "replacement": "$1"}
REQUESTS = (
    {},
    {"scrapeplan/endpoints": "[{port: 9102}, {port: http, path: /m, interval: 15s}]"},
    {"scrapeplan/endpoints": json.dumps([{"port": 65535, "relabelings": [RULE]}])},
    {"scrapeplan/endpoints": "[{port: gone}]"},
    {"field.cattle.io/workloadMetrics": '[{"port": 9102, "schema": "HTTPS"}]'},
    {"prometheus.io/scrape": "true"},
    {"prometheus.io/scrape": "true", "prometheus.io/port": "9102", "prometheus.io/param_a": "b"},
    {"prometheus.io/scrape-slow": "True", "prometheus.io/port": "9102, 8080"},
    {"k8s.grafana.com/scrape": "true", "k8s.grafana.com/metrics.portName": "metrics"},
)
CONVENTIONS = ["scrapeplan", "rancher", "prometheus.io", "k8s.grafana.com"]
ADDRESSES = ("192.0.2.1", "192.0.2.2:9187", "[2001:db8::1]:9100", "db.example.com", "b.example:1")
KINDS = ("Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob", "Pod")


def world(seed):
    """Manifests, and a stack's settings."""
    chance = random.Random(seed)
    objects = [
        prometheus(serviceMonitorSelector={"matchLabels": {"release": "a"}}, version="v3.0.0")
    ]
    for each in NAMESPACES:
        objects += [namespace(each), *_in_the_cluster(chance, each), *_outside(chance, each)]
    settings = {
        "owner": "shop.dev",
        "conventions": CONVENTIONS,
        "labels": chance.choice(["convention", "native"]),
        "attach": chance.choice(["name", "label"]),
        "skipCovered": chance.random() < 0.8,
        "endpointDefaults": chance.choice([{}, {"interval": "30s", "relabelings": [RULE]}]),
    }
    return json.loads(json.dumps([objects, settings]))


def _in_the_cluster(chance, space):
    ports = [{"name": "metrics", "port": 80, "targetPort": 9102}, {"name": "http", "port": 8080}]
    # No Service can select these pods.
    only_a_key = {"matchExpressions": [{"key": "app", "operator": "Exists"}]}
    yield deployment("any", chance.choice(REQUESTS), namespace=space, selector=only_a_key)
    for i, name in enumerate(chance.sample(NAMES, 4)):
        # Workloads may share their labels, as a canary does.
        app, kind = f"app{chance.randrange(3)}", chance.choice(KINDS)
        yield _workload(kind, name, space, app, chance.choice(REQUESTS) | chance.choice(REQUESTS))
        yield service(f"s{i}", chance.choice(REQUESTS), ports, space, selector={"app": app})
        if chance.random() < 0.5:
            chosen = [f"{kind}/{name}", {"selector": {"matchLabels": {"app": app}}}]
            subjects = [{"workloads": [each]} for each in chosen] + [{"services": [f"s{i}"]}]
            endpoints = [{"port": chance.choice([9102, "metrics", "http"])}]
            yield monitor_spec(f"m{i}", space, endpoints=endpoints, **chance.choice(subjects))
    links = {
        "field.cattle.io/targetWorkloadIds": f'["{kind.lower()}:{space}:{name}"]',
        "field.cattle.io/serviceIDs": '["s0"]',
    }
    selected = {"release": "a"}
    linked = {"matchLabels": {"cattle.io/metrics": "a"}}
    yield service_monitor("linked", space, selected, links, selector=linked)
    selector = chance.choice([{}, {"matchLabels": {"app": "s1"}}])
    endpoints = [{"port": chance.choice(["metrics", "metrics9102"]), "relabelings": [RULE]}]
    yield service_monitor("by-hand", space, selected, selector=selector, endpoints=endpoints)


def _workload(kind, name, space, app, annotations):
    ports = {"metrics": 9102, "http": 8080}
    spec = deployment(name, annotations, ports, labels={"app": app})["spec"]
    if kind == "Pod":
        pod = spec["template"]["spec"]
        return manifest("v1", kind, name, space, {"app": app}, annotations, spec=pod)
    spec = {"jobTemplate": {"spec": spec}} if kind == "CronJob" else spec
    return manifest("batch/v1" if "Job" in kind else "apps/v1", kind, name, space, spec=spec)


def _outside(chance, space):
    yield external.spec(chance.choice(NAMES), space, addresses=chance.sample(ADDRESSES, 3))
    backends = [external.SELECTING, external.at("192.0.2.3", "2001:db8::3"), {"resolution": "DNS"}]
    yield external.entry(chance.choice(NAMES), space, external.ASKS, **chance.choice(backends))
    asks = chance.choice([None, {"scrapeplan/endpoints": "[{port: 9100}]"}])
    yield external.machine("vm", "192.0.2.4", space, annotations=asks)
