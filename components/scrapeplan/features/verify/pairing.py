"""Pairs predicted targets with those that one running Prometheus has."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import get_args
from urllib.parse import unquote

from scrapeplan.features.verify.records import Pair, Status
from scrapeplan.findings.records import Finding
from scrapeplan.inventory import kinds, sharing
from scrapeplan.inventory.resources import Ref
from scrapeplan.sources.prometheus.client import ActiveTarget
from scrapeplan.targets.engine import Prediction
from scrapeplan.targets.prometheus import urls
from scrapeplan.targets.prometheus.scraping import Target

_KINDS = {kind.prefix: kind.name for kind in kinds.MONITOR_KINDS.values()}
# A pool, scheme, port and path, and then the labels.
_Traits = tuple[object, ...]


def pairs(
    prediction: Prediction,
    findings: Sequence[Finding],
    server: Ref | None,
    shard: int | None,
    active: Iterable[ActiveTarget],
) -> list[Pair]:
    # Prometheus would show the credentials in these jobs' URLs, which were hidden from us.
    hidden = {each.pool.job.name for each in prediction.plain if each.written.is_redacted}
    active = [_without_url(each) if each.pool in hidden else each for each in active]
    # A job whose server cannot be told from the input is this one's if this one runs it.
    adopted = {e.pool.job.name for e in prediction.plain if e.pool.server is None} & {
        each.pool for each in active
    }
    expected = [
        each
        for each in prediction.targets
        if each.pool not in hidden
        and (each.server == server or each.pool in adopted)
        and (shard is None or each.url is None or shard in each.shards)
    ]
    actual = sorted(active, key=lambda each: (each.pool, each.url, sorted(each.labels.items())))
    found, missing, spare = _by_url([each for each in expected if each.url], actual)
    stood_for, unseen, spare = _by_stand_in([each for each in expected if not each.url], spare)
    # A stand-in's pods may all fall to other shards, and a workload may be meant to have none.
    missing += [each for each in unseen if shard is None and not _is_idle(each, prediction)]
    pools = {each.pool for each in actual}
    errors = {each.object: each for each in reversed(findings) if each.severity == "error"}
    found += stood_for
    found += [Pair("missing", e, None, _why_missing(e, pools, errors)) for e in missing]
    found += [_unexpected(each, prediction, server) for each in spare]
    return sorted(found, key=lambda each: get_args(Status).index(each.status))


def _without_url(active: ActiveTarget) -> ActiveTarget:
    return ActiveTarget(active.pool, "(hidden)", {}, active.health, "")


def namespace_of(pair: Pair) -> str | None:
    if pair.predicted:
        return pair.predicted.object.namespace
    monitor = _monitor_of(pair.active.pool) if pair.active else None
    labels = pair.active.labels if pair.active else {}
    return labels.get("namespace") or (monitor.namespace if monitor else None)


def _by_url(
    expected: Sequence[Target], actual: Sequence[ActiveTarget]
) -> tuple[list[Pair], list[Target], list[ActiveTarget]]:
    """Returns the pairs by pool and URL, the unpaired predictions, and the unpaired targets.

    Equal labels are paired first, since several targets of a pool may share a URL.
    """
    waiting = defaultdict[tuple[str, str | None], list[ActiveTarget]](list)
    for each in actual:
        waiting[each.pool, each.url].append(each)
    found, unequal, missing = [], [], []
    for target in expected:
        same_url = waiting[target.pool, target.url]
        if twin := next((each for each in same_url if each.labels == target.labels), None):
            same_url.remove(twin)
            found.append(_by_health(target, twin))
        else:
            unequal.append(target)
    for target in unequal:
        if same_url := waiting[target.pool, target.url]:
            found.append(_different(target, same_url.pop(0)))
        else:
            missing.append(target)
    return found, missing, [each for rest in waiting.values() for each in rest]


def _by_stand_in(
    stand_ins: Sequence[Target], actual: Sequence[ActiveTarget]
) -> tuple[list[Pair], list[Target], list[ActiveTarget]]:
    """Returns the pairs, the stand-ins that match no target, and the unpaired targets.

    A stand-in matches every target that has its pool, scheme, port, path and labels.
    """
    groups = defaultdict[_Traits, dict[str, int]](dict)
    label_names = defaultdict[str, dict[tuple[str, ...], None]](dict)
    traits = [
        (each.pool, each.scheme, each.port, each.path or "/", *each.labels.items())
        for each in stand_ins
    ]
    for i, each in enumerate(stand_ins):
        groups[traits[i]].setdefault(each.object.name, i)
        label_names[each.pool][tuple(each.labels)] = None
    found, spare = [], []
    # A stand-in is seen by its name, or with all that look like it (None).
    seen = set[tuple[_Traits, str | None]]()
    for real in actual:
        scheme, _, rest = real.url.partition("://")
        host, _, path = rest.partition("?")[0].partition("/")
        route = (real.pool, scheme, urls.port(host, scheme), f"/{unquote(path)}")
        views = ((*route, *((n, real.labels.get(n)) for n in ns)) for ns in label_names[real.pool])
        if not (fits := [each for each in views if each in groups]):
            spare.append(real)
            continue
        # Workloads behind one Service may differ in nothing but the names of their pods.
        pod = real.labels.get("pod", "")
        prefixes = (pod[:end] for end in range(len(pod), 0, -1))
        named = next(((fit, p) for p in prefixes for fit in fits if p in groups[fit]), None)
        seen.update([named] if named else [(fit, None) for fit in fits])
        fit, name = named or (fits[0], next(iter(groups[fits[0]])))
        found.append(_by_health(stand_ins[groups[fit][name]], real))
    unseen = [
        each
        for each, own in zip(stand_ins, traits, strict=True)
        if seen.isdisjoint([(own, each.object.name), (own, None)])
    ]
    return found, unseen, spare


def _by_health(target: Target | None, active: ActiveTarget) -> Pair:
    if active.health == "down":
        return Pair("down", target, active, active.last_error)
    if active.health == "up":
        return Pair("up", target, active)
    return Pair("pending", target, active, "Prometheus has not tried it yet")


def _different(target: Target, active: ActiveTarget) -> Pair:
    changes = [
        f'{name} is "{real}", not "{predicted}"'
        for name in sorted({*target.labels, *active.labels})
        if (real := active.labels.get(name, "")) != (predicted := target.labels.get(name, ""))
    ]
    return Pair("different", target, active, _with_error(", ".join(changes), active))


def _is_idle(stand_in: Target, prediction: Prediction) -> bool:
    workload = prediction.cluster.inventory.get(stand_in.object)
    is_off = workload is not None and workload.spec.get("replicas") == 0
    return is_off or stand_in.object.kind in ("CronJob", "Job")


def _why_missing(target: Target, pools: set[str], errors: dict[Ref, Finding]) -> str:
    if finding := errors.get(sharing.stands_for(target.monitor, target.service)):
        return finding.message
    if target.pool in pools:
        return "Prometheus has the pool, but not this target"
    return "Prometheus has no target in this pool; is the monitor applied, and loaded yet?"


def _unexpected(active: ActiveTarget, prediction: Prediction, server: Ref | None) -> Pair:
    """Classifies a target that no prediction matches.

    It is "extra" only if the input was enough to predict it.
    """
    inventory, monitor = prediction.cluster.inventory, _monitor_of(active.pool)
    if job := next((e for e in prediction.plain if e.pool.job.name == active.pool), None):
        if job.written.is_redacted:
            return Pair("not-predicted", None, active, "its URL may hold a credential")
        if job.gaps or job.pool.server not in (None, server):
            why = job.gaps[0] if job.gaps else "its job was not taken to be this server's"
            return Pair("not-predicted", None, active, why)
        return Pair("extra", None, active, _with_error("its job should not give it", active))
    if monitor is None:
        found = next((each for each in prediction.servers if each.ref == server), None)
        if found is None or found.has_additional_configs:
            return Pair("not-predicted", None, active, "its job does not come from a monitor")
    elif outcomes := prediction.outcomes_of(monitor):
        own = (each for each in outcomes if (each.server.ref if each.server else None) == server)
        if gaps := [gap for each in own for gap in each.gaps]:
            is_down = active.health == "down"
            return (
                _by_health(None, active)
                if is_down
                else Pair("not-predicted", None, active, gaps[0])
            )
        return Pair("extra", None, active, _with_error(f"{monitor} should not give it", active))
    elif not inventory.lists(monitor.kind, monitor.namespace) and not inventory.of_kind(
        *kinds.MONITORS, namespace=monitor.namespace
    ):
        return Pair(
            "not-predicted", None, active, f"the input has no monitor in {monitor.namespace}"
        )
    return Pair("extra", None, active, _with_error("no monitor gives this pool", active))


def _with_error(detail: str, active: ActiveTarget) -> str:
    return f"{detail}; it is down: {active.last_error}" if active.health == "down" else detail


def _monitor_of(pool: str) -> Ref | None:
    kind, *names = pool.split("/")
    return Ref(_KINDS[kind], *names[:2]) if kind in _KINDS and len(names) >= 2 else None
