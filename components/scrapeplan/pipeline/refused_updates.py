"""Finds a pull request's edits to immutable fields, which the API server will refuse."""

from collections.abc import Iterator
from dataclasses import replace

from scrapeplan.checks.input.refused import REFUSED
from scrapeplan.intents.annotated import SILENCE_KEY
from scrapeplan.inventory.index import Inventory, Refusal
from scrapeplan.inventory.kubernetes import immutable_fields, workloads
from scrapeplan.inventory.resources import Resource, dotted
from scrapeplan.pipeline.inputs import Inputs

_FIX = (
    "Undo that edit, or give the object a new name. To have it deleted and created again, annotate "
    "it with `kustomize.toolkit.fluxcd.io/force: enabled` for Flux, with "
    "`argocd.argoproj.io/sync-options: Force=true,Replace=true` for Argo CD, or with "
    f"`{SILENCE_KEY}: {REFUSED.id}` if you do that yourself."
)


def with_refused_updates(head: Inputs, base: Inputs) -> Inputs:
    """Returns the head with a refusal for each immutable field that differs from the base's."""
    refused = tuple(_refusals(base.sources, head.sources, head.cluster))
    if not refused:
        return head
    sources = replace(head.sources, refusals=(*head.sources.refusals, *refused))
    return replace(head, sources=sources)


def _refusals(base: Inventory, head: Inventory, cluster: Inventory | None) -> Iterator[Refusal]:
    """Yields a refusal for each immutable field that `head` changes in an existing object."""
    # An invalid object was never applied, and of two definitions either may have been.
    doubtful = {
        resource.ref
        for side in (base, head)
        for resource in (*side.shadowed, *side.refused_in(None))
    }
    for new in head.of_kind(*immutable_fields.KINDS):
        old = base.get(new.ref)
        if old is None or old.body is new.body or new.ref in doubtful:
            continue
        if not workloads.is_manifest(new) or _is_recreated(new):
            continue
        paths = immutable_fields.changed(old, new)
        if paths and cluster and cluster.lists(new.ref.kind, new.ref.namespace):
            # The cluster knows better: someone may have replaced the object already.
            old = cluster.get(new.ref)
            paths = [path for path in paths if old and path in immutable_fields.changed(old, new)]
        for path in paths:
            reason = f"{dotted(path)} is immutable, so the object stays as it is"
            yield Refusal(new, path, reason, _FIX, stays_as=old)


def _is_recreated(resource: Resource) -> bool:
    """Returns whether whoever applies the object deletes it first, where an update is refused."""
    annotations = resource.annotations

    def items(key: str) -> set[str]:
        return {item.strip() for item in annotations.get(key, "").split(",")}

    flux_force = {**resource.labels, **annotations}.get("kustomize.toolkit.fluxcd.io/force", "")
    return (
        bool(resource.origin and resource.origin.is_recreated)
        or flux_force.lower() == "enabled"
        # Argo CD's Replace=true alone is `kubectl replace`, which is refused like any update.
        or "Force=true" in items("argocd.argoproj.io/sync-options")
        or not {"helm.sh/hook", "argocd.argoproj.io/hook"}.isdisjoint(annotations)
        or REFUSED.id in items(SILENCE_KEY)
    )
