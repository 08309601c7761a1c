"""A real pod under a new template.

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
    return _visible(old) != _visible(new)


def rolled(pod: Resource, old: Json, new: Json) -> Resource:
    """Returns the pod as it will be once its template has changed from `old` to `new`."""
    metadata, spec = dict(pod.metadata), dict(pod.spec)
    for field in _MAPS:
        metadata[field] = _patched(dig(metadata, field), _map(old, field), _map(new, field))
    old_spec, new_spec = dig(old, "spec"), dig(new, "spec")
    for group in _GROUPS:
        spec[group] = _containers(*(each.get(group, ()) for each in (spec, old_spec, new_spec)))
    spec = _patched(spec, _names(old_spec), _names(new_spec))
    status = dig(pod.body, "status")
    if new_spec.get("hostNetwork") and not old_spec.get("hostNetwork") and "hostIP" in status:
        status = status | {"podIP": status["hostIP"], "podIPs": [{"ip": status["hostIP"]}]}
    return replace(pod, body=pod.body | {"metadata": metadata, "spec": spec, "status": status})


def restricted(pod: Json, *manifests: Json) -> Json:
    """Returns the part of a running Pod that a manifest also has, to serve as its template."""
    metadata = {
        field: {
            key: value
            for key, value in _map(pod, field).items()
            if any(key in _map(each, field) for each in manifests)
        }
        for field in _MAPS
    }
    spec = {}
    for group in _GROUPS:
        named = {c.get("name") for each in manifests for c in dig(each, "spec").get(group, ())}
        spec[group] = [c for c in dig(pod, "spec").get(group, ()) if c.get("name") in named]
    return {"metadata": metadata, "spec": spec}


def _patched(actual: Json, old: Json, new: Json) -> Json:
    """Returns `actual` with the edits from `old` to `new`. What a webhook wrote elsewhere stays."""
    kept = {key: value for key, value in actual.items() if key in new or key not in old}
    return kept | {key: value for key, value in new.items() if old.get(key) != value}


def _containers(actual: Sequence[Json], old: Sequence[Json], new: Sequence[Json]) -> list[Json]:
    was = {each.get("name"): _seen(each) for each in old}
    will_be = {each.get("name"): each for each in new}
    result = []
    for each in actual:
        name = each.get("name")
        if name in will_be:
            wanted = will_be.pop(name)
            result.append(each if was.get(name) == _seen(wanted) else wanted)
        elif name not in was:
            result.append(each)
    return [*result, *will_be.values()]


def _visible(template: Json) -> tuple[object, ...]:
    spec = dig(template, "spec")
    containers = [[_seen(each) for each in spec.get(group, ())] for group in _GROUPS]
    maps = [_map(template, field) for field in _MAPS]
    return maps, containers, _names(spec), bool(spec.get("hostNetwork"))


def _seen(container: Json) -> tuple[object, ...]:
    """Returns what discovery can see of a container. That leaves out `hostPort`."""
    ports = [
        (port.get("name", ""), port["containerPort"], port.get("protocol", "TCP"))
        for port in container.get("ports", ())
    ]
    return container.get("name"), container.get("image"), container.get("restartPolicy"), ports


def _map(template: Json, field: str) -> Json:
    given = dig(template, "metadata", field)
    return {key: as_text(value) for key, value in given.items() if key != _RESTART_MARK}


def _names(spec: Json) -> Json:
    return {field: spec[field] for field in _NAMES if spec.get(field)}
