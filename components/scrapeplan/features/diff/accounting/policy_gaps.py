"""Edits to network policies whose effect the prediction of targets does not show."""

import re
from collections.abc import Iterator, Sequence

from scrapeplan.features.diff.accounting.changes import (
    ChangedObject,
    changes_content,
    unknown_if_edited,
)
from scrapeplan.features.diff.records import Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.wording import some
from scrapeplan.inventory import cilium, kinds
from scrapeplan.inventory.kubernetes import network_policies, selectors
from scrapeplan.inventory.kubernetes.network_policies import NetworkPolicy, PolicyPort, TrafficRule
from scrapeplan.inventory.resources import Json, Ref, as_text
from scrapeplan.targets.changes import TargetChange
from scrapeplan.targets.prometheus.jobs import KubernetesDiscovery
from scrapeplan.targets.prometheus.scraping import Target

# Any peer, on any port.
_EVERYTHING = (None, None)
_NAMES_A_SCRAPER = re.compile(r"(?i)monitoring|observability|prometheus|vmagent|victoria|alloy")


def between(
    before: Side, after: Side, changes: Sequence[ChangedObject], certain: Sequence[TargetChange]
) -> Iterator[Unknown]:
    """Yields each such edit. `certain` are the changes to targets that are known."""
    yield from _policies_beyond_listed_targets(changes, before, after)
    yield from _narrowed_admissions(changes, before, after)
    yield from _ports_behind_unjudged_policies(after, certain)


def _policies_beyond_listed_targets(
    changes: Sequence[ChangedObject], before: Side, after: Side
) -> Iterator[Unknown]:
    """Yields the edited network policies that may govern unlisted pods, or the way of alerts."""
    for change in changes:
        is_policy = change.ref.kind in ("NetworkPolicy", *cilium.KINDS)
        if not is_policy or change.outlined_group is not None or not changes_content(change):
            continue
        versions = filter(None, (change.before, change.after))
        policies = [policy for version in versions for policy in cilium.views(version)]
        jobs = (
            job
            for job in after.unlisted
            if any(_may_govern(policy, job, after) for policy in policies)
        )
        if job := next(jobs, None):
            reason = f"the pods that {job.monitor} scrapes are not in the input"
            yield from unknown_if_edited(change.before, change.after, reason)
        elif any(_may_stop_alerts(policy, after) for policy in policies):
            reason = "whether it lets alerts and samples through is not worked out"
            yield from unknown_if_edited(change.before, change.after, reason)
        elif clients := some(_clients_shut_out(policies, before, after)):
            reason = f"whether it lets {clients} reach Prometheus is not worked out"
            yield from unknown_if_edited(change.before, change.after, reason)


def _clients_shut_out(edited: Sequence[NetworkPolicy], before: Side, after: Side) -> Iterator[str]:
    """Yields the autoscalers, analyses and remote writers of each server that now admits less."""
    for server in after.inventory.of_kind(*kinds.SERVERS):
        if not any(_guards(policy, server.ref, after) for policy in edited):
            continue
        old, new = (_admissions_to(server.ref, side) for side in (before, after))
        is_denied = any(policy.denies for policy in edited)
        if not is_denied and (_EVERYTHING in new or old <= new):
            continue
        yield from (reader.name for reader in after.readers if server.ref in (reader.servers or ()))
        for sender, writes in after.analysis.rules.loading.writes.by_sender.items():
            if any(write.receiver == server.ref for write in writes):
                yield str(sender)


def _guards(policy: NetworkPolicy, server: Ref, side: Side) -> bool:
    """Returns whether a policy governs the connections to a server's pods."""
    cluster, namespace = side.analysis.prediction.cluster, policy.ref.namespace or None
    pods = cluster.pods_matching(_pod_selector(policy), namespace)
    return "ingress" in policy.rules and any(pod.owner == server for pod in pods)


def _admissions_to(server: Ref, side: Side) -> set[tuple[str | None, PolicyPort | None]]:
    """Returns each peer that may connect to a server, with each port. None stands for all."""
    objects = side.inventory.of_kind("NetworkPolicy", *cilium.KINDS)
    views = (view for policy in objects for view in cilium.views(policy) if not view.denies)
    guarding = [view for view in views if _guards(view, server, side)]
    admissions = {
        (peer, port)
        for view in guarding
        for rule in view.rules["ingress"]
        for peer in [*map(repr, rule.peers)] or (None,)
        for port in rule.ports or (None,)
    }
    return admissions if guarding else {_EVERYTHING}


def _narrowed_admissions(
    changes: Sequence[ChangedObject], before: Side, after: Side
) -> Iterator[Unknown]:
    """Yields the policies that stop admitting a scraper to pods that have no listed target.

    The rule itself shows that the pods are scraped, as by a monitor that their operator makes.
    """
    for change in changes:
        old, is_policy = change.before, change.ref.kind in ("NetworkPolicy", *cilium.KINDS)
        if old is None or not is_policy or change.outlined_group is not None:
            continue
        namespace = old.ref.namespace
        remaining = after.inventory.of_kind("NetworkPolicy", *cilium.KINDS, namespace=namespace)
        views = [view for policy in remaining for view in cilium.views(policy)]
        # A policy that leaves together with whatever makes pods has nothing left to admit to.
        is_retired = _leaves_namespace(change, namespace) and any(
            _leaves_namespace(other, namespace)
            for other in changes
            if other.ref.kind in kinds.WORKLOADS or other.outlined_group
        )
        if is_retired or not any("ingress" in view.rules for view in views):
            continue
        scraped = {target.object for target in before.targets}
        for policy in cilium.views(old):
            selector = _pod_selector(policy)
            pods = before.analysis.prediction.cluster.pods_matching(selector, namespace or None)
            covering = (view for view in views if _pod_selector(view) == selector)
            kept = {admission for view in covering for admission in _scraper_admissions(view)}
            lost = _scraper_admissions(policy) - kept
            is_narrowed = any((peer, None) not in kept for peer, _ in lost)
            if is_narrowed and scraped.isdisjoint(pod.owner for pod in pods):
                reason = "it admitted a scraper to pods whose targets are not in the input"
                yield from unknown_if_edited(old, change.after, reason)


