"""Pairs each old target with the one that takes its place, and tells how the two differ."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import get_args

from scrapeplan.checks.no_targets import spelled
from scrapeplan.features.migrate.records import PER_POD, Pair, Status
from scrapeplan.inventory.resources import Ref, as_text
from scrapeplan.targets import plain_jobs
from scrapeplan.targets.differences import Difference, spelled_credentials
from scrapeplan.targets.prometheus.relabel import Rule
from scrapeplan.targets.prometheus.scraping import Target

_Place = tuple[Ref, str, int, str]
# The labels on the blackbox exporter's series.
_PROBER_LABELS = frozenset(
    {
        *("cipher", "fingerprint_sha256", "issuer", "phase", "regex", "serialnumber"),
        *("serving_status", "subject", "subjectalternative", "version"),
    }
)


def pairs(
    old: Sequence[Target],
    ours: Sequence[Target],
    others: Sequence[Target],
    options: Mapping[str, Sequence[str]],
) -> list[Pair]:
    """Returns the old targets paired with the new, worst first.

    `others` come from hand-written monitors: they may replace an old target, but never count as
    gained. `options` has each old job's unmatched options, by job name.
    """
    olds, news = defaultdict[_Place, list[Target]](list), defaultdict[_Place, list[Target]](list)
    for group, targets in ((olds, old), (news, (*ours, *others))):
        for target in targets:
            group[place(target)].append(target)
    gains = {id(each) for each in ours}
    found = [
        pair
        for key in sorted({*olds, *news})
        for pair in _matched(olds[key], news[key], options)
        if pair.old or id(pair.new) in gains
    ]
    return sorted(found, key=lambda each: get_args(Status).index(each.status))


def place(target: Target) -> _Place:
    """Returns the object, host, port and path, by which targets are paired.

    A stand-in pod has the same made-up host on both sides. For a prober, what it is asked counts.
    """
    if probed := target.probed:
        return plain_jobs.behind(target), probed, 0, ""
    address = target.whole.authority
    host = address.removesuffix(f":{target.port}")
    return plain_jobs.behind(target), host, target.port, target.path


def _matched(
    olds: Sequence[Target], news: Sequence[Target], options: Mapping[str, Sequence[str]]
) -> Iterator[Pair]:
    """Yields one-to-one pairs, those with the fewest differences first, and then the unpaired.

    A pod that two jobs scraped needs two new scrapes, or the series of one job end.
    """
    possible = [
        (len(found), i, j, found)
        for i, old in enumerate(olds)
        for j, new in enumerate(news)
        for found in [tuple(_differences(old, new, options.get(old.pool, ())))]
    ]
    left, spare = dict(enumerate(olds)), dict(enumerate(news))
    for _, i, j, found in sorted(possible, key=lambda each: each[:3]):
        if i in left and j in spare:
            yield Pair(left.pop(i), spare.pop(j), found)
    yield from (Pair(each, None) for each in left.values())
    yield from (Pair(None, each) for each in spare.values())


def _differences(old: Target, new: Target, options: Sequence[str]) -> Iterator[Difference]:
    was, now = old.whole.labels, new.whole.labels
    for name in sorted({*was, *now}, key=lambda name: (name != "job", name)) if was != now else ():
        if was.get(name) != now.get(name):
            yield Difference(name, _label(old, name), _label(new, name), is_label=True)
    if old.server and new.server and old.server != new.server:
        yield Difference("prometheus", str(old.server), str(new.server))
    before, after = _ways(old), _ways(new)
    yield from (
        Difference(name, value or None, after[name] or None)
        for name, value in before.items()
        if value != after[name]
    )
    if _plain(old.job.metric_rules) != _plain(new.job.metric_rules):
        rules = ("; ".join(map(spelled, each.job.metric_rules)) or None for each in (old, new))
        yield Difference("metricRelabelings", next(rules), next(rules))
    if options:
        yield Difference("options", ", ".join(options), None)


def _label(target: Target, name: str) -> str | None:
    return target.labels.get(name, PER_POD) if name in target.whole.labels else None


def _ways(target: Target) -> dict[str, str]:
    """Returns the target's scrape settings as text, by name."""
    job = target.job
    # A Probe cannot honor labels, which matters only where the prober's own would clash.
    is_moot = target.probed and _PROBER_LABELS.isdisjoint(target.labels)
    return {
        "scheme": target.scheme,
        "params": target.whole.url.partition("?")[2],
        "interval": target.interval,
        "timeout": target.timeout,
        "prober": f"{target.host}:{target.port}{target.path}" if target.probed else "",
        "honorLabels": "" if is_moot else as_text(job.honor_labels),
        "credentials": spelled_credentials(job.credentials, target.scheme),
        "limits": ", ".join(f"{name} {count}" for name, count in sorted(job.limits.items())),
    }


@cache
def _plain(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
    return tuple(each._replace(step="relabeling", position=None) for each in rules)
