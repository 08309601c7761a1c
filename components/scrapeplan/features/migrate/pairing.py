"""Pairs each old target with the one that takes its place, and tells how the two differ."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import get_args

from scrapeplan.checks.relabeling.relabelings import describe_relabeling
from scrapeplan.features.migrate.records import PER_POD, MigratedTarget, Status
from scrapeplan.inventory.resources import Ref, as_text
from scrapeplan.targets import plain_jobs
from scrapeplan.targets.differences import TargetDifference, spelled_credentials
from scrapeplan.targets.prometheus.relabel import RelabelRule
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
) -> list[MigratedTarget]:
    """Returns the old targets paired with the new, worst first.

    `others` come from hand-written monitors: they may replace an old target, but never count as
    gained. `options` has each old job's unmatched options, by job name.
    """
    olds, news = defaultdict[_Place, list[Target]](list), defaultdict[_Place, list[Target]](list)
    for group, targets in ((olds, old), (news, (*ours, *others))):
        for target in targets:
            group[pairing_key(target)].append(target)
    gains = {id(target) for target in ours}
    paired = [
        pair
        for key in sorted({*olds, *news})
        for pair in _closest_pairs(olds[key], news[key], options)
        if pair.old or id(pair.new) in gains
    ]
    return sorted(paired, key=lambda pair: get_args(Status).index(pair.status))


def pairing_key(target: Target) -> _Place:
    """Returns the object, host, port and path, by which targets are paired.

    A stand-in pod has the same placeholder host on both sides. A prober's target is paired by the
    address that it probes.
    """
    if probed := target.probed:
        return plain_jobs.scraped_object(target), probed, 0, ""
    address = target.whole.authority
    host = address.removesuffix(f":{target.port}")
    return plain_jobs.scraped_object(target), host, target.port, target.path


def _closest_pairs(
    olds: Sequence[Target], news: Sequence[Target], options: Mapping[str, Sequence[str]]
) -> Iterator[MigratedTarget]:
    """Yields one-to-one pairs, those with the fewest differences first, and then the unpaired.

    A pod that two jobs scraped needs two new scrapes, or the series of one job end.
    """
    candidates = []
    for i, old in enumerate(olds):
        for j, new in enumerate(news):
            differences = tuple(_differences(old, new, options.get(old.pool, ())))
            candidates.append((len(differences), i, j, differences))
    unpaired_olds, unpaired_news = dict(enumerate(olds)), dict(enumerate(news))
    for _, i, j, differences in sorted(candidates, key=lambda candidate: candidate[:3]):
        if i in unpaired_olds and j in unpaired_news:
            yield MigratedTarget(unpaired_olds.pop(i), unpaired_news.pop(j), differences)
    yield from (MigratedTarget(old, None) for old in unpaired_olds.values())
    yield from (MigratedTarget(None, new) for new in unpaired_news.values())


def _differences(old: Target, new: Target, options: Sequence[str]) -> Iterator[TargetDifference]:
    """Yields how two targets differ in labels and settings. `options` are the old job's alone."""
    old_labels, new_labels = old.whole.labels, new.whole.labels
    if old_labels != new_labels:
        for name in sorted({*old_labels, *new_labels}, key=lambda name: (name != "job", name)):
            if old_labels.get(name) != new_labels.get(name):
                yield TargetDifference(
                    name, _label_value(old, name), _label_value(new, name), is_label=True
                )
    if old.server and new.server and old.server != new.server:
        yield TargetDifference("prometheus", str(old.server), str(new.server))
    before, after = _scrape_settings(old), _scrape_settings(new)
    yield from (
        TargetDifference(name, value or None, after[name] or None)
        for name, value in before.items()
        if value != after[name]
    )
    if _without_positions(old.job.metric_rules) != _without_positions(new.job.metric_rules):
        rules = (
            "; ".join(map(describe_relabeling, target.job.metric_rules)) or None
            for target in (old, new)
        )
        yield TargetDifference("metricRelabelings", next(rules), next(rules))
    if options:
        yield TargetDifference("options", ", ".join(options), None)


def _label_value(target: Target, name: str) -> str | None:
    """Returns the label's value: PER_POD if only a running pod has it, None if it is absent."""
    return target.labels.get(name, PER_POD) if name in target.whole.labels else None


def _scrape_settings(target: Target) -> dict[str, str]:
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
def _without_positions(rules: tuple[RelabelRule, ...]) -> tuple[RelabelRule, ...]:
    """Returns the rules without the record of where they were written, to compare them."""
    return tuple(rule._replace(step="relabeling", position=None) for rule in rules)
