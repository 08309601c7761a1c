"""Whether the plan can take over from the retired jobs, and from what Rancher left."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from scrapeplan.checks import silencing
from scrapeplan.errors import InputError, suggestion
from scrapeplan.features.migrate import deriving, idle_workloads, losses, pairing, probers, rancher
from scrapeplan.features.migrate.records import HARMFUL, CutOver, Migration, Pair
from scrapeplan.findings.catalog import istio_checks
from scrapeplan.findings.records import Finding, in_order
from scrapeplan.findings.wording import some
from scrapeplan.intents import rules
from scrapeplan.inventory import ownership, sharing
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.inventory.servers import Server
from scrapeplan.pipeline import forecast, planning
from scrapeplan.pipeline.analysis import Analysis, analyse
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.rules import alerts
from scrapeplan.rules.alerts import Alert
from scrapeplan.settings import AnnotationJobs, Settings
from scrapeplan.targets import plain_jobs
from scrapeplan.targets.changes import TargetChange
from scrapeplan.targets.engine import Prediction, predict
from scrapeplan.targets.plain_jobs import PlainJob
from scrapeplan.targets.prometheus.jobs import StaticGroup
from scrapeplan.targets.prometheus.scraping import Target

_Left = dict[Ref, Resource]


def migrate(inputs: Inputs, names: Sequence[str], namespace: str | None) -> Migration:
    """Returns the comparison of the named jobs' targets with the plan's.

    With no `names`, it compares Rancher's monitors and the jobs that read scrape annotations.
    Under the setting `prober`, those include the job for `prometheus.io/probe`.
    """
    now, retired = forecast.deployed(inputs), _retired(inputs.jobs, names, inputs.settings)
    left = {} if names else rancher.left_in(now)
    if not retired and not left:
        raise _nothing_to_retire(inputs.jobs)
    scope = list(_not_compared(inputs.jobs, retired, namespace, bool(inputs.settings.prober)))
    if namespace:
        retired = [plain_jobs.within(each, namespace) for each in retired]
        left = {ref: each for ref, each in left.items() if ref.namespace == namespace}
    places = {ref.namespace for ref in left}
    before = predict(now, only=lambda each: each.ref.namespace in places, jobs=retired)
    gone = {each.ref for each in retired}
    inputs = replace(inputs, jobs=tuple(each for each in inputs.jobs if each.ref not in gone))
    after, pairs = _compared(inputs, before, left, namespace)

    server = _our_server(after.prediction, pairs)
    value, unmatched = deriving.derived(before.plain, inputs.settings, server)
    is_new, with_settings = value != inputs.settings.annotation_jobs.given(), pairs
    named = (probers.of(each.job) for each in retired if each.probes_services)
    prober = next(filter(None, named), inputs.settings.prober)
    if is_new or prober != inputs.settings.prober:
        update = {"annotation_jobs": AnnotationJobs.model_validate(value), "prober": prober}
        tuned = replace(inputs, settings=inputs.settings.model_copy(update=update))
        with_settings = _compared(tuned, before, left, namespace)[1]

    warnings = silencing.applied(rancher.tls_warnings(pairs, left), now, inputs.settings)
    idle = idle_workloads.idle_in(now, namespace) if any(each.opt_ins for each in retired) else []
    if idle:
        scope.append(f"No pods now, so their targets were not compared: {some(idle)}.")
    findings = in_order([*_obstacles(after, pairs, idle), *warnings])
    gaps = tuple(each for each in before.unpredicted if each[0] in gone or each[0] in left)
    affected, unread = _alerts(pairs, after, left)
    return Migration(
        jobs=tuple(each.job.name for each in retired),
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


def _retired(jobs: Sequence[PlainJob], names: Sequence[str], settings: Settings) -> list[PlainJob]:
    known = [each.job.name for each in jobs]
    for name in (each for each in names if each not in known):
        fix = suggestion(name, known) if known else "Give its file with --scrape-config."
        raise InputError(f'--job: there is no job "{name}". {fix}')
    if names:
        return [each for each in jobs if each.job.name in names]
    return [each for each in jobs if each.opt_ins or (settings.prober and each.probes_services)]


def _not_compared(
    jobs: Sequence[PlainJob], retired: Sequence[PlainJob], namespace: str | None, has_prober: bool
) -> Iterator[str]:
    """Yields notes on what was left out, so that nobody deletes it on a safe verdict."""
    if staying := [each.job.name for each in jobs if each not in retired]:
        yield f"Not compared, so keep them or name them with --job: {', '.join(staying)}."
    yield from probers.hints(each for each in jobs if each not in retired and not has_prober)
    static = (e for e in retired if any(isinstance(d, StaticGroup) for d in e.job.discoveries))
    if namespace and (names := some(each.job.name for each in static)):
        yield f"The static targets of {names} are in no namespace, and are compared without -n."


def _nothing_to_retire(jobs: Sequence[PlainJob]) -> InputError:
    if not jobs:
        return InputError(
            "There is nothing to migrate from: the input has no monitor that Rancher left. "
            "Give the old jobs with --scrape-config FILE."
        )
    names = some(each.job.name for each in jobs)
    return InputError(f"No job reads scrape annotations. Name one with --job: {names}.")


def _writers(target: Target) -> tuple[Ref, Ref | None]:
    """Returns the monitor and the Service that the target comes from."""
    return target.monitor, target.service


def _is_ranchers(target: Target, left: _Left) -> bool:
    return target.monitor.kind != plain_jobs.KIND and not left.keys().isdisjoint(_writers(target))


def _compared(
    inputs: Inputs, before: Prediction, left: _Left, namespace: str | None
) -> tuple[Analysis, list[Pair]]:
    after = analyse(inputs, planning.make_plan(inputs))
    old = [e for e in before.targets if e.monitor.kind == plain_jobs.KIND or _is_ranchers(e, left)]
    generated = {ref for ref, e in after.inventory.objects.items() if ownership.is_generated(e)}
    going = rancher.left_in(after.inventory)
    ours, others = list[Target](), list[Target]()
    for target in (each for outcome in after.prediction.outcomes for each in outcome.targets):
        if namespace in (None, target.object.namespace) and not _is_ranchers(target, going):
            (others if generated.isdisjoint(_writers(target)) else ours).append(target)
    options = {each.pool.job.name: each.written.options for each in before.plain}
    found = [
        each._replace(reason=f"the hand-written {each.new.monitor} scrapes it, and we do not")
        if each.status == "changed" and each.new and generated.isdisjoint(_writers(each.new))
        else each
        for each in pairing.pairs(old, ours, others, options)
    ]
    return after, losses.explained(found, after, inputs.settings)


def _our_server(prediction: Prediction, pairs: Sequence[Pair]) -> Server | None:
    used = {each.new.server for each in pairs if each.new}
    return min(prediction.servers, key=lambda each: each.ref not in used, default=None)


def _obstacles(after: Analysis, pairs: Sequence[Pair], idle: Sequence[Ref]) -> Iterator[Finding]:
    """Yields the findings that would keep the new monitors from scraping.

    A target that RBAC or a NetworkPolicy blocks is still predicted, so the pairs do not show it.
    """
    new = (each.new for each in pairs if each.old and each.new)
    successors = {sharing.stands_for(each.monitor, each.service) for each in new} | {*idle}
    for finding in after.findings:
        is_grave = finding.severity == "error" or finding.check == istio_checks.STRICT_MTLS.id
        if is_grave and finding.object in successors:
            yield finding


def _alerts(
    pairs: Sequence[Pair], after: Analysis, left: _Left
) -> tuple[tuple[Alert, ...], tuple[str, ...]]:
    changes = [TargetChange(e.old, e.new, e.differences) for e in pairs if e.status in HARMFUL]
    remaining = [each for each in after.prediction.targets if not _is_ranchers(each, left)]
    found = alerts.affected(changes, remaining, after.inventory)
    every = {alert for some_alerts in found.alerts.values() for alert in some_alerts}
    return tuple(sorted(every, key=lambda each: (*each[:5], str(each.location)))), found.unread


def _cut_over(
    pairs: Sequence[Pair], findings: Sequence[Finding], asked: str | None, has_gaps: bool
) -> CutOver:
    """Returns the ready and blocked namespaces, and a rule that drops some from the old jobs.

    The rule is for the ready ones, or for the namespace `asked` even if that is blocked: the user
    may accept its losses.
    """
    of_jobs = [e for e in pairs if e.old and e.old.monitor.kind == plain_jobs.KIND]
    every = {each.target.object.namespace for each in of_jobs} - {""}
    blocked = {each.target.object.namespace for each in of_jobs if each.status in HARMFUL}
    blocked |= {each.object.namespace for each in findings if each.severity == "error"}
    ready = [] if has_gaps else sorted(every - blocked)
    moving = [asked] if asked in every and asked else ready
    regex = "|".join(map(rules.literal, moving))
    rule = {"action": "drop", "source_labels": [f"{rules.META}namespace"], "regex": regex}
    return CutOver(tuple(ready), tuple(sorted(every - {*ready})), rule if moving else None)


def _notes(before: Prediction, after: Analysis, unread: Sequence[str]) -> Iterator[str]:
    unknown = (e for e in before.plain if e.pool.server is None and not e.written.job.interval)
    if names := some(each.pool.job.name for each in unknown):
        yield f"No interval is set for {names}, and their Prometheus is unknown: 30s is assumed."
    if after.prediction.assumes_selection:
        yield (
            "There is no Prometheus object in the input, so every monitor counts as selected, "
            "and as scraped every 30s unless it says otherwise."
        )
    if omitted := [each.name for each in after.not_checked if each.name != "selection"]:
        yield f"Not checked: {', '.join(omitted)}. `scrapeplan check` says why."
    if unread:
        yield f"Rules whose PromQL cannot be read: {some(unread)}."
    if "PrometheusRule" in after.inventory.forbidden:
        yield "PrometheusRules cannot be read, so affected alerts may be missing."
