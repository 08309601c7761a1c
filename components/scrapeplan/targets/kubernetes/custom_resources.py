"""Custom resources that may create the Services or pods that a selector finds none of."""

import re
from collections.abc import Iterable, Iterator

from scrapeplan.inventory import kinds
from scrapeplan.inventory.kubernetes import custom_workloads, selectors, workloads
from scrapeplan.inventory.operated import fields, table
from scrapeplan.inventory.operated.making import Operated
from scrapeplan.inventory.resources import Json, Ref, Resource, as_text, dig
from scrapeplan.targets.kubernetes.cluster import ClusterView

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
    kind: str, selector: Json, namespace: str | None, cluster: ClusterView
) -> Resource | None:
    """Returns a custom resource that may create a Pod or Service which the prediction lacks.

    The selector is matched in one namespace or (None) in all.
    """
    inventory = cluster.inventory
    custom = possible_custom_creators(kind, selector, namespace, cluster)
    servers = [
        resource
        for resource in inventory.of_kind(*kinds.SERVERS, namespace=namespace)
        if resource.origin or "Pod" not in inventory.listed
    ]
    creators = [*custom, *(server for server in servers if _may_create(server, selector))]
    others = inventory.of_kind(*kinds.CUSTOM_WORKLOADS, namespace=namespace)
    creators += [resource for resource in others if _may_have_other_pods(resource, selector)]
    return min(creators, key=lambda resource: resource.ref, default=None)


def possible_custom_creators(
    kind: str, selector: Json, namespace: str | None, cluster: ClusterView
) -> Iterator[Resource]:
    """Yields the custom resources that may create more Pods or Services for the selector.

    Where the table has a row for the operator that the selector is meant for, that row decides.
    """
    inventory, terms = cluster.inventory, terms_of(selector)
    meant_rows = [row for row in table.ROWS if _any_matches(row.own_labels, terms)]
    # Kubernetes' own Gateways count only if the selector is meant for a row that reads them.
    no_pods = "|".join(
        [r"gateway\.networking\.k8s\.io/.*", *(row.kinds_without_pods for row in meant_rows)]
    )
    nearby = inventory.custom if namespace is None else inventory.custom_in(namespace)
    # An operator may run the pods of every namespace's resources in its own.
    remote = {row.type for row in meant_rows if row.operator_deployment}
    for resource in inventory.custom if remote else nearby:
        type_name = fields.type_of(resource.body)
        is_nearby = namespace in (None, resource.ref.namespace)
        is_read = fields.KEPT in resource.body
        operated = cluster.operated_by_ref.get(resource.ref) if is_read and meant_rows else None
        if operated and namespace in (None, operated.namespace):
            if operated.row in meant_rows and may_have_more(operated, kind, terms, cluster):
                yield resource
        elif type_name in remote:
            if is_nearby or operated is None:
                yield resource
        elif is_nearby and not re.fullmatch(no_pods, type_name) and _may_create(resource, selector):
            yield resource


def may_add_pods_to(operated: Operated, group: str, custom: Ref, cluster: ClusterView) -> bool:
    """Returns whether `custom`, such as a node pool, may add unpredicted pods to `operated`.

    `group` is the API group of `custom`.
    """
    own = cluster.operated_by_ref.get(custom)
    is_beside = operated.row.type.startswith(f"{group}/") and custom.namespace == operated.namespace
    makes_no_pods = re.fullmatch(operated.row.kinds_without_pods, f"{group}/{custom.kind}")
    is_predicted = own and own.workloads
    return is_beside and not (makes_no_pods or is_predicted or operated.row.operator_deployment)


def terms_of(selector: Json) -> set[str]:
    """Returns the labels that a selector speaks of, as `KEY=VALUE`. The value may be empty."""
    return {
        f"{requirement['key']}={value}"
        for requirement in selectors.requirements(selector)
        for value in requirement.get("values") or [""]
    }


def may_have_more(operated: Operated, kind: str, terms: set[str], cluster: ClusterView) -> bool:
    """Returns whether a resource's real Pods or Services may match where the predicted do not.

    `terms` are what a monitor asks for: labels as `KEY=VALUE`, and ports as `port=NAME`.
    """
    row = operated.row
    if operated.is_patched or _any_matches(row.unmodelled, terms):
        return True
    if kind == "Service" and all(made.ref.kind != kind for made in operated.objects):
        return True
    possible = {*operated.possible_labels}
    possible |= {f"{label.partition('=')[0]}=" for label in possible}
    # A label that the table gives some pod, as a node pool has its Kafka's, is no reason to doubt.
    labels = (dict([term.split("=", 1)]) for term in terms & possible)
    return any(
        not any(pod.operated for pod in cluster.pods_matching({"matchLabels": label}, None))
        for label in labels
    )


def _any_matches(regex: str, terms: Iterable[str]) -> bool:
    return any(re.fullmatch(regex, term) for term in terms)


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
