"""Whether an object can be judged although the preview does not know all of its values."""

import re
from collections.abc import Callable

from scrapeplan.errors import InputError
from scrapeplan.inventory import kinds
from scrapeplan.inventory.kubernetes.names import UNKNOWN
from scrapeplan.inventory.resources import FieldPath, Json, Origin, as_text, dotted
from scrapeplan.sources import manifests
from scrapeplan.sources.rendering import unknown_values
from scrapeplan.sources.rendering.deployers.secret_placeholders import has_stand_in
from scrapeplan.sources.rendering.records import leaves, mapping, value_at, with_value

# Lists, mappings and numbers that no target depends on. The unknown text cannot stand for them.
_IRRELEVANT = re.compile(
    r".*\.(env|envFrom|resources|volumes|volumeMounts|\w+Probe|imagePullSecrets|securityContext"
    r"|affinity|tolerations|ownerReferences|loadBalancerSourceRanges|nodePort)(\[\d+\])?"
)
_VALUES = (("data",), ("stringData",), ("binaryData",))
# In objects of these kinds, only the fields that select, name and annotate pods decide a target.
_PLAIN_KINDS = (*kinds.WORKLOADS, "Service", "Namespace", "ConfigMap", "Secret")
_DESCRIPTIVE = re.compile(r"metadata\..*|spec\.(externalUrl|image)|.*\.annotations\..*")
_SELECTING = re.compile(r"metadata\.(name|namespace)|.*(metadata\.labels|[sS]elector)\..*")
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
    """Returns the path of a secret in a name, a label or a selector, if the object has one."""
    if not (unknown_values.must_be_certain(body) and has_stand_in(as_text(body))):
        return None
    secret = (path for path, value in leaves(body) if has_stand_in(as_text(value)))
    return next((path for path in secret if _SELECTING.fullmatch(dotted(path))), None)
