"""What is compared: the inputs of two revisions, and the state that each leads to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from scrapeplan.checks.scrape.rbac import Rbac
from scrapeplan.inventory import kinds, scrapers
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.readers import Reader
from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline.analysis import Analysis
from scrapeplan.plan.records import Plan
from scrapeplan.rules import readers
from scrapeplan.rules.alerting.delivery import Alerting
from scrapeplan.sources.revisions import Revision
from scrapeplan.targets import unlisted
from scrapeplan.targets.engine import MonitorOutcome
from scrapeplan.targets.prometheus.scraping import Target

# The API server refuses to delete these.
_UNDELETABLE_NAMESPACES = ("default", "kube-public", "kube-system")


@dataclass(frozen=True)
class Side:
    """The base or the head of a comparison: a revision, its plan and the predicted result."""

    revision: Revision
    plan: Plan
    analysis: Analysis

    @property
    def inventory(self) -> Inventory:
        return self.analysis.inventory

    @cached_property
    def targets(self) -> Sequence[Target]:
        """Returns the predicted targets, less those whose scrapes are certain to fail."""
        return [target for target in self.analysis.prediction.targets if self._works(target)]

    @cached_property
    def unlisted(self) -> Sequence[Target]:
        """Returns a target for each working job whose targets cannot be listed."""
        return [
            target for target in unlisted.targets(self.analysis.prediction) if self._works(target)
        ]

    @cached_property
    def rbac(self) -> Rbac:
        return Rbac(self.inventory)

    @cached_property
    def alerting(self) -> Alerting:
        return Alerting(self.analysis.rules)

    @cached_property
    def readers(self) -> Sequence[Reader]:
        """Returns the autoscalers, analyses and SLOs."""
        return readers.in_inventory(self.inventory)

    def outcome(self, monitor: Ref, server: Ref | None) -> MonitorOutcome | None:
        """Returns what a server makes of a monitor, if this side has both."""
        for outcome in self.analysis.prediction.outcomes_of(monitor):
            if (outcome.server.ref if outcome.server else None) == server:
                return outcome
        return None

    def deleted_namespaces(self, target: Target) -> list[Ref]:
        """Returns the deleted Namespaces that take the target, its monitor or its server along."""
        if not self._deleted_namespaces:
            return []
        names = {ref.namespace for ref in (target.object, target.monitor, target.server) if ref}
        return [namespace for namespace in self._deleted_namespaces if namespace.name in names]

    @cached_property
    def _deleted_namespaces(self) -> list[Ref]:
        base = self.inventory.base
        refs = (namespace.ref for namespace in base.of_kind("Namespace")) if base else ()
        return [
            ref
            for ref in refs
            if self.inventory.was_deleted(ref) and ref.name not in _UNDELETABLE_NAMESPACES
        ]

    def _works(self, target: Target) -> bool:
        """Returns False if the target's namespace or server is deleted, or its scrape must fail."""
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
            base and (base.of_kind(*kinds.SERVERS) or scrapers.have_replaced_prometheus(base))
        )
