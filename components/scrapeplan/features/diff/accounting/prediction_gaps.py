"""Edits to fields that the prediction reads, where it reaches no answer.

The table takes a field as accounted for if the prediction reads it. That holds only if the targets
can be listed and the checks can be made. Each function here covers one way in which they cannot.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from urllib.parse import urlencode

from scrapeplan.checks import skipped
from scrapeplan.checks.obstacles import JobKey
from scrapeplan.checks.scrape.listeners import LOOPBACK
from scrapeplan.checks.skipped import NotChecked
from scrapeplan.features.diff import edits, effects
from scrapeplan.features.diff.accounting import table
from scrapeplan.features.diff.accounting.changes import (
    ChangedObject,
    changes_content,
    unknown_if_edited,
)
from scrapeplan.features.diff.accounting.scrape_path import role_of_kind
from scrapeplan.features.diff.records import FieldChange, Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.wording import counted, some
from scrapeplan.intents.conventions import CONVENTIONS
from scrapeplan.inventory import kinds, scrapers
from scrapeplan.inventory.dotted_fields import text_at
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors, services, workloads
from scrapeplan.inventory.resources import FieldPath, Location, Ref, Resource, as_text, dig
from scrapeplan.inventory.scrapers import victoriametrics
from scrapeplan.targets import changes as target_changes
from scrapeplan.targets import engine, service_hosts
from scrapeplan.targets.changes import ScrapedSide, TargetChange
from scrapeplan.targets.engine import MonitorOutcome
from scrapeplan.targets.prometheus.jobs import KubernetesDiscovery
from scrapeplan.targets.prometheus.scraping import Target
from scrapeplan.targets.service_hosts import ServiceAddress


def between(before: Side, after: Side, certain: Sequence[TargetChange]) -> Iterator[Unknown]:
    """Yields every gap in the prediction that the change touches.

    `certain` are the changes to targets that the prediction is sure of.
    """
    yield from _unlisted_targets(before, after, certain)
    yield from _unseen_servers(before, after)
    yield from _unpredicted_scrape_kinds(before, after)
    yield from _services_as_hosts(before, after, certain)
    yield from _skipped_checks(before, after)
    yield from _replaced_connections(after, certain)
    yield from _ports_moved_to_loopback(before, after, certain)
    yield from _workloads_that_flagger_replaces(before, after)
    for omission in skipped.unlisted_scraper_kinds(after.inventory):
        yield Unknown(f"{omission.reason}, so what the other scrapers lose is not known")


def of_annotations(before: Side, after: Side, has_plan: bool) -> Iterator[Unknown]:
    """Yields the edits to annotated objects that only a job outside the input can be scraping."""
    planned = after.revision.inputs.settings.conventions if has_plan else ()
    unplanned_keys = re.compile(
        "|".join(convention.keys for convention in CONVENTIONS if convention.name not in planned)
        or "(?!)"
    )
    old, new = before.revision.inputs.sources, after.revision.inputs.sources
    scraped = {ref for target in before.targets for ref in (target.object, target.service)}
    behind = cache(lambda: services.WorkloadsByService(old))
    for old_version in old.of_kind(*kinds.WORKLOADS, "Service"):
        if old_version.ref in scraped or not _asks_for_a_scrape(old_version, unplanned_keys):
            continue
        if old_version.ref.kind == "Service":
            yield from _workloads_that_leave(old_version, behind().of(old_version), new)
        new_version = new.get(old_version.ref)
        # A deleted workload is retired, and so is a Service that goes with its pods.
        is_retired = (
            new_version is None and has_plan and not _leaves_pods_behind(old_version, after)
        )
        if is_retired or (new_version and new_version.body is old_version.body):
            continue
        # A job that reads annotations finds its targets whatever their labels are.
        edited = edits.between(old_version, new_version)
        paths = [edit.path for edit in edited if "labels" not in edit.path]
        reason = "it has scrape annotations, and no monitor or job in the input reads them"
        yield from (
            ChangedObject(old_version, new_version).unknown(reason, path) for path in paths[:1]
        )


def _asks_for_a_scrape(resource: Resource, keys: re.Pattern[str]) -> bool:
    """Returns whether an object or its pod template asks for a scrape with one of these keys."""
    annotations = {
        key: value
        for holder in (resource.body, workloads.template(resource))
        for key, value in dig(holder, "metadata", "annotations").items()
    }
    values = [as_text(value) for key, value in annotations.items() if keys.fullmatch(key)]
    return bool(values) and "false" not in values


def _workloads_that_leave(
    old_service: Resource, behind: Sequence[Resource], after: Inventory
) -> Iterator[Unknown]:
    """Yields the edits that take an annotated Service's pods, or a port that it names, from it."""
    reason = f"no monitor or job in the input reads the scrape annotations of {old_service.ref}"
    service = after.get(old_service.ref)
    for old in behind:
        new = after.get(old.ref)
        if not (service and new) or new.body is old.body:
            continue
        fields = set[str]()
        selector = {"matchLabels": service.spec.get("selector", {})}
        if not selectors.matches(selector, workloads.pod_labels(new)):
            fields.add("labels")
        for _, port in services.tcp_ports(service):
            if services.port_number_in(old, port) and not services.port_number_in(new, port):
                fields.add("ports")
        paths = [edit.path for edit in edits.between(old, new) if fields.intersection(edit.path)]
        yield from (ChangedObject(old, new).unknown(reason, path) for path in paths[:1])


