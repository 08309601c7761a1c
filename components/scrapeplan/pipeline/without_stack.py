"""A comparison with no stack, where nothing says that anyone runs `pulumi up`.

A `prometheus.io/scrape` annotation is then most likely for a job that we cannot see. A monitor that
scrapeplan would generate for it must not hide the loss of a real one.
"""

from collections.abc import Sequence
from dataclasses import replace

from scrapeplan.intents import precedence
from scrapeplan.intents.conventions import native
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref
from scrapeplan.inventory.sharing import SubjectKey
from scrapeplan.pipeline import workload_monitors
from scrapeplan.pipeline.inputs import Inputs


def with_own_requests_only(base: Inputs, head: Inputs) -> tuple[Inputs, Inputs]:
    """Returns both sides with only the annotation conventions that scrapeplan is known to serve.

    Those are its own, and any for which the base has generated objects. Nothing is generated for
    a workload that only a WorkloadMonitor serves, since that would hide the component's removal.
    With a stack, the inputs are returned unchanged.
    """
    if head.settings.owner:
        return base, head
    known = base.cluster.overlay(base.sources) if base.cluster else base.sources
    of_stacks = {
        ownership.subject_key(resource)
        for resource in known.of_kind(*kinds.MONITORS, "Service")
        if ownership.is_generated(resource) and not workload_monitors.is_from_component(resource)
    }
    of_components = frozenset(
        ownership.subject_key(monitor)
        for inventory in (known, head.sources)
        for monitor in inventory.of_kind("ServiceMonitor")
        if workload_monitors.is_from_component(monitor)
    )
    in_use = _conventions_in_use(of_stacks, known, base.settings.conventions)
    served = {native.CONVENTION.name, *in_use}

    def narrowed(inputs: Inputs) -> Inputs:
        conventions = tuple(name for name in inputs.settings.conventions if name in served)
        settings = inputs.settings.model_copy(update={"conventions": conventions})
        return replace(inputs, settings=settings, left_to_components=of_components - of_stacks)

    return narrowed(base), narrowed(head)


def _conventions_in_use(
    subjects: set[SubjectKey], known: Inventory, conventions: Sequence[str]
) -> set[str]:
    """Returns those of the conventions in which these subjects ask for their scrapes."""
    if not subjects:
        return set()

    def is_served(subject: Ref) -> bool:
        return ownership.key_of(subject) in subjects

    # A broken spec is reported by the plan, and must not stop the change that mends it.
    annotated = known.changed(remove=(spec.ref for spec in known.of_kind("Monitor")))
    annotated = replace(annotated, shadowed=())
    intents, _ = precedence.read(annotated, conventions, only=is_served)
    in_use = {intent.convention for intent in intents if intent.convention}
    # Rancher's annotations on a hand-written monitor make that monitor the subject.
    has_links = any(is_served(monitor.ref) for monitor in known.of_kind("ServiceMonitor"))
    return in_use | ({"rancher"} if has_links else set())
