"""Predicts what a running pod looks like after its workload's template has changed.

What the pod has beyond its old template was injected, by a controller or a webhook, and will be
injected again. So only the difference between the two templates is applied to it.
"""

from collections.abc import Sequence
from dataclasses import replace

from scrapeplan.inventory.resources import Json, Resource, as_text, dig

_MAPS = ("labels", "annotations")
_GROUPS = ("containers", "initContainers")
_NAMES = ("hostname", "subdomain")
# `kubectl rollout restart` writes this into the template, and applying a manifest leaves it there.
_RESTART_MARK = "kubectl.kubernetes.io/restartedAt"


def differs(old: Json, new: Json) -> bool:
    """Returns whether discovery could tell the pods of two templates apart."""
    return _discoverable_template(old) != _discoverable_template(new)


def after_rollout(pod: Resource, old: Json, new: Json) -> Resource:
    """Returns the pod as it will be once its template has changed from `old` to `new`."""
    metadata, spec = dict(pod.metadata), dict(pod.spec)
    for field in _MAPS:
        metadata[field] = _patched(
            dig(metadata, field), _metadata_map(old, field), _metadata_map(new, field)
        )
    old_spec, new_spec = dig(old, "spec"), dig(new, "spec")
    for group in _GROUPS:
        spec[group] = _patched_containers(
            *(pod_spec.get(group, ()) for pod_spec in (spec, old_spec, new_spec))
        )
    spec = _patched(spec, _dns_names(old_spec), _dns_names(new_spec))
    status = dig(pod.body, "status")
    if new_spec.get("hostNetwork") and not old_spec.get("hostNetwork") and "hostIP" in status:
        status = status | {"podIP": status["hostIP"], "podIPs": [{"ip": status["hostIP"]}]}
    return replace(pod, body=pod.body | {"metadata": metadata, "spec": spec, "status": status})


def restricted_to_manifests(pod: Json, *manifests: Json) -> Json:
    """Returns the part of a running Pod that a manifest also has, to serve as its template."""
    metadata = {
        field: {
            key: value
            for key, value in _metadata_map(pod, field).items()
            if any(key in _metadata_map(manifest, field) for manifest in manifests)
        }
        for field in _MAPS
    }
    spec = {}
    for group in _GROUPS:
        named = {
            container.get("name")
            for manifest in manifests
            for container in dig(manifest, "spec").get(group, ())
        }
        spec[group] = [
            container
            for container in dig(pod, "spec").get(group, ())
            if container.get("name") in named
        ]
    return {"metadata": metadata, "spec": spec}


def _patched(actual: Json, old: Json, new: Json) -> Json:
    """Returns `actual` with the edits from `old` to `new`. What a webhook wrote elsewhere stays."""
    kept = {key: value for key, value in actual.items() if key in new or key not in old}
    return kept | {key: value for key, value in new.items() if old.get(key) != value}


def _patched_containers(
    actual: Sequence[Json], old: Sequence[Json], new: Sequence[Json]
) -> list[Json]:
    """Returns a pod's containers with the edits from `old` to `new`. Injected containers stay."""
    old_views = {container.get("name"): _discoverable_container(container) for container in old}
    pending = {container.get("name"): container for container in new}
    result = []
    for container in actual:
        name = container.get("name")
        if name in pending:
            wanted = pending.pop(name)
            result.append(
                container if old_views.get(name) == _discoverable_container(wanted) else wanted
            )
        elif name not in old_views:
            result.append(container)
    return [*result, *pending.values()]


def _discoverable_template(template: Json) -> tuple[object, ...]:
    """Returns the parts of a pod template that discovery can see."""
    spec = dig(template, "spec")
    containers = [
        [_discoverable_container(container) for container in spec.get(group, ())]
        for group in _GROUPS
    ]
    maps = [_metadata_map(template, field) for field in _MAPS]
    return maps, containers, _dns_names(spec), bool(spec.get("hostNetwork"))


def _discoverable_container(container: Json) -> tuple[object, ...]:
    """Returns what discovery can see of a container. That leaves out `hostPort`."""
    ports = [
        (port.get("name", ""), port["containerPort"], port.get("protocol", "TCP"))
        for port in container.get("ports", ())
    ]
    return container.get("name"), container.get("image"), container.get("restartPolicy"), ports


def _metadata_map(template: Json, field: str) -> Json:
    """Returns a template's labels or annotations as text, without kubectl's restart annotation."""
    given = dig(template, "metadata", field)
    return {key: as_text(value) for key, value in given.items() if key != _RESTART_MARK}


def _dns_names(spec: Json) -> Json:
    """Returns the `hostname` and `subdomain` of a pod spec, where they are set."""
    return {field: spec[field] for field in _NAMES if spec.get(field)}
