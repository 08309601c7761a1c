"""A comparison with no stack, where nothing says that anyone runs `pulumi up`.

A `prometheus.io/scrape` annotation is then most likely for a job that we cannot see. A monitor that
scrapeplan would generate for it must not hide the loss of a real one.
"""

from dataclasses import replace

from scrapeplan.intents import precedence
from scrapeplan.intents.conventions import native
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline import workload_monitors
from scrapeplan.pipeline.inputs import Inputs


def with_own_requests_only(base: Inputs, head: Inputs) -> tuple[Inputs, Inputs]:
    """Returns both sides with only the annotation conventions that scrapeplan is known to serve.

    Those are its own, and any for which the base has generated objects. Nothing is generated for
    annotations that a WorkloadMonitor serves, since that would hide its removal. With a stack, the
    inputs are returned unchanged.
    """
    if head.settings.owner:
        return base, head
    served = {native.CONVENTION.name, *_conventions_in_use(base)}
    left_to_programs = frozenset(
        subject
        for inventory in filter(None, (base.sources, head.sources, base.cluster))
        for monitor in inventory.of_kind("ServiceMonitor")
        if (subject := workload_monitors.annotated_subject(monitor))
    )

    def narrowed(inputs: Inputs) -> Inputs:
        conventions = tuple(name for name in inputs.settings.conventions if name in served)
        settings = inputs.settings.model_copy(update={"conventions": conventions})
        return replace(inputs, settings=settings, left_to_programs=left_to_programs)

    return narrowed(base), narrowed(head)


def _conventions_in_use(inputs: Inputs) -> set[str]:
    """Returns the conventions of the requests that have generated objects in the input."""
    known = inputs.cluster.overlay(inputs.sources) if inputs.cluster else inputs.sources
    generated = filter(ownership.is_generated, known.of_kind(*kinds.MONITORS, "Service"))
    of_programs = {resource.ref for resource in workload_monitors.objects_in(known, None)}
    subjects = {ownership.subject_key(live) for live in generated if live.ref not in of_programs}
    if not subjects:
        return set()

    def is_served(subject: Ref) -> bool:
        return ownership.key_of(subject) in subjects

    # A broken spec is reported by the plan, and must not stop the change that mends it.
    annotated = known.changed(remove=(spec.ref for spec in known.of_kind("Monitor")))
    annotated = replace(annotated, shadowed=())
    intents, _ = precedence.read(annotated, inputs.settings.conventions, only=is_served)
    in_use = {intent.convention for intent in intents if intent.convention}
    # Rancher's annotations on a hand-written monitor make that monitor the subject.
    has_links = any(is_served(monitor.ref) for monitor in known.of_kind("ServiceMonitor"))
    return in_use | ({"rancher"} if has_links else set())