def _leaves_pods_behind(service: Resource, after: Side) -> bool:
    """Returns whether pods that a deleted Service selected are still there after the change."""
    selector = service.spec.get("selector") if service.ref.kind == "Service" else None
    cluster = after.analysis.prediction.cluster
    return bool(
        selector and cluster.pods_matching({"matchLabels": selector}, service.ref.namespace)
    )


def of_left_out_cluster(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields the edits that may also reach workloads which only the cluster has."""
    reason = "it may reach workloads that only the cluster has, and that is left out"
    old, new = before.revision.inputs.sources, after.revision.inputs.sources
    for resource in old.of_kind("Monitor", *kinds.SERVERS, *kinds.OTHER_SERVERS):
        yield from unknown_if_edited(resource, new.get(resource.ref), reason)
    for edit in edits.of_settings(before.revision.stack_file, after.revision.stack_file):
        yield Unknown(
            f"the stack's settings changed, and {reason}", edit.cause.location, path=edit.path
        )


def _unknown_about(resource: Resource, predicate: str) -> Unknown:
    """Returns an Unknown whose sentence is the object's name followed by `predicate`."""
    return Unknown(f"{resource.ref} {predicate}", resource.locate(), resource.ref)


def _unlisted_targets(
    before: Side, after: Side, certain: Sequence[TargetChange]
) -> Iterator[Unknown]:
    """Yields the monitors that are not fully predicted, if they select in another way now."""
    losses = [change.target for change in certain if change.effect == "lost"]
    with_losses = {target.monitor for target in losses}
    wholly_lost = {target.monitor for target in losses if target.is_unlisted}
    for old in before.analysis.prediction.outcomes:
        ref = old.monitor.ref
        if old.status in ("not-selected", "rejected") or ref in wholly_lost:
            continue
        new = after.outcome(ref, old.server.ref if old.server else None)
        if not old.gaps:
            if new and new.gaps and old.targets and ref not in with_losses:
                yield _unknown_about(
                    new.monitor, f"can no longer be fully predicted: {new.gaps[0]}"
                )
        elif effects.was_renamed(ref, before, after):
            continue
        elif edited := next(_selecting_edits(old, new, before, after), None):
            change, path = edited
            yield change.unknown(f"not all targets of {ref} can be listed: {old.gaps[0]}", path)
        elif new and new.pools and _discovery(old) != _discovery(new):
            yield _unknown_about(
                new.monitor, f"finds its targets in another way, and {old.gaps[0]}"
            )


def _selecting_edits(
    old: MonitorOutcome, new: MonitorOutcome | None, before: Side, after: Side
) -> Iterator[tuple[ChangedObject, FieldPath]]:
    """Yields the edits to a monitor and its Services that may change which targets there are."""
    services = _services(old)
    # A selector that changes together with its Service's labels selects what it did.
    finds_the_same = bool(services) and new is not None and services == _services(new)
    for ref in (old.monitor.ref, *sorted(services)):
        change = ChangedObject(before.inventory.objects[ref], after.inventory.get(ref))
        if change.after is None:
            yield change, ()
        for outermost in change.fields:
            is_selector = ref == old.monitor.ref and outermost.path[:2] == ("spec", "selector")
            if not (is_selector and finds_the_same) and not _removes_no_target(outermost):
                rows = table.rows_of(role_of_kind(ref.kind), outermost)
                yield from (
                    (change, field.path) for field, row in rows if row and row.selects_targets
                )


def _removes_no_target(field: FieldChange) -> bool:
    """Returns True for a new endpoint or port, and for a default that is only spelled out."""
    is_listed = field.path[1:2] in [(name,) for name in (*kinds.ENDPOINTS_FIELDS, "ports")]
    is_new_item = is_listed and len(field.path) == 3 and field.before is None
    is_default = field.path[-1] == "protocol" and {field.before, field.after} <= {None, "TCP"}
    return is_new_item or is_default


def _services(outcome: MonitorOutcome) -> set[Ref]:
    return {service.ref for pool in outcome.pools for service in pool.services}


def _discovery(outcome: MonitorOutcome) -> set[object]:
    """Returns what a monitor's server and scrape class add to the way that it finds targets."""
    jobs = [pool.job for pool in outcome.pools]
    discoveries = (
        discovery
        for job in jobs
        for discovery in job.discoveries
        if isinstance(discovery, KubernetesDiscovery)
    )
    inherited = (rule for job in jobs for rule in job.rules if rule.step == "scrape-class")
    return {*((discovery.role, discovery.namespaces) for discovery in discoveries), *inherited}


def _unseen_servers(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields each monitor that no scraper selects, and that a Prometheus elsewhere would lose."""
    old = before.analysis.prediction
    if old.servers or not old.other_servers or "Prometheus" in before.inventory.listed:
        return
    unselected = {
        monitor.ref
        for monitor in before.inventory.of_kind(*kinds.MONITORS)
        if all(outcome.status == "not-selected" for outcome in old.outcomes_of(monitor.ref))
    }
    if not unselected:
        return
    # Both sides have every monitor, so that one that stays is not taken for a successor.
    assumed = (
        engine.predict(scrapers.without_other_scrapers(side.inventory)) for side in (before, after)
    )
    changed = target_changes.changes(
        *(ScrapedSide(prediction.targets, prediction.cluster) for prediction in assumed)
    )
    scraped = set(map(_request, after.targets))
    lost = defaultdict[tuple[Ref, Ref], list[str]](list)
    for target in (change.target for change in changed if change.effect == "lost"):
        if target.monitor in unselected and _request(target) not in scraped:
            lost[target.monitor, target.object].append(target.probed)
    for (monitor, reached), probed in lost.items():
        kept = after.inventory.get(monitor)
        location = (kept or before.inventory.objects[monitor]).locate()
        what = f"probes {some(probed)}" if all(probed) else f"reaches {reached}"
        reason = "a Prometheus that is not in the input may select it"
        yield Unknown(f"{monitor} no longer {what}, and {reason}", location, monitor, not kept)


def _request(target: Target) -> tuple[Ref, int, str, str]:
    """Returns the object, port and path, and for a prober the query with the host and module."""
    query = urlencode(sorted(target.params.items()), doseq=True) if target.probed else ""
    return target.object, target.port, target.path, query


def _unpredicted_scrape_kinds(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields each VMAgent that may no longer select a VMNodeScrape or its like."""
    scrapes = [
        custom.ref
        for custom in before.inventory.custom
        if custom.ref.kind in victoriametrics.UNPREDICTED
    ]
    for old_agent in before.inventory.of_kind(*victoriametrics.SERVERS):
        new_agent = after.inventory.get(old_agent.ref)
        if affected := some(
            ref
            for ref in scrapes
            if (old_selection := _selection(old_agent, ref.kind))
            and _selection(new_agent, ref.kind) not in (old_selection, ({}, {}))
        ):
            reason = f"it may no longer scrape for {affected}, whose targets are not predicted"
            yield from unknown_if_edited(old_agent, new_agent, reason)


def _selection(agent: Resource | None, kind: str) -> object:
    """Returns how a VMAgent selects a kind, or None if it scrapes none of it."""
    if (
        agent is None
        or victoriametrics.is_ingest_only(agent)
        or agent.spec.get("replicaCount") == 0
    ):
        return None
    labels, namespaces = victoriametrics.selectors_for(kind, agent.spec)
    return None if labels is None else (labels, namespaces)


def _services_as_hosts(
    before: Side, after: Side, certain: Sequence[TargetChange]
) -> Iterator[Unknown]:
    """Yields each Service that stops answering while scrapes go to it by name, as to a prober."""
    old_targets = {
        id(new_target): old_target
        for old_target, new_target, _ in certain
        if old_target and new_target
    }
    reaching = defaultdict[tuple[ServiceAddress, ServiceAddress], list[Target]](list)
    for target in after.targets:
        new = service_hosts.address_of(target, after.inventory)
        old_target = old_targets.get(id(target), target)
        if new and (old := service_hosts.address_of(old_target, before.inventory)):
            reaching[old, new].append(target)
    for (old, new), targets in reaching.items():
        service = before.inventory.get(old.service)
        if service is None or not service_hosts.forwards(service, old.port):
            continue
        fault, owners = _why_unanswered(old, new, before, after)
        if fault:
            monitors = sorted({target.monitor for target in targets})
            suspects = _edit_locations([*owners, new.service, *monitors], before, after)
            location, is_in_base = next(suspects, (service.locate(), True))
            probed = some(filter(None, (target.probed for target in targets)))
            use = f"prober for {probed}" if probed else f"address of a target of {some(monitors)}"
            yield Unknown(
                f"{new.service} {fault}, and it is the {use}", location, new.service, is_in_base
            )


def _why_unanswered(
    old: ServiceAddress, new: ServiceAddress, before: Side, after: Side
) -> tuple[str, list[Ref]]:
    """Returns why the new address may not answer, or "", and the workloads that were behind it."""
    if after.inventory.was_deleted(new.service):
        return "was deleted", []
    if (service := after.inventory.get(new.service)) is None:
        is_beside = new.service != old.service and new.service.namespace == old.service.namespace
        return f"is not in the input, unlike {old.service}" if is_beside else "", []
    if not service_hosts.forwards(service, new.port):
        return f"{'no longer has the' if old == new else 'has no'} port {new.port}", []
    old_listeners = service_hosts.listeners(old, before.analysis.prediction.cluster)
    new_listeners = service_hosts.listeners(new, after.analysis.prediction.cluster)
    owners = sorted({listener.pod.owner for listener in old_listeners})
    if old_listeners and not new_listeners:
        return f"no longer reaches {some(owners)} on port {new.port}", owners
    if old_listeners and old_listeners[0].is_declared and not new_listeners[0].is_declared:
        reached = some(listener.pod.owner for listener in new_listeners)
        return (
            f"leads to port {new_listeners[0].port} of {reached}, which is not declared there",
            owners,
        )
    return "", []


def _edit_locations(
    refs: Sequence[Ref], before: Side, after: Side
) -> Iterator[tuple[Location, bool]]:
    """Yields where these objects were edited, and whether that place is in the base."""
    for ref in refs:
        old, new = before.inventory.get(ref), after.inventory.get(ref)
        if new and workloads.is_scaled_to_zero(new):
            yield new.locate("spec", "replicas"), False
        yield from (
            (edit.cause.location, edit.cause.is_in_base) for edit in edits.between(old, new)
        )


def _skipped_checks(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields the checks that can no longer be made, and those that hinge on an edited object."""
    base_jobs = _base_jobs(before, after) if after.analysis.obstacles.doubts else {}
    affected = defaultdict[tuple[Ref | None, NotChecked], list[str]](list)
    for job, doubts in after.analysis.obstacles.doubts.items():
        if job in base_jobs:
            server, pool = job
            for doubt in doubts:
                affected[server, doubt].append(pool)
    for (server, doubt), pools in affected.items():
        reason = f"{doubt.name} cannot be checked: {doubt.reason}"
        newly_in_doubt = [
            monitor
            for monitor, base_job in (base_jobs[server, pool] for pool in pools)
            if doubt.is_about_the_job and not _had_doubt(before, base_job, doubt)
        ]
        suspects = [*([server] if server and newly_in_doubt else []), *doubt.evidence]
        changes = (
            ChangedObject(before.inventory.get(ref), after.inventory.get(ref)) for ref in suspects
        )
        edited = (
            record
            for change in changes
            if changes_content(change)
            for record in unknown_if_edited(change.before, change.after, reason)
        )
        if unknown := next(edited, None):
            yield unknown
        elif newly_in_doubt:
            count = len(set(newly_in_doubt)) - 1
            others = f", like {counted(count, 'other')}," if count else ""
            monitor = after.inventory.objects[newly_in_doubt[0]]
            yield Unknown(f"for {monitor.ref}{others} {reason}", monitor.locate(), monitor.ref)


def _base_jobs(before: Side, after: Side) -> Mapping[JobKey, tuple[Ref, JobKey]]:
    """Maps each job to its monitor and to the base's job that had its targets."""
    base_job_of = {
        (target.server, target.object, target.port, target.path): (target.server, target.pool)
        for target in before.targets
    }
    jobs: dict[JobKey, tuple[Ref, JobKey]] = {}
    # The monitor was renamed or moved.
    for target in after.targets:
        if before.inventory.get(target.monitor):
            continue
        if job := base_job_of.get((target.server, target.object, target.port, target.path)):
            jobs[target.server, target.pool] = target.monitor, job
    # Another scraper took the target over.
    staying = {(target.server, target.object, target.port, target.path) for target in after.targets}
    abandoned = {key[1:]: job for key, job in base_job_of.items() if key not in staying}
    if abandoned:
        for target in after.targets:
            is_other = target.server and target.server.kind not in kinds.SERVERS
            if is_other and (job := abandoned.get((target.object, target.port, target.path))):
                jobs[target.server, target.pool] = target.monitor, job
    # The server was renamed or moved.
    base_server_of = {
        target.pool: target.server
        for target in (*before.targets, *before.unlisted)
        if target.server
    }
    for target in (*after.targets, *after.unlisted):
        if (
            (old_server := base_server_of.get(target.pool))
            and target.server
            and after.inventory.was_deleted(old_server)
        ):
            jobs[target.server, target.pool] = target.monitor, (old_server, target.pool)
    for target in (*before.targets, *before.unlisted):
        jobs[target.server, target.pool] = target.monitor, (target.server, target.pool)
    return jobs


def _had_doubt(before: Side, job: JobKey, doubt: NotChecked) -> bool:
    """Returns whether the same check could not be made for this job in the base either."""
    earlier = before.analysis.obstacles.doubts.get(job, ())
    # One Secret that was unknown says nothing of another.
    return any(
        old.reason == doubt.reason and {*doubt.evidence} <= {*old.evidence} for old in earlier
    )


def _replaced_connections(after: Side, certain: Sequence[TargetChange]) -> Iterator[Unknown]:
    """Yields the monitors that take a target over from another, and connect in another way."""
    for old, new, differences in certain:
        if not (old and new) or (old.monitor, old.pool) == (new.monitor, new.pool):
            continue
        settings = [
            difference.name
            for difference in differences
            if not difference.is_label and difference.name in ("scheme", "credentials")
        ]
        if settings and (monitor := after.inventory.get(new.monitor)):
            doubt = "only the target knows whether it accepts that"
            yield _unknown_about(
                monitor, f"scrapes {new.object} with other {some(settings)} settings, and {doubt}"
            )


def _ports_moved_to_loopback(
    before: Side, after: Side, certain: Sequence[TargetChange]
) -> Iterator[Unknown]:
    """Yields the working monitors whose port a flag that is not well known now seems to close."""
    old, new = (
        {
            finding.object: finding
            for finding in side.analysis.findings
            if finding.check == LOOPBACK.id
        }
        for side in (before, after)
    )
    with_losses = {change.target.monitor for change in certain if change.effect == "lost"}
    for monitor in sorted(new.keys() - old.keys() - with_losses):
        if any(target.monitor == monitor for target in before.targets):
            reason = f"the port that {monitor} scrapes may now answer only inside the pod"
            yield Unknown(reason, new[monitor].location, monitor)


def _workloads_that_flagger_replaces(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields each new Canary for a scraped workload, which Flagger will scale to zero."""
    taken = set(map(_workload_of, before.inventory.of_kind("Canary")))
    for canary in after.inventory.of_kind("Canary"):
        workload = _workload_of(canary)
        if workload not in taken and any(target.object == workload for target in before.targets):
            reason = f"moves the pods of {workload} to {workload.name}-primary"
            yield _unknown_about(canary, f"{reason}, which may not be scraped")


def _workload_of(canary: Resource) -> Ref:
    kind, name = (text_at(canary.spec, f"targetRef.{field}") for field in ("kind", "name"))
    return Ref(kind, canary.ref.namespace, name)
