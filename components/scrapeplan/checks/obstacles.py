"""What keeps each job's targets from being scraped, and what could not be checked for it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

from scrapeplan.checks.faults import Fault
from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings.records import Finding
from scrapeplan.inventory.resources import Ref
from scrapeplan.targets.prometheus.scraping import Target

# A server, and the name of one of its scrape pools.
JobKey = tuple[Ref | None, str]


@dataclass(frozen=True)
class Obstacles:
    """The faults and doubts of each scrape job. A fault comes with the object that it names."""

    faults: Mapping[JobKey, Sequence[tuple[Ref, Fault]]] = field(default_factory=dict)
    doubts: Mapping[JobKey, Sequence[NotChecked]] = field(default_factory=dict)
    # The servers that scrape nothing at all.
    servers: Mapping[Ref, Fault] = field(default_factory=dict)
    # The faults that only a running pod could prove. They count only through `with_unproved`.
    unproved: Sequence[Fault] = ()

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
        return self._fault_by_target.get(_identity(target))

    def findings(self) -> list[Finding]:
        """Returns the findings that report these faults."""
        pairs = chain(self.servers.items(), *self.faults.values())
        return [finding for about, fault in pairs for finding in fault.findings(about)]

    def only(self, reported: Iterable[Finding]) -> "Obstacles":
        """Returns a copy without the faults whose findings are not among `reported`.

        Whoever silences a finding says that it is wrong, so its targets count as scraped.
        """
        kept = {(finding.object, finding.check) for finding in reported}

        def is_reported(about: Ref, fault: Fault) -> bool:
            return fault.check is not None and (about, fault.check.id) in kept

        faults = {
            job: [(about, fault) for about, fault in of_job if is_reported(about, fault)]
            for job, of_job in self.faults.items()
        }
        servers = {ref: fault for ref, fault in self.servers.items() if is_reported(ref, fault)}
        return replace(self, faults=faults, servers=servers)

    def with_unproved(self, reported: Iterable[Finding]) -> "Obstacles":
        """Returns a copy that counts the unproved faults whose findings are among `reported`."""
        wanted = {(finding.object, finding.message) for finding in reported}
        faults = dict(self.faults)
        for fault in self.unproved:
            if fault.about and (fault.about, fault.message) in wanted:
                for job in {(target.server, target.pool) for target in fault.failing}:
                    faults[job] = [*faults.get(job, ()), (fault.about, fault)]
        return replace(self, faults=faults)

    @cached_property
    def _fault_by_target(self) -> Mapping[object, Fault]:
        """The first fault of each failing target, by the target's identity."""
        every = (fault for faults in self.faults.values() for _, fault in reversed(faults))
        return {_identity(target): fault for fault in every for target in fault.failing}


def _identity(target: Target) -> object:
    """Returns a key for the target that is the same on both sides of a change."""
    return target.server, target.pool, target.object, target.port, target.pod or target.url
