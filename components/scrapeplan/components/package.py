"""The Pulumi package `scrapeplan`, which offers WorkloadMonitor to programs in any language.

Pulumi can infer a schema from a class, but not a port that is a number or a name. So the schema
comes from the models that validate the arguments.
"""

import json
import logging
import sys

import pulumi
import pulumi.provider

from scrapeplan.components.workload_monitor import WorkloadMonitor
from scrapeplan.inventory import kinds
from scrapeplan.inventory.resources import Json
from scrapeplan.pipeline.workload_monitors import Arguments
from scrapeplan.sources.pulumi import urns

_NAME = "scrapeplan"
# Pulumi puts the git tag or commit in its place.
_VERSION = "0.0.0"
_TEXT_MAP = {"type": "object", "additionalProperties": {"type": "string"}}
_DESCRIPTIONS = {
    "workload": "A Deployment, StatefulSet or other workload resource, or its manifest.",
    "endpoints": "What to scrape. By default, what the workload's annotations ask for.",
    "job": "The targets' job label. Give it if Pulumi makes up the workload's name.",
    "labels": "Fixed labels for the targets.",
    "limits": "The operator's limits, such as sampleLimit.",
    "monitorLabels": "The labels that Prometheus selects monitors on.",
}


def serve() -> None:
    """Serves the package to the Pulumi engine whose address is on the command line."""
    # An error reaches the engine once. asyncio would repeat it for every Output that it has failed.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    for module in {urns.type_token(kind).split(":")[1] for kind in kinds.BUILT_IN_WORKLOADS}:
        pulumi.runtime.register_resource_module("kubernetes", module, _WorkloadModule())
    pulumi.provider.main(_Provider(_VERSION, json.dumps(schema())), sys.argv[1:])


def schema() -> Json:
    """Returns the package's schema, from which Pulumi generates the SDK for each language."""
    model = Arguments.model_json_schema()
    # The model has the fields of `limits` beside the other arguments.
    limits = dict(model["properties"])
    inputs = {name: _type_of(limits.pop(name)) for name in ("endpoints", "job", "labels")}
    inputs |= {
        "workload": {"$ref": "pulumi.json#/Any"},
        "limits": _type_of({"$ref": "Limits"}),
        "monitorLabels": _TEXT_MAP,
    }
    component = {
        "description": "A headless Service and a ServiceMonitor for a workload.",
        "isComponent": True,
        "inputProperties": {
            name: inputs[name] | {"description": text} for name, text in _DESCRIPTIONS.items()
        },
        "requiredInputs": ["workload"],
        "properties": {"name": {"type": "string", "description": "The name of both objects."}},
        "required": ["name"],
    }
    objects = model["$defs"] | {"Limits": {"properties": limits}}
    return {
        "name": _NAME,
        "version": _VERSION,
        "description": "Prometheus scrape targets as code",
        "language": {name: {"respectSchemaVersion": True} for name in ("go", "nodejs", "python")},
        "resources": {urns.WORKLOAD_MONITOR_TYPE: component},
        "types": {f"{_NAME}:index:{name}": _object_type(found) for name, found in objects.items()},
    }


def _object_type(model: Json) -> Json:
    """Returns Pulumi's type for a model's JSON schema."""
    properties = {name: _type_of(field) for name, field in model["properties"].items()}
    return {"type": "object", "properties": properties, "required": model.get("required", [])}


def _type_of(field: Json) -> Json:
    """Returns Pulumi's type for a field's JSON schema."""
    match field:
        case {"anyOf": [inner, {"type": "null"}]}:
            return _type_of(inner)
        case {"$ref": reference}:
            return {"$ref": f"#/types/{_NAME}:index:{reference.rpartition('/')[2]}"}
        case {"type": [*choices]}:
            return {"oneOf": [{"type": choice} for choice in choices]}
        case {"type": "array", "items": item}:
            return {"type": "array", "items": _type_of(item)}
        case {"type": "object", "additionalProperties": value}:
            return {"type": "object", "additionalProperties": _type_of(value)}
    return {"type": field["type"]}


class _Provider(pulumi.provider.Provider):
    def construct(
        self,
        name: str,
        resource_type: str,
        inputs: pulumi.Inputs,
        options: pulumi.ResourceOptions | None = None,
    ) -> pulumi.provider.ConstructResult:
        """Creates a WorkloadMonitor, the package's only resource, for the engine."""
        given: Json = dict(inputs)
        monitor = _PackagedMonitor(
            name,
            workload=given.get("workload", {}),
            endpoints=given.get("endpoints"),
            job=given.get("job"),
            labels=given.get("labels"),
            limits=given.get("limits"),
            monitor_labels=given.get("monitorLabels"),
            opts=options,
        )
        return pulumi.provider.ConstructResult(monitor.urn, {"name": monitor.name})


class _PackagedMonitor(WorkloadMonitor):
    def _error(self, message: str) -> Exception:
        """Returns the one kind of error that a provider passes on with no traceback."""
        return pulumi.InputPropertiesError(self._attributed(message), errors=[])


class _WorkloadModule(pulumi.runtime.ResourceModule):
    """Turns a reference to a program's workload into a resource with that workload's state.

    The classes of pulumi_kubernetes do that only if the program's SDK is no newer than ours.
    """

    def version(self) -> None:
        return None

    def construct(self, name: str, typ: str, urn: str) -> pulumi.Resource:
        outputs = dict.fromkeys(("kind", "metadata", "spec"))
        return pulumi.CustomResource(typ, name, outputs, pulumi.ResourceOptions(urn=urn))
