"""Plain-text scrapes that Istio's sidecar refuses."""

from collections import defaultdict
from collections.abc import Iterator

from scrapeplan.checks.faults import Fault
from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings.records import Check
from scrapeplan.findings.wording import some
from scrapeplan.inventory import sharing
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.istio import injection
from scrapeplan.inventory.resources import Ref, Resource, dig
from scrapeplan.targets.prometheus.scraping import Target

STRICT_MTLS = Check("istio/strict-mtls", "warning")

_KIND = "PeerAuthentication"
_ROOT_NAMESPACE = "istio-system"
# The agent's and the proxy's own ports, which the sidecar does not intercept.
_OPEN_PORTS = ("15020", "15021", "15090")
_TRAFFIC = "traffic.sidecar.istio.io"


@checker(WholeInput, runs_in_up=True)
def plain_text_scrapes(_whole: WholeInput, context: CheckContext) -> Iterator[Fault]:
    """Yields a fault for each monitor and PeerAuthentication that refuses some of its scrapes."""
    cluster, inventory = context.cluster, context.inventory
    if not inventory.of_kind(_KIND):
        return
    stand_ins = {pod.owner: pod for pod in cluster.pods.values() if pod.is_stand_in}
    refused = defaultdict[tuple[Ref, Ref], list[Target]](list)
    for outcome in context.prediction.outcomes:
        for target in outcome.targets:
            pod = cluster.pods.get(target.pod) if target.pod else stand_ins.get(target.object)
            if not pod or target.scheme != "http" or not _is_intercepted(pod.resource, target.port):
                continue
            if policy := _strict_policy(pod.resource, target.port, inventory):
                monitor = sharing.finding_object(target.monitor, target.service)
                refused[monitor, policy.ref].append(target)
    for (monitor, policy_ref), targets in refused.items():
        what = some(f"{target.object} on :{target.port}" for target in targets)
        message = f"{what} is scraped in plain text, which its sidecar refuses under {policy_ref}"
        fix = (
            "Scrape the merged metrics at :15020/stats/prometheus, make the port PERMISSIVE with "
            "portLevelMtls, or scrape over https with Istio's certificates."
        )
        location = inventory.objects[monitor].locate()
        # A policy that was deleted may have made an exception.
        in_base = inventory.base.of_kind(_KIND) if inventory.base else ()
        evidence = (policy_ref, *(old.ref for old in in_base if inventory.was_deleted(old.ref)))
        yield Fault("network", STRICT_MTLS, message, fix, location, targets, evidence, monitor)


@checker(WholeInput)
def unreadable_policies(_whole: WholeInput, context: CheckContext) -> Iterator[NotChecked]:
    """Yields an entry if some pods have a sidecar, and PeerAuthentications could not be listed."""
    if _KIND not in context.inventory.forbidden:
        return
    if any(injection.SIDECAR_MARK in pod.annotations for pod in context.inventory.of_kind("Pod")):
        yield NotChecked("mTLS", f"the cluster does not let us read {_KIND}s")


def _is_intercepted(pod: Resource, port: int) -> bool:
    """Returns whether the pod has Istio's sidecar, and inbound traffic to this port passes it."""
    annotations = pod.annotations
    included, excluded = (
        annotations.get(f"{_TRAFFIC}/{key}InboundPorts", default).replace(" ", "").split(",")
        for key, default in (("include", "*"), ("exclude", ""))
    )
    is_included = "*" in included or str(port) in included
    is_exempt = str(port) in (*_OPEN_PORTS, *excluded)
    return injection.SIDECAR_MARK in annotations and is_included and not is_exempt


def _strict_policy(pod: Resource, port: int, inventory: Inventory) -> Resource | None:
    """Returns the PeerAuthentication that makes this port STRICT, if one does.

    The narrowest policy that sets a mode decides: the port's, pod's, namespace's or mesh's.
    """
    in_namespace = inventory.of_kind(_KIND, namespace=pod.ref.namespace)
    in_root = inventory.of_kind(_KIND, namespace=_ROOT_NAMESPACE)
    with_selector = [policy for policy in in_namespace if _match_labels(policy)]
    of_pod = _oldest([p for p in with_selector if _match_labels(p).items() <= pod.labels.items()])
    of_namespace = _oldest([policy for policy in in_namespace if not _match_labels(policy)])
    of_mesh = _oldest([policy for policy in in_root if not _match_labels(policy)])
    modes = [(policy, dig(policy.spec, "portLevelMtls", str(port))) for policy in of_pod]
    modes += [(policy, dig(policy.spec, "mtls")) for policy in (*of_pod, *of_namespace, *of_mesh)]
    for policy, mtls in modes:
        if mtls.get("mode", "UNSET") != "UNSET":
            return policy if mtls["mode"] == "STRICT" else None
    return None


def _match_labels(policy: Resource) -> dict[str, str]:
    return dig(policy.spec, "selector", "matchLabels")


def _oldest(policies: list[Resource]) -> list[Resource]:
    """Returns the oldest policy, the only one that Istio uses, in a list of one or none."""
    return sorted(policies, key=lambda policy: policy.metadata.get("creationTimestamp", "~"))[:1]
