"""Finds the object that a selector was most likely meant for, and says how the two differ."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import chain
from typing import NamedTuple

from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.resources import Json, Labels, Resource

# How many objects are compared for each name or label value, so that many broken monitors stay
# cheap.
_MOST_COMPARED = 30

# Sorts the closest object first.
Distance = tuple[bool, int, float, str]


class LabelledObject(NamedTuple):
    """A Service with its own labels, or a workload with those of its pods."""

    resource: Resource
    labels: Labels


class CandidateIndex:
    """Objects by namespace, and by a word that is their name or one of their label values."""

    def __init__(self, items: Iterable[LabelledObject]) -> None:
        # None in a key stands for any namespace, or any word.
        self._by_word = defaultdict[tuple[str | None, str | None], list[LabelledObject]](list)
        for item in items:
            for namespace in (item.resource.ref.namespace, None):
                for word in {None, item.resource.ref.name, *item.labels.values()}:
                    self._by_word[namespace, word].append(item)

    def matching(self, selector: Json, namespaces: Sequence[str] | None) -> list[LabelledObject]:
        """Returns the objects that the selector matches in these namespaces. None means all."""
        keys = _namespace_keys(namespaces)
        return [item for namespace in keys for item in self._matches(selector, namespace)]

    def example(self, selector: Json, home: str) -> LabelledObject | None:
        """Returns one match: from the namespace `home` if it has one, or else from any."""
        return next(chain(self._matches(selector, home), self._matches(selector, None)), None)

    def _matches(self, selector: Json, namespace: str | None) -> Iterator[LabelledObject]:
        words = [None, *selectors.equalities(selector).values()]
        fewest = min((self._by_word.get((namespace, word), []) for word in words), key=len)
        return (item for item in fewest if selectors.matches(selector, item.labels))

    def closest(
        self, selector: Json, namespaces: Sequence[str] | None, name: str
    ) -> LabelledObject | None:
        """Returns the object nearest to matching. `name` is that of the selector's owner."""
        candidates = {}
        for namespace in _namespace_keys(namespaces):
            for word in (name, *selectors.equalities(selector).values(), None):
                for item in self._by_word.get((namespace, word), [])[:_MOST_COMPARED]:
                    candidates[item.resource.ref] = item
        return min(
            candidates.values(), key=lambda item: distance(selector, item, name), default=None
        )


def _namespace_keys(namespaces: Sequence[str] | None) -> Sequence[str | None]:
    """Returns the namespaces as keys of the index, in which None stands for all."""
    return [None] if namespaces is None else namespaces


def distance(selector: Json, item: LabelledObject, name: str) -> Distance:
    """Returns how far the object is from matching a selector whose owner is called `name`.

    An object with that name is closest. Then fewer unmet requirements count, and then spelling.
    """
    unmet, ref = selectors.unmet(selector, item.labels), item.resource.ref
    pairs = [
        (" ".join(wanted.get("values", ())), item.labels.get(wanted["key"], "")) for wanted in unmet
    ]
    likeness = sum(SequenceMatcher(None, *pair).ratio() for pair in [*pairs, (name, ref.name)])
    return name not in ref.name, len(unmet), -likeness, str(ref)


def wanted_and_actual(selector: Json, labels: Labels) -> tuple[str, str]:
    """Returns, as text, the requirements that are not met and what the labels have instead."""
    unmet = selectors.unmet(selector, labels)
    keys = dict.fromkeys(requirement["key"] for requirement in unmet)
    has = (f"{key}={labels[key]}" if key in labels else f"no label {key}" for key in keys)
    return ", ".join(map(selectors.describe, unmet)), ", ".join(has)


def describe_selector(selector: Json) -> str:
    """Returns a label selector's requirements as text, for a message."""
    return ", ".join(map(selectors.describe, selectors.requirements(selector))) or "anything"
