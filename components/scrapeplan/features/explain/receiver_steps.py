"""The steps of an alert from its rule to a receiver."""

from collections.abc import Collection, Iterator

from scrapeplan.features.explain.records import Result, RuleStep
from scrapeplan.rules.alerting.alert_labels import ResultFinder
from scrapeplan.rules.alerting.delivery import Alerting, Sent
from scrapeplan.rules.alerting.label_sets import PRESENT, LabelSet
from scrapeplan.rules.alerting.reach import ReachFinder
from scrapeplan.rules.alertmanager.records import Route
from scrapeplan.rules.alertmanager.routing import Answer
from scrapeplan.rules.loading.groups import PromqlRule
from scrapeplan.rules.promql.selectors import Matcher

_MOST_ROUTES = 8
_RESULTS: dict[Answer, Result] = {"yes": "ok", "may": "unknown", "no": "failed"}


def of_alert(rule: PromqlRule, alerting: Alerting) -> Iterator[RuleStep]:
    """Yields the steps of each distinct way that a loaded rule's alerts take.

    Each way ends with the step "receiver". An input that never speaks of Alertmanager has none.
    """
    named = (
        destination.evidence or destination.is_unknown for destination in alerting.destinations
    )
    if not (alerting.evaluation.inventory.of_kind("Alertmanager") or any(named)):
        return
    matched, shown = alerting.matched_labels, set[tuple[RuleStep, ...]]()
    reach_finder = ReachFinder(matched)
    for result in ResultFinder(alerting.evaluation, matched).of_rule(rule):
        for sent in alerting.send(rule, result.labels):
            answer, receivers, _ = reach_finder.of([sent])
            told = ", ".join(receivers) or "one of those above"
            detail = told if answer == "yes" else sent.why_not_notified
            if answer == "may" and receivers:
                detail = f"{told}, but {detail}"
            way = (*_steps_to_routes(sent), RuleStep("receiver", _RESULTS[answer], detail))
            if way not in shown:
                shown.add(way)
                yield RuleStep("labels", "ok", _labels_text(sent.alert.labels, matched))
                yield from way


def _steps_to_routes(sent: Sent) -> Iterator[RuleStep]:
    """Yields a step for the Alertmanager that gets the alert, and one for each route it takes."""
    if sent.routing is None:
        return
    yield RuleStep("sent", "ok", f"by {sent.server} to {sent.destination.alertmanager}")
    # A long list of routes is shortened. It keeps those that the alert certainly takes, and the
    # last one, which gets the alert if no other matches.
    deliveries = sent.routing.deliveries
    kept = [
        way for way in deliveries[:-1] if way.answer == "yes" or len(deliveries) <= _MOST_ROUTES
    ]
    for receiver, routes, answer in (*kept, *deliveries[-1:]):
        yield RuleStep("route", _RESULTS[answer], f"{_route_text(routes)} -> {receiver.name}")
    if rest := len(deliveries[:-1]) - len(kept):
        yield RuleStep("route", "unknown", f"and {rest} more that it may take")


def _route_text(routes: tuple[Route, ...]) -> str:
    """Returns the matchers from the root down to a route, and where that route is written."""
    matchers = ", ".join(str(matcher) for route in routes for matcher in route.matchers)
    place = routes[-1].place
    return (
        f"{f'{{{matchers}}}' if matchers else 'any alert'} in {str(place.locate()) or place.object}"
    )


def _labels_text(labels: LabelSet, matched: Collection[str]) -> str:
    """Returns an alert's labels, with `?` for a value that only the samples have."""
    texts = []
    for label in sorted({*labels.values, *matched}):
        value = labels.get(label)
        if value and isinstance(value, str):
            texts.append(str(Matcher(label, "=", value)))
        elif value and (value == PRESENT or label in matched):
            texts.append(f"{label}=?")
    return f"{{{', '.join(texts)}}}"
