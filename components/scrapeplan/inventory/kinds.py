"""The kinds that scrapeplan uses. Every other kind is ignored."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from scrapeplan.inventory import readers

OPERATOR = "monitoring.coreos.com/v1"
OPERATOR_ALPHA = "monitoring.coreos.com/v1alpha1"
# Every Istio serves this version; v1 came with 1.22.
_ISTIO = "networking.istio.io/v1beta1"
_CALICO = "crd.projectcalico.org/v1"
_CILIUM = "cilium.io/v2"
_KRUISE = "apps.kruise.io"
_GOOGLE = "monitoring.googleapis.com/v1"
_VICTORIA = "operator.victoriametrics.com/v1beta1"
_RBAC = "rbac.authorization.k8s.io/v1"


@dataclass(frozen=True, slots=True)
class ResourceKind:
    name: str
    api_version: str
    plural: str
    short: str = ""
    namespaced: bool = True
    # The `kind` in manifests, where it differs from `name` because another API group has it too.
    written: str = ""

    @property
    def resource(self) -> str:
        """Returns its name for kubectl and RBAC, such as `rollouts.argoproj.io`."""
        return f"{self.plural}.{group_of(self.api_version)}".rstrip(".")


@dataclass(frozen=True, slots=True, kw_only=True)
class MonitorKind(ResourceKind):
    """How one kind of monitor differs from the others. Code asks this, and not the kind's name."""

    # Starts the names of its scrape pools, and of the two fields by which a server selects it.
    prefix: str
    # The list whose items become one scrape job each. With None, the spec is the only job.
    endpoints_field: str | None = None
    # What its `selector` is matched against. With None, it has no selector.
    selects: Literal["Pod", "Service"] | None = None
    # The role of its Kubernetes discovery. `serviceDiscoveryRole` may turn endpoints into slices.
    role: Literal["endpoints", "pod"] | None = None
    has_static_configs: bool = False
    # Whether Prometheus asks a prober about each target, in place of scraping it.
    has_prober: bool = False
    # An endpoint's fields that pick a port. The first that is set wins; the second takes a number.
    port_fields: tuple[str, ...] = ()
    interval_field: str = "interval"
    path_field: str = "path"
    # Whether a server's `arbitraryFSAccessThroughSMs.deny` applies to it.
    can_be_denied_files: bool = False
    # Whether its fields are named, and validated, as prometheus-operator's are.
    has_operator_schema: bool = True

    @property
    def selector_field(self) -> str:
        return f"{self.prefix}Selector"

    @property
    def namespace_selector_field(self) -> str:
        return f"{self.prefix}NamespaceSelector"


@dataclass(frozen=True, slots=True, kw_only=True)
class CustomWorkload(ResourceKind):
    """A custom resource that runs the pod template at `spec.template`."""

    # The kind that the workload creates for each revision, named NAME-SUFFIX. With None, it
    # controls its pods directly.
    revisions: Literal["ReplicaSet", "ReplicationController"] | None = None
    # The label that tells the pods of one revision from those of the next.
    revision_label: str = "controller-revision-hash"


CUSTOM_WORKLOADS = {
    kind.name: kind
    for kind in (
        CustomWorkload(
            "Rollout",
            "argoproj.io/v1alpha1",
            "rollouts",
            "ro",
            revisions="ReplicaSet",
            revision_label="rollouts-pod-template-hash",
        ),
        CustomWorkload(
            "DeploymentConfig",
            "apps.openshift.io/v1",
            "deploymentconfigs",
            "dc",
            revisions="ReplicationController",
            revision_label="deployment",
        ),
        CustomWorkload("CloneSet", f"{_KRUISE}/v1alpha1", "clonesets", "clone"),
        CustomWorkload(
            "AdvancedStatefulSet", f"{_KRUISE}/v1beta1", "statefulsets", written="StatefulSet"
        ),
        CustomWorkload(
            "AdvancedDaemonSet", f"{_KRUISE}/v1alpha1", "daemonsets", written="DaemonSet"
        ),
    )
}

MONITOR_KINDS = {
    kind.name: kind
    for kind in (
        MonitorKind(
            "ServiceMonitor",
            OPERATOR,
            "servicemonitors",
            "smon",
            prefix="serviceMonitor",
            endpoints_field="endpoints",
            selects="Service",
            role="endpoints",
            port_fields=("port", "targetPort"),
            can_be_denied_files=True,
        ),
        MonitorKind(
            "PodMonitor",
            OPERATOR,
            "podmonitors",
            "pmon",
            prefix="podMonitor",
            endpoints_field="podMetricsEndpoints",
            selects="Pod",
            role="pod",
            port_fields=("port", "portNumber", "targetPort"),
        ),
        MonitorKind("Probe", OPERATOR, "probes", "prb", prefix="probe", has_prober=True),
        MonitorKind(
            "ScrapeConfig",
            OPERATOR_ALPHA,
            "scrapeconfigs",
            "scfg",
            prefix="scrapeConfig",
            has_static_configs=True,
            interval_field="scrapeInterval",
            path_field="metricsPath",
        ),
    )
}


