"""What only Pulumi's command line can tell of a stack. These commands take no lock."""

import json
import subprocess
from pathlib import Path

from scrapeplan.errors import RemoteError
from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.plan.records import StackState
from scrapeplan.sources.pulumi import urns

_TIMEOUT = 600


def read(stack: str, root: Path) -> StackState:
    why = "scrapeplan reads the state to know what a run would delete"
    return stack_state_in(_pulumi(["stack", "export"], stack, root, why))


def config_keys(stack: str, root: Path) -> list[str]:
    """Returns the keys of the stack's whole configuration, its ESC environments' included."""
    why = "scrapeplan must know whether the stack's environments choose a cluster"
    return list(_pulumi(["config", "--json"], stack, root, why))


def _pulumi(arguments: list[str], stack: str, root: Path, why: str) -> Json:
    command = ["pulumi", *arguments, "--non-interactive", "--stack", stack]
    failed = f"`pulumi {' '.join(arguments)}` failed, and {why}"
    try:
        done = subprocess.run(
            command, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT
        )
        if done.returncode:
            raise RemoteError(f"{failed}: {done.stderr.decode(errors='replace').strip()}")
        printed: Json = json.loads(done.stdout)
    except FileNotFoundError as error:
        raise RemoteError(f"`pulumi` is not on PATH, and {why}. Put it there.") from error
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise RemoteError(f"{failed}: {error}") from error
    return printed


def stack_state_in(export: Json) -> StackState:
    objects, patches, outputs = set[Ref](), set[Ref](), {}
    for resource in (export.get("deployment") or {}).get("resources") or ():
        urn = urns.parse(resource["urn"])
        if urn.type == urns.STACK_MONITORS_TYPE:
            outputs = resource.get("outputs", {})
        elif urn.is_planned and not resource.get("retainOnDelete"):
            (patches if urn.is_patch else objects).add(urn.ref)
    former = frozenset(outputs.get("formerOwners", ()))
    return StackState(frozenset(objects), frozenset(patches), outputs.get("owner"), former)
