"""Programs from conda-forge, with no need for a conda client."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from sandbox import progress
from sandbox.errors import SandboxError
from sandbox.tools import cache

# Packages bring other programs with them, a Python among them, that must stay off PATH.
PROGRAMS = "programs"


def programs(tool: str, version: str, packages: Sequence[str], names: Sequence[str]) -> Path:
    """Install the packages, and give a folder that holds the named programs and no others."""

    def install(prefix: Path) -> None:
        with progress.step(f"fetching {tool} {version}"):
            asyncio.run(_install([f"{package}={version}" for package in packages], prefix))
        (prefix / PROGRAMS).mkdir()
        for name in names:
            link, program = prefix / PROGRAMS / name, prefix / "bin" / name
            # Pulumi follows symbolic links when it looks beside itself; Go relies on its own one.
            if program.is_symlink():
                link.symlink_to(program)
            else:
                link.hardlink_to(program)

    return cache.installed(tool, version, install) / PROGRAMS


async def _install(specs: list[str], prefix: Path) -> None:
    import rattler  # Slow to import, and needed only with a cold cache.

    downloads = cache.root() / "conda"
    try:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, downloads / "packages", show_progress=False)
    except Exception as error:  # rattler's errors share no narrower base.
        raise SandboxError(f"cannot get {' '.join(specs)} from conda-forge: {error}") from error
