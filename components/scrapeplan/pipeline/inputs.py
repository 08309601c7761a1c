"""Everything that one run has read."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from scrapeplan.inventory import ownership, scrapers
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref
from scrapeplan.inventory.sharing import SubjectKey
from scrapeplan.pipeline.refusals import Refusals
from scrapeplan.settings import Settings
from scrapeplan.targets.plain_jobs import PlainJob


class ManagedSource(NamedTuple):
    """A source with `manage: true`."""

    # The source's path in the stack file, normalised.
    path: str
    default_namespace: str
    inventory: Inventory


@dataclass(frozen=True, slots=True)
class Inputs:
    settings: Settings
    # The sources, laid over each other in order. Intents come from here alone.
    sources: Inventory
    # None if the run is offline.
    cluster: Inventory | None = None
    # Plain Prometheus jobs that also run. The plan never depends on them.
    jobs: tuple[PlainJob, ...] = ()
    # The time of a watcher's run, in seconds since 1970. Its guard also counts earlier runs.
    watched_at: float | None = None
    # What the cluster has answered about the writes that these inputs lead to.
    refusals: Refusals = field(default_factory=Refusals)
    managed: tuple[ManagedSource, ...] = ()
    # The monitors in the other files and renders, which someone else applies.
    unmanaged: frozenset[Ref] = frozenset()
    # With no stack: the workloads whose annotations only a WorkloadMonitor is known to serve.
    left_to_components: frozenset[SubjectKey] = frozenset()

    def for_prometheus(self) -> "Inputs":
        """Returns these inputs without the objects of scrapers other than Prometheus."""
        cluster = self.cluster and scrapers.without_other_scrapers(self.cluster)
        sources = (
            cluster
            if self.sources is self.cluster
            else scrapers.without_other_scrapers(self.sources)
        )
        return replace(self, sources=sources or self.sources, cluster=cluster)

    @property
    def managed_monitors(self) -> dict[Ref, ManagedSource]:
        """Returns each monitor of the managed sources, with the last source that has it."""
        return {
            monitor.ref: source
            for source in self.managed
            for monitor in source.inventory.of_kind(*ownership.MANAGED_KINDS)
        }
