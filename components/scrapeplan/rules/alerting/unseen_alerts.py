"""What a change to the routes does to alerts that are not in the input.

A route that no alert of the input takes was written for others: those of a team's own repository,
of Loki's ruler or of Flux. And a chart that was not rendered may have any alert.
"""

from collections.abc import Iterator
from typing import NamedTuple

from scrapeplan.rules.alerting.alert_labels import ResultFinder
from scrapeplan.rules.alerting.delivery import Alerting, Sent
from scrapeplan.rules.alerting.label_sets import OPTIONAL, LabelSet, LabelValue
from scrapeplan.rules.alerting.reach import ReachFinder
from scrapeplan.rules.alertmanager.records import Route
from scrapeplan.rules.promql.selectors import Matcher

# The matchers from the root down to a route.
_Matchers = tuple[Matcher, ...]


class Loss(NamedTuple):
    """Alerts that may no longer reach anyone, if they exist."""

    # Those of the route that the alerts took. Empty for the root, or for any route.
    matchers: _Matchers
    before: list[Sent]
    after: list[Sent]


def of_any_alert(before: Alerting, after: Alerting) -> Loss | None:
    """Returns a loss unless every alert that reached someone still does, whatever its labels."""
    reach = ReachFinder(before.matched_labels | after.matched_labels)
    return _loss((), LabelSet({}, OPTIONAL), before, after, reach)


def on_unused_routes(before: Alerting, after: Alerting) -> list[Loss]:
    """Returns a loss for each route to someone that goes, and that no alert of the input took."""
    matched = before.matched_labels | after.matched_labels
    reach, kept = ReachFinder(matched), set(notifying_routes(after))
    gone = [matchers for matchers in notifying_routes(before) if matchers not in kept]
    found = (_loss(matchers, _example(matchers), before, after, reach) for matchers in gone)
    losses = list(filter(None, found))
    results = ResultFinder(before.evaluation, matched)
    for rule in before.alerts:
        if not losses:
            break
        for result in results.of_rule(rule):
            for labels in before.labels_of(rule, result.labels):
                losses = [loss for loss in losses if not _passes(labels, loss.matchers)]
    return losses


def _loss(
    matchers: _Matchers, labels: LabelSet, before: Alerting, after: Alerting, reach: ReachFinder
) -> Loss | None:
    """Returns a loss if an alert with these labels may no longer reach anyone."""
    was_sent, is_sent = before.send_from_all(labels), after.send_from_all(labels)
    is_kept = not is_sent or reach.of(is_sent).covers(reach.of(was_sent))
    return None if is_kept else Loss(matchers, was_sent, is_sent)


def notifying_routes(alerting: Alerting) -> Iterator[_Matchers]:
    """Yields each route whose receiver notifies someone."""

    def below(route: Route, inherited: _Matchers) -> Iterator[_Matchers]:
        matchers = inherited + route.matchers
        if route.receiver and route.receiver.notifies:
            yield matchers
        for child in route.routes:
            yield from below(child, matchers)

    for configuration in alerting.configurations.values():
        yield from below(configuration.root, ())


def _example(matchers: _Matchers) -> LabelSet:
    """Returns the fewest labels with which an alert takes a route."""
    values: dict[str, LabelValue] = {}
    for label in {matcher.label for matcher in matchers}:
        own = [matcher for matcher in matchers if matcher.label == label]
        choices = sorted({"", *(value for matcher in own for value in matcher.choices or ())})
        fitting = (value for value in choices if all(matcher.accepts(value) for matcher in own))
        values[label] = next(fitting, OPTIONAL)
    return LabelSet(values)


def _passes(labels: LabelSet, matchers: _Matchers) -> bool:
    """Returns whether the labels are known to pass all the matchers."""
    values = ((matcher, labels.get(matcher.label)) for matcher in matchers)
    return all(isinstance(value, str) and matcher.accepts(value) for matcher, value in values)
