"""The cluster as it will be: once the sources are deployed, and once the plan is applied."""

from dataclasses import replace

from scrapeplan.inventory import ownership, stack_objects
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.istio import injection
from scrapeplan.inventory.kubernetes import custom_workloads, validation
from scrapeplan.inventory.operated import making
from scrapeplan.inventory.resources import Labels, Resource
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.desired import drafts
from scrapeplan.plan.records import Plan
from scrapeplan.targets.kubernetes.controllers import with_controller_updates


def deployed(inputs: Inputs) -> Inventory:
    """Returns the sources laid over the cluster, if it was read. The plan is left out.

    An object that the API server would refuse stays as the cluster has it, or is absent.
    """
    known = validation.without_refused(inputs.sources)
    live = inputs.cluster or known
    if live is not known:
        known = with_controller_updates(live, custom_workloads.with_templates(live.overlay(known)))
    known = making.with_objects(known)
    return injection.with_injected_annotations(known, live, inputs.settings.istio_injection)


def with_live_managed_monitors(inputs: Inputs) -> Inputs:
    """Returns the inputs with the managed monitors as the cluster has them, if it was read.

    Only the plan applies those files, so an edit that it holds back never takes effect.
    """
    managed = [ref for ref in inputs.managed_monitors if inputs.settings.manages(ref.namespace)]
    if inputs.cluster is None or not managed:
        return inputs
    live = filter(None, map(inputs.cluster.get, managed))
    return replace(inputs, sources=inputs.sources.changed(live, remove=managed))


def applied(before: Inventory, plan: Plan) -> Inventory:
    """Returns `before`, with our objects and label patches replaced by the plan's."""
    patches = {patch.service: patch.labels for patch in plan.patches}
    patched_refs = {*patches, *(service.ref for service in plan.patched)}
    relabelled = [
        _relabelled(service, patches.get(service.ref, {}))
        for service in before.of_kind("Service")
        if service.ref in patched_refs
    ]
    # Someone else deploys a monitor that is given back, so it stays as `before` has it.
    released = filter(None, map(before.get, plan.refs("release")))
    given_back = (monitor for monitor in released if ownership.is_hand_written(monitor))
    gone = (live.ref for live in plan.present)
    after = before.changed([*plan.objects, *given_back, *relabelled], gone)
    return with_controller_updates(before, after)


def _relabelled(service: Resource, wanted: Labels) -> Resource:
    """Returns the Service with the `wanted` labels in place of those that we patched onto it."""
    ours = stack_objects.patched_labels(service)
    labels = {key: value for key, value in service.labels.items() if key not in ours} | {**wanted}
    return drafts.with_only_labels(service, labels)
