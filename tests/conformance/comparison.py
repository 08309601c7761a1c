"""Predicted and real targets, in one form that can be compared."""

from collections import Counter, defaultdict
from typing import NamedTuple

import pytest

from scrapeplan.targets.engine import predict
from scrapeplan.targets.kubernetes.cluster import service_of

# The kinds that the engine is denied, for each way of learning what is behind a Service.
VIEWS = {
    "real endpoints": (),
    "derived from selectors": ("Endpoints", "EndpointSlice"),
}
PER_POD = {
    *("instance", "node", "pod", "pod_template_hash", "pod_template_generation"),
    *("controller_revision_hash", "statefulset_kubernetes_io_pod_name", "job_name"),
    *("apps_kubernetes_io_pod_index", "controller_uid", "batch_kubernetes_io_controller_uid"),
    "batch_kubernetes_io_job_name",
}


class Seen(NamedTuple):
    """One target of one shard. A server is `name`, or `name#shard` for a later shard."""

    server: str
    pool: str
    url: str
    interval: str
    timeout: str
    labels: tuple

    @property
    def monitor(self):
        """The monitor's `namespace/name`, or the name of a plain job."""
        return "/".join(self.pool.split("/")[1:3]) or self.pool


def shard_name(server, shard):
    return f"{server}#{shard}" if shard else server


def real(server, active):
    timing = active["scrapeInterval"], active["scrapeTimeout"]
    labels = tuple(sorted(active["labels"].items()))
    return Seen(server, active["scrapePool"], active["scrapeUrl"], *timing, labels)


def predicted(targets):
    return [
        Seen(
            shard_name(t.server.name, n), t.pool, t.url, t.interval, t.timeout, (*t.labels.items(),)
        )
        for t in targets
        for n in t.shards
    ]


def rejected(prediction):
    return {
        (each.server.ref.name, each.monitor.ref.qualified)
        for each in prediction.outcomes
        if each.status == "rejected"
    }


def by_monitor(seen):
    """Sorted lists, not sets: a target that is there twice has to show."""
    grouped = defaultdict(list)
    for each in sorted(seen):
        grouped[each.monitor].append(each)
    return grouped


def without(inventory, *kinds):
    """Drops these kinds where a controller wrote them, so that the engine has to derive them."""
    managed = [
        each.ref
        for each in (inventory.of_kind(*kinds) if kinds else ())
        if (service := inventory.get(service_of(each))) and service.spec.get("selector")
    ]
    return inventory.changed(remove=managed)


def assert_same(ours, theirs):
    """Fails with a short account, since a plain comparison would print thousands of labels."""
    extra, missing = Counter(ours) - Counter(theirs), Counter(theirs) - Counter(ours)
    lines = [f"differing: {sorted({each.monitor for each in extra + missing})}"]
    for title, targets, others in (("predicted", extra, missing), ("real", missing, extra)):
        for each in sorted(targets)[:5]:
            shared = {label for other in others if other[:3] == each[:3] for label in other.labels}
            lines.append(f"only {title}: {each[:5]} {sorted(set(each.labels) - shared)}")
    if extra or missing:
        pytest.fail("\n".join(lines))


def assert_conforms(observation, view):
    """Every target and every rejection is predicted, and nothing else is."""
    prediction = predict(without(observation.inventory, *VIEWS[view]))
    assert_same(predicted(prediction.targets), observation.targets)
    assert rejected(prediction) == observation.rejected


def assert_stand_ins_conform(observation, from_manifests):
    """Manifests alone give the real targets, less the labels that differ from pod to pod."""

    def outline(target):
        shared = [each for each in target.labels.items() if each[0] not in PER_POD]
        return target.pool, target.object, target.scheme, target.port, target.path, *shared

    guess, live = predict(from_manifests), predict(observation.inventory)
    unknown = {monitor for monitor, _ in guess.unpredicted}
    real_ones = [each for each in live.targets if each.monitor not in unknown]
    assert {outline(t) for t in guess.targets if t.monitor not in unknown} == {
        *map(outline, real_ones)
    }
    assert real_ones


def report(suite, observation, monitors):
    """The counts in docs/reference/prediction.md. Pytest shows them with `-s`."""
    with_targets = len({each.monitor for each in observation.targets})
    refused = len({monitor for _, monitor in observation.rejected})
    counts = f"{with_targets} with targets, {refused} rejected, {len(observation.targets)} targets"
    print(f"\n{suite}: {monitors} monitors, {counts}")
    return with_targets, refused
