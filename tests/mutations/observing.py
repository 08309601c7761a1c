"""What the real programs scrape in each copy of a base. Nothing here asks scrapeplan."""

import json
import re
from collections import defaultdict
from typing import NamedTuple
from urllib.parse import urlsplit

from sandbox import processes
from sandbox.monitoring.operator import Shard
from tests.mutations import edits

_META = "__meta_kubernetes_"
_OPERATOR = "/apis/monitoring.coreos.com/v1"
_CONNECTION = ("scheme", "authorization", "basic_auth", "bearer_token_file", "tls_config")


class Endpoint(NamedTuple):
    """What a target is, whichever pods there are and whichever monitor finds it."""

    # A workload, a Service of the control plane, or "static".
    owner: str
    port: str
    path: str


class Scraped(NamedTuple):
    port_name: str | None
    # The schemes, credentials and TLS settings of its jobs.
    connections: frozenset
    # All that a network plugin would decide by, or None if no NetworkPolicy applies.
    network: str | None


class Observation(NamedTuple):
    # Those that are up on every pod of their owner.
    endpoints: dict
    # Why these may not be what a real cluster would scrape.
    doubt: str | None


def observe(box, copies):
    """Returns an observation for each copy, once the controllers and the operator are done."""
    assert processes.eventually(lambda: _is_reconciled(box))
    box.settle()
    pods, servers = box.api.items("/api/v1/pods"), box.api.items(f"{_OPERATOR}/prometheuses")
    running = {}
    for pod in pods:
        metadata, labels = pod["metadata"], pod["metadata"].get("labels", {})
        if any(each["name"] == "prometheus" for each in pod["spec"]["containers"]):
            name, number = (labels[f"operator.prometheus.io/{key}"] for key in ("name", "shard"))
            running[Shard(metadata["namespace"], name, int(number))] = pod
    # The sandbox admits a pod whose account is absent, but no such account could get a token.
    accounts = {key for each in copies for key in each.held if key.startswith("ServiceAccount/")}
    users = {
        shard: _user(pod)
        for shard, pod in running.items()
        if _has_account(pod, accounts) and pod["spec"].get("automountServiceAccountToken", True)
    }
    scrapes = box.scrape_once(users)

    def observation(copy):
        own = _within(copy, pods)
        shards = [shard for shard in users if shard.namespace.startswith(copy.prefix)]
        found = [(running[shard], *each) for shard in shards for each in scrapes.get(shard, ())]
        doubt = None
        if any(map(_has_failed, _within(copy, servers))) or not scrapes.keys() >= set(shards):
            doubt = "configuration"
        elif any(not _has_account(pod, accounts) for pod in own if pod not in running.values()):
            doubt = "account"
        return Observation(_endpoints(box, copy, own, found), doubt)

    return [observation(copy) for copy in copies]


def _within(copy, objects):
    return [each for each in objects if each["metadata"]["namespace"].startswith(copy.prefix)]


def _is_reconciled(box):
    if any(each["status"]["phase"] != "Active" for each in box.api.items("/api/v1/namespaces")):
        return False
    return box.operator_is_idle() and all(
        _reconciled(each).get("observedGeneration") == each["metadata"]["generation"]
        for plural in ("prometheuses", "alertmanagers")
        for each in box.api.items(f"{_OPERATOR}/{plural}")
    )


def _reconciled(server):
    conditions = server.get("status", {}).get("conditions", ())
    return next((each for each in conditions if each["type"] == "Reconciled"), {})


def _has_failed(server):
    return _reconciled(server).get("reason") == "ReconciliationFailed"


def _account(pod):
    return pod["metadata"]["namespace"], pod["spec"].get("serviceAccountName", "default")


def _user(pod):
    return "system:serviceaccount:{}:{}".format(*_account(pod))


def _has_account(pod, accounts):
    namespace, name = _account(pod)
    return name == "default" or f"ServiceAccount/{namespace}/{name}" in accounts


