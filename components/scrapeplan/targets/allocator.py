"""What OpenTelemetry's target allocator does after prometheus-operator's code has made the jobs."""

from scrapeplan.inventory.operator.monitors import Monitor, MonitorEndpoint
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.resources import dig
from scrapeplan.inventory.scrapers import OtherServer
from scrapeplan.targets.operator.rejections import Rejection
from scrapeplan.targets.prometheus.jobs import Job

_FILES = (
    ("bearerTokenFile",),
    ("authorization", "credentialsFile"),
    *(("tlsConfig", field) for field in ("caFile", "certFile", "keyFile")),
)


def file_access_denial(
    job: Job, endpoint: MonitorEndpoint, monitor: Monitor, server: Server | None
) -> Rejection | None:
    """Returns why the allocator drops a job that reads a file, or None if it keeps the job.

    Models `filterScrapeConfigs`. The monitor's other jobs stay.
    """
    if not isinstance(server, OtherServer) or not server.denies_files:
        return None
    for *parents, field in _FILES:
        if not dig(job.credentials, *parents).get(field):
            continue
        denies = f"reads a file, which {server.ref} denies to monitors"
        if not dig(endpoint.fields, *parents).get(field):
            fix = "Let the class refer to a Secret instead."
            return Rejection(f"the {field} of its scrape class {denies}", fix, endpoint.path)
        # Only a ServiceMonitor has such a field. The API server drops it from the other kinds.
        if monitor.kind.can_be_denied_files:
            path = (*endpoint.path, *parents, field)
            return Rejection(f"{field} {denies}", "Refer to a Secret instead.", path)
    return None
