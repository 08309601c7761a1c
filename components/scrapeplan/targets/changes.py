"""Which targets are lost, gained and changed. They are matched by object, port and path."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import zip_longest
from operator import is_
from typing import Literal, NamedTuple, TypeVar

from scrapeplan.inventory import conversions, kinds, workloads
from scrapeplan.inventory.resources import Ref
from scrapeplan.targets.differences import Difference, differences, member_of, params_of, prober_of
from scrapeplan.targets.kubernetes.cluster import Cluster
from scrapeplan.targets.prometheus.scraping import Target

_Key = TypeVar("_Key", bound=Hashable)
# An object, a port and a path; or an object, 0 and what is probed.
_Identity = tuple[Ref, int, str]

Effect = Literal["lost", "changed", "gained"]


class TargetChange(NamedTuple):
    before: Target | None
    after: Target | None
    differences: tuple[Difference, ...] = ()

    @property
    def effect(self) -> Effect:
        return "gained" if self.before is None else "changed" if self.after else "lost"

    @property
    def target(self) -> Target:
        target = self.before or self.after
        assert target is not None
        return target

    @property
    def has_moved(self) -> bool:
        """Returns whether its workload has another namespace, name or kind."""
        was, now = self.before, self.after
        return bool(was and now and was.object != now.object and not was.probed)


class Scraped(NamedTuple):
    """The targets that work on one side of a change, and the cluster that they are in."""

    targets: Sequence[Target]
    cluster: Cluster


def changes(before: Scraped, after: Scraped) -> list[TargetChange]:
    """Returns the targets that are lost, gained or changed, sorted by object, port and path."""
    old, new = (_grouped(side.targets, _identity) for side in (before, after))
    for mark in (_name_and_path, _pods_and_path, _probed):
        fresh = (new[key][0] for key in new.keys() - old.keys())
        gained = _grouped(fresh, partial(mark, after))
        for key in sorted(old.keys() - new.keys()):
            for successor in sorted(map(_identity, gained.get(mark(before, old[key][0]), ()))):
                if successor not in old and _continues(key, successor, before, after):
                    old[successor] = old.pop(key)
                    break
    # Two Probes that ask for the same URL are two scrapes of one target, as two monitors are.
    asked = {e.url: key for key in new if key in old for e in new[key] if e.monitor.kind == "Probe"}
    for key in sorted(old.keys() - new.keys()):
        if twin := asked.get(old[key][0].url):
            old[twin] += old.pop(key)
    heirs = dict(_heirs(old.keys() - new.keys(), new, before, after))
    inherited = set(heirs.values()) - old.keys()
    return [
        change
        for key in sorted({*old, *new} - inherited)
        for change in _of_endpoint(
            old.get(key, []), new.get(heirs.get(key, key), []), before, after
        )
        # The pods that an heir had before are no gain.
        if change.before or heirs.get(key) not in old
    ]


def _heirs(
    lost: Iterable[_Identity], new: Iterable[_Identity], before: Scraped, after: Scraped
) -> Iterator[tuple[_Identity, _Identity]]:
    """Yields each endpoint that a workload of another kind has taken over, with that one's."""
    was, now = before.cluster.inventory, after.cluster.inventory
    scraped = set(new)
    for ref, port, path in sorted(lost):
        takers = ((each.ref, port, path) for each in conversions.heirs(ref, was, now))
        if heir := next((each for each in takers if each in scraped), None):
            yield (ref, port, path), heir


def _name_and_path(_: Scraped, target: Target) -> Hashable:
    return target.object.kind, target.object.name, target.probed or target.path


def _pods_and_path(side: Scraped, target: Target) -> Hashable:
    """Returns what a renamed object keeps: the labels of its pods, or else its addresses."""
    kind, namespace, name = target.object
    found = side.cluster.inventory.get(target.object)
    if found and kind in kinds.WORKLOADS:
        labels = frozenset(workloads.pod_labels(found).items())
        return kind, namespace, labels or name, target.probed or target.path
    return kind, namespace, name if target.pod or not target.url else target.url


def _probed(_: Scraped, target: Target) -> Hashable:
    """Returns what a host keeps when it passes to another Probe or Ingress."""
    return (target.probed, params_of(target)) if target.probed else _identity(target)


