"""Puts manifests into a sandbox, and notes what the real operator and Prometheus make of them."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import sandbox
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.sources.cluster import listing
from scrapeplan.sources.cluster.api import Api
from tests import builders
from tests.conformance import comparison, objects


class Observation(NamedTuple):
    # The whole cluster as scrapeplan reads it, with the keys of the manifests' Secrets.
    inventory: Inventory
    targets: list
    # Pairs of a server's name and a monitor's `namespace/name`.
    rejected: set


@contextmanager
def started():
    with sandbox.start(prometheus=True) as box:
        # The sandbox's own server would scrape every target of every suite.
        box.kubectl("delete", "prometheus", "sandbox", "--namespace=monitoring")
        yield box


def observe(box, manifests, extra_jobs=()):
    """`extra_jobs` run on the first server."""
    servers = [each for each in manifests if each["kind"] in kinds.SERVERS]
    _populate(box, [each for each in manifests if each["kind"] not in kinds.SERVERS])
    # Last, or the operator would write their configuration again for each monitor.
    box.apply(servers)
    shards = [(each, n) for each in servers for n in range(each["spec"].get("shards", 1))]
    jobs = [extra_jobs, *[()] * len(shards)]
    with _terminating(box, manifests), ThreadPoolExecutor(len(shards)) as pool:
        results = list(pool.map(lambda shard, extra: _run(box, *shard, extra), shards, jobs))
        with mock.patch.dict(os.environ, {"KUBECONFIG": str(box.kubeconfig)}):
            live = listing.read(Api(), namespaces=None, required=())
    _kubectl(box, servers, "delete")
    secrets = builders.inventory(*(m for m in manifests if m["kind"] in ("Secret", "ConfigMap")))
    return Observation(
        live.overlay(secrets),
        [target for targets, _ in results for target in targets],
        {pair for _, pairs in results for pair in pairs},
    )


def _populate(box, manifests):
    box.apply(manifests)
    for each in manifests:
        if each["kind"] == "CronJob":
            name, namespace = each["metadata"]["name"], each["metadata"]["namespace"]
            # Named as the controller names a run, after its minute.
            run = ("job", f"{name}-29500000", f"--from=cronjob/{name}", f"--namespace={namespace}")
            box.kubectl("create", *run)
    box.settle()


@contextmanager
def _terminating(box, manifests):
    """Deletes the held pods, and lets them go after the block: `settle` does not expect them."""
    held = [each for each in manifests if objects.HOLD in each["metadata"].get("finalizers", ())]
    if held:
        _kubectl(box, held, "delete", "--wait=false")
    try:
        yield
    finally:
        if held:
            release = ("--type=merge", '--patch={"metadata": {"finalizers": null}}')
            _kubectl(box, held, "patch", *release)


def _kubectl(box, manifests, *args):
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
    box.kubectl(*args, "--filename=-", stdin=listing)


def _run(box, server, shard, extra_jobs):
    name, namespace = server["metadata"]["name"], server["metadata"]["namespace"]
    is_agent = server["kind"] == "PrometheusAgent"
    with box.prometheus_for(namespace, name, shard, agent=is_agent) as prometheus:
        if extra_jobs:
            prometheus.set_extra_jobs(extra_jobs)
        active = prometheus.settle()
        rejections = prometheus.rejections()
    targets = [comparison.real(comparison.shard_name(name, shard), each) for each in active]
    return targets, {(name, f"{each.namespace}/{each.name}") for each in rejections}
