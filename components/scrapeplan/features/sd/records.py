"""What `sd` hands out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scrapeplan.findings.records import Finding
from scrapeplan.inventory.resources import Json, Ref


@dataclass(frozen=True, slots=True)
class Discovery:
    # For each monitor, in order: its target groups, in Prometheus's format.
    groups: Mapping[Ref, Sequence[Json]]
    # By name, the settings of the scrape jobs that those targets need.
    jobs: Mapping[str, Json]
    # Monitors whose requests are broken and whose targets are unknown. Their files must stay.
    held: frozenset[Ref]
    findings: tuple[Finding, ...]

    @property
    def all_groups(self) -> list[Json]:
        return [group for groups in self.groups.values() for group in groups]
