"""When Flux applies, updates and deletes the objects of a Kustomization or a HelmRelease."""

from collections.abc import Mapping

from scrapeplan.inventory.resources import Json, Ref, as_text
from scrapeplan.sources.rendering.helm import hooks
from scrapeplan.sources.rendering.records import Rendered, SyncPolicy, mapping

_PREFIX = "kustomize.toolkit.fluxcd.io"
_HELM_PREFIX = "helm.toolkit.fluxcd.io"


def of_kustomization(kustomization: Rendered) -> SyncPolicy:
    """Returns how a Flux Kustomization applies and prunes its objects."""
    spec = mapping(kustomization.body, "spec")
    prunes = spec.get("prune") is not False
    deletion_policy = spec.get("deletionPolicy") or "MirrorPrune"
    sources = (read for read in kustomization.parents if read.ref == _source(kustomization))
    return SyncPolicy(
        is_suspended=any(map(_is_suspended, (kustomization, *sources))),
        prunes=prunes,
        cascades=prunes if deletion_policy == "MirrorPrune" else deletion_policy != "Orphan",
        never_deletes=lambda body: _is_ignored(body) or _is_marked(body, "prune", "disabled"),
        never_updates=lambda body: _is_ignored(body) or _is_marked(body, "ssa", "ifnotpresent"),
        depends_on=_dependencies(kustomization),
    )


def of_release(release: Rendered) -> SyncPolicy:
    """Returns how a HelmRelease applies and prunes its objects."""
    return SyncPolicy(
        is_suspended=_is_suspended(release),
        never_deletes=hooks.is_kept,
        depends_on=_dependencies(release),
    )


def prunes(deployers: Mapping[Ref, Rendered], live: Json) -> bool:
    """Whether one of these deployers has applied a live object, and deletes it once it is gone
    from the files. Flux's labels on the object name its deployer."""
    labels = mapping(live, "metadata", "labels")
    for group, kind, policy_of in (
        (_PREFIX, "Kustomization", of_kustomization),
        (_HELM_PREFIX, "HelmRelease", of_release),
    ):
        namespace, name = (as_text(labels.get(f"{group}/{key}")) for key in ("namespace", "name"))
        if deployer := deployers.get(Ref(kind, namespace, name)):
            policy = policy_of(deployer)
            return policy.prunes and not (policy.is_suspended or policy.never_deletes(live))
    return False


def waits_for(deployer: Rendered, dependency: Rendered) -> bool:
    """Whether a Kustomization applies no commit that `dependency` has not applied.

    kustomize-controller compares revisions only if the two have the same source.
    """
    source = _source(deployer)
    is_shared = source is not None and source == _source(dependency)
    return is_shared and dependency.ref in _dependencies(deployer)


def _is_suspended(resource: Rendered) -> bool:
    return mapping(resource.body, "spec").get("suspend") is True


def _source(deployer: Rendered) -> Ref | None:
    source = mapping(deployer.body, "spec", "sourceRef")
    kind, namespace, name = (as_text(source.get(key)) for key in ("kind", "namespace", "name"))
    return Ref(kind, namespace or deployer.ref.namespace, name) if source else None


def _dependencies(deployer: Rendered) -> tuple[Ref, ...]:
    kind, namespace, _ = deployer.ref
    listed = mapping(deployer.body, "spec").get("dependsOn")
    entries = map(mapping, listed) if isinstance(listed, list) else ()
    return tuple(
        Ref(kind, as_text(entry.get("namespace")) or namespace, as_text(entry.get("name")))
        for entry in entries
    )


def _is_ignored(body: Json) -> bool:
    """Whether an object is marked so that kustomize-controller neither updates nor prunes it."""
    return _is_marked(body, "reconcile", "disabled") or _is_marked(body, "ssa", "ignore")


def _is_marked(body: Json, key: str, value: str) -> bool:
    """Whether a label or annotation of kustomize-controller has this value, in any case."""
    marks = (mapping(body, "metadata", field) for field in ("labels", "annotations"))
    return any(as_text(given.get(f"{_PREFIX}/{key}")).lower() == value for given in marks)
