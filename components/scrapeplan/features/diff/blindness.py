"""Adds to a report the readers and series that a change loses, with the causes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from scrapeplan.checks.relabeling import relabelings
from scrapeplan.checks.relabeling.relabelings import describe_relabeling
from scrapeplan.checks.rule import loading as rule_loading
from scrapeplan.checks.rule import never_firing
from scrapeplan.errors import RemoteError
from scrapeplan.features.diff import edits, remote_writes
from scrapeplan.features.diff.causes import Explainer
from scrapeplan.features.diff.effects import Effects
from scrapeplan.features.diff.other_readers import ReaderVersions
from scrapeplan.features.diff.records import Cause, Cost, Impact, Report, Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.wording import counted, some
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.operator import rulers, server_flags
from scrapeplan.inventory.readers import Reader
from scrapeplan.inventory.resources import Json, Ref, Resource
from scrapeplan.rules.evaluation import Evaluation
from scrapeplan.rules.impact.alerts import AffectedReader, Blindness, RuleComparison
from scrapeplan.rules.impact.losses import ScrapeChange, SeriesLoss
from scrapeplan.rules.loading import selection
from scrapeplan.rules.loading.groups import PromqlRule
from scrapeplan.rules.loading.selection import Loading
from scrapeplan.rules.series.observed import Series
from scrapeplan.rules.series.scrapes import Scope, Scrape
from scrapeplan.sources.prometheus import series
from scrapeplan.sources.prometheus.client import Prometheus
from scrapeplan.targets import unlisted
from scrapeplan.targets.changes import TargetChange

_Causes = tuple[Cause, ...]
# The fields of a server that decide which rules it evaluates.
_RULE_SELECTION_FIELDS = (
    "enableFeatures",
    "ruleSelector",
    "ruleNamespaceSelector",
    "enforcedNamespaceLabel",
    "excludedFromEnforcement",
    "prometheusRulesExcludedFromEnforce",
)


def with_costs(
    report: Report,
    sides: tuple[Side, Side],
    effects: Effects,
    explainer: Explainer,
    running: Sequence[Prometheus] = (),
) -> Report:
    """Returns the report with the readers and series that the change loses.

    The report must already have its impacts. `running` are queried for their current series.
    """
    before, after = sides
    if hidden := after.inventory.forbidden.intersection(kinds.READERS):
        note = f"The cluster did not list {some(sorted(hidden))}, so blind ones may be missing."
        report = replace(report, notes=(*report.notes, note))
    others = ReaderVersions(before, after)
    readers = list(others.with_former_servers())
    has_rules = any(side.inventory.of_kind("PrometheusRule") for side in sides)
    has_dashboards = any(side.inventory.dashboards for side in sides)
    if not (has_rules or readers or has_dashboards or running):
        return report
    comparison = _rule_comparison(before, after, effects, readers)
    current_series, unknown = _query_series(comparison, running)
    blindness = comparison.blindness(current_series)
    finder = _CauseFinder(sides, comparison, report.impacts, explainer)
    costs = (*_costs(blindness, finder, report), *others.unloaded(report.new_findings))
    unknown += others.unknown()
    alerts_by_impact = defaultdict[int, dict[AffectedReader, None]](dict)
    for alert in (reader for reader in blindness.certain if reader.is_rule):
        for impact in filter(None, map(finder.impact, alert.losses)):
            alerts_by_impact[id(impact)][alert] = None
    return replace(
        report,
        impacts=tuple(
            replace(impact, alerts=tuple(alerts_by_impact[id(impact)])) for impact in report.impacts
        ),
        costs=costs,
        has_series=current_series is not None,
        unknown=(*report.unknown, *unknown, *_uncertain_costs(costs, bool(running))),
        notes=(*report.notes, *_notes_on_unreadable(blindness, after)),
    )


def _rule_comparison(
    before: Side, after: Side, effects: Effects, readers: Sequence[tuple[Reader, Scope]]
) -> RuleComparison:
    """Pairs the working scrapes and the loaded rules of the base with those after the change."""
    old_scrapes = _working_jobs(before)
    old_identities = {scrape.identity for scrape in old_scrapes}
    # For each scrape pool that loses targets: the Services of its unlisted ones. None means all.
    lost_services = defaultdict[tuple[Ref | None, str], set[str | None]](set)
    for target in (change.target for change in effects.changes if change.effect == "lost"):
        of_pool = lost_services[target.server, target.pool]
        if target.is_unlisted:
            of_pool.add(target.service.name if target.service else None)

    def is_lost(scrape: Scrape) -> bool:
        """Returns whether an unlisted scrape stands only for targets that are known to be lost.

        A pool that loses its targets may become unpredictable, which does not bring them back.
        """
        services = lost_services.get((scrape.server, scrape.job.name))
        if services is None:
            return False
        is_new = scrape.identity not in old_identities
        return is_new or bool(services & {None, scrape.labels.get("service")})

    old_rules, new_rules = loadings(before, after)
    change = ScrapeChange(
        Evaluation.index_of(before.targets, old_scrapes, old_rules.writes),
        Evaluation.index_of(
            (target for target in effects.remaining if not target.is_unlisted),
            (scrape for scrape in _working_jobs(after) if not is_lost(scrape)),
            new_rules.writes,
        ),
        has_server=bool(before.analysis.prediction.servers),
        writes=new_rules.writes,
    )
    return RuleComparison(change, old_rules, new_rules, readers)


def loadings(before: Side, after: Side) -> tuple[Loading, Loading]:
    """Returns which servers load which rules, before and after the change."""
    old_rulers, new_rulers = (rulers.in_inventory(side.inventory) for side in (before, after))
    if old_rulers and all(
        ruler.selector is None and ruler.resource.origin for ruler in (*old_rulers, *new_rulers)
    ):
        # Older exports leave ruleSelector out, so such files do not show that no rule is loaded.
        refs = [ruler.ref for ruler in (*old_rulers, *new_rulers)]
        old, new = (
            selection.predict(side.inventory.changed(remove=refs)) for side in (before, after)
        )
        return old, new
    old, new = before.analysis.rules.loading, after.analysis.rules.loading
    if any(not after.inventory.get(ruler.ref) for ruler in old_rulers):
        # A server was deleted, so none may be assumed in its place.
        new = selection.predict(after.inventory, has_every_server=True)
    return old, new


def _working_jobs(side: Side) -> list[Scrape]:
    """Returns the scrapes whose targets cannot be listed, less those that are certain to fail."""
    job_labels = {(target.server, target.pool): target.labels["job"] for target in side.unlisted}
    pools = {(target.server, target.pool) for target in unlisted.targets(side.analysis.prediction)}
    working = []
    for scrape in side.analysis.rules.unlisted:
        pool = scrape.server, scrape.job.name
        if pool in job_labels and not isinstance(scrape.labels.get("job"), str):
            # The report calls the job by its likely name, so alerts are matched by that name too.
            working.append(replace(scrape, labels={**scrape.labels, "job": job_labels[pool]}))
        elif pool in job_labels or pool not in pools:
            working.append(scrape)
    return working


def _query_series(
    comparison: RuleComparison, running: Sequence[Prometheus]
) -> tuple[Series | None, list[Unknown]]:
    """Returns the running servers' series counts, if any, and what they could not answer."""
    if not running:
        return None, []
    try:
        counts = series.count(running, comparison.observer.questions())
        if questions := comparison.questions(counts):
            counts = {**counts, **series.count(running, questions)}
    except RemoteError as error:
        reason = "this is the offline answer, since Prometheus could not be asked"
        return None, [Unknown(f"{reason}: {str(error).removesuffix('.')}")]
    touched = comparison.change.touched.scrapes
    unseen = {scrape.monitor for scrape in touched if comparison.observer.is_unseen(scrape, counts)}
    reason = (
        f"Prometheus has no series of {some(unseen)}, so the answer for those is the offline one"
    )
    return counts, [Unknown(reason)] if unseen else []


