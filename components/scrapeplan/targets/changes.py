"""Which targets are lost, gained and changed. They are matched by object, port and path."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple, TypeVar
from urllib.parse import urlencode

from scrapeplan.inventory.resources import Ref
from scrapeplan.targets.engine import Prediction
from scrapeplan.targets.kubernetes import stand_ins
from scrapeplan.targets.prometheus.scraping import Target

_Key = TypeVar("_Key", bound=Hashable)
_PER_POD = frozenset(
    {"instance", "node", "pod"}
    | {key.translate(str.maketrans("./-", "___")) for key in stand_ins.PER_POD_LABELS}
)

Effect = Literal["lost", "changed", "gained"]


class Difference(NamedTuple):
    """A label, or a way of scraping such as the interval. None stands for an absent one."""

    name: str
    before: str | None
    after: str | None
    is_label: bool = False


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


def changes(before: Prediction, after: Prediction) -> list[TargetChange]:
    """Returns the targets that are lost, gained or changed, sorted by object, port and path."""
    old, new = (_grouped(side.targets, _identity) for side in (before, after))
    return [
        change
        for key in sorted({*old, *new})
        for change in _of_endpoint(old.get(key, []), new.get(key, []), before, after)
    ]


def _identity(target: Target) -> tuple[Ref, int, str]:
    return target.object, target.port, target.path


def _member(target: Target) -> Ref | str:
    """Returns the pod, or the host of a target outside the cluster, or "" for a stand-in."""
    return target.pod or (target.url.split("/")[2] if target.url else "")


def _of_endpoint(
    olds: Sequence[Target], news: Sequence[Target], before: Prediction, after: Prediction
) -> Iterator[TargetChange]:
    old, new = _grouped(olds, _member), _grouped(news, _member)
    # Pods come and go. A pod is lost only if it is still there, or if nothing takes its place.
    left = [old.pop(key) for key in list(old) if news and key not in new and _lacks(after, key)]
    came = [new.pop(key) for key in list(new) if olds and key not in old and _lacks(before, key)]
    if left and not came and not old.keys() & new.keys():
        came = [new.pop(key) for key in list(new)[: len(left)]]
    for each, successor in zip(left, came, strict=False):
        yield from _of_member(each, successor)
    for key in sorted({*old, *new}, key=str):
        yield from _of_member(old.get(key, []), new.get(key, []))


def _lacks(side: Prediction, member: Ref | str) -> bool:
    return member not in side.cluster.pods if isinstance(member, Ref) else not member


def _of_member(olds: Sequence[Target], news: Sequence[Target]) -> Iterator[TargetChange]:
    """Yields the changes for one pod or host. A target that any one server loses is lost."""
    old, new = (_grouped(side, lambda target: target.server) for side in (olds, news))
    pairs = [(old.pop(server), new.pop(server)) for server in list(old) if server in new]
    pairs += zip_longest(old.values(), new.values(), fillvalue=list[Target]())
    for was, now in pairs:
        if was and now:
            yield from _of_server(was, now)
        else:
            yield from (TargetChange(each, None) for each in was)
            yield from (TargetChange(None, each) for each in now)


def _of_server(olds: Sequence[Target], news: Sequence[Target]) -> Iterator[TargetChange]:
    """Yields the changes under one server, where several monitors may scrape the same thing."""
    gone, fresh = [], list(news)
    for old in olds:
        same = next((i for i, new in enumerate(fresh) if not _differences(old, new)), None)
        if same is None:
            gone.append(old)
        else:
            del fresh[same]
    count = Difference("scrapes", str(len(olds)), str(len(news)))
    for was, now in zip_longest(gone, fresh):
        pair = (was or olds[0], now or news[0])
        yield TargetChange(*pair, (*_differences(*pair), *([] if was and now else [count])))


def _differences(old: Target, new: Target) -> list[Difference]:
    ways = [
        Difference("scheme", old.scheme, new.scheme),
        Difference("interval", old.interval, new.interval),
        Difference("timeout", old.timeout, new.timeout),
        Difference("params", _params(old), _params(new)),
    ]
    if old.server and new.server:
        ways.append(Difference("server", old.server.qualified, new.server.qualified))
    names = {*old.labels, *new.labels} if old.labels != new.labels else set()
    if _member(old) != _member(new):
        names -= _per_pod(old) | _per_pod(new)
    labels = [
        Difference(name, old.labels.get(name), new.labels.get(name), is_label=True)
        for name in sorted(names, key=lambda name: (name != "job", name))
    ]
    return [each for each in (*labels, *ways) if each.before != each.after]


def _params(target: Target) -> str | None:
    return urlencode(sorted(target.job.params.items()), doseq=True) or None


def _per_pod(target: Target) -> frozenset[str]:
    own = (target.pod and target.pod.name, target.labels.get("instance"))
    return _PER_POD | {name for name, value in target.labels.items() if value in own}


def _grouped(targets: Iterable[Target], key: Callable[[Target], _Key]) -> dict[_Key, list[Target]]:
    groups = defaultdict[_Key, list[Target]](list)
    for target in targets:
        groups[key(target)].append(target)
    return dict(groups)
