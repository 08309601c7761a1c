"""Which targets are lost, gained and changed. They are matched by object, port and path."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import zip_longest
from operator import is_
from typing import Literal, NamedTuple, TypeVar

from scrapeplan.inventory import kinds
from scrapeplan.inventory.kubernetes import replacements, workloads
from scrapeplan.inventory.resources import Ref
from scrapeplan.targets import metrics_flags
from scrapeplan.targets.differences import (
    TargetDifference,
    differences,
    params_of,
    pod_or_host,
    prober_of,
)
from scrapeplan.targets.kubernetes.cluster import ClusterView
from scrapeplan.targets.prometheus.scraping import Target

_Key = TypeVar("_Key", bound=Hashable)
# An object, a port and a path; or an object, 0 and what is probed.
_Identity = tuple[Ref, int, str]

Effect = Literal["lost", "changed", "gained"]


class TargetChange(NamedTuple):
    before: Target | None
    after: Target | None
    differences: tuple[TargetDifference, ...] = ()

    @property
    def effect(self) -> Effect:
        if self.before is None:
            return "gained"
        return "changed" if self.after else "lost"

    @property
    def target(self) -> Target:
        target = self.before or self.after
        assert target is not None
        return target

    @property
    def has_moved(self) -> bool:
        """Returns whether the target's workload has another namespace, name or kind now."""
        old, new = self.before, self.after
        return bool(old and new and old.object != new.object and not old.probed)


class ScrapedSide(NamedTuple):
    """The targets that work on one side of a change, and the cluster that they are in."""

    targets: Sequence[Target]
    cluster: ClusterView


def changes(before: ScrapedSide, after: ScrapedSide) -> list[TargetChange]:
    """Returns the targets that are lost, gained or changed, sorted by object, port and path."""
    old, new = (_grouped(side.targets, _identity) for side in (before, after))
    _match_renamed(old, new, before, after)
    # Two Probes that ask for the same URL are two scrapes of one target, as two monitors are.
    probes_by_url = {
        target.url: key
        for key in new
        if key in old
        for target in new[key]
        if target.monitor.kind == "Probe"
    }
    for key in sorted(old.keys() - new.keys()):
        if same_url := probes_by_url.get(old[key][0].url):
            old[same_url] += old.pop(key)
    taken_over = dict(_taken_over_endpoints(old.keys() - new.keys(), new, before, after))
    inherited = set(taken_over.values()) - old.keys()
    result = []
    for key in sorted({*old, *new} - inherited):
        news = new.get(taken_over.get(key, key), [])
        for change in _endpoint_changes(old.get(key, []), news, before, after):
            # The pods that a successor workload had before the change are no gain.
            if change.before or taken_over.get(key) not in old:
                result.append(change)
    return result


def _match_renamed(
    old: dict[_Identity, list[Target]],
    new: dict[_Identity, list[Target]],
    before: ScrapedSide,
    after: ScrapedSide,
) -> None:
    """Moves each entry of `old` that was renamed, moved or renumbered to its key in `new`."""
    for match_key in (_name_and_path, _pods_and_path, _probed_host):
        unmatched = (new[key][0] for key in new.keys() - old.keys())
        gained = _grouped(unmatched, partial(match_key, after))
        for key in sorted(old.keys() - new.keys()):
            candidates = gained.get(match_key(before, old[key][0]), ())
            for successor in sorted(map(_identity, candidates)):
                if successor not in old and _is_same_target(key, successor, before, after):
                    old[successor] = old.pop(key)
                    break


def _taken_over_endpoints(
    lost: Iterable[_Identity], new: Iterable[_Identity], before: ScrapedSide, after: ScrapedSide
) -> Iterator[tuple[_Identity, _Identity]]:
    """Yields (lost endpoint, new endpoint) where a workload of another kind has taken over."""
    old_inventory, new_inventory = before.cluster.inventory, after.cluster.inventory
    scraped = set(new)
    for ref, port, path in sorted(lost):
        candidates = (
            (workload.ref, port, path)
            for workload in replacements.successors(ref, old_inventory, new_inventory)
        )
        if successor := next((candidate for candidate in candidates if candidate in scraped), None):
            yield (ref, port, path), successor


def _name_and_path(_: ScrapedSide, target: Target) -> Hashable:
    """Returns the key by which a target is recognised in another namespace or on another port."""
    return target.object.kind, target.object.name, target.probed or target.path


def _pods_and_path(side: ScrapedSide, target: Target) -> Hashable:
    """Returns the key by which a renamed object's target is recognised: pod labels, or else URL."""
    kind, namespace, name = target.object
    resource = side.cluster.inventory.get(target.object)
    if resource and kind in kinds.WORKLOADS:
        labels = frozenset(workloads.pod_labels(resource).items())
        return kind, namespace, labels or name, target.probed or target.path
    if target.pod or not target.url:
        return kind, namespace, name, target.path
    return kind, namespace, target.url


def _probed_host(_: ScrapedSide, target: Target) -> Hashable:
    """Returns the key by which a probed host is recognised under another Probe or Ingress."""
    return (target.probed, params_of(target)) if target.probed else _identity(target)


