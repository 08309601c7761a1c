"""What a cluster has after a change, which is not always what the change's files render to.

A deployer is a Flux or Argo CD object. It applies nothing while it refuses its files or is
suspended, it may leave behind what the files no longer have, and Flux may keep an old chart.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from scrapeplan.findings.wording import some
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Unread
from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.sources.rendering import inventories
from scrapeplan.sources.rendering.blame.tracing import Tracer
from scrapeplan.sources.rendering.deployers import gitops
from scrapeplan.sources.rendering.flux import policies
from scrapeplan.sources.rendering.outputs import Output
from scrapeplan.sources.rendering.records import (
    RefusedError,
    Rendered,
    RenderError,
    Rendering,
    SyncPolicy,
    Unrendered,
    WithheldError,
)
from scrapeplan.sources.rendering.session import Session

SYNC_POLICIES: dict[tuple[str, str], Callable[[Rendered], SyncPolicy]] = {
    ("kustomize.toolkit.fluxcd.io", "Kustomization"): policies.of_kustomization,
    ("helm.toolkit.fluxcd.io", "HelmRelease"): policies.of_release,
}

_STALE_CHART = (
    "its chart was edited but has the same version, so Flux keeps the old chart. "
    "Raise the version in Chart.yaml, or set `reconcileStrategy: Revision`"
)


class _Unapplied(NamedTuple):
    """A part that the report lists as not applied."""

    part: Unrendered
    is_touched: bool = True
    # Whether the change is to blame, which blocks it.
    is_broken: bool = False


@dataclass(frozen=True, slots=True)
class AppliedState:
    """What the cluster has before and after a change, once its deployers have acted."""

    # The two sides without their refusals. `new` has only the objects that reach the cluster.
    old: Rendering
    new: Rendering
    # The base's objects that stay in the cluster beside those of `new`.
    kept: dict[Ref, Rendered]
    unapplied: list[_Unapplied]

    def unread(self, head: Output, tracer: Tracer) -> Iterator[Unread]:
        """Yields what the report must say about the parts of the change that are not applied."""
        for part, is_touched, is_broken in self.unapplied:
            is_skipped = inventories.is_skipped(head, part)
            edited = tracer.behind(part) if is_touched and part.error.line is None else None
            if is_touched or not is_skipped:
                yield inventories.as_unread(head, part, edited)._replace(
                    is_touched=is_touched,
                    is_broken=is_broken,
                    holds_deletions=isinstance(part.error, RefusedError) and not is_skipped,
                )


@dataclass
class _Rollout:
    """Works out which objects of each side a cluster has, given what is held up."""

    olds: Mapping[Ref, Rendered]
    objects: list[Rendered]
    # The parts that only the base could render. The comparison holds their objects itself.
    failed: set[str]
    # The deployers that apply nothing, and the objects that are never updated.
    halted: set[Ref] = field(default_factory=set)
    pinned: set[Ref] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.news = {new.ref: new for new in self.objects}
        # A deployer that runs in another cluster is known only as the parent of its objects.
        self.deployers = {new.ref: new for new in self.objects if gitops.is_deployer(new)}
        self.deployers |= {parent.ref: parent for parent in map(_deployer, self.objects) if parent}

    def result(self) -> tuple[list[Rendered], dict[Ref, Rendered]]:
        """Returns the change's objects that are applied, and the base's objects that stay."""
        applied = [new for new in self.objects if self._is_applied(new)]
        present = {new.ref for new in applied}
        kept = {
            ref: old
            for ref, old in self.olds.items()
            if ref not in present and not self.is_unknown(old) and self._stays(old)
        }
        deleted = self.olds.keys() - present - kept.keys()
        namespaces = {
            ref.name
            for ref in deleted
            if ref.kind == "Namespace" and not self.is_unknown(self.olds[ref])
        }
        return applied, {ref: old for ref, old in kept.items() if ref.namespace not in namespaces}

    def is_unknown(self, old: Rendered) -> bool:
        """Whether an object of the base is missing only because its part failed to render."""
        return old.ref not in self.news and not self.failed.isdisjoint((*old.parts, str(old.ref)))

    def _is_applied(self, new: Rendered) -> bool:
        deployer = _deployer(new)
        return new.ref not in self.pinned and (deployer is None or self._reconciles(deployer))

    def _reconciles(self, deployer: Rendered) -> bool:
        """Whether a deployer of the change runs, and with the spec that the change gives it."""
        old, new = self.olds.get(deployer.ref), self.news.get(deployer.ref)
        is_unchanged = (old and old.body) == (new and new.body)
        return deployer.ref not in self.halted and (is_unchanged or self._is_applied(deployer))

    def _stays(self, old: Rendered) -> bool:
        """Whether an object of the base stays, given that the change does not overwrite it."""
        deployer = _deployer(old)
        if deployer is None:
            return False
        if successor := self.deployers.get(deployer.ref):
            policy = _policy(successor)
            is_deleted = policy.prunes and self._reconciles(successor)
        else:
            policy = _policy(deployer)
            is_deleted = policy.cascades and not (policy.is_suspended or self._stays(deployer))
        return not is_deleted or old.ref in self.pinned or policy.never_deletes(old.body)


def as_applied(session: Session, head: Output, old: Rendering, new: Rendering) -> AppliedState:
    """Returns what the cluster has after the change from `old` to `new`.

    What a suspended deployer or a kept chart withholds is applied some day, with no review. So
    if nothing else changes, that later state is returned. Otherwise the state right after the
    merge is, and the withheld part is unknown.
    """
    olds = {resource.ref: resource for resource in old.objects}
    refusals = [part for part in new.unrendered if isinstance(part.error, RefusedError)]
    new = replace(new, unrendered=[part for part in new.unrendered if part not in refusals])
    rollout = _Rollout(olds, new.objects, _newly_failed(old, new))
    refusals += _missing_dependencies(rollout)
    rollout.halted = {part.about.ref for part in refusals if part.about}
    applied, kept = rollout.result()
    unapplied = list(_compared_with_base(old, refusals))
    for sentence in _orphan_notes(rollout, kept):
        session.note(sentence)

    at_merge, reasons = _at_merge(head, rollout)
    if reasons:
        applied_at_merge, kept_at_merge = at_merge.result()
        bodies_at_merge, bodies_later = (
            _bodies(applied_at_merge, kept_at_merge),
            _bodies(applied, kept),
        )
        withheld = {
            ref
            for ref in bodies_at_merge.keys() | bodies_later.keys()
            if bodies_at_merge.get(ref) != bodies_later.get(ref)
        }
        parts = _withheld_parts(withheld, reasons, at_merge, rollout)
        if parts and bodies_at_merge != _bodies([], olds):
            applied, kept = applied_at_merge, kept_at_merge
            unapplied += map(_Unapplied, parts)
        else:
            for part in parts:
                session.note(f"{part.name} is reviewed as it will be once applied: {part.error}.")

    # A refusal that leaves the base without objects still makes them unknown once it is mended.
    refused = {part.name for part in refusals}
    unrendered = [
        part
        for part in old.unrendered
        if not (isinstance(part.error, RefusedError) and (part.is_partial or part.name in refused))
    ]
    return AppliedState(
        replace(old, unrendered=unrendered), replace(new, objects=applied), kept, unapplied
    )


def _deployer(resource: Rendered) -> Rendered | None:
    """Returns the Flux or Argo CD object that applies an object, if there is one."""
    return next(filter(gitops.is_deployer, resource.parents[:1]), None)


def _with_deployers(resource: Rendered | None) -> Iterator[Rendered]:
    """Yields an object, its deployer, that one's deployer and so on."""
    while resource:
        yield resource
        resource = _deployer(resource)


