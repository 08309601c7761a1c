"""Requests in the pod templates of custom resources whose pods are not predicted."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import annotated, keys
from scrapeplan.intents.conventions import CONVENTIONS
from scrapeplan.intents.records import Annotations, RequestPlace
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import FieldPath, Json, dotted

NOT_PREDICTED = Check("intent/not-predicted", "warning")

# The field of a custom resource's stored body that holds the result of `pod_annotations`.
FIELD = "scrapeplan/podAnnotations"

# Custom resources keep pod templates at different paths, but use the same words in those paths.
_OF_PODS = re.compile(
    r"(?i).*((template|pod)\w*(\[\d+\])?\.(metadata\.)?annotations|\.podAnnotations)"
)
_OF_OTHERS = re.compile(r"(?i).*(service|ingress|claim|secret)\w*\.(metadata\.)?annotations")
# What a chart does with its values is known only from rendering it.
_VALUES = ("values", "valuesObject")


def pod_annotations(value: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Json]]:
    """Yields the annotations that we read, of each pod template in an object of any kind."""
    if isinstance(value, list):
        for i, item in enumerate(value):
            yield from pod_annotations(item, (*path, i))
    elif isinstance(value, dict) and path[-1:] in (("annotations",), ("podAnnotations",)):
        if _OF_PODS.fullmatch(dotted(path)) and not _OF_OTHERS.fullmatch(dotted(path)):
            known = {key: text for key, text in value.items() if keys.is_read(key)}
            if known:
                yield path, known
    elif isinstance(value, dict):
        for key, inner in value.items():
            if isinstance(inner, dict | list) and key not in _VALUES:
                yield from pod_annotations(inner, (*path, key))


def findings(inventory: Inventory, conventions: Collection[str]) -> Iterator[Finding]:
    """Yields a finding for each custom resource that asks for a scrape of unpredictable pods."""
    enabled = [convention for convention in CONVENTIONS if convention.name in conventions]
    if "Pod" in inventory.listed:
        return  # The cluster is a source, so these pods get their monitor once they run.
    for resource in inventory.custom:
        templates = (
            Annotations(resource.ref, values, RequestPlace(resource, path))
            for path, values in resource.body.get(FIELD, ())
            if str(values.get(annotated.IGNORE_KEY)).lower() != "true"
        )
        requests = (
            annotated.read_convention(convention, template)
            for template in templates
            for convention in enabled
        )
        if first := next(filter(None, requests), None):
            message = (
                "not predicted: its pod template asks for a scrape, but the pods of a "
                f"{resource.ref.kind} of {resource.body['apiVersion']} are not known from files, "
                "so no monitor is generated"
            )
            fix = "Add the cluster to the sources, or write a PodMonitor for its pods."
            yield NOT_PREDICTED.finding(resource.ref, message, fix, first.place.locate())
