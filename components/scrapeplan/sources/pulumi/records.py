"""The resources of a Pulumi program, as its stack's state and its preview have them."""

from collections.abc import Sequence
from dataclasses import dataclass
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
    """One resource of a stack, with no secret left in it."""

    urn: str
    # Such as kubernetes:apps/v1:Deployment.
    type: str
    # As the provider has checked them, so with any name that it generated. A value that the
    # preview does not know is `names.UNKNOWN`, even in place of a list or a mapping. A secret has
    # a stand-in from `Session.masks`, which is equal for equal secrets.
    inputs: Json
    # The paths of the inputs that are unknown, and of those that Pulumi marks as secret.
    unknown: tuple[FieldPath, ...] = ()
    secret: tuple[FieldPath, ...] = ()
    # The URN of the component or chart that it belongs to.
    parent: str | None = None
    # The cluster that its provider writes to. Empty for that of the current kubeconfig context.
    cluster: str = ""
    # Its provider's namespace, for objects that name none. Empty if the provider has none.
    namespace: str = ""
    # The nearest line in the repository, if Pulumi knows one.
    position: Position | None = None
    # The object stays in the cluster when the resource is deleted.
    is_retained: bool = False
    # When `pulumi up` last changed it.
    modified: datetime | None = None
    # The top-level inputs that depend on a resource which the preview creates or changes.
    pending: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Program:
    """A program's Kubernetes resources, before and after `pulumi up`."""

    # The absolute path of the folder with its Pulumi.yaml.
    folder: Path
    stack: str
    state: Sequence[StackResource] = ()
    preview: Sequence[StackResource] = ()