def _variant_of(kind: str, name: str, api_version: str, **changes: Any) -> MonitorKind:
    """Returns another scraper's monitor kind, which behaves as the operator's `kind` does."""
    own: dict[str, Any] = {"plural": f"{name.lower()}s", "short": "", "has_operator_schema": False}
    return replace(MONITOR_KINDS[kind], name=name, api_version=api_version, **own | changes)


# The monitors of other scrapers, which `inventory.scrapers` reads. None is ever generated.
OTHER_MONITOR_KINDS = {
    kind.name: kind
    for kind in (
        _variant_of("ServiceMonitor", "VMServiceScrape", _VICTORIA, prefix="serviceScrape"),
        _variant_of("PodMonitor", "VMPodScrape", _VICTORIA, prefix="podScrape"),
        *(
            _variant_of(
                *("PodMonitor", name, _GOOGLE),
                namespaced=name == "PodMonitoring",
                prefix=name,
                endpoints_field="endpoints",
                port_fields=("port", "port"),
            )
            for name in ("ClusterPodMonitoring", "PodMonitoring")
        ),
        *(
            _variant_of(
                *(name, f"Azure{name}", "azmonitoring.coreos.com/v1"),
                plural=MONITOR_KINDS[name].plural,
                written=name,
                has_operator_schema=True,
            )
            for name in ("PodMonitor", "ServiceMonitor")
        ),
    )
}

KINDS = {
    kind.name: kind
    for kind in (
        ResourceKind("Deployment", "apps/v1", "deployments", "deploy"),
        ResourceKind("StatefulSet", "apps/v1", "statefulsets", "sts"),
        ResourceKind("DaemonSet", "apps/v1", "daemonsets", "ds"),
        ResourceKind("ReplicaSet", "apps/v1", "replicasets", "rs"),
        ResourceKind("ReplicationController", "v1", "replicationcontrollers", "rc"),
        ResourceKind("Job", "batch/v1", "jobs"),
        ResourceKind("CronJob", "batch/v1", "cronjobs", "cj"),
        ResourceKind("Pod", "v1", "pods", "po"),
        *CUSTOM_WORKLOADS.values(),
        ResourceKind("Service", "v1", "services", "svc"),
        ResourceKind("Endpoints", "v1", "endpoints", "ep"),
        ResourceKind("EndpointSlice", "discovery.k8s.io/v1", "endpointslices"),
        ResourceKind("Namespace", "v1", "namespaces", "ns", namespaced=False),
        ResourceKind("Node", "v1", "nodes", "no", namespaced=False),
        ResourceKind("Secret", "v1", "secrets"),
        ResourceKind("ConfigMap", "v1", "configmaps", "cm"),
        ResourceKind("NetworkPolicy", "networking.k8s.io/v1", "networkpolicies", "netpol"),
        ResourceKind("CiliumNetworkPolicy", _CILIUM, "ciliumnetworkpolicies", "cnp"),
        ResourceKind(
            "CiliumClusterwideNetworkPolicy",
            _CILIUM,
            "ciliumclusterwidenetworkpolicies",
            "ccnp",
            namespaced=False,
        ),
        # Calico stores its policies under this group, and people write them under another.
        ResourceKind("CalicoNetworkPolicy", _CALICO, "networkpolicies", written="NetworkPolicy"),
        ResourceKind("GlobalNetworkPolicy", _CALICO, "globalnetworkpolicies", namespaced=False),
        ResourceKind("Ingress", "networking.k8s.io/v1", "ingresses", "ing"),
        ResourceKind("ServiceAccount", "v1", "serviceaccounts", "sa"),
        ResourceKind("Role", _RBAC, "roles"),
        ResourceKind("RoleBinding", _RBAC, "rolebindings"),
        ResourceKind("ClusterRole", _RBAC, "clusterroles", namespaced=False),
        ResourceKind("ClusterRoleBinding", _RBAC, "clusterrolebindings", namespaced=False),
        ResourceKind("Prometheus", OPERATOR, "prometheuses", "prom"),
        ResourceKind("PrometheusAgent", OPERATOR_ALPHA, "prometheusagents", "promagent"),
        *MONITOR_KINDS.values(),
        ResourceKind(
            "OpenTelemetryCollector", "opentelemetry.io/v1beta1", "opentelemetrycollectors"
        ),
        ResourceKind("TargetAllocator", "opentelemetry.io/v1alpha1", "targetallocators"),
        ResourceKind("VMAgent", _VICTORIA, "vmagents"),
        ResourceKind("VMSingle", _VICTORIA, "vmsingles"),
        *OTHER_MONITOR_KINDS.values(),
        ResourceKind("ThanosRuler", OPERATOR, "thanosrulers", "ruler"),
        ResourceKind("PrometheusRule", OPERATOR, "prometheusrules", "promrule"),
        ResourceKind("Alertmanager", OPERATOR, "alertmanagers", "am"),
        ResourceKind("AlertmanagerConfig", OPERATOR_ALPHA, "alertmanagerconfigs", "amcfg"),
        ResourceKind("ServiceEntry", _ISTIO, "serviceentries", "se"),
        ResourceKind("WorkloadEntry", _ISTIO, "workloadentries", "we"),
        ResourceKind(
            "PeerAuthentication", "security.istio.io/v1beta1", "peerauthentications", "pa"
        ),
        *(
            ResourceKind(name, row.api_version, row.plural, namespaced=row.namespaced)
            for name, row in readers.TYPES.items()
        ),
        ResourceKind("Monitor", "scrapeplan/v1", "monitors"),
    )
}

