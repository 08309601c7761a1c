"""What is compared: the inputs of two revisions, and the state that each leads to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from scrapeplan.inventory import kinds, scrapers
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline.analysis import Analysis
from scrapeplan.plan.records import Plan
from scrapeplan.sources.revisions import Revision
from scrapeplan.targets import unlisted
from scrapeplan.targets.engine import Outcome
from scrapeplan.targets.prometheus.scraping import Target

# The API server refuses to delete these.
_IMMORTAL = ("default", "kube-public", "kube-system")


@dataclass(frozen=True)
class Side:
    revision: Revision
    plan: Plan
    analysis: Analysis

    @property
    def inventory(self) -> Inventory:
        return self.analysis.inventory

    @cached_property
    def targets(self) -> Sequence[Target]:
        """Returns the predicted targets, less those whose scrapes are certain to fail."""
        return [each for each in self.analysis.prediction.targets if self._works(each)]

    @cached_property
    def unlisted(self) -> Sequence[Target]:
        """Returns a target for each working job whose targets cannot be listed."""
        return [each for each in unlisted.targets(self.analysis.prediction) if self._works(each)]

    def outcome(self, monitor: Ref, server: Ref | None) -> Outcome | None:
        """Returns what a server makes of a monitor, if this side has both."""
        outcomes = self.analysis.prediction.outcomes_of(monitor)
        return next((e for e in outcomes if (e.server.ref if e.server else None) == server), None)

    def deleted_namespaces(self, target: Target) -> list[Ref]:
        """Returns the deleted Namespaces that take the target, its monitor or its server along."""
        if not self._deleted_namespaces:
            return []
        names = {ref.namespace for ref in (target.object, target.monitor, target.server) if ref}
        return [each for each in self._deleted_namespaces if each.name in names]

    @cached_property
    def _deleted_namespaces(self) -> list[Ref]:
        base = self.inventory.base
        refs = (each.ref for each in base.of_kind("Namespace")) if base else ()
        return [e for e in refs if self.inventory.was_deleted(e) and e.name not in _IMMORTAL]

    def _works(self, target: Target) -> bool:
        if self.deleted_namespaces(target):
            return False
        if target.server is None and target.monitor.namespace and self._has_lost_its_servers:
            return False
        return self.analysis.obstacles.failure(target) is None

    @cached_property
    def _has_lost_its_servers(self) -> bool:
        """Returns whether the last server was deleted, so that none may be assumed."""
        base = self.inventory.base
        return self.analysis.prediction.assumes_selection and bool(
            base and (base.of_kind(*kinds.SERVERS) or scrapers.replace_prometheus(base))
        )
