"""What a Pulumi run prints. Its log is often a CI log, so users' text is escaped here."""

import pulumi

from scrapeplan.findings import catalog
from scrapeplan.findings.records import Finding
from scrapeplan.intents import specs
from scrapeplan.inventory import ownership
from scrapeplan.pipeline import managed, planning, unrendered
from scrapeplan.plan.desired import skip_covered
from scrapeplan.plan.reconcile import patches, reconciling
from scrapeplan.plan.records import Plan
from scrapeplan.reports.findings import as_paragraph, tally
from scrapeplan.reports.text import printable, without_commands

# These findings say that a change is held back, so they explain a run that writes nothing.
_KEPT_BACK = {
    managed.FIELD_STAYS.id,
    managed.NOT_DELETED.id,
    reconciling.DEFERRED.id,
    reconciling.HELD.id,
    patches.NO_SERVICE.id,
    skip_covered.NOT_COVERED.id,
    catalog.NOT_IN_CLUSTER.id,
}
# These findings name no subject, and may be the reason why objects are deleted.
_BEHIND_DELETIONS = {planning.BLANK.id, specs.NO_MATCH.id}


def escaped(message: str) -> str:
    """Returns the message with CI log commands and control characters escaped, but for newlines."""
    return without_commands("\n".join(map(printable, message.split("\n"))))


def warn(message: str) -> None:
    """Logs an escaped warning through Pulumi."""
    pulumi.log.warn(escaped(message))


def log_findings(plan: Plan) -> None:
    """Logs the findings that bear on this run, and a count of the rest."""
    shown = _relevant_findings(plan)
    for finding in shown:
        # A logged error would fail the run, and one team's mistake would block the others.
        log = pulumi.log.info if finding.severity == "info" else pulumi.log.warn
        log(escaped(as_paragraph(finding)))
    logged = set(shown)
    if rest := " and ".join(tally(finding for finding in plan.findings if finding not in logged)):
        pulumi.log.info(
            f"Not shown: {rest} on objects that this run does not write. To list them, run: "
            f"scrapeplan check -s {pulumi.get_stack()} --cluster"
        )


def _relevant_findings(plan: Plan) -> list[Finding]:
    """Returns the errors, and the findings that explain what this run writes or holds back."""
    steps = [change for change in plan.changes if change.is_pulumi_step]
    written = {change.ref for change in steps}
    marks = {(ref.namespace, ownership.subject_mark(ref)) for ref in written}
    marks |= {
        (resource.ref.namespace, ownership.marked_subject(resource))
        for resource in (*plan.objects, *plan.present)
        if resource.ref in written
    }
    deletes = any(change.action == "delete" for change in steps)
    return [
        finding
        for finding in plan.findings
        if finding.severity == "error"
        or finding.check in (*_KEPT_BACK, unrendered.DELETIONS_HELD.id)
        or (deletes and finding.check in _BEHIND_DELETIONS)
        or (finding.object.namespace, ownership.subject_mark(finding.object)) in marks
    ]
