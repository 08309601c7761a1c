"""One job, run against a cluster. Nothing here knows of monitors or of the operator."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.targets.kubernetes.cluster import ClusterView, Service
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.prometheus import discovery
from scrapeplan.targets.prometheus.jobs import Job, KubernetesDiscovery, StaticGroup
from scrapeplan.targets.prometheus.relabel import RelabelRule
from scrapeplan.targets.prometheus.roles import DiscoveredTarget
from scrapeplan.targets.prometheus.scraping import Scraper, Target, Trace


@dataclass(frozen=True, slots=True)
class Pool:
    """One job's targets, with what discovery reached and why any target was dropped."""

    job: Job
    server: Ref | None
    monitor: Ref
    targets: tuple[Target, ...]
    # What the selector reached, less what a `keep` rule on its own name or labels then excludes:
    # pods under the pod role, and Services otherwise.
    sources: tuple[Pod | Service, ...] = field(repr=False)
    # With no targets: the rule that dropped the last one discovered. None if there was nothing to
    # drop, as when a Service has no pods, or if Prometheus refuses what is left (`invalid`).
    emptied_by: RelabelRule | None
    # Why Prometheus refuses a discovered target that every rule kept.
    invalid: str | None
    dropped_stand_ins: frozenset[RelabelRule] = field(repr=False)
    cluster: ClusterView = field(compare=False, repr=False)

    @property
    def services(self) -> list[Resource]:
        return [
            source.resource
            for source in self.sources
            if isinstance(source, Service) and source.resource
        ]

    @property
    def reads_ingresses(self) -> bool:
        discoveries = self.job.discoveries
        return any(
            isinstance(config, KubernetesDiscovery) and config.role == "ingress"
            for config in discoveries
        )

    @property
    def pods(self) -> list[Pod]:
        """Returns the pods that were reached, or that the reached Services select, in any state."""
        by_ref = {
            pod.ref: pod
            for source in self.sources
            for pod in ([source] if isinstance(source, Pod) else self.cluster.selected_by(source))
        }
        return [by_ref[ref] for ref in sorted(by_ref)]

    def discovered(self, source: Ref | None = None) -> Iterator[DiscoveredTarget]:
        """Yields the targets before relabelling: all that the selector reaches, or one source's.

        That source is a Service or pod, which the selector need not reach.
        """
        for config in self.job.discoveries:
            if isinstance(config, StaticGroup):
                owner = self.cluster.subject_behind(self.monitor)
                if not source:
                    yield from discovery.static_targets(config, owner)
                continue
            if config.role == "ingress":
                every = discovery.ingress_targets(self.job, config, self.cluster)
                yield from (target for target in every if source in (None, target.object))
                continue
            known = self.cluster.pods if config.role == "pod" else self.cluster.services
            if source is None:
                rules = [
                    rule for rule in discovery.filters(self.job, config) if rule.step == "selector"
                ]
                reached = list(discovery.sources(config, rules, self.cluster))
            else:
                is_watched = config.namespaces is None or source.namespace in config.namespaces
                reached = [known[source]] if is_watched and source in known else []
            yield from discovery.discovered(self.job, config, reached, self.cluster)

    def trace(self, found: DiscoveredTarget) -> Trace:
        """Returns what each of the job's relabel rules does to one discovered target."""
        return Scraper(self.job, self.server, self.monitor).trace(found)


def run(job: Job, server: Ref | None, monitor: Ref, cluster: ClusterView) -> Pool:
    """Returns the job's scrape pool. `monitor` is its source, which owns any static targets."""
    sources: list[Pod | Service] = []
    discovered: list[DiscoveredTarget] = []
    excluded_by = None
    for config in job.discoveries:
        if isinstance(config, StaticGroup):
            discovered += discovery.static_targets(config, cluster.subject_behind(monitor))
            continue
        if config.role == "ingress":
            discovered += discovery.ingress_targets(job, config, cluster)
            continue
        filters = discovery.filters(job, config)
        reached = list(discovery.sources(config, filters, cluster))
        sources += reached
        discovered += discovery.discovered(job, config, reached, cluster)
        excluded_by = excluded_by if reached else _first_emptying_filter(config, filters, cluster)
    synced = Scraper(job, server, monitor).sync(discovered)
    last_drop = synced.last_drop if sources or discovered else excluded_by
    return Pool(
        job=job,
        server=server,
        monitor=monitor,
        targets=tuple(sorted(synced.targets, key=_sort_key)),
        sources=tuple(sources),
        emptied_by=None if synced.targets or synced.invalid else last_drop,
        invalid=synced.invalid,
        dropped_stand_ins=frozenset(synced.dropped_stand_ins),
        cluster=cluster,
    )


def _first_emptying_filter(
    config: KubernetesDiscovery, filters: Sequence[RelabelRule], cluster: ClusterView
) -> RelabelRule | None:
    """Returns the first filter that no pod or Service gets past."""
    for i, rule in enumerate(filters):
        if next(discovery.sources(config, filters[: i + 1], cluster), None) is None:
            return rule
    return None


def _sort_key(target: Target) -> tuple[object, ...]:
    return target.object, target.port, target.path, target.url or "", tuple(target.labels.items())
