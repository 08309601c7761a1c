"""What the users of Pulumi's Automation API share."""

import re
from collections.abc import Sequence
from typing import Literal

from pulumi import automation
from pulumi.automation import events

# What Pulumi's steps do to an object. The other steps write nothing.
ACTIONS: dict[str, Literal["create", "update", "delete"]] = {
    "create": "create",
    "update": "update",
    "replace": "update",
    "delete": "delete",
}
_COLOURS = re.compile(r"<\{%.*?%\}>")


class Workspace(automation.LocalWorkspace):
    def select_stack(self, stack_name: str) -> None:
        """Every command names its stack, and the user's next `pulumi up` must find theirs."""


def plain(message: str) -> str:
    return _COLOURS.sub("", message)


def failure(seen: Sequence[events.EngineEvent], error: automation.CommandError) -> str:
    """Returns why a command failed, in Pulumi's words."""
    said = (each.diagnostic_event for each in seen if each.diagnostic_event)
    messages = {plain(each.message).strip() for each in said if each.severity == "error"}
    causes = messages - {"preview failed", "update failed"} or messages
    return "\n".join(sorted(causes)) or str(error).rpartition("stderr:")[2].strip()
