"""What a working monitor does not do as it says: copied labels and addresses."""

from collections.abc import Iterator

from scrapeplan.checks.faults import Fault, Route, editable
from scrapeplan.errors import suggestion
from scrapeplan.findings.records import Check
from scrapeplan.findings.wording import some
from scrapeplan.intents.rules import sanitised
from scrapeplan.inventory.resources import FieldPath

INVALID_TARGET = Check("monitor/invalid-target", "error")
MISSING_LABEL = Check("monitor/missing-label", "warning")


def missing_labels(route: Route) -> Iterator[Fault]:
    """Yields a fault for each label that the monitor copies and that no Service or pod has."""
    monitor = route.monitor
    own = "pod" if monitor.kind.selects == "Pod" else "Service"
    named: list[tuple[FieldPath, str, str]] = [
        (("jobLabel",), monitor.job_label, own),
        *((("targetLabels", i), key, "Service") for i, key in enumerate(monitor.target_labels)),
        *((("podTargetLabels", i), key, "pod") for i, key in enumerate(monitor.pod_target_labels)),
    ]
    for path, key, holder in (each for each in named if each[1]):
        pods = route.pool.pods if holder == "pod" else []
        holders = [each.resource for each in pods] if holder == "pod" else route.pool.services
        keys = {name for each in holders for name, value in each.labels.items() if value}
        if not holders or sanitised(key) in map(sanitised, keys):
            continue
        whose = (
            f"the pods of {some(p.owner for p in pods)}" if pods else some(h.ref for h in holders)
        )
        effect = "`job` keeps its default" if path[0] == "jobLabel" else "the targets go without it"
        message = f'{path[0]} names the label "{key}", which is not on {whose}, so {effect}'
        fix = f"Label the {holder}, or correct {path[0]} in {editable(monitor)}."
        fix += f" {suggestion(key, keys)}" if keys else ""
        yield Fault("relabel", MISSING_LABEL, message, fix, monitor.locate("spec", *path))


def refused(route: Route) -> Fault | None:
    """Returns a fault if Prometheus refuses some of the targets, which only its log would show."""
    if not route.pool.invalid:
        return None
    message = f"Prometheus cannot scrape one or more of the targets: {route.pool.invalid}"
    fix = f"Correct the addresses or the relabelings in {editable(route.monitor)}."
    groups = route.monitor.static_configs
    location = route.monitor.locate(*groups[0].path[:2]) if groups else route.locate("relabelings")
    return Fault("relabel", INVALID_TARGET, message, fix, location)