class _CauseFinder:
    """Finds the edits behind each loss of series, and behind each rule that is no longer loaded."""

    def __init__(
        self,
        sides: tuple[Side, Side],
        comparison: RuleComparison,
        impacts: Sequence[Impact],
        explainer: Explainer,
    ) -> None:
        (self._before, self._after), self._explainer = sides, explainer
        self._old, self._new = comparison.before, comparison.after
        self._successors = comparison.versions.successors
        self._impacts: dict[object, Impact] = {}
        for impact in impacts:
            for target in filter(None, (change.before for change in impact.changes)):
                key = (target.server, target.pool) if target.is_unlisted else id(target)
                self._impacts.setdefault(key, impact)
        self.of_loss, self.of_selection = cache(self._of_loss), cache(self._of_selection)

    def impact(self, loss: SeriesLoss) -> Impact | None:
        """Returns the impact with the target behind a loss, unless relabeling is the cause."""
        if (scrape := loss.scrape) is None or loss.relabeling:
            return None
        key = id(scrape.target) if scrape.target else (scrape.server, scrape.job.name)
        return self._impacts.get(key)

    def of_reader(self, reader: AffectedReader) -> list[_Causes]:
        """Returns the causes of each distinct way in which a reader is affected."""
        if reader.state == "deleted":
            return [self._of_deletion(reader.object)]
        if reader.state == "unloaded":
            return [self.of_selection(reader.object)]
        # With no edit behind a loss, the reader has gone to a server that lacks the targets.
        moved = (Cause(f"{reader.name} now asks another server", reader.location),)
        causes = (
            self.of_loss(loss) or (self.of_selection(reader.object) if reader.is_rule else moved)
            for loss in reader.losses
        )
        return list(dict.fromkeys(causes))

    def _of_loss(self, loss: SeriesLoss) -> _Causes:
        """Returns the edits that make a scrape or a recording rule stop giving some series."""
        scrape, successor, rule, recorder, _ = loss
        if recorder:
            return self._of_recording_rule(recorder)
        assert scrape is not None
        if impact := self.impact(loss):
            return impact.causes
        if successor and successor.identity == scrape.identity:
            return ()
        if successor and rule and rule.step == "remote-write":
            text = f"the remote write to {successor.store} now has {describe_relabeling(rule)}"
            location = relabelings.locate_metric_relabeling(successor, rule, self._after.inventory)
            return (Cause(text, location),)
        if not rule and (
            causes := remote_writes.causes(scrape.write_chain, self._before, self._after)
        ):
            return causes
        monitor = self._after.inventory.get(successor.monitor) if successor else None
        if successor and rule and monitor and not ownership.is_generated(monitor):
            text = f"metricRelabelings of {monitor.ref} now have {describe_relabeling(rule)}"
            location = relabelings.locate_metric_relabeling(successor, rule, self._after.inventory)
            return (Cause(text, location),)
        if scrape.target and successor and successor.target:
            return self._explainer.impact([TargetChange(scrape.target, successor.target)]).causes
        service = Ref(
            "Service", str(scrape.labels.get("namespace")), str(scrape.labels.get("service"))
        )
        for ref in filter(None, (scrape.monitor, service, scrape.server)):
            if edited := edits.to_object(ref, self._before, self._after):
                return tuple(edited)
        return (Cause(f"{scrape.monitor} no longer gives the same series"),)

    def _of_recording_rule(self, old: PromqlRule) -> _Causes:
        """Returns why a recording rule of the base no longer gives the same series."""
        if not (new := self._successors.get(old)):
            return self._of_deletion(old.resource.ref)
        # `enforcedNamespaceLabel` changes the expression and the labels, and leaves the text.
        is_edited = new.text != old.text or (
            new.labels != old.labels and new.expression == old.expression
        )
        if is_edited and new.resource.ref in self._new.scopes:
            text = f"the recording rule {new.name} changed, and its series have other labels"
            return (Cause(text, new.location),)
        if (scope := self._old.scopes[old.resource.ref]) == self._new.scopes.get(new.resource.ref):
            chains = (
                chain for ref in sorted(scope or ()) for chain in self._old.writes.chains(ref)
            )
            writes = (write for chain in chains for write in chain)
            if causes := remote_writes.causes(writes, self._before, self._after):
                return causes
        return self.of_selection(new.resource.ref)

    def _of_deletion(self, ref: Ref) -> _Causes:
        """Returns the edit that removed rules from a PrometheusRule, or deleted it."""
        if new := self._after.inventory.get(ref):
            return (Cause(f"rules were removed from {ref}, or renamed", new.locate("spec")),)
        return tuple(edits.to_object(ref, self._before, self._after))

    def _of_selection(self, ref: Ref) -> _Causes:
        """Returns why the servers that loaded a PrometheusRule no longer do."""
        inventory = self._after.inventory
        outcomes = self._new.outcomes[ref]
        fault = rule_loading.why_not_loaded(inventory.objects[ref], outcomes, inventory)
        if fault and any(outcome.rejection for outcome in outcomes):
            return (Cause(f"{ref}: {fault.message}", fault.location),)
        causes: list[Cause] = []
        for server in filter(None, self._old.servers.get(ref, ())):
            causes += self._of_server(server)
        if not causes:
            for labelled in (ref, Ref("Namespace", "", ref.namespace)):
                causes += edits.to_object(labelled, self._before, self._after, _label_fields)
        fallback = Cause(f"{ref}: {fault.message}" if fault else f"other servers now load {ref}")
        return tuple(causes) or (fallback,)

    def _of_server(self, server: Ref) -> list[Cause]:
        """Returns the edits to a server that change which rules it evaluates."""
        new = self._after.inventory.get(server)
        if new and workloads.is_scaled_to_zero(new):
            return [Cause(f"{server} was scaled to 0 replicas", new.locate("spec", "replicas"))]
        if new and server_flags.agent_mode_field(new) == "additionalArgs":
            return [Cause(f"{server} was put in agent mode", new.locate("spec", "additionalArgs"))]
        view = edits.spec_view(_RULE_SELECTION_FIELDS)
        return edits.to_object(server, self._before, self._after, view)


