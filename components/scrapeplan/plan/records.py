"""The plan: one list of changes, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from scrapeplan.findings.records import Finding
from scrapeplan.inventory.resources import Json, Ref, Resource
from scrapeplan.plan.desired.drafts import LabelPatch

# create, update, keep: the object is requested, and is absent, different or already right.
# hold: it stays as the cluster has it, whatever is requested.
# release: it stays in the cluster, and leaves Pulumi's state.
# delete: it is ours, and nothing requests it.
Action = Literal["create", "update", "keep", "hold", "release", "delete"]
Reason = Literal[
    # For create, update and keep.
    "requested",
    # For hold.
    "subject is held",
    "shared monitor still in use",
    "source not rendered",
    "deletion guard",
    "has a finalizer",
    "deleted by a later run",
    # For release.
    "namespace released",
    "no longer managed",
    "owned by another",
    # For delete.
    "not requested",
]


@dataclass(frozen=True, slots=True)
class StackState:
    """What a stack's Pulumi state holds. Whatever of it leaves the plan, Pulumi deletes."""

    # Objects, and patched Services, that would be deleted or unpatched.
    objects: frozenset[Ref] = frozenset()
    patches: frozenset[Ref] = frozenset()
    # The owner of the last run, which differs after the setting has changed.
    owner: str | None = None
    # Earlier owners that objects still had when that run began. It may have missed some.
    former_owners: frozenset[str] = frozenset()
    # The monitors that a watcher's runs have lost lately, and when, in seconds since 1970.
    losses: Mapping[str, float] = field(default_factory=dict, hash=False)

    @property
    def namespaces(self) -> set[str]:
        return {ref.namespace for ref in self.objects | self.patches}

    def has(self, ref: Ref, is_patch: bool) -> bool:
        """Returns whether the state has this object or, with `is_patch`, our patch on it."""
        return ref in (self.patches if is_patch else self.objects)


@dataclass(frozen=True, slots=True)
class PlannedChange:
    """What a run does with one object, or with our labels on someone else's Service."""

    ref: Ref
    action: Action
    reason: Reason
    # Whether it is a label patch. The body of a patch has `metadata.labels` alone.
    is_patch: bool
    # What the Pulumi program registers. None for a delete.
    planned: Resource | None
    # The whole object as the cluster has it, whoever owns it.
    live: Resource | None
    # The fields of `live` that we write, to compare with `after`.
    before: Json | None
    # Whether `before` and `after` differ. A held object can, as when the owner is renamed.
    differs: bool
    # Whether the cluster has the object, or the label patch, and this stack owns it.
    is_ours: bool
    is_in_state: bool
    # For an object that was edited by hand, a value that changes with each new edit.
    repair: str | None = None
    # For a shared monitor, the new monitors that must be created before it is written.
    prerequisites: frozenset[Ref] = frozenset()

    @property
    def after(self) -> Json | None:
        return self.planned.body if self.planned else None

    @property
    def verb(self) -> Literal["create", "update", "delete"]:
        """The kind of request that the API server gets, if the change is written."""
        return "delete" if self.after is None else "create" if self.before is None else "update"

    @property
    def is_pulumi_step(self) -> bool:
        """Whether `pulumi up` acts on it. It can adopt what its state lacks, but not delete it."""
        if self.action == "delete":
            return self.is_in_state
        return self.differs or not self.is_in_state


@dataclass(frozen=True)
class Plan:
    """What a run does: one change for each object and label patch, and whether it may go ahead."""

    owner: str
    # Every object that is requested or ours, and then every label patch. Each part is sorted.
    changes: tuple[PlannedChange, ...] = ()
    # Includes the reason for every subject that was held, deferred or skipped.
    findings: tuple[Finding, ...] = ()
    # Pulumi's state or, where it was not read, the state that the cluster implies.
    state: StackState = field(default_factory=StackState)
    # Why the plan must not be applied, in one line or several.
    stop: str | None = None
    # The subjects that are held, whether or not they have objects.
    held_subjects: frozenset[Ref] = frozenset()
    # The objects and patched Services that the API server would not let us write.
    refused: frozenset[Ref] = frozenset()
    # What `state.losses` becomes.
    losses: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def objects(self) -> tuple[Resource, ...]:
        """The objects that the program registers."""
        return tuple(
            change.planned for change in self.changes if change.planned and not change.is_patch
        )

    @cached_property
    def patches(self) -> tuple[LabelPatch, ...]:
        """The label patches that the program registers."""
        return tuple(
            LabelPatch(change.ref, change.planned.labels)
            for change in self.changes
            if change.planned and change.is_patch
        )

    @cached_property
    def present(self) -> tuple[Resource, ...]:
        """Our objects as the cluster has them. Applying the plan replaces them with `objects`."""
        return self._ours_in_cluster(is_patch=False)

    @cached_property
    def patched(self) -> tuple[Resource, ...]:
        """Other people's Services that carry a label patch of ours now."""
        return self._ours_in_cluster(is_patch=True)

    @property
    def writes(self) -> list[PlannedChange]:
        """The changes that alter the cluster, through `up` or through `prune` after it."""
        return [change for change in self.changes if change.differs]

    def refs(self, action: Action) -> set[Ref]:
        """Returns the objects and the patched Services that have this action."""
        return {change.ref for change in self.changes if change.action == action}

    def _ours_in_cluster(self, is_patch: bool) -> tuple[Resource, ...]:
        return tuple(
            change.live
            for change in self.changes
            if change.live and change.is_ours and change.is_patch == is_patch
        )
