"""Everything that gives series: each predicted target, and each job whose targets are not known."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.operator import monitors
from scrapeplan.inventory.resources import Labels, Ref, Resource, as_text
from scrapeplan.parsing import durations
from scrapeplan.rules.series import exporters
from scrapeplan.rules.series.exporters import Exporter
from scrapeplan.rules.series.relabeling import PartialLabels, UnknownValue, Value
from scrapeplan.rules.series.remote_write import RemoteWrites, WriteChain
from scrapeplan.targets.engine import MonitorOutcome, Prediction
from scrapeplan.targets.prometheus import meta_labels
from scrapeplan.targets.prometheus.jobs import Job, KubernetesDiscovery
from scrapeplan.targets.prometheus.pools import Pool
from scrapeplan.targets.prometheus.relabel import RelabelRule
from scrapeplan.targets.prometheus.scraping import Target

# The servers whose series a query sees. None means all.
Scope = frozenset[Ref] | None


@dataclass(frozen=True, eq=False)
class Scrape:
    """One source of series: a predicted target, or all the unknown targets of a job."""

    server: Ref | None
    monitor: Ref
    job: Job
    labels: Mapping[str, Value]
    # None stands for any number of targets that cannot be listed, as with the kubelet.
    target: Target | None = None
    # If not empty, this stands for the copy of the series that remote write gives another server.
    write_chain: WriteChain = ()
    # Whether a reader that names no server sees this copy. It sees one copy of each series.
    is_default_copy: bool = True

    @property
    def store(self) -> Ref | None:
        """The server that holds the series."""
        return self.write_chain[-1].receiver if self.write_chain else self.server

    @property
    def interval_ms(self) -> int:
        return durations.milliseconds_or_zero((self.target or self.job).interval)

    @cached_property
    def relabelings(self) -> tuple[RelabelRule, ...]:
        """The `metricRelabelings`, followed by the `writeRelabelConfigs` on the chain."""
        return sum((write.relabelings for write in self.write_chain), self.job.metric_rules)

    @property
    def object(self) -> Ref:
        """The scraped object, or the monitor if the target is not known."""
        return self.target.object if self.target else self.monitor

    @property
    def endpoint(self) -> Hashable:
        """A key for what is scraped, which stays the same when the labels or the monitor change."""
        if (target := self.target) is None:
            return self.job.name
        return self.object, target.probed or (target.port, target.path)

    @cached_property
    def identity(self) -> Hashable:
        """Two scrapes that agree on this give the same series."""
        labels, job = frozenset(self.labels.items()), self.job
        return (
            self.server,
            self.endpoint,
            labels,
            job.honor_labels,
            job.metric_rules,
            self.write_chain,
        )

    @cached_property
    def exporter(self) -> Exporter | None:
        job, target = self.labels.get("job"), self.target
        names = f"{self.monitor.name} {self.object.name} {job if isinstance(job, str) else ''}"
        port, path = (target.port, target.path) if target else (0, self.job.path)
        return exporters.of_target(names, port, path)

    def is_in(self, scope: Scope) -> bool:
        """Returns whether the server that holds the series may be one of those in the scope."""
        if scope is None:
            return self.is_default_copy
        return self.server is None or self.store in scope


def with_copies(scrapes: Sequence[Scrape], writes: RemoteWrites) -> Sequence[Scrape]:
    """Returns the scrapes, each followed by the copies that other servers get by remote write."""
    if not writes.by_sender:
        return scrapes
    relays = set(filter(writes.is_relay, writes.by_sender))
    copied = []
    for scrape in scrapes:
        # An agent answers no query, so its series count where they arrive.
        is_relayed = scrape.server in relays
        copied.append(replace(scrape, is_default_copy=False) if is_relayed else scrape)
        for chain in writes.chains(scrape.server):
            is_default = is_relayed and chain[-1].receiver not in relays
            copied.append(replace(scrape, write_chain=chain, is_default_copy=is_default))
    return copied


def of_targets(targets: Iterable[Target]) -> list[Scrape]:
    return [
        Scrape(target.server, target.monitor, target.job, _labels(target), target)
        for target in targets
    ]


def _labels(target: Target) -> Mapping[str, Value]:
    """Returns the target's labels. Those that only a running pod has are unknown."""
    if target.url:
        return target.labels
    return {**dict.fromkeys(target.whole.labels, UnknownValue.TARGET), **target.labels}


def unlisted(prediction: Prediction) -> list[Scrape]:
    """Returns the jobs that have targets beyond the predicted ones, with the known labels."""
    scrapes: list[Scrape] = []
    for outcome in prediction.outcomes:
        if outcome.gaps:
            scrapes += _unlisted_of(outcome)
    for plain in prediction.plain:
        if plain.gaps:
            scrapes += of_pool(plain.pool, {})
    return scrapes


def _unlisted_of(outcome: MonitorOutcome) -> Iterator[Scrape]:
    """Yields the scrapes that stand for a monitor's targets which cannot be predicted."""
    monitor = monitors.of(outcome.monitor)
    for pool in outcome.pools:
        yield from of_pool(pool, selectors.equalities(monitor.selector))
    if not outcome.pools:
        pool_name = f"{monitor.kind.prefix}/{monitor.ref.qualified}"
        job = as_text(monitor.spec.get("jobName")) or UnknownValue.TARGET
        server = outcome.server.ref if outcome.server else None
        yield Scrape(server, monitor.ref, Job(pool_name, (), (), "", ""), {"job": job})


def of_pool(pool: Pool, selected: Labels) -> Iterator[Scrape]:
    """Yields what the pool would scrape beyond its targets. `selected` are its matchLabels."""
    served = {target.service for target in pool.targets}
    idle = [service for service in pool.services if service.ref not in served]
    reached = {source.ref.namespace for source in pool.sources}
    discovered = [_service_meta_labels(service) for service in idle]
    for config in pool.job.discoveries or [None]:
        if not isinstance(config, KubernetesDiscovery):
            discovered.append({})
            continue
        role = config.role if config.role in ("pod", "ingress") else "service"
        wanted = {
            meta_labels.names(role, "label", key)[0]: value for key, value in selected.items()
        }
        if config.namespaces is None and not idle:
            discovered.append(wanted)
        for namespace in config.namespaces or ():
            if namespace not in reached or not (idle or pool.targets):
                discovered.append(wanted | {meta_labels.NAMESPACE: namespace})
    for known in discovered:
        if (labels := _target_labels(pool.job, known)) is not None:
            yield Scrape(pool.server, pool.monitor, pool.job, labels)


def _service_meta_labels(service: Resource) -> dict[str, str]:
    return dict(meta_labels.of_service(service))


def _target_labels(job: Job, discovered: Labels) -> dict[str, Value] | None:
    """Relabels a target of which only some meta labels are known. None means it is dropped."""
    has_service = f"{meta_labels.PREFIX}service_name" in discovered

    def others(name: str) -> Value:
        if has_service and name.startswith(f"{meta_labels.PREFIX}service_"):
            return ""
        return UnknownValue.TARGET if name.startswith("__") else ""

    defaults = {"job": job.name, "__scheme__": job.scheme, "__metrics_path__": job.path}
    labels = PartialLabels({**defaults, **discovered}, others)
    if labels.run(rule for rule in job.rules if rule.step != "sharding"):
        return None
    kept = {name: value for name, value in labels.values.items() if value and name[:2] != "__"}
    return {"instance": UnknownValue.TARGET, **kept}
