"""The readers that a change leaves without series, and the rules that it unloads."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Literal, NamedTuple

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.readers import Reader, ReaderKind
from scrapeplan.inventory.resources import Location, Ref
from scrapeplan.rules.evaluation import Evaluation
from scrapeplan.rules.impact.losses import ScrapeChange, SeriesLoss
from scrapeplan.rules.impact.observed_losses import ObservedLosses
from scrapeplan.rules.impact.rule_versions import RuleVersions
from scrapeplan.rules.loading import selection
from scrapeplan.rules.loading.groups import PromqlRule
from scrapeplan.rules.loading.selection import Loading
from scrapeplan.rules.promql import dashboard_queries
from scrapeplan.rules.promql.expressions import PromqlExpression
from scrapeplan.rules.promql.selectors import NAME, SeriesSelector
from scrapeplan.rules.series import recording_rules
from scrapeplan.rules.series.observed import CountQuery, Series
from scrapeplan.rules.series.recording_rules import Follower
from scrapeplan.rules.series.scrapes import Scope
from scrapeplan.targets.changes import Effect, TargetChange
from scrapeplan.targets.prometheus.scraping import Target

# "silent": the rule gives no result any more. "fires": an `absent()` becomes true.
# "partial": the rule still gives results, but lacks one side of an `or` or `unless`, or a label
# that it groups by.
# "unrouted": the alert reaches nobody any more. "rerouted": it reaches other receivers.
State = Literal["silent", "fires", "partial", "unloaded", "deleted", "unrouted", "rerouted"]


class AffectedReader(NamedTuple):
    """A rule, a panel, an autoscaler or another holder of queries that a change affects."""

    name: str
    kind: ReaderKind
    # What holds the queries. For a panel, the kind is "Dashboard" and the name is its title.
    object: Ref
    # The first selector that is left with no series. Empty for a reader that is not loaded.
    selector: str
    state: State
    location: Location
    losses: tuple[SeriesLoss, ...] = ()
    # For an alert whose route changes: the names of its receivers before and after.
    went_to: tuple[str, ...] = ()
    goes_to: tuple[str, ...] = ()

    @property
    def is_harmed(self) -> bool:
        """Returns False for a rule that was deleted on purpose, or that reaches other receivers."""
        return self.state not in ("deleted", "rerouted")

    @property
    def is_rule(self) -> bool:
        return self.kind in ("alert", "record")

    @property
    def fires(self) -> bool:
        return self.state == "fires" and self.kind == "alert"


@dataclass(frozen=True)
class Blindness:
    """The readers and series that a change affects."""

    certain: tuple[AffectedReader, ...] = ()
    # These lose some series, and the input does not tell whether any are left.
    doubtful: tuple[AffectedReader, ...] = ()
    # Rules whose expression cannot be parsed, and how many such queries the other readers have.
    unread: tuple[str, ...] = ()
    unread_queries: int = 0
    lost_series: Counter[SeriesLoss] = field(default_factory=Counter)


class _Reading(NamedTuple):
    """A reader's parsed queries, and the servers that answer them before and after the change."""

    reader: PromqlRule | Reader
    expressions: Sequence[PromqlExpression]
    old_scope: Scope
    new_scope: Scope


class _Harm(NamedTuple):
    """The first selector that loses its series or a label, what that leads to, and why."""

    selector: SeriesSelector
    state: State
    losses: tuple[SeriesLoss, ...]


