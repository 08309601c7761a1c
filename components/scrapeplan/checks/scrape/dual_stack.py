"""A dual-stack Service has slices in both families, and an older Prometheus scrapes both."""

from scrapeplan.checks.faults import Fault, Route
from scrapeplan.findings.records import Check
from scrapeplan.findings.wording import some
from scrapeplan.targets.kubernetes import backends
from scrapeplan.targets.kubernetes.cluster import Cluster, Service
from scrapeplan.targets.prometheus import versions
from scrapeplan.targets.prometheus.jobs import KubernetesDiscovery

DUAL_STACK = Check("scrape/dual-stack", "warning")

_ROLE = "endpointslice"


def fault(route: Route, cluster: Cluster) -> Fault | None:
    """Returns the fault of an endpoint that gets each pod once for each address family."""
    job = route.pool.targets[0].job
    roles = {each.role for each in job.discoveries if isinstance(each, KubernetesDiscovery)}
    if job.version >= versions.PRIMARY_FAMILY_ONLY or _ROLE not in roles:
        return None
    if any(_tells_families_apart(rule.action, rule.source_labels) for rule in job.rules):
        return None
    used = {each.service for each in route.pool.targets if each.service}
    doubled = sorted(ref for ref in used if _is_dual_stack(cluster.services[ref], cluster))
    if not doubled:
        return None
    return Fault(
        "pods",
        DUAL_STACK,
        f"Prometheus {job.version[0]}.{job.version[1]} scrapes each pod behind the dual-stack "
        f"Service {some(ref.qualified for ref in doubled)} twice, by IPv4 and by IPv6, so sums "
        "over its series count it again",
        "Upgrade to Prometheus 3.11, give the Service `ipFamilyPolicy: SingleStack`, or keep one "
        "`__meta_kubernetes_endpointslice_address_type` with a relabeling.",
        route.locate(),
    )


def _tells_families_apart(action: str, source_labels: tuple[str, ...]) -> bool:
    families = ("__meta_kubernetes_endpointslice_address_type", "__address__")
    return action in ("keep", "drop") and any(each in families for each in source_labels)


def _is_dual_stack(service: Service, cluster: Cluster) -> bool:
    """PreferDualStack alone is no evidence: on most clusters it gives one family."""
    if not service.resource or not service.selector:
        return False
    found = {each.address_type for each in cluster.groups(service, _ROLE) if each.backends}
    return len(found) > 1 or len(backends.families(service.resource)) > 1
