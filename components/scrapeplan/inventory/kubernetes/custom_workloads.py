"""Fills in what the controllers of `kinds.CUSTOM_WORKLOADS` add to their objects.

After `filled_in`, each has the pod template and the selector that its pods really get, so later
steps read it as they read a Deployment.
"""

from collections.abc import Iterator
from dataclasses import replace

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory, UnmodelledDocument
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import FieldPath, Json, Location, Origin, Ref, Resource, dig

_TEMPLATE = ("spec", "template")
# Where a Rollout lists the metadata that Argo adds to its stable pods, and to its canary pods.
_AT_REST = (("canary", "stableMetadata"), ("blueGreen", "activeMetadata"))
_ON_TRIAL = (("canary", "canaryMetadata"), ("blueGreen", "previewMetadata"))
_SCALES_DOWN = ("onsuccess", "progressively")


def filled_in(sources: Inventory, live: Inventory | None) -> tuple[Inventory, Inventory | None]:
    """Returns the sources and the cluster, each with its custom workloads filled in."""
    both = (sources, live) if live else (sources,)
    cluster = live and with_templates(_with_kruise_kinds_as_written(live, both))
    if cluster and sources is live:
        return cluster, cluster
    sources = with_templates(_with_kruise_kinds_as_written(sources, both), cluster)
    if unknown := tuple(_missing_templates(sources)):
        sources = replace(sources, passed_over=sources.passed_over + unknown)
    return sources, cluster


def with_templates(inventory: Inventory, fallback: Inventory | None = None) -> Inventory:
    """Returns the inventory with the pod templates of Rollouts and DeploymentConfigs filled in.

    A Rollout's `workloadRef` is looked up in `fallback` if the inventory lacks it.
    """
    filled = [
        _with_deploymentconfig_label(workload) for workload in inventory.of_kind("DeploymentConfig")
    ]
    for rollout in inventory.of_kind("Rollout"):
        ref = workloads.template_source(rollout)
        local = ref and inventory.get(ref)
        source = local or (ref and fallback and fallback.get(ref))
        filled.append(
            _with_stable_metadata(_with_template_of(source, rollout) if source else rollout)
        )
        if local and _is_scaled_down(local, rollout):
            filled.append(_with_spec(local, {"replicas": 0}))
    changed = [workload for workload in filled if workload != inventory.objects[workload.ref]]
    return inventory.changed(changed) if changed else inventory


def canary_labels(rollout: Resource) -> Json | None:
    """Returns the labels of a Rollout's canary or preview pods, if they have their own."""
    canary = dig(_strategy_metadata(rollout, _ON_TRIAL), "labels")
    if not canary:
        return None
    stable = dig(_strategy_metadata(rollout, _AT_REST), "labels")
    labels = workloads.pod_labels(rollout)
    return {key: value for key, value in labels.items() if key not in stable} | canary


def _with_kruise_kinds_as_written(inventory: Inventory, both: tuple[Inventory, ...]) -> Inventory:
    """Returns the inventory with OpenKruise's sets listed as StatefulSets and DaemonSets.

    Their pods call them so, and therefore targets, specs and generated names do too. A set with a
    namesake in `apps` keeps its `Advanced` kind, so that neither hides the other.
    """
    moved = {}
    for workload in inventory.of_kind(*kinds.CUSTOM_WORKLOADS):
        ref = workloads.as_written(workload.ref)
        if ref != workload.ref and not any(side.get(ref) for side in both):
            moved[workload.ref] = replace(workload, ref=ref)
    if not moved:
        return inventory
    return replace(
        inventory.changed(moved.values(), remove=moved),
        shadowed=tuple(
            replace(loser, ref=moved.get(loser.ref, loser).ref) for loser in inventory.shadowed
        ),
        refusals=tuple(
            refusal._replace(resource=moved.get(refusal.resource.ref, refusal.resource))
            for refusal in inventory.refusals
        ),
    )


def _with_deploymentconfig_label(config: Resource) -> Resource:
    """Returns a DeploymentConfig with the label that OpenShift adds to its selector and pods.

    Models `MakeDeployment` of OpenShift's library-go.
    """
    if not workloads.template(config):
        return config
    own = {"deploymentconfig": config.ref.name}
    selector = workloads.selector(config)["matchLabels"] | own
    return _with_pod_metadata(_with_spec(config, {"selector": selector}), {"labels": own})


def _with_template_of(source: Resource, rollout: Resource) -> Resource:
    """Returns the Rollout with the pod template of `source`, the workload that it refers to.

    Models `Resolve` of Argo's `informerBasedTemplateResolver`.
    """
    selector = rollout.spec.get("selector") or source.spec.get("selector", {})
    filled = _with_spec(rollout, {"template": workloads.template(source), "selector": selector})
    origin = rollout.origin or source.origin
    if origin is None:
        return filled

    def location_of(path: FieldPath) -> Location:
        first, second = (source, rollout) if path[:2] == _TEMPLATE else (rollout, source)
        return first.locate(*path) if first.origin else second.locate("metadata")

    if workloads.is_manifest(source):
        # With a template from a file, the Rollout describes what will run. Without its uid, it
        # counts as a manifest.
        metadata = {key: value for key, value in filled.metadata.items() if key != "uid"}
        filled = replace(filled, body=filled.body | {"metadata": metadata})
    return replace(filled, origin=Origin(origin.file, origin.line_of, (), location_of))


def _with_stable_metadata(rollout: Resource) -> Resource:
    """Returns the Rollout with the labels and annotations that Argo adds to its stable pods."""
    added = _strategy_metadata(rollout, _AT_REST)
    is_changed = added and workloads.has_template(rollout)
    return _with_pod_metadata(rollout, added) if is_changed else rollout


def _is_scaled_down(source: Resource, rollout: Resource) -> bool:
    """Returns whether Argo will scale a Deployment to zero. A cluster shows whether it has."""
    is_asked = rollout.spec["workloadRef"].get("scaleDown") in _SCALES_DOWN
    is_ahead = workloads.is_manifest(source) or workloads.is_manifest(rollout)
    return is_asked and is_ahead and source.ref.kind == "Deployment"


def _missing_templates(inventory: Inventory) -> Iterator[UnmodelledDocument]:
    """Yields a record for each custom workload in the files whose pod template is unknown."""
    for workload in inventory.of_kind(*kinds.CUSTOM_WORKLOADS):
        if workload.origin and not workloads.has_template(workload):
            source: Ref | str = workloads.template_source(workload) or "its pod template"
            concern = f"its pods are not predicted, since {source} is not in the input"
            content = repr(
                (source, workload.spec.get("selector"), workloads.is_scaled_to_zero(workload))
            )
            yield UnmodelledDocument(
                workload.origin, workload.ref.kind, workload.ref, concern, content.encode()
            )


def _strategy_metadata(rollout: Resource, paths: tuple[tuple[str, str], ...]) -> Json:
    """Returns the pod metadata at the first of these paths in a Rollout's `strategy`."""
    return next(filter(None, (dig(rollout.spec, "strategy", *path) for path in paths)), {})


def _with_pod_metadata(workload: Resource, added: Json) -> Resource:
    template = workloads.template(workload)
    metadata = dig(template, "metadata")
    maps = {k: dig(metadata, k) | added[k] for k in ("labels", "annotations") if k in added}
    return _with_spec(workload, {"template": template | {"metadata": metadata | maps}})


def _with_spec(resource: Resource, fields: Json) -> Resource:
    return replace(resource, body=resource.body | {"spec": resource.spec | fields})
