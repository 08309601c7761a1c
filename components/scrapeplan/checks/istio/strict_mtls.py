"""Plain-text scrapes that Istio's sidecar refuses."""

from collections import defaultdict
from collections.abc import Iterator

from scrapeplan.checks.faults import Fault
from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings.records import Check
from scrapeplan.findings.wording import some
from scrapeplan.inventory import istio, sharing
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource, dig
from scrapeplan.targets.engine import Prediction
from scrapeplan.targets.prometheus.scraping import Target

STRICT_MTLS = Check("istio/strict-mtls", "warning")

_KIND = "PeerAuthentication"
_ROOT_NAMESPACE = "istio-system"
# The agent's and the proxy's own ports, which the sidecar does not intercept.
_OPEN_PORTS = ("15020", "15021", "15090")
_TRAFFIC = "traffic.sidecar.istio.io"


def faults(prediction: Prediction) -> Iterator[tuple[Ref, Fault]]:
    """Yields a fault for each monitor and policy, with the object that it is about."""
    cluster, inventory = prediction.cluster, prediction.cluster.inventory
    if not inventory.of_kind(_KIND):
        return
    stand_ins = {pod.owner: pod for pod in cluster.pods.values() if pod.is_stand_in}
    refused = defaultdict[tuple[Ref, Ref], list[Target]](list)
    for target in (each for outcome in prediction.outcomes for each in outcome.targets):
        pod = cluster.pods.get(target.pod) if target.pod else stand_ins.get(target.object)
        is_plain = pod and target.scheme == "http" and _is_intercepted(pod.resource, target.port)
        if pod and is_plain and (policy := _strict(pod.resource, target.port, inventory)):
            refused[sharing.stands_for(target.monitor, target.service), policy.ref].append(target)
    for (monitor, ref), targets in refused.items():
        what = some(f"{each.object} on :{each.port}" for each in targets)
        message = f"{what} is scraped in plain text, which its sidecar refuses under {ref}"
        fix = (
            "Scrape the merged metrics at :15020/stats/prometheus, make the port PERMISSIVE with "
            "portLevelMtls, or scrape over https with Istio's certificates."
        )
        location = inventory.objects[monitor].locate()
        # A policy that was deleted may have made an exception.
        earlier = inventory.base.of_kind(_KIND) if inventory.base else ()
        evidence = (ref, *(each.ref for each in earlier if inventory.was_deleted(each.ref)))
        check = STRICT_MTLS
        yield monitor, Fault("network", check, message, fix, location, targets, evidence)


def not_checked(inventory: Inventory) -> tuple[NotChecked, ...]:
    pods = inventory.of_kind("Pod") if _KIND in inventory.forbidden else ()
    if any(istio.SIDECAR_MARK in each.annotations for each in pods):
        return (NotChecked("mTLS", f"the cluster does not let us read {_KIND}s"),)
    return ()


def _is_intercepted(pod: Resource, port: int) -> bool:
    annotations = pod.annotations
    included, excluded = (
        annotations.get(f"{_TRAFFIC}/{key}InboundPorts", default).replace(" ", "").split(",")
        for key, default in (("include", "*"), ("exclude", ""))
    )
    is_included = "*" in included or str(port) in included
    is_exempt = str(port) in (*_OPEN_PORTS, *excluded)
    return istio.SIDECAR_MARK in annotations and is_included and not is_exempt


def _strict(pod: Resource, port: int, inventory: Inventory) -> Resource | None:
    """Returns the PeerAuthentication that makes this port STRICT, if one does.

    The narrowest policy that sets a mode decides: the port's, pod's, namespace's or mesh's.
    """
    nearby = inventory.of_kind(_KIND, namespace=pod.ref.namespace)
    mesh = inventory.of_kind(_KIND, namespace=_ROOT_NAMESPACE)
    own = _oldest(
        [e for e in nearby if _match_labels(e) and _match_labels(e).items() <= pod.labels.items()]
    )
    wide = [
        each
        for group in (nearby, mesh)
        for each in _oldest([e for e in group if not _match_labels(e)])
    ]
    modes = [(each, dig(each.spec, "portLevelMtls", str(port))) for each in own]
    for policy, mtls in (*modes, *((each, dig(each.spec, "mtls")) for each in (*own, *wide))):
        if mtls.get("mode", "UNSET") != "UNSET":
            return policy if mtls["mode"] == "STRICT" else None
    return None


def _match_labels(policy: Resource) -> dict[str, str]:
    return dig(policy.spec, "selector", "matchLabels")


def _oldest(policies: list[Resource]) -> list[Resource]:
    return sorted(policies, key=lambda each: each.metadata.get("creationTimestamp", "~"))[:1]
