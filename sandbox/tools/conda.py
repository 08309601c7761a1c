"""Programs from conda-forge, with no need for a conda client."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from sandbox import processes, progress
from sandbox.errors import with_log
from sandbox.tools import cache

# Packages bring other programs with them, a Python among them, that must stay off PATH.
PROGRAMS = "programs"


def programs(tool: str, version: str, packages: Sequence[str], names: Sequence[str]) -> Path:
    """Install the packages, and give a folder that holds the named programs and no others."""

    def install(prefix: Path) -> None:
        with progress.step(f"fetching {tool} {version}"):
            _install([f"{package}={version}" for package in packages], prefix)
        (prefix / PROGRAMS).mkdir()
        for name in names:
            link, program = prefix / PROGRAMS / name, prefix / "bin" / name
            # Pulumi follows symbolic links when it looks beside itself; Go relies on its own one.
            if program.is_symlink():
                link.symlink_to(program)
            else:
                link.hardlink_to(program)

    return cache.installed(tool, version, install) / PROGRAMS


def _install(specs: list[str], prefix: Path) -> None:
    script = Path(__file__).with_name("conda_install.py")
    command: processes.Command = [sys.executable, "-P", script, prefix, cache.root() / "conda"]
    with processes.supervised() as supervisor:
        installer = supervisor.start("conda", [*command, *specs], os.environ)
        if installer.handle.wait() != 0:
            raise with_log(f"cannot get {' '.join(specs)} from conda-forge", installer.log)
