"""Which receivers get an alert whose labels may be only partly known.

Models Alertmanager's `Route.Match` and `Inhibitor.Mutes`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Literal, NamedTuple

from scrapeplan.parsing import regexes
from scrapeplan.rules.alertmanager.records import (
    Configuration,
    InhibitRule,
    Problem,
    Receiver,
    Route,
)
from scrapeplan.rules.promql.selectors import Matcher, SeriesSelector

Answer = Literal["yes", "may", "no"]


class AlertLabels(NamedTuple):
    """An alert's labels, as Alertmanager gets them."""

    # "" is a label that is absent, and None one that only the samples know.
    values: Mapping[str, str | None]
    # The same for every label that `values` lacks.
    others: Literal[""] | None = ""

    def get(self, label: str) -> str | None:
        return self.values.get(label, self.others)


class Delivery(NamedTuple):
    """One way from the root route to a receiver."""

    receiver: Receiver
    # From the root to the route whose receiver this is.
    routes: tuple[Route, ...]
    # "may" if an unknown label, an unknown route or a time interval decides.
    answer: Literal["yes", "may"]


class Inhibition(NamedTuple):
    rule: InhibitRule
    # The alert that always fires.
    source: AlertLabels
    answer: Literal["yes", "may"]


class Routing(NamedTuple):
    """Where an alert goes. `deliveries` has the receivers that notify nobody too."""

    deliveries: tuple[Delivery, ...]
    # The parts of the configuration that the alert may reach, and that are unknown.
    gaps: tuple[Problem, ...]
    # Whether anyone is told, with inhibition taken into account.
    notifies: Answer
    inhibition: Inhibition | None = None


class _Outcome(NamedTuple):
    """The matchers that an alert fails, and those that its labels leave open, as bit sets."""

    failed: int
    open: int

    def of(self, matchers: int) -> Answer:
        """Returns whether the alert passes all the matchers in a bit set."""
        return "no" if matchers & self.failed else "may" if matchers & self.open else "yes"


class _Node(NamedTuple):
    """A route of Alertmanager's tree. `matchers` has the `_MatcherIndex` bit of each matcher."""

    # From the root to this route.
    routes: tuple[Route, ...]
    matchers: int
    children: tuple["_Node", ...]


class _MatcherIndex:
    """Gives each matcher a bit, so that an alert is compared with all of them in a few steps."""

    def __init__(self) -> None:
        self._bits: dict[Matcher, int] = {}
        self._on_label = defaultdict[str, int](int)
        self._negated = 0
        # The matchers whose text or regex fits a label's value, and the regexes that list none.
        self._by_value = defaultdict[tuple[str, str], int](int)
        self._regexes = defaultdict[str, list[tuple[str, int]]](list)
        self._regex_set = cache(
            lambda label: regexes.set_matcher([regex for regex, _ in self._regexes[label]])
        )
        self._failed = cache(self._failed_by)

    def add(self, matchers: Iterable[Matcher]) -> int:
        """Indexes the matchers, and returns their bit set. All must be added before `outcome`."""
        return sum(self._bits.get(matcher) or self._new_bit(matcher) for matcher in set(matchers))

    def _new_bit(self, matcher: Matcher) -> int:
        if matcher.operator == "=~" and matcher.value == ".*":
            return 0  # Even an unknown value passes.
        bit = self._bits[matcher] = 1 << len(self._bits)
        self._on_label[matcher.label] |= bit
        if matcher.is_negative:
            self._negated |= bit
        if (values := matcher.positive.choices) is None:
            self._regexes[matcher.label].append((matcher.value, bit))
        for value in values or ():
            self._by_value[matcher.label, value] |= bit
        return bit

    def outcome(self, alert: AlertLabels) -> _Outcome:
        failed = left_open = 0
        for label, bits in self._on_label.items():
            if (value := alert.get(label)) is None:
                left_open |= bits
            else:
                failed |= self._failed(label, value)
        return _Outcome(failed, left_open)

    def _failed_by(self, label: str, value: str) -> int:
        """Returns the matchers on this label that refuse the value."""
        fitting = self._by_value.get((label, value), 0)
        if on_label := self._regexes[label]:
            fitting |= sum(on_label[i][1] for i in self._regex_set(label)(value))
        return self._on_label[label] & ~(fitting ^ self._negated)


