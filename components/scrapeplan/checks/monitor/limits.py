"""Limits that a job's targets exceed whatever they expose, so that every scrape fails."""

from collections import Counter
from collections.abc import Callable

from scrapeplan.checks.faults import Fault, Route, editable
from scrapeplan.findings.records import Check
from scrapeplan.inventory import shapes
from scrapeplan.inventory.index import Inventory
from scrapeplan.targets.prometheus import relabel
from scrapeplan.targets.prometheus.scraping import Target

LABEL_LIMIT = Check("monitor/label-limit", "error")
TARGET_LIMIT = Check("monitor/target-limit", "error")

# For each limit: what it counts, and the least that a series of a target has. Each has `__name__`.
_LABEL_LIMITS: dict[str, tuple[str, Callable[[Target], int]]] = {
    "labelLimit": ("{} labels or more", lambda target: len(target.whole.labels) + 1),
    "labelNameLengthLimit": (
        "a label name of {} bytes",
        lambda target: max(len(name.encode()) for name in ("__name__", *target.whole.labels)),
    ),
    "labelValueLengthLimit": (
        "a label value of {} bytes",
        lambda target: max((len(each.encode()) for each in target.labels.values()), default=0),
    ),
}


def over_target_limit(route: Route, inventory: Inventory) -> Fault | None:
    """Returns a fault if some shard has more targets than `targetLimit` allows."""
    job = route.pool.job
    if not (limit := job.limits.get("targetLimit")):
        return None
    targets = route.pool.targets
    by_shard = Counter(shard for each in targets if each.url for shard in each.shards)
    unborn = sum(_replicas(each, inventory) for each in targets if each.url is None)
    # However the pods fall, one shard gets at least an even share.
    count = max(*by_shard.values(), -(-(by_shard.total() + unborn) // job.shards), 0)
    if count <= limit:
        return None
    where = " in one shard" if job.shards > 1 else ""
    message = f"{count} targets{where} exceed the targetLimit of {limit}, so every scrape fails"
    fix = _raise(route, "targetLimit", count)
    location = route.monitor.locate("spec", "targetLimit")
    return Fault("limit", TARGET_LIMIT, message, fix, location, targets)


def _replicas(stand_in: Target, inventory: Inventory) -> int:
    workload = inventory.get(stand_in.object)
    replicas = workload.spec.get("replicas") if workload else None
    return replicas if isinstance(replicas, int) else 1


def over_label_limit(route: Route) -> Fault | None:
    """Returns a fault if a target's own labels break a limit. Models `verifyLabelLimits`."""
    job = route.pool.job
    # The limits apply after metric relabeling, which may take labels away.
    if not job.limits or any(rule.action not in relabel.FILTERS for rule in job.metric_rules):
        return None
    for field, (counted, least) in _LABEL_LIMITS.items():
        limit = job.limits.get(field)
        if limit and (failing := [each for each in route.pool.targets if least(each) > limit]):
            needed = max(map(least, failing))
            message = (
                f"every series of {failing[0].object} has {counted.format(needed)}, "
                f"above the {field} of {limit}, so every scrape fails"
            )
            fix, location = _raise(route, field, needed), route.monitor.locate("spec", field)
            return Fault("limit", LABEL_LIMIT, message, fix, location, failing)
    return None


def _raise(route: Route, field: str, needed: int) -> str:
    """Returns the fix, which names the monitor or the server, whichever sets the limit."""
    limit = route.pool.job.limits[field]
    if route.server is None or route.monitor.limits.get(field) == limit:
        return f"Raise {field} in {editable(route.monitor)} to {needed} or more."
    is_enforced = route.server.enforced_limits.get(field) == limit
    name = shapes.ENFORCED_LIMITS[field] if is_enforced else field
    return f"Raise {name} on {route.server.ref} to {needed} or more."
