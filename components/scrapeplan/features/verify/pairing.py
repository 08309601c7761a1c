"""Pairs predicted targets with those that one running Prometheus has."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import get_args
from urllib.parse import unquote

from scrapeplan.features.verify.records import Status, VerifiedTarget
from scrapeplan.findings.records import Finding
from scrapeplan.inventory import kinds, sharing
from scrapeplan.inventory.resources import Ref
from scrapeplan.sources.prometheus.client import ActiveTarget
from scrapeplan.targets.engine import Prediction
from scrapeplan.targets.prometheus import urls
from scrapeplan.targets.prometheus.scraping import Target

_KINDS = {kind.prefix: kind.name for kind in kinds.MONITOR_KINDS.values()}
# What a stand-in shares with its real targets: the pool, scheme, port, path and labels.
_Traits = tuple[object, ...]


def pairs(
    prediction: Prediction,
    findings: Sequence[Finding],
    server: Ref | None,
    shard: int | None,
    active: Iterable[ActiveTarget],
) -> list[VerifiedTarget]:
    """Pairs one server's (or shard's) predicted targets with its active ones, worst first."""
    # Prometheus would show the credentials in these jobs' URLs, which were hidden from us.
    hidden = {plain.pool.job.name for plain in prediction.plain if plain.written.is_redacted}
    active = [_without_url(real) if real.pool in hidden else real for real in active]
    active_pools = {real.pool for real in active}
    # If the input does not tell which server has a job, the job belongs to the one that runs it.
    unassigned = {plain.pool.job.name for plain in prediction.plain if plain.pool.server is None}
    adopted = unassigned & active_pools
    expected = [
        target
        for target in prediction.targets
        if target.pool not in hidden
        and (target.server == server or target.pool in adopted)
        and (shard is None or target.url is None or shard in target.shards)
    ]
    actual = sorted(active, key=lambda real: (real.pool, real.url, sorted(real.labels.items())))
    with_url = [target for target in expected if target.url]
    stand_ins = [target for target in expected if not target.url]
    paired, missing, unpaired = _pair_by_url(with_url, actual)
    stand_in_pairs, unseen, unpaired = _pair_by_stand_in(stand_ins, unpaired)
    # A stand-in's pods may all fall to other shards, and a workload may be meant to have none.
    if shard is None:
        missing += [target for target in unseen if not _is_idle(target, prediction)]
    errors = {
        finding.object: finding for finding in reversed(findings) if finding.severity == "error"
    }
    paired += stand_in_pairs
    for target in missing:
        paired.append(
            VerifiedTarget("missing", target, None, _why_missing(target, active_pools, errors))
        )
    paired += [_unexpected(real, prediction, server) for real in unpaired]
    return sorted(paired, key=lambda pair: get_args(Status).index(pair.status))


def _without_url(active: ActiveTarget) -> ActiveTarget:
    """Returns the target without its URL, labels and error, which may show a credential."""
    return ActiveTarget(active.pool, "(hidden)", {}, active.health, "")


def namespace_of(pair: VerifiedTarget) -> str | None:
    if pair.predicted:
        return pair.predicted.object.namespace
    monitor = _monitor_of(pair.active.pool) if pair.active else None
    labels = pair.active.labels if pair.active else {}
    return labels.get("namespace") or (monitor.namespace if monitor else None)


def _pair_by_url(
    expected: Sequence[Target], actual: Sequence[ActiveTarget]
) -> tuple[list[VerifiedTarget], list[Target], list[ActiveTarget]]:
    """Returns the pairs by pool and URL, the unpaired predictions, and the unpaired targets.

    Equal labels are paired first, since several targets of a pool may share a URL.
    """
    waiting = defaultdict[tuple[str, str | None], list[ActiveTarget]](list)
    for real in actual:
        waiting[real.pool, real.url].append(real)
    paired, unequal, missing = [], [], []
    for target in expected:
        same_url = waiting[target.pool, target.url]
        if identical := next((real for real in same_url if real.labels == target.labels), None):
            same_url.remove(identical)
            paired.append(_pair_with_health(target, identical))
        else:
            unequal.append(target)
    for target in unequal:
        if same_url := waiting[target.pool, target.url]:
            paired.append(_pair_with_other_labels(target, same_url.pop(0)))
        else:
            missing.append(target)
    return paired, missing, [real for rest in waiting.values() for real in rest]


def _pair_by_stand_in(
    stand_ins: Sequence[Target], actual: Sequence[ActiveTarget]
) -> tuple[list[VerifiedTarget], list[Target], list[ActiveTarget]]:
    """Returns the pairs, the stand-ins that match no target, and the unpaired targets.

    A stand-in matches every target that has its pool, scheme, port, path and labels.
    """
    # For each set of traits: the index of a stand-in, by the name of its workload.
    groups = defaultdict[_Traits, dict[str, int]](dict)
    # For each pool: the distinct lists of label names that its stand-ins have.
    label_names = defaultdict[str, dict[tuple[str, ...], None]](dict)
    traits = [
        (
            stand_in.pool,
            stand_in.scheme,
            stand_in.port,
            stand_in.path or "/",
            *stand_in.labels.items(),
        )
        for stand_in in stand_ins
    ]
    for i, stand_in in enumerate(stand_ins):
        groups[traits[i]].setdefault(stand_in.object.name, i)
        label_names[stand_in.pool][tuple(stand_in.labels)] = None
    paired, unpaired = [], []
    # The traits of each stand-in that has a real target, with its workload's name. None in place
    # of the name stands for all stand-ins with those traits.
    seen = set[tuple[_Traits, str | None]]()
    for real in actual:
        scheme, _, rest = real.url.partition("://")
        host, _, path = rest.partition("?")[0].partition("/")
        route = (real.pool, scheme, urls.port(host, scheme), f"/{unquote(path)}")
        fits = []
        for names in label_names[real.pool]:
            real_traits = (*route, *((name, real.labels.get(name)) for name in names))
            if real_traits in groups:
                fits.append(real_traits)
        if not fits:
            unpaired.append(real)
            continue
        # Workloads behind one Service may differ in nothing but the names of their pods.
        pod = real.labels.get("pod", "")
        prefixes = (pod[:end] for end in range(len(pod), 0, -1))
        named = next(
            ((fit, prefix) for prefix in prefixes for fit in fits if prefix in groups[fit]), None
        )
        seen.update([named] if named else [(fit, None) for fit in fits])
        fit, name = named or (fits[0], next(iter(groups[fits[0]])))
        paired.append(_pair_with_health(stand_ins[groups[fit][name]], real))
    unseen = [
        stand_in
        for stand_in, own in zip(stand_ins, traits, strict=True)
        if seen.isdisjoint([(own, stand_in.object.name), (own, None)])
    ]
    return paired, unseen, unpaired


def _pair_with_health(target: Target | None, active: ActiveTarget) -> VerifiedTarget:
    """Returns the pair as "up", "down" or "pending", by the active target's health."""
    if active.health == "down":
        return VerifiedTarget("down", target, active, active.last_error)
    if active.health == "up":
        return VerifiedTarget("up", target, active)
    return VerifiedTarget("pending", target, active, "Prometheus has not tried it yet")


