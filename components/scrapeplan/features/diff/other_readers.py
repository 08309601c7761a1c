"""What a change does to readers other than rules, apart from taking their series away."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from scrapeplan.checks.dashboard.not_loaded import NOT_LOADED
from scrapeplan.checks.rule.never_firing import NO_TARGET
from scrapeplan.features.diff.records import Cause, Cost, Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.records import Finding
from scrapeplan.findings.wording import some
from scrapeplan.inventory.readers import Reader
from scrapeplan.inventory.resources import Ref
from scrapeplan.rules.impact.alerts import affected_reader
from scrapeplan.rules.loading.groups import PromqlRule
from scrapeplan.rules.promql import dashboard_queries
from scrapeplan.rules.readers import addresses
from scrapeplan.rules.readers.sidecar import Grafana
from scrapeplan.rules.series.scrapes import Scope


class ReaderVersions:
    """The autoscalers, analyses, SLOs and panels after a change, beside those before it."""

    def __init__(self, before: Side, after: Side) -> None:
        self._before, self._after = before, after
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
        """Yields an unknown for each edit to a reader after which it may get no answer."""
        current = {(reader.object, reader.name) for reader in self._readers}
        lost_a_reader = {key[0] for key, old in self._former.items() if old and key not in current}
        for reader in self._readers:
            former = self._former[reader.object, reader.name]
            reasons = [*_doubts_of_address(reader, former), *self._doubts_of_query(reader, former)]
            is_new = (reader.object, reader.name) not in self._old_names
            lacks_template = reader.kind == "analysis" and not reader.queries
            if is_new and lacks_template and reader.object in lost_a_reader:
                reasons.append("now runs a template that is not in the input")
            for reason in reasons:
                yield Unknown(f"{reader.name} {reason}", reader.location, reader.object)
        yield from self._relabelled_objectives()

    def _doubts_of_query(self, reader: Reader, former: Sequence[Reader]) -> Iterator[str]:
        """Yields why a reader's edited query may fail, as what follows its name in a sentence."""
        if not (former and reader.queries) or any(old.queries == reader.queries for old in former):
            return
        if all(map(_is_promql, former)) and not _is_promql(reader):
            yield "has a new query, which cannot be read as PromQL"
        # The adapter finds an object's series by labels that its rule names and the targets give.
        elif reader.object.kind == "HorizontalPodAutoscaler" and (
            any(_has_targets(old, self._before) for old in former)
            and not _has_targets(reader, self._after)
        ):
            yield "now asks the adapter for labels that no target in the input gives"

    def _relabelled_objectives(self) -> Iterator[Unknown]:
        """Yields each SLO's alert with a changed or removed label, if its routes are unknown."""
        if not any(reader.kind == "objective" for reader in self._readers):
            return
        old_alerts = _alerts_of_objectives(self._before)
        for key, new in _alerts_of_objectives(self._after).items():
            old = old_alerts.get(key, new)
            labels = some(label for label, _ in old.labels.items() - new.labels.items())
            if labels and (gap := self._after.alerting.gap):
                reason = f"the label {labels} of {new.name} changed, and {gap}"
                yield Unknown(reason, new.location, new.object)

    def unloaded(self, new_findings: Sequence[Finding]) -> Iterator[Cost]:
        """Yields the readers whose query is gone, and the SLOs and panels no longer loaded."""
        for reader in self._readers:
            former = self._former[reader.object, reader.name]
            if (outage := reader.outage) and former and not any(old.outage for old in former):
                cause = Cause(outage.reason, outage.locate(), outage.is_in_base)
                yield Cost((cause,), True, (affected_reader(reader, "", "unloaded"),), {})
            if former and not reader.queries:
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
        if not objectives:
            return
        before, after = self._before.inventory, self._after.inventory
        old_loaders, loaders = (
            side.analysis.rules.loading_with_slos.servers for side in (self._before, self._after)
        )
        for reader in objectives:
            ref = reader.object
            if not old_loaders.get(ref) or loaders[ref]:
                continue
            slo, old_loader = after.objects[ref], old_loaders[ref][0]
            location = slo.locate("metadata", "labels")
            server = after.get(old_loader) if old_loader else None
            if server and slo.labels == before.objects[ref].labels:
                location = server.locate("spec", "ruleSelector")
            text = f"no server loads the rules made from {ref}, which take its labels and namespace"
            yield Cost(
                (Cause(text, location),), True, (affected_reader(reader, "", "unloaded"),), {}
            )


def _doubts_of_address(reader: Reader, former: Sequence[Reader]) -> Iterator[str]:
    """Yields why a reader may no longer reach a server, as what follows its name in a sentence."""
    if not former:
        return
    is_new = not any(addresses.are_same(old.address, reader.address) for old in former)
    if not all(old.servers for old in former):
        if reader.address and is_new and not reader.servers:
            yield "has a new address, which leads to no server in the input"
    elif reader.queries and not (reader.servers or reader.is_fully_known):
        servers = some(map(str, former[0].servers or ()))
        yield f"asked {servers}, and its address now leads to no server in the input"
    elif addresses.lacks_namespace(reader.address) and not any(
        addresses.lacks_namespace(old.address) for old in former
    ):
        yield "has a new address with no namespace, so it is looked up in that of its controller"


def _is_promql(reader: Reader) -> bool:
    return all(dashboard_queries.parse(query).is_read for query in reader.queries)


def _has_targets(reader: Reader, side: Side) -> bool:
    """Returns whether one of the reader's selectors is tied to a target or a recording rule."""
    rules = side.analysis.rules
    uses = (use for query in reader.queries for use in dashboard_queries.parse(query).uses)
    return any(
        rules.index.best(selector, reader.servers) or rules.loading.records(selector.metric)
        for selector, _ in uses
    )


def _alerts_of_objectives(side: Side) -> dict[Hashable, PromqlRule]:
    alerts = side.analysis.rules.loading_with_slos.rules
    return {(alert.object, alert.variant): alert for alert in alerts if alert.variant}
