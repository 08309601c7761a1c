"""What a change touches, and whose effect on scraping cannot be told from the input."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from scrapeplan.checks.obstacles import JobKey
from scrapeplan.checks.skipped import NotChecked
from scrapeplan.features.diff import edits, effects, risks, unknown_scrapers, unknown_services
from scrapeplan.features.diff.records import Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.wording import counted, some
from scrapeplan.intents import keys
from scrapeplan.inventory import cilium, kinds, network_policies, rbac, workloads
from scrapeplan.inventory.resources import Ref, Resource, dig
from scrapeplan.inventory.servers import Server
from scrapeplan.targets.changes import TargetChange
from scrapeplan.targets.prometheus.pools import Pool

# What each of these fields of a server does, as far as we can tell.
_SERVER_FIELDS = {
    "additionalScrapeConfigs": "its jobs are kept in a Secret",
    "automountServiceAccountToken": "discovery needs that token",
    "paused": "the operator passes no change on to a paused server",
}


def of_objects(before: Side, after: Side, changes: Sequence[TargetChange]) -> Iterator[Unknown]:
    """Yields what is unknown about the objects that we read. `changes` are the certain effects."""
    lost = {each.target.monitor for each in changes if each.effect == "lost"}
    whole = {e.target.monitor for e in changes if e.effect == "lost" and e.target.is_unlisted}
    yield from _of_monitors(before, after, lost, whole)
    yield from unknown_scrapers.between(before, after)
    yield from unknown_services.between(before, after, changes)
    yield from _of_checks(before, after)
    yield from _of_credentials(after, changes)
    yield from _of_servers(before, after)
    yield from _of_operator(before, after)
    yield from _of_network_policies(before, after)
    yield from _of_unjudged_policies(before, after, changes)
    yield from _of_bindings(before, after)
    yield from _of_workloads(before, after)


def of_annotations(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields the scrape annotations that changed, where nothing in the input reads them."""
    scraped = {ref for each in before.targets for ref in (each.object, each.service)}
    for was in before.revision.inputs.sources.of_kind(*kinds.WORKLOADS, "Service"):
        now = after.revision.inputs.sources.get(was.ref)
        if was.ref not in scraped and keys.are_on(was) and edits.between(was, now):
            reason = "it has scrape annotations, and no monitor or job in the input reads them"
            yield _changed(was, now, reason)


