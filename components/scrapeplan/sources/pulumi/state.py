"""What a stack's Pulumi state holds, through `pulumi stack export`, which takes no lock."""

import json
import subprocess
from pathlib import Path

from scrapeplan.errors import RemoteError
from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.plan.records import StackState

# Part of every URN, so it never changes.
COMPONENT_TYPE = "scrapeplan:index:StackMonitors"
_TIMEOUT = 600


def read(stack: str, root: Path) -> StackState:
    command = ["pulumi", "stack", "export", "--non-interactive", "--stack", stack]
    why = "scrapeplan reads the state to know what a run would delete"
    try:
        done = subprocess.run(
            command, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT
        )
        if done.returncode:
            problem = done.stderr.decode(errors="replace").strip()
            raise RemoteError(f"`pulumi stack export` failed, and {why}: {problem}")
        return stack_state_in(json.loads(done.stdout))
    except FileNotFoundError as error:
        raise RemoteError(f"`pulumi` is not on PATH, and {why}. Put it there.") from error
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise RemoteError(f"`pulumi stack export` failed, and {why}: {error}") from error


def stack_state_in(export: Json) -> StackState:
    objects, patches, outputs = set[Ref](), set[Ref](), {}
    for resource in (export.get("deployment") or {}).get("resources") or ():
        _, _, types, name = resource["urn"].split("::", 3)
        if resource["type"] == COMPONENT_TYPE:
            outputs = resource.get("outputs", {})
        elif f"{COMPONENT_TYPE}$kubernetes:" in types and not resource.get("retainOnDelete"):
            kind = resource["type"].rpartition(":")[2]
            ref = Ref(kind.removesuffix("Patch"), *name.split("/", 1))
            (patches if kind.endswith("Patch") else objects).add(ref)
    former = frozenset(outputs.get("formerOwners", ()))
    return StackState(frozenset(objects), frozenset(patches), outputs.get("owner"), former)
