"""The rules of one inventory, beside the scrapes whose series they read."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.operator import monitors
from scrapeplan.rules.firing import FiringJudge
from scrapeplan.rules.loading import selection
from scrapeplan.rules.loading.selection import Loading
from scrapeplan.rules.readers import slo_rules
from scrapeplan.rules.series import scrapes
from scrapeplan.rules.series.index import ScrapeIndex
from scrapeplan.rules.series.remote_write import NO_WRITES, RemoteWrites
from scrapeplan.rules.series.scrapes import Scrape
from scrapeplan.targets.engine import Prediction
from scrapeplan.targets.prometheus.scraping import Target


@dataclass(frozen=True)
class Evaluation:
    """The loaded rules and the indexed scrapes of a prediction.

    Each part is computed on first use, so an input without rules costs nothing.
    """

    prediction: Prediction

    @property
    def inventory(self) -> Inventory:
        return self.prediction.cluster.inventory

    @cached_property
    def loading(self) -> Loading:
        return selection.predict(self.inventory)

    @cached_property
    def loading_with_slos(self) -> Loading:
        """The loaded rules, with the alerts that Sloth and Pyrra will generate from SLOs."""
        return slo_rules.added_to(self.loading, self.inventory)

    @cached_property
    def unlisted(self) -> list[Scrape]:
        """The scrapes that stand for targets which cannot be listed, such as the kubelets."""
        return scrapes.unlisted(self.prediction)

    @cached_property
    def index(self) -> ScrapeIndex:
        return self.index_of(self.prediction.targets, self.unlisted, self.loading.writes)

    @cached_property
    def firing(self) -> FiringJudge:
        return FiringJudge(self.loading, self.index, self.inventory)

    @cached_property
    def idle(self) -> ScrapeIndex:
        """What the loaded monitors would scrape, if there were pods for them."""
        idle_scrapes: list[Scrape] = []
        for outcome in self.prediction.outcomes:
            if outcome.gaps:
                continue
            for pool in outcome.pools:
                if not pool.targets or len(pool.services) > 1:
                    match_labels = selectors.equalities(monitors.of(outcome.monitor).selector)
                    idle_scrapes += scrapes.of_pool(pool, match_labels)
        return ScrapeIndex(scrapes.with_copies(idle_scrapes, self.loading.writes))

    @staticmethod
    def index_of(
        targets: Iterable[Target], unlisted: Iterable[Scrape], writes: RemoteWrites = NO_WRITES
    ) -> ScrapeIndex:
        """Indexes the scrapes of these targets and jobs, with the copies that `writes` make."""
        return ScrapeIndex(scrapes.with_copies([*scrapes.of_targets(targets), *unlisted], writes))
