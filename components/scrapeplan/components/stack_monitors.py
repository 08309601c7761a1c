"""The component that reconciles a whole plan."""

import asyncio
from contextlib import suppress

import pulumi
import pulumi_kubernetes

from scrapeplan.components import diagnostics, resources
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.plan.reconcile.live_objects import REPAIR_ANNOTATION
from scrapeplan.plan.records import Plan, PlannedChange
from scrapeplan.policy.config import AS_FOUND
from scrapeplan.sources import inline_credentials
from scrapeplan.sources.pulumi import state, urns


class StackMonitors(pulumi.ComponentResource):
    """Makes the cluster match a plan from `plan_stack()`. A program has one.

    It takes no options: a parent or a provider would become part of the objects' identity, and
    Pulumi answers a changed identity by deleting the object that it has just written.
    """

    def __init__(self, name: str, plan: Plan) -> None:
        super().__init__(urns.STACK_MONITORS_TYPE, name)
        self._plan = plan
        self._cluster = _provider()
        _start_registering()
        diagnostics.log_findings(plan)
        self._registered: dict[Ref, pulumi.Resource] = {}
        for change in sorted(plan.changes, key=lambda change: bool(change.prerequisites)):
            # To take an object into the state, Pulumi would have to make the write that is refused.
            if change.planned is None or (change.ref in plan.refused and not change.is_in_state):
                continue
            register = self._register_patch if change.is_patch else self._register_object
            register(change, change.planned)
        # The next run reads this, to know its own objects after the setting has changed.
        # It is stored before they are relabelled, so a run that breaks off needs the old ones too.
        former = {ownership.owner_of(live) or plan.owner for live in plan.present} - {plan.owner}
        losses = {state.LOSSES_OUTPUT: dict(plan.losses)} if plan.losses else {}
        self.register_outputs({"owner": plan.owner, "formerOwners": sorted(former), **losses})

    def _register_object(self, change: PlannedChange, planned: Resource) -> None:
        ref, mark = change.ref, change.repair
        metadata = resources.for_provider(
            planned.metadata, {REPAIR_ANNOTATION: mark} if mark else None
        )
        content = kinds.content_field(ref.kind)
        fields = {"metadata": metadata, content: planned.body[content]}
        if ownership.is_hand_written(planned) and inline_credentials.in_monitor(planned):
            fields[content] = pulumi.Output.secret(fields[content])
            # The state also has the live annotations, where kubectl keeps a copy of the spec.
            metadata["annotations"] = pulumi.Output.secret(metadata["annotations"])
        options = self._options(change)
        # A shared monitor stops selecting a Service only once the Service's new monitor exists.
        needed = sorted(change.prerequisites & self._registered.keys())
        options.depends_on = [self._registered[prerequisite] for prerequisite in needed]
        self._registered[ref] = resources.register(
            urns.resource_name(ref), ref.kind, fields, options
        )

    def _register_patch(self, change: PlannedChange, planned: Resource) -> None:
        ref = change.ref
        metadata = {
            "name": ref.name,
            "namespace": ref.namespace,
            "labels": dict(planned.labels),
            "annotations": ownership.PATCH_ANNOTATIONS,
        }
        resources.register(
            urns.resource_name(ref),
            ref.kind,
            {"metadata": metadata},
            self._options(change),
            is_patch=True,
        )

    def _options(self, change: PlannedChange) -> pulumi.ResourceOptions:
        """Returns the Pulumi options for a change, with `ignore_changes` if it must not write."""
        ref = change.ref
        is_foreign = change.reason == "owned by another" and not change.is_patch
        is_untouched = is_foreign or ref in self._plan.refused
        ignored = ["metadata", kinds.content_field(ref.kind)] if is_untouched else []
        if change.action in ("hold", "release"):
            ignored.append(AS_FOUND)
        return pulumi.ResourceOptions(
            parent=self,
            provider=self._cluster,
            retain_on_delete=change.action == "release",
            ignore_changes=ignored or None,
        )


def _start_registering() -> None:
    """Gives the event loop one turn.

    If no registration has started when the program ends, the SDK waits on outputs instead, and
    goes through all of them whenever one resolves. That takes quadratic time.
    """
    # The SDK has no public way to do this, and only speed depends on it.
    with suppress(ImportError):
        from pulumi.runtime.sync_await import _sync_await

        _sync_await(asyncio.sleep(0))


def _provider() -> pulumi_kubernetes.Provider:
    """Returns the stack's own Kubernetes provider, which uses server-side apply."""
    return pulumi_kubernetes.Provider(
        urns.PROVIDER_NAME,
        cluster_identifier=urns.PROVIDER_NAME,
        # Otherwise the SDK stores this runner's $KUBECONFIG path in the state.
        kubeconfig="",
        enable_server_side_apply=True,
        # From 4.29 on, needed to take objects back after lost state. Before, it is the only way.
        upsert_existing_objects=True,
        # Either would turn an outage into a green run. They are set explicitly, since the SDK also
        # reads them from the environment.
        delete_unreachable=False,
        skip_update_unreachable=False,
        # The API server's own fairness rules protect it better than the default 50 a second.
        kube_client_settings={"qps": 500, "burst": 1000},
    )
