"""Whether a job that a rule asks for, and that no target has, was meant for one that exists."""

import re
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from scrapeplan.inventory import workloads
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kinds import WORKLOADS
from scrapeplan.inventory.resources import Resource
from scrapeplan.rules import patterns
from scrapeplan.rules.index import Index
from scrapeplan.rules.scrapes import Scope, Scrape
from scrapeplan.rules.selectors import Matcher

Words = tuple[str, ...]

# Words that charts add to a job's name without meaning another thing.
_SUFFIXES = frozenset(
    {"headless", "metric", "metrics", "monitor", "monitoring", "podmonitor", "service"}
    | {"servicemonitor", "svc"}
)
_NAME_LABELS = ("app.kubernetes.io/name", "app", "k8s-app")
_RELEASE_LABELS = ("app.kubernetes.io/instance", "release")
# Every cluster has these jobs, and charts have components that are named like them.
_PLATFORM = frozenset(
    {"alertmanager", "apiserver", "cadvisor", "coredns", "etcd", "kubelet", "kubernetes", "node"}
    | {"kube-controller-manager", "kube-dns", "kube-etcd", "kube-proxy", "kube-scheduler"}
    | {"prometheus"}
)
# A slip in a shorter word gives another word too often, as with `cart` and `card`.
_SHORTEST_MISSPELT = 6


class Distance(IntEnum):
    # The same name, but for the release, a word such as `metrics`, or a slip.
    CLOSE = 0
    # One name ends with the other, as `payments-api` does with `api`.
    SUFFIX = 1
    # They share only their last word, as `foo-operator` and `rel-operator` do.
    LAST_WORD = 2


class NearMiss(NamedTuple):
    distance: Distance
    job: str
    scrape: Scrape


class Home(NamedTuple):
    """Where an object lives. A distant near miss counts only among the objects beside a rule."""

    namespace: str
    release: str

    @classmethod
    def of(cls, resource: Resource) -> "Home":
        release = resource.labels.get(_RELEASE_LABELS[0], "")
        return cls(resource.ref.namespace, release)


class Jobs:
    """The jobs of an input, by the names that people would give them."""

    def __init__(self, index: Index, inventory: Inventory) -> None:
        self._by_name = defaultdict[Words, list[NearMiss]](list)
        self._by_slip = defaultdict[str, list[tuple[str, NearMiss]]](list)
        for job, scrapes in sorted(index.values("job").items()):
            for scrape in {each.server: each for each in reversed(scrapes)}.values():
                near, words = NearMiss(Distance.CLOSE, job, scrape), _trimmed(_words(job))
                for name in {words, *_names(words, scrape, inventory)}:
                    self._by_name[name].append(near)
                for start in range(1, len(words)):
                    self._by_name[words[start:]].append(near._replace(distance=Distance.SUFFIX))
                for key in _without_one("".join(words)):
                    self._by_slip[key].append(("".join(words), near))

    def near(self, matcher: Matcher, scope: Scope) -> list[NearMiss]:
        """Returns the jobs that the matcher was probably meant for, the likeliest first."""
        found = [
            each
            for wanted in sorted(matcher.choices or _stems(matcher.value))
            for each in self._near(wanted)
            if each.scrape.is_in(scope) and (wanted not in _PLATFORM or _is_platform(wanted, each))
        ]
        return sorted(found, key=lambda each: (each.distance, len(each.job), each.job))

    def _near(self, wanted: str) -> Iterator[NearMiss]:
        if not (words := _trimmed(_words(wanted))):
            return
        yield from self._by_name.get(words, ())
        # The rule may hold the name of another release or namespace.
        if len(words) > 1:
            is_distinct = len(words) > 2 or "/" in wanted
            for each in self._by_name.get(words[1:], ()):
                if each.distance == Distance.CLOSE and (is_distinct or each.job == words[-1]):
                    yield each._replace(distance=Distance.SUFFIX)
            for each in self._by_name.get(words[-1:], ()):
                yield each._replace(distance=Distance.LAST_WORD)
        text = "".join(words)
        for key in _without_one(text):
            yield from (each for own, each in self._by_slip.get(key, ()) if is_slip(text, own))


def is_near(wanted: str, found: str) -> bool:
    """Returns whether one value of a label is the other with a word added, or with a slip."""
    short, long = sorted((_words(wanted), _words(found)), key=len)
    is_part = short in (long[: len(short)], long[-len(short) :])
    return is_part or is_slip("".join(short), "".join(long))


def is_slip(one: str, other: str) -> bool:
    """Returns whether they differ by one letter, or by two letters that are swapped."""
    if one == other:
        return True
    at = next((i for i, pair in enumerate(zip(one, other, strict=False)) if len({*pair}) > 1), None)
    at = min(len(one), len(other)) if at is None else at
    first, second = one[at:], other[at:]
    if any(map(str.isdigit, first[:1] + second[:1])):
        return False
    if len(first) > 1 and first[1] + first[0] + first[2:] == second:
        return True
    # `shard-a` and `shard-b` are two things.
    is_replaced = first[1:] == second[1:] != "" and len(one) >= _SHORTEST_MISSPELT
    return is_replaced or (
        min(len(one), len(other)) > 2 and (first[1:] == second or first == second[1:])
    )


def _words(name: str) -> Words:
    return tuple(re.findall(r"[^\W_]+", name.lower()))


def _trimmed(words: Words) -> Words:
    while len(words) > 1 and words[-1] in _SUFFIXES:
        words = words[:-1]
    return words


def _without_one(text: str) -> set[str]:
    return {text, *(text[:i] + text[i + 1 :] for i in range(len(text)))}


def _stems(regex: str) -> list[str]:
    """Returns `web` for `web.*`: a name with nothing but wildcards around it."""
    stems = (re.sub(r"^\.[*+]|\.[*+]$", "", each) for each in patterns.alternatives(regex))
    return [each for each in stems if re.fullmatch(r"[\w/-]+", each)]


def _names(job: Words, scrape: Scrape, inventory: Inventory) -> Iterator[Words]:
    """Yields what else the job's owner calls it: without the release, or by its objects' names."""
    service = scrape.target.service if scrape.target else None
    prefixes = {_words(scrape.object.namespace)}
    for ref in filter(None, (scrape.object, service, scrape.monitor)):
        yield _trimmed(_words(ref.name))
        if resource := inventory.get(ref):
            labels = {
                **resource.labels,
                **(workloads.pod_labels(resource) if ref.kind in WORKLOADS else {}),
            }
            prefixes |= {_words(labels[key]) for key in _RELEASE_LABELS if key in labels}
            # All parts of a chart may share its name, so this counts only for the part so named.
            named = (_trimmed(_words(labels[key])) for key in _NAME_LABELS if key in labels)
            yield from (name for name in named if name and job[-len(name) :] == name)
    for _ in range(2):
        for prefix in sorted(prefixes, key=len, reverse=True):
            if prefix and len(job) > len(prefix) and job[: len(prefix)] == prefix:
                job = job[len(prefix) :]
                yield job


def _is_platform(wanted: str, near: NearMiss) -> bool:
    """Returns whether the job is that part of the platform, and not a chart's namesake."""
    scrape = near.scrape
    if wanted in ("alertmanager", "prometheus"):
        return _trimmed(_words(near.job))[-1:] == (wanted,) and near.distance == Distance.CLOSE
    return (
        scrape.labels.get("namespace") == "kube-system"
        and _words(near.job)[-1:] == _words(wanted)[-1:]
        and near.distance != Distance.LAST_WORD
    )