class RuleComparison:
    """The readers after a change, judged against the scrapes on both sides of it."""

    def __init__(
        self,
        change: ScrapeChange,
        before: Loading,
        after: Loading,
        readers: Iterable[tuple[Reader, Scope]] = (),
    ) -> None:
        """`readers` are those that are not rules, each with the servers that it asked before."""
        self.change, self.before, self.after = change, before, after
        self.observer, self.versions = ObservedLosses(change), RuleVersions(before, after)
        self._offline_losses = cache(change.losses)
        # Reading thousands of panels takes seconds, and most changes cannot affect any.
        may_harm = change.touched.scrapes or _recordings(before) - _recordings(after)
        self._readers = [pair for pair in readers if may_harm or pair[0].kind != "panel"]

    def questions(self, today: Series) -> list[CountQuery]:
        """Returns the second round of queries for Prometheus: the selectors that may lose series.

        `today` holds the answers to the first round, which is `ObservedLosses.questions`.
        """
        names = {group.labels[NAME] for groups in today.values() for group in groups}
        asked: dict[SeriesSelector, CountQuery] = {}

        def collect(
            old_scope: Scope, new_scope: Scope, selector: SeriesSelector
        ) -> tuple[SeriesLoss, ...]:
            """Adds the selector's questions to `asked`, and reports no loss."""
            listed = selector.names
            is_named = any(matcher.is_specific for matcher in selector.on(NAME))
            # With no name and no job, a selector could touch every series that the server has.
            is_bounded = listed or is_named or selector.job
            if is_bounded and (
                any(map(selector.accepts_name, names & listed if listed else names))
                or self._offline_losses(selector, old_scope, new_scope)
            ):
                for question in self.observer.questions_on(selector, old_scope, new_scope):
                    asked[question.selector] = question
            return ()

        @cache
        def follower(old_scope: Scope, new_scope: Scope) -> Follower[SeriesLoss]:
            def on_sender(recorder: PromqlRule) -> Follower[SeriesLoss] | None:
                scopes = self.versions.sender_scopes(recorder, new_scope)
                return follower(*scopes) if scopes else None

            recorders = self._recorders(old_scope, new_scope)
            return Follower(recorders, partial(collect, old_scope, new_scope), on_sender)

        for _, expressions, old_scope, new_scope in self._readings():
            for expression in expressions:
                follower(old_scope, new_scope).judge(expression)
        return [question for question in asked.values() if question.selector not in today]

    def blindness(self, today: Series | None = None) -> Blindness:
        """Returns the readers that the change leaves without series, or unloads.

        `today` holds the answers to both rounds of questions, if a Prometheus was asked.
        """
        losses = cache(partial(self._losses, today or {}))

        @cache
        def follower(old_scope: Scope, new_scope: Scope, is_certain: bool) -> Follower[SeriesLoss]:
            def why_empty(selector: SeriesSelector) -> tuple[SeriesLoss, ...]:
                return tuple(
                    loss
                    for loss in losses(selector, old_scope, new_scope)
                    if loss.is_certain or not is_certain
                )

            def on_sender(recorder: PromqlRule) -> Follower[SeriesLoss] | None:
                scopes = self.versions.sender_scopes(recorder, new_scope)
                return follower(*scopes, is_certain) if scopes else None

            return Follower(self._recorders(old_scope, new_scope), why_empty, on_sender)

        certain, doubtful = list(self._unloaded()), list[AffectedReader]()
        for reader, expressions, old_scope, new_scope in self._readings():
            harm = _harm_to(expressions, follower(old_scope, new_scope, True))
            if harm := harm or self._harm_by_lost_label(expressions, old_scope, new_scope):
                is_certain = isinstance(reader, PromqlRule) or _is_certain(reader, harm, today)
                (certain if is_certain else doubtful).append(affected_reader(reader, *harm))
            elif harm := _harm_to(expressions, follower(old_scope, new_scope, False)):
                doubtful.append(affected_reader(reader, *harm))
        texts = [text for reader, _ in self._readers for text in reader.queries]
        recorded = (rule.name for rule in self.before.rules if rule.kind == "record")
        unread = (rule.name for rule, _ in self.after.loaded if not rule.expression.is_read)
        return Blindness(
            certain=_in_order(certain),
            doubtful=_in_order(doubtful),
            unread=tuple(sorted(set(unread))) if self.change.touched.scrapes else (),
            unread_queries=sum(not dashboard_queries.parse(text).is_read for text in texts),
            lost_series=self.observer.lost_series(today, recorded) if today else Counter(),
        )

    def _recorders(
        self, old_scope: Scope, new_scope: Scope
    ) -> Callable[[SeriesSelector], list[PromqlRule]]:
        """Returns a function that gives the recording rules behind a selector, after the change."""
        return partial(self.versions.recorders, old_scope, new_scope)

    def _losses(
        self, today: Series, selector: SeriesSelector, old_scope: Scope, new_scope: Scope
    ) -> tuple[SeriesLoss, ...]:
        """Returns why the change leaves the selector with no series, or () if it does not."""
        if recorders := self.before.recorders(selector, old_scope):
            if self.change.is_scraped(selector, new_scope):
                return ()
            is_certain = not any(
                self.versions.may_arrive_unseen(rule, new_scope) for rule in recorders
            )
            return tuple(SeriesLoss(recorder=rule, is_certain=is_certain) for rule in recorders)
        for rule, former, _ in self.versions.rewrites(selector):
            had_targets = any(self.change.before.tied(former, old_scope))
            if had_targets and not any(self.change.after.tied(selector, new_scope)):
                return self._offline_losses(selector, old_scope, new_scope) or (
                    SeriesLoss(recorder=rule),
                )
        offline = self._offline_losses(selector, old_scope, new_scope)
        is_unseen = any(
            loss.scrape and self.observer.is_unseen(loss.scrape, today) for loss in offline
        )
        if selector not in today or is_unseen:
            return offline
        return self.observer.losses(selector, today, old_scope, new_scope)

    def _harm_by_lost_label(
        self, expressions: Sequence[PromqlExpression], old_scope: Scope, new_scope: Scope
    ) -> _Harm | None:
        """Returns the harm if a selector's series lose a label that is grouped or joined by."""
        if not self.change.touched.scrapes:
            return None
        for selector, flow in (use for expression in expressions for use in expression.uses):
            for label in sorted(flow.needed):
                if losses := self._label_losses(selector, label, old_scope, new_scope):
                    return _Harm(selector, "silent" if label == "le" else "partial", losses)
        return None

    def _label_losses(
        self, selector: SeriesSelector, label: str, old_scope: Scope, new_scope: Scope
    ) -> tuple[SeriesLoss, ...]:
        """Returns why the series that give the selector its label have lost it, if all have."""
        losses: list[SeriesLoss] = []
        recorders = partial(self.after.recorders, scope=new_scope)
        for source in recording_rules.sources_of(label, selector, recorders):
            lost = self.change.label_losses(source, label, old_scope, new_scope)
            if not lost or self.after.records(source.metric):
                return ()
            losses += lost
        return tuple(dict.fromkeys(losses))

    def _readings(self) -> Iterator[_Reading]:
        """Yields every loaded rule, and then every other reader."""
        for rule, scope in self.after.loaded:
            yield _Reading(rule, [rule.expression], self.versions.former_scope(rule, scope), scope)
        for reader, old_scope in self._readers:
            expressions = list(map(dashboard_queries.parse, reader.queries))
            yield _Reading(reader, expressions, old_scope, reader.servers)

    def _unloaded(self) -> Iterator[AffectedReader]:
        """Yields the rules that were loaded before the change and are not after it.

        A rule that only moves to another loaded PrometheusRule is not among them.
        """
        for old, _ in self.before.loaded:
            new = self.versions.successors.get(old)
            if not new or new.resource.ref not in self.after.scopes:
                yield affected_reader(new or old, "", "unloaded" if new else "deleted")


