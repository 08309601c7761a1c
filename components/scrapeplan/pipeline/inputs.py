"""Everything that one run has read."""

from dataclasses import dataclass, field

from scrapeplan.inventory.index import Inventory
from scrapeplan.pipeline.refusals import Refusals
from scrapeplan.settings import Settings
from scrapeplan.targets.plain_jobs import PlainJob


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
