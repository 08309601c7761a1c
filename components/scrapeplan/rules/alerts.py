"""The rules and panels that a change leaves without series, and the rules that it unloads."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Literal, NamedTuple

from scrapeplan.inventory.dashboards import Dashboard
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Location, Ref
from scrapeplan.rules import following, loading, queries
from scrapeplan.rules.evaluation import Evaluation
from scrapeplan.rules.following import Follower
from scrapeplan.rules.groups import Kind, Rule
from scrapeplan.rules.loading import Loading
from scrapeplan.rules.losses import Change, Loss
from scrapeplan.rules.observed_losses import Observer
from scrapeplan.rules.promql import Expression
from scrapeplan.rules.scrapes import Scope
from scrapeplan.rules.selectors import NAME, Selector
from scrapeplan.rules.series import Question, Series
from scrapeplan.rules.versions import Versions
from scrapeplan.targets.changes import Effect, TargetChange
from scrapeplan.targets.prometheus.scraping import Target

# "fires": an `absent()` becomes true. "partial": it goes on, without one side of an `or` or
# `unless`, or without a label that it groups by.
State = Literal["silent", "fires", "partial", "unloaded", "deleted"]


class Alert(NamedTuple):
    """An alerting or recording rule that a change affects."""

    name: str
    kind: Kind
    rule: Ref
    # The first selector that is left with no series. Empty for a rule that is not loaded.
    selector: str
    state: State
    location: Location
    losses: tuple[Loss, ...] = ()

    @property
    def fires(self) -> bool:
        return self.state == "fires" and self.kind == "alert"


class Panel(NamedTuple):
    dashboard: str
    title: str
    selector: str
    state: State
    location: Location
    losses: tuple[Loss, ...]


@dataclass(frozen=True)
class Blindness:
    alerts: tuple[Alert, ...] = ()
    panels: tuple[Panel, ...] = ()
    # These lose some series, and the input does not tell whether any are left.
    doubtful_alerts: tuple[Alert, ...] = ()
    doubtful_panels: tuple[Panel, ...] = ()
    # Rules whose expression cannot be parsed, and how many such queries the dashboards have.
    unread: tuple[str, ...] = ()
    unread_queries: int = 0
    lost_series: Counter[Loss] = field(default_factory=Counter)


class _Harm(NamedTuple):
    selector: Selector
    state: State
    losses: tuple[Loss, ...]


class Comparison:
    """The rules and dashboards after a change, judged against the scrapes on both sides of it."""

    def __init__(
        self, change: Change, before: Loading, after: Loading, dashboards: Sequence[Dashboard] = ()
    ) -> None:
        self.change, self.before, self.after = change, before, after
        self.observer, self.versions = Observer(change), Versions(before, after)
        self._offline = cache(change.losses)
        recorders = (
            {
                (each.name, each.expression, scope, *each.labels.items())
                for each, scope in side.loaded
                if each.kind == "record"
            }
            for side in (before, after)
        )
        # Reading thousands of queries takes seconds, and most changes cannot affect any.
        may_harm = change.touched.scrapes or set.difference(*recorders)
        self._dashboards = dashboards if may_harm else ()

    def questions(self, today: Series) -> list[Question]:
        """Returns the selectors to count. `today` answers the first questions of the observer."""
        names = {group.labels[NAME] for groups in today.values() for group in groups}
        asked: dict[Selector, Question] = {}

        def note(was: Scope, now: Scope, selector: Selector) -> tuple[Loss, ...]:
            listed, is_named = selector.names, any(e.is_specific for e in selector.on(NAME))
            # With no name and no job, a selector could touch every series that the server has.
            is_bounded = listed or is_named or selector.job
            if is_bounded and (
                any(map(selector.accepts_name, names & listed if listed else names))
                or self._offline(selector, was, now)
            ):
                asked.update(
                    (e.selector, e) for e in self.observer.questions_on(selector, was, now)
                )
            return ()

        follower = cache(
            lambda was, now: Follower(self._recorders(was, now), partial(note, was, now))
        )
        for expression, was, now in self._expressions():
            follower(was, now).judge(expression)
        return [each for each in asked.values() if each.selector not in today]

    def blindness(self, today: Series | None = None) -> Blindness:
        """`today` holds the answers to both rounds of questions, if a Prometheus was asked."""
        losses = cache(partial(self._losses, today or {}))

        @cache
        def follower(was: Scope, now: Scope, is_certain: bool) -> Follower[Loss]:
            def why_empty(selector: Selector) -> tuple[Loss, ...]:
                return tuple(
                    e for e in losses(selector, was, now) if e.is_certain or not is_certain
                )

            return Follower(self._recorders(was, now), why_empty)

        alerts, doubtful_alerts = self._harmed_rules(follower)
        panels, doubtful_panels = self._harmed_panels(follower)
        texts = [text for each in self._dashboards for p in each.panels for text in p.queries]
        recorded = (each.name for each in self.before.rules if each.kind == "record")
        unread = (e.name for e, _ in self.after.loaded if not e.expression.is_read)
        return Blindness(
            alerts=_in_order([*alerts, *self._unloaded()]),
            panels=tuple(panels),
            doubtful_alerts=_in_order(doubtful_alerts),
            doubtful_panels=tuple(doubtful_panels),
            unread=tuple(sorted(set(unread))) if self.change.touched.scrapes else (),
            unread_queries=sum(not queries.parse(each).is_read for each in texts),
            lost_series=self.observer.lost_series(today, recorded) if today else Counter(),
        )

    def _recorders(self, was: Scope, now: Scope) -> Callable[[Selector], list[Rule]]:
        return partial(self.versions.recorders, was, now)

    def _losses(
        self, today: Series, selector: Selector, was: Scope, now: Scope
    ) -> tuple[Loss, ...]:
        if recorders := self.before.recorders(selector, was):
            is_scraped = self.change.is_scraped(selector, now)
            return () if is_scraped else tuple(Loss(recorder=each) for each in recorders)
        for rule, former, _ in self.versions.rewrites(selector):
            had_targets = any(self.change.before.tied(former, was))
            if had_targets and not any(self.change.after.tied(selector, now)):
                return self._offline(selector, was, now) or (Loss(recorder=rule),)
        offline = self._offline(selector, was, now)
        is_unseen = any(
            each.scrape and self.observer.is_unseen(each.scrape, today) for each in offline
        )
        if selector not in today or is_unseen:
            return offline
        return self.observer.losses(selector, today, was, now)

    def _harmed_rules(
        self, follower: Callable[[Scope, Scope, bool], Follower[Loss]]
    ) -> tuple[list[Alert], list[Alert]]:
        certain, doubtful = [], []
        for rule, now in self.after.loaded:
            was = self.versions.former_scope(rule, now)
            harm = _harm([rule.expression], follower(was, now, True))
            if harm := harm or self._without_label([rule.expression], was, now):
                certain.append(_alert(rule, harm))
            elif harm := _harm([rule.expression], follower(was, now, False)):
                doubtful.append(_alert(rule, harm))
        return certain, doubtful

    def _harmed_panels(
        self, follower: Callable[[Scope, Scope, bool], Follower[Loss]]
    ) -> tuple[list[Panel], list[Panel]]:
        certain, doubtful = list[Panel](), list[Panel]()
        for dashboard in self._dashboards:
            for title, texts in dashboard.panels:
                expressions = [queries.parse(each) for each in texts]
                harm = _harm(expressions, follower(None, None, True))
                harm = harm or self._without_label(expressions, None, None)
                into = certain if harm else doubtful
                if harm := harm or _harm(expressions, follower(None, None, False)):
                    selector, state, losses = harm
                    into.append(
                        Panel(
                            dashboard.title, title, str(selector), state, dashboard.location, losses
                        )
                    )
        return certain, doubtful

    def _without_label(
        self, expressions: Sequence[Expression], was: Scope, now: Scope
    ) -> _Harm | None:
        if not self.change.touched.scrapes:
            return None
        for selector, passage in (use for each in expressions for use in each.uses):
            for label in sorted(passage.needed):
                if losses := self._label_losses(selector, label, was, now):
                    return _Harm(selector, "silent" if label == "le" else "partial", losses)
        return None

    def _label_losses(
        self, selector: Selector, label: str, was: Scope, now: Scope
    ) -> tuple[Loss, ...]:
        """Returns why the series that give the selector its label have lost it, if all have."""
        losses: list[Loss] = []
        recorders = partial(self.after.recorders, scope=now)
        for source in following.sources_of(label, selector, recorders):
            lost = self.change.label_losses(source, label, was, now)
            if not lost or self.after.records(source.metric):
                return ()
            losses += lost
        return tuple(dict.fromkeys(losses))

    def _expressions(self) -> Iterator[tuple[Expression, Scope, Scope]]:
        for rule, now in self.after.loaded:
            yield rule.expression, self.versions.former_scope(rule, now), now
        for dashboard in self._dashboards:
            for panel in dashboard.panels:
                yield from ((queries.parse(each), None, None) for each in panel.queries)

    def _unloaded(self) -> Iterator[Alert]:
        """Yields the rules that were loaded and are not. One may move to another object."""
        for old, _ in self.before.loaded:
            new = self.versions.successors.get(old)
            if not new or new.resource.ref not in self.after.scopes:
                rule = new or old
                state: State = "unloaded" if new else "deleted"
                yield Alert(rule.name, rule.kind, rule.resource.ref, "", state, rule.location)


def _harm(expressions: Sequence[Expression], follower: Follower[Loss]) -> _Harm | None:
    judged = [follower.judge(each) for each in expressions]
    harmed = [each for each in judged if each.empty]
    if not harmed:
        return None
    results = {each.result for each in judged}
    state: State = (
        "fires" if "absent" in results else "silent" if results == {"empty"} else "partial"
    )
    losses = dict.fromkeys(loss for each in harmed for loss in each.reasons)
    return _Harm(next(iter(harmed[0].empty)), state, tuple(losses))


def _alert(rule: Rule, harm: _Harm) -> Alert:
    selector, state, losses = harm
    return Alert(
        rule.name, rule.kind, rule.resource.ref, str(selector), state, rule.location, losses
    )


def _in_order(alerts: Sequence[Alert]) -> tuple[Alert, ...]:
    return tuple(sorted(alerts, key=lambda each: (each.kind, *each[:5], str(each.location))))


class Affected(NamedTuple):
    alerts: dict[tuple[Effect, Ref], tuple[Alert, ...]]
    # Rules whose expression cannot be parsed.
    unread: tuple[str, ...]


def affected(
    changes: Sequence[TargetChange], after: Sequence[Target], rules: Inventory
) -> Affected:
    """Returns the alerts that changes to targets affect, under whichever server they are."""
    effects = {id(each.before): each.effect for each in changes if each.before}
    if not effects or not rules.of_kind("PrometheusRule"):
        return Affected({}, ())
    old = Evaluation.index_of((each.before for each in changes if each.before), ())
    loaded = loading.predict(rules)
    loaded = Loading(loaded.outcomes, loaded.rules, dict.fromkeys(loaded.outcomes))
    change = Change(old, Evaluation.index_of(after, ()), has_server=False)
    found = Comparison(change, loaded, loaded).blindness()
    alerts = defaultdict[tuple[Effect, Ref], list[Alert]](list)
    for alert in found.alerts:
        scrapes = (each.scrape for each in alert.losses if each.scrape)
        for key in {(effects[id(each.target)], each.object) for each in scrapes}:
            alerts[key].append(alert)
    return Affected({key: tuple(each) for key, each in alerts.items()}, found.unread)
