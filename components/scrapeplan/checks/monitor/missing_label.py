"""A label that a monitor copies to its targets, and that no Service or pod has."""

from collections.abc import Iterator

from scrapeplan.checks.faults import Route, where_to_edit
from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.errors import suggestion
from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import some
from scrapeplan.intents.rules import sanitised
from scrapeplan.inventory.operator.monitors import Monitor
from scrapeplan.inventory.resources import FieldPath

MISSING_LABEL = Check("monitor/missing-label", "warning")


@checker(WholeInput, runs_in_up=True)
def missing_copied_labels(whole: WholeInput, context: CheckContext) -> Iterator[Finding]:
    """Yields a finding for each `jobLabel`, `targetLabels` or `podTargetLabels` that is absent."""
    for route in whole.working_routes:
        # An operator's pods may have more labels than their stand-in.
        is_operated = context.cluster.operated and any(pod.operated for pod in route.pool.pods)
        if not route.has_gaps and not is_operated:
            yield from _missing_on_route(route)


def _missing_on_route(route: Route) -> Iterator[Finding]:
    monitor = route.monitor
    for path, key, holder_kind in _copied_labels(monitor):
        pods = route.pool.pods if holder_kind == "pod" else []
        holders = [pod.resource for pod in pods] if holder_kind == "pod" else route.pool.services
        keys = {name for holder in holders for name, value in holder.labels.items() if value}
        if not holders or sanitised(key) in map(sanitised, keys):
            continue
        if pods:
            whose = f"the pods of {some(pod.owner for pod in pods)}"
        else:
            whose = some(holder.ref for holder in holders)
        effect = "`job` keeps its default" if path[0] == "jobLabel" else "the targets go without it"
        message = f'{path[0]} names the label "{key}", which is not on {whose}, so {effect}'
        fix = f"Label the {holder_kind}, or correct {path[0]} in {where_to_edit(monitor)}."
        if keys:
            fix += f" {suggestion(key, keys)}"
        yield MISSING_LABEL.finding(route.about, message, fix, monitor.locate("spec", *path))


def _copied_labels(monitor: Monitor) -> list[tuple[FieldPath, str, str]]:
    """Returns each label that the monitor copies: its field, its key, and "pod" or "Service"."""
    selected_kind = "pod" if monitor.kind.selects == "Pod" else "Service"
    copied: list[tuple[FieldPath, str, str]] = [(("jobLabel",), monitor.job_label, selected_kind)]
    for i, key in enumerate(monitor.target_labels):
        copied.append((("targetLabels", i), key, "Service"))
    for i, key in enumerate(monitor.pod_target_labels):
        copied.append((("podTargetLabels", i), key, "pod"))
    return [(path, key, holder_kind) for path, key, holder_kind in copied if key]
