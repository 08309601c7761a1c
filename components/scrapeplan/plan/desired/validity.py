"""What the API server would refuse in a draft, which would fail the run for every team.

Requests are validated as they are read. This covers what is copied from other people's objects.
"""

import re
from collections.abc import Iterator

from scrapeplan.findings import catalog
from scrapeplan.inventory.kubernetes import names
from scrapeplan.inventory.resources import Labels, Location
from scrapeplan.parsing import validation
from scrapeplan.plan.desired import drafts
from scrapeplan.plan.desired.drafts import Draft


def hold_if_invalid(draft: Draft) -> Draft:
    """Returns the draft, or its subject held if Kubernetes would refuse a name, label or port."""
    if not (refused := list(_invalid_parts(draft))):
        return draft
    location = draft.objects[0].locate() if draft.objects else Location()
    fix = "Correct it in the workload or monitor that it is copied from."
    findings = [
        catalog.UNSUPPORTED.finding(
            draft.subject,
            f"Kubernetes would refuse {what}",
            validation.fix_for(what, fix),
            location,
        )
        for what in refused
    ]
    return drafts.held(draft.subject, [*draft.findings, *findings])


def invalid_labels(labels: Labels) -> list[str]:
    """Returns a phrase for each label that Kubernetes would refuse."""
    return [
        f'the label "{key}: {value}"'
        for key, value in labels.items()
        if not names.is_label(key, value)
    ]


def _invalid_parts(draft: Draft) -> Iterator[str]:
    """Yields a phrase for each name, label and port of the draft that Kubernetes would refuse."""
    if draft.objects and not re.fullmatch(names.DNS_LABEL, draft.subject.namespace):
        yield f'the namespace "{draft.subject.namespace}"'
    for name in (planned.ref.name for planned in draft.objects):
        if not re.fullmatch(names.DNS_SUBDOMAIN, name):
            yield f'the name "{name}"'
    for patch in draft.patches:
        yield from invalid_labels(patch.labels)
    for service in (planned for planned in draft.objects if planned.ref.kind == "Service"):
        yield from invalid_labels(service.labels) + invalid_labels(service.spec.get("selector", {}))
        for port in service.spec.get("ports", ()):
            target = port.get("targetPort")
            if isinstance(target, str) and not re.fullmatch(names.PORT_NAME, target):
                yield f'the port name "{target}" (at most 15 letters, digits and hyphens)'
            if not 0 < port["port"] < 65536:
                yield f"the port number {port['port']}"
