"""The unknown values of a `helm.v3.Release`, which the provider leaves out of a preview.

Up to version 4.29 it takes them for nulls. A key with an unknown value then looks deleted or, if
it is new, leaves no sign in the step, its diff or the plan. Only Pulumi's trace of its calls to
the provider has the values as the program gave them.
"""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from scrapeplan.inventory.kubernetes.names import UNKNOWN
from scrapeplan.inventory.resources import Json
from scrapeplan.sources.pulumi import values
from scrapeplan.sources.pulumi.records import RELEASE_TYPE
from scrapeplan.sources.rendering.records import leaves, mapping

# The trace holds secrets, so it goes to a pipe and is never shown.
TRACE_TO_STDERR = {"PULUMI_DEBUG_GRPC": "/dev/stderr"}
_CHECK = "/pulumirpc.ResourceProvider/Check"


def releases_in_doubt(preview: Json) -> list[str]:
    """Returns the URNs of the Releases whose values use an output that may not be known yet."""
    steps = [step for step in preview.get("steps") or () if step.get("newState")]
    changing = {step["urn"] for step in steps if step["op"] not in ("same", "read")}
    # The outputs of a component, or of a resource that is only read, may come from any other.
    settled = {
        step["urn"]
        for step in steps
        if (step["op"] == "same" and step["newState"].get("custom"))
        or step["newState"].get("type") == "pulumi:pulumi:StackReference"
    }
    urns = []
    for step in steps:
        dependencies = mapping(step, "newState", "propertyDependencies")
        used = {urn for key in ("values", "valueYamlFiles") for urn in dependencies.get(key) or ()}
        is_release = step["newState"].get("type") == RELEASE_TYPE
        if is_release and used - settled and changing - {step["urn"]}:
            urns.append(step["urn"])
    return urns


def given_values(trace: str, urns: Collection[str]) -> Json:
    """Returns each Release's values as the program gave them, by URN.

    They are unknown as a whole if a values file is, or if the trace lacks the Release.
    """
    given: Json = dict.fromkeys(urns, UNKNOWN)
    for line in trace.split("\n"):
        if _CHECK in line and RELEASE_TYPE in line:
            # Pulumi's own messages go to the same pipe.
            with suppress(ValueError):
                request = mapping(json.loads(line), "request")
                inputs = mapping(request, "news")
                files = values.revealed(inputs.get("valueYamlFiles"), [])
                if request.get("urn") in given and inputs and not _has_unknown(files):
                    given[request["urn"]] = inputs.get("values") or {}
    return given


def restored(previewed: Any, given: Any) -> Any:
    """Returns a preview's values with the unknown ones of `given` put back."""
    if not _has_unknown(given):
        return previewed
    if not isinstance(given, dict):
        return given  # A list is taken whole, since a dropped item shifts those after it.
    others = mapping(previewed)
    return others | {
        key: restored(others.get(key), value) for key, value in given.items() if _has_unknown(value)
    }


def _has_unknown(data: Any) -> bool:
    return any(value == UNKNOWN for _, value in leaves(data))
