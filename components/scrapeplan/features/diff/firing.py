"""Adds to a report the readers that keep their series, and that a change stops from working."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from scrapeplan.checks.rule import firing as firing_checks
from scrapeplan.features.diff import edits
from scrapeplan.features.diff.records import Cause, Cost, Impact, Report, Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.wording import some
from scrapeplan.inventory import kinds
from scrapeplan.inventory.readers import Reader
from scrapeplan.inventory.resources import Json, Ref, Resource
from scrapeplan.rules import readers
from scrapeplan.rules.firing import Certainty, Evaluator, FiringFault
from scrapeplan.rules.impact.alerts import AffectedReader, State
from scrapeplan.rules.impact.rule_versions import RuleVersions
from scrapeplan.rules.loading.groups import PromqlRule
from scrapeplan.rules.promql import dashboard_queries
from scrapeplan.rules.series.scrapes import Scrape

# For each kind of fault, the fields of a server that can cause it.
_SERVER_FIELDS: dict[str, tuple[str, ...]] = {
    "range": ("evaluationInterval",),
    "lookback": ("evaluationInterval", "query"),
    "number": ("version",),
    "shards": ("shards",),
}
_DOUBTS = {
    "range": "may have too few samples in a range",
    "lookback": "may read series that go stale between two samples",
    "number": "may ask for an `le` or `quantile` that Prometheus 3 stores in another form",
    "shards": "may see only one shard's series",
}
_INTERVALS = frozenset({"interval", "scrapeInterval"})
_VARIABLE_RANGE = re.compile(r"\[[^\]]*[$\[]")


class _NewFault(NamedTuple):
    reader: PromqlRule | Reader
    fault: FiringFault
    # The edits to the reader, and to the recording rules that it reads.
    rule_edits: Sequence[Cause] = ()


def with_new_faults(report: Report, before: Side, after: Side) -> Report:
    """Returns the report with each reader that is now sure to fail as blind.

    A rule that may fail has a new warning already. What else may fail is added as unknown.
    """
    blind = defaultdict[tuple[Cause, ...], list[AffectedReader]](list)
    doubtful = defaultdict[tuple[Cause, str], list[str]](list)
    for reader, fault, rule_edits in (*_of_rules(before, after), *_of_other_readers(before, after)):
        if fault.certainty is Certainty.PARTLY and isinstance(reader, PromqlRule):
            continue
        causes = (*rule_edits, *_source_edits(fault, report.impacts, before, after))
        causes = tuple(dict.fromkeys(causes)) or (
            Cause(f"{reader.name} now reads other series", reader.location),
        )
        if fault.certainty is Certainty.ALWAYS:
            holder = reader.object if isinstance(reader, Reader) else reader.resource.ref
            state: State = "fires" if fault.result == "absent" else "silent"
            selector = str(fault.selector)
            blind[causes].append(
                AffectedReader(reader.name, reader.kind, holder, selector, state, reader.location)
            )
        else:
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


def _of_rules(before: Side, after: Side) -> Iterator[_NewFault]:
    """Yields the faults that a rule has now, and that its loaded version in the base lacked."""
    old, new = before.analysis.rules, after.analysis.rules
    faulty = [rule for rule, _ in new.loading.loaded if new.firing.of_rule(rule)]
    if not faulty:
        return
    predecessors = RuleVersions(old.loading, new.loading).predecessors
    for rule in faulty:
        former = predecessors.get(rule)
        if former is None or former.resource.ref not in old.loading.scopes:
            continue
        for fault in new.firing.of_rule(rule):
            if _is_new(fault, old.firing.of_rule(former), before):
                recorders = (source for source in fault.sources if isinstance(source, PromqlRule))
                chain = filter(predecessors.get, (rule, *fault.recorders, *recorders))
                causes = [
                    cause for link in chain for cause in _rule_edits(predecessors[link], link)
                ]
                yield _NewFault(rule, fault, causes)


def _of_other_readers(before: Side, after: Side) -> Iterator[_NewFault]:
    """Yields the new faults of the panels, autoscalers and their like that both sides have."""
    old_readers = defaultdict[tuple[Ref, str], list[Reader]](list)
    for reader in _other_readers(before):
        old_readers[reader.object, reader.name].append(reader)
    if not old_readers:
        return
    # Parsing thousands of queries takes seconds, and most changes can affect none.
    old_pace = _pace(before)
    has_same_pace = all(old_pace.get(key, pace) == pace for key, pace in _pace(after).items())
    for reader in _other_readers(after):
        formers = old_readers[reader.object, reader.name]
        is_edited = all(former.queries != reader.queries for former in formers)
        if not formers or (has_same_pace and not is_edited):
            continue
        for fault in _faults_of(reader, after):
            old_faults = [old for former in formers for old in _faults_of(former, before)]
            if _is_new(fault, old_faults, before):
                changed = (
                    [Cause(f"the query of {reader.name} changed", reader.location)]
                    if is_edited
                    else []
                )
                yield _NewFault(reader, fault, changed)


def _other_readers(side: Side) -> list[Reader]:
    panels = (panel for dashboard in side.inventory.dashboards for panel in dashboard.panels)
    return [*readers.in_inventory(side.inventory), *panels]


def _pace(side: Side) -> dict[Hashable, object]:
    """Returns what decides when each source's samples come, and how their numbers are written."""
    rules = side.analysis.rules
    pace: dict[Hashable, object] = {"lookback": rules.firing.longest_lookback_ms}
    for scrape in rules.index.scrapes:
        pace[scrape.endpoint] = scrape.interval_ms, scrape.job.version
    for rule, _ in rules.loading.loaded:
        if rule.kind == "record":
            pace[rule.name] = rules.firing.evaluator(rule).interval_ms
    return pace