def _endpoints(box, copy, pods, scrapes):
    by_uid, members = {pod["metadata"]["uid"]: pod for pod in pods}, defaultdict(set)
    for uid, pod in by_uid.items():
        members[_workload(pod)].add(uid)
    up, ways = defaultdict(set), defaultdict(list)
    for server, job, target in scrapes:
        labels, url = target["discoveredLabels"], urlsplit(target["scrapeUrl"])
        uid = labels.get(f"{_META}pod_uid")
        if uid:
            endpoint = Endpoint(_workload(by_uid[uid]), str(url.port), url.path)
        elif service := labels.get(f"{_META}service_name"):
            endpoint = Endpoint(service, str(url.port), url.path)
        else:
            endpoint = Endpoint("static", url.netloc, url.path)
        if target["health"] == "up" and _is_authorized(box, server, job, endpoint):
            up[endpoint].add(uid)
            connection = json.dumps(
                [job.get("scheme", "http").lower(), *map(job.get, _CONNECTION[1:])]
            )
            network = _network(copy, server, by_uid.get(uid), url.port)
            ways[endpoint].append(
                (labels.get(f"{_META}pod_container_port_name"), connection, network)
            )
    return {
        endpoint: Scraped(found[0][0], frozenset(each[1] for each in found), found[0][2])
        for endpoint, found in ways.items()
        if up[endpoint] >= members[endpoint.owner]
    }


def _workload(pod):
    """A workload that was renamed or moved is still the same one."""
    (owner,) = pod["metadata"]["ownerReferences"]
    name = owner["name"].rpartition("-")[0] if owner["kind"] == "ReplicaSet" else owner["name"]
    return re.sub(rf"{edits.SUFFIX}$", "", name)


def _is_authorized(box, server, job, endpoint):
    """Asks the API server what the kubelet or kube-rbac-proxy would ask about a server's token."""
    if job.get("scheme") != "https" or "bearer_token_file" not in job:
        return True
    if not endpoint.path.startswith("/metrics") or endpoint.path.endswith(edits.SUFFIX):
        return True
    review = {"user": _user(server), "groups": ["system:authenticated", "system:serviceaccounts"]}
    if endpoint.owner == "kubelet":
        review["resourceAttributes"] = {
            "verb": "get",
            "resource": "nodes",
            "subresource": "metrics",
        }
    else:
        review["nonResourceAttributes"] = {"verb": "get", "path": endpoint.path}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return box.api.request("POST", path, {"spec": review})["status"]["allowed"]


def _network(copy, server, pod, port):
    """Returns the inputs of the policies on the two pods, without judging them."""
    rules = []
    for direction, subject, peer in (("Egress", server, pod), ("Ingress", pod, server)):
        for spec in _policies_on(copy, subject) if subject else ():
            given = spec.get(direction.lower())
            is_implied = not spec.get("policyTypes") and (given or direction == "Ingress")
            if (is_implied or direction in spec.get("policyTypes", ())) and {} not in (given or ()):
                rules.append([given, port, _identity(copy, subject, peer, json.dumps(given))])
    return json.dumps(rules, sort_keys=True) if rules else None


def _policies_on(copy, pod):
    namespace, labels = pod["metadata"]["namespace"], pod["metadata"]["labels"]
    for key, body in copy.held.items():
        if key.startswith(f"NetworkPolicy/{namespace}/"):
            spec = body.get("spec", {})
            if spec.get("podSelector", {}).get("matchLabels", {}).items() <= labels.items():
                yield spec


def _identity(copy, subject, peer, rules):
    """Returns those labels of the peer and of its namespace that the rules name."""
    if peer is None:
        return None
    namespace = peer["metadata"]["namespace"]
    holders = (peer, copy.held[f"Namespace//{namespace}"])
    named = [
        {k: v for k, v in e["metadata"]["labels"].items() if f'"{k}"' in rules} for e in holders
    ]
    return [namespace == subject["metadata"]["namespace"], *named]