class Router:
    """Routes alerts through one configuration. Keep it for all alerts, as it caches its answers.

    `always_firing` has the alerts that this Alertmanager gets at all times, such as Watchdog.
    """

    def __init__(
        self, configuration: Configuration, always_firing: Sequence[AlertLabels] = ()
    ) -> None:
        self._index = index = _MatcherIndex()
        self._compares_one_source = configuration.compares_one_source
        self._root = self._node((configuration.root,))
        rules = [
            (rule, index.add(rule.source_matchers), index.add(rule.target_matchers))
            for rule in configuration.inhibit_rules
        ]
        # Each rule with each alert that may set it off.
        self._inhibitors = [
            (rule, source_side, target_side, source, outcome)
            for source in always_firing
            for outcome in [index.outcome(source)]
            for rule, source_side, target_side in rules
            if outcome.of(source_side) != "no"
        ]
        self._routed = cache(self._route_outcome)

    def route(self, alert: AlertLabels) -> Routing:
        """Returns the receivers that get the alert, or may get it, and what inhibits it."""
        outcome = self._index.outcome(alert)
        routing = self._routed(outcome)
        inhibitions = self._inhibitions(alert, outcome)
        inhibition = max(inhibitions, key=lambda found: found.answer == "yes", default=None)
        if inhibition is None:
            return routing
        is_muted = inhibition.answer == "yes" or routing.notifies == "no"
        return routing._replace(notifies="no" if is_muted else "may", inhibition=inhibition)

    def _node(self, routes: tuple[Route, ...]) -> _Node:
        """Indexes the last of `routes` and its children, but for those that no alert can match."""
        route = routes[-1]
        inherited = tuple(matcher for parent in routes for matcher in parent.matchers)
        children = tuple(
            self._node((*routes, child))
            for child in route.routes
            if not SeriesSelector("", inherited + child.matchers).is_contradictory
        )
        return _Node(routes, self._index.add(route.matchers), children)

    def _route_outcome(self, outcome: _Outcome) -> Routing:
        """Returns the routing of every alert that passes and fails the same matchers."""
        deliveries, gaps = [], []
        for routes, is_certain in _ends(self._root, outcome, is_certain=True):
            last = routes[-1]
            if last.gap:
                gaps.append(last.gap)
            elif last.receiver:
                is_sent = is_certain and not last.muted_times
                deliveries.append(Delivery(last.receiver, routes, "yes" if is_sent else "may"))
        return Routing(tuple(deliveries), tuple(gaps), _notifies(deliveries, gaps))

    def _inhibitions(self, alert: AlertLabels, outcome: _Outcome) -> Iterator[Inhibition]:
        for rule, source_side, target_side, source, source_outcome in self._inhibitors:
            if (is_target := outcome.of(target_side)) == "no":
                continue
            # Of two alerts that both match both sides, neither inhibits the other.
            is_mutual = all_hold(outcome.of(source_side), source_outcome.of(target_side))
            if is_mutual == "no" and self._compares_one_source and outcome.of(source_side) != "no":
                is_mutual = "may"
            equal = (_are_equal(alert.get(label), source.get(label)) for label in rule.equal)
            answer = all_hold(is_target, source_outcome.of(source_side), _NOT[is_mutual], *equal)
            if answer != "no":
                yield Inhibition(rule, source, answer)


_NOT: dict[Answer, Answer] = {"yes": "no", "may": "may", "no": "yes"}


def _ends(
    node: _Node, outcome: _Outcome, is_certain: bool
) -> Iterator[tuple[tuple[Route, ...], bool]]:
    """Yields each way that may end at or below a matching route, and whether it certainly does."""
    # Whether a child is certain to be tried, and whether one has matched so far.
    is_tried = is_certain
    has_matched: Answer = "no"
    failed = outcome.failed
    for child in [child for child in node.children if not child.matchers & failed]:
        route = child.routes[-1]
        is_match = not (child.matchers & outcome.open or route.gap)
        yield from _ends(child, outcome, is_tried and is_match)
        has_matched = "yes" if is_match or has_matched == "yes" else "may"
        if not route.continues:
            if is_match:
                break
            is_tried = False
    # A route's own receiver applies only if no child matched.
    if has_matched != "yes":
        yield node.routes, is_certain and has_matched == "no"


def _notifies(deliveries: Sequence[Delivery], gaps: Sequence[Problem]) -> Answer:
    """Returns whether anyone is told of an alert that is not inhibited."""
    notifying = [delivery for delivery in deliveries if delivery.receiver.notifies]
    if any(delivery.answer == "yes" for delivery in notifying):
        return "yes"
    if gaps or any(delivery.routes[-1].muted_times for delivery in notifying):
        return "may"
    # An alert always takes one of its ways, so someone is told if all of them notify.
    return "no" if not notifying else "yes" if len(notifying) == len(deliveries) else "may"


def all_hold(*answers: Answer) -> Answer:
    """Returns whether all of several conditions hold, given the answer for each."""
    return "no" if "no" in answers else "may" if "may" in answers else "yes"


def _are_equal(first: str | None, second: str | None) -> Answer:
    return "may" if first is None or second is None else "yes" if first == second else "no"
