"""The component that monitors one workload of someone's own Pulumi program."""

from collections.abc import Mapping, Sequence
from typing import Any

import pulumi

from scrapeplan.components import diagnostics, resources, workload_manifests
from scrapeplan.intents import rules
from scrapeplan.intents.records import Intent, RequestedScrape
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.pipeline import workload_monitors
from scrapeplan.plan import names
from scrapeplan.plan.desired import drafts
from scrapeplan.sources.pulumi import urns

# The provider marks an object whose name it has given a random suffix.
_AUTONAMED = "pulumi.com/autonamed"
# The fields of an endpoint that have no room for a secret.
_PLAIN_FIELDS = ("honorLabels", "interval", "scheme", "scrapeTimeout")
_HIDDEN = "The details are left out, since they may be secret."


class WorkloadMonitor(pulumi.ComponentResource):
    """A headless Service and a ServiceMonitor for a workload. Any value may be an Output.

    :param workload: A Deployment, StatefulSet or other workload resource, or its manifest.
    :param endpoints: As in a Monitor spec, such as `[{"port": 9102, "path": "/metrics"}]`. By
        default, what the workload's annotations ask for.
    :param job: The targets' `job` label. By default, the workload's name, or the job that its
        annotations' convention gives. Give it if Pulumi makes that name up.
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
        workload: workload_manifests.Workload,
        endpoints: pulumi.Input[Sequence[pulumi.Input[Mapping[str, Any]]]] | None = None,
        job: pulumi.Input[str] | None = None,
        labels: pulumi.Input[Mapping[str, pulumi.Input[str]]] | None = None,
        limits: pulumi.Input[Mapping[str, Any]] | None = None,
        monitor_labels: pulumi.Input[Mapping[str, pulumi.Input[str]]] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(urns.WORKLOAD_MONITOR_TYPE, resource_name, None, opts)
        self._logical_name = resource_name
        self._reads_annotations = endpoints is None
        # Names depend on the workload's identity alone. If they were unknown whenever a port is,
        # such a preview would show a replacement.
        identity = workload_manifests.identity(workload)
        subject = identity.apply(self._workload_ref)
        manifest = workload_manifests.manifest(workload, "metadata", "spec")
        arguments = pulumi.Output.all(
            limits or {}, {"endpoints": endpoints, "job": job, "labels": labels}
        ).apply(lambda known: {**known[0], **known[1]})
        # One secret in `env` makes the whole manifest secret, and must not hide the monitor.
        secrets = [arguments.is_secret(), self._reads_annotations and manifest.is_secret()]
        specs = pulumi.Output.all(
            identity, pulumi.Output.unsecret(manifest), arguments, secrets
        ).apply(lambda known: self._build_specs(known[0], known[1], known[2], any(known[3])))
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
        is_marked = self._reads_annotations and kind == "ServiceMonitor"
        marks = ownership.FROM_ANNOTATIONS if is_marked else None
        fields = {"metadata": resources.for_provider(metadata, marks), "spec": spec}
        resources.register(self._logical_name, kind, fields, pulumi.ResourceOptions(parent=self))

    def _workload_ref(self, identity: Json) -> Ref:
        """Returns the workload's reference. Raises unless it is a named built-in workload."""
        if identity.get("kind") not in kinds.BUILT_IN_WORKLOADS or not identity["name"]:
            raise self._error(f"workload must be a named {', '.join(kinds.BUILT_IN_WORKLOADS)}.")
        return Ref(identity["kind"], identity["namespace"] or "", identity["name"])

    def _build_specs(
        self, identity: Json, manifest: Json, arguments: Json, has_secret: bool
    ) -> dict[str, Json]:
        """Returns the specs of the Service and the ServiceMonitor, by kind. Raises on bad input."""
        ref = self._workload_ref(identity)
        name = names.object_name(ref, self._logical_name)
        try:
            intent = workload_monitors.intent_of(ref, manifest, arguments, self._reads_annotations)
            service, monitor = workload_monitors.build_objects(intent, name)
        except workload_monitors.BadRequestError as error:
            is_hidden = has_secret and error.summary
            raise self._error(f"{error.summary}. {_HIDDEN}" if is_hidden else str(error)) from None
        for finding in intent.findings:
            summary = f"the workload's annotations fail the check {finding.check}. {_HIDDEN}"
            self._warn(summary if has_secret else f"{finding.message}. {finding.fix}")
        if not arguments["job"] and _has_generated_job(intent, manifest):
            self._warn(
                f'the targets get the generated name "{ref.name}" as their job, which changes '
                f'when the workload is replaced. Pass job="{self._logical_name}".'
            )
        spec = monitor.spec
        if has_secret and any(map(_has_free_text, intent.scrapes)):
            spec = spec | {"endpoints": pulumi.Output.secret(spec["endpoints"])}
        return {"Service": service.spec, "ServiceMonitor": spec}

    def _warn(self, message: str) -> None:
        pulumi.log.warn(self._attributed(message), self)

    def _error(self, message: str) -> Exception:
        """Returns an error that Pulumi prints with no traceback."""
        return pulumi.RunError(self._attributed(message))

    def _attributed(self, message: str) -> str:
        return diagnostics.escaped(f'WorkloadMonitor "{self._logical_name}": {message}')


def _has_generated_job(intent: Intent, manifest: Json) -> bool:
    """Returns whether the targets' `job` is a name that Pulumi or Kubernetes has made up."""
    metadata = manifest["metadata"]
    is_generated = _AUTONAMED in metadata.get("annotations", {}) or "generateName" in metadata
    rule = rules.set_label("job", intent.subject.ref.name)
    return is_generated and any(
        rule in scrape.labelling.get("relabelings", ()) for scrape in intent.scrapes
    )


def _has_free_text(scrape: RequestedScrape) -> bool:
    """Returns whether a scrape has a field that could hold a secret, such as a parameter."""
    return scrape.path != "/metrics" or bool(scrape.fields.keys() - {"path", *_PLAIN_FIELDS})