def _pair_with_other_labels(target: Target, active: ActiveTarget) -> VerifiedTarget:
    """Returns the pair as "different", with the labels that are not as predicted."""
    changes = []
    for name in sorted({*target.labels, *active.labels}):
        real, predicted = active.labels.get(name, ""), target.labels.get(name, "")
        if real != predicted:
            changes.append(f'{name} is "{real}", not "{predicted}"')
    return VerifiedTarget("different", target, active, _with_error(", ".join(changes), active))


def _is_idle(stand_in: Target, prediction: Prediction) -> bool:
    """Returns whether the workload may have no pods: it is scaled to zero, a Job or a CronJob."""
    workload = prediction.cluster.inventory.get(stand_in.object)
    is_off = workload is not None and workload.spec.get("replicas") == 0
    return is_off or stand_in.object.kind in ("CronJob", "Job")


def _why_missing(target: Target, pools: set[str], errors: dict[Ref, Finding]) -> str:
    if finding := errors.get(sharing.finding_object(target.monitor, target.service)):
        return finding.message
    if target.pool in pools:
        return "Prometheus has the pool, but not this target"
    return "Prometheus has no target in this pool; is the monitor applied, and loaded yet?"


def _unexpected(active: ActiveTarget, prediction: Prediction, server: Ref | None) -> VerifiedTarget:
    """Classifies a target that no prediction matches.

    It is "extra" only if the input was enough to predict it.
    """
    inventory, monitor = prediction.cluster.inventory, _monitor_of(active.pool)
    job = next((plain for plain in prediction.plain if plain.pool.job.name == active.pool), None)
    if job:
        if job.written.is_redacted:
            return VerifiedTarget("not-predicted", None, active, "its URL may hold a credential")
        if job.gaps or job.pool.server not in (None, server):
            why = job.gaps[0] if job.gaps else "its job was not taken to be this server's"
            return VerifiedTarget("not-predicted", None, active, why)
        return VerifiedTarget(
            "extra", None, active, _with_error("its job should not give it", active)
        )
    if monitor is None:
        own = next((known for known in prediction.servers if known.ref == server), None)
        if own is None or own.has_additional_configs:
            return VerifiedTarget(
                "not-predicted", None, active, "its job does not come from a monitor"
            )
    elif outcomes := prediction.outcomes_of(monitor):
        gaps = [
            gap
            for outcome in outcomes
            if (outcome.server.ref if outcome.server else None) == server
            for gap in outcome.gaps
        ]
        if gaps and active.health == "down":
            return _pair_with_health(None, active)
        if gaps:
            return VerifiedTarget("not-predicted", None, active, gaps[0])
        return VerifiedTarget(
            "extra", None, active, _with_error(f"{monitor} should not give it", active)
        )
    elif not inventory.lists(monitor.kind, monitor.namespace) and not inventory.of_kind(
        *kinds.MONITORS, namespace=monitor.namespace
    ):
        return VerifiedTarget(
            "not-predicted", None, active, f"the input has no monitor in {monitor.namespace}"
        )
    return VerifiedTarget("extra", None, active, _with_error("no monitor gives this pool", active))


def _with_error(detail: str, active: ActiveTarget) -> str:
    """Returns the detail, followed by the scrape error if the target is down."""
    return f"{detail}; it is down: {active.last_error}" if active.health == "down" else detail


def _monitor_of(pool: str) -> Ref | None:
    """Returns the monitor in a pool's name such as `serviceMonitor/shop/cart/0`, or None."""
    kind, *names = pool.split("/")
    return Ref(_KINDS[kind], *names[:2]) if kind in _KINDS and len(names) >= 2 else None
