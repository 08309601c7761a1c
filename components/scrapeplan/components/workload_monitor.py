"""The component that monitors one workload of someone's own Pulumi program."""

from collections.abc import Mapping, Sequence
from typing import Any

import pulumi
from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from scrapeplan.components import diagnostics, resources
from scrapeplan.intents.records import RequestPlace, Subject
from scrapeplan.intents.specs import Scraping
from scrapeplan.inventory import kinds, ownership, shapes
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operator import monitors
from scrapeplan.inventory.resources import Json, Ref, Resource, dotted
from scrapeplan.inventory.shape_checking import ShapeError
from scrapeplan.parsing import validation
from scrapeplan.plan import names
from scrapeplan.plan.desired import drafts, for_workloads
from scrapeplan.settings import EndpointDefaults
from scrapeplan.sources.pulumi import urns
from scrapeplan.targets.operator import bounds
from scrapeplan.targets.operator.rejections import rejection

_Workload = pulumi.Resource | Mapping[str, Any] | pulumi.Output[Any]

# The provider marks an object whose name it has given a random suffix.
_AUTONAMED = "pulumi.com/autonamed"
# Mappings whose keys are the user's own words, and not field names.
_FREE_FORM = ("annotations", "labels", "matchLabels")


class WorkloadMonitor(pulumi.ComponentResource):
    """A headless Service and a ServiceMonitor for a workload. Any value may be an Output.

    :param workload: A Deployment, StatefulSet or other workload resource, or its manifest.
    :param endpoints: As in a Monitor spec, such as `[{"port": 9102, "path": "/metrics"}]`.
    :param job: The targets' `job` label. By default, the workload's name. Give it if Pulumi
        makes that name up.
    :param labels: Fixed labels for the targets.
    :param limits: The operator's limits, such as `{"sampleLimit": 10000}`.
    :param monitor_labels: The labels that Prometheus selects monitors on.
    """

    #: The name of both objects.
    name: pulumi.Output[str]

    def __init__(
        self,
        resource_name: str,
        *,
        workload: _Workload,
        endpoints: pulumi.Input[Sequence[pulumi.Input[Mapping[str, Any]]]],
        job: pulumi.Input[str] | None = None,
        labels: pulumi.Input[Mapping[str, pulumi.Input[str]]] | None = None,
        limits: pulumi.Input[Mapping[str, Any]] | None = None,
        monitor_labels: pulumi.Input[Mapping[str, pulumi.Input[str]]] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(urns.WORKLOAD_MONITOR_TYPE, resource_name, None, opts)
        self._logical_name = resource_name
        # Names depend on the workload's identity alone. If they were unknown whenever an image
        # tag is, every such preview would show a replacement.
        identity = _manifest_fields(workload, "kind", "metadata")
        subject = identity.apply(self._workload_ref)
        if job is None:
            identity.apply(self._warn_of_generated_name)
        asked = {"endpoints": endpoints, "job": job, "labels": labels}
        specs = pulumi.Output.all(
            identity, _manifest_fields(workload, "spec"), asked, limits or {}
        ).apply(lambda known: self._build_specs(*known))
        self.name = subject.apply(lambda ref: names.object_name(ref, resource_name))
        constant = drafts.headless_service({}, [])
        service = constant | {key: specs["Service"][key] for key in ("selector", "ports")}
        self._register_child("Service", subject, {ownership.MONITOR_LABEL: self.name}, service)
        self._register_child(
            "ServiceMonitor", subject, monitor_labels or {}, specs["ServiceMonitor"]
        )
        self.register_outputs({"name": self.name})

    def _register_child(
        self, kind: str, subject: pulumi.Output[Ref], labels: Any, spec: Any
    ) -> None:
        """Registers the component's Service or ServiceMonitor, with its name and owner label."""
        # An owner of its own, so that a stack's `prune` never takes these for leftovers.
        owner = names.owner(pulumi.get_project(), pulumi.get_stack(), self._logical_name)
        metadata = {
            "name": self.name,
            "namespace": subject.apply(lambda ref: ref.namespace or None),
            "labels": pulumi.Output.from_input(labels).apply(
                lambda known: {**known, ownership.OWNER_LABEL: owner}
            ),
            "annotations": {ownership.SUBJECT_ANNOTATION: subject.apply(ownership.subject_mark)},
        }
        fields = {"metadata": resources.for_provider(metadata), "spec": spec}
        resources.register(self._logical_name, kind, fields, pulumi.ResourceOptions(parent=self))

    def _workload_ref(self, identity: Json) -> Ref:
        """Returns the workload's reference. Raises unless it is a named built-in workload."""
        kind, metadata = identity.get("kind"), identity.get("metadata", {})
        if kind not in kinds.BUILT_IN_WORKLOADS or not metadata.get("name"):
            raise self._error(f"workload must be a named {', '.join(kinds.BUILT_IN_WORKLOADS)}.")
        return Ref(kind, metadata.get("namespace", ""), metadata["name"])

    def _warn_of_generated_name(self, identity: Json) -> None:
        metadata = identity.get("metadata", {})
        if _AUTONAMED in metadata.get("annotations", {}) or metadata.get("generateName"):
            message = (
                f'WorkloadMonitor "{self._logical_name}": the targets get the generated name '
                f'"{metadata.get("name")}" as their job, which changes when the workload is '
                f'replaced. Pass job="{self._logical_name}".'
            )
            pulumi.log.warn(diagnostics.escaped(message), self)

    def _build_specs(
        self, identity: Json, workload: Json, asked: Json, limits: Json
    ) -> dict[str, Json]:
        """Returns the specs of the Service and the ServiceMonitor, by kind. Raises on bad input."""
        ref = self._workload_ref(identity)
        try:
            member = Resource(ref, shapes.conform(workload | {"metadata": {}}, ref.kind))
            scraping = Scraping.model_validate({**limits, **asked})
            intent = scraping.intent(Subject(ref, (member,)), RequestPlace(member))
            name = names.object_name(ref, self._logical_name)
            built = for_workloads.draft(intent, name, EndpointDefaults()).objects
            monitor = built[-1]
        except ShapeError as error:
            raise self._error(f"workload.{dotted(error.path)} {error}.") from None
        except ValidationError as error:
            faults = validation.faults(error)
            raise self._error(
                " ".join(f"{fault.message}. {fault.fix}" for fault in faults)
            ) from None
        except drafts.UnbuildableError as error:
            raise self._error(f"{error.finding.message}. {error.finding.fix}") from None
        if monitor.ref.kind != "ServiceMonitor":
            raise self._error("no Service can select these pods. Give the workload matchLabels.")
        if excess := bounds.excess(monitors.of(monitor)):
            raise self._error(f"{excess.reason}. {excess.fix}")
        if rejected := rejection(monitor, None, Inventory()):
            raise self._error(f"{rejected.consequence('it')}. {rejected.fix}")
        return {resource.ref.kind: resource.spec for resource in built}

    def _error(self, message: str) -> pulumi.RunError:
        return pulumi.RunError(
            diagnostics.escaped(f'WorkloadMonitor "{self._logical_name}": {message}')
        )


def _manifest_fields(workload: _Workload, *fields: str) -> pulumi.Output[Json]:
    """Some fields of a workload, spelt as in a manifest.

    A secret environment variable makes a whole spec secret, but only labels and ports are used.
    """

    def picked(known: pulumi.Resource | Mapping[str, Any]) -> Any:
        given = known if isinstance(known, Mapping) else vars(known)
        return pulumi.Output.all(**{field: given.get(field) for field in fields})

    resolved: pulumi.Output[Any] = (
        workload.apply(picked) if isinstance(workload, pulumi.Output) else picked(workload)
    )
    return pulumi.Output.unsecret(resolved.apply(_as_manifest))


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
