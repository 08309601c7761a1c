"""Jobs that somebody wrote in Prometheus's own format, run beside the monitors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.resources import Location, Ref
from scrapeplan.parsing import regexes
from scrapeplan.targets import gaps
from scrapeplan.targets.kubernetes.cluster import ClusterView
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
    """A scrape job in Prometheus's own format, without its credentials.

    An empty interval or timeout is left to the server.
    """

    job: Job
    location: Location
    # The name of the Secret that the job was read from.
    secret: str | None = None
    # Why the job may have other targets: discoveries that are not modelled.
    gaps: tuple[str, ...] = ()
    # The names of its other settings, such as `proxy_url`, where they are not the default.
    options: tuple[str, ...] = ()
    # Whether a part of the job's URLs was replaced, since it may be a credential.
    is_redacted: bool = False

    @property
    def ref(self) -> Ref:
        return Ref(KIND, "", self.job.name)

    @property
    def opt_ins(self) -> list[str]:
        """Returns the meta labels of the scrape annotations by which it keeps targets."""
        kept = (
            name for rule in self.job.rules if rule.action == "keep" for name in rule.source_labels
        )
        return sorted(set(filter(_OPT_IN.fullmatch, kept)))

    @property
    def probes_services(self) -> bool:
        """Returns whether it probes the Services that have `prometheus.io/probe: "true"`."""
        rules = self.job.rules
        keeps = (
            rule
            for rule in rules
            if rule.action == "keep" and rule.source_labels == (_PROBE_OPT_IN,)
        )
        is_asked = any(regexes.matcher(rule.regex)("true") for rule in keeps)
        return is_asked and any(rule.target_label == "__param_target" for rule in rules)


@dataclass(frozen=True, slots=True)
class PlainOutcome:
    written: PlainJob
    pool: Pool
    gaps: tuple[str, ...]


def run(written: PlainJob, servers: Sequence[Server], cluster: ClusterView) -> PlainOutcome:
    """Returns a plain job's scrape pool in this cluster, with what could not be predicted."""
    server = _server(written, servers)
    job = config_generator.as_additional_config(written.job, server)
    pool = pools.run(job, server.ref if server else None, written.ref, cluster)
    return PlainOutcome(written, pool, tuple(sorted({*written.gaps, *gaps.of_plain_pool(pool)})))


def within(written: PlainJob, namespace: str) -> PlainJob:
    """Returns the job with its discovery narrowed to one namespace."""
    discoveries = tuple(
        config._replace(namespaces=(namespace,))
        for config in written.job.discoveries
        if isinstance(config, KubernetesDiscovery)
        and (config.namespaces is None or namespace in config.namespaces)
    )
    return replace(written, job=replace(written.job, discoveries=discoveries))


def scraped_object(target: Target) -> Ref:
    """Returns the object that is scraped, or an empty Ref for a bare address, whoever lists it."""
    return Ref("", "", "") if target.url and not target.pod else target.object


def _server(written: PlainJob, servers: Sequence[Server]) -> Server | None:
    """Returns the server that runs the job, or None if it is not in the input or is ambiguous."""
    with_additional_configs = [server for server in servers if server.has_additional_configs]
    named = [
        server
        for server in with_additional_configs
        if server.additional_configs_secret == written.secret
    ]
    candidates = named or with_additional_configs
    return candidates[0] if len(candidates) == 1 else None
