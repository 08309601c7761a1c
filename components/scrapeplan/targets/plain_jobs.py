"""Jobs that somebody wrote in Prometheus's own format, run beside the monitors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from scrapeplan.inventory.resources import Location, Ref
from scrapeplan.inventory.servers import Server
from scrapeplan.parsing import regexes
from scrapeplan.targets import gaps
from scrapeplan.targets.kubernetes.cluster import Cluster
from scrapeplan.targets.operator import config_generator
from scrapeplan.targets.prometheus import pools
from scrapeplan.targets.prometheus.jobs import Job, KubernetesDiscovery
from scrapeplan.targets.prometheus.pools import Pool
from scrapeplan.targets.prometheus.scraping import Target

KIND = "ScrapeJob"
_PROBE_OPT_IN = "__meta_kubernetes_service_annotation_prometheus_io_probe"
_OPT_IN = re.compile(r"__meta_kubernetes_(pod|service)_annotation(present)?_\w*scrape\w*")


@dataclass(frozen=True, slots=True)
class PlainJob:
    """It holds no credential. An empty interval or timeout is left to the server."""

    job: Job
    location: Location
    # The name of the Secret that it was read from.
    secret: str | None = None
    # What it discovers in ways that are not worked out.
    gaps: tuple[str, ...] = ()
    # The names of its other settings, such as `proxy_url`, where they are not the default.
    options: tuple[str, ...] = ()
    # A part of its URLs may be a credential, and has been replaced.
    is_redacted: bool = False

    @property
    def ref(self) -> Ref:
        return Ref(KIND, "", self.job.name)

    @property
    def opt_ins(self) -> list[str]:
        """Returns the meta labels of the scrape annotations by which it keeps targets."""
        kept = (name for r in self.job.rules if r.action == "keep" for name in r.source_labels)
        return sorted(set(filter(_OPT_IN.fullmatch, kept)))

    @property
    def probes_services(self) -> bool:
        """Returns whether it probes the Services that have `prometheus.io/probe: "true"`."""
        rules = self.job.rules
        keeps = (e for e in rules if e.action == "keep" and e.source_labels == (_PROBE_OPT_IN,))
        is_asked = any(regexes.matcher(each.regex)("true") for each in keeps)
        return is_asked and any(each.target_label == "__param_target" for each in rules)


@dataclass(frozen=True, slots=True)
class PlainOutcome:
    written: PlainJob
    pool: Pool
    gaps: tuple[str, ...]


def run(written: PlainJob, servers: Sequence[Server], cluster: Cluster) -> PlainOutcome:
    server = _server(written, servers)
    job = config_generator.additional(written.job, server)
    pool = pools.run(job, server.ref if server else None, written.ref, cluster)
    return PlainOutcome(written, pool, tuple(sorted({*written.gaps, *gaps.of_plain_pool(pool)})))


def within(written: PlainJob, namespace: str) -> PlainJob:
    """Returns the job with its discovery narrowed to one namespace."""
    discoveries = tuple(
        each._replace(namespaces=(namespace,))
        for each in written.job.discoveries
        if isinstance(each, KubernetesDiscovery)
        and (each.namespaces is None or namespace in each.namespaces)
    )
    return replace(written, job=replace(written.job, discoveries=discoveries))


def behind(target: Target) -> Ref:
    """Returns the object that is scraped, or an empty Ref for a bare address, whoever lists it."""
    return Ref("", "", "") if target.url and not target.pod else target.object


def _server(written: PlainJob, servers: Sequence[Server]) -> Server | None:
    """Returns the server that runs the job, or None if it is not in the input or is ambiguous."""
    takers = [each for each in servers if each.has_additional_configs]
    named = [each for each in takers if each.additional_configs_secret == written.secret]
    found = named or takers
    return found[0] if len(found) == 1 else None
