"""Among objects that a selector misses, the one that it was most likely meant for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import chain
from typing import NamedTuple

from scrapeplan.inventory import selectors
from scrapeplan.inventory.resources import Json, Labels, Resource

# How many objects are weighed for each clue, so that many broken monitors stay cheap.
_MOST_WEIGHED = 30

Distance = tuple[bool, int, float, str]


class Labelled(NamedTuple):
    """A Service with its own labels, or a workload with those of its pods."""

    resource: Resource
    labels: Labels


class LabelIndex:
    def __init__(self, items: Iterable[Labelled]) -> None:
        self._by_clue = defaultdict[tuple[str | None, str | None], list[Labelled]](list)
        for each in items:
            for namespace in (each.resource.ref.namespace, None):
                for clue in {None, each.resource.ref.name, *each.labels.values()}:
                    self._by_clue[namespace, clue].append(each)

    def matching(self, selector: Json, namespaces: Sequence[str] | None) -> list[Labelled]:
        return [each for space in _each_of(namespaces) for each in self._matches(selector, space)]

    def example(self, selector: Json, home: str) -> Labelled | None:
        """Returns one match from any namespace, and from `home` if it has one."""
        return next(chain(self._matches(selector, home), self._matches(selector, None)), None)

    def _matches(self, selector: Json, namespace: str | None) -> Iterator[Labelled]:
        clues = [None, *selectors.equalities(selector).values()]
        fewest = min((self._by_clue.get((namespace, clue), []) for clue in clues), key=len)
        return (each for each in fewest if selectors.matches(selector, each.labels))

    def closest(
        self, selector: Json, namespaces: Sequence[str] | None, name: str
    ) -> Labelled | None:
        """Returns the object nearest to matching. `name`, the selector's owner, is a hint."""
        weighed = {
            each.resource.ref: each
            for namespace in _each_of(namespaces)
            for clue in (name, *selectors.equalities(selector).values(), None)
            for each in self._by_clue.get((namespace, clue), [])[:_MOST_WEIGHED]
        }
        return min(weighed.values(), key=lambda e: distance(selector, e, name), default=None)


def _each_of(namespaces: Sequence[str] | None) -> Sequence[str | None]:
    return [None] if namespaces is None else namespaces


def distance(selector: Json, item: Labelled, name: str) -> Distance:
    unmet, ref = selectors.unmet(selector, item.labels), item.resource.ref
    pairs = [(" ".join(e.get("values", ())), item.labels.get(e["key"], "")) for e in unmet]
    likeness = sum(SequenceMatcher(None, *pair).ratio() for pair in [*pairs, (name, ref.name)])
    return name not in ref.name, len(unmet), -likeness, str(ref)


def difference(selector: Json, labels: Labels) -> tuple[str, str]:
    """Returns, as text, the requirements that are not met and what the labels have instead."""
    unmet = selectors.unmet(selector, labels)
    keys = dict.fromkeys(each["key"] for each in unmet)
    has = (f"{key}={labels[key]}" if key in labels else f"no label {key}" for key in keys)
    return ", ".join(map(selectors.describe, unmet)), ", ".join(has)


def spelled(selector: Json) -> str:
    return ", ".join(map(selectors.describe, selectors.requirements(selector))) or "anything"
