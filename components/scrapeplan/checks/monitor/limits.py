"""Limits that a job's targets exceed whatever they expose, so that every scrape fails."""

from collections import Counter
from collections.abc import Callable, Iterator

from scrapeplan.checks.faults import Fault, Route, where_to_edit
from scrapeplan.checks.interface import CheckContext, checker
from scrapeplan.findings.records import Check
from scrapeplan.inventory import shapes
from scrapeplan.inventory.index import Inventory
from scrapeplan.targets.prometheus import relabel
from scrapeplan.targets.prometheus.scraping import Target

LABEL_LIMIT = Check("monitor/label-limit", "error")
TARGET_LIMIT = Check("monitor/target-limit", "error")

# For each limit: how a message words it, and the smallest value that any series of a target can
# have. Every series has the target's labels and `__name__`.
_LABEL_LIMITS: dict[str, tuple[str, Callable[[Target], int]]] = {
    "labelLimit": ("{} labels or more", lambda target: len(target.whole.labels) + 1),
    "labelNameLengthLimit": (
        "a label name of {} bytes",
        lambda target: max(len(name.encode()) for name in ("__name__", *target.whole.labels)),
    ),
    "labelValueLengthLimit": (
        "a label value of {} bytes",
        lambda target: max((len(value.encode()) for value in target.labels.values()), default=0),
    ),
}


@checker(Route, stage="limit")
def over_target_limit(route: Route, context: CheckContext) -> Iterator[Fault]:
    """Yields a fault if some shard has more targets than `targetLimit` allows."""
    job = route.pool.job
    limit, targets = job.limits.get("targetLimit"), route.pool.targets
    if not limit or not targets:
        return
    by_shard = Counter(shard for target in targets if target.url for shard in target.shards)
    expected_pods = sum(
        _replicas(target, context.inventory) for target in targets if target.url is None
    )
    # However the pods fall, one shard gets at least an even share, rounded up.
    even_share = (by_shard.total() + expected_pods + job.shards - 1) // job.shards
    count = max(*by_shard.values(), even_share, 0)
    if count <= limit:
        return
    where = " in one shard" if job.shards > 1 else ""
    message = f"{count} targets{where} exceed the targetLimit of {limit}, so every scrape fails"
    fix = _how_to_raise(route, "targetLimit", count)
    location = route.monitor.locate("spec", "targetLimit")
    yield Fault("limit", TARGET_LIMIT, message, fix, location, targets)


def _replicas(stand_in: Target, inventory: Inventory) -> int:
    """Returns how many pods a stand-in target stands for: its workload's replicas, or 1."""
    workload = inventory.get(stand_in.object)
    replicas = workload.spec.get("replicas") if workload else None
    return replicas if isinstance(replicas, int) else 1


@checker(Route, stage="limit")
def over_label_limit(route: Route, _context: CheckContext) -> Iterator[Fault]:
    """Yields a fault if a target's own labels break a limit. Models `verifyLabelLimits`."""
    job = route.pool.job
    # The limits apply after metric relabeling, which may take labels away.
    if not job.limits or any(rule.action not in relabel.FILTERS for rule in job.metric_rules):
        return
    for field, (wording, smallest) in _LABEL_LIMITS.items():
        limit = job.limits.get(field)
        if not limit:
            continue
        if failing := [target for target in route.pool.targets if smallest(target) > limit]:
            needed = max(map(smallest, failing))
            message = (
                f"every series of {failing[0].object} has {wording.format(needed)}, "
                f"above the {field} of {limit}, so every scrape fails"
            )
            fix, location = _how_to_raise(route, field, needed), route.monitor.locate("spec", field)
            yield Fault("limit", LABEL_LIMIT, message, fix, location, failing)
            return


def _how_to_raise(route: Route, field: str, needed: int) -> str:
    """Returns the fix, which names the monitor or the server, whichever sets the limit."""
    limit = route.pool.job.limits[field]
    if route.server is None or route.monitor.limits.get(field) == limit:
        return f"Raise {field} in {where_to_edit(route.monitor)} to {needed} or more."
    is_enforced = route.server.enforced_limits.get(field) == limit
    name = shapes.ENFORCED_LIMITS[field] if is_enforced else field
    return f"Raise {name} on {route.server.ref} to {needed} or more."
