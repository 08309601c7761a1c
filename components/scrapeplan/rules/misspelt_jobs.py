"""Whether a job that a rule asks for, and that no target has, was meant for one that exists."""

import re
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kinds import WORKLOADS
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import Resource
from scrapeplan.rules.promql.selectors import Matcher
from scrapeplan.rules.series import partial_regexes
from scrapeplan.rules.series.index import ScrapeIndex
from scrapeplan.rules.series.scrapes import Scope, Scrape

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
# A typo in a shorter word gives another word too often, as with `cart` and `card`.
_SHORTEST_MISSPELT = 6


class Distance(IntEnum):
    # The same name, but for the release, a word such as `metrics`, or a typo.
    CLOSE = 0
    # One name ends with the other, as `payments-api` does with `api`.
    SUFFIX = 1
    # They share only their last word, as `foo-operator` and `rel-operator` do.
    LAST_WORD = 2


class NearMiss(NamedTuple):
    """An existing job whose name is like the one that a rule asks for."""

    distance: Distance
    job: str
    scrape: Scrape


class Home(NamedTuple):
    """An object's namespace and Helm release. A distant near miss counts only in a rule's own."""

    namespace: str
    release: str

    @classmethod
    def of(cls, resource: Resource) -> "Home":
        release = resource.labels.get(_RELEASE_LABELS[0], "")
        return cls(resource.ref.namespace, release)


class JobNames:
    """The jobs of an input, by the names that people would give them."""

    def __init__(self, index: ScrapeIndex, inventory: Inventory) -> None:
        self._by_name = defaultdict[Words, list[NearMiss]](list)
        self._by_typo = defaultdict[str, list[tuple[str, NearMiss]]](list)
        for job, scrapes in sorted(index.values("job").items()):
            for scrape in {other.server: other for other in reversed(scrapes)}.values():
                near, words = NearMiss(Distance.CLOSE, job, scrape), _without_suffixes(_words(job))
                for name in {words, *_other_names(words, scrape, inventory)}:
                    self._by_name[name].append(near)
                for start in range(1, len(words)):
                    self._by_name[words[start:]].append(near._replace(distance=Distance.SUFFIX))
                for key in _with_one_letter_deleted("".join(words)):
                    self._by_typo[key].append(("".join(words), near))

    def near(self, matcher: Matcher, scope: Scope) -> list[NearMiss]:
        """Returns the jobs that the matcher was probably meant for, the likeliest first."""
        near_misses = [
            near
            for wanted in sorted(matcher.choices or _stems(matcher.value))
            for near in self._near(wanted)
            if near.scrape.is_in(scope) and (wanted not in _PLATFORM or _is_platform(wanted, near))
        ]
        return sorted(near_misses, key=lambda near: (near.distance, len(near.job), near.job))

    def _near(self, wanted: str) -> Iterator[NearMiss]:
        """Yields the jobs whose names are like the wanted one, in any scope."""
        if not (words := _without_suffixes(_words(wanted))):
            return
        yield from self._by_name.get(words, ())
        # The rule may hold the name of another release or namespace.
        if len(words) > 1:
            is_distinct = len(words) > 2 or "/" in wanted
            for near in self._by_name.get(words[1:], ()):
                if near.distance == Distance.CLOSE and (is_distinct or near.job == words[-1]):
                    yield near._replace(distance=Distance.SUFFIX)
            for near in self._by_name.get(words[-1:], ()):
                yield near._replace(distance=Distance.LAST_WORD)
        text = "".join(words)
        for key in _with_one_letter_deleted(text):
            yield from (near for name, near in self._by_typo.get(key, ()) if is_typo(text, name))


def is_near(wanted: str, actual: str) -> bool:
    """Returns whether one value of a label is the other with a word added, or with a typo."""
    short, long = sorted((_words(wanted), _words(actual)), key=len)
    is_part = short in (long[: len(short)], long[-len(short) :])
    return is_part or is_typo("".join(short), "".join(long))


def is_typo(one: str, other: str) -> bool:
    """Returns whether the texts are equal, or differ by one letter or by two swapped letters."""
    if one == other:
        return True
    common, shortest = 0, min(len(one), len(other))
    while common < shortest and one[common] == other[common]:
        common += 1
    first, second = one[common:], other[common:]
    if any(map(str.isdigit, first[:1] + second[:1])):
        return False
    if len(first) > 1 and first[1] + first[0] + first[2:] == second:
        return True
    # `shard-a` and `shard-b` are two things.
    is_replaced = first[1:] == second[1:] != "" and len(one) >= _SHORTEST_MISSPELT
    return is_replaced or (shortest > 2 and (first[1:] == second or first == second[1:]))


def _words(name: str) -> Words:
    return tuple(re.findall(r"[^\W_]+", name.lower()))


def _without_suffixes(words: Words) -> Words:
    """Returns a job's words without closing ones such as `metrics` or `svc`."""
    while len(words) > 1 and words[-1] in _SUFFIXES:
        words = words[:-1]
    return words


def _with_one_letter_deleted(text: str) -> set[str]:
    """Returns the text and each variant that lacks one letter. Texts a typo apart share one."""
    return {text, *(text[:i] + text[i + 1 :] for i in range(len(text)))}


def _stems(regex: str) -> list[str]:
    """Returns the regex's alternatives that are a name between wildcards: `web` for `web.*`."""
    stems = (
        re.sub(r"^\.[*+]|\.[*+]$", "", choice) for choice in partial_regexes.alternatives(regex)
    )
    return [stem for stem in stems if re.fullmatch(r"[\w/-]+", stem)]


def _other_names(job: Words, scrape: Scrape, inventory: Inventory) -> Iterator[Words]:
    """Yields what else the job's owner calls it: without the release, or by its objects' names."""
    service = scrape.target.service if scrape.target else None
    prefixes = {_words(scrape.object.namespace)}
    for ref in filter(None, (scrape.object, service, scrape.monitor)):
        yield _without_suffixes(_words(ref.name))
        if resource := inventory.get(ref):
            labels = {
                **resource.labels,
                **(workloads.pod_labels(resource) if ref.kind in WORKLOADS else {}),
            }
            prefixes |= {_words(labels[key]) for key in _RELEASE_LABELS if key in labels}
            # All parts of a chart may share its name, so this counts only for the part so named.
            named = (
                _without_suffixes(_words(labels[key])) for key in _NAME_LABELS if key in labels
            )
            yield from (name for name in named if name and job[-len(name) :] == name)
    for _ in range(2):
        for prefix in sorted(prefixes, key=len, reverse=True):
            if prefix and len(job) > len(prefix) and job[: len(prefix)] == prefix:
                job = job[len(prefix) :]
                yield job


def _is_platform(wanted: str, near: NearMiss) -> bool:
    """Returns whether the job is the wanted cluster component, and not an app named like it."""
    scrape = near.scrape
    if wanted in ("alertmanager", "prometheus"):
        return (
            _without_suffixes(_words(near.job))[-1:] == (wanted,)
            and near.distance == Distance.CLOSE
        )
    return (
        scrape.labels.get("namespace") == "kube-system"
        and _words(near.job)[-1:] == _words(wanted)[-1:]
        and near.distance != Distance.LAST_WORD
    )
