"""Whether a pod's flags and Certificate show that it answers a scrape, so that an edit is safe."""

from scrapeplan.checks.scrape import metrics_flags, server_names, tokens
from scrapeplan.checks.scrape.metrics_flags import MetricsServer
from scrapeplan.checks.scrape.rbac import Rbac
from scrapeplan.features.diff.sides import Side
from scrapeplan.inventory import certificates
from scrapeplan.inventory.resources import as_mapping, as_text
from scrapeplan.targets.prometheus.scraping import Target


def server_of(target: Target, side: Side) -> MetricsServer | None:
    """Returns the server that the pod's flags start on the target's port, on every address."""
    pod = metrics_flags.pod_of(target, side.analysis.prediction.cluster)
    server = pod and metrics_flags.server_on(target.port, pod)
    return server if server and server.host in ("", "0.0.0.0", "[::]") else None


def is_accepted(target: Target, side: Side) -> bool:
    """Returns whether the flags ask for the scheme, the name and the token that the job uses."""
    server, prediction = server_of(target, side), side.analysis.prediction
    pod = metrics_flags.pod_of(target, prediction.cluster)
    if not (server and pod) or server.scheme != target.scheme or not is_verified(target, side):
        return False
    rbac = Rbac(side.inventory)
    if not tokens.is_protected(target, pod, server, rbac):
        return True
    return any(
        tokens.is_admitted(target, pod, server, scraper.service_account, rbac)
        for scraper in prediction.servers
        if scraper.ref == target.server
    )


def is_verified(target: Target, side: Side) -> bool:
    """Returns whether the job verifies no certificate, or has the name and CA of the pod's."""
    tls = as_mapping(target.job.credentials.get("tlsConfig"))
    if target.scheme == "http" or tls.get("insecureSkipVerify"):
        return True
    served = server_names.served_certificates(target, side.analysis.prediction.cluster)
    return bool(served) and all(
        certificates.covers(certificate, as_text(tls.get("serverName")))
        and certificate.spec["secretName"] == server_names.ca_secret(target)
        for certificate in served
    )