BUILT_IN_WORKLOADS = (
    "CronJob",
    "DaemonSet",
    "Deployment",
    "Job",
    "Pod",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
)
WORKLOADS = (*BUILT_IN_WORKLOADS, *CUSTOM_WORKLOADS)
SERVERS = ("Prometheus", "PrometheusAgent")
# What loads PrometheusRules.
RULERS = ("Prometheus", "ThanosRuler")
# What decides where alerts go. Only a part of each is kept, so they have outlines too.
ALERTING = ("Alertmanager", "AlertmanagerConfig")
# Autoscalers, analyses and SLOs. Only their queries are kept, beside an outline of the rest.
READERS = tuple(readers.TYPES)
# No plan depends on these, so they must never stop or wake a run that writes.
ONLY_FOR_REPORTS = (*ALERTING, *READERS)
MONITORS = tuple(sorted(MONITOR_KINDS))
OTHER_SERVERS = ("OpenTelemetryCollector", "TargetAllocator", "VMAgent", "VMSingle")
OTHER_MONITORS = tuple(sorted(OTHER_MONITOR_KINDS))
OTHER_SCRAPERS = (*OTHER_SERVERS, *OTHER_MONITORS)
ALL_MONITORS = (*MONITORS, *OTHER_MONITORS)
# The operator's monitors that find their targets with a label selector.
SELECTING_MONITORS = tuple(name for name in MONITORS if MONITOR_KINDS[name].selects)
ENDPOINTS_FIELDS = tuple(filter(None, (kind.endpoints_field for kind in MONITOR_KINDS.values())))
ENTRIES = ("ServiceEntry", "WorkloadEntry")
# Subjects outside the cluster. A Monitor spec is the subject of its own addresses.
EXTERNAL = ("Monitor", *ENTRIES)

_SPELLINGS = {
    spelling: kind.name
    for kind in KINDS.values()
    for spelling in (kind.name.lower(), "" if kind.written else kind.plural, kind.short)
    if spelling
}


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


_NAMES = {
    **{("extensions", name): name for name in KINDS},
    # OpenShift 3 served it in the core group, and `oc` still takes that.
    ("", "DeploymentConfig"): "DeploymentConfig",
    **{
        (group_of(kind.api_version), kind.written or kind.name): kind.name
        for kind in KINDS.values()
    },
}


def name_of(api_version: str, kind: str) -> str | None:
    """Returns a type's key in `KINDS`. None for any other, such as Knative's Service."""
    return _NAMES.get((group_of(api_version), kind))


def is_used(api_version: str, kind: str) -> bool:
    """Returns whether scrapeplan reads objects of this type."""
    return name_of(api_version, kind) is not None


def is_custom(api_version: str) -> bool:
    """Returns whether the API group belongs to a CRD, and not to Kubernetes itself."""
    group = group_of(api_version)
    return "." in group and not group.endswith(".k8s.io")


def content_field(kind: str) -> str:
    """Returns the top-level field that holds an object's content."""
    return "subsets" if kind == "Endpoints" else "spec"


def from_kubectl_spelling(text: str) -> str:
    """Returns the kind for a kubectl spelling such as `deploy`, or else the text itself."""
    return _SPELLINGS.get(text.lower().partition(".")[0], text)
