"""Gives WorkloadMonitor the manifest of a workload, whose values may be unknown or secret."""

from collections.abc import Mapping
from typing import Any

import pulumi
from pydantic.alias_generators import to_camel

from scrapeplan.intents import keys
from scrapeplan.inventory.resources import Json

Workload = pulumi.Resource | Mapping[str, Any] | pulumi.Output[Any]

# Mappings whose keys are the user's own words, and not field names.
_FREE_FORM = ("annotations", "labels", "matchLabels")
# The fields of a workload that its ServiceMonitor is built from.
_READ = ("hostNetwork", "kind", "labels", "name", "namespace", "ports", "restartPolicy", "selector")
# The fields of a workload that hold one of `_READ` further down.
_PARENTS = ("containers", "initContainers", "jobTemplate", "metadata", "spec", "template")


def identity(workload: Workload) -> pulumi.Output[Json]:
    """Returns the workload's kind, namespace and name, even where all the rest is unknown."""
    known = manifest(workload, "kind", "metadata")
    return pulumi.Output.unsecret(known.apply(_identity, run_with_unknowns=True))


def manifest(workload: Workload, *fields: str) -> pulumi.Output[Json]:
    """Returns some fields of a workload, spelt as in a manifest.

    It is unknown only if a value that bears on scraping is, and not for an image yet to be built.
    It is secret if any value in those fields is, since the SDK does not tell which.
    """

    def picked(given: Any) -> Any:
        if isinstance(given, pulumi.Resource):
            given = vars(given)
        if not isinstance(given, Mapping):
            return given
        return pulumi.Output.all(**{field: given.get(field) for field in fields})

    def cleaned(known: Any) -> Any:
        return _without_unread_unknowns(_as_manifest(known))

    whole: pulumi.Output[Any] = pulumi.Output.from_input(workload)
    return whole.apply(picked, run_with_unknowns=True).apply(cleaned, run_with_unknowns=True)


def _identity(known: Any) -> Any:
    """Returns a manifest's kind, namespace and name, or nothing if it is no manifest."""
    if not isinstance(known, dict) or not isinstance(metadata := known.get("metadata", {}), dict):
        return known if pulumi.contains_unknowns(known) else {}
    return {"kind": known.get("kind")} | {key: metadata.get(key) for key in ("namespace", "name")}


def _as_manifest(value: Any, key: str = "") -> Any:
    """Returns the SDK's typed output as a manifest, with camelCase keys and 80 for 80.0."""
    if isinstance(value, Mapping):
        is_labels = key == "selector" and all(isinstance(item, str) for item in value.values())
        if key in _FREE_FORM or is_labels:
            return dict(value)
        fields = (
            (to_camel(name) if "_" in name else name, inner)
            for name, inner in value.items()
            if inner is not None
        )
        return {field: _as_manifest(inner, field) for field, inner in fields}
    if isinstance(value, list | tuple):
        return [_as_manifest(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _without_unread_unknowns(value: Any) -> Any:
    """Returns a part of a manifest without the unknown values that no monitor depends on."""
    if isinstance(value, list):
        return [_without_unread_unknowns(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, inner in value.items():
        if key in (*_PARENTS, "annotations"):
            kept[key] = _without_unread_unknowns(inner)
        elif key in _READ or keys.is_read(key) or not pulumi.contains_unknowns(inner):
            kept[key] = inner
    return kept
