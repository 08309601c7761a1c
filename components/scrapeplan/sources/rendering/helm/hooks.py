"""Helm's hooks: which of them are still in the cluster once a release has been deployed."""

from collections.abc import Iterable, Mapping

from scrapeplan.inventory.resources import Json, Ref, as_text
from scrapeplan.sources.rendering.records import Rendered, mapping

_DEPLOY_EVENTS = {"pre-install", "post-install", "pre-upgrade", "post-upgrade"}


def stays_deployed(body: Json) -> bool:
    """Returns False for a hook that no install or upgrade creates, or that is deleted at once."""
    events = _annotation_values(body, "helm.sh/hook")
    if not events:
        return True
    is_deleted = "hook-succeeded" in _annotation_values(body, "helm.sh/hook-delete-policy")
    return not (is_deleted or events.isdisjoint(_DEPLOY_EVENTS))


def is_kept(body: Json) -> bool:
    """Returns whether Helm leaves an object in the cluster when its release drops it."""
    return "keep" in _annotation_values(body, "helm.sh/resource-policy")


def after_upgrade(base: Mapping[Ref, Rendered], head: Iterable[Rendered]) -> list[Rendered]:
    """Returns the head's objects, without those that `helm upgrade` deletes for becoming hooks.

    A hook is no part of its release, so the upgrade deletes the object, and only a post-upgrade
    hook creates it again. Argo CD runs the hooks itself, on every sync, and prunes none.
    """

    def is_deleted(rendered: Rendered) -> bool:
        events = _annotation_values(rendered.body, "helm.sh/hook")
        if not events or "post-upgrade" in events or rendered.template is None:
            return False
        is_argo_cd = any(parent.ref.kind == "Application" for parent in rendered.parents)
        before = base.get(rendered.ref)
        return (
            not is_argo_cd
            and before is not None
            and not _annotation_values(before.body, "helm.sh/hook")
        )

    return [rendered for rendered in head if not is_deleted(rendered)]


def _annotation_values(body: Json, annotation: str) -> set[str]:
    value = as_text(mapping(body, "metadata", "annotations").get(annotation))
    return {word.strip().lower() for word in value.split(",")} - {""}
