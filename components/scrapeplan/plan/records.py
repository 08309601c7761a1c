"""The plan: what should exist, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from scrapeplan.findings.records import Finding
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.plan.drafts import Patch


@dataclass(frozen=True, slots=True)
class StackState:
    """What a stack's Pulumi state holds. Whatever of it leaves the plan, Pulumi deletes."""

    # Objects, and patched Services, that would be deleted or unpatched.
    objects: frozenset[Ref] = frozenset()
    patches: frozenset[Ref] = frozenset()
    # The owner of the last run, which differs after the setting has changed.
    owner: str | None = None
    # Earlier ones that objects still had when that run began. It may not have got to them all.
    former_owners: frozenset[str] = frozenset()
    # The monitors that a watcher's runs have lost lately, and when, in seconds since 1970.
    losses: Mapping[str, float] = field(default_factory=dict, hash=False)

    @property
    def namespaces(self) -> set[str]:
        return {ref.namespace for ref in self.objects | self.patches}


@dataclass(frozen=True, slots=True)
class Plan:
    owner: str
    objects: tuple[Resource, ...] = ()
    patches: tuple[Patch, ...] = ()
    # Includes the reason for every subject that was held, deferred or skipped.
    findings: tuple[Finding, ...] = ()
    # Our objects as the cluster has them now. Applying the plan replaces these with `objects`.
    present: tuple[Resource, ...] = ()
    # Other people's Services that carry a label patch of ours now.
    patched: tuple[Resource, ...] = ()
    # Pulumi's state or, where it was not read, the one that the cluster implies.
    state: StackState = StackState()
    # Why the plan must not be applied, in one line or several.
    stop: str | None = None
    # Those of `objects` that are copies of what the cluster has, because their subject is held.
    held: frozenset[Ref] = frozenset()
    # Objects and patches that stay in the cluster when they leave the state.
    retained: frozenset[Ref] = frozenset()
    # Those of `retained` that are someone else's by now, and must not be written to.
    foreign: frozenset[Ref] = frozenset()
    # For each object that was edited by hand, a value that changes with each new edit.
    repairs: Mapping[Ref, str] = field(default_factory=dict)
    # For a shared monitor, the new monitors that must be created before it is written.
    prerequisites: Mapping[Ref, frozenset[Ref]] = field(default_factory=dict)
    # The subjects that are held, whether or not they have objects.
    held_subjects: frozenset[Ref] = frozenset()
    # The objects and patched Services that the API server would not let us write.
    refused: frozenset[Ref] = frozenset()
    # What `state.losses` becomes.
    losses: Mapping[str, float] = field(default_factory=dict)
