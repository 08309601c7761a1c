"""Whether an object can be judged although some of its values are unknown or secret."""

import re
from collections.abc import Callable, Iterator, Mapping

from scrapeplan.errors import InputError
from scrapeplan.inventory import kinds
from scrapeplan.inventory.kubernetes.names import UNKNOWN
from scrapeplan.inventory.outlines import ABOUT_METRICS
from scrapeplan.inventory.resources import FieldPath, Json, Origin, Ref, as_text, dotted
from scrapeplan.sources import manifests
from scrapeplan.sources.rendering import unknown_values
from scrapeplan.sources.rendering.deployers.secret_placeholders import has_stand_in
from scrapeplan.sources.rendering.records import (
    changed_paths,
    leaves,
    mapping,
    value_at,
    with_value,
)

# Lists, mappings and numbers that no target depends on. The unknown text cannot stand for them.
_IRRELEVANT = re.compile(
    r".*\.(env|envFrom|resources|volumes|volumeMounts|\w+Probe|imagePullSecrets|securityContext"
    r"|affinity|tolerations|ownerReferences|loadBalancerSourceRanges|nodePort)(\[\d+\])?"
)
_VALUES = (("data",), ("stringData",), ("binaryData",))
# In objects of these kinds, only the fields that select, name and annotate pods decide a target.
_PLAIN_KINDS = (*kinds.WORKLOADS, "Service", "Namespace", "ConfigMap", "Secret")
_DESCRIPTIVE = re.compile(r"metadata\..*|spec\.(externalUrl|image)|.*\.annotations\..*")
_SELECTING = re.compile(r"metadata\.(name|namespace)|.*(metadata\.labels|[sS]elector)\..*|.*\.expr")
_IMAGE_OR_RESOURCES = re.compile(r".*ontainers\[\d+\]\.(image|resources\b.*)")
_CONTAINER_NAME = re.compile(r".*ontainers\[\d+\]\.name")
# What a label that nothing selects on is taken to be.
_UNKNOWN_LABEL = "unknown"


def settled(body: Json, old: Json | None, is_selected_on: Callable[[str], bool]) -> Json:
    """Returns an object with a usable value for each unknown one that scraping does not need.

    `old` is the object in the state, and `is_selected_on` tells if anything reads a label's key.
    """
    for path, value in leaves(body) if unknown_values.occur_in(body) else ():
        if value != UNKNOWN:
            continue
        earlier = value_at(old, path)
        if path in _VALUES:
            body = with_value(
                body, path, dict.fromkeys(mapping(old, "data") | mapping(earlier), UNKNOWN)
            )
        elif _IRRELEVANT.fullmatch(dotted(path)):
            body = with_value(
                body, path, {} if earlier is None and isinstance(path[-1], int) else earlier
            )
        elif path[-3:-1] == ("metadata", "labels") and not is_selected_on(str(path[-1])):
            body = with_value(body, path, earlier or _UNKNOWN_LABEL)
    return body


def first_needed(body: Json) -> FieldPath | None:
    """Returns the path of an unknown value without which an object cannot be judged, if any."""
    if path := unknown_values.first_decisive_path(body):
        return path
    if not (unknown_values.occur_in(body) and kinds.is_used(body["apiVersion"], body["kind"])):
        return None
    paths = [path for path, value in leaves(body) if unknown_values.occur_in(value)]
    is_read_whole = unknown_values.must_be_certain(body) and body["kind"] not in _PLAIN_KINDS
    for path in paths:
        field = dotted(path)
        if _CONTAINER_NAME.fullmatch(field) or (
            is_read_whole and not _DESCRIPTIVE.fullmatch(field)
        ):
            return path
    # The unknown text may also stand for a whole mapping, or for one word out of a fixed few.
    try:
        refusals = manifests.inventory_of([(body, Origin("", lambda _: 1))], "default").refusals
    except InputError:
        return min(paths, key=len, default=None)
    return next((refusal.path for refusal in refusals if refusal.path in paths), None)


def first_secret_selector(body: Json) -> FieldPath | None:
    """Returns the path of a secret in a name, a label, a selector, a query or a `job`, if any."""
    if not (unknown_values.must_be_certain(body) and has_stand_in(as_text(body))):
        return None
    for path, value in leaves(body):
        is_job = path[-1] == "replacement" and value_at(body, (*path[:-1], "targetLabel")) == "job"
        if (is_job or _SELECTING.fullmatch(dotted(path))) and has_stand_in(as_text(value)):
            return path
    return None


def edited_paths(old: Json, new: Json) -> Iterator[FieldPath]:
    """Yields an object's changed fields, but for images, resources and scaling that leaves pods."""
    for path in changed_paths(old, new):
        is_scaling = path == ("spec", "replicas") and value_at(new, path) != 0
        if not (is_scaling or _IMAGE_OR_RESOURCES.fullmatch(dotted(path))):
            yield path


def risky_changes(before: Mapping[Ref, Json], after: Mapping[Ref, Json]) -> list[Ref]:
    """Returns the objects whose change could cost another object its targets."""
    risky = []
    for ref, body in {**before, **after}.items():
        old, new = before.get(ref), after.get(ref)
        if old == new or not unknown_values.must_be_certain(body) or ref.kind == "PrometheusRule":
            continue
        if old is None:
            # A new network policy can take a target away. A new workload or monitor cannot.
            is_risky = ref.kind not in (*_PLAIN_KINDS, *kinds.MONITORS)
        elif new is None:
            is_risky = ref.kind not in ("ConfigMap", "Secret")
        else:
            is_risky = any(_bears_on_scraping(old, new, path) for path in edited_paths(old, new))
        if is_risky:
            risky.append(ref)
    return risky


def _bears_on_scraping(old: Json, new: Json, path: FieldPath) -> bool:
    if new["kind"] not in _PLAIN_KINDS or unknown_values.is_decisive(new, path):
        return True
    # It is a variable's name, beside its `value`, that speaks of metrics.
    setting = path[:-1] if path[-1] == "value" else path
    return bool(ABOUT_METRICS.search(as_text([value_at(side, setting) for side in (old, new)])))


def may_affect(changed: Ref, other: Ref) -> bool:
    """Returns whether one object may bear on the targets or the alerts of another."""
    if changed.kind not in _PLAIN_KINDS or other.kind not in _PLAIN_KINDS:
        return True
    return (changed.namespace or changed.name) == (other.namespace or other.name)
