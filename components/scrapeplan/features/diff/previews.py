"""What Pulumi's preview adds to a report, and corrects in it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from scrapeplan.features.diff.records import Action, ObjectChange, Report, in_object_order
from scrapeplan.findings import wording
from scrapeplan.findings.records import Finding
from scrapeplan.inventory.resources import Ref
from scrapeplan.plan.records import StackState


class PreviewStep(NamedTuple):
    """A write that Pulumi's preview announces."""

    ref: Ref
    action: Action
    is_patch: bool = False


@dataclass(frozen=True, slots=True)
class Preview:
    steps: tuple[PreviewStep, ...] = ()
    # How many resources the program would change besides scrapeplan's.
    others: int = 0
    violations: tuple[Finding, ...] = ()
    # What Pulumi said, if the preview failed. Its steps are then only some of them.
    failure: str | None = None

    @property
    def breaks_policy(self) -> bool:
        return any(violation.severity == "error" for violation in self.violations)


def merged(
    report: Report, preview: Preview, state: StackState, unvalidated: Collection[Ref]
) -> Report:
    """Returns the report with the writes, policy violations and failure of Pulumi's preview.

    `unvalidated` are the objects that the credentials may not write.
    """
    report = replace(report, violations=preview.violations)
    if preview.failure is not None:
        reason = "A mandatory policy is violated." if preview.breaks_policy else preview.failure
        return replace(report, stop=report.stop or reason or "`pulumi preview` failed.")
    objects = [change for change in report.objects if change.role == "hand-written"]
    objects += _previewed_changes(report, preview, state)
    notes = list(report.notes)
    covered = {change.ref for change in objects}
    deleted = (change.ref for change in report.objects if change.action == "delete")
    if left := [str(ref) for ref in deleted if ref not in covered]:
        notes.append(f"Not in Pulumi's state, so left for `prune` to remove: {wording.some(left)}.")
    if preview.others:
        notes.append(f"Other resources that the program changes: {preview.others}.")
    if unvalidated:
        written = {step.ref for step in preview.steps if step.action != "delete"}
        extent = "nothing" if written <= {*unvalidated} else "only some of these changes"
        notes.append(
            f"The credentials are read-only, so the API server validated {extent}. "
            "`pulumi up` may still be refused."
        )
    return replace(report, objects=in_object_order(objects), stop=None, notes=tuple(notes))


def _previewed_changes(report: Report, preview: Preview, state: StackState) -> list[ObjectChange]:
    """Returns a change for each of Pulumi's steps, with the fields that the report has for it."""
    predicted = {
        (change.ref, change.role == "patch"): change
        for change in report.objects
        if change.role != "hand-written"
    }
    changes = []
    for step in preview.steps:
        deletable = state.patches if step.is_patch else state.objects
        if step.action == "delete" and step.ref not in deletable:
            # A retained object leaves the state, and stays in the cluster.
            continue
        change = ObjectChange(step.ref, step.action, "patch" if step.is_patch else "generated")
        change = predicted.get((step.ref, step.is_patch), change)
        # To take a monitor over, Pulumi "creates" it in place.
        is_taken_over = change.role == "managed" and step.action == "create"
        changes.append(change if is_taken_over else replace(change, action=step.action))
    return changes