def _continues(old: _Identity, new: _Identity, before: Scraped, after: Scraped) -> bool:
    """Returns whether this is one target, which was moved, renamed or renumbered."""
    (old_ref, old_port, _), (new_ref, new_port, _) = old, new
    was, now = before.cluster.inventory, after.cluster.inventory
    if old_port == 0 and old[1:] == new[1:]:
        return True  # The same host is probed.
    if old_ref != new_ref and (now.get(old_ref) or was.get(new_ref)):
        return False
    if old_port == new_port:
        return True
    old_workload, new_workload = was.get(old_ref), now.get(new_ref)
    if old_workload is None or new_workload is None:
        return False
    old_ports, new_ports = (
        {port.number for port in workloads.tcp_ports(each)} for each in (old_workload, new_workload)
    )
    return old_port in old_ports - new_ports and new_port in new_ports - old_ports


def _identity(target: Target) -> _Identity:
    if probed := target.probed:
        return target.object, 0, probed
    return target.object, target.port, target.path


def _of_endpoint(
    olds: Sequence[Target], news: Sequence[Target], before: Scraped, after: Scraped
) -> Iterator[TargetChange]:
    if len(olds) == len(news) and all(map(is_, olds, news)):
        return  # A pool that the change cannot touch is shared by both sides.
    old, new = _grouped(olds, member_of), _grouped(news, member_of)
    # Pods come and go. A pod is lost only if it is still there, or if nothing takes its place.
    left = [old.pop(key) for key in list(old) if news and key not in new and _lacks(after, key)]
    came = [new.pop(key) for key in list(new) if olds and key not in old and _lacks(before, key)]
    if left and not came and not old.keys() & new.keys():
        came = [new.pop(key) for key in list(new)[: len(left)]]
    for each, successor in zip(left, came, strict=False):
        yield from _of_member(each, successor)
    for key in sorted({*old, *new}, key=str):
        yield from _of_member(old.get(key, []), new.get(key, []))


def _lacks(side: Scraped, member: Ref | str) -> bool:
    return member not in side.cluster.pods if isinstance(member, Ref) else not member


def _of_member(olds: Sequence[Target], news: Sequence[Target]) -> Iterator[TargetChange]:
    """Yields the changes for one pod or host. A target that any one server loses is lost."""
    pairs = _paired(olds, news, lambda target: target.server)
    if any(each.probed for each in (*olds, *news)):
        # Each module and each prober with which a host is probed is a check of its own.
        for key in (params_of, prober_of):
            pairs = [each for pair in pairs for each in _paired(*pair, key)]
    for was, now in pairs:
        if was and now:
            yield from _of_server(was, now)
        else:
            yield from (TargetChange(each, None) for each in was)
            yield from (TargetChange(None, each) for each in now)


def _paired(
    olds: Sequence[Target], news: Sequence[Target], key: Callable[[Target], Hashable]
) -> list[tuple[list[Target], list[Target]]]:
    """Returns the groups with the same key in pairs, and then the other groups, paired in order."""
    old, new = _grouped(olds, key), _grouped(news, key)
    same = [(old.pop(each), new.pop(each)) for each in list(old) if each in new]
    return [*same, *zip_longest(old.values(), new.values(), fillvalue=list[Target]())]


def _of_server(olds: Sequence[Target], news: Sequence[Target]) -> Iterator[TargetChange]:
    """Yields the changes under one server, where several monitors may scrape the same thing."""
    # Only targets that are alike in these can be the same. One prober may have thousands.
    is_one_member = member_of(olds[0]) == member_of(news[0])

    def outline(target: Target) -> Hashable:
        return params_of(target), frozenset(target.labels.items()) if is_one_member else None

    gone, kept, alike = [], set(), _grouped(news, outline)
    for old in olds:
        candidates = alike.get(outline(old), [])
        same = next((i for i, new in enumerate(candidates) if not differences(old, new)), None)
        if same is None:
            gone.append(old)
        else:
            kept.add(id(candidates.pop(same)))
    fresh = [new for new in news if id(new) not in kept]
    count = Difference("scrapes", str(len(olds)), str(len(news)))
    for was, now in zip_longest(gone, fresh):
        pair = (was or olds[0], now or news[0])
        yield TargetChange(*pair, (*differences(*pair), *([] if was and now else [count])))


def _grouped(targets: Iterable[Target], key: Callable[[Target], _Key]) -> dict[_Key, list[Target]]:
    groups = defaultdict[_Key, list[Target]](list)
    for target in targets:
        groups[key(target)].append(target)
    return dict(groups)
