"""Pulumi's own preview of a stack, through the Automation API."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pulumi import automation
from pulumi.automation import events

from scrapeplan.errors import RemoteError
from scrapeplan.features.diff.previews import Preview, Step
from scrapeplan.features.diff.records import Action
from scrapeplan.findings.records import Finding, in_order
from scrapeplan.inventory.resources import Ref
from scrapeplan.sources.pulumi import state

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
    writes = {(step.urn, _ACTIONS[step.op.value]) for step in steps if step.op.value in _ACTIONS}
    ours = sorted(step for urn, action in writes for step in _ours(urn, action))
    others = {urn for urn, _ in writes if not _is_ours(urn) and not _is_scaffolding(urn)}
    return Preview(tuple(ours), len(others), violations, failure)


def _ours(urn: str, action: Action) -> Iterator[Step]:
    if _is_ours(urn):
        yield Step(_ref(urn), action, is_patch=_type(urn).endswith("Patch"))


def _is_ours(urn: str) -> bool:
    return f"{state.COMPONENT_TYPE}$kubernetes:" in urn


def _is_scaffolding(urn: str) -> bool:
    return _type(urn).startswith("pulumi:") or _type(urn) == state.COMPONENT_TYPE


def _type(urn: str) -> str:
    return urn.split("::", 3)[2].rpartition("$")[2]


def _ref(urn: str) -> Ref:
    namespace, _, name = urn.split("::", 3)[3].rpartition("/")
    return Ref(_type(urn).rpartition(":")[2].removesuffix("Patch"), namespace, name)


def _violation(event: events.PolicyEvent) -> Finding:
    is_mandatory = event.enforcement_level == "mandatory"
    return Finding(
        f"policy/{event.policy_name}",
        "error" if is_mandatory else "warning",
        _ref(event.resource_urn) if event.resource_urn else Ref("Stack", "", ""),
        " ".join(_COLOURS.sub("", event.message).split()),
        f"Meet this policy of the pack {event.policy_pack_name}, or change its level.",
    )


def _errors(seen: Sequence[events.EngineEvent]) -> str:
    said = (each.diagnostic_event for each in seen if each.diagnostic_event)
    messages = {_COLOURS.sub("", each.message).strip() for each in said if each.severity == "error"}
    return "\n".join(sorted(messages - {"preview failed"} or messages))
