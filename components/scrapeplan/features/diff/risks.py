"""Edits that may cost targets, where only a running cluster can tell whether they do."""

import re
from collections.abc import Callable, Iterator

from scrapeplan.features.diff.sides import Side
from scrapeplan.inventory import cilium, network_policies, selectors, workloads
from scrapeplan.inventory.network_policies import NetworkPolicy, Rule
from scrapeplan.inventory.resources import Json, Ref, Resource, as_mappings, as_texts, dig
from scrapeplan.targets.prometheus.jobs import KubernetesDiscovery
from scrapeplan.targets.prometheus.scraping import Target

_OPERATOR_IMAGE = re.compile(r"(^|/)prometheus-operator([:@]|$)")
_OPERATOR_SCOPE = re.compile(
    r"(?<!\S)--?((?:deny-|prometheus-instance-)?namespaces|prometheus-instance-selector"
    r"|controller-id|kubelet-service)[= ](\S*)"
)


def operator_scope(workload: Resource) -> dict[str, set[str]] | None:
    """Returns the flags that say what a running prometheus-operator looks after, if this is one."""
    for container in dig(workloads.template(workload), "spec").get("containers", ()):
        if _OPERATOR_IMAGE.search(container.get("image", "")) and not workloads.is_off(workload):
            line = " ".join((*as_texts(container.get("command")), *as_texts(container.get("args"))))
            return {flag: set(value.split(",")) for flag, value in _OPERATOR_SCOPE.findall(line)}
    return None


def left_undone(
    scope_of: Callable[[Resource], object], before: Side, after: Side
) -> Iterator[Resource]:
    """Yields the base's operators whose scope none has now. Other Deployments have None."""
    for was in before.inventory.of_kind("Deployment"):
        if (now := after.inventory.get(was.ref)) and now.body is was.body:
            continue
        running = after.inventory.of_kind("Deployment")
        if (scope := scope_of(was)) is not None and scope not in map(scope_of, running):
            yield was


def riskier_connection(was: Target, now: Target) -> str | None:
    """Returns how the scrape now differs, if only the target can tell whether that works."""
    old, new = (
        {k: v for k, v in e.job.credentials.items() if k != "tlsConfig"} for e in (was, now)
    )
    if old and not new:
        return "without credentials now, which it may refuse"
    if "bearerTokenFile" in old.keys() & new.keys() and old != new:
        return "with another token file now, which the server may lack"
    if was.scheme != now.scheme:
        return f"over {now.scheme} now, which it may not speak"
    skipped = [dig(e.job.credentials, "tlsConfig").get("insecureSkipVerify") for e in (was, now)]
    if now.scheme == "https" and skipped[0] and not skipped[1]:
        return "and verifies its certificate now, which may fail"
    return None


def narrowed_placement(was: Resource, now: Resource) -> str | None:
    """Returns the field, if any, by which a DaemonSet may now run on fewer nodes."""
    old, new = (dig(workloads.template(each), "spec") for each in (was, now))
    selector, affinity = dig(new, "nodeSelector"), dig(new, "affinity", "nodeAffinity")
    tolerated = as_mappings(new.get("tolerations"))
    narrowed = {
        "nodeSelector": any(dig(old, "nodeSelector").get(k) != v for k, v in selector.items()),
        "affinity": affinity and affinity != dig(old, "affinity", "nodeAffinity"),
        "tolerations": any(each not in tolerated for each in as_mappings(old.get("tolerations"))),
    }
    return next((field for field, is_narrowed in narrowed.items() if is_narrowed), None)


def may_govern(policy: NetworkPolicy, job: Target, side: Side) -> bool:
    """Returns whether the policy may apply to a job whose targets cannot be listed."""
    namespace, selector = policy.ref.namespace, _on_pod_labels(policy)
    pods = side.analysis.prediction.cluster.pods_matching(selector, namespace or None)
    if job.server and "egress" in policy.rules and _may_confine(policy, job.server, side):
        return True
    if pods and selectors.requirements(selector):
        return False  # It is meant for pods that we know.
    if service := job.service and side.inventory.get(job.service):
        labels = service.spec.get("selector", {})
        known = [each for each in selectors.requirements(selector) if each["key"] in labels]
        fits = selectors.matches({"matchExpressions": known}, labels)
        return namespace in ("", service.ref.namespace) and fits
    if not namespace:
        return True
    configs = (each for each in job.job.discoveries if isinstance(each, KubernetesDiscovery))
    return any(namespace in (each.namespaces or ()) for each in configs if each.role != "ingress")


def _on_pod_labels(policy: NetworkPolicy) -> Json:
    """Returns a policy's selector without the label that only Cilium sees."""
    wanted = selectors.requirements(policy.pod_selector or {})
    return {"matchExpressions": [each for each in wanted if each["key"] != cilium.SERVICE_ACCOUNT]}


def _may_confine(policy: NetworkPolicy, server: Ref, side: Side) -> bool:
    """Returns whether the policy bears on the server's egress, and that may not be wholly open."""
    if policy.ref.namespace not in ("", server.namespace):
        return False
    known = side.analysis.prediction.cluster.pods_matching({}, server.namespace)
    pod = next((each.resource for each in known if each.owner == server), None)
    if pod is None:
        return True
    if policy.ref.kind in cilium.KINDS:
        return selectors.matches(_on_pod_labels(policy), pod.labels)

    def isolates(each: NetworkPolicy) -> bool:
        return "egress" in each.rules and selectors.matches(each.pod_selector or {}, pod.labels)

    policies = side.inventory.of_kind("NetworkPolicy", namespace=server.namespace)
    isolating = list(filter(isolates, map(network_policies.of, policies)))
    is_open = any(Rule((), ()) in each.rules["egress"] for each in isolating)
    return isolates(policy) and bool(isolating) and not is_open