def _leaves_namespace(change: ChangedObject, namespace: str) -> bool:
    """Returns whether an object of this namespace was deleted, or moved to another."""
    was_there = change.before is not None and change.before.ref.namespace == namespace
    return was_there and (change.after is None or change.after.ref.namespace != namespace)


def _scraper_admissions(policy: NetworkPolicy) -> set[tuple[str, PolicyPort | None]]:
    """Returns each peer that is named like a scraper, with each port on which it may connect.

    None stands for every port.
    """
    return {
        (repr(peer), port)
        for rule in (() if policy.denies else policy.rules.get("ingress", ()))
        for peer in rule.peers
        if _NAMES_A_SCRAPER.search(as_text([peer.namespace_selector, peer.pod_selector]))
        for port in rule.ports or (None,)
    }


def _may_stop_alerts(policy: NetworkPolicy, side: Side) -> bool:
    """Returns whether a policy bears on what a server sends, or on an Alertmanager's traffic."""
    namespace, prediction = policy.ref.namespace or None, side.analysis.prediction
    servers = side.inventory.of_kind(*kinds.SERVERS) if "egress" in policy.rules else ()
    senders = (
        server.ref
        for server in servers
        if server.spec.get("alerting") or server.spec.get("remoteWrite")
    )
    if any(_may_confine(policy, sender, side) for sender in senders):
        return True
    pods = prediction.cluster.pods_matching(_pod_selector(policy), namespace)
    alertmanagers = {pod.owner for pod in pods if pod.owner.kind == "Alertmanager"}
    is_confined = "egress" in policy.rules and TrafficRule((), ()) not in policy.rules["egress"]
    # Alerts arrive on the port that is scraped, so the prediction covers the ingress of those.
    unscraped = alertmanagers - {target.object for target in prediction.targets}
    return bool(alertmanagers if is_confined else unscraped)


def _may_govern(policy: NetworkPolicy, job: Target, side: Side) -> bool:
    """Returns whether a policy may apply to a job whose targets cannot be listed."""
    namespace, selector = policy.ref.namespace, _pod_selector(policy)
    if job.server and "egress" in policy.rules and _may_confine(policy, job.server, side):
        return True
    known_pods = side.analysis.prediction.cluster.pods_matching(selector, namespace or None)
    if known_pods and selectors.requirements(selector):
        return False
    if service := job.service and side.inventory.get(job.service):
        labels = service.spec.get("selector", {})
        known = [term for term in selectors.requirements(selector) if term["key"] in labels]
        fits = selectors.matches({"matchExpressions": known}, labels)
        return namespace in ("", service.ref.namespace) and fits
    discoveries = (
        discovery for discovery in job.job.discoveries if isinstance(discovery, KubernetesDiscovery)
    )
    return not namespace or any(
        namespace in (discovery.namespaces or ())
        for discovery in discoveries
        if discovery.role != "ingress"
    )


def _pod_selector(policy: NetworkPolicy) -> Json:
    """Returns a policy's selector without the label that only Cilium sees."""
    terms = selectors.requirements(policy.pod_selector or {})
    return {"matchExpressions": [term for term in terms if term["key"] != cilium.SERVICE_ACCOUNT]}


def _may_confine(policy: NetworkPolicy, server: Ref, side: Side) -> bool:
    """Returns whether a policy bears on the server's egress, and that may not be wholly open."""
    if policy.ref.namespace not in ("", server.namespace):
        return False
    neighbours = side.analysis.prediction.cluster.pods_matching({}, server.namespace)
    pod = next((pod.resource for pod in neighbours if pod.owner == server), None)
    if pod is None:
        return True
    if policy.ref.kind in cilium.KINDS:
        return selectors.matches(_pod_selector(policy), pod.labels)

    def isolates(other: NetworkPolicy) -> bool:
        return "egress" in other.rules and selectors.matches(other.pod_selector or {}, pod.labels)

    policies = side.inventory.of_kind("NetworkPolicy", namespace=server.namespace)
    isolating = list(filter(isolates, map(network_policies.of, policies)))
    is_open = any(TrafficRule((), ()) in other.rules["egress"] for other in isolating)
    return isolates(policy) and bool(isolating) and not is_open


def _ports_behind_unjudged_policies(
    after: Side, certain: Sequence[TargetChange]
) -> Iterator[Unknown]:
    """Yields the renumbered ports that a policy of Calico's, or one like it, may not allow."""
    moved = [new for old, new, _ in certain if old and new and old.port != new.port]
    unjudged = (
        {policy.ref for policy in network_policies.unmodelled_policies(after.inventory)}
        if moved
        else ()
    )
    for target in moved:
        doubts = after.analysis.obstacles.doubts.get((target.server, target.pool), ())
        if policies := some(ref for doubt in doubts for ref in doubt.evidence if ref in unjudged):
            scraped = after.inventory.get(target.object) or after.inventory.objects[target.monitor]
            reason = f"is now scraped on port {target.port}, which {policies} may not allow"
            yield Unknown(f"{target.object} {reason}", scraped.locate(), target.object)