def _recordings(rules: Loading) -> set[tuple[object, ...]]:
    """Returns, for each loaded recording rule, all that decides which series it records."""
    return {
        (rule.name, rule.expression, scope, *rule.labels.items())
        for rule, scope in rules.loaded
        if rule.kind == "record"
    }


def _harm_to(
    expressions: Sequence[PromqlExpression], follower: Follower[SeriesLoss]
) -> _Harm | None:
    """Returns the harm to a reader's expressions, or None if no selector is empty."""
    judgements = [follower.judge(expression) for expression in expressions]
    harmed = [judgement for judgement in judgements if judgement.empty]
    if not harmed:
        return None
    results = {judgement.result for judgement in judgements}
    state: State = "partial"
    if "absent" in results:
        state = "fires"
    elif results == {"empty"}:
        state = "silent"
    losses = dict.fromkeys(loss for judgement in harmed for loss in judgement.reasons)
    return _Harm(next(iter(harmed[0].empty)), state, tuple(losses))


def _is_certain(reader: Reader, harm: _Harm, today: Series | None) -> bool:
    """Returns whether the reader is sure to have needed the series that are lost.

    Several rules of the adapter may give one metric, and only a Prometheus tells which one does.
    """
    has_spare = reader.kind == "autoscaler" and len(reader.queries) > 1 and harm.state == "partial"
    return reader.is_fully_known and not (has_spare and today is None)


def affected_reader(
    reader: PromqlRule | Reader,
    selector: SeriesSelector | str,
    state: State,
    losses: tuple[SeriesLoss, ...] = (),
) -> AffectedReader:
    """Returns the record of what a change does to a rule or to another reader."""
    return AffectedReader(
        reader.name, reader.kind, reader.object, str(selector), state, reader.location, losses
    )


def _in_order(readers: Sequence[AffectedReader]) -> tuple[AffectedReader, ...]:
    """Returns the rules sorted by kind and name, and then the other readers as they came."""
    rules = [reader for reader in readers if reader.is_rule]
    rules.sort(key=lambda rule: (rule.kind, *rule[:5], str(rule.location)))
    return (*rules, *(reader for reader in readers if not reader.is_rule))


class Affected(NamedTuple):
    """The affected alerts, by what happens to a target and by the object behind that target."""

    alerts: dict[tuple[Effect, Ref], tuple[AffectedReader, ...]]
    # Rules whose expression cannot be parsed.
    unread: tuple[str, ...]


def affected(
    changes: Sequence[TargetChange], after: Sequence[Target], rules: Inventory
) -> Affected:
    """Returns the alerts that changes to targets affect, under whichever server they are."""
    effects = {
        id(target_change.before): target_change.effect
        for target_change in changes
        if target_change.before
    }
    if not effects or not rules.of_kind("PrometheusRule"):
        return Affected({}, ())
    old = Evaluation.index_of(
        (target_change.before for target_change in changes if target_change.before), ()
    )
    loaded = selection.predict(rules)
    loaded = Loading(loaded.outcomes, loaded.rules, dict.fromkeys(loaded.outcomes))
    change = ScrapeChange(old, Evaluation.index_of(after, ()), has_server=False)
    blindness = RuleComparison(change, loaded, loaded).blindness()
    alerts = defaultdict[tuple[Effect, Ref], list[AffectedReader]](list)
    for alert in blindness.certain:
        scrapes = (loss.scrape for loss in alert.losses if loss.scrape)
        for key in {(effects[id(scrape.target)], scrape.object) for scrape in scrapes}:
            alerts[key].append(alert)
    return Affected({key: tuple(group) for key, group in alerts.items()}, blindness.unread)
