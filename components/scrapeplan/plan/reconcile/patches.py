"""Label patches: one for each Service, holding every label that any subject wants on it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import links
from scrapeplan.inventory import ownership, stack_objects
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.resources import Ref
from scrapeplan.plan.desired.drafts import Draft, LabelPatch

LABEL_TAKEN = Check("plan/label-taken", "error")
NO_SERVICE = Check("plan/no-service", "warning")


def merge_by_service(
    drafts: Sequence[Draft], ours: Collection[Ref], cluster: Inventory
) -> tuple[list[LabelPatch], list[Finding]]:
    """Returns one patch for each Service, and findings on the labels that cannot be set."""
    wanted = list[tuple[Ref, LabelPatch]]()
    for draft in drafts:
        own = _live_patches(draft.subject, ours, cluster) if draft.is_held else draft.patches
        wanted += [(draft.subject, patch) for patch in own]
    # If two subjects want one label, the subject whose value is on the Service keeps it.
    wanted.sort(key=lambda pair: not is_applied(pair[1], cluster))
    labels = defaultdict[Ref, dict[str, str]](dict)
    findings = []
    for subject, patch in wanted:
        if finding := _why_not_patched(subject, patch, labels[patch.service], cluster):
            findings.append(finding)
        else:
            labels[patch.service] |= patch.labels
    patches = [
        LabelPatch(ref, dict(sorted(labels[ref].items()))) for ref in sorted(labels) if labels[ref]
    ]
    return patches, findings


def _live_patches(subject: Ref, ours: Collection[Ref], cluster: Inventory) -> Iterable[LabelPatch]:
    """Yields a held subject's patches as the cluster has them."""
    live = cluster.get(subject)
    if live and subject.kind == "Service":
        # A patch has no owner of its own: it belongs to whoever owns the monitor that it is for.
        key = ownership.MONITOR_LABEL
        monitor = Ref("ServiceMonitor", subject.namespace, live.labels.get(key, ""))
        services = [live] if monitor in ours else []
    elif live and subject.kind == "ServiceMonitor":
        key = links.LABEL
        selected_on = selectors.equalities(live.spec.get("selector", {}))
        value = selected_on.get(key) or links.digest(subject)
        services = cluster.matching("Service", {"matchLabels": {key: value}}, subject.namespace)
    else:
        return
    for service in services:
        if key in stack_objects.patched_labels(service):
            yield LabelPatch(service.ref, {key: service.labels[key]})


def is_applied(patch: LabelPatch, cluster: Inventory) -> bool:
    """Returns whether the Service in the cluster already has the patch's labels."""
    service = cluster.get(patch.service)
    return service is not None and patch.labels.items() <= service.labels.items()


def _why_not_patched(
    subject: Ref, patch: LabelPatch, claimed: dict[str, str], cluster: Inventory
) -> Finding | None:
    """Returns a finding if the Service is missing, or its label has another value.

    `claimed` are the labels that other subjects have already won on this Service.
    """
    service = cluster.get(patch.service)
    if service is None and cluster.lists("Service", patch.service.namespace):
        # The provider would try to create it, and fail the run for everyone.
        message = f"{patch.service} is not in the cluster yet, so its label is deferred"
        return NO_SERVICE.finding(subject, message, "Deploy the Service, then run `pulumi up`.")
    others = {}
    if service and links.LABEL in service.labels and not stack_objects.patched_labels(service):
        others = {links.LABEL: service.labels[links.LABEL]}
    for key, value in patch.labels.items():
        if (taken := (others | claimed).get(key, value)) != value:
            message = (
                f"{patch.service} needs the label {key}={value}, but another has set it to {taken}"
            )
            fix = "A Service can be attached to one such monitor. Use a Monitor spec for the other."
            return LABEL_TAKEN.finding(subject, message, fix)
    return None
