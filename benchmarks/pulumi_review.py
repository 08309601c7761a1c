"""`diff --pulumi` beside the preview that it has to run, on a stack of 500 resources.

`python -m benchmarks.pulumi_review N` tries another size.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import yaml

import sandbox
from benchmarks.measuring import Row, cost, in_turns

RESOURCES = 500

# Four resources for each application. The Deployment has a secret, as most have.
_PROGRAM = """
import pulumi
import pulumi_kubernetes as k8s

for number in range({applications}):
    name = f"app{{number}}"
    labels = {{"app": name}}
    metadata = {{"name": name, "labels": labels, "annotations": {{"pulumi.com/skipAwait": "true"}}}}
    settings = k8s.core.v1.ConfigMap(name, data={{"mode": "production"}})
    container = {{
        "name": "app",
        "image": "app",
        "ports": [{{"name": "web", "container_port": 9102}}],
        "env": [{{"name": "TOKEN", "value": pulumi.Output.secret(f"token-of-{{name}}")}}],
        "env_from": [{{"config_map_ref": {{"name": settings.metadata.name}}}}],
    }}
    template = {{"metadata": {{"labels": labels}}, "spec": {{"containers": [container]}}}}
    spec = {{"selector": {{"match_labels": labels}}, "template": template}}
    k8s.apps.v1.Deployment(name, metadata=metadata, spec=spec)
    port = {{"name": "{first_port}" if number == 0 else "metrics", "port": 9102}}
    k8s.core.v1.Service(name, metadata=metadata, spec={{"selector": labels, "ports": [port]}})
    k8s.apiextensions.CustomResource(
        name,
        api_version="monitoring.coreos.com/v1",
        kind="ServiceMonitor",
        metadata=metadata,
        spec={{"selector": {{"matchLabels": labels}}, "endpoints": [{{"port": "metrics"}}]}},
    )
"""


def rows(folder: Path, resources: int = RESOURCES) -> Iterator[Row]:
    """Deploys the stack, renames one port, and times both commands on that change."""
    runtime = {"name": "python", "options": {"toolchain": "pip", "virtualenv": sys.prefix}}
    (folder / "Pulumi.yaml").write_text(yaml.safe_dump({"name": "shop", "runtime": runtime}))
    main = folder / "__main__.py"
    review = [sys.executable, "-m", "scrapeplan", "diff", "--pulumi", "."]
    with sandbox.start() as box:
        main.write_text(_PROGRAM.format(applications=resources // 4, first_port="metrics"))
        cost(["pulumi", "stack", "init", "prod"], folder, box.env)
        quickly = box.env | {"PULUMI_SKIP_CHECKPOINTS": "true"}
        cost(["pulumi", "up", "--yes", "--skip-preview"], folder, quickly)
        box.settle(timeout=600)
        main.write_text(_PROGRAM.format(applications=resources // 4, first_port="renamed"))
        # Finding nothing would be quickest of all.
        done = subprocess.run(review, cwd=folder, env=box.env, capture_output=True, text=True)
        if "Targets -1 +0" not in done.stdout:
            raise SystemExit(f"The review does not find the loss:\n{done.stdout}{done.stderr}")
        # The review exits with 1, since the change is blocked.
        blocked = ["sh", "-c", '"$@"; test $? = 1', "sh", *review]
        ours, theirs = in_turns(blocked, ["pulumi", "preview"], cwd=folder, env=box.env)
    work = f"`diff --pulumi`, {resources} resources"
    yield Row(work, "`pulumi preview`", ours.seconds, theirs.seconds, 1.5)
    processor = ours.processor_seconds, theirs.processor_seconds
    yield Row(f"{work}, processor time", "`pulumi preview`", *processor)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(*rows(Path(scratch), *map(int, sys.argv[1:])), sep="\n")
