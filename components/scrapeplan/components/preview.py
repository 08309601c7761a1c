"""Pulumi's own preview of a stack, through the Automation API."""

from collections.abc import Sequence
from pathlib import Path

from pulumi import automation
from pulumi.automation import events

from scrapeplan.components import workspace
from scrapeplan.errors import RemoteError
from scrapeplan.features.diff.previews import Preview, PreviewStep
from scrapeplan.findings.records import Finding, in_order
from scrapeplan.inventory.resources import Ref
from scrapeplan.sources.pulumi import urns


def run(stack: str, root: Path, policy_packs: Sequence[Path] = ()) -> Preview:
    """Runs `pulumi preview --refresh`, and returns its steps, policy violations and any failure."""
    seen: list[events.EngineEvent] = []
    failure = None
    try:
        automation.Stack.select(stack, workspace.Workspace(work_dir=str(root.resolve()))).preview(
            refresh=True,
            color="never",
            policy_packs=[str(pack.resolve()) for pack in policy_packs] or None,
            on_event=seen.append,
        )
    except automation.CommandError as error:
        failure = workspace.failure(seen, error)
    except (automation.InvalidVersionError, OSError, RuntimeError) as error:
        raise RemoteError(f"`pulumi preview` cannot be run: {error}") from error
    violations = in_order(_violation(event.policy_event) for event in seen if event.policy_event)
    steps = [event.resource_pre_event.metadata for event in seen if event.resource_pre_event]
    writes = {
        (urns.parse(step.urn), workspace.ACTIONS[step.op.value])
        for step in steps
        if step.op.value in workspace.ACTIONS
    }
    ours = sorted(
        PreviewStep(urn.ref, action, urn.is_patch) for urn, action in writes if urn.is_planned
    )
    others = {urn for urn, _ in writes if not urn.is_planned and not urn.is_scaffolding}
    return Preview(tuple(ours), len(others), violations, failure)


def _violation(event: events.PolicyEvent) -> Finding:
    """Returns a CrossGuard violation as a finding, which is an error if the policy is mandatory."""
    is_mandatory = event.enforcement_level == "mandatory"
    return Finding(
        f"policy/{event.policy_name}",
        "error" if is_mandatory else "warning",
        urns.parse(event.resource_urn).ref if event.resource_urn else Ref("Stack", "", ""),
        " ".join(workspace.without_colours(event.message).split()),
        f"Meet this policy of the pack {event.policy_pack_name}, or change its level.",
    )
