"""`conda_install.py PREFIX DOWNLOADS SPEC...` installs packages from conda-forge.

It is a program of its own because rattler's threads can outlast an install by a moment, and crash
a Python that shuts down just then.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(prefix: Path, downloads: Path, specs: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, downloads / "packages", show_progress=False)


if __name__ == "__main__":
    prefix, downloads, *specs = sys.argv[1:]
    try:
        asyncio.run(install(Path(prefix), Path(downloads), specs))
    except Exception as error:  # rattler's errors share no narrower base.
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)
