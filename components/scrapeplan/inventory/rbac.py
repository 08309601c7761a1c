"""Typed views of roles and their bindings.

A malformed one must not stop a run that is about monitors, so a value of the wrong type counts
as absent.
"""

from typing import NamedTuple

from scrapeplan.inventory import shapes
from scrapeplan.inventory.resources import (
    Json,
    Ref,
    Resource,
    as_mapping,
    as_mappings,
    as_text,
    as_texts,
    parsed_once,
)


class PolicyRule(NamedTuple):
    verbs: tuple[str, ...]
    api_groups: tuple[str, ...]
    resources: tuple[str, ...]
    has_resource_names: bool
    non_resource_urls: tuple[str, ...]


class Role(NamedTuple):
    """A Role or ClusterRole."""

    rules: tuple[PolicyRule, ...]
    is_aggregated: bool
    # The selectors of the ClusterRoles whose rules it takes on.
    aggregates: tuple[Json, ...]


class Binding(NamedTuple):
    """A RoleBinding or ClusterRoleBinding."""

    role: Ref
    # A subject that names no namespace has the binding's.
    subjects: tuple[Ref, ...]


@parsed_once
def role(resource: Resource) -> Role:
    """Returns the typed view of a Role or ClusterRole."""
    rules = tuple(
        PolicyRule(
            as_texts(each.get("verbs")),
            as_texts(each.get("apiGroups")),
            as_texts(each.get("resources")),
            bool(each.get("resourceNames")),
            as_texts(each.get("nonResourceURLs")),
        )
        for each in as_mappings(resource.body.get("rules"))
    )
    written = as_mapping(resource.body.get("aggregationRule")).get("clusterRoleSelectors")
    selectors = map(shapes.as_selector, as_mappings(written))
    aggregates = tuple(each for each in selectors if each is not None)
    return Role(rules, "aggregationRule" in resource.body, aggregates)


@parsed_once
def binding(resource: Resource) -> Binding:
    """Returns the typed view of a RoleBinding or ClusterRoleBinding."""
    named, home = as_mapping(resource.body.get("roleRef")), resource.ref.namespace
    kind = as_text(named.get("kind"))
    subjects = tuple(
        Ref(_string(e.get("kind")), _string(e.get("namespace") or home), _string(e.get("name")))
        for e in as_mappings(resource.body.get("subjects"))
    )
    return Binding(Ref(kind, home if kind == "Role" else "", as_text(named.get("name"))), subjects)


def _string(value: object) -> str:
    return value if isinstance(value, str) else ""
