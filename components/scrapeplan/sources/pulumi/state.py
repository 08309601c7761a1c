"""Reads a stack's state and configuration through Pulumi's command line, without a lock."""

import json
import subprocess
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scrapeplan.errors import RemoteError
from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.plan.records import StackState
from scrapeplan.sources.pulumi import urns

# The output of StackMonitors that keeps `Plan.losses`.
LOSSES_OUTPUT = "recentLosses"

_TIMEOUT = 600


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A stack's state, with what a targeted run needs to know of the other resources."""

    state: StackState
    # The URN of StackMonitors. None before the first run.
    component: str | None = None
    has_outputs: bool = False
    # For a resource, those that depend on it. Pulumi targets a resource only with these.
    dependents: Mapping[urns.Urn, Sequence[urns.Urn]] = field(default_factory=dict)


def read(stack: str, root: Path) -> StackState:
    """Returns the objects, patches and owner that a stack's Pulumi state records."""
    return checkpoint(stack, root).state


def checkpoint(stack: str, root: Path) -> Checkpoint:
    """Runs `pulumi stack export`, and returns the state with its dependencies."""
    why = "scrapeplan reads the state to know what a run would delete"
    export = run_pulumi(["stack", "export"], stack, root, why)
    component, has_outputs = None, False
    dependents = defaultdict[urns.Urn, list[urns.Urn]](list)
    for resource in _resources(export):
        urn = urns.parse(resource["urn"])
        if urn.types == urns.STACK_MONITORS_TYPE:
            component = resource["urn"]
        elif urn.types == urns.STACK_TYPE:
            has_outputs = bool(resource.get("outputs"))
        for dependency in resource.get("dependencies") or ():
            dependents[urns.parse(dependency)].append(urn)
    return Checkpoint(stack_state_in(export), component, has_outputs, dict(dependents))


def config_keys(stack: str, root: Path) -> list[str]:
    """Returns the keys of the stack's whole configuration, its ESC environments' included."""
    why = "scrapeplan must know whether the stack's environments choose a cluster"
    return list(run_pulumi(["config", "--json"], stack, root, why))


def run_pulumi(arguments: list[str], stack: str, root: Path, why: str) -> Any:
    """Runs a Pulumi command and returns its JSON. An error gives `why` as its purpose."""
    command = ["pulumi", *arguments, "--non-interactive", "--stack", stack]
    failed = f"`pulumi {' '.join(arguments)}` failed, and {why}"
    try:
        done = subprocess.run(
            command, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT
        )
        if done.returncode:
            raise RemoteError(f"{failed}: {done.stderr.decode(errors='replace').strip()}")
        return json.loads(done.stdout)
    except FileNotFoundError as error:
        raise RemoteError(f"`pulumi` is not on PATH, and {why}. Put it there.") from error
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise RemoteError(f"{failed}: {error}") from error


def stack_state_in(export: Json) -> StackState:
    """Returns the objects, patches and owner recorded in the JSON of `pulumi stack export`."""
    objects, patches, outputs = set[Ref](), set[Ref](), {}
    for resource in _resources(export):
        urn = urns.parse(resource["urn"])
        if urn.type == urns.STACK_MONITORS_TYPE:
            outputs = resource.get("outputs", {})
        elif urn.is_planned and not resource.get("retainOnDelete"):
            (patches if urn.is_patch else objects).add(urn.ref)
    former = frozenset(outputs.get("formerOwners", ()))
    owner, losses = outputs.get("owner"), outputs.get(LOSSES_OUTPUT, {})
    return StackState(frozenset(objects), frozenset(patches), owner, former, losses)


def _resources(export: Json) -> Sequence[Json]:
    return (export.get("deployment") or {}).get("resources") or ()
