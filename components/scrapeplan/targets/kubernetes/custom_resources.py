"""Custom resources that may create the Services or pods that a selector finds none of."""

import re
from collections.abc import Iterable

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import custom_workloads, selectors, workloads
from scrapeplan.inventory.resources import Json, Ref, Resource, as_text, dig

_OPERATOR_GROUP = kinds.group_of(kinds.OPERATOR)
# What the operator's own kinds are called in the labels of their pods and Services.
_OPERATED = {
    "Alertmanager": "alertmanager",
    "Prometheus": "prometheus",
    "PrometheusAgent": "prometheus-agent",
    "ThanosRuler": "thanos-ruler",
}
# Common API groups whose resources only configure something that runs elsewhere.
_INERT_GROUPS = (
    "bitnami.com",
    "cert-manager.io",
    "cilium.io",
    "external-secrets.io",
    "keda.sh",
    "kyverno.io",
    "linkerd.io",
    "networking.gke.io",
    "networking.istio.io",
    "route.openshift.io",
    "security.istio.io",
    "telemetry.istio.io",
    "traefik.containo.us",
    "traefik.io",
)
# Groups whose resources deploy any objects at all, and stand for them if they are not rendered.
_DEPLOYER_GROUPS = re.compile(r"fluxcd|argoproj|helm|^$")
# Words that nearly every label or API group has, and that tie a selector to no custom resource.
_COMMON_WORDS = {
    "app",
    "com",
    "dev",
    "instance",
    "io",
    "k8s",
    "kubernetes",
    "metrics",
    "name",
    "org",
}


def possible_creator(
    selector: Json, namespace: str | None, inventory: Inventory
) -> Resource | None:
    """Returns a custom resource, not yet in a cluster, that may create what the selector wants.

    It is looked for in one namespace or (None) in all.
    """
    custom = inventory.custom if namespace is None else inventory.custom_in(namespace)
    servers = [
        resource
        for resource in inventory.of_kind(*kinds.SERVERS, namespace=namespace)
        if resource.origin or "Pod" not in inventory.listed
    ]
    creators = [resource for resource in (*custom, *servers) if _may_create(resource, selector)]
    others = inventory.of_kind(*kinds.CUSTOM_WORKLOADS, namespace=namespace)
    creators += [resource for resource in others if _may_have_other_pods(resource, selector)]
    return min(creators, key=lambda resource: resource.ref, default=None)


def _may_have_other_pods(workload: Resource, selector: Json) -> bool:
    """Returns whether a custom workload's template is unknown, or the selector wants its canary."""
    if not workloads.has_template(workload):
        return workload.origin is not None
    canary = custom_workloads.canary_labels(workload) if workload.ref.kind == "Rollout" else None
    if canary is None or selectors.matches(selector, workloads.pod_labels(workload)):
        return False
    return selectors.matches(selector, canary)


def may_make_pods(group: str, kind: str) -> bool:
    """Returns False for a kind of custom resource that is known to make no pods."""
    return kind == "ScaledJob" or not group.endswith(_INERT_GROUPS)


def is_suggested_by(wanted: Iterable[Json], group: str, custom: Ref) -> bool:
    """Returns whether some label selectors share a word with a resource's name, kind or group.

    Operators label what they make after these. A deployer may make anything, and always counts.
    """
    terms = [term for selector in wanted for term in selectors.requirements(selector)]
    selected = _distinctive_words(as_text([(term["key"], term.get("values")) for term in terms]))
    kind_words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", custom.kind)
    own = _distinctive_words(f"{custom.name} {custom.kind} {kind_words} {group}")
    return bool(_DEPLOYER_GROUPS.search(group) or selected & own)


def _distinctive_words(text: str) -> set[str]:
    return set(re.findall(r"[a-z][a-z0-9]+", text.lower())) - _COMMON_WORDS


def _may_create(resource: Resource, selector: Json) -> bool:
    """Returns whether a custom resource may create pods or Services that the selector matches."""
    kind, group = resource.ref.kind, kinds.group_of(resource.body["apiVersion"])
    if group != _OPERATOR_GROUP:
        return may_make_pods(group, kind)
    if kind not in _OPERATED:
        return False
    app, name = _OPERATED[kind], resource.ref.name
    labels = {
        **dig(resource.spec, "podMetadata", "labels"),
        "app.kubernetes.io/instance": name,
        "app.kubernetes.io/managed-by": "prometheus-operator",
        "app.kubernetes.io/name": app,
        "operator.prometheus.io/name": name,
        app: name,
        f"operated-{app.removesuffix('-agent')}": "true",
    }
    # We do not know every label, so those that we know must agree, and at least one must be used.
    known = [
        requirement
        for requirement in selectors.requirements(selector)
        if requirement["key"] in labels
    ]
    return bool(known) and selectors.matches({"matchExpressions": known}, labels)
