"""A dual-stack Service has slices in both families, and an older Prometheus scrapes both."""

from collections.abc import Iterator

from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import some
from scrapeplan.targets.kubernetes import backends
from scrapeplan.targets.kubernetes.cluster import ClusterView, Service
from scrapeplan.targets.prometheus import versions
from scrapeplan.targets.prometheus.jobs import Job, KubernetesDiscovery

DUAL_STACK = Check("scrape/dual-stack", "warning")

_ROLE = "endpointslice"
_FAMILY_LABELS = {"__meta_kubernetes_endpointslice_address_type", "__address__"}


@checker(WholeInput, runs_in_up=True)
def dual_stack_duplicates(whole: WholeInput, context: CheckContext) -> Iterator[Finding]:
    """Yields a finding for each endpoint that gets its pods once for each address family."""
    cluster = context.cluster
    for route in whole.working_routes:
        job = route.pool.targets[0].job
        if not _keeps_both_families(job):
            continue
        services = {target.service for target in route.pool.targets if target.service}
        doubled = [ref for ref in services if _is_dual_stack(cluster.services[ref], cluster)]
        if not doubled:
            continue
        message = (
            f"Prometheus {job.version[0]}.{job.version[1]} scrapes each pod behind the dual-stack "
            f"Service {some(ref.qualified for ref in doubled)} twice, by IPv4 and by IPv6, so sums "
            "over its series count it again"
        )
        fix = (
            "Upgrade to Prometheus 3.11, give the Service `ipFamilyPolicy: SingleStack`, or keep "
            "one `__meta_kubernetes_endpointslice_address_type` with a relabeling."
        )
        yield DUAL_STACK.finding(route.about, message, fix, route.locate())


def _keeps_both_families(job: Job) -> bool:
    """Returns whether the job discovers the slices of both families, and filters by neither."""
    roles = {sd.role for sd in job.discoveries if isinstance(sd, KubernetesDiscovery)}
    if job.version >= versions.PRIMARY_FAMILY_ONLY or _ROLE not in roles:
        return False
    filters = (rule for rule in job.rules if rule.action in ("keep", "drop"))
    return all(_FAMILY_LABELS.isdisjoint(rule.source_labels) for rule in filters)


def _is_dual_stack(service: Service, cluster: ClusterView) -> bool:
    """Returns whether the Service's slices or spec show both IPv4 and IPv6.

    PreferDualStack alone is no evidence: on most clusters it gives one family.
    """
    if not service.resource or not service.selector:
        return False
    families = {group.address_type for group in cluster.groups(service, _ROLE) if group.backends}
    return len(families) > 1 or len(backends.families(service.resource)) > 1
