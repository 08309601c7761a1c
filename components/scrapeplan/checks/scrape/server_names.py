"""A scrape that verifies a name for which the pod's cert-manager Certificate is not issued."""

from collections.abc import Iterator

from scrapeplan.checks.faults import Fault, Route, where_to_edit
from scrapeplan.checks.interface import CheckContext, checker
from scrapeplan.findings.records import Check
from scrapeplan.findings.wording import some
from scrapeplan.inventory import certificates
from scrapeplan.inventory.resources import Json, Resource, as_mapping, as_mappings, as_text
from scrapeplan.targets import metrics_flags
from scrapeplan.targets.kubernetes.cluster import ClusterView
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.prometheus.scraping import Target

SERVER_NAME = Check("scrape/server-name", "error")


@checker(Route, stage="network")
def unverifiable_name(route: Route, context: CheckContext) -> Iterator[Fault]:
    """Yields a fault if the Certificate that the pods serve lacks the name that is verified."""
    tls = as_mapping(route.pool.job.credentials.get("tlsConfig"))
    if not tls or tls.get("insecureSkipVerify") or route.endpoint.has_proxy:
        return
    name, failing, lacking = as_text(tls.get("serverName")), [], list[Resource]()
    for target in route.pool.targets:
        served = served_certificates(target, context.cluster)
        if served and not any(_may_cover(certificate, name) for certificate in served):
            failing.append(target)
            lacking = lacking or served
    if failing:
        first = lacking[0]
        verified = f'the serverName "{name}"' if name else "the pod's IP, as there is no serverName"
        message = (
            f"every scrape fails to verify {verified}: "
            f"{first.ref} is issued for {some(first.spec['dnsNames']) or 'no DNS name'}"
        )
        fix = f"Make tlsConfig.serverName in {where_to_edit(route.monitor)} one of its dnsNames."
        location = route.locate("tlsConfig", "serverName")
        yield Fault("network", SERVER_NAME, message, fix, location, failing, (first.ref,))


def served_certificates(target: Target, cluster: ClusterView) -> list[Resource]:
    """Returns the Certificates of which a target serves one, or none if that is not known.

    A flag may name the mount. Without one, the container must mount the Secret that the monitor
    takes its CA from, and no Secret that is not a Certificate's.
    """
    pod = metrics_flags.pod_of(target, cluster) if target.scheme == "https" else None
    by_secret = certificates.by_secret(cluster.inventory, pod.ref.namespace) if pod else {}
    if pod is None or not by_secret:
        return []
    server = metrics_flags.server_on(target.port, pod)
    if server and (path := server.flags.get(server.program.certificate)):
        mounts = _mounted_secrets(pod, server.container)
        holding = (mount for mount in mounts if f"{path}/".startswith(f"{mount}/"))
        secrets = [mounts.get(max(holding, key=len, default=""), "")]
    else:
        containers = [server.container] if server else metrics_flags.containers(pod.resource)
        mounted = (_mounted_secrets(pod, container).values() for container in containers)
        secrets = [secret for names in mounted for secret in names if secret]
        if ca_secret(target) not in secrets:
            return []
    return [by_secret[secret] for secret in secrets] if by_secret.keys() >= {*secrets} else []


def ca_secret(target: Target) -> str:
    """Returns the Secret in the target's namespace from which its job takes the CA, or ""."""
    ca = as_mapping(as_mapping(target.job.credentials.get("tlsConfig")).get("ca"))
    is_beside = target.monitor.namespace == target.object.namespace
    return as_text(as_mapping(ca.get("secret")).get("name")) if is_beside else ""


def _may_cover(certificate: Resource, name: str) -> bool:
    """Returns False only if verification is certain to fail. With no name, the IP is verified."""
    has_variable = "$" in as_text([name, certificate.spec])
    if name:
        return has_variable or certificates.covers(certificate, name)
    return bool(certificate.spec["ipAddresses"])


def _mounted_secrets(pod: Pod, container: Json) -> dict[str, str]:
    """Returns the Secret at each mount path: "?" for a CSI or projected volume, and else ""."""
    secrets = {
        as_text(volume.get("name")): "?"
        if volume.keys() & {"csi", "projected"} and "serviceAccountToken" not in as_text(volume)
        else as_text(as_mapping(volume.get("secret")).get("secretName"))
        for volume in as_mappings(pod.resource.spec.get("volumes"))
    }
    return {
        as_text(mount.get("mountPath")).rstrip("/"): secrets.get(as_text(mount.get("name")), "")
        for mount in as_mappings(container.get("volumeMounts"))
    }
