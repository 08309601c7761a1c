"""The alerts whose receivers a change alters. Only those that it can affect are routed."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cache, cached_property
from itertools import product
from typing import Literal, NamedTuple, get_args

from scrapeplan.rules.alerting import alert_labels, unseen_alerts
from scrapeplan.rules.alerting.alert_labels import Result, ResultFinder
from scrapeplan.rules.alerting.delivery import Alerting, Sent
from scrapeplan.rules.alerting.label_sets import OPTIONAL, LabelSet
from scrapeplan.rules.alerting.reach import Reach, ReachFinder
from scrapeplan.rules.impact.rule_versions import RuleVersions
from scrapeplan.rules.loading.groups import PromqlRule
from scrapeplan.rules.series import recording_rules
from scrapeplan.rules.series.index import ScrapeIndex

# The gravest first. "doubtful": the alert may no longer reach anyone.
Effect = Literal["unrouted", "doubtful", "rerouted"]
_GRAVEST_FIRST = get_args(Effect)
# Series often have these labels, so a rule that sets one may be repeating what its series say.
_TARGET_LABELS = frozenset({"container", "instance", "job", "namespace", "node", "pod", "service"})
# Alerts of these severities are commonly meant to notify nobody.
_QUIET_SEVERITIES = ("info", "none")

_Outcome = tuple[list[Sent], Reach]


class RoutedAlert(NamedTuple):
    """The way of an alerting rule's results from one source, on one side of a change."""

    rule: PromqlRule
    result: Result
    sent: list[Sent]
    reach: Reach


class Rerouting(NamedTuple):
    """The gravest change to where an alerting rule's alerts go."""

    effect: Effect
    before: RoutedAlert
    after: RoutedAlert
    # The receivers that the rule's alerts from other sources still reach.
    remaining: tuple[str, ...]


class RoutingChange:
    """Compares where each alert goes before and after a change."""

    def __init__(self, before: Alerting, after: Alerting) -> None:
        self._before, self._after = before, after
        self.matched_labels = matched = before.matched_labels | after.matched_labels
        self._old_results = ResultFinder(before.evaluation, matched)
        self._new_results = ResultFinder(after.evaluation, matched)
        self._reach, self._effect = ReachFinder(matched), cache(_effect)
        old, new = (_external_labels(side) for side in (before, after))
        self._unset_external_labels = old - new
        destinations = (*before.destinations, *after.destinations)
        self._has_relabelings = any(destination.alert_relabelings for destination in destinations)
        self.has_same_routes = _routes_key(before) == _routes_key(after)
        self._outcomes: dict[Hashable, tuple[_Outcome, _Outcome]] = {}

    def reroutings(self) -> Iterator[Rerouting]:
        """Yields each alerting rule that is loaded on both sides, and whose receivers differ."""
        before, after = self._before, self._after
        for old, new in self._alert_versions:
            has_same_results = (
                old.text == new.text
                and before.servers_of(old) == after.servers_of(new)
                and not self._reads_changed_series(new)
            )
            is_same_alert = has_same_results and (old.name, old.labels) == (new.name, new.labels)
            if is_same_alert and self.has_same_routes:
                continue
            needed = None
            if is_same_alert and self._is_routed_by_own_labels(new):
                needed = self.matched_labels.difference(new.labels, ("alertname",))
            old_results = self._old_results.of_rule(old, needed)
            new_results = old_results if has_same_results else self._new_results.of_rule(new)
            if rerouting := self._compare(old, new, _pairs(old_results, new_results)):
                yield rerouting

    def added_without_a_route(self) -> Iterator[tuple[PromqlRule, Sent]]:
        """Yields each new alerting rule that no route matches, where the root notifies nobody.

        An Alertmanager with no route to anyone, as kube-prometheus-stack starts with, is left out.
        """
        after, known = self._after, {new for _, new in self._alert_versions}
        if not list(unseen_alerts.notifying_routes(after)):
            return
        for rule in after.alerts:
            if rule in known or rule.labels.get("severity") in _QUIET_SEVERITIES:
                continue
            results = self._new_results.of_rule(rule)
            sent = [alert for result in results for alert in after.send(rule, result.labels)]
            if sent and all(map(_ends_at_silent_root, sent)):
                yield rule, sent[0]

    def _compare(
        self, old: PromqlRule, new: PromqlRule, pairs: Iterable[tuple[Result, Result]]
    ) -> Rerouting | None:
        """Routes each of a rule's results on both sides, and returns the gravest difference."""
        changed, remaining = [], set[str]()
        for old_result, new_result in pairs:
            (was_sent, was), (is_sent, now) = self._send(old, old_result, new, new_result)
            remaining.update(now.receivers)
            if effect := self._effect(was, now):
                before = RoutedAlert(old, old_result, was_sent, was)
                changed.append((effect, before, RoutedAlert(new, new_result, is_sent, now)))
        if not changed:
            return None
        gravest = min(changed, key=lambda change: _GRAVEST_FIRST.index(change[0]))
        return Rerouting(*gravest, tuple(sorted(remaining)))

    def _send(
        self, old: PromqlRule, old_result: Result, new: PromqlRule, new_result: Result
    ) -> tuple[_Outcome, _Outcome]:
        """Routes an alert on both sides, unless one with the same matched labels was routed."""
        key: Hashable = None
        if (
            old_result is new_result
            and old.labels == new.labels
            and self._is_routed_by_own_labels(new)
        ):
            names = (old.name, new.name) if "alertname" in self.matched_labels else None
            values = [
                new.labels.get(label, new_result.labels.get(label)) for label in self.matched_labels
            ]
            key = names, *self._after.servers_of(new), *values
        if key is None or key not in self._outcomes:
            was_sent = self._before.send(old, old_result.labels)
            is_sent = self._after.send(new, self._without_removed_labels(new_result, old, new))
            was, now = self._reach.of(was_sent), self._reach.of(is_sent)
            self._outcomes[key] = (was_sent, was), (is_sent, now)
        return self._outcomes[key]

    def _is_routed_by_own_labels(self, rule: PromqlRule) -> bool:
        """Returns whether no template or relabeling can copy another label into a matched one."""
        return not (self._has_relabelings or alert_labels.is_templated(rule))

    def _without_removed_labels(self, result: Result, old: PromqlRule, new: PromqlRule) -> LabelSet:
        """Marks as absent each label that the rule or a server no longer sets.

        That it had to be set shows that the samples lack it, unless the expression names it. But a
        monitor that the input lacks, or a Pushgateway's clients, may set any label but `severity`.
        """
        unset = {
            label
            for label in old.labels.keys() - new.labels.keys()
            if label not in new.text and not alert_labels.copies_itself(label, old.labels[label])
        }
        if result.scrape is None or result.scrape.job.honor_labels:
            unset &= {"severity"}
        unset = (unset | self._unset_external_labels) - _TARGET_LABELS
        absent = [label for label in unset if result.labels.get(label) == OPTIONAL]
        return result.labels.without(absent) if absent else result.labels

    @cached_property
    def _alert_versions(self) -> list[tuple[PromqlRule, PromqlRule]]:
        """Both versions of each alert. A renamed one is known by its expression."""
        before, after = self._before, self._after
        if not before.configurations and not after.configurations:
            return []
        versions = RuleVersions(before.loading, after.loading)
        successors = versions.successors | versions.renamed_alerts(lambda rule: rule.text)
        loaded = set(after.alerts)
        return [(old, successors[old]) for old in before.alerts if successors.get(old) in loaded]

    def _reads_changed_series(self, rule: PromqlRule) -> bool:
        """Returns whether a scrape or a recording rule behind the rule's selectors differs."""
        if not self._changed_scrapes.scrapes and not self.changed_recordings:
            return False
        selectors = [use.selector for use in rule.expression.uses]
        seen, loading = set(selectors), self._after.loading
        for selector in selectors:
            if self.changed_recordings & (selector.names or set()):
                return True
            if any(self._changed_scrapes.named_by(selector, None)):
                return True
            for recorder in loading.recorders(selector, None):
                inputs = set(recording_rules.inputs_of(recorder, selector)) - seen
                selectors += inputs
                seen |= inputs
        return False

    @cached_property
    def _changed_scrapes(self) -> ScrapeIndex:
        """The scrapes that only one side has."""
        old, new = (
            {scrape.identity: scrape for scrape in side.evaluation.index.scrapes}
            for side in (self._before, self._after)
        )
        return ScrapeIndex([old.get(key) or new[key] for key in old.keys() ^ new.keys()])

    @cached_property
    def changed_recordings(self) -> set[str]:
        """The names of the metrics whose recording rules differ."""
        old, new = (
            {
                (rule.name, rule.text, scope, *rule.labels.items())
                for rule, scope in side.loading.loaded
                if rule.kind == "record"
            }
            for side in (self._before, self._after)
        )
        return {str(name) for name, *_ in old ^ new}