def _policy(deployer: Rendered) -> SyncPolicy:
    read = SYNC_POLICIES.get((deployer.group, deployer.ref.kind))
    return read(deployer) if read else SyncPolicy()


def _bodies(applied: list[Rendered], kept: Mapping[Ref, Rendered]) -> dict[Ref, Json]:
    """Returns each object's body. A deployer counts only through the objects that it deploys."""
    resources = (*kept.values(), *applied)
    return {
        resource.ref: resource.body for resource in resources if not gitops.is_deployer(resource)
    }


def _newly_failed(old: Rendering, new: Rendering) -> set[str]:
    """Returns the names of the parts that fail entirely in `new` and did not in `old`."""
    known = {part.name for part in old.unrendered if not part.is_partial}
    return {
        part.parts[-1] for part in new.unrendered if not part.is_partial and part.name not in known
    }


def _missing_dependencies(rollout: _Rollout) -> list[Unrendered]:
    """Returns a refusal for each deployer that waits for one that the change deletes.

    A dependency that the base does not have either is no evidence: the cluster may have it.
    """
    _, kept = rollout.result()
    gone = rollout.olds.keys() - rollout.news.keys() - kept.keys()
    fix = "Remove it from `dependsOn`, or restore it."
    return [
        Unrendered(
            str(ref), RefusedError(f"it depends on {needed}, which is gone", fix), "", waiting
        )
        for ref, waiting in rollout.deployers.items()
        for needed in _policy(waiting).depends_on
        if needed in gone and not rollout.is_unknown(rollout.olds[needed])
    ]


