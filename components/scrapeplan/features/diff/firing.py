"""Adds to a report the readers that keep their series, and that a change stops from working."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

from scrapeplan.checks.rule import firing as firing_checks
from scrapeplan.features.diff import blindness, edits
from scrapeplan.features.diff.records import Cause, Cost, Impact, Report, Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.wording import some
from scrapeplan.inventory import kinds
from scrapeplan.inventory.readers import Reader
from scrapeplan.inventory.resources import Ref
from scrapeplan.rules.firing import Certainty, Evaluator, FiringFault, FiringJudge, gravest
from scrapeplan.rules.impact.alerts import AffectedReader, State, affected_reader
from scrapeplan.rules.impact.rule_versions import RuleVersions
from scrapeplan.rules.loading.groups import PromqlRule
from scrapeplan.rules.loading.selection import Loading
from scrapeplan.rules.promql import dashboard_queries
from scrapeplan.rules.series import matching
from scrapeplan.rules.series.scrapes import Scrape

# For each kind of fault, the fields of a server that can cause it.
_SERVER_FIELDS: dict[str, tuple[str, ...]] = {
    "range": ("evaluationInterval",),
    "lookback": ("evaluationInterval", "query"),
    "number": ("version", "image"),
    "shards": ("shards",),
}
_DOUBTS = {
    "range": "may have too few samples in a range",
    "lookback": "may read series that go stale between two samples",
    "number": "may ask for an `le` or `quantile` that Prometheus 3 stores in another form",
    "shards": "may see only one shard's series",
}
_INTERVALS = frozenset({"interval", "scrapeInterval"})
# A range that a Grafana variable sets, and the length that it is read as.
_VARIABLE_RANGE, _VARIABLE_RANGE_MS = re.compile(r"\[[^\]]*[$\[]"), 300_000


class _NewFault(NamedTuple):
    """A fault that a reader has after the change, and did not have before."""

    reader: PromqlRule | Reader
    fault: FiringFault
    # The edits to the reader, and to the recording rules that it reads.
    rule_edits: Sequence[Cause] = ()


class _BaseSide:
    """Tells which faults the base of a change did not have."""

    def __init__(self, side: Side) -> None:
        self.side = side

    def new_among(
        self, faults: Iterable[FiringFault], old_faults: Sequence[FiringFault]
    ) -> list[FiringFault]:
        """Returns the gravest new fault of each kind, given the reader's faults in the base."""
        return gravest(
            fault
            for fault in faults
            if self._is_new(fault, [old for old in old_faults if old.kind == fault.kind])
        )

    def _is_new(self, fault: FiringFault, alike: Sequence[FiringFault]) -> bool:
        """Returns whether the reader newly fails for sure, or gets less from one of its sources."""
        if any(old.certainty is Certainty.ALWAYS for old in alike):
            return False
        if fault.certainty is Certainty.ALWAYS:
            return True
        alike = [old for old in alike if old.selector.metric == fault.selector.metric]
        if fault.kind in ("number", "shards"):
            return all(old.certainty < fault.certainty for old in alike)
        old_shares = dict[Hashable, float]()
        for key, _, share in (item for old in alike for item in _shares_with_data(old)):
            old_shares[key] = min(share, old_shares.get(key, 1))
        return any(
            share < old_shares.get(key, 1) and (not scrape or self._may_have_given(scrape, fault))
            for key, scrape, share in _shares_with_data(fault)
        )

    def _may_have_given(self, scrape: Scrape, fault: FiringFault) -> bool:
        """Returns False for a target that the change adds, or that the selector cannot match."""
        is_old = _endpoint(scrape) in self._endpoints
        return is_old and any(matching.matches([scrape], fault.selector))

    @cached_property
    def _endpoints(self) -> set[Hashable]:
        return set(map(_endpoint, self.side.analysis.rules.index.scrapes))


