"""Updates, each with the immutable field for which the API server refuses it, if any.

The quick tests hold `inventory/kubernetes/immutable_fields.py` to this table, and the sandbox
holds the table to the real API server.
"""

import copy

from tests.builders import deployment, manifest, service

RBAC = "rbac.authorization.k8s.io"


def workload(kind, app="web", image="example/app", **spec):
    body = deployment(labels={"app": app}, **spec) | {"kind": kind}
    body["spec"]["template"]["spec"]["containers"][0]["image"] = image
    return body


def stateful_set(**fields):
    return workload("StatefulSet", **{"serviceName": "web"} | fields)


def claims(size="1Gi", **spec):
    spec |= {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return [{"metadata": {"name": "data"}, "spec": spec}]


def binding(kind, role="view", user="a"):
    role_ref = {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}
    subjects = [{"apiGroup": RBAC, "kind": "User", "name": user}]
    namespace = "shop" if kind == "RoleBinding" else None
    return manifest(f"{RBAC}/v1", kind, "web", namespace, roleRef=role_ref, subjects=subjects)


def endpoint_slice(family):
    return manifest("discovery.k8s.io/v1", "EndpointSlice", "web", addressType=family, endpoints=[])


def with_pod_label(body):
    body = copy.deepcopy(body)
    body["spec"]["template"]["metadata"]["labels"]["version"] = "2"
    return body


BY_EXPRESSION = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["web"]}]}
WITH_EMPTY_LIST = {"matchLabels": {"app": "web"}, "matchExpressions": []}
EXTERNAL = {"type": "ExternalName", "externalName": "db.example.com"}
NEXT = "example/next"

UPDATES = {
    **{
        f"selector_of_a_{kind}": (workload(kind), workload(kind, "cart"), "spec.selector")
        for kind in ("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet")
    },
    "selector_respelled": (deployment(), deployment(selector=BY_EXPRESSION), "spec.selector"),
    "selector_with_an_empty_list": (deployment(), deployment(selector=WITH_EMPTY_LIST), None),
    "pod_label_added": (deployment(), with_pod_label(deployment()), None),
    "service_name": (stateful_set(), stateful_set(serviceName="other"), "spec.serviceName"),
    "pod_management": (
        stateful_set(),
        stateful_set(podManagementPolicy="Parallel", image=NEXT),
        "spec.podManagementPolicy",
    ),
    "pod_management_spelled_out": (
        stateful_set(),
        stateful_set(podManagementPolicy="OrderedReady", image=NEXT),
        None,
    ),
    "claims": (
        stateful_set(volumeClaimTemplates=claims()),
        stateful_set(volumeClaimTemplates=claims("2Gi"), image=NEXT),
        "spec.volumeClaimTemplates",
    ),
    "claims_spelled_out": (
        stateful_set(volumeClaimTemplates=claims()),
        stateful_set(volumeClaimTemplates=claims(volumeMode="Filesystem"), image=NEXT),
        None,
    ),
    "made_headless": (service(), service(clusterIP="None"), "spec.clusterIP"),
    "given_an_address": (
        service(clusterIP="None"),
        service(clusterIP="10.96.0.77"),
        "spec.clusterIP",
    ),
    "address_left_out": (service(clusterIP="None"), service(), None),
    "external_name_made_headless": (service(**EXTERNAL), service(clusterIP="None"), None),
    "selector_of_a_service": (service(), service(selector={"app": "cart"}), None),
    "address_type": (endpoint_slice("IPv4"), endpoint_slice("IPv6"), "addressType"),
    **{
        f"role_of_a_{kind}": (binding(kind), binding(kind, "edit"), "roleRef")
        for kind in ("ClusterRoleBinding", "RoleBinding")
    },
    "subjects": (binding("RoleBinding"), binding("RoleBinding", user="b"), None),
}
