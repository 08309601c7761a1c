"""Whether an alert reaches anyone, and on what that depends where its labels are not all known.

"May" before a change and "may" after it does not show that nothing is lost. So each way to a
receiver keeps its conditions, and a change is safe if every old way is still open.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from scrapeplan.rules.alerting.delivery import Sent
from scrapeplan.rules.alerting.label_sets import LabelSet
from scrapeplan.rules.alertmanager.records import Route
from scrapeplan.rules.alertmanager.routing import Answer, Routing


class Way(NamedTuple):
    """A way to a receiver that notifies someone."""

    # The matchers on unseen labels that must hold, each with its label's origin.
    matchers: frozenset[Hashable] = frozenset()
    # What may stop the notification all the same, such as an earlier route or a time interval.
    obstacles: frozenset[Hashable] = frozenset()


class Reach(NamedTuple):
    """Whether an alert notifies anyone, through which receivers, and on which conditions."""

    answer: Answer = "no"
    # The receivers that notify someone, and whose routes need no unseen label.
    receivers: tuple[str, ...] = ()
    ways: frozenset[Way] = frozenset()

    def covers(self, earlier: "Reach") -> bool:
        """Returns whether the alert now reaches someone in every case in which it did earlier."""
        return self.answer == "yes" or all(
            any(
                way.matchers <= old.matchers and way.obstacles <= old.obstacles for way in self.ways
            )
            for old in earlier.ways - self.ways
        )


class ReachFinder:
    """Works out whom alerts reach, with a cache. `matched` are the labels that routes read."""

    def __init__(self, matched: Collection[str]) -> None:
        self._matched = matched
        self._known: dict[Hashable, Reach] = {}

    def of(self, sent: Sequence[Sent]) -> Reach:
        """Returns whom an alert reaches through all of its destinations together."""
        reaches = [self._at_destination(alert) for alert in sent]
        if len(reaches) == 1:
            return reaches[0]
        answers = {reach.answer for reach in reaches}
        return Reach(
            "yes" if "yes" in answers else "may" if "may" in answers else "no",
            tuple(sorted({name for reach in reaches for name in reach.receivers})),
            frozenset(way for reach in reaches for way in reach.ways),
        )

    def _at_destination(self, sent: Sent) -> Reach:
        """Returns whom an alert reaches through one destination."""
        routing, labels = sent.routing, sent.alert.labels
        if routing is None or routing.notifies == "no":
            return Reach("may" if sent.destination.is_unknown else "no")
        values = map(labels.get, self._matched)
        key = sent.key, *[None if isinstance(value, str) else value for value in values]
        if key not in self._known:
            obstacles = set[Hashable](sent.alert.undecided)
            if inhibition := routing.inhibition:
                rule = inhibition.rule
                obstacles.add((rule.source_matchers, rule.target_matchers, rule.equal))
            ways = list(_ways(routing, labels, frozenset(obstacles)))
            is_sure = (routing.notifies == "yes" and not obstacles) or Way() in dict(ways)
            self._known[key] = Reach(
                "yes" if is_sure else "may",
                tuple(sorted({receiver for way, receiver in ways if not way.matchers})),
                frozenset(way for way, _ in ways),
            )
        return self._known[key]


def _ways(
    routing: Routing, labels: LabelSet, everywhere: frozenset[Hashable]
) -> Iterator[tuple[Way, str]]:
    """Yields each way with its receiver's name. `everywhere` are the obstacles on all of them."""
    # By the identity of a route: the matchers of the routes below it that may notify nobody. An
    # alert that takes one of those skips that route's later children, or its own receiver.
    from_later, from_own = (defaultdict[int, set[Hashable]](set) for _ in range(2))
    for receiver, routes, _ in routing.deliveries:
        matchers, intervals = _unseen_matchers(routes, labels), routes[-1].muted_times
        if receiver.notifies:
            earlier = (from_later[id(parent)] for parent in routes[:-1])
            obstacles = everywhere.union(intervals, from_own[id(routes[-1])], *earlier)
            yield Way(matchers, obstacles), receiver.name
        if intervals or not receiver.notifies:
            for parent, child in pairwise(routes):
                from_own[id(parent)].add(matchers)
                if not child.continues:
                    from_later[id(parent)].add(matchers)


def _unseen_matchers(routes: Sequence[Route], labels: LabelSet) -> frozenset[Hashable]:
    """Returns the routes' matchers that the known labels do not decide, each with its label."""
    matchers = (matcher for route in routes for matcher in route.matchers)
    return frozenset(
        (matcher, value)
        for matcher in matchers
        if not isinstance(value := labels.get(matcher.label), str) and matcher[1:] != ("=~", ".*")
    )