def with_new_faults(report: Report, before: Side, after: Side) -> Report:
    """Returns the report with each reader that is now sure to fail as blind.

    A reader that may fail is added as unknown. For shards, a rule's new warning is enough.
    """
    blind = defaultdict[tuple[Cause, ...], list[AffectedReader]](list)
    doubtful = defaultdict[tuple[Cause, str], list[str]](list)
    base = _BaseSide(before)
    new_faults = [*_of_rules(base, after), *_of_other_readers(base, after)]
    if not new_faults:
        return report
    source_edits = _SourceEdits(report.impacts, before, after)
    for reader, fault, rule_edits in new_faults:
        causes = tuple(dict.fromkeys((*rule_edits, *source_edits.of(fault))))
        causes = causes or (Cause(f"{reader.name} now reads other series", reader.location),)
        is_checked = reader.object in after.analysis.rules.loading.scopes
        is_source_known = fault.certainty is not Certainty.POSSIBLY
        if fault.certainty is Certainty.ALWAYS:
            state: State = "fires" if fault.result == "absent" else "silent"
            blind[causes].append(affected_reader(reader, fault.selector, state))
        elif is_source_known and fault.kind == "range" and fault.is_lasting:
            blind[causes].append(affected_reader(reader, fault.selector, "partial"))
        elif not (is_source_known and is_checked and fault.kind == "shards"):
            doubtful[causes[0], fault.kind].append(reader.name)
    costs = []
    for causes, affected in blind.items():
        places = {reader.location for reader in affected}
        findings = (
            finding
            for finding in report.new_findings
            if finding.location in places and finding.check in firing_checks.CHECKS
        )
        costs.append(Cost(causes, True, tuple(affected), findings=tuple(findings)))
    unknown = (
        Unknown(f"{cause.text}, and {some(names)} {_DOUBTS[kind]}", cause.location)
        for (cause, kind), names in doubtful.items()
    )
    return replace(report, costs=(*report.costs, *costs), unknown=(*report.unknown, *unknown))


def _of_rules(base: _BaseSide, after: Side) -> Iterator[_NewFault]:
    """Yields the faults that a rule has now, and that its loaded version in the base lacked."""
    if not after.inventory.of_kind("PrometheusRule"):
        return
    old_rules, new_rules = blindness.loadings(base.side, after)
    judge = _judge(after, new_rules)
    faulty = [rule for rule, _ in new_rules.loaded if judge.all_of_rule(rule)]
    if not faulty:
        return
    old_judge = _judge(base.side, old_rules)
    versions = RuleVersions(old_rules, new_rules)
    renamed = versions.renamed_alerts(_metrics_read)
    predecessors = versions.predecessors | {new: old for old, new in renamed.items()}
    for rule in faulty:
        former = predecessors.get(rule)
        if former is None or former.object not in old_rules.scopes:
            continue
        for fault in base.new_among(judge.all_of_rule(rule), old_judge.all_of_rule(former)):
            recorders = (source for source in fault.sources if isinstance(source, PromqlRule))
            chain = filter(predecessors.get, (rule, *fault.recorders, *recorders))
            causes = [cause for link in chain for cause in _rule_edits(predecessors[link], link)]
            yield _NewFault(rule, fault, causes)


def _metrics_read(rule: PromqlRule) -> frozenset[str]:
    return frozenset(use.selector.metric for use in rule.expression.uses)


def _judge(side: Side, loading: Loading) -> FiringJudge:
    """Returns a judge for these loaded rules. It reuses the side's, if that has the same rules."""
    rules = side.analysis.rules
    return (
        rules.firing
        if loading is rules.loading
        else FiringJudge(loading, rules.index, side.inventory)
    )


def _of_other_readers(base: _BaseSide, after: Side) -> Iterator[_NewFault]:
    """Yields the new faults of the panels, autoscalers and their like that both sides have."""
    old_readers = defaultdict[tuple[Ref, str], list[Reader]](list)
    for reader in _other_readers(base.side):
        old_readers[reader.object, reader.name].append(reader)
    if not old_readers:
        return
    # Parsing thousands of queries takes seconds, and most changes can affect none.
    old_sampling = _sampling(base.side)
    has_same_sampling = all(
        old_sampling.get(key, value) == value for key, value in _sampling(after).items()
    )
    for reader in _other_readers(after):
        formers = old_readers[reader.object, reader.name]
        is_edited = all(former.queries != reader.queries for former in formers)
        if not formers or (has_same_sampling and not is_edited):
            continue
        if faults := list(_faults_of(reader, after)):
            old_faults = [old for former in formers for old in _faults_of(former, base.side)]
            text = f"the query of {reader.name} changed"
            for fault in base.new_among(faults, old_faults):
                yield _NewFault(reader, fault, [Cause(text, reader.location)] if is_edited else [])


def _other_readers(side: Side) -> list[Reader]:
    panels = (panel for dashboard in side.inventory.dashboards for panel in dashboard.panels)
    return [*side.readers, *panels]


