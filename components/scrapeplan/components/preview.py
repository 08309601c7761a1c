"""Pulumi's own preview of a stack, through the Automation API."""

import re
from collections.abc import Sequence
from pathlib import Path

from pulumi import automation
from pulumi.automation import events

from scrapeplan.errors import RemoteError
from scrapeplan.features.diff.previews import Preview, Step
from scrapeplan.features.diff.records import Action
from scrapeplan.findings.records import Finding, in_order
from scrapeplan.inventory.resources import Ref
from scrapeplan.sources.pulumi import urns

_ACTIONS: dict[str, Action] = {
    "create": "create",
    "update": "update",
    "replace": "update",
    "delete": "delete",
}
_COLOURS = re.compile(r"<\{%.*?%\}>")


class _Workspace(automation.LocalWorkspace):
    def select_stack(self, stack_name: str) -> None:
        """Every command names its stack, and the user's next `pulumi up` must find theirs."""


def run(stack: str, root: Path, policy_packs: Sequence[Path] = ()) -> Preview:
    seen: list[events.EngineEvent] = []
    failure = None
    try:
        automation.Stack.select(stack, _Workspace(work_dir=str(root.resolve()))).preview(
            refresh=True,
            color="never",
            policy_packs=[str(each.resolve()) for each in policy_packs] or None,
            on_event=seen.append,
        )
    except automation.CommandError as error:
        failure = _errors(seen) or str(error).rpartition("stderr:")[2].strip()
    except (automation.InvalidVersionError, OSError, RuntimeError) as error:
        raise RemoteError(f"`pulumi preview` cannot be run: {error}") from error
    violations = in_order(_violation(each.policy_event) for each in seen if each.policy_event)
    steps = [each.resource_pre_event.metadata for each in seen if each.resource_pre_event]
    writes = {(urns.parse(e.urn), _ACTIONS[e.op.value]) for e in steps if e.op.value in _ACTIONS}
    ours = sorted(Step(urn.ref, action, urn.is_patch) for urn, action in writes if urn.is_planned)
    others = {urn for urn, _ in writes if not urn.is_planned and not _is_scaffolding(urn)}
    return Preview(tuple(ours), len(others), violations, failure)


def _is_scaffolding(urn: urns.Urn) -> bool:
    return urn.type.startswith("pulumi:") or urn.type == urns.STACK_MONITORS_TYPE


def _violation(event: events.PolicyEvent) -> Finding:
    is_mandatory = event.enforcement_level == "mandatory"
    return Finding(
        f"policy/{event.policy_name}",
        "error" if is_mandatory else "warning",
        urns.parse(event.resource_urn).ref if event.resource_urn else Ref("Stack", "", ""),
        " ".join(_COLOURS.sub("", event.message).split()),
        f"Meet this policy of the pack {event.policy_pack_name}, or change its level.",
    )


def _errors(seen: Sequence[events.EngineEvent]) -> str:
    said = (each.diagnostic_event for each in seen if each.diagnostic_event)
    messages = {_COLOURS.sub("", each.message).strip() for each in said if each.severity == "error"}
    return "\n".join(sorted(messages - {"preview failed"} or messages))