def _faults_of(reader: Reader, side: Side) -> Iterator[FiringFault]:
    """Yields the faults of a reader's queries.

    A range is passed over if a variable sets it, or if it may only leave gaps in a panel.
    """
    judge = side.analysis.rules.firing
    evaluator = Evaluator(reader.servers, reader.object.namespace, judge.longest_lookback_ms)
    cap = Certainty.ALWAYS if reader.is_server_known else Certainty.PARTLY
    for query in reader.queries:
        for fault in judge.of_query(dashboard_queries.parse(query), evaluator):
            is_variable = not fault.recorders and _VARIABLE_RANGE.search(query)
            is_cosmetic = reader.kind == "panel" and fault.certainty is not Certainty.ALWAYS
            if fault.kind != "range" or not (is_variable or is_cosmetic):
                yield fault._replace(certainty=min(fault.certainty, cap))


def _is_new(fault: FiringFault, old_faults: Sequence[FiringFault], before: Side) -> bool:
    """Returns whether the fault is graver than the base's or, if untied, has another suspect."""
    alike = [old for old in old_faults if old.kind == fault.kind]
    if fault.certainty is not Certainty.UNTIED or fault.kind in ("number", "shards"):
        return all(old.certainty < fault.certainty for old in alike)
    # A target that the change adds cannot have given the reader its series.
    suspects = _pools(fault).difference(*map(_pools, alike))
    old_pools = (scrape.job.name for scrape in before.analysis.rules.index.scrapes)
    return bool(suspects) and not suspects.isdisjoint(old_pools)


def _pools(fault: FiringFault) -> set[str]:
    return {source.job.name for source in fault.sources if isinstance(source, Scrape)}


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


def _source_edits(
    fault: FiringFault, impacts: Sequence[Impact], before: Side, after: Side
) -> Iterator[Cause]:
    """Yields the edits to the scrape intervals and the servers that bear on the fault."""
    pools = _pools(fault) if fault.kind in ("range", "lookback") else ()
    for impact in impacts:
        for old, new, _ in impact.changes:
            if new and new.pool in pools and (old is None or old.interval != new.interval):
                yield from impact.causes
                break
    names = _SERVER_FIELDS[fault.kind]
    # A job whose targets cannot be listed has no impact that would name the edit.
    for job in (job for job in after.unlisted if job.pool in pools):
        versions = before.inventory.get(job.monitor), after.inventory.get(job.monitor)
        edited = [edit.cause for edit in edits.between(*versions) if _INTERVALS & {*edit.path}]
        names = names if edited else (*names, "scrapeInterval")
        yield from edited
    view = partial(_server_fields, names)
    for server in after.inventory.of_kind(*kinds.SERVERS, "ThanosRuler"):
        if former := before.inventory.get(server.ref):
            yield from (edit.cause for edit in edits.between(former, server, view))


def _server_fields(names: Sequence[str], server: Resource) -> Json:
    return {"spec": {name: server.spec[name] for name in names if name in server.spec}}