def _is_same_target(
    old: _Identity, new: _Identity, before: ScrapedSide, after: ScrapedSide
) -> bool:
    """Returns whether `new` is the target `old` after a move, a rename or a change of port."""
    (old_ref, old_port, _), (new_ref, new_port, _) = old, new
    if old_port == 0 and old[1:] == new[1:]:
        return True  # The same host is probed.
    if old_ref != new_ref and (_exists(old_ref, after) or _exists(new_ref, before)):
        return False
    if old_port == new_port:
        return True
    return any(
        old_port in old_ports - new_ports and new_port in new_ports - old_ports
        for old_ports, new_ports in zip(
            _own_ports(old_ref, before), _own_ports(new_ref, after), strict=True
        )
    )


def _exists(owner: Ref, side: ScrapedSide) -> bool:
    return bool(side.cluster.inventory.get(owner)) or owner in side.cluster.operated_by_ref


def _own_ports(owner: Ref, side: ScrapedSide) -> tuple[set[int], set[int]]:
    """Returns the ports that an object's pods declare, and those that their flags give."""
    operated = side.cluster.operated_by_ref.get(owner)
    made = [workload for ref, workload in operated.workloads if ref == owner] if operated else []
    templates = list(filter(None, [side.cluster.inventory.get(owner), *made]))
    return (
        {port.number for workload in templates for port in workloads.tcp_ports(workload)},
        {server.port for workload in templates for server in metrics_flags.servers(workload)},
    )


def _identity(target: Target) -> _Identity:
    """Returns the object, port and path by which a target is matched across a change."""
    if probed := target.probed:
        return target.object, 0, probed
    return target.object, target.port, target.path


def _endpoint_changes(
    olds: Sequence[Target], news: Sequence[Target], before: ScrapedSide, after: ScrapedSide
) -> Iterator[TargetChange]:
    """Yields the changes among the targets that have one object, port and path."""
    if len(olds) == len(news) and all(map(is_, olds, news)):
        return  # A pool that the change cannot touch is shared by both sides.
    old, new = _grouped(olds, pod_or_host), _grouped(news, pod_or_host)
    # Pods come and go. A pod is lost only if it is still there, or if nothing takes its place.
    gone = [
        old.pop(key) for key in list(old) if news and key not in new and _lacks_member(after, key)
    ]
    arrived = [
        new.pop(key) for key in list(new) if olds and key not in old and _lacks_member(before, key)
    ]
    if gone and not arrived and not old.keys() & new.keys():
        arrived = [new.pop(key) for key in list(new)[: len(gone)]]
    for departed, successor in zip(gone, arrived, strict=False):
        yield from _member_changes(departed, successor)
    for key in sorted({*old, *new}, key=str):
        yield from _member_changes(old.get(key, []), new.get(key, []))


def _lacks_member(side: ScrapedSide, member: Ref | str) -> bool:
    """Returns whether one side of the change lacks this pod.

    "" is a stand-in, which no side has.
    """
    return member not in side.cluster.pods if isinstance(member, Ref) else not member


def _member_changes(olds: Sequence[Target], news: Sequence[Target]) -> Iterator[TargetChange]:
    """Yields the changes for one pod or host. A target that any one server loses is lost."""
    pairs = _paired(olds, news, lambda target: target.server)
    if any(target.probed for target in (*olds, *news)):
        # Each module and each prober with which a host is probed is a check of its own.
        for key in (params_of, prober_of):
            pairs = [split for pair in pairs for split in _paired(*pair, key)]
    for old_group, new_group in pairs:
        if old_group and new_group:
            yield from _server_changes(old_group, new_group)
        else:
            yield from (TargetChange(target, None) for target in old_group)
            yield from (TargetChange(None, target) for target in new_group)


def _paired(
    olds: Sequence[Target], news: Sequence[Target], key: Callable[[Target], Hashable]
) -> list[tuple[list[Target], list[Target]]]:
    """Returns the groups with the same key in pairs, and then the other groups, paired in order."""
    old, new = _grouped(olds, key), _grouped(news, key)
    same = [(old.pop(group_key), new.pop(group_key)) for group_key in list(old) if group_key in new]
    return [*same, *zip_longest(old.values(), new.values(), fillvalue=list[Target]())]


def _server_changes(olds: Sequence[Target], news: Sequence[Target]) -> Iterator[TargetChange]:
    """Yields the changes under one server, where several monitors may scrape the same thing."""
    # Only targets that are alike in these can be the same. One prober may have thousands.
    is_one_member = pod_or_host(olds[0]) == pod_or_host(news[0])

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
    count = TargetDifference("scrapes", str(len(olds)), str(len(news)))
    for lost, added in zip_longest(gone, fresh):
        pair = (lost or olds[0], added or news[0])
        changed = differences(*pair)
        if not (lost and added):
            changed.append(count)
        yield TargetChange(*pair, tuple(changed))


def _grouped(targets: Iterable[Target], key: Callable[[Target], _Key]) -> dict[_Key, list[Target]]:
    groups = defaultdict[_Key, list[Target]](list)
    for target in targets:
        groups[key(target)].append(target)
    return dict(groups)
