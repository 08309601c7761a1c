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
    """Returns a loss for each route to someone that no alert of the input took.

    Such a route may go or be muted, or a route to nobody may now come before it.
    """
    matched = before.matched_labels | after.matched_labels
    reach, may_be_shadowed = ReachFinder(matched), _silent_routes(before) != _silent_routes(after)
    kept = {(matchers, route.muted_times) for route, matchers in _routes(after) if _notifies(route)}
    losses = []
    for route, matchers in _routes(before):
        is_kept = (matchers, route.muted_times) in kept
        if _notifies(route) and (may_be_shadowed or not is_kept):
            loss = _loss(matchers, _example(matchers), before, after, reach)
            # A route that stays counts only if its alerts are sure to be lost. The example alert
            # of a regex has an unknown value, which almost any earlier route may match.
            if loss and (not is_kept or reach.of(loss.after).answer == "no"):
                losses.append(loss)
    results = ResultFinder(before.evaluation, matched)
    for rule in before.alerts:
        if not losses:
            break
        for result in results.of_rule(rule):
            for sent in before.send(rule, result.labels):
                losses = [loss for loss in losses if not _takes(sent, loss.matchers)]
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
    return (matchers for route, matchers in _routes(alerting) if _notifies(route))


def _silent_routes(alerting: Alerting) -> list[tuple[int, _Matchers, bool]]:
    """Returns the routes that notify nobody, each with its place among all and its `continue`."""
    routes = enumerate(_routes(alerting))
    return [
        (i, matchers, route.continues) for i, (route, matchers) in routes if not _notifies(route)
    ]


def _routes(alerting: Alerting) -> Iterator[tuple[Route, _Matchers]]:
    """Yields each route, in the order in which Alertmanager tries them."""

    def below(route: Route, inherited: _Matchers) -> Iterator[tuple[Route, _Matchers]]:
        yield route, (matchers := inherited + route.matchers)
        for child in route.routes:
            yield from below(child, matchers)

    for configuration in alerting.configurations.values():
        yield from below(configuration.root, ())


def _notifies(route: Route) -> bool:
    return route.receiver is not None and route.receiver.notifies


def _example(matchers: _Matchers) -> LabelSet:
    """Returns the fewest labels with which an alert takes a route."""
    values: dict[str, LabelValue] = {}
    for label in {matcher.label for matcher in matchers}:
        own = [matcher for matcher in matchers if matcher.label == label]
        choices = sorted({"", *(value for matcher in own for value in matcher.choices or ())})
        fitting = (value for value in choices if all(matcher.accepts(value) for matcher in own))
        values[label] = next(fitting, OPTIONAL)
    return LabelSet(values)


def _takes(sent: Sent, matchers: _Matchers) -> bool:
    """Returns whether an alert takes the route with these matchers. A catch-all has none."""
    if not matchers:
        deliveries = sent.routing.deliveries if sent.routing else ()
        return any(not any(route.matchers for route in way.routes) for way in deliveries)
    values = ((matcher, sent.alert.labels.get(matcher.label)) for matcher in matchers)
    return all(isinstance(value, str) and matcher.accepts(value) for matcher, value in values)
