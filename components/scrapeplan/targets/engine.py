"""Predicts what each server makes of each monitor."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from scrapeplan.inventory import kinds, scrapers
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operator import monitors, openshift, selection, servers
from scrapeplan.inventory.operator.monitors import Monitor
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.resources import Ref
from scrapeplan.inventory.scrapers import OtherMonitor, OtherServer, victoriametrics
from scrapeplan.targets import allocator, gaps, plain_jobs, reuse, vmagent
from scrapeplan.targets.kubernetes.cluster import ClusterView
from scrapeplan.targets.operator import bounds, config_generator
from scrapeplan.targets.operator.rejections import Rejection, rejection
from scrapeplan.targets.plain_jobs import PlainJob, PlainOutcome
from scrapeplan.targets.prometheus import pools
from scrapeplan.targets.prometheus.pools import Pool
from scrapeplan.targets.prometheus.scraping import Target

Status = Literal["not-selected", "rejected", "not-predicted", "predicted"]


@dataclass(frozen=True, slots=True)
class MonitorOutcome:
    """What one server does with one monitor. The server is None if the input has none."""

    server: Server | None
    monitor: Monitor
    status: Status
    # If there are also pools, the rejection is of one endpoint that an allocator drops. `monitor`
    # then lacks that endpoint.
    rejection: Rejection | None = None
    # One for each endpoint, in the monitor's order.
    pools: tuple[Pool, ...] = ()
    # What could not be predicted, and why. With any target at all the status is still
    # "predicted", and then the targets may be incomplete.
    gaps: tuple[str, ...] = ()
    # The size limit that keeps the monitor from being predicted.
    excess: Rejection | None = None

    @property
    def targets(self) -> list[Target]:
        return [target for pool in self.pools for target in pool.targets]


# A monitor, and the `job_settings` of a server that selects it.
_Key = tuple[Ref, str | None]


@dataclass(frozen=True)
class Prediction:
    """The predicted targets of every server, with what became of each monitor.

    Outcomes are sorted by server and monitor; targets by those, then by pool and object.
    """

    outcomes: tuple[MonitorOutcome, ...]
    servers: tuple[Server, ...]
    cluster: ClusterView = field(compare=False, repr=False)
    # The plain jobs that also run. Their targets come last.
    plain: tuple[PlainOutcome, ...] = ()
    # The collectors, allocators and VMAgents. Their outcomes follow those of `servers`.
    other_servers: tuple[OtherServer, ...] = ()

    @property
    def assumes_selection(self) -> bool:
        """Returns whether the input has no server, so that every monitor counts as selected."""
        return not self.servers and _may_assume_server(self.cluster.inventory)

    @cached_property
    def targets(self) -> tuple[Target, ...]:
        of_jobs = (target for outcome in self.plain for target in outcome.pool.targets)
        return (*(target for outcome in self.outcomes for target in outcome.targets), *of_jobs)

    @cached_property
    def distinct(self) -> tuple[MonitorOutcome, ...]:
        """Returns the outcomes with pools, less those that only repeat another server's."""
        first: dict[_Key, MonitorOutcome] = {}
        for outcome in self.outcomes:
            if outcome.pools:
                first.setdefault(_cache_key(outcome.server, outcome.monitor), outcome)
        return tuple(first.values())

    @cached_property
    def unpredicted(self) -> tuple[tuple[Ref, str], ...]:
        """Returns every gap once, with the monitor or the server that it is about."""
        subject_gaps = {
            (outcome.monitor.ref, gap) for outcome in self.outcomes for gap in outcome.gaps
        }
        subject_gaps |= {
            (outcome.written.ref, gap) for outcome in self.plain for gap in outcome.gaps
        }
        with_plain_jobs = {outcome.pool.server for outcome in self.plain}
        for server in self.servers:
            if server.has_additional_configs and server.ref not in with_plain_jobs:
                subject_gaps.add((server.ref, "its additionalScrapeConfigs are kept in a Secret"))
        for other in self.other_servers:
            if other.jobs_field:
                subject_gaps.add((other.ref, f"the jobs in its {other.jobs_field} are not read"))
        return tuple(sorted(subject_gaps))

    def outcomes_of(self, monitor: Ref) -> Sequence[MonitorOutcome]:
        return self._by_monitor.get(monitor, ())

    @cached_property
    def _by_monitor(self) -> Mapping[Ref, Sequence[MonitorOutcome]]:
        index = defaultdict[Ref, list[MonitorOutcome]](list)
        for outcome in self.outcomes:
            index[outcome.monitor.ref].append(outcome)
        return index


def predict(
    inventory: Inventory,
    only: Callable[[Monitor], bool] | None = None,
    jobs: Sequence[PlainJob] = (),
    earlier: Prediction | None = None,
) -> Prediction:
    """Returns what every server does with every monitor. `only` picks the monitors.

    `earlier` is the prediction for a similar inventory. It saves time, and changes no result.
    """
    cluster = ClusterView(inventory)
    known = servers.in_inventory(inventory)
    wanted = list(filter(only, map(monitors.of, inventory.of_kind(*kinds.MONITORS))))
    running: Sequence[Server | None] = (
        [None] if not known and _may_assume_server(inventory) else known
    )
    cache = _still_valid(earlier, inventory) if earlier else {}
    outcomes = []
    for server in running:
        reusable = cache if _may_reuse(server, inventory) else {}
        outcomes += [_outcome(server, monitor, cluster, reusable) for monitor in wanted]
    for other, monitor in scrapers.servers_with_monitors(inventory):
        if only is None or only(monitor):
            outcomes.append(_outcome_under_other_scraper(other, monitor, cluster))
    plain = tuple(plain_jobs.run(job, known, cluster) for job in jobs)
    return Prediction(tuple(outcomes), known, cluster, plain, tuple(scrapers.servers_in(inventory)))