def _effect(was: Reach, now: Reach) -> Effect | None:
    """Returns how an alert's reach has changed, or None if it has not as far as can be seen."""
    if now.answer == "no" and (was.receivers or was.answer == "yes"):
        return "unrouted"
    if not now.covers(was):
        return "doubtful"
    return "rerouted" if now.receivers and now.receivers != was.receivers else None


def _ends_at_silent_root(sent: Sent) -> bool:
    """Returns whether no child route matches the alert, and the root's receiver notifies nobody."""
    if sent.routing is None or sent.routing.gaps:
        return False
    deliveries = sent.routing.deliveries
    return all(len(routes) == 1 and not receiver.notifies for receiver, routes, _ in deliveries)


def _routes_key(alerting: Alerting) -> object:
    """Returns all that decides where an alert with given labels goes."""
    firing = [
        (rule.name, rule.labels, alerting.servers_of(rule)) for rule in alerting.always_firing
    ]
    return alerting.senders, alerting.configurations, firing


def _external_labels(alerting: Alerting) -> set[str]:
    return {label for sender in alerting.senders.values() for label in sender.external_labels}


def _pairs(old: list[Result], new: list[Result]) -> Iterator[tuple[Result, Result]]:
    """Pairs the results that come from the same object, and then the others in their order."""
    if old is new:
        yield from zip(old, old, strict=True)
        return
    before, after = _by_source(old), _by_source(new)
    yield from ((result, after[key]) for key, result in before.items() if key in after)
    gone = [result for key, result in before.items() if key not in after]
    added = [result for key, result in after.items() if key not in before]
    # A single result, such as that of an unknown source, stands for all of the other side's.
    is_one_for_all = len(old) == 1 or len(new) == 1
    yield from product(gone, added) if is_one_for_all else zip(gone, added, strict=False)


def _by_source(results: Iterable[Result]) -> Mapping[Hashable, Result]:
    """Keys each result by its scraped object, and by how many of that object came before it."""
    counts, keyed = Counter[Hashable](), dict[Hashable, Result]()
    for result in results:
        source = result.scrape and result.scrape.object
        counts[source] += 1
        keyed[source, counts[source]] = result
    return keyed
