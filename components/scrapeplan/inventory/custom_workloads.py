"""Fills in what the controllers of `kinds.CUSTOM_WORKLOADS` add to their objects.

After `resolved`, each has the pod template and the selector that its pods really get, so later
steps read it as they read a Deployment.
"""

from collections.abc import Iterator
from dataclasses import replace

from scrapeplan.inventory import kinds, workloads
from scrapeplan.inventory.index import Inventory, PassedOver
from scrapeplan.inventory.resources import FieldPath, Json, Location, Origin, Ref, Resource, dig

_TEMPLATE = ("spec", "template")
# What Argo adds to the pods of the revision that serves, and to those of the one on trial.
_AT_REST = (("canary", "stableMetadata"), ("blueGreen", "activeMetadata"))
_ON_TRIAL = (("canary", "canaryMetadata"), ("blueGreen", "previewMetadata"))
_SCALES_DOWN = ("onsuccess", "progressively")


def resolved(sources: Inventory, live: Inventory | None) -> tuple[Inventory, Inventory | None]:
    """Returns the sources and the cluster, each with its custom workloads filled in."""
    both = (sources, live) if live else (sources,)
    cluster = live and with_templates(_under_own_kinds(live, both))
    if cluster and sources is live:
        return cluster, cluster
    sources = with_templates(_under_own_kinds(sources, both), cluster)
    if unknown := tuple(_without_templates(sources)):
        sources = replace(sources, passed_over=sources.passed_over + unknown)
    return sources, cluster


def with_templates(inventory: Inventory, fallback: Inventory | None = None) -> Inventory:
    """Returns the inventory with each template filled in. `fallback` may hold a referenced one."""
    filled = [_deployment_config(each) for each in inventory.of_kind("DeploymentConfig")]
    for rollout in inventory.of_kind("Rollout"):
        ref = workloads.referenced_by(rollout)
        own = ref and inventory.get(ref)
        source = own or (ref and fallback and fallback.get(ref))
        filled.append(_at_rest(_with_template_of(source, rollout) if source else rollout))
        if own and _is_scaled_down(own, rollout):
            filled.append(_with_spec(own, {"replicas": 0}))
    changed = [each for each in filled if each != inventory.objects[each.ref]]
    return inventory.changed(changed) if changed else inventory


def trial_labels(rollout: Resource) -> Json | None:
    """Returns the labels of a Rollout's canary or preview pods, if they have their own."""
    trial, at_rest = (dig(_metadata(rollout, each), "labels") for each in (_ON_TRIAL, _AT_REST))
    labels = workloads.pod_labels(rollout)
    return {k: v for k, v in labels.items() if k not in at_rest} | trial if trial else None


def _under_own_kinds(inventory: Inventory, both: tuple[Inventory, ...]) -> Inventory:
    """Returns the inventory with OpenKruise's StatefulSets and DaemonSets under those kinds.

    That is what their pods call them, and so what targets, specs and generated names do. One that
    has a namesake in `apps` stays under its other kind, so that neither hides the other.
    """
    moved = {
        each.ref: replace(each, ref=ref)
        for each in inventory.of_kind(*kinds.CUSTOM_WORKLOADS)
        if (ref := workloads.as_written(each.ref)) != each.ref and not any(e.get(ref) for e in both)
    }
    if not moved:
        return inventory
    return replace(
        inventory.changed(moved.values(), remove=moved),
        shadowed=tuple(replace(e, ref=moved.get(e.ref, e).ref) for e in inventory.shadowed),
        refusals=tuple(
            each._replace(resource=moved.get(each.resource.ref, each.resource))
            for each in inventory.refusals
        ),
    )


def _deployment_config(config: Resource) -> Resource:
    """Models `MakeDeployment` of OpenShift's library-go."""
    if not workloads.template(config):
        return config
    own = {"deploymentconfig": config.ref.name}
    selector = workloads.selector(config)["matchLabels"] | own
    return _with_pod_metadata(_with_spec(config, {"selector": selector}), {"labels": own})


def _with_template_of(source: Resource, rollout: Resource) -> Resource:
    """Models `Resolve` of Argo's `informerBasedTemplateResolver`."""
    selector = rollout.spec.get("selector") or source.spec.get("selector", {})
    filled = _with_spec(rollout, {"template": workloads.template(source), "selector": selector})
    origin = rollout.origin or source.origin
    if origin is None:
        return filled

    def location_of(path: FieldPath) -> Location:
        first, second = (source, rollout) if path[:2] == _TEMPLATE else (rollout, source)
        return first.locate(*path) if first.origin else second.locate("metadata")

    if workloads.is_manifest(source):
        # It no longer says what runs, but what will.
        metadata = {key: value for key, value in filled.metadata.items() if key != "uid"}
        filled = replace(filled, body=filled.body | {"metadata": metadata})
    return replace(filled, origin=Origin(origin.file, origin.line_of, (), location_of))


def _at_rest(rollout: Resource) -> Resource:
    added = _metadata(rollout, _AT_REST)
    is_changed = added and workloads.has_template(rollout)
    return _with_pod_metadata(rollout, added) if is_changed else rollout


def _is_scaled_down(source: Resource, rollout: Resource) -> bool:
    """Returns whether Argo will scale a Deployment to zero. A cluster shows whether it has."""
    is_asked = rollout.spec["workloadRef"].get("scaleDown") in _SCALES_DOWN
    is_ahead = workloads.is_manifest(source) or workloads.is_manifest(rollout)
    return is_asked and is_ahead and source.ref.kind == "Deployment"


def _without_templates(inventory: Inventory) -> Iterator[PassedOver]:
    for each in inventory.of_kind(*kinds.CUSTOM_WORKLOADS):
        if each.origin and not workloads.has_template(each):
            source: Ref | str = workloads.referenced_by(each) or "its pod template"
            concern = f"its pods are not predicted, since {source} is not in the input"
            content = repr((source, each.spec.get("selector"), workloads.is_off(each)))
            yield PassedOver(each.origin, each.ref.kind, each.ref, concern, content.encode())


def _metadata(rollout: Resource, paths: tuple[tuple[str, str], ...]) -> Json:
    return next(filter(None, (dig(rollout.spec, "strategy", *path) for path in paths)), {})


def _with_pod_metadata(workload: Resource, added: Json) -> Resource:
    template = workloads.template(workload)
    metadata = dig(template, "metadata")
    maps = {k: dig(metadata, k) | added[k] for k in ("labels", "annotations") if k in added}
    return _with_spec(workload, {"template": template | {"metadata": metadata | maps}})


def _with_spec(resource: Resource, fields: Json) -> Resource:
    return replace(resource, body=resource.body | {"spec": resource.spec | fields})