def _sampling(side: Side) -> dict[Hashable, object]:
    """Returns what decides when each source's samples come, and how their numbers are written."""
    rules = side.analysis.rules
    sampling: dict[Hashable, object] = {"lookback": rules.firing.longest_lookback_ms}
    for scrape in rules.index.scrapes:
        sampling[scrape.endpoint] = scrape.interval_ms, rules.firing.releases.get(scrape.server)
    for rule, _ in rules.loading.loaded:
        if rule.kind == "record":
            sampling[rule.name] = rules.firing.evaluator(rule).interval_ms
    return sampling


def _faults_of(reader: Reader, side: Side) -> Iterator[FiringFault]:
    """Yields the faults of a reader's queries.

    A range is passed over if a variable sets it, or if it may only leave gaps in a panel.
    """
    judge = side.analysis.rules.firing
    evaluator = Evaluator(reader.servers, reader.object.namespace, judge.longest_lookback_ms)
    cap = Certainty.ALWAYS if reader.is_fully_known else Certainty.POSSIBLY
    for query in reader.queries:
        for fault in judge.of_query(dashboard_queries.parse(query), evaluator):
            is_stand_in = not fault.recorders and fault.span_ms == _VARIABLE_RANGE_MS
            is_variable = is_stand_in and _VARIABLE_RANGE.search(query)
            is_cosmetic = reader.kind == "panel" and fault.certainty is not Certainty.ALWAYS
            if fault.kind != "range" or not (is_variable or is_cosmetic):
                yield fault.at_most(cap)


def _shares_with_data(fault: FiringFault) -> Iterator[tuple[Hashable, Scrape | None, float]]:
    """Yields each scrape, after its key, with the share of the time in which it gives data.

    Recording rules and subqueries count as one source, with None for the key and the scrape.
    """
    scrapes = [source for source in fault.sources if isinstance(source, Scrape)]
    for scrape in scrapes:
        yield _endpoint(scrape), scrape, fault.present_at(scrape.interval_ms) / scrape.interval_ms
    if not scrapes:
        yield None, None, fault.present_ms / fault.interval_ms


def _endpoint(scrape: Scrape) -> Hashable:
    """Returns a key that stays the same when a port is renumbered or a monitor renamed."""
    return scrape.object, (scrape.target or scrape.job).path


def _rule_edits(old: PromqlRule, new: PromqlRule) -> Iterator[Cause]:
    """Yields the edits to a rule's expression, its `for` and its group's interval."""
    if new.text != old.text:
        yield Cause(f"the expression of {new.name} changed", new.location)
    if new.pending != old.pending:
        text = f"{new.name} now waits for {new.pending or '0s'}"
        yield Cause(text, new.resource.locate(*new.path, "for"))
    if new.interval != old.interval:
        text = f"the interval of a group in {new.resource.ref} changed"
        yield Cause(text, new.resource.locate(*new.path[:-2], "interval"))


class _SourceEdits:
    """Finds the edits to scrape intervals and to servers that bear on a fault."""

    def __init__(self, impacts: Sequence[Impact], before: Side, after: Side) -> None:
        self._before, self._after = before, after
        self._of_servers = cache(self._edits_to_servers)
        self._unlisted = {job.pool: job.monitor for job in after.unlisted}
        self._by_pool = defaultdict[str, list[Cause]](list)
        for impact in impacts:
            for old, new, _ in impact.changes:
                if new and (old is None or old.interval != new.interval):
                    self._by_pool[new.pool] += impact.causes

    def of(self, fault: FiringFault) -> Iterator[Cause]:
        """Yields the edits to the intervals of the fault's scrapes, and then those to servers."""
        pools = {source.job.name for source in fault.sources if isinstance(source, Scrape)}
        for pool in sorted(pools) if fault.kind in ("range", "lookback") else ():
            yield from self._by_pool[pool]
            # A job whose targets cannot be listed has no impact that would name the edit.
            if monitor := self._unlisted.get(pool):
                versions = self._before.inventory.get(monitor), self._after.inventory.get(monitor)
                own = [edit.cause for edit in edits.between(*versions) if _INTERVALS & {*edit.path}]
                yield from own or self._of_servers(("scrapeInterval",))
        yield from self._of_servers(_SERVER_FIELDS[fault.kind])

    def _edits_to_servers(self, fields: tuple[str, ...]) -> list[Cause]:
        """Returns the edits to these fields of the servers that both sides have."""
        return [
            cause
            for server in self._after.inventory.of_kind(*kinds.SERVERS, "ThanosRuler")
            if self._before.inventory.get(server.ref)
            for cause in edits.to_object(
                server.ref, self._before, self._after, edits.spec_view(fields)
            )
        ]