def of_left_out_cluster(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields the edits that may also reach workloads which only the cluster has."""
    reason = "it may reach workloads that only the cluster has, and that is left out"
    for was in before.revision.inputs.sources.of_kind(
        "Monitor", *kinds.SERVERS, *kinds.OTHER_SERVERS
    ):
        now = after.revision.inputs.sources.get(was.ref)
        if edits.between(was, now):
            yield _changed(was, now, reason)
    for edit in edits.of_settings(before.revision.stack_file, after.revision.stack_file):
        yield Unknown(f"{edit.cause.text}, and {reason}", edit.cause.location)


def _of_monitors(
    before: Side, after: Side, lost: Collection[Ref], wholly_lost: Collection[Ref]
) -> Iterator[Unknown]:
    """Yields the monitors that are not fully predicted, if they were edited or are newly so."""
    for old in before.analysis.prediction.outcomes:
        ref, server = old.monitor.ref, old.server.ref if old.server else None
        if old.status in ("not-selected", "rejected") or ref in wholly_lost:
            continue
        if old.gaps and effects.runs_on(ref, before, after):
            continue
        new = after.outcome(ref, server)
        if old.gaps and (edited := _edited_on_the_way(ref, old.pools, before, after)):
            yield _changed(*edited, f"not all targets of {ref} can be listed: {old.gaps[0]}")
        elif old.gaps and new and new.pools and _routing(old.pools) != _routing(new.pools):
            yield _about(new.monitor, f"finds its targets in another way, and {old.gaps[0]}")
        elif new and new.gaps and old.targets and not old.gaps and ref not in lost:
            yield _about(new.monitor, f"can no longer be fully predicted: {new.gaps[0]}")


def _edited_on_the_way(
    monitor: Ref, pools: Sequence[Pool], before: Side, after: Side
) -> tuple[Resource, Resource | None] | None:
    """Returns both versions of the monitor, or of a Service that it reaches, if that was edited."""
    for ref in (monitor, *(service.ref for pool in pools for service in pool.services)):
        was, now = before.inventory.objects[ref], after.inventory.get(ref)
        # Labels only decide what is selected, which is judged by itself.
        if any(each.path[:1] != ("metadata",) for each in edits.between(was, now)):
            return was, now
    return None


def _routing(pools: Sequence[Pool]) -> list[object]:
    return [(e.job.discoveries, e.job.rules, e.job.limits, e.job.credentials) for e in pools]


def _of_checks(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields the checks that the base allowed and the change does not, or that an edit is in."""
    # A job follows the one that had its targets, even if its monitor was renamed or moved.
    had = {(e.server, e.object, e.port, e.path): (e.server, e.pool) for e in before.targets}
    earlier_jobs = {
        (e.server, e.pool): (e.monitor, earlier_job)
        for e in after.targets
        if not before.inventory.get(e.monitor)
        and (earlier_job := had.get((e.server, e.object, e.port, e.path)))
    }
    # So does the job of another scraper that takes a target over.
    staying = {(e.server, e.object, e.port, e.path) for e in after.targets}
    left = {key[1:]: job for key, job in had.items() if key not in staying}
    for each in after.targets if left else ():
        is_other = each.server and each.server.kind not in kinds.SERVERS
        if is_other and (earlier_job := left.get((each.object, each.port, each.path))):
            earlier_jobs[each.server, each.pool] = each.monitor, earlier_job
    # So does the job of a server that was renamed or moved.
    ran = {e.pool: e.server for e in (*before.targets, *before.unlisted) if e.server}
    for each in (*after.targets, *after.unlisted):
        if (old := ran.get(each.pool)) and each.server and after.inventory.was_deleted(old):
            earlier_jobs[each.server, each.pool] = each.monitor, (old, each.pool)
    for each in (*before.targets, *before.unlisted):
        earlier_jobs[each.server, each.pool] = each.monitor, (each.server, each.pool)
    affected = defaultdict[tuple[Ref | None, NotChecked], list[str]](list)
    for key, doubts in after.analysis.obstacles.doubts.items():
        for doubt in doubts if key in earlier_jobs else ():
            affected[key[0], doubt].append(key[1])
    for (server, doubt), pools in affected.items():
        reason = f"{doubt.name} cannot be checked: {doubt.reason}"
        newly = [
            monitor
            for monitor, earlier in (earlier_jobs[server, pool] for pool in pools)
            if doubt.is_about_the_job and not _had_doubt(before, earlier, doubt)
        ]
        suspects = [*([server] if server and newly else []), *doubt.evidence]
        versions = ((before.inventory.get(ref), after.inventory.get(ref)) for ref in suspects)
        was, now = next((each for each in versions if edits.between(*each)), (None, None))
        if edited := was or now:
            yield _changed(edited, now, reason)
        elif newly:
            others = f", like {counted(len({*newly}) - 1, 'other')}," * (len({*newly}) > 1)
            monitor = after.inventory.objects[newly[0]]
            yield Unknown(f"for {monitor.ref}{others} {reason}", monitor.locate(), monitor.ref)


def _had_doubt(before: Side, job: JobKey, doubt: NotChecked) -> bool:
    earlier = before.analysis.obstacles.doubts.get(job, ())
    # One Secret that was unknown says nothing of another.
    return any(e.reason == doubt.reason and {*doubt.evidence} <= {*e.evidence} for e in earlier)


def _of_credentials(after: Side, changes: Sequence[TargetChange]) -> Iterator[Unknown]:
    for was, now, _ in changes:
        if was and now and (how := risks.riskier_connection(was, now)):
            monitor = after.inventory.get(now.monitor)
            yield from [_about(monitor, f"scrapes {now.object} {how}")] if monitor else ()


def _of_servers(before: Side, after: Side) -> Iterator[Unknown]:
    servers = {each.ref: each for each in after.analysis.prediction.servers}
    for was in before.analysis.prediction.servers:
        if (now := servers.get(was.ref)) is None:
            continue
        for field, why in _SERVER_FIELDS.items():
            if was.spec.get(field) != now.spec.get(field):
                reason = f"spec.{field} of {now.ref} changed, and {why}"
                yield Unknown(reason, now.locate("spec", field), now.ref)
        for ref in _mounted(now):
            if after.inventory.was_deleted(ref):
                yield _changed(before.inventory.objects[ref], None, f"{now.ref} mounts it")
        for ref in sorted(_mounted(was) - _mounted(now)):
            if any(
                f"/{ref.name}/" in str(e.job.credentials) for e in (*after.targets, *after.unlisted)
            ):
                yield _about(now, f"no longer mounts {ref}, from which a monitor reads a file")


def _of_operator(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields the operator, if it no longer runs or looks at other objects."""
    reason = "Prometheus gets its jobs only from an operator that runs and watches them"
    for was in risks.left_undone(risks.operator_scope, before, after):
        now = after.inventory.get(was.ref)
        verb = "changed" if now else "was deleted"
        yield Unknown(f"{was.ref} {verb}, and {reason}", (now or was).locate(), was.ref, not now)


def _mounted(server: Server) -> set[Ref]:
    fields = {"Secret": server.spec.get("secrets"), "ConfigMap": server.spec.get("configMaps")}
    return {
        Ref(kind, server.ref.namespace, str(name))
        for kind, names in fields.items()
        for name in (names if isinstance(names, list) else ())
    }


def _of_network_policies(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields the edited policies that may govern the pods of a job that cannot be listed."""
    for was, now in _edited(before, after, "NetworkPolicy", *cilium.KINDS):
        versions = [each for each in (was, now) if each]
        views = [view for each in versions for view in cilium.views(each)]
        jobs = (job for job in after.unlisted for e in views if risks.may_govern(e, job, after))
        if any(map(cilium.selects_nodes, versions)):
            yield _changed(versions[0], now, "policies on nodes are not judged")
        elif job := next(jobs, None):
            reason = f"the pods that {job.monitor} scrapes are not in the input"
            yield _changed(versions[0], now, reason)


def _of_unjudged_policies(
    before: Side, after: Side, changes: Sequence[TargetChange]
) -> Iterator[Unknown]:
    """Yields the edits to Calico's policies, and the new ports that such a policy may close."""
    for was, now in _edited(before, after, *network_policies.CALICO_KINDS):
        if edited := was or now:
            yield _changed(edited, now, "whether it lets scrapes through is not worked out")
    moved = [new for old, new, _ in changes if old and new and old.port != new.port]
    unjudged = {each.ref for each in network_policies.unjudged(after.inventory)} if moved else ()
    for target in moved:
        doubts = after.analysis.obstacles.doubts.get((target.server, target.pool), ())
        if policies := some(ref for each in doubts for ref in each.evidence if ref in unjudged):
            scraped = after.inventory.get(target.object) or after.inventory.objects[target.monitor]
            reason = f"is now scraped on port {target.port}, which {policies} may not allow"
            yield Unknown(f"{target.object} {reason}", scraped.locate(), target.object)


def _of_bindings(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields the edited bindings that seem to be for a Prometheus which the input lacks."""
    if before.analysis.prediction.servers:
        return
    for each in before.inventory.of_kind("ClusterRoleBinding", "RoleBinding"):
        binding = rbac.binding(each)
        if any("prometheus" in subject.name for subject in binding.subjects):
            for ref in (each.ref, binding.role):
                was, now = before.inventory.get(ref), after.inventory.get(ref)
                if was and edits.between(was, now):
                    yield _changed(
                        was, now, "the Prometheus that it seems to be for is not in the input"
                    )


def _of_workloads(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields the edits that may keep a scraped workload's pods from running."""
    for ref in sorted({each.object for each in after.targets}):
        was, now = before.inventory.get(ref), after.inventory.get(ref)
        if now is None or ref.kind not in kinds.WORKLOADS:
            continue
        spec = dig(workloads.template(now), "spec")
        account = Ref("ServiceAccount", ref.namespace, spec.get("serviceAccountName", ""))
        if after.inventory.was_deleted(account):
            yield _changed(before.inventory.objects[account], None, f"the pods of {ref} need it")
        if was and ref.kind == "DaemonSet" and (field := risks.narrowed_placement(was, now)):
            reason = f"{field} of {ref} changed, and it may leave nodes, whose targets go with it"
            yield Unknown(reason, now.locate("spec", "template", "spec", field), ref)


def _edited(
    before: Side, after: Side, *wanted: str
) -> Iterator[tuple[Resource | None, Resource | None]]:
    refs = {each.ref for side in (before, after) for each in side.inventory.of_kind(*wanted)}
    for ref in sorted(refs):
        was, now = before.inventory.get(ref), after.inventory.get(ref)
        if edits.between(was, now):
            yield was, now


def _changed(was: Resource, now: Resource | None, reason: str) -> Unknown:
    """Returns the record of an edited object, at its first edit. An added one is its own `was`."""
    if now is None:
        return Unknown(f"{was.ref} was deleted, and {reason}", was.locate(), was.ref, True)
    places = (each.cause.location for each in edits.between(was, now))
    verb = "was added" if was.body is now.body else "changed"
    return Unknown(f"{now.ref} {verb}, and {reason}", next(places, now.locate()), now.ref)


def _about(resource: Resource, predicate: str) -> Unknown:
    return Unknown(f"{resource.ref} {predicate}", resource.locate(), resource.ref)
