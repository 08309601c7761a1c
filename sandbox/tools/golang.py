"""Programs built from the small modules in `sandbox/go`, which pin every dependency."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from sandbox import processes, progress
from sandbox.errors import with_log
from sandbox.tools import conda

MODULES = Path(__file__).parent.parent / "go"
GO = "1.26.3"

# Unoptimised code builds in little more than half the time. All programs use the same flags, so
# that the packages they share are compiled once.
COMPILER_FLAGS = ("-trimpath", "-buildvcs=false", "-gcflags=all=-N -l -dwarf=false")
# Pulumi and the operator ask for a later patch release than conda-forge has, which Go then fetches.
SETTINGS = {"CGO_ENABLED": "0", "GOTOOLCHAIN": "auto", "GOWORK": "off"}


def build(module: str, package: str, folder: Path, stamp: str, tags: str = "") -> None:
    """Build `folder/module`. `stamp` is `variable=value`, and tells the program its version."""
    command: processes.Command = [
        *(_compiler(), "build", *COMPILER_FLAGS, f"-tags={tags}", f"-ldflags=-s -w -X {stamp}"),
        *("-o", folder / module, package),
    ]
    title = f"building {folder.name} (once; this takes minutes)"
    with progress.step(title), processes.supervised() as supervisor:
        env = _environment() | {"GOTMPDIR": str(supervisor.folder)}
        compiler = supervisor.start("go", command, env, cwd=MODULES / module)
        if compiler.handle.wait() != 0:
            raise with_log(f"the build of {folder.name} failed", compiler.log)


def source(module: str, dependency: str) -> Path:
    """The folder that holds the source of a dependency of a module that has been built."""
    command: processes.Command = [_compiler(), "list", "-m", "-f", "{{.Dir}}", dependency]
    return Path(processes.run(command, _environment(), cwd=MODULES / module).strip())


def download(dependency: str, version: str) -> Path:
    """The folder that holds the source of a module which nothing here is built from."""
    command: processes.Command = [
        _compiler(),
        "mod",
        "download",
        "-json",
        f"{dependency}@{version}",
    ]
    return Path(json.loads(processes.run(command, _environment(), cwd=MODULES))["Dir"])


def is_suitable(version_output: str) -> bool:
    found = re.search(r"\bgo(\d+\.\d+\.\d+)", version_output)
    return found is not None and _numbers(found[1]) >= _numbers(GO)


def _compiler() -> Path:
    if ambient := shutil.which("go"):
        answer = subprocess.run(
            [ambient, "version"], env=_environment(), capture_output=True, text=True, check=False
        )
        if is_suitable(answer.stdout):
            return Path(ambient)
    return conda.programs("go", GO, ["go-nocgo"], ["go"]) / "go"


def _environment() -> dict[str, str]:
    # These would select another compiler's library, or build for another machine.
    unwanted = {"GOROOT", "GOOS", "GOARCH"}
    return {name: value for name, value in os.environ.items() if name not in unwanted} | SETTINGS


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
