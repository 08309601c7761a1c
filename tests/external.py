"""Manifests for targets outside the cluster. Every address is from a documentation range."""

from tests.builders import manifest

ISTIO = "networking.istio.io/v1beta1"
ASKS = {"scrapeplan/endpoints": "[{port: metrics}]"}
SELECTING = {"workloadSelector": {"labels": {"app": "db"}}}


def spec(name="vms", namespace="shop", **fields):
    fields = {"endpoints": [{"port": 9100}]} | fields
    return manifest("scrapeplan/v1", "Monitor", name, namespace, spec=fields)


def entry(name="db", namespace="shop", annotations=None, **fields):
    usual = {
        "hosts": ["b.example.com", "a.example.com"],
        "ports": [{"name": "metrics", "number": 80, "targetPort": 9100}],
        "resolution": "STATIC",
    }
    return manifest(ISTIO, "ServiceEntry", name, namespace, None, annotations, spec=usual | fields)


def machine(name, address, namespace="shop", labels=None, annotations=None, **fields):
    fields = {"address": address, "labels": {"app": "db"}} | fields
    return manifest(ISTIO, "WorkloadEntry", name, namespace, labels, annotations, spec=fields)


def at(*addresses):
    return {"endpoints": [{"address": each} for each in addresses]}


def many(count):
    return [f"2001:db8:1::{n:x}" for n in range(1, count + 1)]
