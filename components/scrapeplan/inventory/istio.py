"""What Istio's injector does to a pod, as far as scraping can tell.

It points the `prometheus.io/*` annotations of every pod that it injects, annotated or not, at
its agent, which serves the proxy's metrics merged with the application's.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Literal

from scrapeplan.inventory import kinds, releases, workloads
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Json, Labels, Ref, Resource, as_text, dig

Injection = Literal["auto", "always", "never"]

# The injector leaves this annotation on each pod that has a sidecar.
SIDECAR_MARK = "sidecar.istio.io/status"
# On a Service: the namespaces whose sidecars know of it. "~" is none.
EXPORT_TO = "networking.istio.io/exportTo"
_MERGED = {
    "prometheus.io/scrape": "true",
    "prometheus.io/port": "15020",
    "prometheus.io/path": "/stats/prometheus",
}
# The mark's value on a template that has no scrape annotation of its own.
_UNASKED = '{"unasked":true}'
_OPT_IN = re.compile(r"prometheus.io.scrape(.slow)?")
_PROXY = {
    "name": "istio-proxy",
    "ports": [{"name": "http-envoy-prom", "containerPort": 15090, "protocol": "TCP"}],
}
_REWRITTEN = re.compile(r"prometheus.io.(scrape|port|path)")
_INJECT, _REVISION = "sidecar.istio.io/inject", "istio.io/rev"
_ASKING = frozenset({"istio-injection", _INJECT, _REVISION})
_EXEMPT = ("kube-system", "kube-public", "kube-node-lease", "local-path-storage")
# Before this release, any value but a word for yes turned injection off.
_ONLY_FALSE_OPTS_OUT = (1, 27)
_FALSE = ("0", "f", "F", "false", "FALSE", "False")


def is_merged(annotations: Mapping[str, object]) -> bool:
    return SIDECAR_MARK in annotations and _MERGED.items() <= annotations.items()


def is_unasked(annotations: Mapping[str, object]) -> bool:
    return annotations.get(SIDECAR_MARK) == _UNASKED


def first_namespace(inventory: Inventory) -> str | None:
    """Returns a namespace that shows Istio to be present: its own, or one with sidecars."""
    if inventory.get(Ref("Namespace", "", "istio-system")):
        return "istio-system"
    meshed = (
        each.ref.namespace
        for each in inventory.of_kind(*kinds.WORKLOADS)
        if SIDECAR_MARK in dig(workloads.template(each), "metadata", "annotations")
    )
    return min(meshed, default=None)


def with_proxies(inventory: Inventory) -> Inventory:
    """Returns the inventory with the sidecar in each injected pod template.

    Istio's own PodMonitor finds pods by that container.
    """
    changed = []
    for workload in inventory.of_kind(*kinds.WORKLOADS):
        template = workloads.template(workload)
        spec = dig(template, "spec")
        own = spec.get("containers", [])
        names = (each.get("name") for each in (*own, *spec.get("initContainers", ())))
        if SIDECAR_MARK in dig(template, "metadata", "annotations") and _PROXY["name"] not in names:
            path = (*workloads.template_path(workload.ref.kind), "spec")
            body = _with(workload.body, path, spec | {"containers": [*own, _PROXY]})
            changed.append(replace(workload, body=body))
    return inventory.changed(changed) if changed else inventory


def injected(inventory: Inventory, live: Inventory, injection: Injection) -> Inventory:
    """Returns the inventory with each pod template annotated as its pods are, or will be."""
    if injection == "never" or (injection == "auto" and not _may_inject(inventory, live)):
        return inventory
    running = _running(live)
    is_old = (
        releases.newest("pilot", inventory, live) or _ONLY_FALSE_OPTS_OUT
    ) < _ONLY_FALSE_OPTS_OUT
    changed = []
    for workload in inventory.of_kind(*kinds.WORKLOADS):
        is_pod = workload.ref.kind == "Pod"
        seen = running.get(workload.ref if is_pod else workloads.top_owner(workload, inventory))
        given = dig(workloads.template(workload), "metadata", "annotations")
        if seen is None:
            namespace = Ref("Namespace", "", workload.ref.namespace)
            found = inventory.get(namespace) or live.get(namespace)
            has_sidecar = _will_inject(workload, found.labels if found else {}, injection, is_old)
            seen = (has_sidecar and _will_merge(given), has_sidecar)
        if seen[1] and (wanted := _annotations(given, is_merged=seen[0])) != given:
            path = (*workloads.template_path(workload.ref.kind), "metadata", "annotations")
            changed.append(replace(workload, body=_with(workload.body, path, wanted)))
    return inventory.changed(changed) if changed else inventory


def _may_inject(inventory: Inventory, live: Inventory) -> bool:
    """Returns False where no label asks for a sidecar and no pod has one, as without Istio."""
    labels = chain(
        (each.labels for side in (inventory, live) for each in side.of_kind("Namespace")),
        map(workloads.pod_labels, inventory.of_kind(*kinds.WORKLOADS)),
    )
    return not all(map(_ASKING.isdisjoint, labels)) or any(
        SIDECAR_MARK in pod.metadata.get("annotations", ()) for pod in live.of_kind("Pod")
    )


def _running(live: Inventory) -> dict[Ref, tuple[bool, bool]]:
    """Returns, for each pod and top owner, whether any pod is merged and any has a sidecar."""
    found: dict[Ref, tuple[bool, bool]] = {}
    for pod in live.of_kind("Pod"):
        if phase := dig(pod.body, "status").get("phase"):
            annotations = pod.annotations
            own = (is_merged(annotations), SIDECAR_MARK in annotations)
            found[pod.ref] = own
            # A pod that has finished says nothing of the next one.
            if phase not in ("Succeeded", "Failed"):
                owner = workloads.top_owner(pod, live)
                found[owner] = max(own, found.get(owner, own))
    return found


def _will_inject(workload: Resource, namespace: Labels, injection: Injection, is_old: bool) -> bool:
    """Models the webhook's selectors and `injectRequired`."""
    template, labels = workloads.template(workload), workloads.pod_labels(workload)
    asked = labels.get(_INJECT, as_text(dig(template, "metadata", "annotations").get(_INJECT)))
    if dig(template, "spec").get("hostNetwork") or workload.ref.namespace in _EXEMPT:
        return False
    if asked == "false" or (is_old and asked.lower() not in ("", "y", "yes", "true", "on")):
        return False
    if "istio-injection" in namespace:
        return namespace["istio-injection"] == "enabled"
    opts_in = labels.get(_INJECT) == "true" or _REVISION in labels
    return injection == "always" or _REVISION in namespace or opts_in


def _will_merge(annotations: Json) -> bool:
    if as_text(annotations.get("prometheus.io/port")) == _MERGED["prometheus.io/port"]:
        return False  # The injector takes it that the author is in control.
    switches = ("prometheus.io/scrape", "prometheus.istio.io/merge-metrics")
    return all(as_text(annotations.get(key)) not in _FALSE for key in switches)


def _annotations(given: Json, is_merged: bool) -> Json:
    is_asked = not is_merged or any(map(_OPT_IN.fullmatch, given))
    marked = {SIDECAR_MARK: "{}" if is_asked else _UNASKED} | given
    if not is_merged:
        return marked
    return {key: value for key, value in marked.items() if not _REWRITTEN.fullmatch(key)} | _MERGED


def _with(data: Json, path: tuple[str, ...], value: Json) -> Json:
    return data | {path[0]: _with(data.get(path[0], {}), path[1:], value)} if path else value
