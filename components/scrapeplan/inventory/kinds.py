"""The kinds that scrapeplan uses. Every other kind is ignored."""

from dataclasses import dataclass

OPERATOR = "monitoring.coreos.com/v1"
OPERATOR_ALPHA = "monitoring.coreos.com/v1alpha1"
# Every Istio serves this version; v1 came with 1.22.
_ISTIO = "networking.istio.io/v1beta1"
_RBAC = "rbac.authorization.k8s.io/v1"


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    api_version: str
    plural: str
    short: str = ""
    namespaced: bool = True


KINDS = {
    kind.name: kind
    for kind in (
        Kind("Deployment", "apps/v1", "deployments", "deploy"),
        Kind("StatefulSet", "apps/v1", "statefulsets", "sts"),
        Kind("DaemonSet", "apps/v1", "daemonsets", "ds"),
        Kind("ReplicaSet", "apps/v1", "replicasets", "rs"),
        Kind("ReplicationController", "v1", "replicationcontrollers", "rc"),
        Kind("Job", "batch/v1", "jobs"),
        Kind("CronJob", "batch/v1", "cronjobs", "cj"),
        Kind("Pod", "v1", "pods", "po"),
        Kind("Service", "v1", "services", "svc"),
        Kind("Endpoints", "v1", "endpoints", "ep"),
        Kind("EndpointSlice", "discovery.k8s.io/v1", "endpointslices"),
        Kind("Namespace", "v1", "namespaces", "ns", namespaced=False),
        Kind("Node", "v1", "nodes", "no", namespaced=False),
        Kind("Secret", "v1", "secrets"),
        Kind("ConfigMap", "v1", "configmaps", "cm"),
        Kind("NetworkPolicy", "networking.k8s.io/v1", "networkpolicies", "netpol"),
        Kind("Role", _RBAC, "roles"),
        Kind("RoleBinding", _RBAC, "rolebindings"),
        Kind("ClusterRole", _RBAC, "clusterroles", namespaced=False),
        Kind("ClusterRoleBinding", _RBAC, "clusterrolebindings", namespaced=False),
        Kind("Prometheus", OPERATOR, "prometheuses", "prom"),
        Kind("PrometheusAgent", OPERATOR_ALPHA, "prometheusagents", "promagent"),
        Kind("ServiceMonitor", OPERATOR, "servicemonitors", "smon"),
        Kind("PodMonitor", OPERATOR, "podmonitors", "pmon"),
        Kind("Probe", OPERATOR, "probes", "prb"),
        Kind("ScrapeConfig", OPERATOR_ALPHA, "scrapeconfigs", "scfg"),
        Kind("PrometheusRule", OPERATOR, "prometheusrules", "promrule"),
        Kind("ServiceEntry", _ISTIO, "serviceentries", "se"),
        Kind("WorkloadEntry", _ISTIO, "workloadentries", "we"),
        Kind("PeerAuthentication", "security.istio.io/v1beta1", "peerauthentications", "pa"),
        Kind("Monitor", "scrapeplan/v1", "monitors"),
    )
}

WORKLOADS = (
    "CronJob",
    "DaemonSet",
    "Deployment",
    "Job",
    "Pod",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
)
SERVERS = ("Prometheus", "PrometheusAgent")
MONITORS = ("PodMonitor", "Probe", "ScrapeConfig", "ServiceMonitor")
ENTRIES = ("ServiceEntry", "WorkloadEntry")
# Subjects outside the cluster. A Monitor spec is the subject of its own addresses.
EXTERNAL = ("Monitor", *ENTRIES)

_SPELLINGS = {
    spelling: kind.name
    for kind in KINDS.values()
    for spelling in (kind.name.lower(), kind.plural, kind.short)
    if spelling
}


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def is_used(api_version: str, kind: str) -> bool:
    """Whether this is one of `KINDS`, and not a namesake such as Knative's Service."""
    if kind not in KINDS:
        return False
    group = group_of(api_version)
    return group == group_of(KINDS[kind].api_version) or group == "extensions"


def is_custom(api_version: str) -> bool:
    group = group_of(api_version)
    return "." in group and not group.endswith(".k8s.io")


def content_field(kind: str) -> str:
    """Where an object keeps what it says."""
    return "subsets" if kind == "Endpoints" else "spec"


def spelled(text: str) -> str:
    """The kind that a kubectl spelling (`deploy`, `services`) stands for, else the text itself."""
    return _SPELLINGS.get(text.lower().partition(".")[0], text)