def _may_assume_server(inventory: Inventory) -> bool:
    """Returns whether a default Prometheus may be assumed for an input that has none."""
    is_refused = any(refused.ref.kind in kinds.SERVERS for refused in inventory.refused_in(None))
    return not is_refused and not scrapers.have_replaced_prometheus(inventory)


def _may_reuse(server: Server | None, inventory: Inventory) -> bool:
    """Returns whether outcomes that have the same `job_settings` hold for this server too."""
    if server is None:
        # No `job_settings` show that OpenShift's Prometheus rejects a monitor.
        return not openshift.monitors_user_workloads(inventory)
    # A broken configuration and sharding by zone give gaps that name the server.
    return not gaps.of_configuration(server) and not server.shards_by_zone


def _cache_key(server: Server | None, monitor: Monitor) -> _Key:
    return monitor.ref, server.job_settings if server else None


def _still_valid(earlier: Prediction, inventory: Inventory) -> dict[_Key, MonitorOutcome]:
    """Returns the earlier outcomes that the change cannot have affected.

    An outcome with gaps is never reused, since it depends on which objects are absent.
    """
    changed = reuse.changed_namespaces(earlier.cluster.inventory, inventory)
    if changed is None:
        return {}
    return {
        _cache_key(outcome.server, outcome.monitor): outcome
        for outcome in earlier.distinct
        if not outcome.gaps and all(reuse.is_untouched(pool, changed) for pool in outcome.pools)
    }


def _outcome(
    server: Server | None, monitor: Monitor, cluster: ClusterView, cache: dict[_Key, MonitorOutcome]
) -> MonitorOutcome:
    """Returns what a server does with a monitor. Outcomes with pools are reused from `cache`."""
    inventory = cluster.inventory
    if server and not selection.selects(server, monitor, inventory):
        if doubt := gaps.of_selection(server, monitor, inventory):
            return MonitorOutcome(server, monitor, "not-predicted", gaps=(doubt,))
        return MonitorOutcome(server, monitor, "not-selected")
    if cached := cache.get(key := _cache_key(server, monitor)):
        moved = (
            reuse.rebound(pool, server.ref if server else None, cluster) for pool in cached.pools
        )
        return MonitorOutcome(server, monitor, cached.status, pools=tuple(moved), gaps=cached.gaps)
    outcome = _outcome_of_selected(server, monitor, cluster)
    if outcome.pools:
        cache[key] = outcome
    return outcome


def _outcome_under_other_scraper(
    server: OtherServer, monitor: Monitor, cluster: ClusterView
) -> MonitorOutcome:
    if isinstance(monitor, OtherMonitor) and monitor.doubt:
        return MonitorOutcome(server, monitor, "not-predicted", gaps=(monitor.doubt,))
    if server.ref.kind in victoriametrics.SERVERS:
        monitor = vmagent.as_read(monitor, server)
    return _outcome(server, monitor, cluster, {})


def _outcome_of_selected(
    server: Server | None, monitor: Monitor, cluster: ClusterView
) -> MonitorOutcome:
    """Returns the outcome of a monitor that the server selects: its rejection, or its pools."""
    if excess := bounds.excess(monitor):
        return MonitorOutcome(
            server, monitor, "not-predicted", gaps=(excess.reason,), excess=excess
        )
    if fault := rejection(monitor, server, cluster.inventory):
        return MonitorOutcome(server, monitor, "rejected", rejection=fault)
    if fatal := gaps.of_configuration(server):
        return MonitorOutcome(server, monitor, "not-predicted", gaps=(fatal,))
    jobs = config_generator.jobs_of(monitor, server)
    routes = list(zip(jobs, monitor.endpoints, strict=True))
    denials = [
        allocator.file_access_denial(job, endpoint, monitor, server) for job, endpoint in routes
    ]
    if denial := next(filter(None, denials), None):
        if all(denials):
            return MonitorOutcome(server, monitor, "rejected", rejection=denial)
        kept = (
            endpoint
            for endpoint, denied in zip(monitor.endpoints, denials, strict=True)
            if not denied
        )
        rest = _outcome_of_selected(server, replace(monitor, endpoints=tuple(kept)), cluster)
        return replace(rest, rejection=denial)
    job_pools = tuple(
        pools.run(job, server.ref if server else None, monitor.ref, cluster) for job in jobs
    )
    unknown = {gap for pool in job_pools for gap in gaps.of_pool(pool, monitor.selector)}
    unknown.update(gaps.of_monitor(monitor, server))
    is_known = not unknown or any(pool.targets for pool in job_pools)
    status: Status = "predicted" if is_known else "not-predicted"
    return MonitorOutcome(server, monitor, status, pools=job_pools, gaps=tuple(sorted(unknown)))
