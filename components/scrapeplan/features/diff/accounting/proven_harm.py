"""Reports harmful edits that show only when both sides are compared, not in either alone."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from scrapeplan.checks import examiner, silencing
from scrapeplan.checks.monitor import no_match
from scrapeplan.checks.rule import never_firing
from scrapeplan.features.diff.accounting import scrape_path
from scrapeplan.features.diff.records import Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.records import Finding
from scrapeplan.findings.wording import some
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.readers import Reader
from scrapeplan.inventory.resources import Ref
from scrapeplan.rules.loading.groups import PromqlRule
from scrapeplan.rules.promql import dashboard_queries
from scrapeplan.rules.promql.selectors import Matcher
from scrapeplan.targets.engine import predict


class ProvenHarm(NamedTuple):
    findings: list[Finding]
    # The same edits, where jobs that the input does not hold could make them harmless.
    unknown: list[Unknown]


def between(before: Side, after: Side) -> ProvenHarm:
    """Reports new monitors that match nothing, and readers edited to a job with no targets."""
    harm = ProvenHarm(list(_monitors_without_a_match(before, after)), [])
    reported = {(finding.check, finding.object) for finding in after.analysis.findings}
    prediction = after.analysis.prediction
    servers = (*kinds.SERVERS, *kinds.OTHER_SERVERS)
    has_all_jobs = prediction.servers and not any(
        unpredicted.kind in servers for unpredicted, _ in prediction.unpredicted
    )
    for reader, job, old_jobs in _readers_moved_off_their_jobs(before, after):
        ref = reader.object
        if (never_firing.NO_TARGET.id, ref) in reported:
            continue
        if has_all_jobs and (isinstance(reader, PromqlRule) or reader.is_fully_known):
            effect = "can never fire" if isinstance(reader, PromqlRule) else "gets no data"
            message = f"{reader.name} now asks for {job}, which no target has, so it {effect}"
            fix = f"Write the job {old_jobs} again, or list the new one in `externalJobs`."
            harm.findings.append(never_firing.NO_TARGET.finding(ref, message, fix, reader.location))
        else:
            reason = f"{reader.name} in {ref} now asks for a job that no target in the input has"
            path = (*reader.path, "expr") if isinstance(reader, PromqlRule) else ()
            harm.unknown.append(Unknown(reason, reader.location, ref, path=path))
    settings = after.revision.inputs.settings
    return harm._replace(
        findings=silencing.without_silenced(harm.findings, after.inventory, settings)
    )


def _readers_moved_off_their_jobs(
    before: Side, after: Side
) -> Iterator[tuple[PromqlRule | Reader, Matcher, str]]:
    """Yields each rule or other reader that read a job with targets, and now asks for one without.

    With the reader come its new job matcher and the old jobs' names.
    """
    old_readers, new_readers = _by_query(before), _by_query(after)
    edited = [reader for key, reader in new_readers.items() if key not in old_readers]
    if not edited:
        return
    old_matchers: dict[object, set[Matcher]] = {}
    for (ref, name, _), reader in old_readers.items():
        old_matchers.setdefault((ref, name), set()).update(_job_matchers(reader))
    old_jobs, new_jobs = _jobs(before), _jobs(after)
    new_jobs.update(after.revision.inputs.settings.external_jobs)
    for reader in edited:
        old, new = old_matchers.get((reader.object, reader.name), set()), _job_matchers(reader)
        dropped_jobs = [
            job for job in old_jobs if any(matcher.accepts(job) for matcher in old - new)
        ]
        if not dropped_jobs:
            continue
        for matcher in sorted(new - old):
            if not any(map(matcher.accepts, new_jobs)):
                yield reader, matcher, some(dropped_jobs)
                break


def _by_query(side: Side) -> dict[tuple[Ref, str, object], PromqlRule | Reader]:
    """Returns the rules, autoscalers, analyses and SLOs by their object, name and PromQL."""
    rules = side.analysis.rules.loading.rules
    return {
        **{(rule.resource.ref, rule.name, rule.text): rule for rule in rules},
        **{(reader.object, reader.name, reader.queries): reader for reader in side.readers},
    }


def _job_matchers(reader: PromqlRule | Reader) -> set[Matcher]:
    expressions = (
        [reader.expression]
        if isinstance(reader, PromqlRule)
        else map(dashboard_queries.parse, reader.queries)
    )
    uses = (use for expression in expressions for use in expression.uses)
    return {job for use in uses if (job := use.selector.job)}


def _jobs(side: Side) -> set[str]:
    return {target.labels.get("job", "") for target in (*side.targets, *side.unlisted)}


def _monitors_without_a_match(before: Side, after: Side) -> Iterator[Finding]:
    """Yields the new monitors that could match only what an unrelated custom resource makes.

    Any operator may make a Service, so these are warnings, where they would otherwise be errors.
    """
    for outcome in after.analysis.prediction.distinct:
        ref = outcome.monitor.ref
        if outcome.targets or not outcome.gaps or before.inventory.get(ref):
            continue
        related = scrape_path.suggested_makers(outcome, after.inventory.custom)
        if len(related) < len(after.inventory.custom):
            yield from _no_match_warnings(ref, replace(after.inventory, custom=tuple(related)))


def _no_match_warnings(ref: Ref, inventory: Inventory) -> Iterator[Finding]:
    """Predicts one monitor alone, and yields its no-match findings as warnings."""
    prediction = predict(inventory, only=lambda monitor: monitor.ref == ref)
    for finding in examiner.examine(prediction).findings:
        if finding.check in no_match.IDS:
            yield replace(finding, severity="warning")
