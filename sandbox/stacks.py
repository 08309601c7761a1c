"""Makes a project's stacks exist in the sandbox's empty backend."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from sandbox import processes

SELECTED = "dev"


def init(project: Path, env: Mapping[str, str]) -> None:
    files = sorted((project / "stacks").glob("Pulumi.*.yaml"))
    names = [file.stem.removeprefix("Pulumi.") for file in files]
    if not names:
        return
    # `stack init` may rewrite a stack's file, so it is given copies.
    with tempfile.TemporaryDirectory(prefix="scrapeplan-stacks-") as scratch:
        copy = Path(scratch)
        (copy / "stacks").mkdir()
        for file in [project / "Pulumi.yaml", *files]:
            shutil.copyfile(file, copy / file.relative_to(project))
        for name in names:
            processes.run(["pulumi", "stack", "select", "--create", name], env, cwd=copy)
    if SELECTED in names:
        processes.run(["pulumi", "stack", "select", SELECTED], env, cwd=project)
