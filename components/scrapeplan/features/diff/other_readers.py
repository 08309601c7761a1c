"""What a change does to readers other than rules, apart from taking their series away."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from scrapeplan.checks.dashboard.not_loaded import NOT_LOADED
from scrapeplan.checks.rule.never_firing import NO_TARGET
from scrapeplan.features.diff.records import Cause, Cost, Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.records import Finding
from scrapeplan.findings.wording import some
from scrapeplan.inventory.readers import Reader
from scrapeplan.inventory.resources import Ref
from scrapeplan.rules import readers
from scrapeplan.rules.impact.alerts import affected_reader
from scrapeplan.rules.readers.sidecar import Grafana
from scrapeplan.rules.series.scrapes import Scope


class ReaderVersions:
    """The autoscalers, analyses, SLOs and panels after a change, beside those before it."""

    def __init__(self, before: Side, after: Side) -> None:
        self._old_grafana, self._grafana = Grafana(before.inventory), Grafana(after.inventory)
        self._readers = readers.in_inventory(after.inventory)
        # Several readers may share a name, as the unnamed triggers of a ScaledObject do.
        self._former = defaultdict[tuple[Ref, str], list[Reader]](list)
        for reader in readers.in_inventory(before.inventory) if self._readers else ():
            if reader.queries:
                self._former[reader.object, reader.name].append(reader)

    def with_former_servers(self) -> Iterator[tuple[Reader, Scope]]:
        """Yields each reader after the change, with the servers that it asked before."""
        for reader in self._readers:
            former = self._former[reader.object, reader.name]
            asked = [old.servers for old in former if old.queries == reader.queries]
            has_moved = asked and reader.servers not in asked and reader.is_server_known
            yield reader, asked[0] if has_moved else reader.servers
        yield from ((panel, None) for board in self._grafana.loaded for panel in board.panels)

    def unknown_addresses(self) -> Iterator[Unknown]:
        """Yields an unknown for each reader whose address no longer leads to a known server."""
        for reader in self._readers:
            former = self._former[reader.object, reader.name]
            had_servers = former and all(old.servers for old in former)
            if had_servers and reader.queries and not reader.is_server_known:
                servers = some(map(str, former[0].servers or ()))
                reason = f"{reader.name} asked {servers}, and its address now leads to no server"
                yield Unknown(f"{reason} in the input", reader.location, reader.object)

    def unloaded(self, new_findings: Sequence[Finding]) -> Iterator[Cost]:
        """Yields the readers whose query is gone, and the panels that Grafana no longer gets."""
        for reader in self._readers:
            if not reader.queries and (former := self._former[reader.object, reader.name]):
                text = f"the template or the adapter's rule behind {reader.name} is gone"
                cause = Cause(text, former[0].location, is_in_base=True)
                findings = tuple(
                    new
                    for new in new_findings
                    if (new.check, new.object) == (NO_TARGET.id, reader.object)
                )
                yield Cost((cause,), True, (affected_reader(reader, "", "unloaded"),), {}, findings)
        for obstacle, dashboards, config_map, location in self._grafana.unloaded():
            # A silenced finding says that the dashboards reach Grafana in another way.
            findings = tuple(
                finding
                for finding in new_findings
                if (finding.check, finding.object) == (NOT_LOADED.id, config_map)
                if finding.message.endswith(obstacle.reason)
            )
            lost = (board for board in dashboards if board.title in self._old_grafana.loaded_titles)
            panels = [affected_reader(p, "", "unloaded") for board in lost for p in board.panels]
            if findings and panels:
                yield Cost((Cause(obstacle.reason, location),), True, tuple(panels), {}, findings)