def _label_fields(resource: Resource) -> Json:
    return {"metadata": {"labels": dict(resource.labels)}}


def _costs(blindness: Blindness, finder: _CauseFinder, report: Report) -> Iterator[Cost]:
    """Groups the affected readers and series by their causes and by certainty."""
    readers = defaultdict[tuple[_Causes, bool], list[AffectedReader]](list)
    for is_certain, affected in ((True, blindness.certain), (False, blindness.doubtful)):
        for reader in affected:
            for causes in finder.of_reader(reader):
                readers[causes, is_certain].append(reader)
    counts = defaultdict[tuple[_Causes, bool], dict[str, int]](dict)
    for loss, count in blindness.lost_series.items():
        by_namespace = counts[finder.of_loss(loss), True]
        namespace = loss.scrape.object.namespace if loss.scrape else ""
        by_namespace[namespace] = by_namespace.get(namespace, 0) + count
    rule_findings = [
        new
        for new in report.new_findings
        if new.object.kind == "PrometheusRule" or new.check in never_firing.CHECKS
    ]
    for key in dict.fromkeys((*readers, *counts)):
        # A finding on loading repeats an unloaded rule; one on never firing repeats any other.
        states = {(reader.object, reader.state == "unloaded") for reader in readers[key]}
        repeating = (
            finding
            for finding in rule_findings
            if (finding.object, finding.check not in never_firing.CHECKS) in states
        )
        yield Cost(*key, tuple(readers[key]), counts[key], tuple(repeating))


def _uncertain_costs(costs: Sequence[Cost], has_prometheus: bool) -> Iterator[Unknown]:
    """Yields an unknown for each cost whose series other targets may still provide."""
    for cost in costs:
        if cost.is_certain:
            continue
        names = [
            f'"{reader.object.name}"' if reader.kind == "panel" else reader.name
            for reader in cost.readers
        ]
        hint = "" if has_prometheus else "; --prometheus tells"
        cause = cost.causes[0]
        reason = f"{cause.text}, and {some(names)} may have no other source of its series{hint}"
        yield Unknown(reason, cause.location, is_in_base=cause.is_in_base)


def _notes_on_unreadable(blindness: Blindness, after: Side) -> Iterator[str]:
    """Yields a note on the rules, dashboards and queries that could not be parsed."""
    if blindness.unread:
        yield f"Rules whose PromQL cannot be read: {some(blindness.unread)}."
    dashboards = after.inventory.dashboards
    if faulty := {f"{board.title} ({board.fault})" for board in dashboards if board.fault}:
        yield f"{counted(len(faulty), 'dashboard')} cannot be read: {some(faulty)}."
    if blindness.unread_queries:
        yield f"Queries outside rules that cannot be read as PromQL: {blindness.unread_queries}."
