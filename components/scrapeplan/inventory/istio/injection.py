"""What Istio's injector does to a pod, as far as scraping can tell.

The injector points the `prometheus.io/*` annotations of every injected pod, annotated or not, at
Istio's agent, which serves the proxy's metrics merged with the application's.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Literal

from scrapeplan.inventory import kinds, running_versions
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import workloads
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
    """Returns whether a pod's scrape annotations point at Istio's merged metrics endpoint."""
    return SIDECAR_MARK in annotations and _MERGED.items() <= annotations.items()


def is_scraped_only_by_injection(annotations: Mapping[str, object]) -> bool:
    """Returns whether a pod's scrape annotations come from Istio alone, and not from its author."""
    return annotations.get(SIDECAR_MARK) == _UNASKED


def first_namespace(inventory: Inventory) -> str | None:
    """Returns a namespace that shows Istio is installed: istio-system, or one with sidecars."""
    if inventory.get(Ref("Namespace", "", "istio-system")):
        return "istio-system"
    meshed = (
        workload.ref.namespace
        for workload in inventory.of_kind(*kinds.WORKLOADS)
        if SIDECAR_MARK in dig(workloads.template(workload), "metadata", "annotations")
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
        containers = spec.get("containers", [])
        names = (
            container.get("name") for container in (*containers, *spec.get("initContainers", ()))
        )
        if SIDECAR_MARK in dig(template, "metadata", "annotations") and _PROXY["name"] not in names:
            path = (*workloads.template_path(workload.ref.kind), "spec")
            body = _with_value_at(workload.body, path, spec | {"containers": [*containers, _PROXY]})
            changed.append(replace(workload, body=body))
    return inventory.changed(changed) if changed else inventory


def with_injected_annotations(
    inventory: Inventory, live: Inventory, injection: Injection
) -> Inventory:
    """Returns the inventory with the annotations that Istio gives pods in each pod template."""
    if injection == "never" or (injection == "auto" and not _may_inject(inventory, live)):
        return inventory
    running = _sidecar_states(live)
    release = running_versions.newest_image_version("pilot", inventory, live)
    is_old = release is not None and release < _ONLY_FALSE_OPTS_OUT
    changed = []
    for workload in inventory.of_kind(*kinds.WORKLOADS):
        is_pod = workload.ref.kind == "Pod"
        state = running.get(workload.ref if is_pod else workloads.top_owner(workload, inventory))
        annotations = dig(workloads.template(workload), "metadata", "annotations")
        if state is None:
            namespace = Ref("Namespace", "", workload.ref.namespace)
            namespace_object = inventory.get(namespace) or live.get(namespace)
            has_sidecar = _will_inject(
                workload, namespace_object.labels if namespace_object else {}, injection, is_old
            )
            state = (has_sidecar and _will_merge(annotations), has_sidecar)
        merges_metrics, has_sidecar = state
        if not has_sidecar:
            continue
        wanted = _injected_annotations(annotations, is_merged=merges_metrics)
        if wanted != annotations:
            path = (*workloads.template_path(workload.ref.kind), "metadata", "annotations")
            changed.append(replace(workload, body=_with_value_at(workload.body, path, wanted)))
    return inventory.changed(changed) if changed else inventory


def _may_inject(inventory: Inventory, live: Inventory) -> bool:
    """Returns False where no label asks for a sidecar and no pod has one, as without Istio."""
    labels = chain(
        (namespace.labels for side in (inventory, live) for namespace in side.of_kind("Namespace")),
        map(workloads.pod_labels, inventory.of_kind(*kinds.WORKLOADS)),
    )
    return not all(map(_ASKING.isdisjoint, labels)) or any(
        SIDECAR_MARK in pod.metadata.get("annotations", ()) for pod in live.of_kind("Pod")
    )


def _sidecar_states(live: Inventory) -> dict[Ref, tuple[bool, bool]]:
    """Returns (has merged metrics, has a sidecar) for each live pod and each top owner.

    A flag of an owner is set if any of its pods has it.
    """
    states: dict[Ref, tuple[bool, bool]] = {}
    for pod in live.of_kind("Pod"):
        if phase := dig(pod.body, "status").get("phase"):
            annotations = pod.annotations
            state = (is_merged(annotations), SIDECAR_MARK in annotations)
            states[pod.ref] = state
            # A pod that has finished says nothing of the next one.
            if phase not in ("Succeeded", "Failed"):
                owner = workloads.top_owner(pod, live)
                states[owner] = max(state, states.get(owner, state))
    return states


def _will_inject(workload: Resource, namespace: Labels, injection: Injection, is_old: bool) -> bool:
    """Returns whether Istio will give a workload's pods a sidecar, given its namespace's labels.

    Models the webhook's selectors and `injectRequired`. `is_old` means Istio before 1.27.
    """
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
    """Returns whether Istio will merge the metrics of a pod with these annotations into its own."""
    if as_text(annotations.get("prometheus.io/port")) == _MERGED["prometheus.io/port"]:
        return False  # The injector takes it that the author is in control.
    switches = ("prometheus.io/scrape", "prometheus.istio.io/merge-metrics")
    return all(as_text(annotations.get(key)) not in _FALSE for key in switches)


def _injected_annotations(given: Json, is_merged: bool) -> Json:
    """Returns a pod's annotations after Istio has injected its sidecar."""
    is_asked = not is_merged or any(map(_OPT_IN.fullmatch, given))
    marked = {SIDECAR_MARK: "{}" if is_asked else _UNASKED} | given
    if not is_merged:
        return marked
    return {key: value for key, value in marked.items() if not _REWRITTEN.fullmatch(key)} | _MERGED


def _with_value_at(data: Json, path: tuple[str, ...], value: Json) -> Json:
    return (
        data | {path[0]: _with_value_at(data.get(path[0], {}), path[1:], value)} if path else value
    )
