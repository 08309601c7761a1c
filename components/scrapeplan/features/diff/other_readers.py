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
from scrapeplan.rules.impact.alerts import affected_reader
from scrapeplan.rules.readers import addresses, slo_rules
from scrapeplan.rules.readers.sidecar import Grafana
from scrapeplan.rules.series.scrapes import Scope


class ReaderVersions:
    """The autoscalers, analyses, SLOs and panels after a change, beside those before it."""

    def __init__(self, before: Side, after: Side) -> None:
        self._before, self._after = before.inventory, after.inventory
        self._old_grafana, self._grafana = Grafana(before.inventory), Grafana(after.inventory)
        self._readers = after.readers
        # Several readers may share a name, as the unnamed triggers of a ScaledObject do.
        self._former = defaultdict[tuple[Ref, str], list[Reader]](list)
        old_readers = before.readers if self._readers else []
        self._old_names = {(reader.object, reader.name) for reader in old_readers}
        for reader in old_readers:
            if reader.queries:
                self._former[reader.object, reader.name].append(reader)

    def with_former_servers(self) -> Iterator[tuple[Reader, Scope]]:
        """Yields each reader after the change, with the servers that it asked before."""
        for reader in self._readers:
            former = self._former[reader.object, reader.name]
            asked = [old.servers for old in former if old.queries == reader.queries]
            has_moved = asked and reader.servers not in asked and reader.is_fully_known
            yield reader, asked[0] if has_moved else reader.servers
        yield from ((panel, None) for board in self._grafana.loaded for panel in board.panels)

    def unknown(self) -> Iterator[Unknown]:
        """Yields an unknown for each reader that now names a server or template that we lack."""
        current = {(reader.object, reader.name) for reader in self._readers}
        lost_a_reader = {key[0] for key, old in self._former.items() if old and key not in current}
        for reader in self._readers:
            former = self._former[reader.object, reader.name]
            had_servers = former and all(old.servers for old in former)
            if had_servers and reader.queries and not (reader.servers or reader.is_fully_known):
                servers = some(map(str, former[0].servers or ()))
                reason = f"{reader.name} asked {servers}, and its address now leads to no server"
                yield Unknown(f"{reason} in the input", reader.location, reader.object)
            if former and not had_servers and _has_moved_out_of_sight(reader, former):
                reason = f"{reader.name} has a new address, which leads to no server in the input"
                yield Unknown(reason, reader.location, reader.object)
            is_new = (reader.object, reader.name) not in self._old_names
            lacks_template = reader.kind == "analysis" and not reader.queries
            if is_new and lacks_template and reader.object in lost_a_reader:
                reason = f"{reader.name} now runs a template that is not in the input"
                yield Unknown(reason, reader.location, reader.object)

    def unloaded(self, new_findings: Sequence[Finding]) -> Iterator[Cost]:
        """Yields the readers whose query is gone, and the SLOs and panels no longer loaded."""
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
        yield from self._unloaded_objectives()
        for obstacle, dashboards, config_map, location in self._grafana.unloaded():
            # A silenced finding says that the dashboards reach Grafana in another way.
            findings = tuple(
                finding
                for finding in new_findings
                if (finding.check, finding.object) == (NOT_LOADED.id, config_map)
                if finding.message.endswith(obstacle.reason)
            )
            lost = filter(self._old_grafana.has, dashboards)
            panels = [affected_reader(p, "", "unloaded") for board in lost for p in board.panels]
            if findings and panels:
                yield Cost((Cause(obstacle.reason, location),), True, tuple(panels), {}, findings)

    def _unloaded_objectives(self) -> Iterator[Cost]:
        """Yields the SLOs whose generated rules a server loaded before the change, and none now."""
        objectives = [reader for reader in self._readers if reader.kind == "objective"]
        refs = {reader.object for reader in objectives}
        old_loaders, loaders = (
            slo_rules.servers(refs, side) for side in (self._before, self._after)
        )
        for reader in objectives:
            ref = reader.object
            if not old_loaders.get(ref) or loaders[ref]:
                continue
            slo, old_loader = self._after.objects[ref], old_loaders[ref][0]
            location = slo.locate("metadata", "labels")
            server = self._after.get(old_loader) if old_loader else None
            if server and slo.labels == self._before.objects[ref].labels:
                location = server.locate("spec", "ruleSelector")
            text = f"no server loads the rules made from {ref}, which take its labels and namespace"
            yield Cost(
                (Cause(text, location),), True, (affected_reader(reader, "", "unloaded"),), {}
            )


def _has_moved_out_of_sight(reader: Reader, former: Sequence[Reader]) -> bool:
    """Returns whether the reader has a new address, at which the input has no server."""
    is_new = not any(addresses.are_same(old.address, reader.address) for old in former)
    return bool(reader.address) and is_new and not reader.servers
