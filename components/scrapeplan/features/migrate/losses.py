"""Explains why no generated monitor replaces an old target."""

from collections import defaultdict
from collections.abc import Sequence

from scrapeplan.checks.faults import subject_of
from scrapeplan.features.migrate.pairing import pairing_key
from scrapeplan.features.migrate.records import MigratedTarget
from scrapeplan.findings.records import Finding
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.resources import Ref, dig
from scrapeplan.pipeline.analysis import Analysis
from scrapeplan.settings import Settings
from scrapeplan.targets.prometheus.scraping import Target


def with_loss_reasons(
    pairs: Sequence[MigratedTarget], after: Analysis, settings: Settings
) -> list[MigratedTarget]:
    """Returns the pairs, with a reason on each lost one."""
    # The ports and paths of the new targets, by object and host.
    scraped = defaultdict[tuple[Ref, str], set[tuple[int, str]]](set)
    for key in (pairing_key(pair.new) for pair in pairs if pair.new):
        scraped[key[:2]].add(key[2:])
    findings = defaultdict[tuple[str, str], list[Finding]](list)
    for finding in after.findings:
        findings[_subject(finding.object, after)].append(finding)

    def reason(lost: Target) -> str:
        namespace, new_routes = lost.object.namespace, scraped[pairing_key(lost)[:2]]
        if not namespace and lost.probed:
            return "a static target, which no Monitor spec has among its `probe.targets`"
        if not namespace:
            return "a static target, which no Monitor spec has among its `addresses`"
        if not settings.manages(namespace):
            return "its namespace is not among the stack's `namespaces`"
        if lost.probed and settings.prober is None:
            return "the stack has no `prober`"
        if lost.object.kind == "Service" and lost.host == f"{lost.object.name}.{namespace}.svc":
            return "the job scrapes the Service's own address, and monitors scrape each pod"
        pod = after.prediction.cluster.pods.get(lost.pod) if lost.pod else None
        phase = dig(pod.resource.body, "status").get("phase") if pod else None
        if phase not in (None, "Running") and not new_routes:
            return f"the pod is {phase}, and monitors leave such pods out"
        if pairing_key(lost)[2:] in new_routes:
            return "it was scraped more than once, with other labels each time"
        related = [
            finding
            for ref in filter(None, (lost.service, lost.object))
            for finding in findings[_subject(ref, after)]
        ]
        if errors := [finding for finding in related if finding.severity == "error"]:
            return errors[0].message
        if new_routes and ":" not in lost.whole.url.split("/")[2].rpartition("]")[2]:
            return "the job made a target with no port out of a container that declares none"
        if new_routes:
            return (
                f"we scrape only {', '.join(f':{port}{path}' for port, path in sorted(new_routes))}"
            )
        return related[0].message if related else "nothing that scrapeplan reads asks for it"

    return [
        pair._replace(reason=reason(pair.target)) if pair.status == "lost" else pair
        for pair in pairs
    ]


def _subject(ref: Ref, after: Analysis) -> tuple[str, str]:
    """Returns the namespace and subject of a generated object, or else of the object itself."""
    resource = after.inventory.get(ref) if ref.kind in (*kinds.MONITORS, "Service") else None
    return ref.namespace, (resource and subject_of(resource)) or ownership.subject_mark(ref)
