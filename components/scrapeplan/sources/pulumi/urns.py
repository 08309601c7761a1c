"""The identity of our objects in Pulumi's state. Pulumi destroys an object whose URN changes.

A URN is `urn:pulumi:STACK::PROJECT::PARENT_TYPE$TYPE::NAME`.
"""

from typing import NamedTuple

from scrapeplan.inventory import kinds
from scrapeplan.inventory.resources import Ref

STACK_TYPE = "pulumi:pulumi:Stack"
STACK_MONITORS_TYPE = "scrapeplan:index:StackMonitors"
WORKLOAD_MONITOR_TYPE = "scrapeplan:index:WorkloadMonitor"
# The name of the provider, and its cluster identifier. A change in either replaces every object.
PROVIDER_NAME = "scrapeplan"

_PATCH = "Patch"


class Urn(NamedTuple):
    # The parents' types and then the resource's own, joined by `$`.
    types: str
    name: str

    @property
    def type(self) -> str:
        return self.types.rpartition("$")[2]

    @property
    def is_planned(self) -> bool:
        """Whether it is an object or a label patch of StackMonitors."""
        return f"{STACK_MONITORS_TYPE}$kubernetes:" in self.types

    @property
    def is_scaffolding(self) -> bool:
        """Whether it is the stack, a provider or StackMonitors, which are not in the cluster."""
        return self.type.startswith("pulumi:") or self.type == STACK_MONITORS_TYPE

    @property
    def is_patch(self) -> bool:
        return self.type.endswith(_PATCH)

    @property
    def ref(self) -> Ref:
        """The object that it writes, if its name came from `resource_name`."""
        namespace, _, name = self.name.rpartition("/")
        return Ref(self.type.rpartition(":")[2].removesuffix(_PATCH), namespace, name)


def parse(urn: str) -> Urn:
    return Urn(*urn.split("::", 3)[2:])


def planned(ref: Ref, is_patch: bool) -> Urn:
    """Returns the URN that StackMonitors gives an object, or a patch of it."""
    return Urn(f"{STACK_MONITORS_TYPE}${type_token(ref.kind, is_patch)}", resource_name(ref))


def target_pattern(component: str, urn: Urn) -> str:
    """Returns a `--target` for one resource in the component's stack, in the state yet or not.

    A refresh fails on a literal URN that the state lacks. This `*` can only match nothing.
    """
    stack, project, *_ = component.removeprefix("urn:pulumi:").split("::")
    return f"urn:pulumi*:{stack}::{project}::{urn.types}::{urn.name}"


def resource_name(ref: Ref) -> str:
    """Returns the name that StackMonitors registers an object, or a patch of it, under."""
    return ref.qualified


def type_token(kind: str, is_patch: bool = False) -> str:
    """Returns the provider's type for a kind, such as `kubernetes:core/v1:Service`."""
    api_version = kinds.KINDS[kind].api_version
    group_version = api_version if "/" in api_version else f"core/{api_version}"
    return f"kubernetes:{group_version}:{kind}{_PATCH if is_patch else ''}"


def kind_of(token: str) -> str | None:
    """Returns the kind that a type writes, if we use it. Typed classes and YAML share one form."""
    package, api_version, kind = [*token.split(":"), "", ""][:3]
    is_used = package == "kubernetes" and kinds.is_used(api_version.removeprefix("core/"), kind)
    return kind if is_used else None
