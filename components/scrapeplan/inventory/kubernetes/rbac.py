"""Typed views of roles and their bindings.

A malformed role or binding must not stop a run that is about monitors, so a value of the wrong
type counts as absent.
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


class RbacRole(NamedTuple):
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
def role(resource: Resource) -> RbacRole:
    """Returns the typed view of a Role or ClusterRole."""
    rules = tuple(
        PolicyRule(
            as_texts(rule.get("verbs")),
            as_texts(rule.get("apiGroups")),
            as_texts(rule.get("resources")),
            bool(rule.get("resourceNames")),
            as_texts(rule.get("nonResourceURLs")),
        )
        for rule in as_mappings(resource.body.get("rules"))
    )
    written = as_mapping(resource.body.get("aggregationRule")).get("clusterRoleSelectors")
    selectors = map(shapes.as_selector, as_mappings(written))
    aggregates = tuple(selector for selector in selectors if selector is not None)
    return RbacRole(rules, "aggregationRule" in resource.body, aggregates)


@parsed_once
def binding(resource: Resource) -> Binding:
    """Returns the typed view of a RoleBinding or ClusterRoleBinding."""
    role_ref, namespace = as_mapping(resource.body.get("roleRef")), resource.ref.namespace
    kind = as_text(role_ref.get("kind"))
    subjects = tuple(
        Ref(
            _string_or_empty(subject.get("kind")),
            _string_or_empty(subject.get("namespace") or namespace),
            _string_or_empty(subject.get("name")),
        )
        for subject in as_mappings(resource.body.get("subjects"))
    )
    return Binding(
        Ref(kind, namespace if kind == "Role" else "", as_text(role_ref.get("name"))), subjects
    )


def _string_or_empty(value: object) -> str:
    return value if isinstance(value, str) else ""
