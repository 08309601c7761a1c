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
        """Does nothing, so that the user's selected stack stays. Every command names its stack."""


def without_colours(message: str) -> str:
    """Returns a message of Pulumi's without its colour codes."""
    return _COLOURS.sub("", message)


def failure(seen: Sequence[events.EngineEvent], error: automation.CommandError) -> str:
    """Returns why a command failed, in Pulumi's words."""
    diagnostics = (event.diagnostic_event for event in seen if event.diagnostic_event)
    messages = {
        without_colours(diagnostic.message).strip()
        for diagnostic in diagnostics
        if diagnostic.severity == "error"
    }
    causes = messages - {"preview failed", "update failed"} or messages
    return "\n".join(sorted(causes)) or str(error).rpartition("stderr:")[2].strip()