def _compared_with_base(old: Rendering, refusals: list[Unrendered]) -> Iterator[_Unapplied]:
    """Yields each refusal, compared with the base's.

    A new refusal blocks the change. An old one is unknown if the change touches its part.
    """
    fingerprints = {(part.name, str(part.error)): part.fingerprint for part in old.unrendered}
    for part in refusals:
        before = fingerprints.get((part.name, str(part.error)))
        yield _Unapplied(part, is_touched=before != part.fingerprint, is_broken=before is None)


def _orphan_notes(rollout: _Rollout, kept: Mapping[Ref, Rendered]) -> Iterator[str]:
    """Yields a sentence for each deployer that leaves behind what the files no longer have."""
    orphans = defaultdict[Ref, list[Ref]](list)
    for ref, old in kept.items():
        deployer = _deployer(old)
        is_refused = any(link.ref in rollout.halted for link in _with_deployers(deployer))
        if deployer and ref.kind in kinds.KINDS and ref not in rollout.news and not is_refused:
            orphans[deployer.ref].append(ref)
    for ref, left in orphans.items():
        yield f"The cluster keeps {some(left)}, which {ref} does not prune."


def _withheld_parts(
    withheld: set[Ref], reasons: Mapping[Ref, str], at_merge: _Rollout, later: _Rollout
) -> list[Unrendered]:
    """Returns a part for each of the `reasons` that lies behind a withheld object."""
    versions = (
        side.get(ref) for ref in withheld for side in (later.olds, later.news, at_merge.news)
    )
    behind = {link.ref for version in versions for link in _with_deployers(version)}
    return [
        Unrendered(
            str(ref), WithheldError(reasons[ref]), "", later.deployers.get(ref) or later.news[ref]
        )
        for ref in sorted(behind & reasons.keys())
    ]


def _at_merge(head: Output, rollout: _Rollout) -> tuple[_Rollout, dict[Ref, str]]:
    """Returns the rollout as it is right after the merge, and why each part of it is withheld."""
    deployers = {ref: _policy(deployer) for ref, deployer in rollout.deployers.items()}
    paused = {
        ref: "it or its source has `suspend: true`"
        for ref, policy in deployers.items()
        if policy.is_suspended
    }
    paused |= _waiting(rollout.deployers, {*paused, *rollout.halted})
    pinned = {
        ref: "its annotation or label tells its deployer not to update it"
        for ref, new in rollout.news.items()
        if ref in rollout.olds and (deployer := _deployer(new))
        if deployers[deployer.ref].never_updates(new.body)
    }
    objects, stale = rollout.objects, dict[Ref, str]()
    for ref, rendered in _with_kept_charts(head, rollout):
        if rendered is None:
            paused[ref] = _STALE_CHART
        else:
            stale[ref] = _STALE_CHART
            objects = [new for new in objects if not new.package or new.parents[0].ref != ref]
            objects += rendered
    halted = rollout.halted | paused.keys()
    at_merge = _Rollout(rollout.olds, objects, rollout.failed, halted, set(pinned))
    return at_merge, pinned | stale | paused


def _waiting(deployers: Mapping[Ref, Rendered], halted: set[Ref]) -> dict[Ref, str]:
    """Returns each deployer that waits for a halted one, directly or not, with the reason."""
    reasons: dict[Ref, str] = {}
    pending = sorted(halted & deployers.keys())
    for needed in pending:
        for ref, deployer in deployers.items():
            if ref not in pending and policies.waits_for(deployer, deployers[needed]):
                reasons[ref] = f"it depends on {needed}, which applies nothing"
                pending.append(ref)
    return reasons


def _with_kept_charts(
    head: Output, rollout: _Rollout
) -> Iterator[tuple[Ref, list[Rendered] | None]]:
    """Yields each release whose edited chart Flux does not package again, with its objects.

    The objects are those of the old chart with the new values, or None if that fails.
    """
    before = {old.parents[0].ref: old.package for old in rollout.olds.values() if old.package}
    for ref, new in {new.parents[0].ref: new for new in rollout.objects if new.package}.items():
        old, package = before.get(ref), new.package
        if not (
            old and package and old.cache_key == package.cache_key and old.files != package.files
        ):
            continue
        try:
            rendered = package.render(old.files)
        except RenderError:
            yield ref, None
            continue
        placed = [
            replace(obj, parents=new.parents, parts=new.parts, destination=new.destination)
            for obj in rendered
        ]
        usable = inventories.with_unusable_as_unrendered(replace(head, rendering=Rendering(placed)))
        yield ref, None if usable.unrendered else usable.objects
