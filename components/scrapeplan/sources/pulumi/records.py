"""The resources of a Pulumi program, as its stack's state and its preview have them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from scrapeplan.inventory.resources import FieldPath, Json

RELEASE_TYPE = "kubernetes:helm.sh/v3:Release"


class Position(NamedTuple):
    """The line of a program that declares a resource."""

    # An absolute path in the working tree.
    file: Path
    line: int


@dataclass(frozen=True, eq=False)
class StackResource:
    """One resource of a stack, in its state or in its preview."""

    urn: str
    # Such as kubernetes:apps/v1:Deployment.
    type: str
    # As the provider has checked them. A value that the preview does not know is `names.UNKNOWN`,
    # even in place of a list or a mapping. A secret has a stand-in from `Session.masks`, except in
    # a Secret, whose values the inventory drops as it does those of any other source.
    inputs: Json = field(repr=False)
    # The paths of the inputs that Pulumi marks as secret.
    secret: tuple[FieldPath, ...] = ()
    # The URNs of its parent and of its provider.
    parent: str = ""
    provider: str = ""
    # The key of the cluster that its provider writes to. Empty for the current context's.
    cluster: str = ""
    # Its provider's namespace, for objects that name none. Empty if the provider has none.
    namespace: str = ""
    # The repository's lines that led to it, the innermost call first.
    frames: tuple[Position, ...] = ()
    # It only groups other resources, as a Chart does.
    is_component: bool = False
    # The object stays in the cluster when the resource is deleted.
    is_retained: bool = False
    # `pulumi up` replaces this resource under the same name, and deletes the old one afterwards.
    is_deleted_last: bool = False
    # The program declares it inside an `apply`.
    is_in_apply: bool = False
    # When `pulumi up` last changed it.
    modified: datetime | None = None


@dataclass(frozen=True, slots=True)
class Program:
    """A program's Kubernetes resources by URN, before and after `pulumi up`."""

    # The absolute path of the folder with its Pulumi.yaml.
    folder: Path
    stack: str
    state: Mapping[str, StackResource] = field(default_factory=dict)
    # A resource that the preview could not show is here as the state has it.
    preview: Mapping[str, StackResource] = field(default_factory=dict)
    # The charts that have no children in the preview, and the resources in a skipped `apply`.
    unseen: Sequence[StackResource] = ()
    # The name of each provider in use, with the key of its cluster.
    providers: Sequence[tuple[str, str]] = ()
