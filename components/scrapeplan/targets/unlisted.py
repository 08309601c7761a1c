"""Jobs that run, and whose targets the input cannot list, such as the kubelet's.

Each is represented by one target that stands for all of them, with the labels that are known.
"""

from collections.abc import Iterator, Sequence

from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.operator.monitors import Monitor
from scrapeplan.inventory.resources import Labels, Ref, Resource
from scrapeplan.targets import gaps
from scrapeplan.targets.engine import MonitorOutcome, Prediction
from scrapeplan.targets.prometheus import meta_labels, relabel, urls
from scrapeplan.targets.prometheus.jobs import Job, KubernetesDiscovery
from scrapeplan.targets.prometheus.pools import Pool
from scrapeplan.targets.prometheus.scraping import Target, UrlAndLabels


def targets(prediction: Prediction) -> Iterator[Target]:
    """Yields a target for each job with a gap and no listed target. Its object is the monitor."""
    for outcome in prediction.outcomes:
        if outcome.gaps:
            yield from _monitor_placeholders(outcome)
    for plain in prediction.plain:
        if plain.gaps and not plain.pool.targets:
            yield _placeholder_target(plain.pool.job, plain.pool.server, plain.pool.monitor, {})


def _monitor_placeholders(outcome: MonitorOutcome) -> Iterator[Target]:
    """Yields a placeholder target for each of a monitor's pools that has a gap and no target."""
    monitor, server = outcome.monitor, outcome.server
    server_ref = server.ref if server else None
    for pool in outcome.pools:
        if pool.targets or not (monitor.sd_configs or any(gaps.of_pool(pool, monitor.selector))):
            continue
        services: Sequence[Resource | None] = pool.services
        for service in services or [None]:
            discovered = _known_meta_labels(monitor, pool, service)
            yield _placeholder_target(
                pool.job, server_ref, monitor.ref, discovered, service.ref if service else None
            )


def _known_meta_labels(monitor: Monitor, pool: Pool, service: Resource | None) -> Labels:
    """Returns the meta labels that all of the pool's targets are known to have."""
    if service is not None:
        return meta_labels.of_service(service)
    if monitor.kind.selects is None:
        return {}
    labels = selectors.equalities(monitor.selector)
    # A monitor that selects on its own name is nearly always named after its Service.
    is_namesake = monitor.kind.selects == "Service" and monitor.ref.name in labels.values()
    metadata = {"name": monitor.ref.name if is_namesake else "", "labels": labels}
    known = meta_labels.of_object(monitor.kind.selects.lower(), metadata)
    for config in pool.job.discoveries:
        if isinstance(config, KubernetesDiscovery) and len(config.namespaces or ()) == 1:
            known[meta_labels.NAMESPACE] = (config.namespaces or ())[0]
    return known


def _placeholder_target(
    job: Job, server: Ref | None, monitor: Ref, discovered: Labels, service: Ref | None = None
) -> Target:
    """Returns one target that represents all of a job's targets, with the labels that are known."""
    labels = {"job": job.name, "__metrics_path__": job.path, **discovered}
    writing = (rule for rule in job.rules if rule.action not in relabel.FILTERS)
    relabel.program(writing, job.version)(labels)
    labels.setdefault("job", job.name)
    known = {name: value for name, value in sorted(labels.items()) if not name.startswith("__")}
    return Target(
        pool=job.name,
        object=monitor,
        scheme=job.scheme,
        port=0,
        path=urls.rooted(job.path),
        url=None,
        labels=known,
        server=server,
        monitor=monitor,
        pod=None,
        service=service,
        interval=job.interval,
        timeout=job.timeout,
        shards=(),
        job=job,
        whole=UrlAndLabels("", known),
    )
