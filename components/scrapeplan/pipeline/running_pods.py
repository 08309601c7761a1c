"""The cluster's pods by subject, and how the generated monitors scrape them now."""

from collections import defaultdict
from functools import cache

from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import Ref, Resource, dig
from scrapeplan.inventory.sharing import SubjectKey
from scrapeplan.pipeline import existing_scrapes
from scrapeplan.plan.desired.outgoing_pods import NO_PODS, RunningPods, Url
from scrapeplan.targets.engine import predict
from scrapeplan.targets.kubernetes import pods


def in_cluster(cluster: Inventory | None) -> RunningPods:
    """Returns the cluster's pods. Where those cannot be listed, its pod templates stand in."""
    if cluster is None or not any(map(ownership.is_generated, cluster.of_kind(*kinds.MONITORS))):
        return NO_PODS
    by_subject = defaultdict[Ref, list[Resource]](list)
    for pod in pods.of(cluster, operated=()).values():
        if is_running(pod.resource):
            by_subject[workloads.as_written(pod.owner)].append(pod.resource)

    @cache
    def all_urls() -> dict[tuple[SubjectKey, Ref | None], set[Url]]:
        """Returns the URLs by subject and pod. A template that stands in has None for a pod."""
        urls = defaultdict[tuple[SubjectKey, Ref | None], set[Url]](set)
        prediction = predict(existing_scrapes.without_servers(cluster), only=ownership.is_generated)
        for target in prediction.targets:
            url = Url.of(target.port, target.path, target.scheme, dict(target.job.params))
            urls[existing_scrapes.subject_of(target, cluster), target.pod].add(url)
        return urls

    def urls_of(subject: Ref, pod: Resource) -> set[Url]:
        """Returns the URLs on which the subject's generated monitor scrapes this pod now."""
        key = ownership.key_of(subject)
        return all_urls().get((key, pod.ref if cluster.get(pod.ref) else None), set())

    return RunningPods(lambda subject: by_subject.get(workloads.as_written(subject), ()), urls_of)


def is_running(pod: Resource) -> bool:
    return bool(dig(pod.body, "status").get("phase") == "Running")
