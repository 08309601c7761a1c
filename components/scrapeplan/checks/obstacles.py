"""What keeps each job's targets from being scraped, and what could not be checked for it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from scrapeplan.checks.faults import Fault
from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings.records import Finding
from scrapeplan.inventory.resources import Ref
from scrapeplan.targets.prometheus.scraping import Target

# A server, and the name of one of its scrape pools.
JobKey = tuple[Ref | None, str]


@dataclass(frozen=True)
class Obstacles:
    """Each fault comes with the object that its finding is about."""

    faults: Mapping[JobKey, Sequence[tuple[Ref, Fault]]] = field(default_factory=dict)
    doubts: Mapping[JobKey, Sequence[NotChecked]] = field(default_factory=dict)
    # The servers that scrape nothing at all.
    servers: Mapping[Ref, Fault] = field(default_factory=dict)

    def failure(self, target: Target) -> Fault | None:
        """Returns the fault that makes every scrape of this target fail, if there is one.

        For a target that stands for an unlisted job, any fault of that job counts.
        """
        if target.server and target.server in self.servers:
            return self.servers[target.server]
        if (key := (target.server, target.pool)) not in self.faults:
            return None
        if target.is_unlisted:
            return next((fault for _, fault in self.faults[key]), None)
        return self._failing.get(_identity(target))

    def only(self, reported: Iterable[Finding]) -> "Obstacles":
        """Returns these without the faults whose findings were silenced, as not holding."""
        kept = {(each.object, each.check) for each in reported}

        def is_reported(about: Ref, fault: Fault) -> bool:
            return fault.check is not None and (about, fault.check.id) in kept

        return replace(
            self,
            faults={
                key: [each for each in faults if is_reported(*each)]
                for key, faults in self.faults.items()
            },
            servers={ref: each for ref, each in self.servers.items() if is_reported(ref, each)},
        )

    @cached_property
    def _failing(self) -> Mapping[object, Fault]:
        every = (fault for faults in self.faults.values() for _, fault in reversed(faults))
        return {_identity(target): fault for fault in every for target in fault.failing}


def _identity(target: Target) -> object:
    """Returns what is the same for one target on both sides of a change."""
    return target.server, target.pool, target.object, target.port, target.pod or target.url
