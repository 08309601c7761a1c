"""Who else looks after a monitor. Two tools that apply one object undo each other's work."""

from scrapeplan.inventory import ownership
from scrapeplan.inventory.resources import Resource

# Labels and annotations by which tools know their objects. Flux goes first, since it runs Helm.
_MARKS = {
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "helm.toolkit.fluxcd.io/name": "Flux",
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "argocd.argoproj.io/instance": "Argo CD",
    "objectset.rio.cattle.io/id": "a Rancher controller",
    "meta.helm.sh/release-name": "Helm",
    "kapp.k14s.io/app": "kapp",
    "olm.managed": "the Operator Lifecycle Manager",
    "addonmanager.kubernetes.io/mode": "the add-on manager",
}
# The beginnings of field managers' names. Before 3.0 Argo CD's only mark was the label
# `app.kubernetes.io/instance`, which many monitors have for other reasons.
_FIELD_MANAGERS = {
    "argocd-": "Argo CD",
    "kustomize-controller": "Flux",
    "helm": "Helm",
    "pulumi-": "another Pulumi program",
    "Terraform": "Terraform",
    "terraform-": "Terraform",
}
_MANAGED_BY = "app.kubernetes.io/managed-by"
# These tools keep no record of what they apply.
_BY_HAND = ("kubectl", "kustomize", "scrapeplan")


def other_owner(monitor: Resource, stack_owner: str | None) -> str | None:
    """Returns why the monitor is not free to take, as a clause, or None if it is."""
    owner = None if ownership.is_copy(monitor) else ownership.owner_of(monitor)
    if "deletionTimestamp" in monitor.metadata:
        return "it is being deleted"
    if ownership.marked_subject(monitor):
        return f"scrapeplan generated it for {ownership.marked_subject(monitor)}"
    if owner == stack_owner:
        return "this stack has it already"
    if owner and owner != ownership.UNCLAIMED:
        return f'it belongs to the owner "{owner}"'
    if references := monitor.metadata.get("ownerReferences"):
        return f"a controller owns it, for {references[0]['kind'].lower()}/{references[0]['name']}"
    for sort, marks in (("label", monitor.labels), ("annotation", monitor.annotations)):
        for key, tool in _MARKS.items():
            if key in marks:
                return f"{tool} owns it, as its {sort} {key} says"
    for entry in monitor.metadata.get("managedFields", ()):
        manager = entry.get("manager", "")
        for prefix, tool in _FIELD_MANAGERS.items():
            if manager.startswith(prefix):
                return f"{tool} owns it, as its field manager {manager} says"
    tool = monitor.labels.get(_MANAGED_BY, "")
    if tool and tool.lower() not in _BY_HAND:
        return f"{tool} owns it, as its label {_MANAGED_BY} says"
    return None
