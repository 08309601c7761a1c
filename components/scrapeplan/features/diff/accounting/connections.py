"""Whether a pod's flags and Certificate show that it answers a scrape, so that an edit is safe."""

from scrapeplan.checks.scrape import server_names, tokens
from scrapeplan.features.diff.accounting.scrape_path import ScrapePath
from scrapeplan.features.diff.sides import Side
from scrapeplan.inventory import certificates
from scrapeplan.inventory.dotted_fields import text_at
from scrapeplan.inventory.resources import as_mapping, as_mappings, as_text
from scrapeplan.targets import metrics_flags
from scrapeplan.targets.metrics_flags import MetricsServer
from scrapeplan.targets.prometheus.scraping import Target

_EVERY_ADDRESS = ("", "0.0.0.0", "[::]")


def server_of(target: Target, side: Side) -> MetricsServer | None:
    """Returns the metrics server that a pod's flags start at the target's address and port."""
    pod = metrics_flags.pod_of(target, side.analysis.prediction.cluster)
    server = pod and metrics_flags.server_on(target.port, pod)
    return server if server and (server.host in _EVERY_ADDRESS or _is_on_pod_ip(server)) else None


def _is_on_pod_ip(server: MetricsServer) -> bool:
    """Returns whether the server's host is a variable that holds the pod's own address."""
    return any(
        server.host.strip("[]") == f"$({variable.get('name')})"
        and text_at(variable, "valueFrom.fieldRef.fieldPath") == "status.podIP"
        for variable in as_mappings(server.container.get("env"))
    )


def is_accepted(old: Target, new: Target, scrapes: ScrapePath) -> bool:
    """Returns whether the pod takes the scheme, name and token that the job uses after a change.

    Where the flags leave that to a default or to the program's author, it must be as it was.
    """
    side = scrapes.after.side
    server, prediction = server_of(new, side), side.analysis.prediction
    pod = metrics_flags.pod_of(new, prediction.cluster)
    if not (server and pod and is_verified(new, side)):
        return False
    old_server = server_of(old, scrapes.before.side)
    is_as_before = keeps_its_scheme(old_server, server) and old.scheme == new.scheme
    if server.scheme != new.scheme and (server.scheme or not is_as_before):
        return False
    if not tokens.may_be_protected(new, server):
        return True
    if is_as_before and old.path == new.path and tokens.token_of(old) == tokens.token_of(new):
        return True
    return any(
        tokens.is_admitted(new, pod, server, scraper.service_account, side.rbac)
        for scraper in prediction.servers
        if scraper.ref == new.server
    )


def keeps_its_scheme(old: MetricsServer | None, new: MetricsServer | None) -> bool:
    """Returns whether the same program keeps its switch for TLS, or is first given one."""
    return bool(old and new and old.program == new.program and old.scheme in ("", new.scheme))


def flags_of_upstream(target: Target, side: Side) -> set[tuple[str, str]]:
    """Returns the containers and flags by which a proxy and the server behind it share a port."""
    proxy = server_of(target, side)
    pod = metrics_flags.pod_of(target, side.analysis.prediction.cluster)
    return {
        (end.container.get("name", ""), flag)
        for server in (metrics_flags.servers(pod.resource) if pod else ())
        if proxy and server.port == proxy.upstream_port and not server.program.upstream
        if proxy.flags[proxy.program.upstream].startswith("http://")
        if server.host in (*_EVERY_ADDRESS, "127.0.0.1", "localhost")
        for end, flag in ((proxy, proxy.program.upstream), (server, server.address))
    }


def is_verified(target: Target, side: Side) -> bool:
    """Returns whether the job verifies no certificate, or has the name and CA of the pod's."""
    tls = as_mapping(target.job.credentials.get("tlsConfig"))
    if target.scheme == "http" or tls.get("insecureSkipVerify"):
        return True
    # A program that is not told of a mounted certificate may make up its own.
    server = server_of(target, side)
    if server and server.program.certificate not in server.flags:
        return False
    served = server_names.served_certificates(target, side.analysis.prediction.cluster)
    return bool(served) and all(
        certificates.covers(certificate, as_text(tls.get("serverName")))
        and certificate.spec["secretName"] == server_names.ca_secret(target)
        for certificate in served
    )
