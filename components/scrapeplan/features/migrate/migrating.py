"""Whether the plan can take over from the retired jobs, and from what Rancher left."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from scrapeplan.checks import silencing
from scrapeplan.checks.istio import strict_mtls
from scrapeplan.errors import InputError, suggestion
from scrapeplan.features.migrate import deriving, losses, pairing, probers, rancher
from scrapeplan.features.migrate.records import HARMFUL, CutOver, MigratedTarget, Migration
from scrapeplan.findings.records import Finding, in_order
from scrapeplan.findings.wording import some
from scrapeplan.intents import rules
from scrapeplan.intents.conventions import prometheus_io
from scrapeplan.intents.rules import sanitised
from scrapeplan.inventory import kinds, ownership, sharing
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.resources import Ref, Resource, dig
from scrapeplan.pipeline import forecast, planning
from scrapeplan.pipeline.analysis import Analysis, analyse
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.rules.impact import alerts
from scrapeplan.rules.impact.alerts import AffectedReader
from scrapeplan.settings import AnnotationJobs, Settings
from scrapeplan.targets import plain_jobs
from scrapeplan.targets.changes import TargetChange
from scrapeplan.targets.engine import Prediction, predict
from scrapeplan.targets.kubernetes import synthetic_pods
from scrapeplan.targets.plain_jobs import PlainJob
from scrapeplan.targets.prometheus.jobs import StaticGroup
from scrapeplan.targets.prometheus.scraping import Target

# The monitors and Services that Rancher's controller left.
_RancherObjects = dict[Ref, Resource]


def migrate(inputs: Inputs, names: Sequence[str], namespace: str | None) -> Migration:
    """Returns the comparison of the named jobs' targets with the plan's.

    With no `names`, it compares Rancher's monitors and the jobs that read scrape annotations.
    Under the setting `prober`, those include the job for `prometheus.io/probe`.
    """
    deployed = forecast.deployed(inputs)
    retired = _jobs_to_retire(inputs.jobs, names, inputs.settings)
    left = {} if names else rancher.left_in(deployed)
    if not retired and not left:
        raise _nothing_to_retire(inputs.jobs)
    scope = list(_not_compared(inputs.jobs, retired, namespace, bool(inputs.settings.prober)))
    if namespace:
        retired = [plain_jobs.within(job, namespace) for job in retired]
        left = {ref: resource for ref, resource in left.items() if ref.namespace == namespace}
    namespaces = {ref.namespace for ref in left}
    before = predict(
        deployed, only=lambda resource: resource.ref.namespace in namespaces, jobs=retired
    )
    retired_refs = {job.ref for job in retired}
    inputs = replace(inputs, jobs=tuple(job for job in inputs.jobs if job.ref not in retired_refs))
    after, pairs = _analyse_and_pair(inputs, before, left, namespace)

    server = _our_server(after.prediction, pairs)
    value, unmatched = deriving.annotation_jobs_setting(before.plain, inputs.settings, server)
    is_new, with_settings = value != inputs.settings.annotation_jobs.given(), pairs
    named = (probers.prober_of(plain.job) for plain in retired if plain.probes_services)
    prober = next(filter(None, named), inputs.settings.prober)
    if is_new or prober != inputs.settings.prober:
        update = {"annotation_jobs": AnnotationJobs.model_validate(value), "prober": prober}
        tuned = replace(inputs, settings=inputs.settings.model_copy(update=update))
        with_settings = _analyse_and_pair(tuned, before, left, namespace)[1]

    warnings = silencing.without_silenced(
        rancher.tls_warnings(pairs, left), deployed, inputs.settings
    )
    idle = _idle_workloads(deployed, namespace) if any(job.opt_ins for job in retired) else []
    if idle:
        scope.append(f"No pods now, so their targets were not compared: {some(idle)}.")
    findings = in_order([*_obstacles(after, pairs, idle), *warnings])
    gaps = tuple(gap for gap in before.unpredicted if gap[0] in retired_refs or gap[0] in left)
    affected, unread = _affected_alerts(pairs, after, left)
    return Migration(
        jobs=tuple(plain.job.name for plain in retired),
        pairs=tuple(pairs),
        alerts=affected,
        findings=findings,
        gaps=gaps,
        settings=value if is_new else None,
        prober=prober.given() if prober and prober != inputs.settings.prober else None,
        with_settings=tuple(with_settings),
        unmatched=tuple(unmatched),
        cut_over=_cut_over(pairs, findings, namespace, has_gaps=bool(gaps)),
        leftovers=tuple(rancher.leftovers(left, pairs, after)),
        notes=(*scope, *_notes(before, after, unread)),
    )


def _jobs_to_retire(
    jobs: Sequence[PlainJob], names: Sequence[str], settings: Settings
) -> list[PlainJob]:
    """Returns the jobs with these names or, given none, those that read scrape annotations."""
    known = [plain.job.name for plain in jobs]
    for name in names:
        if name not in known:
            fix = suggestion(name, known) if known else "Give its file with --scrape-config."
            raise InputError(f'--job: there is no job "{name}". {fix}')
    if names:
        return [plain for plain in jobs if plain.job.name in names]
    return [plain for plain in jobs if plain.opt_ins or (settings.prober and plain.probes_services)]


def _not_compared(
    jobs: Sequence[PlainJob], retired: Sequence[PlainJob], namespace: str | None, has_prober: bool
) -> Iterator[str]:
    """Yields notes on what was left out, so that nobody deletes it on a safe verdict."""
    if staying := [plain.job.name for plain in jobs if plain not in retired]:
        yield f"Not compared, so keep them or name them with --job: {', '.join(staying)}."
    yield from probers.hints(plain for plain in jobs if plain not in retired and not has_prober)
    static = [
        plain.job.name
        for plain in retired
        if any(isinstance(config, StaticGroup) for config in plain.job.discoveries)
    ]
    if namespace and (names := some(static)):
        yield f"The static targets of {names} are in no namespace, and are compared without -n."


def _idle_workloads(inventory: Inventory, namespace: str | None) -> list[Ref]:
    """Returns the annotated workloads that have no pod now, such as a CronJob between runs."""
    running = {workloads.top_owner(pod, inventory) for pod in inventory.of_kind("Pod")}
    return sorted(
        workload.ref
        for workload in inventory.of_kind(*kinds.WORKLOADS, namespace=namespace)
        if workload.ref not in running
        and not workloads.controller(workload)
        and synthetic_pods.has_only_known_pods(workload, inventory)
        and any(
            value == "true" and sanitised(key) in prometheus_io.OPT_INS
            for key, value in dig(workloads.template(workload), "metadata", "annotations").items()
        )
    )


def _nothing_to_retire(jobs: Sequence[PlainJob]) -> InputError:
    """Returns the error for an input that has no job or monitor to migrate from."""
    if not jobs:
        return InputError(
            "There is nothing to migrate from: the input has no monitor that Rancher left. "
            "Give the old jobs with --scrape-config FILE."
        )
    names = some(plain.job.name for plain in jobs)
    return InputError(f"No job reads scrape annotations. Name one with --job: {names}.")


def _monitor_and_service(target: Target) -> tuple[Ref, Ref | None]:
    """Returns the monitor and the Service that the target comes from."""
    return target.monitor, target.service


def _is_ranchers(target: Target, left: _RancherObjects) -> bool:
    """Returns whether the target comes from a monitor or Service that Rancher left."""
    if target.monitor.kind == plain_jobs.KIND:
        return False
    return target.monitor in left or target.service in left


def _analyse_and_pair(
    inputs: Inputs, before: Prediction, left: _RancherObjects, namespace: str | None
) -> tuple[Analysis, list[MigratedTarget]]:
    """Plans and analyses the inputs, and pairs the old targets with the new ones."""
    after = analyse(inputs, planning.make_plan(inputs))
    old = [
        target
        for target in before.targets
        if target.monitor.kind == plain_jobs.KIND or _is_ranchers(target, left)
    ]
    generated = {
        ref for ref, resource in after.inventory.objects.items() if ownership.is_generated(resource)
    }
    still_left = rancher.left_in(after.inventory)

    def is_ours(target: Target) -> bool:
        return not generated.isdisjoint(_monitor_and_service(target))

    ours, others = list[Target](), list[Target]()
    for outcome in after.prediction.outcomes:
        for target in outcome.targets:
            if namespace in (None, target.object.namespace) and not _is_ranchers(
                target, still_left
            ):
                (ours if is_ours(target) else others).append(target)
    options = {plain.pool.job.name: plain.written.options for plain in before.plain}
    pairs = pairing.pairs(old, ours, others, options)
    for i, pair in enumerate(pairs):
        if pair.status == "changed" and pair.new and not is_ours(pair.new):
            reason = f"the hand-written {pair.new.monitor} scrapes it, and we do not"
            pairs[i] = pair._replace(reason=reason)
    return after, losses.with_loss_reasons(pairs, after, inputs.settings)


def _our_server(prediction: Prediction, pairs: Sequence[MigratedTarget]) -> Server | None:
    """Returns a server that scrapes the new targets, or else the first one, if there is any."""
    used = {pair.new.server for pair in pairs if pair.new}
    return min(prediction.servers, key=lambda server: server.ref not in used, default=None)


def _obstacles(
    after: Analysis, pairs: Sequence[MigratedTarget], idle: Sequence[Ref]
) -> Iterator[Finding]:
    """Yields the findings that would keep the new monitors from scraping.

    A target that RBAC or a NetworkPolicy blocks is still predicted, so the pairs do not show it.
    """
    new = (pair.new for pair in pairs if pair.old and pair.new)
    successors = {sharing.finding_object(target.monitor, target.service) for target in new} | {
        *idle
    }
    for finding in after.findings:
        is_grave = finding.severity == "error" or finding.check == strict_mtls.STRICT_MTLS.id
        if is_grave and finding.object in successors:
            yield finding


def _affected_alerts(
    pairs: Sequence[MigratedTarget], after: Analysis, left: _RancherObjects
) -> tuple[tuple[AffectedReader, ...], tuple[str, ...]]:
    """Returns the alerts that lost or changed targets affect, and the names of unparsed rules."""
    changes = [
        TargetChange(pair.old, pair.new, pair.differences)
        for pair in pairs
        if pair.status in HARMFUL
    ]
    remaining = [target for target in after.prediction.targets if not _is_ranchers(target, left)]
    affected = alerts.affected(changes, remaining, after.inventory)
    every = {alert for group in affected.alerts.values() for alert in group}
    return tuple(
        sorted(every, key=lambda alert: (*alert[:5], str(alert.location)))
    ), affected.unread


def _cut_over(
    pairs: Sequence[MigratedTarget], findings: Sequence[Finding], asked: str | None, has_gaps: bool
) -> CutOver:
    """Returns the ready and blocked namespaces, and a rule that drops some from the old jobs.

    The rule is for the ready ones, or for the namespace `asked` even if that is blocked: the user
    may accept its losses.
    """
    of_jobs = [pair for pair in pairs if pair.old and pair.old.monitor.kind == plain_jobs.KIND]
    namespaces = {pair.target.object.namespace for pair in of_jobs} - {""}
    blocked = {pair.target.object.namespace for pair in of_jobs if pair.status in HARMFUL}
    blocked |= {finding.object.namespace for finding in findings if finding.severity == "error"}
    ready = [] if has_gaps else sorted(namespaces - blocked)
    moving = [asked] if asked in namespaces and asked else ready
    regex = "|".join(map(rules.literal, moving))
    rule = {"action": "drop", "source_labels": [f"{rules.META}namespace"], "regex": regex}
    return CutOver(tuple(ready), tuple(sorted(namespaces - {*ready})), rule if moving else None)


def _notes(before: Prediction, after: Analysis, unread: Sequence[str]) -> Iterator[str]:
    """Yields a sentence for each thing that the comparison assumed or could not check."""
    unknown = (
        plain
        for plain in before.plain
        if plain.pool.server is None and not plain.written.job.interval
    )
    if names := some(plain.pool.job.name for plain in unknown):
        yield f"No interval is set for {names}, and their Prometheus is unknown: 30s is assumed."
    if after.prediction.assumes_selection:
        yield (
            "There is no Prometheus object in the input, so every monitor counts as selected, "
            "and as scraped every 30s unless it says otherwise."
        )
    if omitted := [skipped.name for skipped in after.not_checked if skipped.name != "selection"]:
        yield f"Not checked: {', '.join(omitted)}. `scrapeplan check` says why."
    if unread:
        yield f"Rules whose PromQL cannot be read: {some(unread)}."
    if "PrometheusRule" in after.inventory.forbidden:
        yield "PrometheusRules cannot be read, so affected alerts may be missing."
